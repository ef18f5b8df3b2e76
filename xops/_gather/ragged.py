"""Ragged bags in training, whose total length changes from call to call.

The plans of a backward pass are for exact shapes, and making them takes ten times as long as a typical
call. So such calls are padded to one of a few lengths. The padding forms one more bag, which is cut off.
"""

from __future__ import annotations

from typing import Any

from xops._cast.qarray import data_of
from xops._cast.straight_through import is_differentiated
from xops._gather.bags import GatherReduce
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import BoundedCache
from xops._runtime.control import current_route
from xops._runtime.dispatch import run
from xops._runtime.library import Library

# Beyond these, planning is a small part of a call, and padding could change the dtype of the sums.
_MOST_ENTRIES, _MOST_PER_BAG = 1 << 20, 512

_last_shapes: BoundedCache[object, object] = BoundedCache(1024)


def gather_reduce(op: GatherReduce, x: object, indices: object, offsets: object, weights: object) -> Any:
    table = data_of(x)
    library = LIBRARY_BY_TYPE.get(type(table))
    is_training = library and (library.is_differentiated(table) or is_differentiated(weights))
    try:
        if (
            library
            and is_training
            and _has_changed(library, table, indices, offsets)
            and _may_pad(indices, offsets, weights)
        ):
            return run(op, (x, *_padded(library, indices, offsets, weights)))[:-1]
    except (TypeError, ValueError, IndexError, RuntimeError):
        pass  # the exact call says better what is wrong
    return run(op, (x, indices, offsets, weights))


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


def _padded(library: Library, indices: Any, offsets: Any, weights: Any) -> list[object]:
    length = indices.shape[0]
    extra = -length % max(1 << length.bit_length() >> 3, 64)
    return [
        library.extended(indices, extra, 0),
        library.extended(offsets, 1, length),
        None if weights is None else library.extended(weights, extra, 0),
    ]
