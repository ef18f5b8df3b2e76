"""Ragged bags whose total length changes from call to call, as it does in ranking.

A plan is for exact shapes, and making one takes ten times as long as a typical call. So such calls
are padded to one of a few lengths. The padding forms one more bag, which is then cut off.
"""

from __future__ import annotations

from typing import Any

from xops._core.control import current_route
from xops._core.dispatch import run
from xops._gather import bags
from xops_backends.cache import BoundedCache
from xops_backends.libraries import LIBRARY_BY_TYPE, Library

# Beyond these, planning is a small part of a call, and padding could change the dtype of the sums.
_MOST_ENTRIES, _MOST_PER_BAG = 1 << 20, 512

_last_shapes: BoundedCache[Any, Any] = BoundedCache(1024)


def gather_reduce(table: tuple[Any, ...], indices: Any, offsets: Any, weights: Any, options: Any) -> Any:
    x = table[0]
    library = LIBRARY_BY_TYPE.get(type(x))
    try:
        if library and _has_changed(library, x, indices, offsets) and _may_pad(indices, offsets, weights):
            padded = _padded(library, indices, offsets, weights)
            return run(bags.gather_reduce, (*table, *padded), options)[:-1]
    except (TypeError, ValueError, IndexError, RuntimeError):
        pass  # the exact call says better what is wrong
    return run(bags.gather_reduce, (*table, indices, offsets, weights), options)


def _has_changed(library: Library, x: Any, indices: Any, offsets: Any) -> bool:
    """Whether the last call with such a table and so many bags had another length."""
    if type(offsets) is not type(indices) or LIBRARY_BY_TYPE.get(type(indices)) is not library:
        return False
    if not library.is_eager_on_cpu(indices):
        return False
    place, shape = (x.shape, offsets.shape), indices.shape
    last = _last_shapes.get(place)
    if last != shape:
        _last_shapes.put(place, shape)
    return last is not None and last != shape


def _may_pad(indices: Any, offsets: Any, weights: Any) -> bool:
    return (
        indices.ndim == offsets.ndim == 1
        and indices.shape[0] <= min(_MOST_ENTRIES, _MOST_PER_BAG * offsets.shape[0])
        and offsets.itemsize >= 4
        and (weights is None or (type(weights) is type(indices) and weights.shape == indices.shape))
        and type(current_route.get()) is str  # `explain` describes the call as it was made
    )


def _padded(library: Library, indices: Any, offsets: Any, weights: Any) -> list[Any]:
    length = indices.shape[0]
    extra = -length % max(1 << length.bit_length() >> 3, 64)
    return [
        library.extended(indices, extra, 0),
        library.extended(offsets, 1, length),
        None if weights is None else library.extended(weights, extra, 0),
    ]
