"""The portable route's namespace for torch, which has no arithmetic on uint16, uint32 and uint64."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import array_api_compat.torch
import torch

from xops._runtime.elements import Elements
from xops._runtime.maths import SIGMOID_TAIL
from xops_backends.libraries.torch import forms, onnx_forms
from xops_backends.libraries.torch.pools import CHANNELS_LAST
from xops_backends.libraries.torch.private import is_functional

if TYPE_CHECKING:
    from xops._ir.dtypes import DType
    from xops._passes.forms import Forms

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_GATHERED = {torch.float32, torch.float64, torch.int32, torch.int64}
_TOP_BIT = -(1 << 63)

# These give the right low bits in int64 whatever the sign.
_MODULAR = {"add", "subtract", "multiply", "negative", "bitwise_and", "bitwise_or", "bitwise_xor"}
_MODULAR |= {"bitwise_invert", "bitwise_left_shift"}
_ORDERED = {"less", "less_equal", "greater", "greater_equal", "maximum", "minimum"}


def _shift_right(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    return torch.where(count == 0, x, ((x >> 1) & ~_TOP_BIT) >> (count - 1))


def _divide(x: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    """uint64 division on the bits in int64: divide half of x, then correct by at most one."""
    quotient = torch.where(divisor < 0, 0, (((x >> 1) & ~_TOP_BIT) // divisor) << 1)
    return quotient + (((x - quotient * divisor) ^ _TOP_BIT) >= (divisor ^ _TOP_BIT))


_UNSIGNED: dict[str, Callable[..., torch.Tensor]] = {
    "bitwise_right_shift": _shift_right,
    "floor_divide": _divide,
    "remainder": lambda x, divisor: x - _divide(x, divisor) * divisor,
}


def _for_any_dtype(name: str, *args: torch.Tensor, **out: torch.Tensor) -> torch.Tensor:
    function, dtype = getattr(array_api_compat.torch, name), args[0].dtype
    if dtype not in _SIGNED:
        return function(*args, **out)
    wide = [arg.to(torch.int64) for arg in args]
    if name not in _ORDERED:
        return _UNSIGNED.get(name, function)(*wide).to(dtype)
    result = function(*(arg ^ _TOP_BIT for arg in wide))
    return result if result.dtype is torch.bool else (result ^ _TOP_BIT).to(dtype)


def _without_early_overflow(
    function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor
) -> torch.Tensor:
    """torch's sinh and cosh overflow where exp does, a factor of two too soon."""
    large = x.abs() > 88
    result = function(torch.where(large, x - x.sign(), x))
    return torch.where(large, result * math.e, result)


def _nearest_sqrt(x: torch.Tensor) -> torch.Tensor:
    """Tuckerman's test on the exact ``x - root**2`` says whether a neighbour of a float64 root is nearer."""
    root = x.sqrt()
    scale = torch.where(x < 1, x.new_tensor(2.0**100), 2.0**-100)  # away from overflow and subnormals
    guess = root.detach() * scale
    spread = guess * (2.0**27 + 1)
    high = spread - (spread - guess)
    low = guess - high
    rest = x.detach() * scale * scale - high * high - 2 * high * low - low * low
    up, down = (guess.nextafter(goal) - guess for goal in (guess * 2, guess / 2))
    step = torch.where(rest > guess * up, up, torch.where(rest <= guess * down, down, 0)) / scale
    return torch.where(step == 0, root, root + step)


def is_exporting_to_onnx() -> bool:
    """Whether the graph is bound for ONNX, where it is never differentiated."""
    return torch.compiler.is_exporting() and "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


