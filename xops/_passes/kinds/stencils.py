"""`Stencil`: a fold over windows with a footprint, weights or padding that has values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from xops._ir import boundaries, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import int64
from xops._ir.element import Unsupported
from xops._ir.folds import Folding
from xops._ir.graph import Node
from xops._ir.symbols import is_symbol, maybe
from xops._ir.taps import Factor, runs_in
from xops._ir.windows import Window
from xops._passes.kinds import array_folds
from xops._passes.kinds.array_folds import Channels
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, Fold, rules_of


@rules_of(graph.Stencil)
class Stencil(Fold):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        folding, windows, taps, mode = node.op
        values, outside = args[: len(folding.dtypes)], args[len(folding.dtypes) :]
        for axis in node.op.axes:
            values = _padded(xp, folding, values, outside, axis, windows[axis], mode)
        waiting = dict(enumerate(windows))
        for factor in taps.factors:
            is_last = factor is taps.factors[-1]
            own = {a: waiting.pop(a) for a in list(waiting) if factor.shape[a] > 1 or is_last}
            values = _folded(xp, folding, values, factor, {a: w for a, w in own.items() if w})
        return values

    def to_every_element(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        raise Unsupported("there is no kernel for the gradient of a stencil")

    def to_the_winner(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        raise Unsupported("there is no kernel for the gradient of a stencil")

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        raise NotImplementedError

    def reads(self, node: Node, box: Box) -> list[Box]:
        raise NotImplementedError

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        raise NotImplementedError

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        raise NotImplementedError


def _padded(
    xp: ArrayNamespace,
    folding: Folding,
    values: Channels,
    outside: Channels,
    axis: int,
    w: Window,
    mode: str | None,
) -> Channels:
    """With every tap of every window."""
    before, after = w.before, w.overhang
    if mode == "constant":
        values = [xp.padded(x, axis, w.before, w.after, value) for x, value in zip(values, outside)]
    elif mode:
        positions = xp.arange(w.before + w.length + w.after) - w.before
        sources = boundaries.source(xp, positions, xp.constant(w.length, int64), mode)
        values = [xp.take(x, sources, axis) for x in values]
    if mode:
        before, after = 0, w._replace(length=w.length + w.after).overhang
    if not maybe(before + after != 0):
        return values
    return [xp.padded(x, axis, before, after, nothing) for x, nothing in zip(values, folding.identities(xp))]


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
