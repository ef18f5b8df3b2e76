"""Which entries of `indices` make up each bag of `gather_reduce`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xops._gather.rule import locate
from xops._gather.selections import Selection
from xops._ir import graph, movement, scatters
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int32, int64
from xops._ir.element import element, flat
from xops._ir.folds import Folding
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.sums import SUM
from xops._ir.symbols import is_symbol, surely


class Layout(NamedTuple):
    """A bag is the last axis, unless there are `runs` or `places`."""

    bags: Shape
    in_a_bag: Node | None = None  # for each entry, unless all are
    runs: Sequence[Node] = ()  # each bag's first entry, and their number
    order: Node | None = None  # in which the runs take the entries, if it is not their own
    places: Node | None = None  # each entry's bag, to which it is scattered

    def fold(self, folding: Folding, channels: Sequence[Node]) -> list[Node]:
        axis = 0 if self.runs or self.places else len(self.bags)
        shape = self.bags + channels[0].shape[axis + 1 :]
        if self.places is None:
            return graph.fold(graph.Bags(folding, axis, bool(self.runs)), [*channels, *self.runs], shape)
        return [
            scatters.scatter(
                graph.Scatter(0, reducer, drops=self.in_a_bag is not None),
                graph.broadcast(graph.constant(identity + 0, x.dtype), shape),  # an empty sum is not -0.0
                x,
                [self.places],
            )
            for reducer, identity, x in zip(folding.reducers, folding.identity, channels, strict=True)
        ]

    def counted(self, present: Node | None, entries: int) -> Node:
        """How many of each bag's entries are `present`. That may take a pass, but over the indices alone."""
        if present is None and self.places is None:
            return self.runs[1] if self.runs else graph.constant(entries)
        tally = int32 if surely(entries <= int32.max) else int64
        ones = convert(present, tally) if present else graph.broadcast(graph.constant(1, tally), (entries,))
        return self.fold(Folding((SUM,), (tally,)), [ones])[0]


def both(a: Node | None, b: Node | None) -> Node | None:
    """Of two conditions, where None is always true."""
    return call("logical_and", bool_, a, b) if a and b else a or b


def by_segments(segments: Node, indices: Node, size: int, drops: bool, sorts: bool) -> Layout:
    if segments.ndim != 1 or segments.shape != indices.shape:
        raise ValueError(
            f"segments and indices need one 1-D shape, but have {segments.shape} and {indices.shape}"
        )
    bag, found = locate(segments, size, "fill" if drops else "raise", False, argument="segments")
    places = Selection(0, [bag], found).rows_read()
    if not sorts:
        return Layout((size,), found, places=places)
    order, runs = scatters.sorted_by(places, size)
    return Layout((size,), found, runs, order)


def by_offsets(offsets: Node, indices: Node, has_end: bool) -> Layout:
    if not offsets.dtype.is_integer:
        raise TypeError(f"offsets must be integers, not {offsets.dtype}")
    if offsets.ndim != 1 or indices.ndim != 1:
        raise ValueError(
            f"offsets and indices must be 1-D, but have shapes {offsets.shape} and {indices.shape}"
        )
    (count,), (entries,), bounds = offsets.shape, indices.shape, convert(offsets, int64)
    if has_end and not count:
        raise ValueError("with include_last_offset, offsets needs at least that one")

    def offset(number: int) -> Node:
        return convert(graph.view(offsets, [Along(None, start=number)], ()), int64)

    entry, total, last = graph.ramp((entries,), (1,)), graph.constant(entries), graph.constant(count - 1)
    in_a_bag = call("greater_equal", bool_, entry, offset(0) if count else total)
    if has_end:
        starts, ends = (movement.sliced(bounds, 0, first, count - 1) for first in (0, 1))
        in_a_bag = call("logical_and", bool_, in_a_bag, call("less", bool_, entry, offset(count - 1)))
    else:
        bag = graph.ramp((count,), (1,))
        following = graph.take(bounds, 0, [graph.apply(_next_bag, int64, bag, last)])
        starts, ends = bounds, where(call("less", bool_, bag, last), following, total)
    return Layout(starts.shape, in_a_bag, _runs(starts, ends, entries))


def _runs(starts: Node, ends: Node, entries: int) -> list[Node]:
    """Each bag's first entry and their number. Even if `offsets` are wrong, these stay within `indices`."""
    total = graph.constant(entries)
    valid = graph.apply(_in_order, bool_, starts, ends, total)

    def error(position: tuple[int, ...], start: int, end: int, entries: int = entries) -> Exception:
        return ValueError(
            f"offsets must not decrease or pass the {entries} indices, "
            f"but bag {position[0]} runs from {start} to {end}"
        )

    zero = graph.constant(0)
    count = where(valid, call("subtract", int64, ends, starts), zero)
    witnesses = [starts, ends, total] if is_symbol(entries) else [starts, ends]
    return [where(valid, starts, zero), graph.require(count, valid, error, "offsets", *witnesses)]


@element(flat)
def _next_bag(xp: Namespace, bag: Value, last: Value) -> Value:
    return xp.minimum(bag + 1, last)


@element(flat)
def _in_order(xp: Namespace, start: Value, end: Value, total: Value) -> Value:
    return (start >= 0) & (start <= end) & (end <= total)
