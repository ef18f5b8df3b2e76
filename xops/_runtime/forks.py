"""Keeps a forked child from inheriting a lock, an import or LLVM's state from a thread that it lacks."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

# Held while planning, compiling and importing on demand. A fork waits for it.
lock = threading.RLock()
_held: list[Any] = []


def _before() -> None:
    lock.acquire()
    _held.append(lock)
    # llvmlite's own lock is also taken by Numba, and by whichever thread drops the last use of a kernel.
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        llvm._lock._lock.acquire()
        _held.append(llvm._lock._lock)


def _after() -> None:
    held = _held[::-1]
    _held.clear()
    for each in held:
        each.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
