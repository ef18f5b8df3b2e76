"""Reads the columns of pyarrow, polars and any other library through Arrow's C interface, with no copy.

The interface gives no sizes of buffers. So a column's length, and its last offset, are trusted.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xops._peek.texts import Texts, Views

Values = NDArray[Any] | Texts | Views

_NUMBERS = {
    bytes([code]): np.dtype(name)
    for code, name in zip(b"cCsSiIlLefg", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
}
_OFFSETS = {b"u": "i4", b"U": "i8"}
_VIEWS, _NULLS = b"vu", b"n"
_Release = ctypes.PYFUNCTYPE(None, c_void_p)
_Fill = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Released(ctypes.Structure):
    """Released when it is dropped, if it was made here. One found at an address has another owner."""

    def __del__(self, reference: Any = ctypes.byref) -> None:  # a global may be gone at exit
        if self._b_needsfree_ and self.release:
            self.release(reference(self))


class _Schema(_Released):
    _fields_ = (
        *[(name, c_char_p) for name in ("format", "name", "metadata")],
        *[(name, c_int64) for name in ("flags", "n_children")],
        *[(name, c_void_p) for name in ("children", "dictionary")],
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Array(_Released):
    _fields_ = (
        *[(name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")],
        ("buffers", POINTER(c_void_p)),
        *[(name, c_void_p) for name in ("children", "dictionary")],
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Stream(ctypes.Structure):
    _fields_ = (("get_schema", _Fill), ("get_next", _Fill))


class _Memory:
    """What NumPy makes a read-only array of, which then keeps `owner` alive."""

    def __init__(self, address: int, count: int, dtype: DTypeLike, owner: object) -> None:
        self._owner = owner
        kind = np.dtype(dtype).str
        self.__array_interface__ = {"shape": (count,), "typestr": kind, "data": (address, True), "version": 3}


class Chunk(NamedTuple):
    """Element `i` is null unless ``valid[i]``. It is ``values[i]``, or ``values[indices[i]]``."""

    values: Values
    valid: NDArray[np.bool_] | None = None
    indices: NDArray[np.intp] | None = None

    def plain(self) -> Values:
        return self.values if self.indices is None else self.values[self.indices]


def is_arrow(entry: object) -> bool:
    return hasattr(type(entry), "__arrow_c_array__") or hasattr(type(entry), "__arrow_c_stream__")


def chunks_of(column: Any, what: str) -> list[Chunk]:
    """At least one chunk."""
    if hasattr(column, "__arrow_c_array__"):
        described, held = column.__arrow_c_array__()
        schema = _Schema.from_address(_capsule_pointer(described, b"arrow_schema"))
        return [_chunk(schema, _Array.from_address(_capsule_pointer(held, b"arrow_array")), held, what)]
    capsule = column.__arrow_c_stream__()
    address = _capsule_pointer(capsule, b"arrow_array_stream")
    stream, schema, chunks = _Stream.from_address(address), _Schema(), list[Chunk]()
    status = stream.get_schema(address, ctypes.byref(schema))
    while not status and not (status := stream.get_next(address, ctypes.byref(array := _Array()))):
        if not array.release:
            return chunks or [_chunk(schema, array, None, what)]
        chunks.append(_chunk(schema, array, array, what))
    raise ValueError(f"{what} cannot be read: its Arrow stream failed with error {status}")


def _chunk(schema: _Schema, array: _Array, owner: object, what: str) -> Chunk:
    kind, count, first = schema.format, array.length, array.offset
    if kind not in _NUMBERS and kind not in _OFFSETS and kind not in (_VIEWS, _NULLS):
        raise TypeError(f"{what} must hold strings or integers, got the Arrow format {kind.decode()!r}")
    if kind == _NULLS or not count:
        return Chunk(np.zeros(count, np.int64), np.zeros(count, bool) if count else None)

    def buffer(number: int, size: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        address = array.buffers[number]
        return (
            np.asarray(_Memory(address, size, dtype, owner)) if address and size > 0 else np.zeros(0, dtype)
        )

    valid = None
    if array.null_count and array.buffers[0]:
        bits = np.unpackbits(buffer(0, first + count + 7 >> 3)[first >> 3 :], bitorder="little")
        valid = bits[first & 7 :][:count].view(bool)
    if kind in _OFFSETS:
        offsets = buffer(1, first + count + 1, _OFFSETS[kind])[first:]
        return Chunk(Texts.at_offsets(buffer(2, int(offsets[-1])), offsets), valid)
    if kind == _VIEWS:
        sizes = buffer(array.n_buffers - 1, array.n_buffers - 3, np.int64).tolist()
        rows = buffer(1, 4 * (first + count), np.int32).reshape(-1, 4)[first:]
        return Chunk(Views(rows, [buffer(number, size) for number, size in enumerate(sizes, 2)]), valid)
    numbers = buffer(1, first + count, _NUMBERS[kind])[first:]
    if not schema.dictionary:
        return Chunk(numbers, valid)
    words = _chunk(
        _Schema.from_address(schema.dictionary), _Array.from_address(array.dictionary), owner, what
    )
    return _picked(words, numbers if valid is None else numbers * valid, valid, what)


def _picked(words: Chunk, numbers: NDArray[np.integer], valid: NDArray[np.bool_] | None, what: str) -> Chunk:
    """The elements of a dictionary at `numbers`, which are 0 for a null."""
    if valid is not None and not valid.any():
        return Chunk(np.zeros(len(numbers), np.int64), valid)
    values, indices = words.plain(), numbers.astype(np.intp)
    if numbers.min() < 0 or numbers.max() >= len(values):
        raise ValueError(f"{what} has an index outside its dictionary of {len(values)}")
    if words.valid is not None:
        valid = words.valid[indices] & (True if valid is None else valid)
    return Chunk(values, valid, indices) if len(values) < len(indices) else Chunk(values[indices], valid)
