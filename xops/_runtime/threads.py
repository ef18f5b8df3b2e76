"""How many threads the CPU kernels may use."""

from __future__ import annotations

import functools
import os
import time
from contextvars import ContextVar

from xops._runtime import cgroups

forked = False  # whether this process is a fork of the one that imported xops
_limit: int | None = None
_RECHECK_SECONDS = 0.005  # asking for the CPUs is a system call, too slow for every call
_recent_default, _recent_until = 1, 0.0
_cpu_quota = functools.cache(cgroups.cpu_quota)  # it takes several files to find
# Set in the tasks of a scheduler that already keeps every CPU busy.
alone = ContextVar("xops.alone", default=False)


def set_limit(count: int | None) -> None:
    """Allow `count` threads; with None, the `default`."""
    global _limit
    _limit = count


def limit() -> int:
    """How many threads a call from this context may use."""
    global _recent_default, _recent_until
    if alone.get():
        return 1
    if (now := time.monotonic()) > _recent_until:
        _recent_default, _recent_until = default(), now + _RECHECK_SECONDS
    return _limit or _recent_default


def allowed() -> int:
    return _limit or default()


def default() -> int:
    """A thread for each CPU that the process may use, within its quota and what its environment asks."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _cpu_quota() or cpus, _openmp_limit() or cpus)


def _openmp_limit() -> int | None:
    """joblib and Dask limit their workers by this variable. In a list, the first is the outermost level."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else None


def _note_fork() -> None:
    global forked, _recent_until
    forked, _recent_until = True, 0.0
    _cpu_quota.cache_clear()  # a worker may be put in a group of its own


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
