"""Random medians, quantiles and modes, large enough to reach each method of the CPU and several tiles."""

import math

import numpy as np

import xops
from tests import draw
from tests.draw import chance, pick
from tests.safety.large_cases import Case, laid_out, spread

DTYPES = ("uint8", "uint8", "uint8", "int8", "uint16", "int32", "uint64", "float32", "float32", "float64")
RARE = ("bool", "int16", "uint32", "int64", "float16", "bfloat16")
MODES = ("edge", "edge", "reflect", "symmetric", "wrap", "constant")
_MOST_TAPS = 1_000_000  # in all windows, which the portable route sorts


def values(rng, shape, dtype):
    """Either many values or a few, which include the ends of the dtype."""
    if chance(rng, 0.4):
        return rng.choice(rng.choice(draw.edge_values(dtype), 4), shape)
    if "float" not in dtype:
        return draw.values(rng, shape, dtype)
    x = (rng.standard_normal(shape) * 100).astype(dtype)
    x[rng.random(shape) < pick(rng, (0, 0.0005, 0.05))] = np.nan
    return x


def _geometry(rng, window):
    is_block = chance(rng, 0.25)
    stride = [size if is_block else pick(rng, (1, 1, 1, 1, 1, 1, 2, 3)) for size in window]
    dilation = [pick(rng, (1,) * 9 + (2,)) for _ in window]
    options = {"stride": stride, "dilation": dilation, "ceil_mode": chance(rng, 0.2)}
    if chance(rng, 0.6):
        options["padding"] = [tuple(rng.integers(0, min(size, 30), 2).tolist()) for size in window]
        if chance(rng):
            options["pad_mode"] = pick(rng, MODES)
            if chance(rng, 0.2):  # so that some windows, and maybe tiles, hold padding alone
                options["padding"][-1] = tuple(rng.integers(0, 100, 2).tolist())
    if chance(rng, 0.2):
        footprint = rng.random(window) < 0.7
        footprint.flat[rng.integers(footprint.size)] = True
        return options | {"footprint": footprint.tolist()}
    return options | {"window": window}


def ranks(rng):
    count = pick(rng, (1, 1, 2, 2, 2, 2, 3))
    longest = {1: pick(rng, (12, 100, 5000)), 2: pick(rng, (3, 7, 22, 22)), 3: pick(rng, (3, 7))}[count]
    window = [int(rng.integers(longest // 2, longest + 1)) for _ in range(count)]
    options = _geometry(rng, window)
    others = pick(rng, ([], [], [], [2], [3], [3], [5], [70], [2, 3]))
    results = max(min(_MOST_TAPS // math.prod(window), 30_000) // math.prod(others), 1)
    shares = rng.dirichlet(np.ones(count))
    shape = [
        (size - 1) * dilation + 1 + (spread(rng, results**share / 2, results**share) or 1) * stride - 1
        for size, share, stride, dilation in zip(window, shares, options["stride"], options["dilation"])
    ]
    before = int(rng.integers(0, len(others) + 1))
    shape, axes = (*others[:before], *shape, *others[before:]), tuple(range(before, before + count))
    dtype = pick(rng, RARE if chance(rng, 0.1) else DTYPES)
    x, op = values(rng, shape, dtype), pick(rng, ("median", "median", "quantile", "mode"))

    shared = {"axes": axes, "skipna": chance(rng), "dtype": dtype if chance(rng, 0.3) else None}
    if op == "quantile":
        shared["q"] = pick(rng, (0, 0.1, 0.25, 0.9, 1))
    if chance(rng, 0.3):
        shared["where"] = laid_out(rng, rng.random(shape) < pick(rng, (0.05, 0.5, 0.99)))
    if chance(rng, 0.12):
        size = [spread(rng, 1, min(shape[axis], 40)) for axis in axes]
        return Case(xops.adaptive_pool, laid_out(rng, x), op, size, **shared)
    return Case(xops.pool, laid_out(rng, x), op, **options, **shared)
