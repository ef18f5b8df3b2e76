"""Delayed calls that a finalizer may ask for, and that hold up neither a fork nor the exit. Linux only.

`threading.Timer` will not do: starting one waits for locks that the thread may hold already, if the
garbage collector interrupted it.
"""

from __future__ import annotations

import _thread
import os
import queue
import time
from collections.abc import Callable

_MOST_WAIT_SECONDS = 1.0  # a timer's thread may be running a finalizer that waits for the fork
_POLL_SECONDS = 0.0001


class _Timer:
    def __init__(self) -> None:
        self.cancellation: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread_id: int | None = None

    def run(self, seconds: float, action: Callable[[], None]) -> None:
        self._thread_id = _thread.get_native_id()
        try:
            self.cancellation.get(timeout=seconds)
        except queue.Empty:
            action()
        finally:
            _timers.discard(self)

    def has_ended(self) -> bool:
        """Whether the system no longer counts its thread, which is a moment after `run` returns."""
        return self._thread_id is not None and not os.path.exists(f"/proc/self/task/{self._thread_id}")


_timers: set[_Timer] = set()


def call_later(seconds: float, action: Callable[[], None]) -> None:
    """Call `action` in a new thread, unless the process forks first. RuntimeError if none can start."""
    timer = _Timer()
    _thread.start_new_thread(timer.run, (seconds, action))
    _timers.add(timer)


def _cancel_all() -> None:
    """Python warns of a fork while there are other threads, so these end first."""
    deadline = time.monotonic() + _MOST_WAIT_SECONDS
    for timer in list(_timers):
        timer.cancellation.put(None)
        while not timer.has_ended() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_cancel_all, after_in_child=_timers.clear)
