"""Keeps a forked child from inheriting a lock, an import or LLVM's state from a thread that it lacks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")

# Held while planning, compiling and importing on demand. A fork waits for it.
lock = threading.RLock()
_held: list[Any] = []
_loaded: set[str] = set()


class cached_property(functools.cached_property[Value]):  # noqa: TID251
    """Without the lock of Python 3.11's, which a fork could inherit and `lock` could deadlock with."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        super().__init__(compute)
        self.lock = contextlib.nullcontext()


def imported(name: str) -> Any:
    """A module that is imported on demand. A child forked in the midst would wait for it for ever."""
    _load(name)
    return sys.modules[name]


def _load(name: str) -> None:
    if name not in _loaded:
        with lock:
            importlib.import_module(name)
        _loaded.add(name)


vars(_load)["_dynamo_marked_constant"] = True  # so Dynamo runs it for real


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
