"""torch's CPU tensors as if they were on the stand-in's GPU, so that autograd runs the CUDA kernels.

``pytest -p tests.cuda.simulated_torch --backend=torch-cuda-kernel`` runs that whole row so.
"""

import contextlib
from unittest import mock

import pytest
import torch

from tests.cuda import simulator
from tests.matrix import TorchCuda
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops_backends import cuda
from xops_backends.cuda import launch
from xops_backends.libraries.torch import library
from xops_backends.libraries.torch.elements import TorchElements


def _on_device(x):
    storage = x.untyped_storage()
    simulator.GPU.register(storage, storage.data_ptr(), storage.nbytes())
    return x


class _Simulated(library.Torch):
    def device(self, x):
        return "cuda:0"

    def inspect(self, x):
        kind, sizes, pointer = super().inspect(x)
        if pointer:
            _on_device(x)
        return kind, sizes, pointer

    def copies_at_once(self, x):
        return False

    def share_host(self, values, like):
        return None

    def compile(self, tasks, slots, like):
        return launch.compiled(tasks, slots, 0)

    def launcher(self, like):
        return launch.launcher(lambda: 0)

    def allocator(self, like):
        return lambda *args: _on_device(library._allocate_on(like.device, *args))


_SIMULATED = _Simulated("torch")


@contextlib.contextmanager
def installed():
    with (
        simulator.installed(),
        mock.patch.dict(LIBRARY_BY_TYPE, dict.fromkeys((torch.Tensor, torch.nn.Parameter), _SIMULATED)),
        mock.patch.object(library, "_check_device", lambda x, forced: cuda.check_route(forced)),
        mock.patch.object(TorchElements, "checks_at_once", lambda self: False),
    ):
        yield


@pytest.hookimpl(tryfirst=True)  # before the row is loaded
def pytest_configure():
    TorchCuda.device, TorchCuda.context = "cpu", staticmethod(installed)
    inapplicable = ("test_streams|test_gpu_page", "torch has no streams or graphs without a GPU")
    TorchCuda.inapplicable = (*TorchCuda("kernel").inapplicable, inapplicable)