class TorchElements(Elements[torch.Tensor]):
    device: torch.device

    def __init__(self, device: torch.device, differentiated: bool, channels_last: int | None = None) -> None:
        """Results of the rank `channels_last` get that layout."""
        super().__init__(array_api_compat.torch, device)
        self.differentiated = differentiated
        self._channels_last = channels_last

    def __getattr__(self, name: str) -> Callable[..., torch.Tensor]:
        if name in _MODULAR or name in _ORDERED or name in _UNSIGNED:
            return functools.partial(_for_any_dtype, name)
        return getattr(self.xp, name)

    @property
    def overwrites(self) -> bool:  # type: ignore[override]
        return not (self.differentiated or self.is_traced)

    @property
    def forms(self) -> Forms:  # type: ignore[override]
        if not self.is_traced:
            return () if self.is_capturing() else forms.for_eager(self.device.type, self.differentiated)
        if not torch.compiler.is_compiling() or is_functional():
            return ()  # other tracers keep the example's sizes, and transforms lack rules for some ops
        if is_exporting_to_onnx():
            return onnx_forms.FORMS
        return forms.TRACED_WITH_GRADIENTS if self.differentiated else forms.TRACED

    def quietly(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()  # torch does not warn

    def checks_at_once(self) -> bool:
        return self.device.type == "cpu"

    def is_capturing(self) -> bool:
        if self.device.type != "cuda":
            return False
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def has(self, dtype: DType) -> bool:
        return not dtype.is_packed and hasattr(torch, dtype.name)

    def native(self, dtype: DType) -> torch.dtype:
        return getattr(torch, dtype.name) if self.has(dtype) else torch.uint8

    def result(self, x: torch.Tensor, copy: bool) -> torch.Tensor:
        if x.ndim == self._channels_last:
            return x.to(memory_format=CHANNELS_LAST[x.ndim], copy=copy)
        return x.clone() if copy else x

    def broadcast_to(self, x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return x.expand(shape)  # which, unlike its alias, works on a batch of gradients

    def concat(self, arrays: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
        return torch.cat(arrays, axis)  # likewise

    def detach(self, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    def bitcast(self, x: torch.Tensor, dtype: DType) -> torch.Tensor:
        view = torch.view_copy if torch.jit.is_tracing() else torch.Tensor.view  # which it cannot record
        return view(x.detach(), self.native(dtype))

    def take(self, x: torch.Tensor, positions: torch.Tensor, axis: int) -> torch.Tensor:
        if x.dtype in _SIGNED:
            return x.view(_SIGNED[x.dtype]).index_select(axis, positions).view(x.dtype)
        if x.is_cpu and axis == x.ndim - 1 and x.dtype in _GATHERED and not self.is_traced:
            # These use every thread.
            return x.gather(axis, positions.expand(*x.shape[:-1], -1)) if axis else x.take(positions)
        return x.index_select(axis, positions)

    def reduced(self, name: str, x: torch.Tensor, axes: tuple[int, ...], keepdims: bool) -> torch.Tensor:
        if name == "sum":
            return x.sum(axes, keepdims) if x.is_floating_point() else x.sum(axes, keepdims, dtype=x.dtype)
        return x.amax(axes, keepdims) if name == "max" else x.amin(axes, keepdims)

    def all_below(self, x: torch.Tensor, limit: int) -> bool:
        low, high = x.aminmax()
        return low.item() >= 0 and high.item() < limit

    def all_finite(self, x: torch.Tensor) -> bool:
        return math.isfinite(x.sum().item())  # in a tenth of the time of `isfinite`

    def clipped(self, x: torch.Tensor, low: float, high: float) -> torch.Tensor:
        return x.clamp_(low, high)

    def without_nan(self, x: torch.Tensor) -> torch.Tensor:
        # `nan_to_num` is a dozen nodes of ONNX.
        return x.masked_fill(x.isnan(), 0) if self.is_traced else x.nan_to_num_(0)

    def where(self, condition: torch.Tensor, chosen: torch.Tensor, otherwise: torch.Tensor) -> torch.Tensor:
        if chosen.dtype in _SIGNED:
            signed = _SIGNED[chosen.dtype]
            return torch.where(condition, chosen.view(signed), otherwise.view(signed)).view(chosen.dtype)
        return torch.where(condition, chosen, otherwise)

    def erf(self, x: torch.Tensor) -> torch.Tensor:
        return torch.erf(x)

    def sigmoid(self, x: torch.Tensor) -> torch.Tensor:
        if is_exporting_to_onnx():
            return x.sigmoid()
        if x.dtype is not torch.float32 or self.differentiated:
            return super().sigmoid(x)
        if self.checks_at_once() and x.numel() and x.min().item() > SIGMOID_TAIL:
            return x.sigmoid()
        return x.double().sigmoid().float()

    def sqrt(self, x: torch.Tensor) -> torch.Tensor:
        # On a CPU, torch's may be one place off.
        if x.device.type != "cpu" or is_exporting_to_onnx():
            return x.sqrt()
        return _nearest_sqrt(x) if x.dtype is torch.float64 else x.double().sqrt().to(x.dtype)

    def sinh(self, x: torch.Tensor) -> torch.Tensor:
        return _without_early_overflow(torch.sinh, x)

    def cosh(self, x: torch.Tensor) -> torch.Tensor:
        return _without_early_overflow(torch.cosh, x)

    def log1p(self, x: torch.Tensor) -> torch.Tensor:
        return torch.where(x.abs() < 2.0**-60, x, torch.log1p(x))  # torch's loses the smallest subnormals

    def remainder(self, x: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return _for_any_dtype("remainder", x, divisor)
        # torch gives NaN where the quotient overflows, so large multiples of the divisor go first.
        step = 2.0 ** (800 if x.dtype is torch.float64 else 100)
        return x.fmod(divisor * step * step).fmod(divisor * step).fmod(divisor)

    def put(self, x: torch.Tensor, places: tuple[object, ...], values: torch.Tensor) -> None:
        if x.dtype in _SIGNED:
            x, values = x.view(_SIGNED[x.dtype]), values.view(_SIGNED[x.dtype])
        x[places] = values

    def scattered(
        self, x: torch.Tensor, keys: torch.Tensor, updates: torch.Tensor, axis: int, name: str | None
    ) -> torch.Tensor | None:
        if x.dtype in _SIGNED or (x.itemsize == 1 and x.is_floating_point()):
            return None
        if name == "sum" and not (x.is_cpu or self.is_traced):  # where `index_add` adds in no fixed order
            return x.movedim(axis, 0).index_put((keys,), updates.movedim(axis, 0), True).movedim(0, axis)
        places = keys[(..., *[None] * (x.ndim - axis - 1))].expand(updates.shape)
        if name is None:  # a CPU writes each line in order, but gives every write a gradient
            return x.scatter(axis, places, updates) if x.is_cpu and self.overwrites else None
        if name == "sum":
            return x.scatter_add(axis, places, updates)
        if name == "prod":
            return x.scatter_reduce(axis, places, updates, name) if x.is_cpu or self.is_traced else None
        return x.scatter_reduce(axis, places, updates, f"a{name}")

    def last_writer(self, places: torch.Tensor, size: int) -> torch.Tensor:
        unwritten = torch.full((size,), -1, device=self.device)
        return unwritten.scatter_reduce(0, places, self.arange(places.shape[0]), "amax")
