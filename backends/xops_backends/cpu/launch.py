"""From a call's tasks to a function that runs them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Hashable, Sequence
from typing import Any, assert_never

from xops._ir.program import BagTask, MapTask, Task, WindowTask
from xops._runtime.cache import BoundedCache
from xops._runtime.library import Launch
from xops_backends import counters
from xops_backends.codegen import targets
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Builder
from xops_backends.codegen.machine import Machine
from xops_backends.cpu import bags, elementwise, jit
from xops_backends.cpu.kernel import NO_MEMORY, Kernel, Schedule, Scheduled
from xops_backends.cpu.pool.schedule import schedule as pool_schedule
from xops_backends.cpu.team import MOST_THREADS, Team, packed_job

# Work is measured in bytes moved, or in as many as would take as long.
_WORK_PER_THREAD = 160 << 10
_WORK_PER_CHUNK = 256 << 10

_kernels: BoundedCache[Hashable, jit.Code] = BoundedCache(1024)


def schedule(task: Task, arguments: Arguments, machine: Machine) -> Scheduled[Any]:
    match task:
        case MapTask():
            return elementwise.schedule(task, arguments, machine)
        case WindowTask():
            return pool_schedule(task, arguments, machine)
        case BagTask():
            return bags.schedule(task, arguments, machine)
        case _:
            assert_never(task)


def source(scheduled: Scheduled[Schedule], machine: Machine) -> str:
    """The LLVM IR of a kernel."""
    kernel = Kernel(Builder(machine))
    scheduled.write(kernel, scheduled.schedule)
    return targets.module_text([kernel.finish()], kernel.b.declarations)


def prepare(tasks: Sequence[Task], slots: int, team: Team) -> Launch:
    launches = [_prepare(task, slots, team) for task in tasks]
    if len(launches) == 1:
        return launches[0]
    return lambda operands: any(launch(operands) for launch in launches)


def _prepare(task: Task, slots: int, team: Team) -> Launch:
    arguments, machine = Arguments(slots), jit.host()
    scheduled = schedule(task, arguments, machine)
    key = (scheduled.write, scheduled.schedule, machine)
    code = _kernels.get(key) or _kernels.put(key, jit.load(source(scheduled, machine), ("kernel",)))
    address, sizes, tiles = code["kernel"], arguments.packed(), scheduled.tiles
    useful = min(scheduled.work // _WORK_PER_THREAD, tiles, MOST_THREADS)
    chunk = max(min(_WORK_PER_CHUNK * tiles // max(scheduled.work, 1), math.ceil(tiles / 8)), 1)
    # Letting go of the GIL for a few microseconds would only risk a long wait to get it back.
    serial = jit.function(address, keeps_gil=scheduled.work <= 64 << 10)
    first, stop = ctypes.c_int64(0), ctypes.c_int64(tiles)
    job = packed_job(address, tiles, chunk, scheduled.work)
    team_size, run_together = team

    def launch(operands: bytes, code: jit.Code = code) -> int:  # `code` lives as long as it can be called
        counters.launches += 1
        if useful > 1 and (count := team_size()) > 1:
            status = run_together(job, operands + sizes, count if count < useful else useful)
        else:
            status = serial(operands + sizes, first, stop)
        if status >= NO_MEMORY:
            raise MemoryError("cannot allocate a kernel's scratch memory")
        return status

    return launch
