"""Scatters through the array API, with the same bits on every run."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from xops._ir import cast_rules, graph, scatters
from xops._ir.dtypes import DType, int64
from xops._ir.folds import Folding, Reducer
from xops._ir.graph import Node, Shape
from xops._ir.namespace import Value
from xops._passes.kinds import array_folds
from xops._passes.kinds.arrays import ArrayNamespace, Shaped


def scattered(
    xp: ArrayNamespace, node: Node, x: Shaped, updates: Shaped, positions: Sequence[Shaped]
) -> Shaped:
    """The value of a `graph.Scatter` that is not empty."""
    (axis, reducer, drops, _), entries, dtype = node.op, scatters.Entries(node), node.args[1].dtype
    outer, rest = node.shape[:axis], node.shape[axis + len(positions) :]
    size, keys = math.prod(entries.addressed), _keys(xp, positions, entries.addressed, drops)
    x = _converted(xp, xp.reshape(x, (*outer, size, *rest)), node.dtype, dtype)
    updates = xp.reshape(updates, (*outer, math.prod(entries.shape), *rest))
    if drops:  # those that are left out go to one more place
        x = xp.concat([x, xp.zeros((*outer, 1, *rest), dtype)], axis=axis)
    if reducer is None:
        x = _assigned(xp, x, keys, updates, axis)
    elif dtype.kind == "u" and dtype.bits > 8 and not reducer.is_idempotent:  # torch has no such arithmetic
        x, updates = (_converted(xp, values, dtype, int64) for values in (x, updates))
        x = _converted(xp, _reduced(xp, reducer, x, keys, updates, axis, int64), int64, dtype)
    else:
        x = _reduced(xp, reducer, x, keys, updates, axis, dtype)
    if drops:
        x = xp.take(x, xp.arange(size), axis) if axis else x[:size, ...]
    return xp.reshape(_converted(xp, x, dtype, node.dtype), node.shape)


def changes(
    xp: Any, node: Node, x: Any, updates: Shaped, positions: Sequence[Shaped]
) -> tuple[tuple[object, ...], Shaped]:
    """The subscript of the places that a scatter changes, and their values. It reads no more of `x`."""
    op, addressed = node.op, scatters.Entries(node).addressed
    keys = _keys(xp, positions, addressed, op.drops)
    kept = keys < math.prod(addressed)
    flat = [xp.reshape(at, keys.shape) for at in positions]
    if op.drops:  # an entry that is left out writes the first place, as it is to be
        keys, *flat = [xp.where(kept, at, xp.constant(0, int64)) for at in (keys, *flat)]
    order, outer = xp.argsort(keys, stable=True), [slice(None)] * op.axis
    rows = xp.operand(x[(*outer, *[at[order] for at in flat])])
    shared = xp.searchsorted(keys[order], keys)  # for each entry, the first of those rows that is its place
    copies, at = (
        Node(graph.Input(0), (), tuple(rows.shape), node.dtype),
        Node(graph.Input(1), (), keys.shape, int64),
    )
    small = Node(op, (copies, node.args[1], at), copies.shape, node.dtype)
    rows = scattered(xp, small, rows, updates, [xp.where(kept, shared, xp.constant(scatters.NOWHERE, int64))])
    return (*outer, *flat), xp.take(rows, shared, op.axis)


def _keys(xp: ArrayNamespace, positions: Sequence[Shaped], addressed: Shape, drops: bool) -> Shaped:
    """The row-major number of each entry's place, or the number of places."""
    keys: Value = positions[0] + 0  # a copy, since `ufunc.at` trusts that no other thread changes them
    for size, position in zip(addressed[1:], positions[1:]):
        keys = keys * size + position
    if drops:
        inside = [xp.below(at, xp.constant(size, int64)) for at, size in zip(positions, addressed)]
        keys = xp.where(
            functools.reduce(operator.and_, inside), keys, xp.constant(math.prod(addressed), int64)
        )
    return xp.reshape(keys, (math.prod(positions[0].shape),))


def _converted(xp: ArrayNamespace, x: Any, source: DType, target: DType) -> Any:
    overflow = "ieee" if target.is_float else "wrap"
    return x if source is target else cast_rules.convert(xp, x, source, target, "trunc", overflow)


def _assigned(xp: ArrayNamespace, x: Shaped, keys: Shaped, updates: Shaped, axis: int) -> Any:
    if (own := xp.scattered(x, keys, updates, axis, None)) is not None:
        return own
    writer = xp.last_writer(keys, x.shape[axis])
    is_written = xp.reshape(writer >= 0, (x.shape[axis],) + (1,) * (len(x.shape) - axis - 1))
    return xp.where(is_written, xp.take(updates, xp.maximum(writer, xp.constant(0, int64)), axis), x)


def _reduced(
    xp: ArrayNamespace, reducer: Reducer, x: Shaped, keys: Shaped, updates: Shaped, axis: int, dtype: DType
) -> Any:
    name = scatters.NAMES.get(reducer)
    if name and (own := xp.scattered(x, keys, updates, axis, name)) is not None:
        return own
    order, bounds = sorted_runs(xp, keys, x.shape[axis])
    folding, count = Folding((reducer,), (dtype,)), bounds[1:] - bounds[:-1]
    most = xp.largest(count, keys.shape[0])
    totals = array_folds.fold_runs(
        xp, folding, [xp.take(updates, order, axis)], axis, bounds[:-1], count, 1, most
    )
    return folding.combine(xp, [x], totals)[0]


def sorted_runs(xp: Any, keys: Shaped, size: int) -> tuple[Any, Any]:
    """The entries in the order of their keys, and for each number up to `size`, how many keys are less."""
    order = xp.astype(xp.argsort(keys, stable=True), int64)
    return order, xp.astype(xp.searchsorted(xp.take(keys, order, 0), xp.arange(size + 1)), int64)
