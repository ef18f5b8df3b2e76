"""Pools of images, rasters and series: against SciPy, pandas and scikit-image, and in known cases."""

import math
import tracemalloc

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused
from xops._runtime import dispatch
from xops_backends.cpu import launch

IMAGE = draw.generator(0, "image").integers(0, 256, (61, 70)).astype("uint8")
DISK = (np.hypot(*np.ogrid[-7:8, -7:8]) <= 7).tolist()
SAME = {"stride": 1, "padding": "same"}
SCIPY_MODES = {"edge": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap"}
on_numpy = pytest.mark.rows("numpy")


@pytest.mark.rows("numpy", "cuda-host", "cupy-kernel")
@pytest.mark.parametrize(("mode", "size"), [*zip(SCIPY_MODES, (3, 51, 9, 15))])
def test_weights_are_scipys_correlation(backend, mode, size):
    ndimage, x = pytest.importorskip("scipy.ndimage"), IMAGE.astype("float32")
    line = np.exp(-(np.linspace(-2, 2, size) ** 2))
    weights = np.outer(line, line) if mode == "wrap" else draw.generator(size).random((size, size))
    result = xops.pool(backend.asarray(x), "sum", weights=weights, pad_mode=mode, **SAME)
    backend.check(result, ndimage.correlate(x, weights, mode=SCIPY_MODES[mode]), rtol=5e-6)


def test_a_disk_is_scikit_images_dilation(backend):
    morphology = pytest.importorskip("skimage.morphology")
    result = xops.pool(backend.asarray(IMAGE), "max", footprint=DISK, **SAME)
    backend.check(result, morphology.dilation(IMAGE, morphology.disk(7)))


@on_numpy
@pytest.mark.parametrize("size", [5, 201])
def test_a_box_is_scipys_uniform_filter(backend, size):
    ndimage, x = pytest.importorskip("scipy.ndimage"), IMAGE.astype("float64")
    result = xops.pool(backend.asarray(x), "mean", (3, size), pad_mode="symmetric", **SAME)
    backend.check(result, ndimage.uniform_filter(x, (3, size)), rtol=1e-12)


@on_numpy
@pytest.mark.parametrize("op", ["sum", "mean", "std", "max"])
def test_a_trailing_window_is_pandas_rolling(backend, op):
    series = pytest.importorskip("pandas").Series(np.where(IMAGE[0] < 90, math.nan, IMAGE[1]))
    options = {"stride": 1, "padding": (5, 0), "skipna": True, "min_count": 4, "ddof": int(op == "std")}
    result = xops.pool(backend.asarray(series.to_numpy()), op, 6, **options)
    backend.check(result, getattr(series.rolling(6, min_periods=4), op)().to_numpy(), rtol=1e-10)


@pytest.mark.parametrize("window", [(3, 3), (16, 16), (61, 70)], ids=str)
def test_a_small_spread_around_a_large_mean(backend, window):
    x = (290 + 0.05 * draw.generator(0).standard_normal(IMAGE.shape)).astype("float32")
    expected = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), window).var((2, 3))
    backend.check(
        xops.pool(backend.asarray(x), "var", window, stride=1), expected.astype("float32"), rtol=1e-5
    )


def test_a_spread_has_the_whole_range_of_its_dtype(backend):
    x = np.array([0.1, 0.1, 0.1, 3e38, -3e38, 0, 1e-30, 0, -1e-30, 1, 2, math.inf], "float32")
    expected = np.array([0, 3e38 * (2 / 3) ** 0.5, 1e-30 * (2 / 3) ** 0.5, math.nan], "float32")
    backend.require("float64")
    for part, right in zip(x.reshape(4, 3), expected):
        backend.check(xops.pool(backend.asarray(part), "std", 3), right[None], rtol=1e-6)


@on_numpy
def test_a_weighted_sum_is_finite_where_its_true_value_is(backend):
    x = backend.asarray([3e38, 3e38, 3e38, 1], "float32")
    backend.check(
        xops.pool(x, "sum", weights=[1, 1, -1.5], stride=1), np.float32([1.5e38, math.inf]), rtol=1e-6
    )


@on_numpy
def test_the_weighted_mean_of_a_constant_is_that_constant(backend):
    x, line = np.full((9, 9), 0.7, "float32"), [0.13, 0.31, 0.9, 0.31, 0.13]
    backend.check(xops.pool(backend.asarray(x), "mean", weights=(line, line), **SAME), x)


@on_numpy
def test_integer_weights_are_exact_and_saturate(backend):
    x = backend.asarray([2**60 + 1, 3, 2**62, -(2**62), -(2**62), 2**62], "int64")
    result = xops.pool(x, "sum", weights=[1, -2], dtype="int64")
    backend.check(result, np.array([2**60 - 5, 2**63 - 1, -(2**63)]))


@on_numpy
def test_taps_far_out_in_the_padding_take_no_memory(backend):
    result = xops.pool(
        backend.asarray([1, 2, 4], "int8"), "max", 2, padding=10**12, stride=10**12, pad_mode="edge"
    )
    backend.check(result, np.int8([1, 2, 4]))


