"""Memory for large results. On fresh memory, page faults outweigh the work.

So results ask for huge pages, and the largest take over the memory of results that were dropped,
as `malloc` arranges for smaller ones. The system may reclaim that memory while it is spare.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import mmap
import sys
import weakref
from typing import Any

import numpy as np

_HUGE_PAGE = 2 << 20
_MOST_SPARE_BYTES = 1 << 30
_MADV_FREE = 8  # `mmap` lacks it where Python was built against old headers
# Below this glibc reuses memory itself. Other systems' allocators have not been measured.
RECYCLED_FROM = 30 << 20 if sys.platform == "linux" else sys.maxsize

_spares: collections.deque[mmap.mmap] = collections.deque()  # each of its operations is atomic

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, nbytes - skipped, mmap.MADV_HUGEPAGE)  # advice, so a refusal is fine

else:

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        pass


def recycled(nbytes: int) -> Any:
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
    with contextlib.suppress(IndexError):  # another thread took the rest
        for _ in range(len(_spares)):
            block = _spares.pop()
            if nbytes <= len(block) <= nbytes * 9 // 8:
                return block
            _spares.appendleft(block)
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
    if len(block) + sum(map(len, _spares.copy())) <= _MOST_SPARE_BYTES:
        with contextlib.suppress(OSError):  # a system that could not reclaim it later gets it back now
            block.madvise(_MADV_FREE)
            _spares.append(block)
