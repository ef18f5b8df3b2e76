"""Gathers of two pixels that are mostly neighbours, as an interpolation at scattered points makes them.

A block of points takes three steps. Vectors find the offsets. A plain loop copies each pair to a *record* on
the stack, in one move if it is adjacent. Then vectors do the arithmetic, one channel after another.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, int32, int64, uint8, uint32
from xops._ir.program import LOADS, Access, MapTask, Program
from xops._ir.sizes import is_short, key_of, plain
from xops_backends.codegen import axes, permutes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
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
_MOST_CHANNELS = 4
_WIDEST_PIXEL = 32  # bytes
_MOST_PAIRS = 4
_TILE_BYTES = 128 << 10


class _Pair(NamedTuple):
    loads: tuple[int, int]
    distance: int  # in bytes, if the second pixel follows the first
    channel_step: int


class PairSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    width: int  # so many points take the quick copy together, if all their pairs are adjacent
    channels: int  # 0 if they have no axis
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
        if is_read and _can_copy(step.dtype, access, axis):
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
    width = max(machine.vector_bytes // 4, 8)
    program = arguments.program(program, fixed_steps([axis, last], channels))
    bound = PairSchedule(program, tiled, width, channels, axis, sharing, tuple(sorted(staged)), tuple(pairs))
    return Scheduled(write, bound, tiles, work * math.prod(shape))


def _can_copy(dtype: DType, access: Access, axis: int) -> bool:
    is_plain = dtype is not bool_ and not access.swapped
    is_linear = all(term.repeat == 1 for term in (*access.terms, *access.indexed))
    return is_plain and is_linear and all(term.axis != axis for term in access.terms)


def write(k: Kernel, s: PairSchedule) -> None:
    b, program, axis = k.b, s.program, s.axis
    staged, positions = _Staged(k, s.width), _Staged(k, s.width)
    copies = [_Copies(k, program, pair, s.channels or 1, s.width) for pair in s.pairs]
    indices = {arg for pair in s.pairs for number in pair.loads for arg in program.instructions[number].args}
    are_quick = _on_stack(k, uint8)
    k.stream(program, {axis})

    with k.tiles(s.tiled) as ranges:
        once = [(0, 1) if outer in s.sharing else ranges[outer] for outer in range(axis)]
        with loops(b, once) as fixed, b.loop(*ranges[axis], _BLOCK) as start:
            stop = k.xp.minimum(start + _BLOCK, ranges[axis][1])
            count = b.constant(stop - start)

            def find(site: Site) -> None:
                values, point = k.evaluate(program, [*s.staged, *indices], site), site.at[axis] - start
                staged.put(point, {number: values[number] for number in s.staged})
                is_slow = b.constant(True, bool_)
                if site.count is None:
                    is_slow = functools.reduce(
                        operator.or_, [each.note(values, point) for each in copies]
                    ).any()
                are_quick.store_run(point, k.xp.astype(~is_slow, uint8))
                with b.when(is_slow):
                    positions.put(point, {number: values[number] for number in sorted(indices)})

            def compute(site: Site) -> None:
                point = site.at[axis] - start
                given = staged.get(point, site.width)
                channels = zip(*[each.values(point) for each in copies])
                for each in copies:
                    each.prefetch(site, point, count)
                _write_pixels(
                    k, program, site, [functools.reduce(operator.or_, own, given) for own in channels]
                )

            sweep(b, [*map(single, fixed), (start, stop)], Lanes(s.width), find)
            with loops(
                b, [ranges[a] if a in s.sharing else single(at) for a, at in enumerate(fixed)]
            ) as outer:
                site = Site((*outer, 0, 0))
                with b.loop(0, count, s.width) as first:
                    is_quick = are_quick.load_run(first, 1) != 0
                    with b.when(is_quick):
                        for each in copies:
                            each.copy_adjacent(site, first)
                    with b.when(~is_quick), b.loop(first, k.xp.minimum(first + s.width, count)) as point:
                        for each in copies:
                            each.copy_apart(site, point, positions.get(point, 1))
                sweep(b, [*map(single, outer), (start, stop)], Lanes(s.width), compute)


def _write_pixels(k: Kernel, program: Program, site: Site, channels: list[dict[int, Vec]]) -> None:
    """The results at the points of `site`, given the values that are known for each channel."""
    sites = [site._replace(at=(*site.at, channel)) for channel in range(len(channels))]
    for store in program.results:
        step, access = program.instructions[store], program.data[store]
        are_neighbours = (
            len(sites) > 1 and not access.indexed and access.step(len(site.at)) == step.dtype.itemsize
        )
        wanted = [step.args[-1] if are_neighbours else store]
        channels = [k.evaluate(program, wanted, own, given) for own, given in zip(sites, channels)]
        if are_neighbours:
            k.store_interleaved(access, [values[step.args[-1]] for values in channels], sites[0])


def _on_stack(k: Frame, dtype: DType, each: int = 1) -> Memory:
    """Room for `each` elements for every point of a block."""
    return Memory.on_stack(k.xp, dtype, _BLOCK * each)


class _Staged:
    """Values of instructions for every point of a block. Those that fit are kept in lanes of 32 bits."""

    def __init__(self, k: Frame, width: int) -> None:
        self._k, self._width = k, width
        self._buffers: dict[int, tuple[Memory, DType]] = {}

    def put(self, point: Vec, values: dict[int, Vec]) -> None:
        xp = self._k.xp
        for number, value in values.items():
            if number not in self._buffers:
                is_small = value.dtype is bool_ or value.as_int32 is not None
                self._buffers[number] = _on_stack(self._k, int32 if is_small else value.dtype), value.dtype
            buffer, dtype = self._buffers[number]
            kept = xp.astype(value, buffer.dtype).splat(self._width)
            buffer.store_run(point * buffer.dtype.itemsize, -kept if dtype is bool_ else kept)

    def get(self, point: Vec, lanes: int) -> dict[int, Vec]:
        values = {}
        for number, (buffer, dtype) in self._buffers.items():
            kept = buffer.load_run(point * buffer.dtype.itemsize, lanes)
            values[number] = kept < 0 if dtype is bool_ else self._k.xp.astype(kept, dtype)
        return values


class _Copies:
    """A pair's pixels on the stack. They lie as they do in the array if they are adjacent there."""

    def __init__(self, k: Frame, program: Program, pair: _Pair, channels: int, width: int) -> None:
        self._k, self._program, self._pair = k, program, pair
        self._channels, self._width = channels, width
        self._dtype, self._access = program.instructions[pair.loads[0]].dtype, program.data[pair.loads[0]]
        reach = pair.channel_step * (channels - 1)
        self._before = -min(reach, 0)  # the bytes of a pixel before its first channel
        self._pixel = abs(reach) + self._dtype.itemsize
        self._places = [max(-pair.distance, 0), max(pair.distance, 0)]  # of the pixels, in a point's record
        self._span = abs(pair.distance) + self._pixel
        self._record = 1 << (self._span - 1).bit_length()
        self._offsets, self._bytes = _on_stack(k, int32), _on_stack(k, uint8, self._record)
        self._source = k.memory(self._access, uint8, is_input=True)
        # Offsets are found in 32 bits, which hold those of all indices below these limits.
        self._steps = [k.b.constant(k.size(term.step)) for term in self._access.indexed]
        self._limits = [int32.max // len(self._steps) // (k.xp.abs(step) + 1) for step in self._steps]

    def note(self, values: dict[int, Vec], point: Vec) -> Vec:
        """Keep the offsets from `point` on, and tell which pairs are not adjacent, or lie too far on."""
        xp, found, faults = self._k.xp, [], []
        for number in self._pair.loads:
            args, parts = self._program.instructions[number].args, []
            for term, step, limit in zip(self._access.indexed, self._steps, self._limits):
                index = values[args[term.axis]]
                index = index if index.as_int32 is None else index.as_int32
                faults.append((index >= xp.astype(limit, index.dtype)).splat(self._width))
                parts.append(xp.astype(index, int32) * xp.astype(step, int32))
            found.append(functools.reduce(operator.add, parts).splat(self._width))
        self._offsets.store_run(point * 4, found[self._places.index(0)])
        return functools.reduce(operator.or_, faults, found[1] - found[0] != self._pair.distance)

    def copy_adjacent(self, site: Site, first: Vec) -> None:
        base = self._k.locate(self._access._replace(indexed=()), site, []).base
        offsets, records = (
            self._offsets.viewed_as(int32, first * 4),
            self._bytes.viewed_as(uint8, first * self._record),
        )
        for point in range(self._width):
            offset = self._k.xp.astype(offsets.load_run(self._k.b.constant(point * 4), 1), int64)
            self._copy(base + offset, records, self._k.b.constant(point * self._record), self._span)

    def copy_apart(self, site: Site, point: Vec, positions: dict[int, Vec]) -> None:
        for number, place in zip(self._pair.loads, self._places):
            indices = [positions[arg] for arg in self._program.instructions[number].args]
            self._copy(
                self._k.locate(self._access, site, indices).base,
                self._bytes,
                point * self._record + place,
                self._pixel,
            )

    def _copy(self, pixel: Vec, records: Memory, target: Vec, nbytes: int) -> None:
        """In one move, or in two that overlap. NEON would take a short vector of bytes apart."""
        size = 1 << nbytes.bit_length() - 1
        word = dtypes.integer("u", 8 * min(size, 8))
        for at in sorted({0, nbytes - size}):
            moved = self._source.viewed_as(word).load_run(pixel + (at - self._before), size // word.itemsize)
            records.viewed_as(word).store_run(target + at, moved)

    def prefetch(self, site: Site, point: Vec, count: Vec) -> None:
        """Where `point` of the next block will lie, if the path through the `count` points goes on."""
        noted = [self._offsets.load_run(self._k.b.constant(at * 4), 1) for at in (0, point, count - 1)]
        first, own, last = (self._k.xp.astype(offset, int64) for offset in noted)
        base = self._k.locate(self._access._replace(indexed=()), Site((*site.at, 0)), []).base
        self._source.prefetch(own + (base + last - first))

    def values(self, point: Vec) -> list[dict[int, Vec]]:
        """For each channel, what the loads give. Narrow elements are shifted out of words."""
        xp, dtype, lanes = self._k.xp, self._dtype, self._width
        size = min(max(dtype.itemsize, 4), self._record)
        word, each = dtype if size == dtype.itemsize else dtypes.integer("u", 8 * size), self._record // size
        records = self._bytes.viewed_as(word).load_run(point * self._record, lanes * each)
        words = functools.cache(lambda number: records.shuffle(range(number, lanes * each, each)))

        def element(byte: int) -> Vec:
            found: Vec = words(byte // size)
            if word is dtype:
                return found
            bits = xp.astype(found, uint32) >> 8 * (byte % size) & (1 << 8 * dtype.itemsize) - 1
            return permutes.narrowed(xp, xp.bitcast(bits, int32), dtype, is_clean=True)

        starts = [self._before + channel * self._pair.channel_step for channel in range(self._channels)]
        return [
            {n: element(place + start) for n, place in zip(self._pair.loads, self._places)}
            for start in starts
        ]
