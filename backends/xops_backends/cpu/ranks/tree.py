"""Large sliding windows. A tile's keys are sorted once, and a tree counts those of each rank in the window.

A node is one vector: for each child, the keys under the children before it. So a key enters or leaves
by one addition on each level, and finding a rank takes one comparison on each.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from xops._ir.dtypes import DType, int16, int32, int64, uint32
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.ranks.keys import Picks
from xops_backends.codegen.ranks.scans import how_many, table_of
from xops_backends.codegen.sites import loops
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.ranks import sorting
from xops_backends.cpu.ranks.arrays import Array, allocated
from xops_backends.cpu.ranks.tile import RankSchedule, Tile

MOST_KEYS = int32.max
_RUN = 256  # results that are found before they are stored
_NODE_BYTES = 64
_LEVELS_OF_INT16 = 3  # whose 32,768 ranks it can count


def levels_for(keys: int) -> int:
    """Of a tree for so many ranks. Its nodes hold int16 if that will do, and then have more children."""
    return next(levels for levels in itertools.count(2) if keys < 1 << _bits(levels) * levels)


def _counter(levels: int) -> DType:
    return int16 if levels <= _LEVELS_OF_INT16 else int32


def _bits(levels: int) -> int:
    """Those of a rank that choose a child."""
    return (_NODE_BYTES // _counter(levels).itemsize).bit_length() - 1


class _Tree:
    """A set of ranks below `size`. The root is in a variable while it changes."""

    def __init__(self, k: Kernel, nodes: Array, size: Scalar, levels: int) -> None:
        self._b, self._xp, self._bits = k.b, k.xp, _bits(levels)
        self._lanes, self._levels = 1 << self._bits, list[Array]()  # from the leaves up
        used: Scalar = 0
        for level in range(levels):
            self._levels.append(nodes.starting_at(used))
            used += (size >> self._bits * (level + 1)) + 1 << self._bits
        nodes.fill(used, 0)
        self._root = Variable(k.b.constant(0, nodes.dtype).splat(self._lanes))
        self._later = table_of(
            k, [int(j > i) for i in range(self._lanes) for j in range(self._lanes)], nodes.dtype
        )

    def change(self, rank: Vec, sign: int) -> None:
        for nodes in self._levels:
            step = self._later.load_run((rank & self._lanes - 1) * _NODE_BYTES, self._lanes) * sign
            if nodes is self._levels[-1]:
                self._root.set(self._root.get() + step)
            else:
                nodes.put(rank & -self._lanes, nodes.get(rank & -self._lanes, self._lanes) + step)
            rank >>= self._bits

    def find(self, wanted: Vec) -> Vec:
        """The rank that so many of the set are below."""
        self._levels[-1].put(0, self._root.get())
        rank, left = self._b.constant(0), self._xp.astype(wanted, self._levels[0].dtype)
        for nodes in reversed(self._levels):
            rank <<= self._bits
            rank += how_many(nodes.get(rank, self._lanes) <= left) - 1
            left -= nodes.get(rank)
        return rank


@contextlib.contextmanager
def _runs(k: Kernel, s: RankSchedule, tile: Tile) -> Iterator[tuple[Scalar, Scalar]]:
    """A loop over the runs of neighbouring taps along the line, giving each one's offset and length."""
    (*outer, (_, line)), footprint = tile.windows.items(), s.keyed.ranking.footprint
    steps = [tile.steps[axis] * w.dilation for axis, w in outer]
    if not footprint:
        with loops(k.b, [(0, w.size) for _, w in outer]) as taps:
            yield sum([tap * step for tap, step in zip(taps, steps)]), line.size
        return
    grouped = itertools.groupby(enumerate(footprint), lambda item: (*item[1][:-1], item[1][-1] - item[0]))
    runs = [(*run[0][1], len(run)) for run in (list(members) for _, members in grouped)]
    with k.b.loop(0, len(runs)) as i:
        *starts, length = (table_of(k, column, int64).load_run(i * 8, 1) for column in zip(*runs))
        yield sum([start * step for start, step in zip(starts, [*steps, 1])]), length


