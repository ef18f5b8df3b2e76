"""Scatters, message passing over unsorted edges, and a training step on a sparse embedding."""

import numpy as np

from benchmarks.draws import bag_starts, indices
from benchmarks.workload import Array, Workload


def words(rng, shape, dtype, bounds):
    """Ids whose frequencies follow Zipf's law, as those of words and products do."""
    ranks = np.exp(rng.uniform(0, np.log(bounds[0]), shape)).astype(dtype) - 1
    return rng.permutation(bounds[0])[ranks]


def quarters(rng, shape, dtype, bounds):
    """Their sums are exact in any order."""
    return (rng.integers(-8, 9, shape, np.int8) / np.float32(4)).astype(dtype)


def _scatter(name, method, x, places, updates, dims, **params):
    arrays = Array(x, draw=quarters), Array(places, "int64", indices, "N"), Array(updates, draw=quarters)
    return Workload(name, method, arrays, dims, params)


def jobs():
    rows = {"N": 20_000, "E": 100_000, "d": 64}
    for op in ("sum", "max", "set"):
        yield _scatter(f"scatter rows, {op}", "scatter", "N d", "E", "E d", rows, op=op)
    yield _scatter(
        "scatter points, sum", "scatter", "N 3", "E", "E 3", {"N": 100_000, "E": 1_000_000}, op="sum"
    )
    for name, places in [("bins", 1000), ("numbers", 1_000_000)]:
        yield _scatter(
            f"scatter {name}, sum", "scatter", "N", "E", "E", {"N": places, "E": 2_000_000}, op="sum"
        )
    dims = {"B": 512, "N": 2000, "E": 2000}
    yield _scatter("scatter elements, sum", "scatter_elements", "B N", "B E", "B E", dims)
    dims = {"N": 500_000, "E": 10_000, "d": 64}
    yield _scatter("scatter rows in place, set", "scatter", "N d", "E", "E d", dims, op="set", in_place=True)
    edge = Array("E", "int64", indices, "N")
    for op, width in [("sum", 64), ("mean", 16), ("max", 64)]:
        arrays, dims = (Array("N d", draw=quarters), edge, edge), {"N": 50_000, "E": 500_000, "d": width}
        yield Workload(f"message passing, {op}", "messages", arrays, dims, {"op": op})
    for optimizer in ("SGD", "SparseAdam"):
        for name, draw in [("uniform", indices), ("Zipf", words)]:
            bags = Array("E", "int64", draw, "N"), Array("B", "int64", bag_starts, "E")
            arrays = Array("N d", draw=quarters), *bags, Array("B d", draw=quarters)
            dims, params = {"N": 200_000, "E": 40_000, "B": 2000, "d": 64}, {"optimizer": optimizer}
            name = f"sparse embedding step, {optimizer}, {name} ids"
            yield Workload(name, "embedding_step", arrays, dims, params, reference="torch")
