"""NumPy arrays."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xops import _forks
from xops._runtime.dialects import NumPyDialect
from xops._runtime.elements import Elements
from xops._runtime.library import Allocate, Launch, Sizes, Words
from xops._runtime.maths import SIGMOID_TAIL
from xops_backends.cpu import pages
from xops_backends.libraries.compiled import CompiledLibrary

if TYPE_CHECKING:
    from xops._ir.dtypes import DType
    from xops._ir.program import Allocation, Task
    from xops._passes.forms import Forms

# NumPy's C ABI puts the data pointer right after the object's header. Reading it there, through this view of
# all memory as words, takes a twentieth of the time of `x.ctypes.data`.
_WORD = ctypes.sizeof(ctypes.c_size_t)
_after_header = (
    memoryview((ctypes.c_size_t * (sys.maxsize // _WORD)).from_address(object.__basicsize__))
    .cast("B")
    .cast("P")
)
# NumPy aligns to 16 bytes, so every store of a vector would straddle two cache lines.
_ALIGNED_FROM = 512 << 10
_empty, _BYTE = np.empty, np.dtype(np.uint8)
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class NumPyElements(Elements[np.ndarray]):
    overwrites = True

    @_forks.cached_property
    def forms(self) -> Forms:
        return _forks.imported("xops_backends.libraries.numpy_forms").FORMS  # the kernel route does without

    def has(self, dtype: DType) -> bool:
        return not dtype.is_packed

    def native(self, dtype: DType) -> np.dtype:
        return dtype.numpy if self.has(dtype) else np.dtype(np.uint8)

    def operand(self, x: np.ndarray) -> np.ndarray:
        return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))

    def result(self, x: np.ndarray, copy: bool) -> np.ndarray:
        return np.array(x, copy=copy or None)

    def astype(self, x: np.ndarray, dtype: DType) -> np.ndarray:
        return x.astype(self.native(dtype), copy=False)

    def padded(self, x: np.ndarray, axis: int, before: int, after: int, value: np.ndarray) -> np.ndarray:
        """Unlike `concat`, this keeps the order of the axes in memory."""
        end = before + x.shape[axis]
        result = np.empty_like(x, shape=(*x.shape[:axis], end + after, *x.shape[axis + 1 :]))
        lines = result.swapaxes(0, axis)
        lines[:before], lines[before:end], lines[end:] = value, x.swapaxes(0, axis), value
        return result

    def sigmoid(self, x: np.ndarray) -> np.ndarray:
        if x.dtype != np.float32 or not (x.ndim and x.size and x.min() > SIGMOID_TAIL):
            return super().sigmoid(x)
        result = np.negative(x)
        np.exp(result, out=result)
        result += 1
        return np.divide(1, result, out=result)

    def scattered(
        self, x: np.ndarray, keys: np.ndarray, updates: np.ndarray, axis: int, name: str | None
    ) -> np.ndarray:
        x = x.copy()
        places: Any = (*[slice(None)] * axis, keys)
        if name is None:
            x[places] = updates  # at 1-D indices this keeps the last value of a repeated one
        else:
            _UFUNCS[name].at(x, places, updates)
        return x


class NumPy(CompiledLibrary[np.ndarray]):
    def __init__(self) -> None:
        super().__init__("numpy")
        self._elements = NumPyElements(np, "cpu")
        self._dialect = NumPyDialect(np)

    def inspect(self, x: np.ndarray) -> tuple[Hashable, Sizes, int]:
        return x.dtype, x.shape + x.strides, _after_header[id(x) // _WORD]

    def is_writable(self, x: np.ndarray) -> bool:
        return x.flags.writeable

    def admit(self, x: np.ndarray) -> np.ndarray:
        if type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass x.filled(...) instead")
        return np.asarray(x)

    def device(self, x: np.ndarray) -> str:
        return "cpu"

    def is_concrete(self, x: np.ndarray) -> bool:
        return True

    def elements(self, arrays: Sequence[np.ndarray]) -> Elements[np.ndarray]:
        return self._elements

    def from_host(self, values: np.ndarray, like: np.ndarray) -> np.ndarray:
        return values

    def to_host(self, x: np.ndarray) -> np.ndarray:
        return x

    def strides(self, x: np.ndarray) -> tuple[tuple[int, ...], bool]:
        return x.strides, not x.dtype.isnative

    def copy(self, x: np.ndarray) -> np.ndarray:
        return x.copy("K")

    def copies_at_once(self, x: np.ndarray) -> bool:
        return True

    def stamp(self, x: object) -> Hashable | None:
        while isinstance(x, np.ndarray):
            if x.flags.writeable:
                return None
            x = x.base
        is_fixed = x is None or (isinstance(x, bytes | mmap.mmap) and memoryview(x).readonly)
        return "read-only" if is_fixed else None

    def compile(self, tasks: Sequence[Task], slots: int, like: np.ndarray) -> tuple[object, list[Allocation]]:
        from xops_backends.cpu import launch

        return launch.compiled(tasks, slots)

    def launcher(self, like: np.ndarray) -> Launch:
        from xops_backends.cpu import launch, team

        return launch.launcher(team.own_team)

    def allocator(self, like: np.ndarray) -> Allocate[np.ndarray]:
        return _allocate


def _allocate(allocation: tuple[Any, ...], words: Words) -> np.ndarray:
    shape, dtype, strides, _, nbytes, is_row_major = allocation
    if nbytes < _ALIGNED_FROM and is_row_major:
        array = _empty(shape, dtype.numpy)
    elif nbytes >= pages.RECYCLED_FROM:
        array = np.ndarray(shape, dtype.numpy, pages.recycled(nbytes), 0, strides)
    else:
        pages.warm_up_malloc()
        memory = _empty(nbytes + 64, _BYTE)
        array = np.ndarray(shape, dtype.numpy, memory, -_after_header[id(memory) // _WORD] % 64, strides)
    words.append(_after_header[id(array) // _WORD])
    return array


LIBRARY = NumPy()
