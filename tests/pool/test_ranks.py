"""Medians, quantiles and modes, against the oracle and other libraries."""

import functools
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import xops
from tests import draw, oracle
from tests.calls import described
from tests.draw import chance, pick
from tests.matrix import REAL
from tests.oracle import ranks

NAN, INF = np.nan, np.inf
on_the_cpu = pytest.mark.rows("numpy-kernel")
on_kernels = pytest.mark.rows("numpy-kernel", "cuda-host", "cupy-kernel")


def test_against_the_oracle(backend, seeds):
    for seed in seeds[::2]:
        rng = draw.generator(seed, "ranks")
        dtype, op = pick(rng, [name for name in REAL if backend.has(name)]), pick(rng, ("median", "mode"))
        shape = tuple(rng.integers(4, 11, rng.integers(1, 4)).tolist())
        x = draw.restride(rng, rng.choice(draw.values(rng, (9,), dtype, special=True), shape))
        axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
        options = {"axes": axes, "skipna": chance(rng), "dtype": dtype if chance(rng) else None}
        if chance(rng, 0.25):
            name, sizes = "adaptive_pool", rng.integers(1, 6, len(axes)).tolist()
        else:
            name, sizes = "pool", rng.integers(1, 5, len(axes)).tolist()
            options |= {"stride": pick(rng, (1, 2, None)), "padding": pick(rng, (0, "same"))}
            options |= {"ceil_mode": chance(rng)}
        with described(f"{seed}: {name}({dtype}{shape}, {op}, {sizes}, {options})"):
            expected = getattr(oracle, name)(x, op, sizes, **options)
            result = getattr(xops, name)(backend.asarray(x), op, sizes, **options)
            backend.check(result, expected, atol=2048 * (x.itemsize == 8 and expected.dtype != dtype))


@pytest.mark.parametrize(("window", "q"), [((2, 3), 0.3), ((9, 8), 0.85), ((12, 12), 1)])
def test_a_quantile_is_that_of_numpy(backend, window, q):
    x = draw.generator(0).standard_normal((14, 17)).astype("float32")
    expected = np.quantile(sliding_window_view(x, window).astype("float64"), q, axis=(2, 3))
    result = xops.pool(backend.asarray(x), "quantile", window, stride=1, q=q)
    backend.check(result, expected.astype("float32"), atol=1e-6)


def test_special_values(backend):
    big = np.finfo("float32").max
    x = np.array([big, big / 2, -big, big, -INF, 1, 1, INF, INF, INF, -INF, INF, NAN, 1], "float32")
    expected = np.array([big * 0.75, 0, -INF, INF, INF, NAN, NAN], "float32")
    backend.check(xops.pool(backend.asarray(x), "median", 2), expected)
    zeros = np.array([-1, -0.0, 0.0, 5, 2, 2, NAN, 2], "float32")
    backend.check(xops.pool(backend.asarray(zeros), "mode", 4), np.array([0, NAN], "float32"))


@pytest.mark.parametrize(("dtype", "q"), [("int64", 0.25), ("uint64", 0.25), ("uint64", 0.5)])
def test_an_integer_result_is_exact(backend, dtype, q):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(high - 3, high), (high - 2, high), (low + 1, low + 3), (low, low + 1), (high - 7, high - 1)]
    result = xops.pool(backend.asarray(pairs, dtype), "quantile", (2,), q=q, dtype=dtype)
    backend.check(result, np.array([[round(ranks.quantile(pair, q))] for pair in pairs], dtype))


@pytest.mark.parametrize("size", [4, 200])
def test_the_greatest_value_is_told_from_one_that_is_not_valid(backend, size):
    x = np.array([[255, 255, 1] + [9] * (size - 3), [255, 1, 1] + [9] * (size - 3), [9] * size], "uint8")
    result = xops.pool(backend.asarray(x), "mode", (size,), nodata=9)
    backend.check(result, np.array([[255], [1], [9]], "uint8"))


