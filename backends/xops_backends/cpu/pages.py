"""Huge pages for large results, as NumPy asks for its own. Without them page faults outweigh the work."""

from __future__ import annotations

import ctypes
import mmap
import sys

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, nbytes - skipped, mmap.MADV_HUGEPAGE)  # advice, so a refusal is fine

else:

    def prefer_huge_pages(address: int, nbytes: int) -> None:
        pass
