"""torch tensors."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from xops import _forks
from xops._ir import symbols
from xops._ir.dtypes import bfloat16
from xops._ir.element import Unsupported
from xops._ir.program import Task
from xops._runtime.control import current_route
from xops._runtime.elements import Elements
from xops._runtime.library import Allocate, Launch, Sizes, Words
from xops_backends import cuda
from xops_backends.codegen import compiler
from xops_backends.cpu import pages
from xops_backends.libraries.compiled import CompiledLibrary
from xops_backends.libraries.torch.checks import HiddenElements
from xops_backends.libraries.torch.dialect import dialect_for, operator_of
from xops_backends.libraries.torch.elements import TorchElements, is_exporting_to_onnx
from xops_backends.libraries.torch.memory import extent, shortfall
from xops_backends.libraries.torch.pools import CHANNELS_LAST
from xops_backends.libraries.torch.private import (
    empty_on_cpu,
    is_functional,
    is_intercepting,
    is_transforming,
    is_wrapper,
    only_calls_forward,
    plain_apply,
    stream_of,
)
from xops_backends.libraries.torch.sparse import probe_of

if TYPE_CHECKING:
    import numpy as np

    from xops._ir.graph import Shape
    from xops._ir.program import Allocation
    from xops._runtime.dialects import Dialect
    from xops._runtime.plans import PortablePlan

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_HUGE_BYTES = 4 << 20
_is_grad_enabled = torch.is_grad_enabled


def _is_always_true(condition: torch.SymBool) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

    return statically_known_true(condition)


symbols.TYPES.update({torch.SymInt: int, torch.SymFloat: float})
symbols.PROVERS[torch.SymBool] = _is_always_true


def _is_compilers(x: object) -> bool:
    """Whether `x` is one of the tensors that torch.compile traces with."""
    from torch._subclasses import fake_tensor, functional_tensor  # slow to import

    return type(x) in (fake_tensor.FakeTensor, functional_tensor.FunctionalTensor)


def _needs_gradient(x: torch.Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def _is_only_compiling() -> bool:
    """Whether torch.compile is tracing a graph for this process, with no `torch.func` transform in it."""
    return torch.compiler.is_compiling() and not (torch.compiler.is_exporting() or is_functional())


def _channels_last(x: torch.Tensor) -> int | None:
    """The rank of `x`, if it is laid out channels-last."""
    if x.ndim not in CHANNELS_LAST or is_functional() or x.is_contiguous():
        return None
    return x.ndim if x.is_contiguous(memory_format=CHANNELS_LAST[x.ndim]) else None


def _check_device(x: torch.Tensor, forced: bool) -> None:
    if x.is_cuda and not torch.version.hip:
        cuda.check_route(forced)
    elif not x.is_cpu:
        raise Unsupported(f"xops has no kernels for the device {x.device}")


def _address(x: torch.Tensor) -> int:
    """Where the first element is. 0 if there is no memory, where torch gives a view's offset or raises."""
    try:
        pointer = x.data_ptr()
    except RuntimeError:
        return 0
    return pointer if pointer > x.storage_offset() * x.itemsize else 0


def _obstacle(x: torch.Tensor) -> str | None:
    """Why no kernel may touch `x`."""
    if type(x) not in _PLAIN_TYPES:
        return f"a {type(x).__name__} is no plain tensor"
    if _needs_gradient(x):
        return "a tensor requires gradients"
    if x.is_nested or is_wrapper(x):
        return "a tensor has no memory of its own"
    if x.is_neg() or x.is_conj():
        return "a tensor is a lazily negated or conjugated view"
    return None


class _Watch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x)
        return x.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        _ = ctx.saved_tensors  # which raises if it was changed in place
        return gradient


_watch = plain_apply(_Watch)


