"""The scatters, one element at a time. The gather of each name says where its updates go."""

import functools

import numpy as np

from tests.oracle import gathers
from tests.oracle.casts import cast

_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _scattered(gather, x, indices, updates, op="set", *, mode="raise", **options):
    numbers = np.arange(x.size).reshape(x.shape)
    places = gather(numbers, indices, mode="fill" if mode == "drop" else mode, fill_value=-1, **options)
    is_small_float = op != "set" and x.dtype.kind in "fV" and x.dtype.itemsize < 4
    working = np.dtype("float32" if is_small_float else x.dtype.name)
    cells, updates = x.astype(working).ravel(), np.broadcast_to(np.asarray(updates), places.shape)
    for place, update in zip(places.flat, updates.astype(working).flat):
        if place >= 0:
            cells[place] = update if op == "set" else _UFUNCS[op](cells[place], update)
    cells = cells.reshape(x.shape)
    return cast(cells, x.dtype.name, overflow="ieee") if is_small_float else cells


scatter = functools.partial(_scattered, gathers.gather)
scatter_elements = functools.partial(_scattered, gathers.gather_elements)
scatter_nd = functools.partial(_scattered, gathers.gather_nd)
