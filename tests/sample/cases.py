"""Random calls of `sample` and `resize`."""

import ml_dtypes
import numpy as np

from tests import draw
from tests.calls import Call

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
DTYPES = ("uint8", "uint8", "float32", "float32", "int8", "uint16", "int32", "float16", "float64", "bool")
WILD = (np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**40, 2.0**63, -(2.0**63))


def _array(rng, shape):
    return draw.restride(rng, draw.values(rng, shape, draw.pick(rng, DTYPES), special=draw.chance(rng, 0.3)))


def _dtype(rng, x):
    return draw.pick(rng, (None, None, "float32", "uint8" if x.dtype.kind != "f" else "float64"))


def coordinates(rng, shape, sizes):
    """Eighths, so that blends of small integers are exact, and a few that are far off or no numbers."""
    points = rng.integers(-16, 8 * np.asarray(sizes) + 16, shape) / 8
    return np.where(rng.random(shape) < 0.03, rng.choice(WILD, shape), points)


def sampling(rng, method, pad_mode, points=((), (1,), (19,), (3, 7))):
    before, sizes = draw.sizes(rng, rng.integers(3), 2), draw.sizes(rng, draw.pick(rng, (1, 2, 2, 3)), 9)
    x = _array(rng, (*before, *sizes, *draw.pick(rng, ((), (), (2,), (3,), (3,), (4,), (17,)))))
    batch = int(rng.integers(len(before) + 1))
    where = coordinates(rng, (*before[:batch], *draw.pick(rng, points), len(sizes)), sizes)
    where = draw.restride(rng, where.astype(draw.pick(rng, ("float32", "float32", "float64"))))
    options = {"method": method, "pad_mode": pad_mode, "pad_value": draw.pick(rng, (0, 1))}
    return Call("sample", x, where, axis=len(before), batch_dims=batch, dtype=_dtype(rng, x), **options)


def resizing(rng, method, antialias=False, largest=40):
    count = draw.pick(rng, (1, 2, 2, 2, 3))
    before, after = draw.pick(rng, ((), (), (3,), (9,))), draw.pick(rng, ((), (), (3,), (4,), (17,)))
    lengths, size = (draw.sizes(rng, count, largest if count < 3 else 9) for _ in range(2))
    if draw.chance(rng, 0.2):
        lengths = tuple(cells * draw.pick(rng, (1, 2, 3)) for cells in size)
    x, axes = _array(rng, (*before, *lengths, *after)), tuple(range(len(before), len(before) + count))
    return Call("resize", x, size, axes=axes, method=method, antialias=antialias, dtype=_dtype(rng, x))


def tolerance(call):
    """A blend agrees within rounding, which at a tie can move an integer by one."""
    x, dtype = call.arrays[0], call.expected.dtype
    if call.options["method"] == "nearest":
        return {}
    if dtype.kind in "iu":
        return {"atol": int(call.name == "resize")}
    largest = np.abs(np.nan_to_num(x.astype("float64"), posinf=0, neginf=0)).max()
    step = float(np.finfo("float64" if dtype == "float64" else "float32").eps)
    return {"rtol": float(ml_dtypes.finfo(dtype).eps), "atol": 8 * step * largest}
