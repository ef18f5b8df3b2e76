"""Sums, means and norms are right wherever the true result is finite, and a constant is its own mean."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described
from xops_backends import counters

FLOATS = ("bfloat16", "float32", "float64")


def largest(dtype):
    return float(ml_dtypes.finfo(dtype).max)


def each_way_to_reduce(op, x):
    """The op over all four elements of 1-D `x`, as each function that has it."""
    return {
        "pool": xops.pool(x, op, 4),
        "sliding": xops.pool(x, op, 7, stride=1, padding=3)[3:4],
        "skipna": xops.pool(x, op, 4, skipna=True),
        "adaptive": xops.adaptive_pool(x, op, 1),
        "bags": xops.gather_reduce(x, [[0, 1, 2, 3]], op),
        "ragged": xops.gather_reduce(x, [0, 1, 9, 2, 3], op, offsets=[0], padding_index=9),
        "fused": xops.broadcast(lambda x: np.broadcast_to(xops.pool(x, op, 4), (2,)), x)[1:],
    }


@pytest.mark.parametrize("op", ["sum", "mean", "lp"])
@pytest.mark.rows("numpy-kernel")
def test_a_block_of_a_long_fold_overflows(backend, op):
    x = np.zeros(400_000, "float64")
    x[:32], x[32:64] = 1.5e308, -1.5e308 * (op == "sum")
    x[-1] = 3.0
    if op == "lp":
        x[:32] /= 8
    expected = {"sum": 3.0, "mean": 1.5e308 / 12_500, "lp": 1.5e308 / 8 * 32**0.5}[op]
    backend.check(xops.adaptive_pool(x, op, 1), np.asarray([expected]), rtol=1e-12)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "signs", "expected"),
    [
        ("mean", (-1, -1, -1, -1), -1),
        ("mean", (1, 1, -1, -1), 0),
        ("mean", (1, -1, 1, 1), 0.5),
        ("sum", (1, 1, -1, -1), 0),
        ("sum", (1, 1, -1, 0), 1),
        ("sum", (1, 1, 1, -1), math.inf),
        ("mean", (-1, -1, -1, math.inf), math.inf),
    ],
)
def test_sums_that_overflow_on_the_way(backend, dtype, op, signs, expected):
    x = backend.asarray(np.array(signs) * largest(dtype), dtype)
    for name, result in each_way_to_reduce(op, x).items():
        with described(name):
            backend.check(result, np.array([expected * largest(dtype)], dtype))


def test_a_weighted_sum_whose_products_overflow(backend):
    table, weights = backend.asarray([3e38, 2e38], "float32"), backend.asarray([[4, -5]], "float32")
    backend.check(xops.gather_reduce(table, [[0, 1]], "sum", weights=weights), np.float32([2e38]), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_raster_with_no_data_cells(backend, dtype):
    x = draw.values(draw.generator(0), (301, 403), dtype)
    x[200:, 300:], x[5, 5] = -largest(dtype), np.nan
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("float64") / 16, (3, 3))
    expected = (windows.sum((2, 3)) / 9 * 16).astype(dtype)
    expected[200:, 300:] = -largest(dtype)
    out = backend.asarray(np.zeros_like(expected)) if backend.name != "jax" else None
    result = xops.pool(backend.asarray(x), "mean", (3, 3), stride=1, out=out)
    backend.check(result, expected, rtol=4 * np.finfo(dtype).eps * (expected != -largest(dtype)))


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize(("op", "dtype"), [("mean", "float32"), ("sum", "float64"), ("lp", "float64")])
def test_missing_data_and_zeros_take_no_second_pass(backend, op, dtype):
    x = np.ones((40, 50), dtype)
    x[3, 3], x[20, 20], x[30:] = np.nan, np.inf, 0
    launches = counters.launches
    xops.pool(x, op, (3, 3), stride=1)
    assert counters.launches == launches + 1


def draw_constant_case(rng, dtype):
    rank = int(rng.integers(1, 4))
    window = tuple(draw.pick(rng, (1, 2, 3, 4, 5, 7, 9, 15, 40)[: (9, 8, 5)[rank - 1]]) for _ in range(rank))
    shape = tuple(size + int(rng.integers(0, 12)) for size in window)
    options = {
        "axes": tuple(range(rank)),
        "stride": draw.pick(rng, (None, 1, 2)),
        "padding": draw.pick(rng, (0, "same", tuple(size - 1 for size in window))),
        "ceil_mode": draw.chance(rng),
        "skipna": draw.chance(rng, 0.2),
    }
    channels = rng.uniform(-1, 1, draw.pick(rng, (1, 3, 40))) * 10.0 ** rng.integers(-9, 9)
    x = np.broadcast_to(channels.astype(dtype), (*shape, len(channels))).copy()
    return (np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1) if draw.chance(rng) else x), window, options


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_is_its_own_mean(backend, seeds, dtype):
    for seed in seeds[:: 4 if backend.is_slow else 1]:
        rng = draw.generator(seed, dtype)
        x, window, options = draw_constant_case(rng, dtype)
        array, rows = backend.asarray(x), backend.asarray(x.reshape(-1, x.shape[-1]))
        indices = rng.integers(0, rows.shape[0], (3, rng.integers(1, 90)))
        with described((seed, x.shape, window, options, indices.shape)):
            for result in (
                xops.pool(array, "mean", window, **options),
                xops.adaptive_pool(array, "mean", draw.sizes(rng, len(window)), axes=options["axes"]),
                xops.gather_reduce(rows, indices.tolist(), "mean"),
                xops.gather_reduce(rows, indices.ravel().tolist(), "mean", offsets=[0, 1]),
            ):
                backend.check(result, np.broadcast_to(x[(0,) * len(window)], result.shape))


@pytest.mark.parametrize("skipna", [False, True])
def test_a_constant_region_is_its_own_mean(backend, skipna):
    x = np.full((30, 40), -9999.9, "float32")
    x[:10], x[15::3, ::4] = 1, np.nan if skipna else x[0, 0]
    result = xops.pool(backend.asarray(x), "mean", (9, 9), stride=1, skipna=skipna)
    backend.check(result[10:, :], np.full((12, 32), -9999.9, "float32"))


def test_equal_ends_do_not_hide_the_middle(backend):
    x = np.float32([1, 1 + 3 * 2.0**-18, 1, 1, np.inf, 1, 5, 5, 5])
    expected = np.float32([1 + 2.0**-18, np.inf, 5])
    backend.check(xops.pool(backend.asarray(x), "mean", 3), expected)


def test_padding_that_counts_is_not_taken_for_rounding(backend):
    x = backend.asarray(np.full(5, 0.75, "float64"))
    result = xops.pool(x, "mean", 3, stride=1, padding=1, count_include_pad=True)
    backend.check(result, np.array([0.5, 0.75, 0.75, 0.75, 0.5]))


def test_the_mean_of_a_large_block_does_not_drift(backend):
    x = (290 + draw.generator(0).integers(0, 3, (2000, 1000)) * 0.05).astype("float32")
    expected = x.astype("float64").reshape(2, 1000, 2, 500).mean((1, 3)).astype("float32")
    backend.check(xops.pool(backend.asarray(x), "mean", (1000, 500)), expected, rtol=1.2e-7)


def exact_norm(values, p):
    top = max(map(abs, values))
    return top * sum(float(Fraction(abs(x)) / Fraction(top)) ** p for x in values) ** (1 / p) if top else 0.0


@pytest.mark.parametrize(
    ("dtype", "p", "size"),
    [
        ("float32", 200, 200),
        ("float32", 200, 1e-3),
        ("float32", 12.5, 1e30),
        ("float32", 2, 1e-30),
        ("float16", 100, 9000),
        ("int32", 40, 2**28),
        ("float64", 2, 1e-200),
        ("float64", 2, 1e200),
        ("float64", 3, 1e-150),
        ("float64", 1e6, 3),
    ],
)
@pytest.mark.parametrize("skipna", [False, True])
def test_norms_whose_powers_leave_the_range(backend, dtype, p, size, skipna):
    x = (np.array([1, 1, 0, 0, 0, 0, -1, 0.5, 1, 0.25, 0, 0]) * size).astype(dtype)
    expected = [exact_norm(x[start : start + 3].tolist(), p) for start in range(0, 12, 3)]
    result_dtype = "float64" if dtype == "int32" else dtype
    result = xops.pool(backend.asarray(x), "lp", 3, p=p, skipna=skipna)
    backend.check(result, np.array(expected, result_dtype), rtol=8 * np.finfo(result_dtype).eps)


def test_a_norm_keeps_nan_and_infinity_in_their_windows(backend):
    x = backend.asarray([1e200, 1e200, np.nan, 1, np.inf, np.inf, np.nan, np.nan])
    root = 2**0.5 * 1e200
    backend.check(xops.pool(x, "lp", 2), [root, np.nan, np.inf, np.nan], rtol=1e-15)
    backend.check(xops.pool(x, "lp", 2, skipna=True), [root, 1, np.inf, np.nan], rtol=1e-15)
