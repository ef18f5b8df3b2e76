"""Small windows: each lane has one, and a few neighbouring rows of them share a selection network."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from xops._ir.ranks import Tap
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.ranks.networks import Network
from xops_backends.codegen.sites import loops
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.ranks.arrays import Array, allocated
from xops_backends.cpu.ranks.tile import RankSchedule, Tile


def write(k: Kernel, s: RankSchedule) -> None:
    b, dtype, pooled = k.b, s.keyed.dtype, [window for window in s.windows if window]
    width, phases = b.machine.vector_bytes // dtype.itemsize, pooled[-1].stride
    taps = s.keyed.ranking.taps([w.size for w in pooled])
    places = [{tuple([i * w.dilation for i, w in zip(tap, pooled)]) for tap in taps}]
    for _ in range(1, s.depth):
        places.append({(*at[:-2], at[-2] + pooled[-2].stride, at[-1]) for at in places[-1]})

    largest = Tile(k, s, None, phases, width, s.depth)
    keys, weights, *kept = allocated(
        k, *largest.planes(dtype), *largest.rows_of_picks(largest.pitch * s.depth, dtype)
    )
    k.stream(s.keyed.load, {largest.line})
    with k.tiles(s.tiling) as outputs:
        tile = Tile(k, s, outputs, phases, width, s.depth)
        tile.stage(keys, weights)
        first, stop = outputs[tile.line - 1] if tile.line else (0, 1)
        with loops(b, outputs[: max(tile.line - 1, 0)]) as outer, b.loop(first, stop, s.depth) as row:
            corner = tile.corner([*outer, row])
            with b.loop(0, tile.length * tile.channels, width) as i:
                # With open channels each tap has an address of its own. If those grew in plain steps, LLVM
                # would spend most of a second on giving each a counter.
                start = corner + i if type(tile.channels) is int else k.xp.maximum(corner + i, 0)
                key, weight = (_reader(tile, plane, start, phases, width) for plane in (keys, weights))
                network = Network(k, s.keyed.ranking, key, weight if s.is_ragged else None)
                for number, picks in enumerate(network.picks(places)):
                    tile.keep(kept, i + tile.pitch * number, picks)
            with b.loop(0, k.xp.minimum(stop - row, s.depth)) as done:
                tile.store(kept, done * tile.pitch, [*outer, row + done][: tile.line])


def _reader(tile: Tile, plane: Array, start: Vec, phases: int, width: int) -> Callable[[Tap], Vec]:
    @functools.cache
    def row(outer: Tap, phase: int) -> Array:
        moves: list[Scalar] = [tile.steps[axis] * i for axis, i in zip(tile.windows, outer)]
        return plane.starting_at(functools.reduce(operator.add, moves, start + tile.pitch * phase))

    return functools.cache(
        lambda at: row(at[:-1], at[-1] % phases).get(at[-1] // phases * tile.channels, width)
    )
