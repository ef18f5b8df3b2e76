"""Windows that share nothing: each one's keys are copied to scratch, and scanned there in vectors."""

from __future__ import annotations

import math
from collections.abc import Callable

from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.ranks import tasks
from xops_backends.codegen.ranks.keys import Picks
from xops_backends.codegen.ranks.scans import each_tap, picks_by_scans
from xops_backends.codegen.sites import Site, loops
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.ranks import sorting
from xops_backends.cpu.ranks.arrays import Array, allocated
from xops_backends.cpu.ranks.tile import RankSchedule

_MOST_VECTORS_FOR_MODE = 64  # its scans may take the square of their number, so more are sorted


def write(k: Kernel, s: RankSchedule) -> None:
    b, dtype, windows = k.b, s.keyed.dtype, tasks.as_values(k, s.windows)
    width, may_sort = b.machine.vector_bytes // dtype.itemsize, s.keyed.ranking.q is None
    room = math.prod(
        [w.size if s.keyed.ranking.pad_mode else k.xp.minimum(w.size, w.length) for w in windows.values()]
    )
    keys, tallies = allocated(k, (dtype, room * (1 + may_sort)), sorting.tallies_for(dtype))
    with k.tiles(s.tiling) as outputs, loops(b, outputs) as at:
        length, count = Variable(b.constant(0)), Variable(b.constant(0))

        def append(key: Vec, valid: Vec, lanes: Scalar) -> None:
            keys.put(length.get(), key)
            length.set(length.get() + lanes)
            count.set(count.get() + valid)

        def scan(body: Callable[[Vec], None]) -> None:
            with b.loop(0, length.get(), width) as i:
                body(keys.get(i, width))

        each_tap(k, s.keyed, windows, at, s.lanes.width, append)
        keys.put(length.get(), b.constant(dtype.max, dtype).splat(width))
        found = [Variable(b.constant(0, dtype)) for _ in range(2)]
        sorts = (length.get() > _MOST_VECTORS_FOR_MODE * width) & may_sort
        with b.when(~sorts):
            for variable, key in zip(found, picks_by_scans(k, s.keyed, scan, width, count.get())):
                variable.set(key)
        if may_sort:
            with b.when(sorts):
                ordered = keys.starting_at(sorting.sort(k, length.get(), room, tallies, keys))
                for variable, key in zip(found, _mode(k, s, ordered, count.get())):
                    variable.set(key)
        s.keyed.write(k, Site(tuple(at)), Picks(found[0].get(), found[1].get(), count.get()))


def _mode(k: Kernel, s: RankSchedule, ordered: Array, count: Vec) -> Picks:
    xp, least = k.xp, ordered.get(0)
    mode, run, longest = Variable(least), Variable(k.b.constant(0)), Variable(k.b.constant(0))
    with k.b.loop(1, count) as i:
        run.set(xp.where(ordered.get(i) == ordered.get(i - 1), run.get() + 1, 0))
        mode.set(xp.where(run.get() > longest.get(), ordered.get(i), mode.get()))
        longest.set(xp.maximum(run.get(), longest.get()))
    picks = Picks(mode.get(), mode.get(), count)
    return picks.or_nan(k, least == least.dtype.min) if s.keyed.ranking.may_hold_nan else picks