class Torch(CompiledLibrary[torch.Tensor]):
    def context(self) -> Hashable:
        return _is_only_compiling() if is_transforming() else self

    def inspect(self, x: torch.Tensor) -> tuple[Hashable, Sizes, int]:
        try:
            if type(x) in _PLAIN_TYPES:
                dtype, sizes, pointer = x.dtype, (*x.shape, *x.stride()), x.data_ptr()
                start = x.storage_offset()
                start = start and start * dtype.itemsize
                end = start + (x.nbytes if x.is_contiguous() else extent(x))
                # Under `jit.trace` the sizes are tensors.
                if (
                    start < pointer
                    and end <= x.untyped_storage().nbytes()
                    and (not sizes or type(sizes[0]) is int)
                ):
                    is_lazy = x.is_neg() or (dtype.is_complex and x.is_conj())
                    is_training = x.requires_grad and _is_grad_enabled()
                    return (dtype, x.is_cpu or x.device, is_lazy, is_training), sizes, pointer
        except RuntimeError:  # it has no shape, strides or memory, or its sizes are symbols
            pass
        if x.is_nested or x.layout is not torch.strided or shortfall(x):
            return "refused", (), 0  # no plan has this key, since `admit` raises
        if any(map(symbols.is_symbol, (*x.shape, *x.stride()))):
            return object(), (), 0  # a plan that holds symbols serves only the trace that they belong to
        shape, strides = tuple(map(int, x.shape)), tuple(map(int, x.stride()))
        return (shape, strides, x.dtype, x.device, _obstacle(x), _needs_gradient(x)), (), 0

    def is_writable(self, x: torch.Tensor) -> bool:
        return not x.is_inference() or torch.is_inference_mode_enabled()

    def admit(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_nested or x.layout is not torch.strided:
            raise TypeError(
                f"a {'nested' if x.is_nested else x.layout} tensor is not supported; make it dense"
            )
        if type(x) is not torch.Tensor and isinstance(x, torch.masked.MaskedTensor):
            raise TypeError("a masked tensor would lose its mask; pass x.to_tensor(...) instead")
        if x.is_quantized:
            raise TypeError("a torch quantized tensor is not supported; convert it with QArray.from_torch")
        if fault := shortfall(x):  # torch's own ops would crash too, so the portable route is no way out
            raise ValueError(fault)
        return x

    def readable(self, x: torch.Tensor) -> torch.Tensor:
        return x.resolve_conj().resolve_neg() if x.is_neg() or x.is_conj() else x

    def device(self, x: torch.Tensor) -> torch.device:
        return x.device

    def stream(self, like: torch.Tensor) -> Hashable:
        return stream_of(like.device.index) if like.is_cuda else None

    def is_concrete(self, x: torch.Tensor) -> bool:
        return type(x) in _PLAIN_TYPES and not (x.is_meta or is_transforming() or is_wrapper(x))

    def fixed_integer(self, x: torch.Tensor) -> int:
        value = super().fixed_integer(x)
        if torch.jit.is_tracing():
            _forks.imported("xops_backends.libraries.torch.tracing").guard_integer(x, value)
        return value

    def is_learned(self, x: torch.Tensor) -> bool:
        return x.requires_grad or isinstance(x, torch.nn.Parameter)

    def is_recorded(self) -> bool:
        if not is_transforming() or _is_only_compiling():
            return False
        return _forks.imported("xops_backends.libraries.torch.tracing").is_recording()

    def elements(self, arrays: Sequence[torch.Tensor]) -> Elements[torch.Tensor]:
        hidden = not all(map(self.is_concrete, arrays))
        kind = HiddenElements if hidden else TorchElements
        return kind(arrays[0].device, any(map(self.is_differentiated, arrays)), _channels_last(arrays[0]))

    def is_differentiated(self, x: torch.Tensor) -> bool:
        # A traced graph may be differentiated later, but torch.compile knows by now.
        if not is_transforming():
            return _needs_gradient(x)
        return (_needs_gradient(x) or not _is_only_compiling()) and not is_exporting_to_onnx()

    def watched(self, x: torch.Tensor) -> torch.Tensor | None:
        return _watch(x) if _needs_gradient(x) and self.is_concrete(x) else None

    def has_sparse_gradient(self, x: torch.Tensor) -> bool:
        return _needs_gradient(x) and self.is_concrete(x)

    def probe(self, x: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        launcher = None
        if rows.is_cpu and current_route.get() != "portable":
            with contextlib.suppress(Unsupported):
                launcher = self.kernels_for([rows], forced=False).launcher(rows)
        return probe_of(x, rows, launcher)

    def own_plan(
        self,
        portable: PortablePlan,
        operands: Sequence[torch.Tensor | float | None],
        outs: Sequence[torch.Tensor],
        route: str,
    ) -> PortablePlan:
        arrays = [x for x in operands if isinstance(x, torch.Tensor)]
        compiling = _is_only_compiling() and all(map(_is_compilers, arrays))
        training, forced = any(map(_needs_gradient, arrays)), route != "auto"
        if is_transforming() and not _is_only_compiling():
            from xops_backends.libraries.torch.tracing import GuardedPlan

            return GuardedPlan(portable)
        if route == "portable" or portable.is_empty or not (compiling or training):
            return portable
        from xops_backends.libraries.torch.autograd import TrainingPlan
        from xops_backends.libraries.torch.opaque import OpaquePlan, has_symbols
        from xops_backends.libraries.torch.training import check_gain

        with contextlib.suppress(Unsupported), torch.no_grad():
            compiler.check()
            if compiling:
                _check_device(arrays[0], forced)
            else:
                self.check_arrays(arrays, forced)
            if training and route != "kernel":
                check_gain(
                    portable.results,
                    [n for n, x in enumerate(operands) if getattr(x, "requires_grad", False)],
                )
            if compiling and (not training or has_symbols(portable, operands)):
                return OpaquePlan(portable, operands, training)
            return TrainingPlan(portable, operands)
        return portable

    def from_host(self, values: np.ndarray, like: torch.Tensor) -> torch.Tensor:
        if like.is_cuda and self.is_concrete(like):
            cuda.check_copy(self.elements([like]).is_capturing())
            with torch.inference_mode(False):  # from pinned memory, the copy does not wait for the stream
                staged = self.from_host(values, torch.empty(0, device="cpu")).pin_memory()
                return staged.to(like.device, non_blocking=True)
        with torch.inference_mode(False):  # the copy may be kept, and used later under autograd
            if values.dtype.name == "bfloat16":  # torch and NumPy exchange it only as bits
                return torch.tensor(values.view("int16"), device=like.device).view(torch.bfloat16)
            return torch.tensor(values, device=like.device)

    def share_host(self, values: np.ndarray, like: torch.Tensor) -> torch.Tensor | None:
        if not (like.is_cpu and values.flags.writeable and self.is_concrete(like)):
            return None
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                return self.share_host(values, like)
        if values.dtype.kind == "V":
            return torch.from_numpy(values.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(values)

    def to_host(self, x: torch.Tensor) -> np.ndarray:
        if x.dtype is torch.bfloat16:
            return x.resolve_neg().view(torch.int16).numpy(force=True).view(bfloat16.numpy)
        return x.numpy(force=True)

    def assign(self, out: torch.Tensor, values: torch.Tensor) -> None:
        out.copy_(values)

    def strides(self, x: torch.Tensor) -> tuple[tuple[int, ...], bool]:
        return tuple([stride * x.itemsize for stride in x.stride()]), False

    def stride_unit(self, x: torch.Tensor) -> int:
        return x.itemsize

    def dialect(self, like: torch.Tensor) -> Dialect:
        is_cuda = like.is_cuda
        return dialect_for(is_cuda, is_cuda and torch.is_autocast_enabled("cuda"), torch.get_default_dtype())

    def fused_context(self, like: torch.Tensor) -> Hashable | None:
        return None if is_intercepting() else self.dialect(like)

    def method_called(self, x: object, name: str) -> object:
        return x.forward if name == "__call__" and only_calls_forward(x) else getattr(x, name, None)  # type: ignore[attr-defined]

    def operator_of(self, function: object) -> str | None:
        return operator_of(function)

    def copy(self, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    def copies_at_once(self, x: torch.Tensor) -> bool:
        return x.is_cpu

    def stamp(self, x: torch.Tensor) -> Hashable | None:
        return None if x.is_inference() else (x._version, _address(x))

    def check_arrays(self, arrays: Sequence[torch.Tensor], forced: bool) -> None:
        if is_transforming():
            raise Unsupported("torch is tracing or transforming this call")
        for x in arrays:
            if obstacle := _obstacle(x):
                raise Unsupported(obstacle)
            _check_device(x, forced)
            if x.numel() and not _address(x):
                raise Unsupported("a tensor has no memory of its own")

    def compile(
        self, tasks: Sequence[Task], slots: int, like: torch.Tensor
    ) -> tuple[object, list[Allocation]]:
        if like.is_cuda:
            return cuda.launches().compiled(tasks, slots, like.get_device())
        from xops_backends.cpu import launch

        return launch.compiled(tasks, slots)

    def launcher(self, like: torch.Tensor) -> Launch:
        if like.is_cuda:
            return cuda.launches().launcher(functools.partial(stream_of, like.get_device()))
        return _cpu_launcher()

    def allocator(self, like: torch.Tensor) -> Allocate[torch.Tensor]:
        return _allocate_on_cpu if like.is_cpu else functools.partial(_allocate_on, like.device)

    def mark_written(self, outs: Sequence[torch.Tensor]) -> None:
        torch.autograd.graph.increment_version(outs)


_native = functools.cache(lambda dtype: getattr(torch, dtype.name))


def _allocate_on(device: torch.device, allocation: tuple[Any, ...], words: Words) -> torch.Tensor:
    shape, dtype, _, strides, _, _ = allocation
    tensor = torch.empty_strided(shape, strides, dtype=_native(dtype), device=device)
    words.append(tensor.data_ptr())
    return tensor


def _allocate_on_cpu(allocation: tuple[Any, ...], words: Words) -> torch.Tensor:
    shape, dtype, _, strides, nbytes, _ = allocation
    if nbytes < _HUGE_BYTES:
        tensor = empty_on_cpu(shape, strides, _native(dtype))
    else:
        tensor = _allocate_large(shape, strides, _native(dtype), nbytes)
    words.append(tensor.data_ptr())
    return tensor


def _allocate_large(shape: Shape, strides: Shape, dtype: torch.dtype, nbytes: int) -> torch.Tensor:
    if nbytes >= pages.RECYCLED_FROM:
        storage = torch.from_numpy(pages.recycled(nbytes)).untyped_storage()
        return empty_on_cpu((0,), (1,), dtype).set_(storage, 0, shape, strides)
    pages.warm_up_malloc()
    try:
        tensor = empty_on_cpu(shape, strides, dtype)
    except RuntimeError:
        raise MemoryError(f"cannot allocate a result of {nbytes} bytes") from None
    pages.prefer_huge_pages(tensor.data_ptr(), nbytes)
    return tensor


@functools.cache
def _cpu_launcher() -> Launch:
    """torch's OpenMP threads spin after each of its ops, so using them beats competing with them."""
    with _forks.lock:
        from xops_backends.cpu import launch, team

    return launch.launcher(team.openmp_team(ctypes.CDLL(torch._C.__file__), torch.get_num_threads))


LIBRARY = Torch("torch")
