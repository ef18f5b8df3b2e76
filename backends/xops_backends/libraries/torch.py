"""torch tensors."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import torch

from xops._core.program import Task, Unsupported
from xops_backends.libraries.base import Launch, Library
from xops_backends.libraries.elements import Elements
from xops_backends.libraries.torch_elements import TorchElements

if TYPE_CHECKING:
    from xops._core.stages import Allocation

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_HUGE_BYTES = 4 << 20


def _private_probes() -> tuple[Callable[[], Any], Callable[[Any], bool]]:
    """Whether a transform or tracer is active, and whether a tensor is a wrapper with no memory.

    torch has no public way to ask. If these names go, every call counts as traced, which is safe.
    """
    try:
        state, forward_ad = torch._C, torch.autograd.forward_ad
        transformed, modes = state._are_functorch_transforms_active, state._len_torch_dispatch_stack
        traced, has_storage, functional = state._is_tracing, state._has_storage, torch._is_functional_tensor
        forward_ad._current_level  # noqa: B018
    except AttributeError:
        return lambda: True, lambda x: True
    return (
        lambda: transformed() or modes() or traced() or forward_ad._current_level >= 0,
        lambda x: not has_storage(x) or functional(x),
    )


_is_transforming, _is_wrapper = _private_probes()


def _obstacle(x: Any) -> str | None:
    """Why no kernel may touch `x`."""
    if type(x) not in _PLAIN_TYPES:
        return f"a {type(x).__name__} is no plain tensor"
    if x.requires_grad and torch.is_grad_enabled():
        return "a tensor requires gradients"
    if x.is_nested or _is_wrapper(x):
        return "a tensor has no memory of its own"
    if x.is_neg() or x.is_conj():
        return "a tensor is a lazily negated or conjugated view"
    return None


class Torch(Library):
    def context(self) -> Hashable:
        return None if _is_transforming() else self

    def inspect(self, x: Any) -> tuple[Hashable, int]:
        obstacle = _obstacle(x)
        if obstacle is None and (pointer := x.data_ptr()):
            return (x.shape, x.stride(), x.dtype, x.device), pointer
        if x.is_nested or x.layout is not torch.strided:
            return "not strided", 0
        return (str(x.shape), str(x.stride()), x.dtype, x.device, obstacle), 0

    def is_writable(self, x: Any) -> bool:
        return True

    def admit(self, x: Any) -> Any:
        if x.is_nested or x.layout is not torch.strided:
            raise TypeError(
                f"a {'nested' if x.is_nested else x.layout} tensor is not supported; make it dense"
            )
        if x.is_quantized:
            raise TypeError("a torch quantized tensor is not supported; convert it with QArray.from_torch")
        return x

    def device(self, x: Any) -> Any:
        return x.device

    def is_concrete(self, x: Any) -> bool:
        return type(x) in _PLAIN_TYPES and not (x.is_meta or _is_transforming() or _is_wrapper(x))

    def elements(self, arrays: Sequence[Any]) -> Elements:
        differentiated = _is_transforming() or (
            torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
        )
        return TorchElements(arrays[0].device, differentiated)

    def from_host(self, values: Any, like: Any) -> Any:
        with torch.inference_mode(False):  # the copy may be kept, and used later under autograd
            if values.dtype == ml_dtypes.bfloat16:  # torch and NumPy exchange it only as bits
                return torch.tensor(values.view("int16"), device=like.device).view(torch.bfloat16)
            return torch.tensor(values, device=like.device)

    def to_host(self, x: Any) -> Any:
        if x.dtype is torch.bfloat16:
            return x.resolve_neg().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
        return x.numpy(force=True)

    def assign(self, out: Any, values: Any) -> None:
        out.copy_(values)

    def strides(self, x: Any) -> tuple[tuple[int, ...], bool]:
        return tuple([stride * x.itemsize for stride in x.stride()]), False

    def check_kernel(self, arrays: Sequence[Any], forced: bool) -> None:
        if _is_transforming():
            raise Unsupported("torch is tracing or transforming this call")
        for x in arrays:
            if obstacle := _obstacle(x):
                raise Unsupported(obstacle)
            if not x.is_cpu:
                raise Unsupported(f"xops has no kernels for the device {x.device}")
            if x.numel() and not x.data_ptr():
                raise Unsupported("a tensor has no memory of its own")

    def compile(self, tasks: Sequence[Task], slots: int, like: Any) -> Launch:
        from xops_backends.cpu import launch

        return launch.prepare(tasks, slots, _torch_team())

    def allocator(self, allocation: Allocation, like: Any) -> Callable[[], Any]:
        strides = tuple(stride // allocation.dtype.itemsize for stride in allocation.strides)
        dtype = getattr(torch, allocation.dtype.name)
        allocate = functools.partial(
            torch.empty_strided, allocation.shape, strides, dtype=dtype, device=like.device
        )
        if allocation.nbytes < _HUGE_BYTES or not like.is_cpu:
            return allocate
        return functools.partial(_allocate_huge, allocate, allocation.nbytes)

    pointer = staticmethod(torch.Tensor.data_ptr)

    def mark_written(self, outs: Sequence[Any]) -> None:
        torch.autograd.graph.increment_version(outs)


def _allocate_huge(allocate: Callable[[], Any], nbytes: int) -> Any:
    from xops_backends.cpu.pages import prefer_huge_pages

    try:
        tensor = allocate()
    except RuntimeError:
        raise MemoryError(f"cannot allocate a result of {nbytes} bytes") from None
    prefer_huge_pages(tensor.data_ptr(), nbytes)
    return tensor


@functools.cache
def _torch_team() -> Any:
    """torch's OpenMP threads spin after each of its ops, so using them beats competing with them."""
    from xops_backends.cpu import team

    return team.openmp_team(ctypes.CDLL(torch._C.__file__), torch.get_num_threads)


LIBRARY = Torch("torch")
