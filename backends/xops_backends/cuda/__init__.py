"""Kernels for NVIDIA GPUs. docs/cuda.md says how they work and what has been checked."""

import functools
from types import ModuleType

from xops import _forks
from xops._ir.element import Unsupported

# Whether CUDA arrays take the kernels without `route("kernel")`. Turn it on in the commit that
# records a pass of `python -m tests.cuda.check_gpu` on real hardware.
KERNELS_BY_DEFAULT = False


@functools.cache
def launches() -> ModuleType:
    """`launch`, which loads LLVM. An import statement would cost each new size a microsecond."""
    return _forks.imported("xops_backends.cuda.launch")


def check_route(forced: bool) -> None:
    if not (forced or KERNELS_BY_DEFAULT):
        raise Unsupported('the CUDA kernels have not yet run on a GPU; route("kernel") selects them')


def check_copy(capturing: bool) -> None:
    """A graph would repeat a copy from host memory that is long gone."""
    if capturing:
        raise ValueError(
            "a list or other host data cannot be copied to the GPU during graph capture; "
            "pass an array that is on the device, or for a QType or Tensor, use it once on this stream first"
        )
