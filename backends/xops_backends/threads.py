"""How many threads the CPU kernels may use."""

from __future__ import annotations

import os
import time
from contextvars import ContextVar

forked = False  # whether this process is a fork of the one that imported xops
_limit: int | None = None
_RECHECK_SECONDS = 0.005  # asking for the CPUs is a system call, too slow for every call
_recent_cpus, _recent_until = 1, 0.0
# Set in the tasks of a scheduler that already keeps every CPU busy.
alone = ContextVar("xops.alone", default=False)


def set_limit(count: int | None) -> None:
    """Allow `count` threads; with None, one for each CPU that the process may use."""
    global _limit
    _limit = count


def limit() -> int:
    """How many threads a call from this context may use."""
    global _recent_cpus, _recent_until
    if alone.get():
        return 1
    if (now := time.monotonic()) > _recent_until:
        _recent_cpus, _recent_until = cpus(), now + _RECHECK_SECONDS
    return _limit or _recent_cpus


def allowed() -> int:
    return _limit or cpus()


def cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _note_fork() -> None:
    global forked, _recent_until
    forked, _recent_until = True, 0.0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
