"""Window geometry: the one description that every pool, route and device works from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xops._core import arguments, graph
from xops._core.dtypes import DType, int32, int64
from xops._core.graph import Node, Shape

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
        return max((self.outputs - 1) * self.stride + self.span - self.before - self.length, 0)

    @property
    def is_whole(self) -> bool:
        """Whether every window has all its taps."""
        return not (self.adaptive or self.before or self.overhang)

    @property
    def most(self) -> int:
        """A bound on the elements in one window."""
        return min(self.size, -(-self.length // self.dilation))


def bounds(xp: Any, i: Any, window: Any, dtype: DType = int64) -> tuple[Any, Any]:
    """Where the first element of window `i` is, and how many it has.

    The fields of `window` are values of `xp`, except `dilation` and `adaptive`.
    """
    if window.adaptive:
        first = xp.floor_divide(i * window.length, window.outputs)
        return first, xp.floor_divide((i + 1) * window.length + (window.outputs - 1), window.outputs) - first
    start, step = i * window.stride - window.before, window.dilation
    skipped = (xp.maximum(-start, xp.constant(0, dtype)) + (step - 1)) // step
    return start + skipped * step, xp.minimum(
        (window.length - start + (step - 1)) // step, window.size
    ) - skipped


def _count(xp: Any, i: Any, *fields: Any) -> Any:
    return _bounds_of_fields(xp, i, *fields)[1]


def _last(xp: Any, i: Any, *fields: Any) -> Any:
    first, count = _bounds_of_fields(xp, i, *fields)
    return first + (count - 1) * fields[-3]


def _bounds_of_fields(xp: Any, i: Any, *fields: Any) -> tuple[Any, Any]:
    length, outputs, size, stride, before, dilation, adaptive, dtype = fields
    return bounds(xp, i, Window(length, outputs, size, stride, dilation, before, 0, adaptive), dtype)


def _for_each(function: Callable[..., Any], window: Window, dtype: DType) -> Node:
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
            window = window._replace(length=window.before + window.length + window.after, before=0)
        if window and window.is_whole:
            fixed *= window.size
        elif window:
            reach = window.length * (window.outputs if window.adaptive else 1) + window.span + window.stride
            count = _for_each(_count, window, int32 if reach < 1 << 30 else int64)
            factors.append(graph.spread(count, (axis,), shape))
    return factors + [graph.constant(min(fixed, 1 << 62))] * (fixed != 1 or not factors)


def sliding(
    length: int, size: int, stride: int, dilation: int, before: int, after: int, ceil: bool
) -> Window:
    span, padded = (size - 1) * dilation + 1, before + length + after
    if span > padded:
        raise ValueError(f"window {size} with dilation {dilation} is larger than the padded axis of {padded}")
    outputs = (padded - span) // stride + 1
    outputs += bool(ceil and (padded - span) % stride and outputs * stride < before + length)
    if not length or span <= before or (outputs - 1) * stride >= before + length:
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
    return Window(
        length, outputs, size, stride if outputs > 1 else 1, dilation if size > 1 else 1, before, after
    )


def dividing(length: int, outputs: int) -> Window:
    """Adaptive pooling's windows."""
    if not length:
        raise ValueError(f"size {outputs} gives windows that hold no element of an empty axis")
    if length * outputs >= 1 << 62:
        raise ValueError(f"size {outputs} is too large for an axis of {length}")
    if length % outputs == 0:
        return sliding(length, length // outputs, length // outputs, 1, 0, 0, False)
    most = (length + outputs - math.gcd(length, outputs) - 1) // outputs + 1
    return Window(length, outputs, min(most, length), adaptive=True)


def pooled_axes(rank: int, sizes: Any, axes: Any, argument: str) -> list[int]:
    if axes is not None:
        found = [
            arguments.axis(axis, rank, "axes") for axis in (axes if arguments.is_sequence(axes) else [axes])
        ]
        if len(set(found)) < len(found):
            raise ValueError(f"axes {axes!r} names an axis twice")
        return found
    if not arguments.is_sequence(sizes):
        arguments.integer(sizes, argument)
        if rank != 1:
            raise ValueError(
                f"{argument} {sizes!r} is one number, so axes is needed for x of {rank} dimensions"
            )
        return [0]
    if len(sizes) > rank:
        raise ValueError(f"{argument} {sizes!r} has more entries than x has dimensions ({rank})")
    return list(range(rank - len(sizes), rank))


def per_axis(value: Any, count: int, argument: str, least: int = 1) -> list[int]:
    if arguments.is_sequence(value) and len(value) != count:
        raise ValueError(f"{argument} {value!r} has {len(value)} entries, but {count} are needed")
    numbers = [
        arguments.integer(item, argument, least=least)
        for item in (value if arguments.is_sequence(value) else [value] * count)
    ]
    if any(number > LARGEST for number in numbers):
        raise ValueError(f"{argument} {value!r} is past the limit of 2**40")
    return numbers


def sliding_windows(
    shape: Shape, window: Any, axes: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> list[Window | None]:
    """A window for each pooled axis of `shape`, from the arguments of `pool`."""
    pooled = pooled_axes(len(shape), window, axes, "window")
    sizes = per_axis(window, len(pooled), "window")
    strides = sizes if stride is None else per_axis(stride, len(pooled), "stride")
    dilations = per_axis(dilation, len(pooled), "dilation")
    ceil = arguments.flag(ceil_mode, "ceil_mode")
    windows: list[Window | None] = [None] * len(shape)
    for axis, size, step, gap, pad in zip(pooled, sizes, strides, dilations, _paddings(padding, len(pooled))):
        length, span = shape[axis], (size - 1) * gap + 1
        if span > 4 * LARGEST:
            raise ValueError(f"window {size} with dilation {gap} is past the limit of 2**40")
        if isinstance(pad, str):
            total = max((-(-length // step) - 1) * step + span - length, 0)
            before = total // 2 if pad == "same" else total - total // 2
            windows[axis] = sliding(length, size, step, gap, before, total - before, False)
        else:
            windows[axis] = sliding(length, size, step, gap, pad[0], pad[1], ceil)
    return windows


def adaptive_windows(shape: Shape, size: Any, axes: Any) -> list[Window | None]:
    pooled = pooled_axes(len(shape), size, axes, "size")
    outputs = dict(zip(pooled, per_axis(size, len(pooled), "size")))
    return [dividing(length, outputs[axis]) if axis in outputs else None for axis, length in enumerate(shape)]


def _paddings(padding: Any, count: int) -> list[Any]:
    """For each axis, "same", "same_lower" or a pair."""
    if isinstance(padding, str):
        name = arguments.choice(padding, "padding", ("valid", "same", "same_lower"))
        return [(0, 0) if name == "valid" else name] * count
    if not arguments.is_sequence(padding):
        padding = [padding] * count
    elif count == 1 and len(padding) == 2 and not arguments.is_sequence(padding[0]):
        padding = [padding]
    if len(padding) != count:
        raise ValueError(f"padding {padding!r} has {len(padding)} entries, but {count} axes are pooled")
    return [per_axis(pair, 2, "padding", least=0) for pair in padding]
