"""Large rectangles of 8-bit keys, in constant time (Perreault and Hébert, 2007).

Each column has a histogram, which moves down by a row at a time. A window's is the sum of its columns',
and moves along the line. For a quantile the bins are cumulative, so that finding a rank is one comparison.
"""

from __future__ import annotations

import functools

from xops._ir.dtypes import int8, int16
from xops_backends.codegen.builder import Scalar, Variable, Vec, across
from xops_backends.codegen.ranks.keys import Picks
from xops_backends.codegen.ranks.scans import how_many
from xops_backends.codegen.sites import loops
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.ranks.arrays import allocated
from xops_backends.cpu.ranks.tile import RankSchedule, Tile

MOST_ROWS, MOST_TAPS = int8.max, int16.max  # what the bins of a column and of a window hold
_BINS = 256


def write(k: Kernel, s: RankSchedule) -> None:
    b, xp, dtype, largest = k.b, k.xp, s.keyed.dtype, Tile(k, s)
    picks = largest.rows_of_picks(largest.length, int16)
    keys, weights, columns, *kept = allocated(k, *largest.planes(), (int8, largest.pitch * _BINS), *picks)
    # A vector of all the bins would be slow to compile.
    lanes = b.machine.vector_bytes
    starts = range(0, _BINS, lanes)
    values = [b.constants(range(dtype.min + start, dtype.min + start + lanes), dtype) for start in starts]

    def column(x: Scalar) -> list[Vec]:
        return [columns.get(x * _BINS + start, lanes) for start in starts]

    def changed(bins: list[Vec], place: Scalar, sign: int) -> list[Vec]:
        key, weight = keys.get(place), weights.get(place) * sign if s.is_ragged else sign
        hits = [own == key if s.keyed.ranking.q is None else own >= key for own in values]
        return [xp.where(hit, part + weight, part) for hit, part in zip(hits, bins)]

    def put(x: Scalar, bins: list[Vec]) -> None:
        for start, part in zip(starts, bins):
            columns.put(x * _BINS + start, part)

    with k.tiles(s.tiling) as outputs:
        tile = Tile(k, s, outputs)
        tile.stage(keys, weights)
        height, width = (w.size for w in tile.windows.values())
        with loops(b, outputs[:-2]) as outer:
            first, stop = outputs[-2]
            with b.loop(0, tile.pitch) as x:
                bins = [Variable(b.constant(0, int8).splat(lanes)) for _ in starts]
                with b.loop(0, height) as y:
                    place = tile.corner([*outer, first + y]) + x
                    for variable, part in zip(bins, changed([own.get() for own in bins], place, 1)):
                        variable.set(part)
                put(x, [own.get() for own in bins])
            with b.loop(first, stop) as y:
                with b.when(y > first), b.loop(0, tile.pitch) as x:
                    gone = tile.corner([*outer, y - 1]) + x
                    put(x, changed(changed(column(x), gone, -1), gone + tile.pitch * height, 1))
                window = [Variable(b.constant(0, int16).splat(lanes)) for _ in starts]
                with b.loop(0, width) as x:
                    for total, part in zip(window, column(x)):
                        total.set(total.get() + xp.astype(part, int16))
                with b.loop(0, tile.length) as x:
                    tile.keep(kept, x, _picks(k, s, [total.get() for total in window], height * width))
                    for total, new, old in zip(window, column(x + width), column(x)):
                        total.set(total.get() + xp.astype(new - old, int16))
                tile.store(kept, 0, [*outer, y])


def _picks(k: Kernel, s: RankSchedule, bins: list[Vec], taps: Scalar) -> Picks:
    xp, dtype, lanes, count = k.xp, s.keyed.dtype, bins[0].lanes, k.b.constant(taps)
    if s.keyed.ranking.q is None:
        count = across("add", sum(bins[1:], bins[0])) if s.is_ragged else count
        most = across("smax", functools.reduce(xp.maximum, bins))
        numbers = [k.b.constants(range(start, start + lanes), int16) for start in range(0, _BINS, lanes)]
        tied = [xp.where(part == most, own, _BINS) for part, own in zip(bins, numbers)]
        found = [across("smin", functools.reduce(xp.minimum, tied))] * 2
    else:
        count = bins[-1].shuffle([lanes - 1]) if s.is_ragged else count
        ranks = [xp.astype(rank, int16) for rank in s.keyed.ranking.ranks_of(xp, count)]
        found = [how_many(*[part <= rank for part in bins]) for rank in ranks]
    lower, upper = (xp.astype(number + dtype.min, dtype) for number in found)
    return Picks(lower, upper, count)
