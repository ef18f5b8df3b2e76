"""Threads for the kernels. They are native: a Python pool would cost more than most calls take.

A job's tiles are split into one range for each thread. A thread claims chunks of its own range,
which keeps its cache warm from call to call, and then of the others'. The caller works too, and
never waits for a worker that has not started, so a busy core costs no more than its share.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from time import perf_counter  # on Windows before Python 3.13, `monotonic` moves in steps of 16 ms
from typing import NamedTuple

from xops._ir.dtypes import bool_, int64
from xops._runtime import threads
from xops_backends.codegen import targets
from xops_backends.codegen.builder import Builder, Scalar, Variable, Vec
from xops_backends.cpu import jit

MOST_THREADS = 256
_STALL_SECONDS, _AVOID_SECONDS = 0.001, 0.5
_LINGER_SECONDS, _LINGER_TURNS = 0.001, 4000
_WORTH_WAKING = 8 << 20  # less work is done before a sleeping worker has started
_LINE = 16  # words between things that different threads write

# The words of a job. The ranges' cursors follow, a line apart.
_KERNEL, _TILES, _CHUNK, _ARGUMENTS, _THREADS, _THREAD_NUMBER = range(6)
_STATUS = _LINE
_FIXED = struct.Struct("3Qd")  # its first words, and then its work
# The words of a worker's line. The caller's line, the first, holds who has the team and a lock to sleep on.
_STATE, _JOB, _LOCK, _NUMBER = range(4)
_IDLE, _ASLEEP, _OFFERED, _WORKING, _AWAITED = range(5)  # an awaited worker must wake the caller


class Team(NamedTuple):
    """`run(packed job, arguments, threads)` gives the kernel's statuses, or-ed together."""

    size: Callable[[], int]
    run: Callable[[bytes, bytes, int], int]


packed_job = _FIXED.pack  # of the kernel's address, the tiles, a chunk's tiles and the work


class _Words:
    """Shared 64-bit words at an address, for generated code."""

    def __init__(self, b: Builder, address: Vec) -> None:
        self.b = b
        self.address = address

    def at(self, word: Scalar) -> str:
        return self.b.emit(f"inttoptr {self.address + word * 8} to ptr")

    def __getitem__(self, word: Scalar) -> Vec:
        return self.b.value(f"load atomic i64, ptr {self.at(word)} acquire, align 8", int64)

    def __setitem__(self, word: Scalar, value: Scalar) -> None:
        self.b.do(f"store atomic {self.b.constant(value)}, ptr {self.at(word)} release, align 8")

    def update(self, how: str, word: Scalar, value: Scalar) -> Vec:
        return self.b.value(f"atomicrmw {how} ptr {self.at(word)}, {self.b.constant(value)} acq_rel", int64)

    def replace(self, word: Scalar, old: int, new: int) -> Vec:
        pair = self.b.emit(f"cmpxchg ptr {self.at(word)}, i64 {old}, i64 {new} acq_rel acquire")
        return self.b.value(f"extractvalue {{i64, i1}} {pair}, 1", bool_)


def call_at(b: Builder, function: Vec | str, returns: str, *args: Vec | str) -> str:
    """Call the function at an address, or the one of Python's own with that name."""
    if isinstance(function, str):
        address = b.constant(ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0)
    else:
        address = function
    text = f"call {returns} {b.emit(f'inttoptr {address} to ptr')}({', '.join(map(str, args))})"
    if returns == "void":
        b.do(text)
        return ""
    return b.emit(text)


def _spin(b: Builder, until: Callable[[], Vec]) -> None:
    """Wait for about a tenth of a millisecond at most: long enough to span the Python between two calls."""
    spins = Variable(b.constant(0))
    with b.repeat() as leave_if:
        leave_if(until() | (spins.get() > (4000 if b.machine.is_x86 else 200_000)))
        spins.set(spins.get() + 1)
        if b.machine.is_x86:
            b.call("llvm.x86.sse2.pause", "void")


def _linger(b: Builder, until: Callable[[], Vec]) -> None:
    """Wait for about `_LINGER_SECONDS` more, giving way to any other thread that wants the core."""
    turns = Variable(b.constant(0))
    with b.repeat() as leave_if:
        leave_if(until() | (turns.get() > _LINGER_TURNS))
        turns.set(turns.get() + 1)
        b.call("SwitchToThread" if b.machine.is_windows else "sched_yield", "i32")


