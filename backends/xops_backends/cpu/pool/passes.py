"""The code of a pool's passes over one tile. `schedule` chooses among them.

==========  ==========================================================================================
taps        A short window, unrolled, across vectors that run along other axes.
shared      Short windows that overlap, a few at once: the taps that they share are folded once.
accumulate  A long window: rows are added into scratch, a few at a time.
running     Long windows that overlap: each is a suffix and a prefix around a shared row (van Herk,
            Gil and Werman). Nothing is subtracted, so a NaN or a huge value stays in its own windows.
line        The last pooled axis, from padded scratch. A long window is pieced from runs of 4, 16, ...
within      The last pooled axis, with vectors along a single window.
batched     The same for several windows, whose lanes are then folded together.
copy        No fold: it brings the input into scratch, or scratch to the result.
==========  ==========================================================================================
"""

from __future__ import annotations

from xops_backends.codegen.builder import Variable
from xops_backends.codegen.memory import Memory
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.pool import lines, rows
from xops_backends.cpu.pool.tile import PoolSchedule, Tile

_METHODS = {
    "taps": rows.taps,
    "shared": rows.shared,
    "accumulate": rows.accumulate,
    "running": rows.running,
    "line": lines.pieced,
    "within": lines.within,
    "batched": lines.batched,
    "copy": rows.copy,
}


def write(k: Kernel, s: PoolSchedule) -> None:
    k.before_folding(s.store)
    arrays: list[Memory] = []
    if len(s.passes) > 1:
        elements = k.size(s.scratch)
        pointer = k.scratch(elements * sum(dtype.itemsize for dtype in s.folding.dtypes))
        for dtype in s.folding.dtypes:
            arrays.append(Memory(k.xp, pointer, dtype))
            pointer = k.b.emit(f"getelementptr i8, ptr {pointer}, {elements * dtype.itemsize}")
    if s.lanes.channels:
        k.stream(s.load, {len(s.windows) - 2})
    padded_for = Variable(k.b.constant(-1))
    with k.tiles(s.tiled) as outputs:
        tile = Tile(k, s, arrays, outputs, padded_for)
        for step in tile.passes():
            _METHODS[step.method](tile, step)
