"""Backward passes on CUDA take the route that `explain` reports. With no GPU, CPU tensors stand in."""

import contextlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import xops
from tests.ecosystem.uses import INDICES, INT8, SMOOTH, X
from xops._runtime.plans import PortablePlan
from xops_backends import counters, cuda

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.rows("torch-kernel", "torch-cuda-kernel")
F = torch.nn.functional

USES = {
    **{name: use for name, use in SMOOTH.items() if name != "valid std"},  # which torch differentiates
    "softmax": lambda x, i: xops.broadcast(lambda x: x.softmax(-1), x),
    "layer norm": lambda x, i: xops.broadcast(lambda x, w: F.layer_norm(x, (7,), w), x, x[0, 0, 0]),
    "movement": lambda x, i: xops.broadcast(lambda x: torch.cat([-x[..., 3:], x.roll(1, 2)], -1), x),
    "straight through": lambda x, i: xops.cast(xops.cast(x, INT8), "float32"),
}


@pytest.fixture(autouse=True)
def on_gpu(backend):
    with contextlib.ExitStack() as stack:
        if backend.device == "cpu":
            if sys.platform != "linux" or not shutil.which("cc"):
                pytest.skip("the PTX runner needs Linux and a C compiler")
            from tests.cuda import simulated_torch

            stack.enter_context(simulated_torch.installed())
        yield


def gradient(y, x):
    """From another thread, as on a GPU, where the caller's `route` does not hold."""
    seed = (torch.arange(y.numel(), device=y.device).reshape(y.shape) % 7 - 2).to(y.dtype)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.autograd.grad, y, x, seed).result()[0]


@pytest.mark.parametrize("name", USES)
def test_a_forward_pass_on_kernels_has_a_backward_pass_on_kernels(backend, name):
    use, x, indices = USES[name], backend.asarray(X).requires_grad_(), backend.asarray(INDICES)
    assert "route: kernel (forward and backward" in xops.explain(use, x, indices)
    y, launches = use(x, indices), counters.launches
    with mock.patch.object(PortablePlan, "compute", side_effect=AssertionError("the portable route ran")):
        found = gradient(y, x)
    assert counters.launches > launches
    with xops.route("portable"):
        torch.testing.assert_close(found, gradient(use(x, indices), x), rtol=1e-4, atol=1e-4)


@pytest.mark.no_kernel
def test_by_default_neither_pass_has_a_kernel(backend, monkeypatch):
    monkeypatch.setattr(cuda, "KERNELS_BY_DEFAULT", False)
    use, x, launches = USES["softmax"], backend.asarray(X).requires_grad_(), counters.launches
    with xops.route("auto"):
        assert xops.explain(use, x, None).startswith("route: portable")
        y = use(x, None)
    gradient(y, x)
    assert counters.launches == launches