def _parameters(b: Builder, names: str) -> list[Vec]:
    return [Vec(b, f"%{name}", int64) for name in names.split()]


def _work(b: Builder) -> str:
    address, number = _parameters(b, "job number")
    job = _Words(b, address)
    tiles, chunk, count = job[_TILES], job[_CHUNK], job[_THREADS]
    with b.loop(number, number + count) as turn, b.repeat() as leave_if:
        owner = turn % count
        first, stop, cursor = tiles * owner // count, tiles * (owner + 1) // count, (owner + 2) * _LINE
        left = stop - first - job[cursor]
        leave_if(left <= 0)
        # A claim waits for all stores before it, so there are few: each takes half of what is left.
        claim = b.intrinsic("smax", left >> 1, chunk)
        start = first + job.update("add", cursor, claim)
        leave_if(start >= stop)
        end = b.intrinsic("smin", start + claim, stop)
        status = Vec(b, call_at(b, job[_KERNEL], "i64", job[_ARGUMENTS], start, end), int64)
        with b.when(status != 0):
            job.update("or", _STATUS, status)
    b.do("ret void")
    return b.function("internal void @work(i64 %job, i64 %number) noinline")


def _worker(b: Builder) -> str:
    line = _Words(b, *_parameters(b, "line"))
    caller = _Words(b, line.address - line[_NUMBER] * (8 * _LINE))
    with b.repeat():
        for wait in (_spin, _linger):
            wait(b, lambda: line[_STATE] == _OFFERED)
        with b.when(line.replace(_STATE, _IDLE, _ASLEEP)):
            call_at(b, "PyThread_acquire_lock", "i32", line[_LOCK], "i32 1")
        with b.when(line.replace(_STATE, _OFFERED, _WORKING)):
            b.do(f"call void @work({line[_JOB]}, {line[_NUMBER]})")
            with b.when(line.update("xchg", _STATE, _IDLE) == _AWAITED):
                call_at(b, "PyThread_release_lock", "void", caller[_LOCK])
    b.do("ret void")
    return b.function("void @worker(i64 %line)")


def _new_job(b: Builder) -> _Words:
    job = _Words(
        b, b.value(f"ptrtoint ptr {b.stack_slot(f'[{(MOST_THREADS + 2) * _LINE} x i64]')} to i64", int64)
    )
    b.do(f"store [3 x i64] {b.emit('load [3 x i64], ptr %packed')}, ptr {job.at(_KERNEL)}")
    job[_ARGUMENTS], job[_THREADS] = Vec(b, "%arguments", int64), b.value("zext i32 %threads to i64", int64)
    with b.loop(1, job[_THREADS] + 2) as line:
        job[line * _LINE] = 0
    return job


_JOB_PARAMETERS = "ptr %packed, i64 %arguments, i32 %threads"


def _run_own(b: Builder) -> str:
    lines, job = _Words(b, *_parameters(b, "lines")), _new_job(b)
    has_team = lines.replace(_STATE, _IDLE, _WORKING)  # if another caller has it, this one works alone
    stop = b.value(f"select {has_team}, {job[_THREADS]}, i64 1", int64) * _LINE
    with b.loop(_LINE, stop, _LINE) as line:
        lines[line + _JOB] = job.address
        with b.when(lines.update("xchg", line + _STATE, _OFFERED) == _ASLEEP):
            call_at(b, "PyThread_release_lock", "void", lines[line + _LOCK])
    b.do(f"call void @work({job.address}, i64 0)")
    with b.loop(_LINE, stop, _LINE) as line, b.when(~lines.replace(line + _STATE, _OFFERED, _IDLE)):
        _spin(b, lambda: lines[line + _STATE] != _WORKING)
        # The worker may be waiting for this very core. Naps will not do: on Windows each can last 16 ms.
        with b.when(lines.replace(line + _STATE, _WORKING, _AWAITED)):
            call_at(b, "PyThread_acquire_lock", "i32", lines[_LOCK], "i32 1")
    with b.when(has_team):
        lines[_STATE] = _IDLE
    b.do(f"ret {job[_STATUS]}")
    return b.function(f"i64 @run_own({_JOB_PARAMETERS}, i64 %lines)")


