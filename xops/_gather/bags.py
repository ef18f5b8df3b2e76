"""The graph of `gather_reduce`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._cast.definitions import TakesQArray
from xops._cast.varying import NO_FILL
from xops._gather.layouts import Layout, both, by_offsets, by_segments
from xops._gather.rule import MODES, locate
from xops._gather.selections import Selection, needed
from xops._gather.sparse import Probe, with_probe
from xops._ir import arguments, dtypes, graph, scatters, sums
from xops._ir.clamp import clamped
from xops._ir.conversions import comparable, convert, stored
from xops._ir.dtypes import DType, bool_, int64
from xops._ir.element import element, flat
from xops._ir.folds import Groups
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._ir.reducers import REDUCTIONS, reduced
from xops._ir.sizes import greatest
from xops._ir.sums import SUM
from xops._ir.symbols import assumed, surely

_OPS = [name for name, reduction in REDUCTIONS.items() if reduction.works_on_bags]
_LONGEST_SCATTERED_ROW = 32  # for longer ones it pays to sort the segments, and so fold in registers


class GatherReduce(TakesQArray):
    name = "gather_reduce"
    op: object
    padding_index: object
    mode: object
    fill_value: object
    clamp: object
    wrap_negative: object = True
    include_last_offset: object = False
    size: object = None

    sizes = ("size",)

    def define(self, *operands: Node | None) -> Node:
        return self.probed(None, *operands)[0]  # type: ignore[arg-type]

    def probed(
        self,
        probe: Probe | None,
        x: Node,
        indices: Node | None,
        offsets: Node | None,
        weights: Node | None,
        segments: Node | None = None,
        bags: Node | None = None,  # if given, its length stands for `size`
    ) -> tuple[Node, Node]:
        op = arguments.choice(self.op, "op", _OPS)
        is_every_row = indices is None and bool(offsets or segments)
        indices = graph.ramp(x.shape[:1], (1,)) if is_every_row else needed(indices)
        _check_shapes(x, indices, weights, op)
        layout = self._layout(op, x, indices, offsets, segments, bags.shape[0] if bags else self.size)
        present = _not_padding(indices, self.padding_index)
        entries, runs, shape = indices.shape[-1], layout.runs, layout.bags + x.shape[1:]
        wanted = both(layout.in_a_bag, present)
        position, found = (
            (indices, None)
            if is_every_row
            else locate(indices, x.shape[0], self.mode, self.wrap_negative, wanted=wanted)
        )
        rows_read = Selection(0, [position], found).rows_read(wanted)
        if order := layout.order:  # positions that are stored can be prefetched
            position = order if is_every_row else scatters.stored(graph.take(position, 0, [order]))
            found, present, weights = (a and graph.take(a, 0, [order]) for a in (found, present, weights))
            probe = probe and probe._replace(numbers=graph.take(probe.numbers, 0, [order]))
        count = layout.counted(present, entries)
        rows = with_probe(Selection(0, [position], found).read_or(x, self.fill_value), probe)
        present = present and graph.spread(present, range(indices.ndim), rows.shape)
        divisor = call("maximum", count.dtype, count, graph.constant(1, count.dtype))
        typical = assumed(entries // greatest(layout.bags[0], 1) if runs else entries)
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

        has_ends = present is None and not layout.places
        groups = Groups(
            layout.fold, [divisor], assumed(entries), typical, divisor, present, ends if has_ends else None
        )
        if weights is None:
            result = reduced(rows, REDUCTIONS[op], groups)
        else:
            result = _weighted_sum(rows, graph.spread(weights, range(indices.ndim), rows.shape), groups)
        is_filled = layout.places and REDUCTIONS[op] is SUM and self.fill_value is NO_FILL  # with no count
        if (present or runs or layout.places or not entries) and not is_filled:
            result = _or_if_empty(result, count, self.fill_value)
        return clamped(result, self.clamp), rows_read

    def _layout(
        self, op: str, x: Node, indices: Node, offsets: Node | None, segments: Node | None, size: object
    ) -> Layout:
        mode = arguments.choice(self.mode, "mode", MODES)
        has_end = arguments.flag(self.include_last_offset, "include_last_offset")
        if offsets and segments:
            raise ValueError("offsets and segments cannot both be given")
        if has_end and not offsets:
            raise ValueError("include_last_offset needs offsets")
        if (segments is None) != (size is None):
            raise ValueError("segments needs a size" if segments else f"size {size!r} needs segments")
        if not segments:
            return by_offsets(offsets, indices, has_end) if offsets else Layout(indices.shape[:-1])
        sorts = REDUCTIONS[op].width > 1 or surely(math.prod(x.shape[1:]) > _LONGEST_SCATTERED_ROW)
        return by_segments(segments, indices, arguments.size(size, "size", least=0), mode == "fill", sorts)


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


def _check_shapes(x: Node, indices: Node, weights: Node | None, op: str) -> None:
    if not x.ndim or not indices.ndim:
        raise ValueError(
            f"x and indices each need a dimension, but have shapes {x.shape} and {indices.shape}"
        )
    if weights is not None:
        if REDUCTIONS[op] is not SUM:
            raise ValueError(f"weights go with op 'sum', not {op!r}")
        if weights.dtype.kind == "c":
            raise TypeError(f"weights must be real numbers, not {weights.dtype}")
        if weights.shape != indices.shape:
            raise ValueError(f"weights has shape {weights.shape}, but indices has shape {indices.shape}")


def _not_padding(indices: Node, padding_index: object) -> Node | None:
    if padding_index is None:
        return None
    padding = arguments.integer(padding_index, "padding_index")
    if indices.dtype.is_float:
        indices = convert(indices, dtypes.float64)
    if not indices.dtype.min <= padding <= indices.dtype.max:
        return None
    return call("not_equal", bool_, indices, graph.constant(padding, indices.dtype))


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
