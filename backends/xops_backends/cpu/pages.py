"""Memory for large results. On fresh memory, page faults outweigh the work.

So results ask for huge pages, and the largest take over the memory of results that were dropped,
as `malloc` arranges for smaller ones. Spare memory is given back within two seconds, and the system
may reclaim it sooner.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import time
import weakref

import numpy as np

from xops_backends.cpu import timers

_HUGE_PAGE = 2 << 20
_LARGEST_IN_HEAP = 31 << 20
_MOST_SPARE_BYTES = 1 << 30
_SPARE_SECONDS = 1.0  # a block is kept for at least this long, and at most twice as long
_MADV_FREE = 8  # `mmap` lacks it where Python was built against old headers
# Below this glibc reuses memory itself. Other systems' allocators have not been measured.
RECYCLED_FROM = 30 << 20 if sys.platform == "linux" else sys.maxsize

# When each block was dropped. A drop can interrupt any code, so there is no lock, only atomic steps.
_spares: dict[mmap.mmap, float] = {}
_timed_until = 0.0  # a timer will give back the blocks that are dropped until then

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, nbytes - skipped, mmap.MADV_HUGEPAGE)  # advice, so a refusal is fine

else:

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        pass


@functools.cache
def warm_up_malloc() -> None:
    """Has glibc reuse dropped results, rather than give their pages back whenever two are dropped together.

    It keeps up to twice the largest block that the process has freed, so this frees one. No page is touched.
    """
    np.empty(_LARGEST_IN_HEAP, np.uint8)


def recycled(nbytes: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """A NumPy array of that many bytes, whose memory becomes spare once nothing refers to it."""
    block = _spare(nbytes)
    if block is None:
        _spares.clear()  # so that spares never add to the peak
        try:
            block = mmap.mmap(-1, nbytes + -nbytes % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError(f"cannot allocate a result of {nbytes} bytes") from None
    return np.asarray(_Lease(block, nbytes))


def _spare(nbytes: int) -> mmap.mmap | None:
    for block in reversed(list(_spares)):
        # Another thread may have taken it meanwhile.
        if nbytes <= len(block) <= nbytes * 9 // 8 and _spares.pop(block, None) is not None:
            return block
    return None


class _Lease:
    """Owns a block for as long as any array uses it."""

    def __init__(self, block: mmap.mmap, nbytes: int) -> None:
        self._block = block
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        prefer_huge_pages(address, len(block))
        self.__array_interface__ = {
            "shape": (nbytes,),
            "typestr": "u1",
            "data": (address, False),
            "version": 3,
        }
        weakref.finalize(self, _keep, block).atexit = False


def _keep(block: mmap.mmap) -> None:
    if len(block) + sum(map(len, list(_spares))) <= _MOST_SPARE_BYTES:
        with contextlib.suppress(OSError):  # a system that could not reclaim it later gets it back now
            block.madvise(_MADV_FREE)
            _spares[block] = time.monotonic()
            _give_back_soon()


def _give_back_soon() -> None:
    global _timed_until
    if (now := time.monotonic()) <= _timed_until:
        return
    until = now + _SPARE_SECONDS
    try:
        timers.call_later(2 * _SPARE_SECONDS, functools.partial(_give_back, dropped_by=until))
    except RuntimeError:  # the process is ending, or may have no more threads
        _spares.clear()
    else:
        _timed_until = until


def _give_back(dropped_by: float) -> None:
    for block in list(_spares):
        if _spares.get(block, dropped_by) <= dropped_by:
            _spares.pop(block, None)


def _give_back_all() -> None:
    """A fork cancels the timers. It also makes every spare page fault again, so little is lost."""
    global _timed_until
    _timed_until = 0.0
    _spares.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_give_back_all, after_in_child=_give_back_all)
