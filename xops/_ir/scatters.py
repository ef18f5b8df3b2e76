"""Graphs that write at computed positions, or that sort entries by their place.

An *entry* is one element of a scatter's positions. Its *place* is where they point.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from xops import _forks
from xops._ir import graph, movement
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, bool_, float32, float64, int64, uint8
from xops._ir.element import by_library, element, flat
from xops._ir.extremes import MAX, MIN
from xops._ir.folds import Reducer
from xops._ir.functions import below, call, where
from xops._ir.graph import Along, Node, Scatter, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.reducers import PLAIN_PRODUCT
from xops._ir.sums import LONGEST_FLOAT32_SUM, SUM
from xops._ir.symbols import surely

NOWHERE = -1  # a position or a key whose entry is left out
NAMES: dict[Reducer, str] = {SUM: "sum", PLAIN_PRODUCT: "prod", MAX: "max", MIN: "min"}


def scatter(op: Scatter, x: Node, updates: Node, positions: Sequence[Node]) -> Node:
    """`updates` are 0-d, or have the shape that a take of `x` at `positions` would."""
    inner = graph.broadcast_shapes(position.shape for position in positions)
    shape = x.shape[: op.axis] + (inner or (1,)) + x.shape[op.axis + len(positions) :]
    updates = graph.spread(updates, [a for a in range(len(shape)) if inner or a != op.axis], shape)
    positions = [graph.broadcast(position, inner or (1,)) for position in positions]
    return Node(op, (x, updates, *positions), x.shape, x.dtype)


def zeros(shape: Shape, dtype: DType) -> Node:
    return graph.broadcast(constant(0, dtype), shape)


def working_dtype(reducer: Reducer, x: Node, updates: Shape) -> DType:
    """That in which `reducer` combines updates of that shape with `x`."""
    if not x.dtype.is_float:
        return uint8 if x.dtype is bool_ else x.dtype
    drifts = reducer.drifts and surely(math.prod(updates) > LONGEST_FLOAT32_SUM * math.prod(x.shape))
    return float64 if drifts or x.dtype is float64 else float32


def into_zeros(op: Scatter, shape: Shape, updates: Node, positions: Sequence[Node]) -> Node:
    """The result has the dtype of the `updates`."""
    x = zeros(shape, updates.dtype)
    working = working_dtype(op.reducer, x, updates.shape) if op.reducer else x.dtype
    return scatter(op, x, convert(updates, working), positions)


def narrowed(x: Node, dtype: DType) -> Node:
    """From a working dtype. An infinity stays one."""
    return convert(x, dtype, overflow="ieee" if dtype.is_float else None)


@element(by_library)
def combined(xp: Namespace, earlier: Value, later: Value, reducer: Reducer, dtype: DType) -> Value:
    return reducer.combine(xp, [earlier], [later], [dtype], True)[0]


@element(lambda node, number, gradient: gradient)
def probed(xp: Namespace, rows: Value, probe: Value) -> Value:
    """`rows`, whose gradient goes to `probe` too. That holds -0.0, so no kernel needs to read it."""
    return rows + probe if xp.differentiated else rows


class Entries:
    """Those of the `scatter` node."""

    def __init__(self, scatter: Node) -> None:
        self.positions, self.axis, self.drops = scatter.args[2:], scatter.op.axis, scatter.op.drops
        self.shape, self._updates = self.positions[0].shape, scatter.args[1].shape
        self.addressed = scatter.shape[self.axis : self.axis + len(self.positions)]
        self.numbers = graph.positions_in(self.shape, range(len(self.shape)))

    @_forks.cached_property
    def kept(self) -> Node:
        """Whether each has a place."""
        sizes = map(graph.constant, self.addressed)
        inside = [graph.apply(below, bool_, *pair) for pair in zip(self.positions, sizes)]
        return functools.reduce(functools.partial(call, "logical_and", bool_), inside)

    @property
    def keys(self) -> Node:
        """The row-major number of each one's place, or `NOWHERE`."""
        keys = self.positions[0]
        for size, position in zip(self.addressed[1:], self.positions[1:]):
            keys = call("add", int64, call("multiply", int64, keys, graph.constant(size)), position)
        return where(self.kept, keys, graph.constant(NOWHERE)) if self.drops else keys

    def read(self, x: Node, axis: int) -> Node:
        """What `x` holds at each one's place, or anywhere if it has none."""
        safe = [where(self.kept, at, graph.constant(0)) if self.drops else at for at in self.positions]
        return graph.take(x, axis, safe)

    def spread(self, x: Node) -> Node:
        """What `x` holds for each entry, for each of its updates."""
        return graph.spread(x, range(self.axis, self.axis + len(self.shape)), self._updates)

    def only_kept(self, x: Node) -> Node:
        """`x`, which has the shape of the updates, with zeros for those that are left out."""
        return where(self.spread(self.kept), x, zeros((), x.dtype)) if self.drops else x


def counts_up(node: Node) -> bool:
    return type(node.op) is graph.Ramp and node.op.steps == (1,)


def followed_axis(position: Node) -> int | None:
    """The axis of a gather's `position` whose coordinate it is, if it is one: a batch axis."""
    if type(position.op) is not graph.View:
        return 0 if counts_up(position) else None
    if not counts_up(position.args[0]):
        return None
    (along,) = position.op.coordinates
    return along.axis if along == Along(along.axis) else None


def update_axes(node: Node) -> list[int | None]:
    """For each axis of a scatter, the one of its updates that has the same coordinates, if any."""
    (_, updates, *positions), first = node.args, node.op.axis
    followed = [None if (axis := followed_axis(at)) is None else first + axis for at in positions]
    return [*range(first), *followed, *range(first + positions[0].ndim, updates.ndim)]


def unravelled(numbers: Node, shape: Shape) -> list[Node]:
    """The coordinates of row-major positions. The first is out of range if its number is past the end."""
    steps = [graph.constant(step) for step in movement.weights(shape, range(len(shape)))]
    wholes = [*[graph.apply(_quotient, int64, numbers, step) for step in steps[:-1]], numbers]
    sizes = map(graph.constant, shape[1:])
    return [wholes[0], *[graph.apply(_rest, int64, *pair) for pair in zip(wholes[1:], sizes)]]


@element(flat)
def _quotient(xp: Namespace, number: Value, step: Value) -> Value:
    return number // step


@element(flat)
def run_number(xp: Namespace, step: Value, run: Value) -> Value:
    """Of a `step` along the first axis of the updates. A kernel gives whole runs to its threads."""
    return step // run


@element(flat)
def _rest(xp: Namespace, number: Value, size: Value) -> Value:
    return number % size


def sorted_by(keys: Node, size: int) -> tuple[Node, list[Node]]:
    """The entries of 1-D `keys` in order, and the start and length of the run of each key below `size`."""
    (count,) = keys.shape
    both = Node(graph.Sorted(size), (keys,), (count + size + 1,), int64)
    starts, ends = (movement.sliced(both, 0, count + offset, size) for offset in (0, 1))
    return movement.sliced(both, 0, 0, count), [starts, call("subtract", int64, ends, starts)]


def stored(x: Node) -> Node:
    return Node(graph.Stored(), (x,), x.shape, x.dtype)
