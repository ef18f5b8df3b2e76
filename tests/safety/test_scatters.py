"""No index or segment id makes a scatter touch a byte outside its arrays, even if it changes meanwhile."""

import contextlib
import itertools

import numpy as np

import xops
from tests import draw
from tests.calls import described
from tests.matrix import GAP_BYTE, assert_same
from tests.rules.ops import unchanged
from tests.safety import guards
from tests.safety.large_cases import strides_for
from tests.safety.processes import isolated, posix_only
from tests.safety.scenarios import in_background

pytestmark = posix_only

# The shape of x, its axis and the number of indices: rows, elements, private copies, and few places of many.
SIZES = [
    ((700, 39), 0, 3001),
    ((90, 150), 0, 901),
    ((9, 5000), 1, 4001),
    ((37,), 0, 270_001),
    ((9000, 3), 0, 50),
]


def wild(rng, count, size, dtype):
    """Indices of which a third are far out of range."""
    extremes = [size, -size - 1, *draw.edge_values(dtype)]
    values = np.array(extremes, object if "int" in dtype else dtype)[rng.integers(0, len(extremes), count)]
    values = np.array([abs(value) for value in values], dtype) if dtype == "uint64" else values.astype(dtype)
    return np.where(rng.random(count) < 0.3, values, rng.integers(0, size, count).astype(dtype))


def between_guard_pages(seed):
    allocations, rng = guards.Allocations(), draw.generator(seed, "scatters")
    for number, (shape, axis, count) in enumerate(SIZES * 2):
        allocations.at_end = at_end = number >= len(SIZES)
        xops.set_num_threads(draw.pick(rng, (1, 2, 5)))
        dtype = draw.pick(rng, ("float32", "float16", "int8", "float64"))
        x, op = draw.values(rng, shape, dtype), draw.pick(rng, ("sum", "sum", "max", "set"))
        indices = wild(rng, count, shape[axis], draw.pick(rng, ("int64", "uint64", "float32")))
        updates = draw.restride(rng, draw.values(rng, (*shape[:axis], count, *shape[axis + 1 :]), dtype))

        def results(place, out, op=op, axis=axis, indices=indices, updates=updates):
            rows, ids = place(updates.swapaxes(0, axis)), place(indices)
            bags = xops.gather_reduce(rows, None, "max", segments=ids, size=out.shape[axis], mode="fill")
            return bags, xops.scatter(out, ids, place(updates), op, axis=axis, mode="drop", out=out)

        memory, out = guards.guarded_like(shape, x.dtype, strides_for(rng, shape, x.itemsize), at_end)
        out[...] = x
        with xops.route("portable"):
            expected = results(unchanged, x)
        with described((shape, dtype, op, indices.dtype)), xops.route("kernel"):
            for pair in zip(results(lambda x, end=at_end: guards.guarded_input(x, end), out), expected):
                assert_same(*pair)
        out.view(f"S{out.itemsize}")[...] = bytes([GAP_BYTE]) * out.itemsize
        assert (memory.pages == GAP_BYTE).all(), "a byte beside out was written"


def test_wild_indices_between_guard_pages(seeds):
    for seed in seeds[::16]:
        isolated(between_guard_pages, seed)


def while_indices_change(seed):
    allocations, rng, rows, count = guards.Allocations(), draw.generator(seed, "races"), 50_000, 6000
    allocations.at_end = at_end = draw.chance(rng)
    versions = [rng.integers(0, rows, count), wild(rng, count, rows, "int64"), rng.integers(0, rows, count)]
    _, indices = guards.guarded_like((count,), np.dtype("int64"), (8,), at_end)
    _, halves = guards.guarded_like((rows, 2), np.dtype("float16"), (4, 2), at_end)
    table, halves[...] = guards.guarded_input(np.ones((rows, 33), "float32"), at_end), 1
    calls = [
        lambda: xops.scatter(table, indices, 1, "max"),
        lambda: xops.scatter(table[:, 0], indices, 1, "max"),
        lambda: xops.scatter(halves, indices, 1, "prod", mode="drop", out=halves),
        lambda: xops.gather_reduce(
            table, indices, "max", segments=indices, size=rows, mode="fill", fill_value=1
        ),
    ]
    with in_background(lambda: [np.copyto(indices, values) for values in versions]):
        for call, route in itertools.product(calls * 5, ("kernel", "kernel", "portable")):
            with contextlib.suppress(IndexError), xops.route(route):
                assert (call() == 1).all()


def test_indices_that_change_during_a_call(seeds):
    for seed in seeds[::16]:
        isolated(while_indices_change, seed)
