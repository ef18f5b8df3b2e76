"""Forms that several libraries share, since they spell the op alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph, shortcuts
from xops._ir.dtypes import DType, int64
from xops._ir.extremes import ARGMAX, Argmax
from xops._ir.folds import State
from xops._ir.functions import FUNCTIONS, WHERE
from xops._ir.graph import Along, Node, Shape
from xops._ir.means import snapped_quotient
from xops._ir.namespace import Namespace
from xops._ir.symbols import surely
from xops._passes.forms import Forms, own
from xops._passes.portable import Evaluation
from xops_backends.libraries import patterns
from xops_backends.libraries.cast_forms import CASTS
from xops_backends.libraries.patterns import Array, Xp

_MOST_KEPT = 1024  # elements of an array that a plan holds
_MOST_SEARCHED = 32  # nodes, so that planning stays linear
_FEW = 16  # picking out one element in so many is quicker than a pass over all


def whole_axes(node: Node) -> Node | None:
    """Bags of one length, and global pools."""
    if (found := patterns.channel(node, graph.Bags)) and not found.fold.op.ragged:
        keepdims = False
    elif found := patterns.channel(node, graph.Windows):
        if not all(patterns.is_global(window) for window in found.fold.op.windows if window):
            return None
        keepdims = True
    else:
        return None
    name, axes = found.name, tuple(found.fold.op.axes)
    return own(node, lambda xp, x: xp.reduced(name, x, axes, keepdims), found.elements)


def take_first(node: Node) -> Node | None:
    """Elementwise work on the rows that are read, rather than on a larger table."""
    if type(node.op) is not graph.Take or len(node.args) > 2 or not node.args[0].element or not node.shape:
        return None
    (source, position), axis = node.args, node.op.axis
    if surely(math.prod(position.shape) >= source.shape[axis]):
        return None
    nodes, needed = graph.in_order([source]), {source}
    for x in reversed(nodes):
        if x in needed and x.element:
            needed.update(arg for arg in x.args if arg.shape)
    rows: dict[Node, Node] = {}
    for x in filter(needed.__contains__, nodes):
        args = tuple(rows.get(arg, arg) for arg in x.args)
        rows[x] = (
            Node(x.op, args, node.shape, x.dtype) if x.element else _rows_of(x, axis, position, node.shape)
        )
    return rows[source] if position in graph.in_order([rows[source]]) else None  # it may hold a check


def _rows_of(x: Node, axis: int, position: Node, shape: Shape) -> Node:
    """`x` at `position`, with no copy of what it only repeats."""
    if type(x.op) is graph.View:
        coordinates, grown = x.op.coordinates, position.ndim - 1
        moved = [a._replace(axis=a.axis + grown) if a.axis and a.axis > axis else a for a in coordinates]
        at = next((i for i, along in enumerate(coordinates) if along.axis == axis), None)
        if at is None:
            return graph.view(x.args[0], moved, shape)
        if patterns.is_plain(coordinates[at]) and surely(x.args[0].shape[at] == x.shape[axis]):
            moved[at : at + 1] = map(Along, range(axis, axis + position.ndim))
            return graph.view(graph.take(x.args[0], at, [position]), moved, shape)
    return graph.take(x, axis, [position])


def sliced(node: Node) -> Node | None:
    """A view as one subscript, which is worked out once."""
    if type(node.op) is not graph.View or any(a.repeat != 1 or a.step < 1 for a in node.op.coordinates):
        return None
    key: list[slice | int | None] = []
    shape: list[int] = []
    for axis, step, start, _ in node.op.coordinates:
        if axis is None:
            key.append(start)
        else:
            key += [
                *[None] * (axis - len(shape)),
                slice(start, start + (node.shape[axis] - 1) * step + 1, step),
            ]
            shape += [*[1] * (axis - len(shape)), node.shape[axis]]
    added = node.ndim - len(shape)
    index, repeats = (*key, *[None] * added, ...), (*shape, *[1] * added) != node.shape

    def view(xp: Xp, x: Array) -> Array:
        return xp.broadcast_to(x[index], node.shape) if repeats else x[index]

    return own(node, view, *node.args, allocates=False)


def computed_once(node: Node) -> Node | None:
    """A small array that depends on no operand."""
    if math.prod(node.shape) > _MOST_KEPT or not _is_fixed(node):
        return None
    kept: list[Array] = []

    def value(xp: Xp) -> Array:
        if not kept:
            kept.extend(Evaluation([node])(xp, ()))
        return kept[0]

    return own(node, value, allocates=False)


def _is_fixed(node: Node) -> bool:
    seen = [node]
    for x in seen:
        if (
            type(x.op) not in (graph.Constant, graph.Ramp, graph.Apply, graph.View)
            or len(seen) > _MOST_SEARCHED
        ):
            return False
        seen += x.args
    return True


class _ArgmaxInOrder(Argmax):
    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        return super().combine(xp, earlier, later, dtypes, True)


def argmax_in_order(node: Node) -> Node | None:
    """With no padding and nothing skipped, the earlier slice wins a tie, so no positions are compared."""
    if type(node.op) is not graph.Windows or node.op.folding.reducers != (ARGMAX,):
        return None
    if type(node.args[1].op) is not graph.Ramp or not all(w.is_whole for w in node.op.windows if w):
        return None
    folding = node.op.folding._replace(reducers=(_ArgmaxInOrder(),))
    return Node(node.op._replace(folding=folding), node.args, node.shape, node.dtype)


# Forms that look at values. Each gives None where its quick way does not hold.


def plain_indices(node: Node) -> Node | None:
    """Indices that are all in range, and not negative, are the positions."""
    if not (found := patterns.checked_indices(node) or patterns.checked_indices(node, "indices")):
        return None

    def positions(xp: Xp, indices: Array) -> Array:
        indices = xp.astype(indices, int64)
        return indices if xp.all_below(indices, found.size) else None

    return own(node, positions, found.indices, allocates=False)


def ordered_offsets(node: Node) -> Node | None:
    """The lengths of ragged bags."""
    if (offsets := patterns.checked_offsets(node)) is None:
        return None
    total = patterns.total_of(node)

    def counts(xp: Xp, starts: Array) -> Array:
        lengths = xp.concat([starts[1:], xp.reshape(xp.constant(total, int64), (1,))], 0) - starts
        return lengths if xp.all_below(xp.concat([starts, lengths], 0), total + 1) else None

    return own(node, counts, offsets)


def few_equal_ends(node: Node) -> Node | None:
    """A mean is a plain quotient, except in windows that begin and end with the same value."""
    if node.element is not snapped_quotient or not node.shape:
        return None

    def quotient(xp: Xp, total: Array, count: Array, first: Array, last: Array, tolerance: Array) -> Array:
        if not (equal := first == last).any():
            return total / count
        if xp.count_nonzero(equal) * _FEW > math.prod(node.shape):
            return None
        at, mean = xp.unravel_index(xp.nonzero(equal.reshape(-1))[0], node.shape), total / count
        mean[at] = snapped_quotient(
            xp, *(x[at] if x.ndim else x for x in (total, count, first, last, tolerance))
        )
        return mean

    return own(node, quotient, *node.args)


def all_finite(node: Node) -> Node | None:
    """An array as it is, where it would be checked for, or cleared of, elements that are not finite."""
    if type(node.op) is graph.Require and shortcuts.is_check(node.op):
        x, finite = node.args
    elif node.element is WHERE:
        finite, x, _ = node.args
    else:
        return None
    if finite.element is not FUNCTIONS["isfinite"] or finite.args[0] is not x or x.dtype.is_small_float:
        return None
    if x.ndim != node.ndim:
        return None
    return own(node, lambda xp, x: x if xp.all_finite(x) else None, x, allocates=False)


def before_broadcast(node: Node) -> Node | None:
    """Element logic on broadcast arrays, such as the sizes of windows, runs before the broadcast."""
    small = patterns.unspread(node) if node.element else node
    return None if small is node else graph.broadcast(small, node.shape)


# For a library that runs each op as it comes, and whose arrays can be written.
EAGER: Forms = (whole_axes, take_first, before_broadcast, sliced, *CASTS)
# Those need a wait for the device anyway, since a check may raise.
CHECKS: Forms = (plain_indices, ordered_offsets)
# Only for a CPU, where a look at values waits for nothing, and a kept array belongs to no stream.
ON_CPU: Forms = (computed_once, few_equal_ends, all_finite)
ON_GPU: Forms = (whole_axes, take_first, before_broadcast)  # none looks at values, and so waits
