"""Rows: folds over whole axes, and the work that depends on them, as one program.

A *row* is the elements that such a fold takes together. Softmax passes over each row three times, but the
row stays in the cache meanwhile.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from xops._ir import graph, movement
from xops._ir.emitter import Coordinate, Index
from xops._ir.graph import Node, Shape
from xops._ir.loops import FEW_CHANNELS, SHORT_ROW, Loops
from xops._ir.program import Instruction
from xops._passes.kinds import Steps, kind_of
from xops._passes.lowering import Lowering, Stored
from xops._passes.repeats import behind

_WORTH_KERNELS = 1 << 13  # elements; fewer take less time than a second kernel
_MANY_SHORT_ROWS = 256  # fewer gain too little for another kernel whenever a length that varies is short
_MOST_ELEMENTS = 1 << 18  # of a row; a longer one would leave the cache, and is worth sharing among threads
_MOST_ELEMENTS_APART = 1 << 11  # if it runs across memory, so that each element brings a cache line


class Rows(NamedTuple):
    """The loops of a task: `shape`, of which `axes` run along a row."""

    shape: Shape
    axes: tuple[int, ...]

    @property
    def lengths(self) -> list[int]:
        return [self.shape[axis] for axis in self.axes]

    def spans(self, node: Node) -> bool:
        """Whether `node` has a value for each element."""
        return node.shape == self.shape

    def index_of(self, node: Node, loops: Index | None = None) -> Index | None:
        """Where the loops write `node`, if it has a value for each element or for each row."""
        loops = loops or Loops.over(self.shape).at
        kept = [axis for axis in range(len(loops)) if axis not in self.axes]
        if node.shape == tuple([size if axis in kept else 1 for axis, size in enumerate(self.shape)]):
            return tuple([at if axis in kept else Coordinate() for axis, at in enumerate(loops)])
        if node.shape == tuple([self.shape[axis] for axis in kept]):
            return tuple([loops[axis] for axis in kept])
        return tuple(loops) if self.spans(node) else None

    def are_interleaved(self, strides: Shape) -> bool:
        """Whether a row lies in runs so short, among a few others, that most lanes would be empty.

        So do the groups of channels-last data, and the coordinates of a cloud of points.
        """
        long = [axis for axis, size in enumerate(self.shape) if size != 1 and strides[axis] != 0]
        *outer, innermost = sorted(long, key=lambda axis: -abs(strides[axis])) or [0]
        if not outer or (innermost in self.axes) == (outer[-1] in self.axes):
            return False
        if innermost in self.axes:
            return self.shape[innermost] <= SHORT_ROW and not set(outer).isdisjoint(self.axes)
        is_narrow = self.shape[innermost] <= FEW_CHANNELS
        return is_narrow and self.shape[outer[-1]] > SHORT_ROW and math.prod(self.shape) >= _WORTH_KERNELS

    def suit(self, node: Node, own: Rows | None, at_hand: Container[Node]) -> bool:
        """Whether to compute `node` in these loops too. `own` are those that it would have alone."""
        if own is not None:
            return own == self
        folds = _folds_behind([node], at_hand)
        if self.index_of(node) is None or type(node.op) is graph.Scatter:
            return False
        return all(_rows_of(fold) == self for fold in folds) and (bool(folds) or self.spans(node))


def _rows_of(fold: Node) -> Rows | None:
    if type(fold.op) is not graph.Windows or not fold.op.is_global:
        return None
    return Rows(fold.args[0].shape, tuple(fold.op.axes))


def _folds_behind(nodes: Sequence[Node], at_hand: Container[Node]) -> list[Node]:
    """Those that `nodes` follow by way of views and elementwise work alone."""
    pending, seen, found = list(nodes), set(nodes), list[Node]()
    while pending:
        node = pending.pop()
        if node in at_hand:
            continue
        if type(node.op) is graph.Folded:
            found += node.args * (node.args[0] not in found)
        elif kind_of(node).is_elementwise or type(node.op) in (graph.View, graph.Reshape):
            fresh = [arg for arg in node.args if arg not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
    return found


def rows_for(result: Node, at_hand: Container[Node]) -> Rows | None:
    """The loops that compute `result`, if it passes over some rows more than once, or over short ones."""
    folds = _folds_behind([result], at_hand)
    after = behind([result], at_hand) if folds else []
    joins = [node for node in after if type(node.op) is graph.Concat]
    # Only a pool's kernel tells an overflow from a NaN in the data, without running again.
    is_checked = any(type(node.op) is graph.Require for node in after)
    stored = _folds_behind([arg for join in joins for arg in join.args], at_hand)  # rows cannot be cut
    for fold in folds:
        rows = _rows_of(fold)
        if rows is None or rows.index_of(result) is None or fold in stored:
            continue
        others = [*folds, *_folds_behind(fold.args, at_hand)]
        is_dense = rows.axes[-1] == len(rows.shape) - 1
        repeats = rows.spans(result) or any(x is not fold and _rows_of(x) == rows for x in others)
        # A pool's vectors would run along such a row, with most of their lanes empty.
        length = math.prod(rows.lengths)
        are_many = len(rows.axes) == 1 and not is_checked and math.prod(rows.shape[:-1]) >= _MANY_SHORT_ROWS
        is_short = is_dense and length <= (SHORT_ROW if are_many else FEW_CHANNELS)
        gains = repeats or (is_short and len(rows.shape) > 1)
        if gains and length <= (_MOST_ELEMENTS if is_dense else _MOST_ELEMENTS_APART):
            return rows
    return None


def shape_for_rows(result: Node, at_hand: Container[Node]) -> Shape | None:
    """Another shape in which `result` passes over rows more than once, as a norm of groups does."""
    if rows_for(result, at_hand):
        return None
    for fold in _folds_behind([result], at_hand):
        rows = _rows_of(fold)
        if rows and math.prod(rows.shape) == math.prod(result.shape):
            return rows.shape if rows_for(movement.reshaped(result, rows.shape), at_hand) else None
    return None


class RowLowering(Lowering):
    """It makes a part of the program each fold that runs along the rows, once for each row."""

    loops: Loops

    def __init__(self, stored: Stored, at_hand: Container[Node], rows: Rows) -> None:
        super().__init__(stored, at_hand)
        self._rows = rows
        self.own: set[Node] = set()  # the `Folded` nodes that it has taken in

    def index_of(self, node: Node) -> Index:
        index = self._rows.index_of(node, self.loops.at)
        assert index is not None
        return index

    def folded(self, node: Node, index: Index) -> int | Steps:
        (fold,), shape, axes = node.args, self.loops.sizes, self.loops.along(self._rows.axes)
        theirs = _rows_of(fold)
        if theirs is None:
            return self.load(node, index)
        outer = [at for axis, at in enumerate(index) if axis not in theirs.axes]
        used = {axis for at in outer if at.repeat == 1 for axis, _ in at.terms}
        is_steady = all(at.value is None and at.axis not in axes for at in outer) and used.isdisjoint(axes)
        is_once_a_row = is_steady and all(
            axis in used or axis in axes or size == 1 for axis, size in enumerate(shape)
        )
        if not is_once_a_row or theirs.lengths != self._rows.lengths:
            return self.load(node, index)
        self.own.add(node)
        along = {i: self.loops.coordinate(axis) for i, axis in zip(theirs.axes, self._rows.axes)}
        return self._channel(node, tuple([along.get(i, at) for i, at in enumerate(index)]))

    def _channel(self, node: Node, index: Index) -> Steps:
        (fold,), values = node.args, []
        for arg in fold.args:
            values.append((yield arg, index))
        state = self.emitter.emit(Instruction("Fold", fold.dtype, tuple(values), fold.op.folding))
        return self.emitter.emit(Instruction("Folded", node.dtype, (state,), node.op.channel))

    def worth_keeping(self, others: Sequence[Node]) -> list[Node]:
        """The values of a row that `others` read too, which would otherwise take folds of their own."""
        derived, kept = set(self.own), []
        for node in graph.in_order(others):
            if node in derived or derived.isdisjoint(node.args):
                continue
            is_of_a_row = not self._rows.spans(node) and self._rows.index_of(node) is not None
            if is_of_a_row and self.has_lowered(node):
                derived.add(node)
            else:
                kept += [arg for arg in node.args if arg in derived and arg not in kept]
        return [node for node in kept if self._rows.index_of(node) is not None]
