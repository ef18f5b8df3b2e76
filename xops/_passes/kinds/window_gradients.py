"""The gradient of a fold over windows, as graphs that kernels can run.

Where few windows hold an element, it collects its gradient from them. Otherwise a sum's gradient is
another sliding sum.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir import graph, movement, scatters
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int32, int64
from xops._ir.element import element, flat
from xops._ir.functions import below, call, where
from xops._ir.graph import Along, Node, Scatter, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.sums import SUM
from xops._ir.windows import Window, dividing
from xops._passes.kinds.base import (
    added_up,
)

MOST_READERS = 4  # windows that an element collects from; more would make too long a kernel
_ADDING = Scatter(0, SUM)

Windows = Sequence[Window | None]


class Contest(NamedTuple):
    """An argmax: the position that won each window, and each element's own."""

    winners: Node
    positions: Node


class _Reader(NamedTuple):
    """For each element along `axis`: the number of a window, and whether that window holds it."""

    axis: int
    number: Node
    holds: Node


def readers(windows: Windows, innermost: int) -> float:
    """How many windows may hold one element; infinite where `collected` would not run on whole vectors."""
    if any(w and (w.adaptive or w.dilation > 1 or axis == innermost) for axis, w in enumerate(windows)):
        return math.inf
    return math.prod(_overlap(w) for w in windows if w)


def collected(windows: Windows, gradient: Node, contest: Contest | None = None) -> Node:
    """Each element adds up the windows that hold it or, in a `contest`, those that it won."""
    by_axis = [[_reader(axis, w, back) for back in range(_overlap(w))] for axis, w in enumerate(windows) if w]
    terms = []
    for window in itertools.product(*by_axis):
        part = _at(gradient, window)
        tests = [graph.spread(reader.holds, (reader.axis,), part.shape) for reader in window]
        if contest:
            winner = convert(_at(contest.winners, window), contest.positions.dtype)
            tests.append(call("equal", bool_, winner, contest.positions))
        counts = functools.reduce(functools.partial(call, "logical_and", bool_), tests)
        terms.append(where(counts, part, graph.constant(0.0, gradient.dtype)))
    return functools.reduce(functools.partial(call, "add", gradient.dtype), terms)


def are_coarse_cells(windows: Windows) -> bool:
    """Whether some are adaptive, and no more than two of those hold an element along any axis."""
    adaptive = [w for w in windows if w and w.adaptive]
    return bool(adaptive) and all(w.outputs <= w.length for w in adaptive)


def axis_by_axis(windows: Windows, gradient: Node) -> Node:
    """For `are_coarse_cells`. The inner axes cost most, so they come while the array is small."""
    for axis, window in reversed(list(enumerate(windows))):
        if window:
            alone = [window if other == axis else None for other in range(len(windows))]
            gradient = (collected if window.adaptive else by_transposed_sum)(alone, scatters.stored(gradient))
    return gradient


