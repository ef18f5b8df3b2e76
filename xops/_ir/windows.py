"""Window geometry: the one description that every pool, route and device works from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from xops._ir import graph
from xops._ir.dtypes import DType, int32, int64
from xops._ir.element import Element, element, flat
from xops._ir.graph import Node, Shape
from xops._ir.namespace import Namespace, NamespaceOf, Own, Value
from xops._ir.sizes import gcd, greatest, least
from xops._ir.symbols import is_symbol, maybe, surely

LARGEST = 1 << 40  # of any window, stride, dilation or padding, so that no product of two overflows


class Window(NamedTuple):
    """`outputs` windows over `length` elements.

    Tap t of window i is at ``i * stride + t * dilation - before``.
    `adaptive` windows divide the axis evenly instead, and `size` is the most taps of any.
    """

    length: int
    outputs: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    adaptive: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the data."""
        return greatest((self.outputs - 1) * self.stride + self.span - self.before - self.length, 0)

    @property
    def is_whole(self) -> bool:
        """Whether every window has all its taps."""
        if self.adaptive or maybe(self.before != 0):
            return False
        if is_symbol(self.length):  # a tracer cannot tell from `overhang` that there is none
            return surely(self.outputs == (self.length - self.span) // self.stride + 1)
        return surely(self.overhang == 0)

    @property
    def is_trivial(self) -> bool:
        """Whether each element is a window."""
        is_in_place = self.adaptive or (surely(self.before == 0) and surely(self.stride == 1))
        return surely(self.size == 1) and is_in_place and surely(self.outputs == self.length)

    @property
    def is_global(self) -> bool:
        """Whether it is one window of the whole axis."""
        return self == Window(self.length, 1, self.length)

    @property
    def most(self) -> int:
        """A bound on the elements in one window."""
        if is_symbol(self.length):
            return self.size
        return least(self.size, -(-self.length // self.dilation))


def pooled_shape(shape: Shape, windows: Sequence[Window | None]) -> Shape:
    return tuple([window.outputs if window else size for window, size in zip(windows, shape)])


def including_padding(window: Window) -> Window:
    return window._replace(length=window.before + window.length + window.after, before=0, after=0)


def bounds(xp: NamespaceOf[Own], i: Own, window: Window, dtype: DType = int64) -> tuple[Own, Own]:
    """Where the first element of window `i` is, and how many it has.

    `window` is a `Window` whose fields are values of `xp`, except `dilation` and `adaptive`.
    """
    return cast("tuple[Own, Own]", _bounds(cast(Namespace, xp), cast(Value, i), window, dtype))


def _bounds(xp: Namespace, i: Value, window: Any, dtype: DType) -> tuple[Value, Value]:
    if window.adaptive:
        first = xp.floor_divide(i * window.length, window.outputs)
        return first, xp.floor_divide((i + 1) * window.length + (window.outputs - 1), window.outputs) - first
    start, step = i * window.stride - window.before, window.dilation
    skipped = (xp.maximum(-start, xp.constant(0, dtype)) + (step - 1)) // step
    reached = xp.minimum((window.length - start + (step - 1)) // step, window.size)
    return start + skipped * step, reached - skipped


def _bounds_of_fields(xp: Namespace, i: Value, *fields: Any) -> tuple[Value, Value]:
    length, outputs, size, stride, before, dilation, adaptive, dtype = fields
    return _bounds(xp, i, Window(length, outputs, size, stride, dilation, before, 0, adaptive), dtype)


@element(flat)
def _count(xp: Namespace, i: Value, *fields: Value | int) -> Value:
    return _bounds_of_fields(xp, i, *fields)[1]


@element(flat)
def _last(xp: Namespace, i: Value, *fields: Value | int) -> Value:
    first, count = _bounds_of_fields(xp, i, *fields)
    *_, dilation, _, _ = fields
    return first + (count - 1) * dilation


def _for_each(function: Element, window: Window, dtype: DType) -> Node:
    fields = (window.length, window.outputs, window.size, window.stride, window.before)
    args = (graph.ramp((window.outputs,), (1,), dtype), *(graph.constant(field, dtype) for field in fields))
    return graph.apply(function, dtype, *args, options=(window.dilation, window.adaptive, dtype))


def last_elements(window: Window) -> Node:
    """Where the last element of each window is."""
    return _for_each(_last, window, int64)


def counts(windows: Sequence[Window | None], shape: Shape, include_padding: bool) -> list[Node]:
    """Factors whose product is the number of elements in each window of a result of `shape`."""
    factors, fixed = [], 1
    for axis, window in enumerate(windows):
        if window and include_padding:
            window = including_padding(window)
        if window and window.is_whole:
            fixed *= window.size
        elif window:
            reach = window.length * (window.outputs if window.adaptive else 1) + window.span + window.stride
            count = _for_each(_count, window, int32 if surely(reach < 1 << 30) else int64)
            factors.append(graph.spread(count, (axis,), shape))
    return factors + [graph.constant(fixed if is_symbol(fixed) else least(fixed, 1 << 62))] * (
        maybe(fixed != 1) or not factors
    )


def sliding(
    length: int,
    size: int,
    stride: int,
    dilation: int,
    before: int,
    after: int,
    ceil: bool,
    has_values: bool = False,
) -> Window:
    """If the padding `has_values`, a window may hold nothing else."""
    span, padded = (size - 1) * dilation + 1, before + length + after
    if span > padded and ceil and length:  # the taps of the overhang would never count
        size = (padded - 1) // dilation + 1
        return sliding(length, size, padded, dilation, before, after, False, has_values)
    if span > padded:
        raise ValueError(f"window {size} with dilation {dilation} is larger than the padded axis of {padded}")
    outputs = (padded - span) // stride + 1
    if ceil and any(map(is_symbol, (padded, span, stride))):
        # The last start that adds a partial window, and the last within the data, differ by a constant.
        outputs = (
            length + before + least(after - span + stride - 1, greatest(after - span, -1))
        ) // stride + 1
    elif ceil:
        outputs += bool((padded - span) % stride and outputs * stride < before + length)
    if has_values or not length:
        empty = not length
    elif span <= before or (span <= after and (outputs - 1) * stride >= before + length):
        empty = True
    else:
        # Taps wider apart than the data may step over it. Their offsets repeat, so few need a look.
        looks = min(outputs, length + 1) if dilation > length else 0
        empty = bool(looks) and bool(((np.arange(looks) * stride - before) % dilation >= length).any())
    if empty:
        raise ValueError(
            f"window {size} with dilation {dilation} and padding {(before, after)} holds no element "
            f"of an axis of {length}"
        )
    stride, dilation = stride if maybe(outputs > 1) else 1, dilation if maybe(size > 1) else 1
    return Window(length, outputs, size, stride, dilation, before, after)


def centred(
    length: int, size: int, stride: int, dilation: int, odd_cell_first: bool, has_values: bool
) -> Window:
    """With the padding that gives one window for each `stride` elements."""
    outputs = (length + stride - 1) // stride
    total = (outputs - 1) * stride + (size - 1) * dilation + 1 - length
    total = greatest(total, 0) if is_symbol(total) else max(total, 0)
    before = total - total // 2 if odd_cell_first else total // 2
    if is_symbol(total) and surely(dilation == 1) and length:  # no such window is empty
        return Window(length, outputs, size, stride, 1, before, total - before)
    return sliding(length, size, stride, dilation, before, total - before, False, has_values)


def in_blocks(length: int, block: int) -> Window:
    """Consecutive blocks, of which the last may be short."""
    if is_symbol(length):  # which may be less than one block
        return Window(length, (length + block - 1) // block, block, block)
    return sliding(length, min(block, length), min(block, length), 1, 0, 0, True)


def dividing(length: int, outputs: int) -> Window:
    """Adaptive pooling's windows."""
    if not length:
        raise ValueError(f"size {outputs} gives windows that hold no element of an empty axis")
    if surely(outputs == 1):
        return Window(length, 1, length)
    if is_symbol(length) or is_symbol(outputs):
        return Window(length, outputs, length, adaptive=True)
    if length * outputs >= 1 << 62:
        raise ValueError(f"size {outputs} is too large for an axis of {length}")
    if length % outputs == 0:
        return sliding(length, length // outputs, length // outputs, 1, 0, 0, False)
    most = (length + outputs - gcd(length, outputs) - 1) // outputs + 1
    return Window(length, outputs, least(most, length), adaptive=True)