@pytest.mark.rows("numpy-kernel")
def test_explain_shows_one_stencil(backend):
    text = xops.explain(xops.pool, IMAGE, "mean", footprint=DISK, nodata=0, pad_mode="edge", **SAME)
    assert "kernel 0: stencil" in text and "kernel 1" not in text


def test_chunks_stay_even():
    x = pytest.importorskip("dask.array").ones((64, 64), chunks=16)
    assert xops.pool(x, "count", (2, 2)).chunks == ((8,) * 4,) * 2
    assert xops.pool(x, "mean", weights=np.full((4, 4), 0.3), stride=1).chunks == ((16, 16, 16, 13),) * 2


def test_a_pyramid_runs_down_to_one_cell(backend):
    x = backend.asarray(IMAGE[:5, :20])
    for shape in (2, 5), (1, 2), (1, 1), (1, 1):
        x = xops.pool(x, "max", (4, 4), ceil_mode=True)
        assert x.shape == shape
    backend.check(x, IMAGE[:5, :20].max(keepdims=True))


@on_numpy
def test_the_lowest_float32_as_it_is_printed_can_be_nodata(backend):
    x = np.array([np.finfo("float32").min, 3] + [np.finfo("float32").min] * 2, "float32")
    backend.check(xops.pool(backend.asarray(x), "mean", 2, nodata=-3.4028235e38), x[1:3])


@pytest.mark.rows("numpy", "torch", "dask")
def test_inside_a_fused_function(backend):
    def edges(x):
        slope = xops.pool(x * 0.5, "sum", weights=([1, 2, 1], [-1, 0, 1]), pad_mode="edge", **SAME)
        return abs(slope) + xops.pool(x, "std", (3, 3), where=x > 40, min_count=7, fill_value=-1, **SAME)

    x = IMAGE.astype("float32")
    backend.check(xops.fuse(edges)(backend.asarray(x)), edges(x), rtol=1e-6, atol=1e-4)


@on_numpy
def test_a_fused_function_sees_new_weights(backend):
    smoothed = xops.fuse(lambda x, weights: xops.pool(x + 1, "sum", weights=weights))
    for weight in (2.0, 3.0, 4.0):
        backend.check(smoothed(np.zeros(2), np.array([weight, 1])), np.array([weight + 1]))


@pytest.mark.rows("numpy", "torch")
def test_a_qarray_stays_quantized_unless_other_values_come_in(backend):
    q, real = xops.QArray(backend.asarray(IMAGE), xops.QType("uint8", 0.5, 3)), (IMAGE - np.float32(3)) / 2
    widened = xops.pool(q, "max", footprint=DISK, pad_mode="reflect", **SAME)
    backend.check(widened.data, xops.pool(IMAGE, "max", footprint=DISK, pad_mode="reflect", **SAME))
    for options in {"nodata": 2.5}, {"padding": 1, "pad_mode": "constant", "pad_value": 999}:
        backend.check(xops.pool(q, "max", (2, 2), **options), xops.pool(real, "max", (2, 2), **options))
    masked = xops.pool(q, "mean", (2, 2), where=backend.asarray(IMAGE > 99))
    backend.check(masked, xops.pool(real, "mean", (2, 2), where=IMAGE > 99))


@pytest.mark.rows("torch-portable", "jax")
def test_weights_may_be_an_array_of_the_library(backend):
    x, weights = backend.asarray([1, 2, 4], "float32"), backend.asarray([10, 1], "float32")
    backend.check(xops.pool(x, "sum", weights=(weights,), stride=1), np.float32([12, 24]))
    if backend.name == "torch":
        with refused(TypeError, "pool", "weights", "gradient"):
            xops.pool(x, "sum", weights=weights.requires_grad_())


@pytest.mark.rows("numpy-kernel")
def test_new_numbers_need_no_plan_and_new_weights_no_kernel(backend):
    def overview(number):
        x = np.array([number, 1, number, number], "int16")
        result = xops.pool(x, "max", 2, nodata=number, fill_value=number + 1)
        backend.check(result, np.array([1, number + 1], "int16"))
        return len(dispatch._plans)

    def blur(weight):
        backend.check(xops.pool(np.ones(3), "sum", weights=[weight, 1.0]), np.array([weight + 1]))
        return len(launch._kernels)

    dispatch._plans.clear()
    assert overview(-9999) == overview(-999) and blur(0.5) == blur(0.25)


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize(
    "options",
    [{"window": (5, 5), "min_count": 3}, {"footprint": DISK}, {"weights": ([1, 2.0, 1], [1, 2.0, 1])}],
    ids=["box", "disk", "weights"],
)
def test_no_temporary_grows_with_the_batch(backend, options):
    x, out = np.ones((40, 128, 128), "float32"), np.empty((40, 128, 128), "float32")
    for is_measured in (False, True):
        tracemalloc.start() if is_measured else None
        xops.pool(x, "mean", **options, **SAME, nodata=0, pad_mode="reflect", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20 and (out == 1).all()
