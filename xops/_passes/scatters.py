"""Rewrites scatters into those that a device has kernels for, and that any library can differentiate."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from xops._ir import graph, movement, scatters
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int64
from xops._ir.extremes import MAX, MIN, Extreme, second_wins
from xops._ir.folds import Folding
from xops._ir.functions import below, call, detached, where
from xops._ir.graph import Node, Scatter
from xops._ir.rewriting import rewritten
from xops._ir.scatters import NOWHERE, Entries, scatter, update_axes
from xops._ir.sizes import greatest, least
from xops._ir.sums import SUM

_ELEMENTS_PER_UPDATE = 4  # with more, only the places that change are worked on
_SHORTEST_GATHERED_ROW = 8
_UPDATES_PER_PRIVATE_ELEMENT, _FEWEST_PRIVATE_UPDATES = 8, 1 << 16
_FEWEST_COPIES, _MOST_COPIES = 4, 32
_SHORT_ROW = 4  # two copies pay for such rows, even with one update for each element


def for_kernels(results: Sequence[Node], is_cpu: bool) -> Sequence[Node]:
    """A kernel combines in the array's own dtype. On a GPU it keeps no order, and sums nothing."""

    def changed(node: Node) -> Node:
        if type(node.op) is not Scatter:
            return node.args[0] if node.element is scatters.probed else node
        x, updates, *_ = node.args
        if is_cpu and (run := _private_run(node)) is not None:
            return _in_private_copies(node, run)
        if is_cpu and _sets_rows_repeatedly(node):
            return _by_gathering(node)
        if is_cpu and x.dtype is updates.dtype:
            return node
        if node.op.reducer is None:
            return _by_last_entries(node, updates, last_entries(node, is_cpu))
        if not changes_little(node):
            return _widened(node) if is_cpu else _by_sorting(node)
        return _compacted(node, is_cpu)

    return rewritten(results, changed)


def changes_little(node: Node) -> bool:
    return math.prod(node.shape) > _ELEMENTS_PER_UPDATE * math.prod(node.args[1].shape)


def _sets_rows_repeatedly(node: Node) -> bool:
    updates, entries = math.prod(node.args[1].shape), math.prod(node.args[2].shape)
    is_set = node.op.reducer is None and node.op.start == "copy"
    return is_set and updates >= _SHORTEST_GATHERED_ROW * entries and updates > math.prod(node.shape)


def _by_gathering(node: Node) -> Node:
    """Each place reads the updates of its last entry, and no others are moved."""
    (x, updates, *positions), entries, zero = node.args, Entries(node), graph.constant(0)
    none = graph.broadcast(graph.constant(NOWHERE, entries.numbers.dtype), entries.addressed)
    last = convert(scatter(Scatter(0, None, entries.drops), none, entries.numbers, positions), int64)
    at = scatters.unravelled(call("maximum", int64, last, zero), entries.shape)
    is_set, axes = call("greater_equal", bool_, last, zero), range(entries.axis, entries.axis + last.ndim)
    return where(graph.spread(is_set, axes, x.shape), graph.take(updates, entries.axis, at), x)


def last_entries(node: Node, is_cpu: bool = True) -> Node:
    """For each entry of a scatter, the number of the last one that has its place."""
    entries = Entries(node)
    numbers = entries.numbers
    op, table = Scatter(0, None, entries.drops, "unset"), scatters.zeros(entries.addressed, numbers.dtype)
    if not is_cpu:
        table = scatter(op, table, graph.constant(0, numbers.dtype), entries.positions)
        op = op._replace(reducer=MAX, start="copy")
    last = convert(entries.read(scatter(op, table, numbers, entries.positions), 0), int64)
    # If another thread changes the indices, this reads places that were not set.
    is_set = graph.apply(below, bool_, last, graph.constant(math.prod(entries.shape)))
    return where(is_set, last, convert(numbers, int64))


def _by_last_entries(node: Node, values: Node, last: Node) -> Node:
    """`node`, with each place set to the `values` of its last entry. No two writes meet."""
    entries = Entries(node)
    is_last = call("equal", bool_, last, convert(entries.numbers, int64))
    positions = [where(is_last, entries.positions[0], graph.constant(NOWHERE)), *entries.positions[1:]]
    return scatter(node.op._replace(reducer=None, drops=True), node.args[0], values, positions)


def _compacted(node: Node, is_cpu: bool) -> Node:
    """The work is done on a copy of just the places that change, each where its last entry is."""
    (x, updates, *_), entries, last = node.args, Entries(node), scatters.stored(last_entries(node, is_cpu))
    first, *others = scatters.unravelled(last, entries.shape)
    first = where(entries.kept, first, graph.constant(NOWHERE)) if entries.drops else first
    small = scatter(node.op._replace(start="copy"), entries.read(x, entries.axis), updates, [first, *others])
    return _by_last_entries(node, _widened(small) if is_cpu else scatters.stored(_by_sorting(small)), last)