def _overlap(window: Window) -> int:
    return 2 if window.adaptive else -(-window.size // window.stride)


def _at(x: Node, window: Sequence[_Reader]) -> Node:
    """For each element, what `x` holds for its `window`."""
    for reader in window:
        x = graph.take(x, reader.axis, [reader.number])
    return x


def _reader(axis: int, window: Window, back: int) -> _Reader:
    """The window that is `back` before the last one to start at or before each element."""
    elements, before = graph.ramp((window.length,), (1,)), graph.constant(window.before)
    if window.adaptive:
        sizes = map(graph.constant, (window.length, window.outputs))
        number = graph.apply(_cell_number, int64, elements, *sizes, options=(back,))
    else:
        options = window.stride, window.size, back
        number = graph.apply(_window_number, int64, elements, before, options=options)
    holds = graph.apply(below, bool_, number, graph.constant(window.outputs))
    return _Reader(axis, where(holds, number, graph.constant(0)), holds)


@element(flat)
def _window_number(xp: Namespace, position: Value, before: Value, stride: int, size: int, back: int) -> Value:
    number = (position + before) // stride - back
    return xp.where(position + before - number * stride < size, number, xp.constant(-1, int64))


@element(flat)
def _cell_number(xp: Namespace, position: Value, length: Value, cells: Value, back: int) -> Value:
    number = xp.floor_divide((position + 1) * cells - 1, length) - back
    return xp.where((number + 1) * length > position * cells, number, xp.constant(-1, int64))


class _Transposed(NamedTuple):
    """Along one axis: repeat each element, up to `length`. With a `window`, zero the repeats and sum."""

    repeat: int
    length: int
    window: Window | None


def by_transposed_sum(windows: Windows, gradient: Node) -> Node:
    """The transpose of a sliding sum is another, over `gradient` with zeros between its elements."""
    by_axis = {axis: _transposed(window) for axis, window in enumerate(windows) if window}
    for axis, (repeat, length, _) in by_axis.items():
        if (needed := -(-length // repeat)) > gradient.shape[axis]:  # no window reached the last elements
            gradient = _lengthened(gradient, axis, needed)
    steps = [by_axis.get(axis) or _Transposed(1, size, None) for axis, size in enumerate(gradient.shape)]
    shape = tuple(step.length for step in steps)
    spread = graph.view(gradient, [Along(axis, repeat=step.repeat) for axis, step in enumerate(steps)], shape)
    spread = _only_every(spread, [step.repeat if step.window else 1 for step in steps])
    return added_up(spread, lambda folding, x: folding.over_windows([x], [step.window for step in steps]))


def with_zeros_between(x: Node, steps: Sequence[int]) -> Node:
    """`x`, with its elements `steps` apart."""
    shape = tuple([size * step for size, step in zip(x.shape, steps)])
    return _only_every(
        graph.view(x, [Along(axis, repeat=step) for axis, step in enumerate(steps)], shape), steps
    )


def _only_every(x: Node, steps: Sequence[int]) -> Node:
    for axis, (size, step) in enumerate(zip(x.shape, steps)):
        if step > 1:
            position = graph.ramp((size,), (1,), int32 if size <= int32.max else int64)
            is_first = graph.apply(_is_multiple, bool_, position, options=(step,))
            x = where(graph.spread(is_first, (axis,), x.shape), x, graph.constant(0.0, x.dtype))
    return x


def added_at(values: Node, positions: Node, shape: Shape, axes: Sequence[int], op: Scatter = _ADDING) -> Node:
    """Zeros of `shape`, plus `values` at their row-major `positions` within `axes`."""
    first, kept = min(axes), [axis for axis in range(len(shape)) if axis not in axes]
    order, sizes = [*kept[:first], *axes, *kept[first:]], [shape[axis] for axis in kept]
    places = [graph.coordinate(values.shape, axis) for axis in kept]
    places.insert(first, convert(positions, int64))
    sizes.insert(first, math.prod([shape[axis] for axis in axes]))
    added = scatters.into_zeros(op, tuple(sizes), values, places)
    added = movement.reshaped(added, tuple([shape[axis] for axis in order]))
    return movement.transposed(added, [order.index(axis) for axis in range(len(shape))])


def ramp_of(positions: Node) -> Node:
    """Those of an argmax are a ramp, or a choice between that and nowhere."""
    return next(node for node in (positions, *positions.args[1:]) if type(node.op) is graph.Ramp)


def added_at_winners(fold: Node, gradient: Node, winners: Node, may_have_none: bool) -> Node:
    ramp = ramp_of(fold.args[1])
    axes = [axis for axis, step in enumerate(ramp.op.steps) if step]
    is_plain = type(fold.op) is graph.Windows  # a stencil's padding may repeat any element
    are_apart = is_plain and all(not w.adaptive and w.span <= w.stride for w in fold.op.windows if w)
    # A window with no winner gives a position past the end.
    op = Scatter(0, None if are_apart else SUM, drops=may_have_none)
    return added_at(gradient, winners, ramp.shape, axes, op)


def _transposed(w: Window) -> _Transposed:
    if w.adaptive:  # an element lies in just the cells that it would cover if the sizes were swapped
        return _Transposed(1, w.outputs, dividing(w.outputs, w.length))
    if w.dilation == 1 and not w.before and (w.size == w.stride or w.outputs == 1):  # each is in one window
        return _Transposed(w.size, w.length, None)
    before, length = w.span - 1 - w.before, w.length + w.before
    if w.dilation == 1 and w.length - before <= w.outputs * w.stride:  # a shorter axis leaves no window empty
        length = min(length, w.outputs * w.stride)
    after = w.length + w.before - length
    return _Transposed(w.stride, length, Window(length, w.length, w.size, 1, w.dilation, before, after))


def _lengthened(x: Node, axis: int, size: int) -> Node:
    """`x` with zeros after it along `axis`."""
    position, last = graph.ramp((size,), (1,)), graph.constant(x.shape[axis] - 1)
    taken = graph.take(x, axis, [call("minimum", int64, position, last)])
    inside = graph.spread(call("less_equal", bool_, position, last), (axis,), taken.shape)
    return scatters.stored(where(inside, taken, graph.constant(0.0, x.dtype)))


@element(flat)
def _is_multiple(xp: Namespace, position: Value, of: int) -> Value:
    return position % of == 0