def _moves(k: Kernel, s: RankSchedule, tile: Tile, leaving: Array, entering: Array) -> Vec:
    """List the offsets that leave and enter as the window moves on. Gives how many do."""
    stride, count = tile.windows[tile.line].stride, Variable(k.b.constant(0))
    with _runs(k, s, tile) as (start, length), k.b.loop(0, k.xp.minimum(length, stride)) as i:
        leaving.put(count.get(), start + i)
        entering.put(count.get(), start + k.xp.maximum(length, stride) + i)
        count.set(count.get() + 1)
    return count.get()


def _ranked(
    k: Kernel, s: RankSchedule, staged: Scalar, room: Scalar, arrays: Sequence[Array]
) -> tuple[Array, Array, Vec, Vec]:
    """The valid keys in order, the rank at each place, and how many keys there are and how many NaN.

    A place that is not valid gets the rank after the last.
    """
    b, (keys, weights, places, tallies) = k.b, arrays
    size, nans = Variable(b.constant(0)), Variable(b.constant(0))
    with b.loop(0, staged) as i:
        places.put(size.get(), i)
        if s.is_ragged:
            keys.put(size.get(), keys.get(i))
        size.set(size.get() + (weights.number(i) if s.is_ragged else 1))
    start = sorting.sort(k, size.get(), room, tallies, keys, places)
    ordered, ranks = keys.starting_at(start), places.starting_at(room - start)
    if s.is_ragged:
        ranks.fill(staged, size.get())
    with b.loop(0, size.get()) as i:
        ranks.put(places.number(start + i), i)
        nans.set(nans.get() + how_many(ordered.get(i) == keys.dtype.min))
    return ordered, ranks, size.get(), nans.get()


def write(k: Kernel, s: RankSchedule) -> None:
    b, xp, ranking, largest = k.b, k.xp, s.keyed.ranking, Tile(k, s)
    (dtype, _), weights_wanted = largest.planes()
    room = largest.size + _NODE_BYTES  # `fill` may write past the ranks
    *outer_windows, line = largest.windows.values()
    moving = len(ranking.footprint or ()) or math.prod([w.size for w in outer_windows]) * line.stride
    keys, weights, places, tallies, nodes, leaving, entering, *kept = allocated(
        k,
        (dtype, 2 * room),
        weights_wanted,
        (uint32, 2 * room),
        sorting.tallies_for(dtype),
        (_counter(s.depth), room + room // 8),
        *[(int64, moving)] * 2,
        *largest.rows_of_picks(_RUN, int32),
    )
    with k.tiles(s.tiling) as outputs:
        tile = Tile(k, s, outputs)
        tile.stage(keys, weights)
        ordered, ranks, size, all_nans = _ranked(k, s, tile.size, room, (keys, weights, places, tallies))
        moves = _moves(k, s, tile, leaving, entering)

        with loops(b, outputs[:-1]) as outer:
            tree, corner = _Tree(k, nodes, size + 1, s.depth), tile.corner(outer)
            count = Variable(b.constant(0 if s.is_ragged else ranking.most([*outer_windows, line])))
            nans = Variable(b.constant(0))

            def change(place: Vec, sign: int) -> None:
                rank = ranks.number(place)
                tree.change(rank, sign)
                nans.set(nans.get() + how_many(rank < all_nans) * sign)
                if s.is_ragged:
                    count.set(count.get() + how_many(rank < size) * sign)

            with _runs(k, s, tile) as (first, length), b.loop(0, length) as i:
                change(corner + first + i, 1)
            begin, stop = outputs[-1]
            with b.loop(begin, stop, _RUN) as part:
                with b.loop(part, end := xp.minimum(part + _RUN, stop)) as x:
                    previous = corner + (x - begin - 1) * line.stride
                    with b.when(x > begin), b.loop(0, moves) as i:
                        change(previous + leaving.get(i), -1)
                        change(previous + entering.get(i), 1)
                    lower, upper = (
                        ordered.get(tree.find(rank)) for rank in ranking.ranks_of(xp, count.get())
                    )
                    picks = Picks(lower, upper, count.get())
                    tile.keep(
                        kept, x - part, picks.or_nan(k, nans.get() > 0) if ranking.may_hold_nan else picks
                    )
                tile.store(kept, 0, outer, (part, end))
