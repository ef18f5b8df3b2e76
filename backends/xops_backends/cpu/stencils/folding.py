"""The code that folds the terms of one pass, for one vector of each of its rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xops._ir.dtypes import int64
from xops._ir.folds import Folding
from xops_backends.codegen.arguments import Argument, Size
from xops_backends.codegen.builder import Scalar, Variable, Vec, concatenated
from xops_backends.cpu.kernel import Kernel

Values = Sequence[Vec]  # a vector for each channel of the fold


class Group(NamedTuple):
    """`passes.Terms` in a schedule. They are unrolled if their number is compiled in."""

    rows: tuple[int, ...]
    in_ring: bool
    terms: Size
    places: Argument  # a table of each term's unit and shift
    weights: tuple[Argument, ...]  # for each channel of the fold, a table by term and row
    # If they are shuffled out of aligned vectors: each one's unit, as a term's number, and shift in elements.
    shuffled: tuple[tuple[int, int], ...]


class BoundPass(NamedTuple):
    groups: tuple[Group, ...]
    target: Argument
    extra: Argument
    copies: int
    lanes: int


Read = Callable[[Group, Vec, Scalar, int], Values]  # takes a unit, a shift in elements, and the lanes


class _Total:
    def __init__(self, k: Kernel, folding: Folding, lanes: int) -> None:
        self._k, self._folding, self._is_empty = k, folding, True
        self._variables = [Variable(value.splat(lanes)) for value in folding.identities(k.xp)]

    def get(self) -> Values:
        return [variable.get() for variable in self._variables]

    def add(self, values: Values, weights: Values = (), in_loop: bool = False) -> None:
        if weights:
            values = [
                self._k.b.intrinsic("fmuladd", x, weight, total) if x.is_float else x * weight + total
                for total, x, weight in zip(self.get(), values, weights)
            ]
        elif in_loop or not self._is_empty:
            values = self._folding.combine(self._k.xp, self.get(), values)
        self._is_empty = False
        for variable, value in zip(self._variables, values):
            variable.set(value)


def folded(k: Kernel, folding: Folding, step: BoundPass, pixel: Scalar, read: Read) -> list[Values]:
    """The results for each row. `pixel` is the number of channels."""
    rows = 1 + max([max(group.rows) for group in step.groups], default=0)
    totals = [_Total(k, folding, step.lanes) for _ in range(rows)]
    for group in step.groups:
        is_shared = len(group.rows) > 1 and not group.weights  # then it is folded once for all its rows
        own = [_Total(k, folding, step.lanes)] if is_shared else [totals[row] for row in group.rows]
        for number, values in _terms(k, folding, group, step.lanes, pixel, read):
            for row, total in enumerate(own):
                entry = number * len(own) + row
                weights = [k.entry(table, entry, d) for table, d in zip(group.weights, folding.dtypes)]
                total.add(values, weights, in_loop=type(group.terms) is Argument)
        for row in group.rows if is_shared else ():
            totals[row].add(own[0].get())
    return [total.get() for total in totals]


def _terms(
    k: Kernel, folding: Folding, group: Group, lanes: int, pixel: Scalar, read: Read
) -> Iterator[tuple[Scalar, Values]]:
    """Each term's number and values, or else just one from within a loop over them."""
    width = k.b.machine.vector_bytes // max(dtype.itemsize for dtype in folding.dtypes)

    def loaded(number: Scalar) -> Values:
        unit, shift = (k.entry(group.places, number * 2 + part, int64) for part in (0, 1))
        return read(group, unit, shift * pixel, lanes)

    @functools.cache
    def aligned(first: int, number: int) -> Values:
        return read(group, k.entry(group.places, first * 2, int64), number * width, width)

    def register(first: int, shift: int) -> Values:
        number, lane = divmod(shift, width)
        if not lane:
            return aligned(first, number)
        pairs = zip(aligned(first, number), aligned(first, number + 1))
        return [concatenated(pair).shuffle(range(lane, lane + width)) for pair in pairs]

    if group.shuffled:
        for number, (first, shift) in enumerate(group.shuffled):
            parts = [register(first, shift + start) for start in range(0, lanes, width)]
            yield number, list(map(concatenated, zip(*parts)))
    elif type(group.terms) is int:
        yield from ((number, loaded(number)) for number in range(group.terms))
    else:
        with k.b.loop(0, k.size(group.terms)) as each:
            yield each, loaded(each)
