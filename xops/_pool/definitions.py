"""The pools. Max, min and mean of a QArray stay quantized where each window has a single scale."""

from __future__ import annotations

import functools

from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized
from xops._ir import arguments
from xops._ir.clamp import clamped, float_limits
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, float32, int16, int32, int64
from xops._ir.folds import Reduction
from xops._ir.functions import call
from xops._ir.graph import Node, Shape
from xops._ir.reducers import REDUCTIONS, reduced
from xops._pool.geometry import adaptive_windows, sliding_windows
from xops._pool.graphs import Windows, first_maxima, groups_of, pooled_shape


class _OverWindows(TakesQArray):
    def windows(self, shape: Shape) -> Windows:
        raise NotImplementedError

    def quantized_result(self, form: Form, shape: Shape) -> QuantizedResult | None:
        windows = self.windows(shape)
        return QuantizedResult(form, pooled_shape(shape, windows)) if _has_one_scale(form, windows) else None


class _Sliding(_OverWindows):
    window: object
    axes: object
    stride: object
    padding: object
    dilation: object
    ceil_mode: object

    sizes = ("window", "stride")

    def windows(self, shape: Shape) -> Windows:
        return sliding_windows(
            shape, self.window, self.axes, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class _Reducing(_OverWindows):
    op: object
    dtype: DType | None
    skipna: object
    count_include_pad: object
    p: object
    clamp: object

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[arguments.choice(self.op, "op", list(REDUCTIONS))]

    @functools.cached_property
    def keeps_codes(self) -> bool:
        is_valid = isinstance(self.op, str) and self.op in REDUCTIONS
        return is_valid and self.reduction.stays_in_range and self.dtype is None

    def define(self, x: Node) -> Node:
        return clamped(self._reduced(x, self.windows(x.shape), self.dtype), self.clamp)

    def define_data(self, q: Quantized) -> Node:
        storage, windows = q.scales.format, self.windows(q.codes.shape)
        after, x = q.numbers.over(pooled_shape(q.codes.shape, windows)), storage.as_numbers(q.codes)
        if self.reduction.divides_by_count and x.dtype.is_integer:
            # Padding is a real zero, and a tie rounds as `cast` rounds it, so the zero point comes off first.
            wide = {1: int16, 2: int32, 4: int64}[x.dtype.itemsize]
            steps = call("subtract", wide, convert(x, wide), convert(q.scales.zero, wide))
            mean = self._reduced(steps, windows, wide)
            values = convert(call("add", wide, mean, convert(after.zero, wide)), x.dtype)
        else:
            values = self._reduced(x, windows, None)
        if self.clamp is not None:
            ends = map(after.encode, float_limits(self.clamp, float32))
            values = call("clip", values.dtype, values, *map(storage.as_numbers, ends))
        return q.data_for(storage.from_numbers(values))

    def _reduced(self, x: Node, windows: Windows, dtype: DType | None) -> Node:
        reduction, skipna = self.reduction, arguments.flag(self.skipna, "skipna")
        include_pad = arguments.flag(self.count_include_pad, "count_include_pad")
        if not (p := arguments.real(self.p, "p")) > 0:
            raise ValueError(f"p must be positive, not {p!r}")
        return reduced(x, reduction, groups_of(x, windows, reduction, skipna, include_pad), dtype, skipna, p)


class Pool(_Sliding, _Reducing):
    """Its options are those of `_Reducing`, and then those of `_Sliding`."""

    name = "pool"


class AdaptivePool(_Reducing):
    name = "adaptive_pool"
    size: object
    axes: object

    sizes = ("size",)

    def windows(self, shape: Shape) -> Windows:
        return adaptive_windows(shape, self.size, self.axes)


class ArgmaxPool(_Sliding):
    name = "argmax_pool"
    keeps_codes = True

    def define(self, x: Node) -> tuple[Node, Node]:
        return first_maxima(x, self.windows(x.shape))

    def define_data(self, q: Quantized) -> tuple[Node, Node]:
        values, positions = self.define(q.scales.format.as_numbers(q.codes))
        return q.data_for(q.scales.format.from_numbers(values)), positions


def _has_one_scale(form: Form, windows: Windows) -> bool:
    _, axis, block = form
    if axis is None:
        return True
    moving = {i: w for i, w in enumerate(windows) if w and not w.is_trivial}
    if block is None:
        return axis % len(windows) not in moving
    return all(i == axis % len(windows) and max(w.length, w.outputs) <= block for i, w in moving.items())
