"""Ways to fill a workload's arrays, other than with noise. See `workload.Array`."""

import numpy as np

_SCRAMBLE = 2_654_435_761  # odd, so that multiplying modulo a power of two keeps labels distinct


def indices(rng, shape, dtype, bounds):
    """Valid indices. With several bounds, the last axis holds one coordinate for each."""
    return rng.integers(0, bounds, shape, dtype)


def bag_starts(rng, shape, dtype, bounds):
    """Offsets that cut `bounds[0]` entries into bags of random lengths, none empty."""
    cuts = 1 + rng.choice(bounds[0] - 1, shape[0] - 1, replace=False)
    return np.sort(np.append(cuts, 0)).astype(dtype)


def argmax_positions(rng, shape, dtype, bounds):
    """What a 2x2 argmax pool over the last two axes might have returned."""
    height, width = shape[-2:]
    rows = 2 * np.arange(height)[:, None] + rng.integers(0, 2, shape)
    columns = 2 * np.arange(width) + rng.integers(0, 2, shape)
    return (rows * 2 * width + columns).astype(dtype)


def scales(rng, shape, dtype, bounds):
    """Scales that float16 holds exactly, because torch keeps those of 4-bit tables so."""
    return rng.uniform(0.02, 0.05, shape).astype(np.float16).astype(dtype)


def percentages(rng, shape, dtype, bounds):
    """Values in the range of every dtype."""
    return (100 * rng.random(shape, np.float32)).astype(dtype)


def labels(rng, shape, dtype, bounds):
    """Distinct labels in no order: scattered integers, or a list of strings."""
    return _labels(rng.permutation(shape[0]), dtype)


def queries(rng, shape, dtype, bounds):
    """Look-ups among `bounds[0]` labels, of which one in ten misses."""
    return _labels(rng.integers(0, bounds[0] * 10 // 9 + 1, shape), dtype)


def _labels(numbers, dtype):
    scattered = numbers * _SCRAMBLE % 2**36
    return scattered if dtype.kind == "i" else [f"user{number}" for number in scattered.tolist()]