def _widened(node: Node) -> Node:
    x, updates, *positions = node.args
    wide = scatter(node.op._replace(start="copy"), convert(x, updates.dtype), updates, positions)
    return wide if wide.dtype is x.dtype else scatters.narrowed(wide, x.dtype)


def _private_run(node: Node) -> int | None:
    """Where few places get many updates: how many steps of the first axis fill one private copy."""
    if node.op.reducer is None or node.op.axis or 0 in update_axes(node):
        return None
    size, steps, updates = math.prod(node.shape), node.args[1].shape[0], math.prod(node.args[1].shape)
    copies = least(
        updates // greatest(_UPDATES_PER_PRIVATE_ELEMENT * size, _FEWEST_PRIVATE_UPDATES), _MOST_COPIES
    )
    if updates <= _SHORT_ROW * math.prod(node.args[2].shape):  # finding its own would be half a thread's work
        pays = updates >= 2 * greatest(size, _FEWEST_PRIVATE_UPDATES)
    else:
        pays = copies >= _FEWEST_COPIES
    return -(-steps // greatest(copies // 2 * 2, 2)) if pays else None


def _in_private_copies(node: Node, run: int) -> Node:
    """Each `run` of updates has a copy of its own, so threads need not read each other's positions."""
    x, updates, *positions = node.args
    folding, copies = Folding((node.op.reducer,), (updates.dtype,)), -(-updates.shape[0] // run)
    start = graph.broadcast(graph.constant(folding.identity[0], updates.dtype), (copies, *x.shape))
    copy = graph.apply(scatters.run_number, int64, graph.ramp(updates.shape[:1], (1,)), graph.constant(run))
    copy = graph.spread(copy, (0,), positions[0].shape)
    filled = scatter(node.op._replace(start="copy"), start, updates, [copy, *positions])
    return _with_totals(node, *graph.fold(graph.Bags(folding, 0, False), [filled], x.shape))


def _by_sorting(node: Node) -> Node:
    """The updates of each place are a bag."""
    updates, entries, (axis, reducer, *_) = node.args[1], Entries(node), node.op
    size, keys = math.prod(entries.addressed), movement.reshaped(entries.keys, (math.prod(entries.shape),))
    order, runs = scatters.sorted_by(keys, size)
    rows = graph.take(updates, axis, scatters.unravelled(order, entries.shape))
    bags = graph.Bags(Folding((reducer,), (updates.dtype,)), axis, True)
    (totals,) = graph.fold(bags, [rows, *runs], movement.with_size(rows.shape, axis, size))
    return _with_totals(
        node, totals if len(entries.addressed) == 1 else movement.reshaped(totals, node.shape)
    )


def _with_totals(node: Node, totals: Node) -> Node:
    x, dtype = node.args[0], totals.dtype
    result = graph.apply(
        scatters.combined, dtype, convert(x, dtype), totals, options=(node.op.reducer, dtype)
    )
    return result if dtype is x.dtype else scatters.narrowed(result, x.dtype)


def differentiable(node: Node) -> Node:
    """In one dtype, and with the gradient of a max or min going to the first element that attains it."""
    x, updates, *positions = node.args
    if x.dtype is not updates.dtype:
        wide = scatter(node.op._replace(start="copy"), convert(x, updates.dtype), updates, positions)
        return scatters.narrowed(differentiable(wide), x.dtype)
    if not isinstance(extreme := node.op.reducer, Extreme):
        return node
    op, entries, dtype = node.op._replace(start="copy"), Entries(node), x.dtype
    numbers, best = entries.spread(entries.numbers), scatter(op, detached(x), detached(updates), positions)
    number = functools.partial(graph.constant, dtype=numbers.dtype)

    def claims(values: Node, best: Node, own: Node) -> Node:
        loses = graph.apply(second_wins, bool_, values, best, options=(extreme, dtype))
        return where(loses, number(numbers.dtype.max), own)

    starts, claimed = claims(x, best, number(NOWHERE)), claims(updates, entries.read(best, op.axis), numbers)
    first = scatter(op._replace(reducer=MIN), starts, claimed, positions)
    kept = call("equal", bool_, first, number(NOWHERE))
    won, nothing = call("equal", bool_, entries.read(first, op.axis), numbers), graph.constant(-0.0, dtype)
    return scatter(op._replace(reducer=SUM), where(kept, x, nothing), where(won, updates, nothing), positions)
