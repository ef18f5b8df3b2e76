"""Indices and offsets that another thread changes during a call. It patches xops, so run it `isolated`."""

import contextlib

import numpy as np

import xops
from tests import draw
from tests.safety import guards
from tests.safety.scenarios import in_background

ROWS, COUNT = 50, 30_000
PAD_MODES = {"raise": "reflect", "clip": "edge", "wrap": "wrap", "fill": "constant"}


def fused(table, indices):
    return xops.cast(xops.gather(table, indices, mode="clip"), "float64") + 0


def calls_on(table, mode):
    """Each takes the changing array, and can give only zeros, values of the table, and the max of nothing."""
    steady, positions = np.arange(COUNT) % ROWS, np.full(COUNT, table.flat[0])
    return [
        lambda i: xops.gather(table, i, mode=mode),
        lambda i: xops.gather_elements(table, i.reshape(-1, 1), mode=mode),
        lambda i: xops.gather_nd(table, i.reshape(-1, 2), mode=mode),
        lambda i: xops.gather_reduce(table, i.reshape(-1, 6), "max", mode=mode, padding_index=3),
        lambda i: xops.gather_reduce(table, steady, "max", offsets=i),
        lambda i: xops.unpool(positions, i, (ROWS,), axes=0),
        lambda i: xops.sample(table, i.reshape(-1, 1), pad_mode=PAD_MODES[mode]),
        lambda i: xops.sample(table, i.reshape(-1, 2), method="nearest", pad_mode=PAD_MODES[mode]),
        lambda i: xops.peek(table, {0: i}),
        lambda i: xops.broadcast(fused, table, i),
    ]


def race(seed, allocations=None):
    rng, allocations = draw.generator(seed, "races"), allocations or guards.Allocations()
    allocations.at_end, dtype = draw.chance(rng), np.dtype(draw.pick(rng, ("int64", "int32", "uint64")))
    shape = (ROWS, draw.pick(rng, (1, 3, 16, 37)))
    table = guards.guarded_input(rng.integers(1, 60, shape).astype("float32"), allocations.at_end)
    valid, limits = (np.arange(COUNT) * ROWS // COUNT).astype(dtype), np.iinfo(dtype)
    wild = rng.choice(np.array([limits.min, limits.max, limits.max // 2, ROWS, COUNT + 1], dtype), COUNT)
    _, indices = guards.guarded_like(valid.shape, dtype, valid.strides, allocations.at_end)
    indices[:] = valid

    def flip():  # NumPy lets go of the GIL for copies of this size
        for values in (wild, valid, valid):
            np.copyto(indices, values)

    results = 0
    with in_background(flip):
        for call in calls_on(table, draw.pick(rng, ("raise", "clip", "wrap", "fill"))):
            for route in ("portable", *["kernel"] * 5):
                with contextlib.suppress(IndexError, ValueError), xops.route(route):
                    assert np.isin(np.unique(call(indices)), [0, -np.inf, *table.flat]).all()
                    results += 1
    assert results
