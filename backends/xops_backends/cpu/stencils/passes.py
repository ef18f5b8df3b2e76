"""The passes that fold a stencil's taps. They depend on no size of the array."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xops._ir.taps import Factor, Taps, runs_in

MOST_UNROLLED = 12  # terms, whose addresses and weights then stay in registers
_ROWS_TOGETHER = 4  # results that share each load, where loads would otherwise bound the pass
_COST_OF_A_PASS = 1  # beyond its terms, and in terms
_COST_OF_A_SHIFTED_ROW = 1.5  # of the ring, whose vectors straddle cache lines
_LEAST_SUBTRACTED = 8  # rows, from which the difference of two running totals is quicker
_MOST_WIDENING = 4  # how many times longer one pass may make a run


class Term(NamedTuple):
    unit: int
    shift: int
    weights: tuple[float, ...] = ()  # for each row that it goes into


class Terms(NamedTuple):
    each: Sequence[Term]
    in_ring: bool = False  # whether their units count from the ring's oldest slot, or from the pass's own
    rows: tuple[int, ...] = (0,)  # of the results that they go into


class Pass(NamedTuple):
    """It computes `extra` more pixels than the tile has results, for `copies` neighbouring units."""

    groups: Sequence[Terms]
    target: int
    extra: int = 0
    copies: int = 1

    @property
    def terms(self) -> int:
        """For each result."""
        return sum([len(group.each) for group in self.groups if 0 in group.rows])


class Spacing(NamedTuple):
    stride: int
    dilation: int


class Plan(NamedTuple):
    """The last pass gives the result. Each row of results has a spare slot."""

    phases: int
    extra: int  # pixels of a phase, beyond one for each result
    slot: int  # units
    spare: int
    together: int  # rows of results that `down` gives at once
    height: int  # the rows that those read
    entering: list[Pass]  # within the slot of a row that was just loaded
    down: Pass  # from the ring into the spare slots
    across: list[Pass]  # within a spare slot
    lead: int = 0  # how many of the rows lie before the first window


@functools.lru_cache(64)
def planned(
    taps: Taps,
    pooled: Sequence[int],
    rows: Spacing,
    line: Spacing,
    is_idempotent: bool,
    skips_zeros: bool,
    subtracts: bool,
) -> Plan:
    """`pooled` are the axes of `taps` that have a window, from the outermost in memory.

    A fold `subtracts` if it is a sum of integers, which is exact even where it wraps.
    """
    factors = _in_three_axes(taps, pooled)
    planes, height, width = np.broadcast_shapes(*[factor.shape for factor in factors])
    span = (width - 1) * line.dilation + 1
    phases, extra = min(line.stride, span), (span - 1) // line.stride
    entering: list[Pass] = []
    across: list[Pass] = []
    if len(factors) == 1:
        entering, slot, terms = _of_rows(factors[0], line, phases, extra, is_idempotent, skips_zeros)
        spare, reach, copies = 1, 0, 1
        if is_idempotent and line.stride == 1 and terms:
            first, *rest = chain = _widening(factors[0], rows.dilation, line.dilation)
            if _cost(chain) < _cost(entering) + len(terms) * _COST_OF_A_SHIFTED_ROW:
                return Plan(1, extra, planes, 2, 1, (height - 1) * rows.dilation + 1, [], first, rest)
    else:
        deep, tall, wide = factors
        slot = start = planes * phases if planes > 1 else 0
        if planes > 1:
            through = [Term(plane * phases, 0, weights) for plane, weights in _weights(deep, skips_zeros)]
            entering = [Pass([Terms(through)], start, extra, phases)]
        terms = [(row, Term(start, 0, weights)) for row, weights in _weights(tall, skips_zeros)]
        across, spare, along = _of_rows(wide, line, phases, extra, is_idempotent, skips_zeros)
        across.append(Pass([Terms([term for _, term in along])], spare))
        slot, spare, reach, copies = slot + phases, spare + 1, extra, phases
        if (
            subtracts
            and height >= _LEAST_SUBTRACTED
            and rows.dilation == 1
            and tall.dtype.kind == "b"
            and tall.all()
        ):
            # Each row takes in the one before. Whatever the ring held at first cancels.
            before = Terms([Term(height * slot + start, 0)], in_ring=True)
            entering.append(Pass([Terms([Term(start, 0)]), before], start, extra, phases))
            ends = Terms([Term(start, 0, (-1,)), Term(height * slot + start, 0, (1,))], in_ring=True)
            return Plan(
                phases, extra, slot, spare, 1, height + 1, entering, Pass([ends], 0, extra, phases), across, 1
            )
    shares_loads = rows.dilation == 1 and height > 2 * rows.stride and (taps.are_weights or bool(across))
    together = _ROWS_TOGETHER if shares_loads and len(terms) > MOST_UNROLLED else 1
    read = (together - 1) * rows.stride + (height - 1) * rows.dilation + 1
    down = Pass(_grouped(terms, together, rows, slot), 0, reach, copies)
    return Plan(phases, extra, slot, spare, together, read, entering, down, across)


def _in_three_axes(taps: Taps, pooled: Sequence[int]) -> list[Factor]:
    """Over the planes, the rows and the line: one factor, or else one for each."""
    order = [*[axis for axis in range(taps.factors[0].ndim) if axis not in pooled], *pooled]
    factors = [factor.transpose(order)[None, None] for factor in taps.factors]
    parts = [np.ones((1,) * factors[0].ndim, factors[0].dtype)] * 3
    for factor in factors:
        role = 1 if factor.shape[-2] > 1 else 2 if factor.shape[-1] > 1 else 0
        parts[role] = parts[role] * factor
    if sum(part.size > 1 for part in parts) < 2:
        parts = [functools.reduce(np.multiply, factors)]
    return [part.reshape(-1, *part.shape[-2:]) for part in parts]


def _weights(factor: Factor, skips_zeros: bool) -> Iterator[tuple[int, tuple[float, ...]]]:
    """The number of each tap that is read, and its weight if it has one."""
    has_weights = factor.dtype.kind != "b"
    for number, weight in enumerate(factor.ravel().tolist()):
        if weight or (has_weights and not skips_zeros):
            yield number, (weight,) * has_weights


def _of_rows(
    factor: Factor, line: Spacing, phases: int, extra: int, is_idempotent: bool, skips_zeros: bool
) -> tuple[list[Pass], int, list[tuple[int, Term]]]:
    """Passes that prepare a slot, its units, and the terms that then fold `factor`, each with its row."""
    planes, height, width = factor.shape
    if factor.dtype.kind != "b" or line.stride > 1:
        terms = []
        for number, weights in _weights(factor, skips_zeros):
            shift, phase = divmod(number % width * line.dilation, line.stride)
            plane, row = divmod(number // width, height)
            terms.append((row, Term(plane * phases + phase, shift, weights)))
        return [], planes * phases, terms
    # Level n holds every run of 2**n taps, and a few of those make up any run.
    runs, gap = runs_in(factor, 2), line.dilation

    def cost(top: int) -> int:
        return top * planes * (2 + _COST_OF_A_PASS) + sum(
            len(_pieces(run.size, top, is_idempotent)) for run in runs
        )

    top = min(range(width.bit_length()), key=cost)
    levels = [
        Pass(
            [Terms([Term(level * planes, 0), Term(level * planes, gap << level)])],
            (level + 1) * planes,
            extra - ((2 << level) - 1) * gap,
            planes,
        )
        for level in range(top)
    ]
    terms = [
        (row, Term(level * planes + plane, (first + start) * gap))
        for (plane, row, first), size in runs
        for level, start in _pieces(size, top, is_idempotent)
    ]
    return levels, (top + 1) * planes, terms


def _widening(footprint: Factor, row_gap: int, gap: int) -> list[Pass]:
    """Horner's rule for runs that may overlap, as a disk's do. Each row of the ring is read once.

    From the longest runs to the shortest, a pass widens what the last left by the difference, and folds
    in its own rows. The later passes widen those by the rest.
    """
    by_size: dict[int, list[tuple[int, ...]]] = {1: []}
    for first, size in runs_in(footprint, 2):
        by_size.setdefault(size, []).append(first)
    passes, size, start = list[Pass](), max(by_size), 0
    longer = earlier = 0
    while longer != 1:
        own = by_size.pop(size, [])
        start = min([first for *_, first in own], default=start) if size > 1 else 0
        rows = [Term(row * row_gap * len(footprint) + plane, (x - start) * gap) for plane, row, x in own]
        steps = [*range(0, longer - size, size), longer - size] if passes else []
        widened = [Term(1 - len(passes) % 2, (earlier - start + step) * gap) for step in steps]
        groups = [group for group in (Terms(widened), Terms(rows, in_ring=True)) if group.each]
        passes.append(Pass(groups, len(passes) % 2, (start + size - 1) * gap))
        longer, earlier, size = size, start, max([*by_size, -(-size // _MOST_WIDENING)])
    return passes


def _cost(passes: Sequence[Pass]) -> int:
    return sum([step.copies * (step.terms + _COST_OF_A_PASS) for step in passes])


def _pieces(size: int, top: int, may_overlap: bool) -> list[tuple[int, int]]:
    """The levels, up to `top`, and the starts of runs that cover `size` taps."""
    pieces, done = [], 0
    while done < size:
        level = min((size if may_overlap else size - done).bit_length() - 1, top)
        pieces.append((level, min(done, size - (1 << level))))
        done += 1 << level
    return pieces


def _grouped(terms: Sequence[tuple[int, Term]], together: int, rows: Spacing, slot: int) -> list[Terms]:
    readers: dict[tuple[int, int], dict[int, tuple[float, ...]]] = {}
    for result in range(together):
        for row, (unit, shift, weights) in terms:
            place = (result * rows.stride + row * rows.dilation) * slot + unit, shift
            readers.setdefault(place, {})[result] = weights
    groups: dict[tuple[int, ...], list[Term]] = {}
    for place, found in sorted(readers.items()):
        groups.setdefault(tuple(found), []).append(Term(*place, sum(found.values(), ())))
    return [Terms(each, True, own) for own, each in groups.items()]
