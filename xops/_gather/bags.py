"""The graph of `gather_reduce`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xops._cast import quantized
from xops._cast.plan import constant, convert
from xops._core import arguments, dtypes, graph
from xops._core.dtypes import DType, bool_, int32, int64
from xops._core.graph import Along, Node
from xops._gather.plan import Selection, needed
from xops._gather.rule import locate
from xops._pool import reductions, sums
from xops._pool.folds import Folding
from xops._pool.groups import Groups


def gather_reduce(
    x: Node,
    scale: Any,
    zero: Any,
    indices: Node,
    offsets: Node | None,
    weights: Node | None,
    quantization: Any,
    op: Any,
    padding_index: Any,
    mode: Any,
    fill_value: Any,
    clamp: Any,
) -> Node:
    op, indices = arguments.choice(op, "op", ("sum", "mean", "max", "min")), needed(indices)
    if quantization is not None:
        x = quantized.real(*quantized.opened(x, scale, zero, *quantization))
    _check_shapes(x, indices, offsets, weights, op)
    entries = indices.shape[-1]
    runs = () if offsets is None else _runs(offsets, entries)
    bags = indices.shape[:-1] if offsets is None else offsets.shape
    shape = bags + x.shape[1:]

    def fold(folding: Folding, channels: Sequence[Node]) -> list[Node]:
        bagged = graph.Bags(folding, indices.ndim - 1, bool(runs))
        return graph.fold(bagged, [*channels, *runs], bags + channels[0].shape[indices.ndim :])

    present = _not_padding(indices, padding_index)
    position, found = locate(indices, x.shape[0], mode, wanted=_in_some_bag(present, offsets, entries))
    rows = Selection(0, [position], found).read_or(x, fill_value)
    if present is None:
        count = runs[1] if runs else graph.constant(entries)
    else:  # a pass of its own, but over the indices alone
        tally = int32 if entries <= int32.max else int64
        (count,) = fold(Folding(("sum",), (tally,)), [convert(present, tally)])
        present = graph.spread(present, range(indices.ndim), rows.shape)
    divisor = graph.call("maximum", count.dtype, count, graph.constant(1, count.dtype))
    typical = entries // max(bags[0], 1) if runs else entries
    divisor = graph.spread(divisor, range(divisor.ndim), shape) if divisor.shape else divisor

    def ends() -> list[Node]:
        # `rows` makes the check.
        unchecked = position.args[0] if type(position.op) is graph.Require else position
        return [
            Selection(0, [_entry(unchecked, runs, end)], found and _entry(found, runs, end)).read_or(
                x, fill_value
            )
            for end in (0, 1)
        ]

    groups = Groups(fold, [divisor], entries, typical, divisor, present, ends if present is None else None)
    if weights is None:
        result = reductions.reduce(rows, op, groups)
    else:
        result = _weighted_sum(rows, graph.spread(weights, range(indices.ndim), rows.shape), groups)
    if present is not None or runs or not entries:
        result = _or_if_empty(result, count, fill_value)
    return reductions.clamped(result, clamp)


def _entry(x: Node, runs: Sequence[Node], end: int) -> Node:
    """What `x`, shaped as the indices, holds for the first (`end` 0) or last (1) entry of each bag."""
    if not runs:
        kept = [Along(axis) for axis in range(x.ndim - 1)]
        return graph.view(x, [*kept, Along(None, start=end * (x.shape[-1] - 1))], x.shape[:-1])
    starts, counts = runs
    return graph.take(
        x, 0, [graph.apply(_end_of_run, int64, starts, counts, graph.constant(x.shape[0]), options=(end,))]
    )


def _end_of_run(xp: Any, start: Any, count: Any, entries: Any, end: int) -> Any:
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
        if op != "sum":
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
    ends = graph.where(graph.call("less", bool_, bag, last), following, total)
    valid = graph.apply(_in_order, bool_, starts, ends, total)

    def error(position: tuple[int, ...], start: int, end: int) -> Exception:
        return ValueError(
            f"offsets must not decrease or pass the {entries} indices, "
            f"but bag {position[0]} runs from {start} to {end}"
        )

    zero = graph.constant(0)
    count = graph.where(valid, graph.call("subtract", int64, ends, starts), zero)
    return graph.where(valid, starts, zero), graph.require(count, valid, error, "offsets", starts, ends)


def _next_bag(xp: Any, bag: Any, last: Any) -> Any:
    return xp.minimum(bag + 1, last)


def _in_order(xp: Any, start: Any, end: Any, total: Any) -> Any:
    return (start >= 0) & (start <= end) & (end <= total)


def _not_padding(indices: Node, padding_index: Any) -> Node | None:
    if padding_index is None:
        return None
    padding = arguments.integer(padding_index, "padding_index")
    if indices.dtype.is_float:
        indices = convert(indices, dtypes.float64)
    if not indices.dtype.min <= padding <= indices.dtype.max:
        return None
    return graph.call("not_equal", bool_, indices, graph.constant(padding, indices.dtype))


def _in_some_bag(present: Node | None, offsets: Node | None, entries: int) -> Node | None:
    """The entries that are read: no padding, and none before the first offset."""
    if offsets is None:
        return present
    first = (
        convert(graph.view(offsets, [Along(None)], ()), int64)
        if offsets.shape[0]
        else graph.constant(entries)
    )
    read = graph.call("greater_equal", bool_, graph.ramp((entries,), (1,)), first)
    return read if present is None else graph.call("logical_and", bool_, read, present)


def _weighted_sum(rows: Node, weights: Node, groups: Groups) -> Node:
    # Integer rows with float weights give what their mean would.
    target = reductions.result_dtype(rows.dtype, "mean" if weights.dtype.is_float else "sum")
    if target is dtypes.uint64 and weights.dtype.kind == "i":
        target = int64
    overflow = None if target.is_float else "wrap"

    def products(dtype: DType) -> Node:
        factors = (convert(node, dtype, overflow=overflow) for node in (reductions.comparable(rows), weights))
        return graph.call("multiply", dtype, *factors)

    if not target.is_float:
        return convert(groups.of(("sum", products(int64)))[0], target, overflow="wrap")
    largest = float(rows.dtype.max) * float(weights.dtype.max)
    return convert(
        sums.total(products, largest, sums.accumulator(rows.dtype, target, groups), groups), target
    )


def _or_if_empty(result: Node, count: Node, fill_value: Any) -> Node:
    fill = constant(arguments.element(fill_value, result.dtype, "fill_value"), result.dtype)
    empty = graph.call("equal", bool_, count, graph.constant(0, count.dtype))
    return graph.where(graph.spread(empty, range(empty.ndim), result.shape), fill, result)
