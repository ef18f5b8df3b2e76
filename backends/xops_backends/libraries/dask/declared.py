"""What a lazy array declares of its chunks, held against what they turn out to be."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xops._ir.dtypes import DType
from xops._ir.graph import Shape
from xops._runtime.adapters import library_of
from xops._runtime.naming import naming
from xops._runtime.operands import library_for

Chunk = np.ndarray  # or an array that NumPy's functions dispatch on, such as CuPy's
Key = tuple[str, *tuple[int, ...]]  # of a task: a name, and an index


class Declared(NamedTuple):
    """One chunk, as the op `op` expects it. With no `dtype`, any will do."""

    op: str
    key: Key
    shape: Shape
    dtype: DType | None

    def checked(self, chunk: Any) -> Chunk:
        """`chunk` as a plain array of the declared shape and dtype, with the same values, or an error."""
        with naming(self.op), naming(f"chunk {self.key}"):
            chunk = chunk if library_of(chunk) else np.asarray(chunk)
            if isinstance(chunk, np.ma.MaskedArray) and not np.ma.is_masked(chunk):
                chunk = chunk.data
            chunk = library_for(chunk).admit(chunk)
            if tuple(chunk.shape) != self.shape:
                raise ValueError(f"its shape is {tuple(chunk.shape)}, but its array declares {self.shape}")
            if chunk.dtype.kind not in "biufcV" or chunk.dtype.names:
                raise TypeError(f"its dtype is {chunk.dtype}, which is not a number's")
            if self.dtype is None or chunk.dtype.name == self.dtype.name:
                return chunk
            return _without_loss(chunk, self.dtype)


def _without_loss(chunk: Chunk, dtype: DType) -> Chunk:
    with np.errstate(all="ignore"):
        converted = _as(chunk, dtype.numpy)
        # Comparing alone would round a large integer, and a round trip alone would wrap a negative one.
        same = (converted == chunk) & (_as(converted, chunk.dtype) == chunk)
        lost = ~(same | ((converted != converted) & (chunk != chunk)))
    if lost.any():
        raise TypeError(
            f"its dtype is {chunk.dtype}, but its array declares {dtype}, which cannot hold "
            f"{chunk[lost][0]}; first cast the array to the dtype that you want"
        )
    return converted


def _as(x: Chunk, dtype: np.dtype) -> Chunk:
    return (x if dtype.kind == "c" else x.real).astype(dtype)
