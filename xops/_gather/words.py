"""Gathers of NumPy's datetimes, strings and records, which move as words of plain bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xops._cast.varying import NO_FILL
from xops._gather.definitions import AnyGather
from xops._gather.selections import needed
from xops._ir import graph
from xops._ir.graph import Node
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData

DTYPE_CLASSES = frozenset(type(np.dtype(code)) for code in "MmSUVgG")
_WIDEST = 8  # bytes


class _OfWords(Op):
    """`op` on an array whose last axis holds the words of an element."""

    op: AnyGather

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    def define(self, x: Node, indices: Node | None, fill: Node) -> Node:
        selection = self.op.select(x.shape[:-1], needed(indices))
        return selection.read(x, lambda shape: graph.broadcast(fill, shape))


def gathered(kind: type[AnyGather], options: tuple[object, ...], x: Any, indices: object, out: Any) -> Any:
    """`options` are those of `kind`."""
    (mode, fill_value, *others), dtype = options, x.dtype
    with naming(kind.name):
        if dtype.hasobject or not dtype.itemsize:
            raise TypeError(f"the array dtype {dtype!r} is not a supported dtype")
        if out is not None and getattr(out, "dtype", None) != dtype:
            raise TypeError(f"out must be an array of dtype {dtype}, not {getattr(out, 'dtype', type(out))}")
        fills = HostData(_words(_element(fill_value, dtype)))
    words = _words(x)
    definition = _OfWords.of(kind.of(mode, NO_FILL, *others))
    if isinstance(out, np.ndarray):
        run(definition, (words, indices, fills), _words(out))
        return out
    result = run(definition, (words, indices, fills))
    result = np.ascontiguousarray(result) if isinstance(result, np.ndarray) else result.rechunk({-1: -1})
    result = result.view(dtype).reshape(result.shape[:-1])
    if out is None:
        return result
    out[...] = result
    return out


def _words(x: Any) -> Any:
    return x[..., None].view(f"u{math.gcd(x.dtype.itemsize, _WIDEST)}")


def _element(fill_value: Any, dtype: np.dtype[Any]) -> np.ndarray:
    if fill_value is NO_FILL:
        return np.zeros((), dtype)
    try:
        element = np.asarray(fill_value, dtype)
    except (TypeError, ValueError):
        raise ValueError(f"fill_value {fill_value!r} cannot be held by {dtype}") from None
    if element.ndim or (dtype.kind in "SU" and element != np.asarray(fill_value, dtype.kind)):
        raise ValueError(f"fill_value {fill_value!r} cannot be held by {dtype}")
    return element
