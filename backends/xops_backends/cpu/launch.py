"""From a call's tasks to a function that runs them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, assert_never

from xops._ir.program import Allocation, BagTask, MapTask, RankTask, RowTask, StencilTask, Task, WindowTask
from xops._ir.sizes import is_recording, plain
from xops._runtime.cache import BoundedCache
from xops._runtime.library import Launch
from xops_backends import counters
from xops_backends.codegen import targets
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Builder
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.partials import Temporaries
from xops_backends.cpu import bags, columns, elementwise, jit, rows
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
_FIRST_TILE = ctypes.c_int64(0)

Pass = Task | BlockedTask | columns.RowsAndColumns  # the work of one kernel

_function = functools.lru_cache(1024)(jit.function)  # it depends only on the address
_kernels: BoundedCache[Hashable, jit.Code] = BoundedCache(1024)


def schedule(task: Pass, arguments: Arguments, machine: Machine) -> Scheduled[Any]:
    match task:
        case MapTask():
            return elementwise.schedule(task, arguments, machine)
        case WindowTask() | BlockedTask():
            return pool_schedule(task, arguments, machine)
        case StencilTask():
            return stencil_schedule(task, arguments, machine)
        case RankTask():
            return rank_schedule(task, arguments, machine)
        case BagTask():
            return bags.schedule(task, arguments, machine)
        case RowTask():
            return rows.schedule(task, arguments, machine)
        case columns.RowsAndColumns():
            return columns.schedule(task, arguments, machine)
        case _:
            assert_never(task)


def source(scheduled: Scheduled[Schedule], machine: Machine) -> str:
    """The LLVM IR of a kernel."""
    kernel = Kernel(Builder(machine))
    scheduled.write(kernel, scheduled.schedule)
    return targets.module_text([kernel.finish()], kernel.b.declarations)


class Compiled(NamedTuple):
    """A kernel, with what one plan tells it."""

    code: jit.Code
    sizes: bytes
    tiles: int
    work: int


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
    code = _kernels.get(key)
    if code is None:
        code = _kernels.put(key, jit.load(source(scheduled, machine), ("kernel",)))
    return Compiled(code, arguments.packed(), scheduled.tiles, scheduled.work)


def launcher(team: Team, kernels: Sequence[Compiled]) -> Launch:
    if len(kernels) == 1:
        return _launcher(kernels[0], team)
    launches = [_launcher(kernel, team) for kernel in kernels]

    def in_turn(operands: bytes) -> int:
        for launch in launches:
            if status := launch(operands):
                return status
        return 0

    return in_turn


def _launcher(kernel: Compiled, team: Team) -> Launch:
    code, sizes, tiles, work = kernel
    address, stop = code["kernel"], ctypes.c_int64(tiles)
    # Letting go of the GIL for a few microseconds would only risk a long wait to get it back.
    serial = _function(address, work <= _MOST_WORK_WITH_GIL)

    def alone(operands: bytes, code: jit.Code = code) -> int:  # `code` lives as long as it can be called
        counters.launches += 1
        return (status := serial(operands + sizes, _FIRST_TILE, stop)) and _checked(status)

    if work < 2 * _WORK_PER_THREAD or tiles < 2:
        return alone
    useful = min(work // _WORK_PER_THREAD, tiles, MOST_THREADS)
    chunk = min(_WORK_PER_CHUNK * tiles // work, -(-tiles // 8)) or 1
    job, (team_size, run_together) = packed_job(address, tiles, chunk, work), team

    def together(operands: bytes) -> int:
        if (count := team_size()) < 2:
            return alone(operands)
        counters.launches += 1
        return (
            status := run_together(job, operands + sizes, count if count < useful else useful)
        ) and _checked(status)

    return together


def _checked(status: int) -> int:
    if status >= NO_MEMORY:
        raise MemoryError("cannot allocate a kernel's scratch memory")
    return status
