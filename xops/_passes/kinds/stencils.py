"""`Stencil`: a fold over windows with a footprint, weights or padding that has values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from xops._ir import boundaries, boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import int64
from xops._ir.folds import Folding
from xops._ir.functions import call
from xops._ir.graph import Node
from xops._ir.namespace import Value
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.symbols import is_symbol
from xops._ir.taps import Factor, runs_in
from xops._ir.windows import Window, including_padding
from xops._passes.kinds import array_folds, window_gradients
from xops._passes.kinds.array_folds import Channels
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, Fold, added_up, rules_of, same_op


@rules_of(graph.Stencil)
class Stencil(Fold):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        folding, _, taps, _ = node.op
        values, spaced = _padded(xp, node.op, args[: len(folding.dtypes)], args[len(folding.dtypes) :])
        waiting = dict(enumerate(spaced))
        for factor in taps.factors:
            is_last = factor is taps.factors[-1]
            own = {a: waiting.pop(a) for a in list(waiting) if factor.shape[a] > 1 or is_last}
            values = _folded(xp, folding, values, factor, {a: w for a, w in own.items() if w})
        return values

    def to_every_element(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        """The flipped taps, over `gradient` with zeros between its elements."""
        _, windows, taps, mode = fold.op
        repeats = mode in boundaries.MODES  # then the padding has a gradient too, which goes to its source
        spread = window_gradients.with_zeros_between(gradient, [w.stride if w else 1 for w in windows])
        back = [w and _transposed(including_padding(w) if repeats else w) for w in windows]
        around = Neighbourhoods(tuple(back), taps.flipped())
        total = added_up(spread, lambda folding, x: around.fold(folding, [x]))
        if not repeats:
            return total
        places = graph.constant(0)
        for axis in fold.op.axes:
            w = windows[axis]
            position = call(
                "subtract", int64, graph.ramp((total.shape[axis],), (1,)), graph.constant(w.before)
            )
            source = graph.spread(boundaries.inside(position, w.length, mode), (axis,), total.shape)
            places = call("add", int64, call("multiply", int64, places, graph.constant(w.length)), source)
        return window_gradients.added_at(total, places, fold.args[0].shape, fold.op.axes)

    def to_the_winner(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        return window_gradients.added_at_winners(fold, gradient, backward.winners[fold], may_have_none=True)

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        cuts = boxes.merged([known[arg] for arg in node.args], node.args[0].shape)
        moved = [[-(-cut // w.stride) for cut in own] if w else own for w, own in zip(node.op.windows, cuts)]
        return boxes.merged([moved], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        read = [
            _sources(w, along, node.op.pad_mode) if w else along for w, along in zip(node.op.windows, box)
        ]
        return [tuple(read) if arg.shape else () for arg in node.args]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        windows = [
            w and boxes.window_part(w, outputs, held)._replace(after=w.after * (held.stop == w.length))
            for w, outputs, held in zip(node.op.windows, box, read[0])
        ]
        return same_op(node, box, args, node.op._replace(windows=tuple(windows)))

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False  # a task holds its chunk, and the margins of its neighbours


def _transposed(w: Window) -> Window:
    return Window(w.outputs * w.stride, w.length, w.size, 1, w.dilation, w.span - 1 - w.before)


def _sources(w: Window, outputs: range, mode: str | None) -> range:
    """Elements that hold all that `outputs` read, and that are padded as the whole axis is."""
    start = outputs.start * w.stride - w.before
    stop = start + (len(outputs) - 1) * w.stride + w.span
    if mode == "wrap" and (start < 0 or stop > w.length):
        return range(w.length)
    if mode in ("reflect", "symmetric"):
        start, stop = min(start, 2 * w.length - 1 - stop), max(stop, 1 - start)
    return boxes.common(range(min(start, w.length - 1), max(stop, 1)), range(w.length))


def _padded(
    xp: ArrayNamespace, op: graph.Stencil, values: Channels, outside: Channels
) -> tuple[Channels, Sequence[Window | None]]:
    """From the first tap of the first window to the last of the last, and how the windows lie in that."""
    mode, nothing = op.pad_mode, op.folding.identities(xp)
    cut = {axis: w for axis, w in enumerate(op.windows) if w and not w.is_whole}
    places, windows = dict[int, Value](), list(op.windows)
    for axis, w in cut.items():
        reach, taps = (w.outputs - 1) * w.stride + w.span, w.outputs * w.size
        if is_symbol(reach) or reach <= taps:
            places[axis] = xp.arange(reach) - w.before
        else:  # only the taps, since the gaps between them may be far longer than the array
            starts = xp.reshape(xp.arange(w.outputs) * w.stride - w.before, (w.outputs, 1))
            places[axis] = xp.reshape(starts + xp.arange(w.size) * w.dilation, (taps,))
            windows[axis] = Window(taps, w.outputs, w.size, w.size)

    def only(is_kept: Value, axis: int, others: Sequence[Value]) -> Channels:
        column = xp.reshape(is_kept, (values[0].shape[axis],) + (1,) * (len(op.windows) - axis - 1))
        return cast(Channels, [xp.where(column, *pair) for pair in zip(values, others)])

    for axis, w in cut.items():
        length = xp.constant(w.length, int64)
        sources = boundaries.source(xp, places[axis], length, mode if mode in boundaries.MODES else "edge")
        values = [xp.take(x, sources, axis) for x in values]
        if mode not in boundaries.MODES:
            values = only(xp.below(places[axis], length), axis, outside or nothing)
    for axis, w in cut.items():  # afterwards, or the constant of one axis would cover the overhang of another
        if mode and not including_padding(w).is_whole:
            values = only(places[axis] < xp.constant(w.length + w.after, int64), axis, nothing)
    return values, windows


def _folded(
    xp: ArrayNamespace, folding: Folding, values: Channels, factor: Factor, windows: Mapping[int, Window]
) -> Channels:
    def at(values: Channels, tap: Sequence[int]) -> Channels:
        for axis, w in windows.items():
            start = tap[axis] * w.dilation
            if any(map(is_symbol, (w.outputs, w.stride))):  # a tracer would guard on a slice
                values = [xp.take(x, xp.arange(w.outputs) * w.stride + start, axis) for x in values]
            else:
                cut = slice(start, start + (w.outputs - 1) * w.stride + 1, w.stride)
                values = [x[(*[slice(None)] * axis, cut, ...)] for x in values]
        return values

    def combine(earlier: Channels, later: Channels) -> Channels:
        return cast(Channels, folding.combine(xp, earlier, later))

    def times(tap: tuple[int, ...]) -> Channels:
        weights = [xp.constant(factor[tap].item(), dtype) for dtype in folding.dtypes]
        return cast(Channels, list(map(xp.multiply, at(values, tap), weights)))

    if factor.dtype.kind != "b":
        return functools.reduce(combine, map(times, np.ndindex(factor.shape)))
    axis = max(windows, key=lambda axis: (factor.shape[axis] > 1, axis))
    w, length = windows[axis], values[0].shape[axis]

    @functools.lru_cache(1)
    def over(size: int) -> Channels:
        """Every run of `size` taps."""
        run = Window(length, length - (size - 1) * w.dilation, size, 1, w.dilation)
        return array_folds.fold_windows(xp, folding, values, axis, run) if size > 1 else values

    runs = sorted(runs_in(factor, axis), key=lambda run: run.size)
    if not runs:  # the overhang of `ceil_mode` held them all
        shape = at(values, [0] * factor.ndim)[0].shape
        return [xp.broadcast_to(x, shape) for x in folding.identities(xp)]
    return functools.reduce(combine, (at(over(run.size), run.first) for run in runs))