def _openmp_member(b: Builder) -> str:
    job = _Words(b, *_parameters(b, "job"))
    number = b.value(f"zext i32 {call_at(b, job[_THREAD_NUMBER], 'i32')} to i64", int64)
    b.do(f"call void @work({job.address}, {number})\nret void")
    return b.function("internal void @member(i64 %job)")


def _run_openmp(b: Builder) -> str:
    parallel, thread_number = _parameters(b, "parallel thread_number")
    job = _new_job(b)
    job[_THREAD_NUMBER] = thread_number
    call_at(b, parallel, "void", "ptr @member", job.address, "i32 %size", "i32 0")
    b.do(f"ret {job[_STATUS]}")
    return b.function(f"i64 @run_openmp({_JOB_PARAMETERS}, i64 %parallel, i64 %thread_number, i32 %size)")


class _Runtime(NamedTuple):
    worker: int  # the address at which a thread starts
    run_own: Callable[..., int]
    run_openmp: Callable[..., int]


@functools.cache
def _runtime() -> _Runtime:
    declarations: set[str] = set()
    parts = (_work, _worker, _run_own, _openmp_member, _run_openmp)
    text = targets.module_text([part(Builder(jit.host(), declarations)) for part in parts], declarations)
    code = jit.load(text, ("worker", "run_own", "run_openmp"), is_kernel=False)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # workers run it until the process ends
    return _Runtime(code["worker"], jit.function(code["run_own"]), jit.function(code["run_openmp"]))


def _python_function(
    name: str, *types: type[ctypes.c_void_p | ctypes.c_int | ctypes.c_long]
) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


class _Workers:
    """xops' own threads, started as they are first needed."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked child has none of its parent's threads."""
        self._count = 0  # with the caller
        self._lines = ctypes.c_void_p()
        self._awake_until = 0.0

    def run(self, job: bytes, arguments: bytes, count: int) -> int:
        if count > self._count:
            self._grow(count)
        now = perf_counter()
        if now > self._awake_until and _FIXED.unpack(job)[-1] < _WORTH_WAKING:
            count = 1  # they are woken if another call follows soon
        self._awake_until = now + _LINGER_SECONDS
        return self._run(job, arguments, count, self._lines)

    def _grow(self, count: int) -> None:
        pointer = ctypes.c_void_p
        with jit.lock:
            self._run = _runtime().run_own
            calloc = _python_function("PyMem_RawCalloc", pointer, pointer, pointer)
            self._lines.value = lines = self._lines.value or calloc(MOST_THREADS * _LINE, 8)
            while self._count < count:
                address = lines + 8 * _LINE * self._count
                line = (ctypes.c_uint64 * _LINE).from_address(address)
                line[_NUMBER], line[_LOCK] = (
                    self._count,
                    _python_function("PyThread_allocate_lock", pointer)(),
                )
                _python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(line[_LOCK], 1)
                start = _python_function("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
                self._count += 1
                # A thread that fails to start takes no offer, and the others do its share.
                if self._count > 1:
                    start(_runtime().worker, address)


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.forget)

own_team = Team(threads.limit, _workers.run)


def _longest_healthy(job: bytes) -> float:
    """The seconds beyond which a job must have waited for a thread."""
    return _STALL_SECONDS * (1 + _FIXED.unpack(job)[-1] / (8 << 20))


def openmp_team(library: ctypes.CDLL, size: Callable[[], int]) -> Team:
    """The OpenMP threads that `library` links, if it has any; else xops' own, as many as `size` says."""
    try:
        parallel, thread_number = (
            ctypes.cast(f, ctypes.c_void_p) for f in (library.GOMP_parallel, library.omp_get_thread_num)
        )
    except AttributeError:
        return Team(size, _workers.run)

    avoided_until = 0.0

    def run(job: bytes, arguments: bytes, count: int) -> int:
        nonlocal avoided_until
        start = perf_counter()
        if threads.forked or start < avoided_until:  # GNU OpenMP hangs in a forked child
            return _workers.run(job, arguments, count)
        # The whole team is asked for, since OpenMP ends and restarts threads whenever its size changes.
        status = _runtime().run_openmp(job, arguments, count, parallel, thread_number, size())
        if (seconds := perf_counter() - start) > _STALL_SECONDS and seconds > _longest_healthy(job):
            # OpenMP waits for every thread, so while one shares a core each call would lose a time slice.
            avoided_until = start + _AVOID_SECONDS
        return status

    return Team(size, run)
