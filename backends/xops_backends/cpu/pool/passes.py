"""A pool's kernel: a loop over tiles, and in it one pass after another, each reading what the last left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.sites import Range
from xops_backends.cpu.kernel import Kernel, Tiling
from xops_backends.cpu.pool.lines import FromPaddedLine
from xops_backends.cpu.pool.method import Method
from xops_backends.cpu.pool.scratch import Scratch, Stash
from xops_backends.cpu.pool.tile import Pass, Pool, Tile


class PoolSchedule(NamedTuple):
    pool: Pool
    methods: tuple[Method, ...]  # one for each pass
    stashes: tuple[Stash, ...]  # one for each pass but the last
    tiled: Tiling
    flat_scratch: bool  # the line and the channels are one run in scratch,
    flat_input: bool  # and in the input too
    scratch: Argument  # in elements, for each value of the fold's state


def write(k: Kernel, s: PoolSchedule) -> None:
    k.before_folding(s.pool.store)
    has_scratch = s.stashes or s.methods[-1].has_workspace
    arrays = k.scratch_arrays(s.pool.folding.dtypes, k.size(s.scratch)) if has_scratch else []
    if s.pool.lanes.channels:
        k.stream(s.pool.load, {len(s.pool.windows) - 2})
    padded_for = Variable(k.b.constant(-1))  # where along the line the tile before this one started
    with k.tiles(s.tiled) as outputs:
        tile = Tile(k, s.pool, arrays, outputs)
        ranges = [tile.inputs(axis) for axis in range(len(outputs))]
        source: Scratch | None = None
        for number, method in enumerate(s.methods):
            ranges = [outputs[axis] if axis in method.axes else span for axis, span in enumerate(ranges)]
            target, is_flat = None, False
            if number < len(s.stashes):
                target = _opened(tile, s.stashes[number], ranges, s.methods[number + 1], padded_for)
                is_flat = (s.flat_scratch if source else s.flat_input) and tile.line not in method.axes
            method.write(tile, Pass(tile, ranges, source, target, is_flat))
            source = target


def _opened(
    tile: Tile, stash: Stash, ranges: Sequence[Range], reader: Method, padded_for: Variable
) -> Scratch:
    """`stash`, ready to be written over `ranges`, with any padding that its `reader` needs."""
    k, line = tile.k, tile.line
    start, origin = k.size(stash.start), [first for first, _ in ranges]
    if isinstance(reader, FromPaddedLine):
        origin[line] = left = tile.windows[line].start(tile.outputs[line][0])
        if not reader.whole:
            _pad(tile, stash, left, padded_for)
    return Scratch(tile.arrays, start, [k.size(step) for step in stash.strides], origin, stash.run_starts)


def _pad(tile: Tile, stash: Stash, left: Vec, padded_for: Variable) -> None:
    """Fill `stash` with the identity if the tile's windows, which start at `left`, reach into padding."""
    window, (first, stop) = tile.windows[tile.line], tile.outputs[tile.line]
    is_cut = (left < 0) | (window.start(stop - 1) + window.span > window.length)
    # Passes write only within the data, so the padding lasts while tiles stay in one column.
    with tile.b.when(is_cut & (padded_for.get() != first)):
        size, everything = tile.k.size(stash.size), Scratch(tile.arrays, tile.k.size(stash.start))
        tile.sweep_scratch(size, lambda site: everything.write(site, tile.identities))
    padded_for.set(first)
