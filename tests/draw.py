"""Seeded test data: values, edge values and memory layouts."""

import ml_dtypes
import numpy as np

from tests.matrix import COMPLEX, FLOATS, lay_out

# One element, and one or three more than a multiple of every vector width.
LENGTHS = (1, 17, 67)


def generator(seed, *topic):
    """A generator for one round, which differs between the parameters of a test."""
    return np.random.default_rng([seed, *repr(topic).encode()])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def chance(rng, probability=0.5):
    return bool(rng.random() < probability)


def sizes(rng, rank, largest=4):
    return tuple(rng.integers(1, largest + 1, rank).tolist())


def values(rng, shape, dtype, *, special=False):
    """Integers over their whole range, or floats in quarters, whose sums are exact in any order.

    `special` puts NaN and infinities among the floats.
    """
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in COMPLEX:
        return np.asarray(values(rng, shape, "float32") + 1j * values(rng, shape, "float32"), dtype)
    if dtype not in FLOATS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    cells = np.asarray(rng.integers(-32, 33, shape) / 4)
    if special:
        # 8-bit floats saturate, so the contract leaves open whether a selected infinity survives.
        rare = [np.nan] if np.dtype(dtype).itemsize == 1 else [np.nan, np.nan, np.inf, -np.inf]
        cells = np.where(rng.random(shape) < 0.08, rng.choice(rare, shape), cells)
    return cells.astype(dtype)


def any_bits(rng, count, dtype):
    return rng.integers(0, 256, count * np.dtype(dtype).itemsize, "uint8").view(dtype)


def every_value(dtype):
    """All the bit patterns of an 8- or 16-bit dtype."""
    if dtype == "bool":
        return np.array([False, True])
    bits = 8 * np.dtype(dtype).itemsize
    return np.arange(2**bits).astype(f"uint{bits}").view(dtype)


def edge_values(dtype):
    """A few values of `dtype` at which arithmetic goes wrong."""
    if dtype == "bool":
        return every_value(dtype)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        ends = [float(end) for end in (info.smallest_subnormal, info.smallest_normal, info.max)]
        magnitudes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100.25, *ends, np.inf])
        return np.array([*magnitudes, *-magnitudes, np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    edges = [
        info.min,
        info.min + 1,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        3,
        7,
        info.bits - 1,
        info.bits,
        info.max - 1,
        info.max,
    ]
    return np.array(sorted({edge for edge in edges if edge >= info.min}), dtype)


def restride(rng, array):
    """The same values, half the time with their axes permuted in memory, spaced out or reversed."""
    if chance(rng):
        return array
    strides, stride = [0] * array.ndim, array.itemsize
    for axis in rng.permutation(array.ndim):
        stride *= pick(rng, (1, 1, 1, 2))
        strides[axis] = stride * pick(rng, (1, 1, 1, -1))
        stride *= array.shape[axis] + pick(rng, (0, 0, 1))
    return lay_out(array, strides)[1]
