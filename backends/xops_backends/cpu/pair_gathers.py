"""Gathers of two pixels that are mostly neighbours, as an interpolation at scattered points makes them.

A block of points takes three steps. Vectors find the offsets. A plain loop copies each pair to the stack,
in one move if it is adjacent. Then vectors do the arithmetic, on pixels that now lie at known places.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from xops._ir.dtypes import DType, bool_, int64, uint8
from xops._ir.program import LOADS, MapTask, Program, Term
from xops._ir.sizes import is_short, key_of, plain
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Lanes, Site, loops, single, sweep
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    tiling,
)

_BLOCK = 64  # points
_GROUP = 16  # of points, which take the quick copy only if all their pairs are adjacent
_MOST_CHANNELS = 4
_WIDEST_PIXEL = 32  # bytes
_MOST_PAIRS = 4
_TILE_BYTES = 128 << 10

Place = tuple[Offsets, Site]  # where a vector lies in a buffer on the stack
Placer = Callable[..., Place]


class _Pair(NamedTuple):
    loads: tuple[int, int]
    distance: int  # in bytes, if the second pixel follows the first
    channel_step: int


class PairSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    lanes: Lanes
    axis: int  # of the points
    sharing: tuple[int, ...]  # the outer axes along which they stay the same
    staged: tuple[int, ...]  # the other values that the first step leaves for the last
    pairs: tuple[_Pair, ...]


def schedule(task: MapTask, arguments: Arguments, machine: Machine) -> Scheduled[PairSchedule] | None:
    """None unless `task`, whose axes have been simplified, is such a gather."""
    shape, program = task
    steps, varying, gathered = program.instructions, axes.varying_axes(program), axes.gathered_axes(program)
    axis, last = max(gathered), len(shape) - 1
    sharing = tuple([outer for outer in range(axis) if outer not in gathered])
    late: set[int] = set()
    alike: dict[object, list[int]] = {}
    for number, (step, access) in enumerate(zip(steps, program.data)):
        is_read = (
            step.kind in LOADS and late.isdisjoint(step.args) and any(axis in varying[n] for n in step.args)
        )
        if is_read and all(term.axis != axis and term.repeat == 1 for term in access.terms):
            alike.setdefault((step.dtype, key_of(access)), []).append(number)
        if (
            is_read
            or step.kind == "Store"
            or not (late.isdisjoint(step.args) and varying[number] <= gathered)
        ):
            late.add(number)
    couples = [loads for group in alike.values() for loads in zip(group[::2], group[1::2])]
    if not 0 < len(couples) <= _MOST_PAIRS or axis < last - 1:
        return None
    if axis < last and not is_short(shape[last], _MOST_CHANNELS):
        return None
    channels, pairs = plain(shape[last]) if axis < last else 0, []
    for loads in couples:
        access, size = program.data[loads[0]], steps[loads[0]].dtype.itemsize
        distance, channel_step = access.indexed[-1].step, access.step(last)
        if not all(
            is_short(abs(stride), _WIDEST_PIXEL) and stride % size == 0 for stride in (distance, channel_step)
        ):
            return None
        if abs(distance) < abs(channel_step) * (channels - 1) + size:
            return None
        pairs.append(_Pair(loads, plain(distance), plain(channel_step)))
    paired = {number for pair in pairs for number in pair.loads}
    staged = {n for user in late - paired for n in steps[user].args if n not in late and axis in varying[n]}

    order, work = [*sorted(gathered), *sharing, *range(axis + 1, last + 1)], bytes_per_element(program)
    multiples = [_BLOCK if a == axis else shape[a] if a > axis else 1 for a in order]
    within = extents_within(tuple([shape[a] for a in order]), _TILE_BYTES // work, multiples)
    tiled, tiles = tiling(arguments, shape, [within[order.index(a)] for a in range(last + 1)], bool(channels))
    lanes = Lanes(max(machine.vector_bytes // 4, 8), channels, aligned=True)
    program = arguments.program(program, fixed_steps([axis, last], channels))
    bound = PairSchedule(program, tiled, lanes, axis, sharing, tuple(sorted(staged)), tuple(pairs))
    return Scheduled(write, bound, tiles, work * math.prod(shape))


def write(k: Kernel, s: PairSchedule) -> None:
    b, program, axis = k.b, s.program, s.axis
    staged = {number: _on_stack(k, program.instructions[number].dtype) for number in s.staged}
    copies = [_Copies(k, program, pair, s.lanes.channels or 1) for pair in s.pairs]
    indices = [arg for pair in s.pairs for number in pair.loads for arg in program.instructions[number].args]
    are_adjacent = _on_stack(k, bool_)
    k.stream(program, {axis})

    with k.tiles(s.tiled) as ranges:
        once = [(0, 1) if outer in s.sharing else ranges[outer] for outer in range(axis)]
        with loops(b, once) as fixed, b.loop(*ranges[axis], _BLOCK) as start:
            stop = k.xp.minimum(start + _BLOCK, ranges[axis][1])

            def place(site: Site, size: int, *more: Term, first: int = 0) -> Place:
                whole = site._replace(count=None)
                return offsets(b, whole, first - start * size, [Term(axis, 1, size), *more]), whole

            def find(site: Site) -> None:
                values = k.evaluate(program, [*staged, *indices], site)
                for number, buffer in staged.items():
                    buffer.store(*place(site, buffer.dtype.itemsize), values[number])
                apart = [each.note(values, site, place) for each in copies]
                is_quick = ~functools.reduce(operator.or_, apart).any() & (site.count is None)
                are_adjacent.store(*place(site.first_lane(), 1), is_quick)

            def compute(site: Site) -> None:
                given = {n: buffer.load(*place(site, buffer.dtype.itemsize)) for n, buffer in staged.items()}
                for each in copies:
                    given |= each.values(site, place)
                    each.prefetch(site, site.at[axis] - start + site.deltas[axis][0], stop - start)
                k.evaluate(program, program.results, site, given)

            sweep(b, [*map(single, fixed), (start, stop)], Lanes(_GROUP), find)
            with loops(
                b, [ranges[a] if a in s.sharing else single(at) for a, at in enumerate(fixed)]
            ) as outer:
                count, site = b.constant(stop - start), Site((*outer, 0, 0))
                with b.loop(0, count, _GROUP) as first:
                    is_quick = are_adjacent.load_run(first, 1) != 0
                    with b.when(is_quick):
                        for each in copies:
                            each.copy_adjacent(site, first)
                    with b.when(~is_quick), b.loop(first, k.xp.minimum(first + _GROUP, count)) as point:
                        for each in copies:
                            each.copy_apart(site, point)
                sweep(b, [*map(single, outer), (start, stop), *ranges[axis + 1 :]], s.lanes, compute)


def _on_stack(k: Frame, dtype: DType, each: int = 1) -> Memory:
    """Room for `each` elements for every point of a block."""
    return Memory(
        k.xp, k.b.stack_slot(f"[{(_BLOCK + _GROUP) * each * dtype.itemsize} x i8], align 64"), dtype
    )


class _Copies:
    """A pair's pixels on the stack. They lie as they do in the array if they are adjacent there."""

    def __init__(self, k: Frame, program: Program, pair: _Pair, channels: int) -> None:
        self._k, self._program, self._pair = k, program, pair
        dtype, self._access = program.instructions[pair.loads[0]].dtype, program.data[pair.loads[0]]
        reach = pair.channel_step * (channels - 1)
        self._before, self._pixel = (
            -min(reach, 0),
            abs(reach) + dtype.itemsize,
        )  # bytes, about its first channel
        self._places = [max(-pair.distance, 0), max(pair.distance, 0)]  # of the pixels, in a point's record
        self._span = abs(pair.distance) + self._pixel
        self._record = 1 << (self._span - 1).bit_length()
        self._offsets = [_on_stack(k, int64) for _ in pair.loads]
        self._bytes = _on_stack(k, uint8, self._record)
        self._elements = Memory(k.xp, self._bytes.pointer, dtype, swapped=self._access.swapped)

    def note(self, values: dict[int, Vec], site: Site, place: Placer) -> Vec:
        """Keep the offsets of the points at `site`, and tell which pairs are not adjacent."""
        found = []
        for number, buffer in zip(self._pair.loads, self._offsets):
            indices = [values[arg] for arg in self._program.instructions[number].args]
            where = self._k.locate(self._access._replace(start=0, terms=()), site, indices)
            found.append(where.base + where.beyond_base(self._k.xp))
            buffer.store(*place(site, 8), found[-1])
        return found[1] - found[0] != self._pair.distance

    def copy_adjacent(self, site: Site, first: Vec) -> None:
        for point in range(_GROUP):
            self._copy(site, first + point, self._places.index(0), self._span)

    def copy_apart(self, site: Site, point: Vec) -> None:
        for which in (0, 1):
            self._copy(site, point, which, self._pixel)

    def _copy(self, site: Site, point: Vec, which: int, nbytes: int) -> None:
        """In one move, or in two that overlap."""
        base = self._k.locate(self._access._replace(indexed=()), site, []).base - self._before
        source, offset = (
            self._k.memory(self._access, uint8, is_input=True),
            self._offsets[which].load_run(point * 8, 1),
        )
        size = 1 << nbytes.bit_length() - 1
        for at in sorted({0, nbytes - size}):
            moved = source.load_run(offset + (base + at), size)
            self._bytes.store_run(point * self._record + (self._places[which] + at), moved)

    def prefetch(self, site: Site, point: Vec, count: Vec) -> None:
        """Where `point` of the next block will lie, if the path through the `count` points goes on."""
        first, own, last = (
            self._offsets[0].load_run(self._k.b.constant(at * 8), 1) for at in (0, point, count - 1)
        )
        base = self._k.locate(self._access._replace(indexed=()), site.first_lane(), []).base
        self._k.memory(self._access, uint8, is_input=True).prefetch(own + (base + last - first))

    def values(self, site: Site, place: Placer) -> dict[int, Vec]:
        channels = Term(len(site.at) - 1, 1, self._pair.channel_step)
        return {
            number: self._elements.load(*place(site, self._record, channels, first=first + self._before))
            for number, first in zip(self._pair.loads, self._places)
        }
