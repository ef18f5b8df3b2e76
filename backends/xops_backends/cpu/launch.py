"""From a call's tasks to a function that runs them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any, assert_never

from xops._ir.program import (
    Allocation,
    BagTask,
    MapTask,
    RankTask,
    RowTask,
    ScatterTask,
    SortTask,
    StencilTask,
    Task,
    WindowTask,
)
from xops._ir.sizes import greatest, is_recording, least, plain, recorded
from xops._runtime.cache import BoundedCache
from xops._runtime.library import Launch
from xops_backends import counters
from xops_backends.codegen import targets
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Builder
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.partials import Temporaries
from xops_backends.cpu import bags, columns, elementwise, jit, line_gathers, rows, scatters, short_rows, sorts
from xops_backends.cpu.kernel import NO_MEMORY, Kernel, Schedule, Scheduled
from xops_backends.cpu.long_folds import in_blocks
from xops_backends.cpu.pool.schedule import BlockedTask
from xops_backends.cpu.pool.schedule import schedule as pool_schedule
from xops_backends.cpu.ranks.schedule import schedule as rank_schedule
from xops_backends.cpu.stencils.schedule import schedule as stencil_schedule
from xops_backends.cpu.team import MOST_THREADS, Team, packed_job

# Work is measured in bytes moved, or in as many as would take as long.
_WORK_PER_THREAD = 160 << 10
_WORK_PER_CHUNK = 256 << 10
_MOST_WORK_WITH_GIL = 64 << 10
_packed_job = recorded(packed_job)
_ONE_TILE = ctypes.c_int64(1)

Pass = Task | BlockedTask | columns.RowsAndColumns  # the work of one kernel

# A kernel's address, its function with and without the GIL held, and its code, which those must not outlive.
Loaded = tuple[int, Callable[..., int], Callable[..., int], jit.Code]
# A kernel with what one plan tells it: the words after the operands, the number of tiles, the work, the
# most threads that it can use, and their job.
Compiled = tuple[Loaded, bytes, int, int, int, bytes]

_kernels: BoundedCache[Hashable, Loaded] = BoundedCache(1024)


def schedule(task: Pass, arguments: Arguments, machine: Machine) -> Scheduled[Any]:
    match task:
        case MapTask():
            return elementwise.schedule(task, arguments, machine)
        case ScatterTask():
            return scatters.schedule(task, arguments, machine)
        case SortTask():
            return sorts.schedule(task, arguments)
        case WindowTask() | BlockedTask():
            return pool_schedule(task, arguments, machine)
        case StencilTask():
            return stencil_schedule(task, arguments, machine)
        case RankTask():
            return rank_schedule(task, arguments, machine)
        case BagTask():
            return line_gathers.schedule(task, arguments, machine) or bags.schedule(task, arguments, machine)
        case RowTask():
            return short_rows.schedule(task, arguments, machine) or rows.schedule(task, arguments, machine)
        case columns.RowsAndColumns():
            return columns.schedule(task, arguments, machine)
        case _:
            assert_never(task)


def source(scheduled: Scheduled[Schedule], machine: Machine) -> str:
    """The LLVM IR of a kernel."""
    kernel = Kernel(Builder(machine))
    scheduled.write(kernel, scheduled.schedule)
    return targets.module_text([kernel.finish()], kernel.b.declarations)


def compiled(tasks: Sequence[Task], slots: int) -> tuple[tuple[Compiled, ...], list[Allocation]]:
    temporaries = Temporaries(slots)
    passes: list[Pass] = []
    for task in columns.merged(tasks, temporaries):
        passes += (
            [task] if isinstance(task, columns.RowsAndColumns) else in_blocks(task, temporaries, jit.host())
        )
    added = temporaries.allocations
    return tuple([_compiled(step, slots + len(added)) for step in passes]), added


def _compiled(task: Pass, slots: int) -> Compiled:
    arguments, machine = Arguments(slots), jit.host()
    scheduled = schedule(task, arguments, machine)
    if is_recording.get():
        scheduled = scheduled._replace(schedule=plain(scheduled.schedule))
    key = (scheduled.write, scheduled.schedule, machine)
    kernel = _kernels.get(key) or _kernels.put(key, loaded(source(scheduled, machine)))
    return ready(kernel, arguments.packed(), scheduled.tiles, scheduled.work, scheduled.claim)


def loaded(text: str) -> Loaded:
    code = jit.load(text, ("kernel",))
    address = code["kernel"]
    return address, jit.function(address, keeps_gil=True), jit.function(address), code


def ready(kernel: Loaded, sizes: bytes, tiles: int, work: int, claim: int = 0) -> Compiled:
    """A thread takes at least `claim` tiles at a time, or if that is 0, as many as suit the work."""
    useful = least(least(work // _WORK_PER_THREAD, tiles), MOST_THREADS)
    chunk = claim or greatest(least(_WORK_PER_CHUNK * tiles // (work + 1), tiles + 7 >> 3), 1)
    return kernel, sizes, tiles, work, useful, _packed_job(kernel[0], tiles, chunk, work)


def launcher(team: Team) -> Launch:
    team_size, run_together = team

    def launch(kernels: Sequence[Compiled], operands: bytes) -> int:
        for (_, with_gil, without_gil, _), sizes, tiles, work, useful, job in kernels:
            counters.launches += 1
            if useful > 1 and (count := team_size()) > 1:
                status = run_together(job, operands + sizes, count if count < useful else useful)
            else:
                # Letting go of the GIL for a few microseconds would only risk a long wait to get it back.
                alone = with_gil if work <= _MOST_WORK_WITH_GIL else without_gil
                # ctypes passes None as a word of zeros, which is the first tile.
                status = alone(operands + sizes, None, _ONE_TILE if tiles == 1 else ctypes.c_int64(tiles))
            if status:
                if status >= NO_MEMORY:
                    raise MemoryError("cannot allocate a kernel's scratch memory")
                return status
        return 0

    return launch
