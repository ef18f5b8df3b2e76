"""How many threads the CPU kernels may use."""

from __future__ import annotations

import os
from contextvars import ContextVar

forked = False  # whether this process is a fork of the one that imported xops
_limit: int | None = None
# Set in the tasks of a scheduler that already keeps every CPU busy.
alone = ContextVar("xops.alone", default=False)


def set_limit(count: int | None) -> None:
    """Allow `count` threads; with None, one for each CPU that the process may use."""
    global _limit
    _limit = count


def limit() -> int:
    """How many threads a call from this context may use."""
    return 1 if alone.get() else allowed()


def allowed() -> int:
    return _limit or cpus()


def cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _note_fork() -> None:
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
