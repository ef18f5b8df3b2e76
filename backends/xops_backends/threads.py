"""How many threads the CPU kernels may use."""

from __future__ import annotations

import os

forked = False  # whether this process is a fork of the one that imported xops
_limit: int | None = None


def set_limit(count: int | None) -> None:
    """Allow `count` threads; with None, one for each CPU that the process may use."""
    global _limit
    _limit = count


def limit() -> int:
    if _limit is not None:
        return _limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _note_fork() -> None:
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
