"""`sample` and `resize`, with exact fractions for the weights and float64 for the sums."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.oracle.casts import cast


def _finished(values, x, method, dtype):
    if dtype is None:
        is_integer = x.dtype.kind in "iub"
        dtype = x.dtype if method == "nearest" or not is_integer else f"float{64 if x.itemsize >= 4 else 32}"
    if values.dtype == np.dtype(dtype):
        return values
    return cast(
        values, np.dtype(dtype).name, **({"rounding": "half_even"} if np.dtype(dtype).kind in "iu" else {})
    )


def _source(i, n, mode):
    """The element that stands for position `i`, or None for the constant."""
    if mode == "constant":
        return i if 0 <= i < n else None
    if mode == "edge":
        return min(max(i, 0), n - 1)
    forth = list(range(n))
    period = forth + {"wrap": [], "symmetric": forth[::-1], "reflect": forth[-2:0:-1]}[mode]
    return period[i % len(period)]


def _neighbours(c, method):
    """Positions, each with its weight."""
    if method == "nearest":
        return [(math.floor(c + Fraction(1, 2)), 1)]
    low = math.floor(c)
    return [(i, weight) for i, weight in ((low, 1 - (c - low)), (low + 1, c - low)) if weight]


def sample(
    x, coordinates, *, axis=0, batch_dims=0, method="linear", pad_mode="constant", pad_value=0, dtype=None
):
    coordinates, axis = np.asarray(coordinates).astype("float64"), axis % x.ndim
    depth, own = coordinates.shape[-1], coordinates.shape[batch_dims:-1]
    values = _finished(x, x, method, dtype) if method == "nearest" else x.astype("float64")
    result = np.empty(x.shape[:axis] + own + x.shape[axis + depth :], values.dtype)
    for outer, inner in itertools.product(np.ndindex(x.shape[:axis]), np.ndindex(own)):
        point = coordinates[outer[:batch_dims] + inner]
        if not (abs(point) <= (np.inf if pad_mode == "edge" else 2.0**62)).all():
            result[outer + inner] = pad_value
            continue
        terms = []
        for corner in itertools.product(*(_neighbours(Fraction(c), method) for c in point.clip(-1e30, 1e30))):
            at = tuple(_source(i, n, pad_mode) for (i, _), n in zip(corner, x.shape[axis:]))
            value = pad_value if None in at else values[outer + at]
            terms.append(value if method == "nearest" else value * float(math.prod(w for _, w in corner)))
        result[outer + inner] = sum(terms[1:], terms[0])
    return _finished(result, x, method, dtype)


def _weights(j, n, m, method, antialias):
    """Of each element in cell `j`."""
    scale = Fraction(n, m)
    centre = (j + Fraction(1, 2)) * scale - Fraction(1, 2)
    if method == "nearest" and max(n, m) <= 2**16:  # as torch rounds
        return [(min(int(np.float32(j + 0.5) * (np.float32(n) / np.float32(m))), n - 1), 1)]
    if method == "nearest":
        return _neighbours(centre, method)
    reach = max(scale, 1) if antialias or method == "area" else 1
    near = range(max(math.floor(centre - reach), 0), min(math.ceil(centre + reach) + 1, n))
    if method == "area":
        weights = [(i, min(i + 1, (j + 1) * scale) - max(i, j * scale)) for i in near]
    else:
        weights = [(i, 1 - abs(i - centre) / reach) for i in near]
    total = sum(weight for _, weight in weights if weight > 0)
    return [(i, weight / total) for i, weight in weights if weight > 0]


def resize(x, size, *, axes=None, method="linear", antialias=False, dtype=None):
    axes = range(-np.size(size), 0) if axes is None else np.ravel(axes).tolist()
    values = x if method == "nearest" else x.astype("float64")
    for axis, m in zip(axes, np.broadcast_to(size, len(axes)).tolist()):
        rows, cells = np.moveaxis(values, axis, 0), []
        for j in range(m):
            weights = _weights(j, len(rows), m, method, antialias)
            cells.append(
                rows[weights[0][0]] if method == "nearest" else sum(rows[i] * float(w) for i, w in weights)
            )
        values = np.moveaxis(np.asarray(cells, values.dtype), 0, axis)
    return _finished(values, x, method, dtype)
