"""The graph of `gather_reduce`."""

from __future__ import annotations

from collections.abc import Sequence

from xops._cast.definitions import TakesQArray
from xops._gather.rule import locate
from xops._gather.selections import Selection, needed
from xops._ir import arguments, dtypes, graph, sums
from xops._ir.clamp import clamped
from xops._ir.conversions import comparable, convert, stored
from xops._ir.dtypes import DType, bool_, int32, int64
from xops._ir.element import element, flat
from xops._ir.folds import Folding, Groups
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._ir.reducers import REDUCTIONS, reduced
from xops._ir.sizes import greatest
from xops._ir.sums import SUM
from xops._ir.symbols import assumed, is_symbol, surely

_OPS = [name for name, reduction in REDUCTIONS.items() if reduction.works_on_bags]


class GatherReduce(TakesQArray):
    name = "gather_reduce"
    op: object
    padding_index: object
    mode: object
    fill_value: object
    clamp: object

    def define(self, x: Node, indices: Node | None, offsets: Node | None, weights: Node | None) -> Node:
        op, indices = arguments.choice(self.op, "op", _OPS), needed(indices)
        _check_shapes(x, indices, offsets, weights, op)
        entries = indices.shape[-1]
        runs = () if offsets is None else _runs(offsets, entries)
        bags = indices.shape[:-1] if offsets is None else offsets.shape
        shape = bags + x.shape[1:]

        def fold(folding: Folding, channels: Sequence[Node]) -> list[Node]:
            bagged = graph.Bags(folding, indices.ndim - 1, bool(runs))
            return graph.fold(bagged, [*channels, *runs], bags + channels[0].shape[indices.ndim :])

        present = _not_padding(indices, self.padding_index)
        position, found = locate(
            indices, x.shape[0], self.mode, wanted=_in_some_bag(present, offsets, entries)
        )
        rows = Selection(0, [position], found).read_or(x, self.fill_value)
        if present is None:
            count = runs[1] if runs else graph.constant(entries)
        else:  # a pass of its own, but over the indices alone
            tally = int32 if surely(entries <= int32.max) else int64
            (count,) = fold(Folding((SUM,), (tally,)), [convert(present, tally)])
            present = graph.spread(present, range(indices.ndim), rows.shape)
        divisor = call("maximum", count.dtype, count, graph.constant(1, count.dtype))
        typical = assumed(entries // greatest(bags[0], 1) if runs else entries)
        divisor = graph.spread(divisor, range(divisor.ndim), shape) if divisor.shape else divisor

        def ends() -> list[Node]:
            # `rows` makes the check.
            unchecked = position.args[0] if type(position.op) is graph.Require else position
            return [
                Selection(0, [_entry(unchecked, runs, end)], found and _entry(found, runs, end)).read_or(
                    x, self.fill_value
                )
                for end in (0, 1)
            ]

        groups = Groups(
            fold, [divisor], assumed(entries), typical, divisor, present, ends if present is None else None
        )
        if weights is None:
            result = reduced(rows, REDUCTIONS[op], groups)
        else:
            result = _weighted_sum(rows, graph.spread(weights, range(indices.ndim), rows.shape), groups)
        if present is not None or runs or not entries:
            result = _or_if_empty(result, count, self.fill_value)
        return clamped(result, self.clamp)


def _entry(x: Node, runs: Sequence[Node], end: int) -> Node:
    """What `x`, shaped as the indices, holds for the first (`end` 0) or last (1) entry of each bag."""
    if not runs:
        kept = [Along(axis) for axis in range(x.ndim - 1)]
        return graph.view(x, [*kept, Along(None, start=end * (x.shape[-1] - 1))], x.shape[:-1])
    starts, counts = runs
    return graph.take(
        x, 0, [graph.apply(_end_of_run, int64, starts, counts, graph.constant(x.shape[0]), options=(end,))]
    )


@element(flat)
def _end_of_run(xp: Namespace, start: Value, count: Value, entries: Value, end: int) -> Value:
    return xp.clip(start + (count - 1) * end, xp.constant(0, int64), entries - 1)


def _check_shapes(x: Node, indices: Node, offsets: Node | None, weights: Node | None, op: str) -> None:
    if not x.ndim or not indices.ndim:
        raise ValueError(
            f"x and indices each need a dimension, but have shapes {x.shape} and {indices.shape}"
        )
    if offsets is not None:
        if not offsets.dtype.is_integer:
            raise TypeError(f"offsets must be integers, not {offsets.dtype}")
        if offsets.ndim != 1 or indices.ndim != 1:
            raise ValueError(
                f"offsets and indices must be 1-D, but have shapes {offsets.shape} and {indices.shape}"
            )
    if weights is not None:
        if REDUCTIONS[op] is not SUM:
            raise ValueError(f"weights go with op 'sum', not {op!r}")
        if weights.dtype.kind == "c":
            raise TypeError(f"weights must be real numbers, not {weights.dtype}")
        if weights.shape != indices.shape:
            raise ValueError(f"weights has shape {weights.shape}, but indices has shape {indices.shape}")


def _runs(offsets: Node, entries: int) -> tuple[Node, Node]:
    """Each bag's first entry and their number. Even if `offsets` are wrong, these stay within `indices`."""
    starts, total, last = (
        convert(offsets, int64),
        graph.constant(entries),
        graph.constant(offsets.shape[0] - 1),
    )
    bag = graph.ramp(offsets.shape, (1,))
    following = graph.take(starts, 0, [graph.apply(_next_bag, int64, bag, last)])
    ends = where(call("less", bool_, bag, last), following, total)
    valid = graph.apply(_in_order, bool_, starts, ends, total)

    def error(position: tuple[int, ...], start: int, end: int, entries: int = entries) -> Exception:
        return ValueError(
            f"offsets must not decrease or pass the {entries} indices, "
            f"but bag {position[0]} runs from {start} to {end}"
        )

    zero = graph.constant(0)
    count = where(valid, call("subtract", int64, ends, starts), zero)
    witnesses = [starts, ends, total] if is_symbol(entries) else [starts, ends]
    return where(valid, starts, zero), graph.require(count, valid, error, "offsets", *witnesses)


@element(flat)
def _next_bag(xp: Namespace, bag: Value, last: Value) -> Value:
    return xp.minimum(bag + 1, last)


@element(flat)
def _in_order(xp: Namespace, start: Value, end: Value, total: Value) -> Value:
    return (start >= 0) & (start <= end) & (end <= total)


def _not_padding(indices: Node, padding_index: object) -> Node | None:
    if padding_index is None:
        return None
    padding = arguments.integer(padding_index, "padding_index")
    if indices.dtype.is_float:
        indices = convert(indices, dtypes.float64)
    if not indices.dtype.min <= padding <= indices.dtype.max:
        return None
    return call("not_equal", bool_, indices, graph.constant(padding, indices.dtype))


def _in_some_bag(present: Node | None, offsets: Node | None, entries: int) -> Node | None:
    """The entries that are read: no padding, and none before the first offset."""
    if offsets is None:
        return present
    first = (
        convert(graph.view(offsets, [Along(None)], ()), int64)
        if offsets.shape[0]
        else graph.constant(entries)
    )
    read = call("greater_equal", bool_, graph.ramp((entries,), (1,)), first)
    return read if present is None else call("logical_and", bool_, read, present)


def _weighted_sum(rows: Node, weights: Node, groups: Groups) -> Node:
    # Integer rows with float weights give what their mean would.
    target = REDUCTIONS["mean" if weights.dtype.is_float else "sum"].result_dtype(rows.dtype)
    if target is dtypes.uint64 and weights.dtype.kind == "i":
        target = int64
    overflow = None if target.is_float else "wrap"

    def products(dtype: DType) -> Node:
        factors = (convert(node, dtype, overflow=overflow) for node in (comparable(rows), weights))
        return call("multiply", dtype, *factors)

    if not target.is_float:
        return convert(groups.of((SUM, products(int64)))[0], target, overflow="wrap")
    largest = float(rows.dtype.max) * float(weights.dtype.max)
    return convert(
        sums.float_total(products, largest, sums.accumulator(rows.dtype, target, groups), groups), target
    )


def _or_if_empty(result: Node, count: Node, fill_value: object) -> Node:
    fill = stored(fill_value, result.dtype, "fill_value")
    empty = call("equal", bool_, count, graph.constant(0, count.dtype))
    return where(graph.spread(empty, range(empty.ndim), result.shape), fill, result)
