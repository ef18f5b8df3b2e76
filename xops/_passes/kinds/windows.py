"""`Windows`: a fold over sliding or adaptive windows."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node
from xops._ir.windows import Window
from xops._passes.kinds import array_folds, window_gradients
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import (
    Backward,
    Fold,
    rules_of,
    same_op,
)


@rules_of(graph.Windows)
class Windows(Fold):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        folding, windows = node.op
        # The last axis first sends a tie to the first element in row-major order.
        # The first axis first is quicker, since its slices are long runs of memory.
        in_order = xp.differentiated or any(reducer.gains_from_order for reducer in folding.reducers)
        for axis in reversed(node.op.axes) if in_order else node.op.axes:
            args = array_folds.fold_windows(xp, folding, args, axis, windows[axis])
        return args

    def to_every_element(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        windows = fold.op.windows
        if fold.op.is_global:
            return _for_each_element(fold, gradient)
        if window_gradients.are_coarse_cells(windows):
            return window_gradients.axis_by_axis(windows, gradient)
        if 1 < window_gradients.readers(windows, backward.innermost) <= window_gradients.MOST_READERS:
            return window_gradients.collected(windows, gradient)
        return window_gradients.by_transposed_sum(windows, gradient)

    def to_the_winner(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        windows, positions, winners = fold.op.windows, fold.args[1], backward.winners[fold]
        ramp = window_gradients.ramp_of(positions)
        if fold.op.is_global:
            won = call("equal", bool_, _for_each_element(fold, convert(winners, ramp.dtype)), ramp)
            return where(won, _for_each_element(fold, gradient), graph.constant(0.0, gradient.dtype))
        if window_gradients.readers(windows, backward.innermost) <= window_gradients.MOST_READERS:
            return window_gradients.collected(windows, gradient, window_gradients.Contest(winners, ramp))
        return window_gradients.added_at_winners(fold, gradient, winners, ramp is not positions)

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        cuts = boxes.merged([known[arg] for arg in node.args], node.args[0].shape)
        found = [_scaled(w, along) if w else along for w, along in zip(node.op.windows, cuts)]
        return boxes.merged([found], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        return [tuple(boxes.reach(w, along) if w else along for w, along in zip(node.op.windows, box))] * len(
            node.args
        )

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        windows = [
            w if not w or w.adaptive else boxes.window_part(w, outputs, elements)
            for w, outputs, elements in zip(node.op.windows, box, read[0])
        ]
        return same_op(node, box, args, node.op._replace(windows=tuple(windows)))

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        cuts = cuts_of_elements(node, known)
        return any(_needs_partial_folds(w, along) for w, along in zip(node.op.windows, cuts) if w and along)


def _scaled(window: Window, cuts: Sequence[int]) -> Sequence[int]:
    """Those of the elements, scaled as the axis is."""
    outputs, elements = (window.outputs, window.length) if window.adaptive else (1, window.stride)
    return [-(-cut * outputs // elements) for cut in cuts]


def _needs_partial_folds(window: Window, cuts: Sequence[int]) -> bool:
    """Whether windows lie across `cuts`, and a task should rather not read the neighbouring chunks itself.

    It does if they slide one by one and reach no further, since then partial folds would be no smaller.
    """
    if window.adaptive:
        return True
    if window.stride == 1 and window.span <= max(map(operator.sub, (*cuts, window.length), (0, *cuts))):
        return False
    return any(
        boxes.readers(window, range(cut, cut + 1)).start < boxes.readers(window, range(cut - 1, cut)).stop
        for cut in cuts
    )


def _for_each_element(fold: Node, x: Node) -> Node:
    """For every element of a `fold` over whole axes, what `x` holds for its group."""
    along = [Along(None if window else axis) for axis, window in enumerate(fold.op.windows)]
    return graph.view(x, along, fold.args[0].shape)


def cuts_of_elements(fold: Node, known: Mapping[Node, Cuts]) -> Cuts:
    """The cuts of what a `Windows` reads. No chunk is so short that a window's taps could step over it."""
    cuts = boxes.merged([known[arg] for arg in fold.args], fold.args[0].shape)
    return tuple(_spaced(axis, window) if window else axis for axis, window in zip(cuts, fold.op.windows))


def _spaced(cuts: Sequence[int], window: Window) -> tuple[int, ...]:
    if window.dilation == 1:
        return tuple(cuts)
    kept = [0]
    for cut in cuts:
        if kept[-1] + window.dilation <= cut <= window.length - window.dilation:
            kept.append(cut)
    return tuple(kept[1:])