@pytest.mark.parametrize(
    ("size", "is_disk", "mode", "theirs"),
    [
        (3, False, "edge", "nearest"),
        (5, True, "reflect", "mirror"),
        (13, False, "symmetric", "reflect"),
        (15, True, "wrap", "wrap"),
    ],
)
def test_a_filter_is_that_of_scipy(backend, size, mode, theirs, is_disk):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, (i, j) = draw.values(draw.generator(size), (15, 19, 3), "uint8"), np.indices((size, size)) - size // 2
    footprint = i * i + j * j <= (size // 2) ** 2 * (1 if is_disk else 2)
    options = {"axes": (0, 1), "stride": 1, "padding": "same", "pad_mode": mode, "dtype": "uint8"}
    result = xops.pool(backend.asarray(x), "median", footprint=footprint, **options)
    backend.check(result, ndimage.median_filter(x, footprint=footprint[..., None], mode=theirs))


@on_the_cpu
@pytest.mark.parametrize("window", [10, 300, 5000, 40_000])
def test_a_rolling_median_is_that_of_pandas(backend, window):
    pandas, rng = pytest.importorskip("pandas"), draw.generator(window)
    x = rng.standard_normal(8 * window).cumsum()
    x[rng.random(x.size) < 0.1] = x[3 * window : 4 * window + 2] = NAN
    result = xops.pool(x, "median", window, stride=1, padding=[(window - 1, 0)], skipna=True, min_count=3)
    backend.check(result, pandas.Series(x).rolling(window, min_periods=3).median().to_numpy())


@pytest.mark.parametrize("mode", [None, "reflect"])
def test_long_windows_along_an_inner_axis(backend, mode):
    rng = draw.generator(3)
    x, valid = rng.integers(-9, 9, (2, 150, 3)).astype("float32"), rng.random((2, 150, 3)) < 0.8
    x[0, 5, 0], x[1, :120, 1] = NAN, INF
    options = {"axes": 1, "stride": 1, "padding": [(60, 39)], "pad_mode": mode}
    result = xops.pool(backend.asarray(x), "median", 100, where=backend.asarray(valid), **options)
    x, valid = (np.pad(y, [(0, 0), (60, 39), (0, 0)], mode or "constant") for y in (x, valid))
    windows = zip(*(sliding_window_view(y, 100, axis=1).reshape(-1, 100) for y in (x, valid)))
    backend.check(result, np.reshape([np.median(window[kept]) for window, kept in windows], (2, 150, 3)))


@pytest.mark.parametrize(("op", "expected"), [("median", [0.5, 2, 3]), ("mode", [0, 0, 2])])
@pytest.mark.rows("numpy")
def test_padding_takes_no_memory(backend, op, expected):
    result = xops.pool(np.arange(5.0), op, 2**39, stride=2**38, padding=[(2**39 - 2, 2**39 - 2)])
    backend.check(result, np.array(expected, "float64"))


@on_the_cpu
@pytest.mark.parametrize(("dtype", "size"), [("float32", 3), ("uint8", 15), ("float32", 15)])
def test_new_sizes_share_a_tape_and_a_kernel(backend, only_general_kernels, dtype, size):
    def filtered(shape):
        return xops.pool(np.ones(shape, dtype), "median", (size, size), stride=1, padding="same")

    filtered((50, 60)), filtered((70, 90))
    with mock.patch("xops_backends.cpu.launch.schedule", side_effect=AssertionError("it was planned again")):
        for shape in (41, 303), (500, 77), (64, 64):
            assert (filtered(shape) == 1).all()


@pytest.mark.rows("jax-portable")
@pytest.mark.parametrize(("op", "size"), [("mode", 3), ("median", 4), ("median", 100)])
def test_under_jit_with_no_wide_dtypes(backend, op, size):
    jax, x = pytest.importorskip("jax"), draw.values(draw.generator(4), (150,), "float32")
    pooled = functools.partial(xops.pool, op=op, window=size, stride=1, padding="same", skipna=True)
    with jax.enable_x64(False):
        np.testing.assert_array_equal(jax.jit(pooled)(x), pooled(x))


@on_kernels
def test_work_before_and_after_joins_the_kernel(backend):
    @xops.fuse
    def despeckled(x):
        return xops.pool(x * 2 + 1, "median", (3, 3), stride=1, padding=1, pad_mode="reflect") - x

    x = draw.values(draw.generator(1), (9, 40), "float32")
    expected = np.median(sliding_window_view(np.pad(x * 2 + 1, 1, "reflect"), (3, 3)), axis=(2, 3)) - x
    backend.check(despeckled(backend.asarray(x)), expected)
    assert (
        "kernel 0: ranks" in (text := xops.explain(despeckled, backend.asarray(x))) and "kernel 1" not in text
    )


@pytest.mark.rows("dask-portable", "dask-kernel")
@pytest.mark.parametrize("mode", [None, "edge", "reflect", "symmetric", "wrap"])
def test_any_chunks_give_the_same_values(backend, mode):
    import dask.array as da

    x = draw.values(draw.generator(2), (11, 9), "int16")
    options = {"stride": (1, 2), "padding": [(13, 12) if mode else (3, 1), (1, 2)], "pad_mode": mode}
    with xops.route("portable"):
        expected, cells = xops.pool(x, "median", (4, 3), **options), xops.adaptive_pool(x, "mode", (4, 2))
    chunked = da.from_array(x, ((1, 6, 3, 1), (5, 4)))
    backend.check(xops.pool(chunked, "median", (4, 3), **options), expected)
    backend.check(xops.broadcast(lambda x: xops.adaptive_pool(x, "mode", (4, 2))[1:3], chunked), cells[1:3])


@pytest.mark.no_kernel
@pytest.mark.rows("torch", "jax-portable")
def test_the_gradient_goes_to_the_selected_elements(backend):
    x = backend.asarray([4, 1, 3, 2, 7, NAN, 5, 9, 6, 6, 6, 8, NAN, NAN, NAN, NAN], "float32")

    def loss(x):
        return xops.pool(x, "quantile", 4, q=0.25, skipna=True, fill_value=0).sum()

    if backend.name == "jax":
        gradient = pytest.importorskip("jax").grad(loss)(x)
    else:
        with xops.route("auto" if backend.route == "kernel" else "portable"):
            loss(x.requires_grad_()).backward()
        gradient = x.grad
    backend.check(gradient, np.array([0, 0.25, 0, 0.75, 0.5, 0, 0.5, 0, 1, 0, 0, 0, 0, 0, 0, 0], "float32"))
