"""Memory that lies flush against inaccessible pages, so that one stray byte ends the process."""

import ctypes
import mmap
import os
import re

import numpy as np

from tests.matrix import GAP_BYTE

_NO_ACCESS, _READ_ONLY = (1, 2) if os.name == "nt" else (0, mmap.PROT_READ)


def _protect(address, size, access):
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(size), access
    if os.name == "nt":
        assert size == 0 or ctypes.windll.kernel32.VirtualProtect(*arguments, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(*arguments) == 0


class Guarded:
    """`nbytes` of filler that touch a guard at their start or their end."""

    _GUARD = 16 * mmap.PAGESIZE

    def __init__(self, nbytes, at_end):
        guard, size = self._GUARD, -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * guard), "uint8")
        _protect(whole.ctypes.data, guard, _NO_ACCESS)
        _protect(whole.ctypes.data + guard + size, guard, _NO_ACCESS)
        self.pages = whole[guard : guard + size]
        self.pages[:] = GAP_BYTE
        self.bytes = self.pages[size - nbytes :] if at_end else self.pages[:nbytes]

    def freeze(self):
        _protect(self.pages.ctypes.data, self.pages.size, _READ_ONLY)


def guarded_like(shape, dtype, strides, at_end):
    """Guarded memory, and a view with these strides that spans it exactly."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    memory = Guarded(sum(map(abs, reaches)) + dtype.itemsize, at_end)
    return memory, np.ndarray(shape, dtype, memory.bytes, -sum(min(reach, 0) for reach in reaches), strides)


def guarded_input(array, at_end):
    """A copy with the same strides that cannot be written either."""
    memory, view = guarded_like(array.shape, array.dtype, array.strides, at_end)
    view[...] = array
    memory.freeze()
    return view


class Allocations:
    """Guards what xops allocates too: results, temporaries and kernels' scratch. It cannot be undone."""

    def __init__(self):
        from xops_backends.cpu import launch
        from xops_backends.libraries.numpy import NumPy

        self.at_end = False
        self.scratches = 0
        self._live = {}
        self._malloc = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(self._take_scratch)
        self._calloc = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 3)(self._take_zeros)
        self._free = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(self._drop_scratch)
        source = launch.source
        launch.source = lambda *args: re.sub(
            r"(call \w+) @(malloc|calloc|free)\(", self._redirect, source(*args)
        )
        NumPy.allocator = lambda *_: self._allocate

    def _allocate(self, allocation, words):
        shape, dtype, strides, *_ = allocation
        array = guarded_like(shape, dtype.numpy, strides, self.at_end)[1]
        words.append(array.ctypes.data)
        return array

    def _redirect(self, call):
        address = ctypes.cast(getattr(self, f"_{call[2]}"), ctypes.c_void_p).value
        return f"{call[1]} inttoptr (i64 {address} to ptr)("

    def _take_scratch(self, nbytes):
        # A kernel asks for a cache line more than it uses, to align the rest.
        memory = Guarded(max((nbytes - 1) // 64 * 64, 64), self.at_end).bytes
        self._live[memory.ctypes.data] = memory
        self.scratches += 1
        return memory.ctypes.data

    def _take_zeros(self, count, size):
        address = self._take_scratch(count * size)
        self._live[address][:] = 0
        return address

    def _drop_scratch(self, address):
        del self._live[address]
