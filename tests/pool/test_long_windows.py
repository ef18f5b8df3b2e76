"""Long sliding windows, whose methods share partial folds between neighbours."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described
from tests.matrix import assert_same
from xops._runtime import dispatch, replays

# The shape, the pooled axis, and the window's size, stride and dilation.
GEOMETRIES = [
    ((2, 900), 1, 300, 1, 1),  # scans
    ((14000,), 0, 12500, 1, 1),  # scans, and blocks
    ((150,), 0, 5000, 1, 1),  # nearly all padding
    ((13000, 3), 0, 12300, 1, 1),
    ((900, 21), 0, 520, 1, 1),  # columns, and blocks
    ((600, 150), 0, 512, 1, 1),  # rows, and blocks
    ((2500, 9), 0, 1100, 2, 1),
    ((400, 9), 0, 30, 2, 3),
    ((2000,), 0, 300, 1, 2),
    ((20000,), 0, 17000, 5, 1),  # too long for runs
]


def padded_taps(x, axis, size, stride, dilation, padding, identity):
    """Each window along a new last axis."""
    padded = np.pad(np.moveaxis(x, axis, -1), [(0, 0)] * (x.ndim - 1) + [padding], constant_values=identity)
    taps = np.lib.stride_tricks.sliding_window_view(padded, (size - 1) * dilation + 1, -1)
    return np.moveaxis(taps[..., ::stride, ::dilation], -2, axis)


@pytest.mark.parametrize(("shape", "axis", "size", "stride", "dilation"), GEOMETRIES)
def test_each_window_has_its_own_taps(backend, seeds, shape, axis, size, stride, dilation):
    rng = draw.generator(seeds[0], "long windows")
    x = rng.integers(-1000, 1000, shape).astype("float64")
    x.flat[rng.integers(0, x.size, 3)] = np.nan, np.inf, 2.0**1000
    reach = (size - 1) * dilation
    padding = (reach, 0) if size > shape[axis] else tuple(rng.integers(0, min(reach, 1500), 2).tolist())
    options = {"axes": axis, "stride": stride, "dilation": dilation, "padding": [padding]}
    with described(options):
        expected = padded_taps(x, axis, size, stride, dilation, padding, 0).sum(-1)
        backend.check(xops.pool(backend.asarray(x), "sum", size, **options), expected)


@pytest.mark.parametrize(("op", "dtype"), [("max", "uint8"), ("min", "float32"), ("mean", "float64")])
def test_several_long_axes_with_missing_values(backend, op, dtype):
    rng = np.random.default_rng(0)
    x = (np.add.outer(np.arange(550) // 5, np.arange(420) // 4) + rng.integers(0, 50, (550, 420))).astype(
        dtype
    )
    if x.dtype.kind == "f":
        x[rng.random(x.shape) < 0.2] = np.nan
    options = {"stride": 1, "padding": [(519, 0), (0, 269)], "skipna": True}
    found = backend.to_numpy(xops.pool(backend.asarray(x), op, (520, 270), **options))
    for row, column in [(0, 0), (549, 419), *rng.integers(0, 420, (100, 2))]:
        window = x[max(row - 519, 0) : row + 1, column : column + 270]
        np.testing.assert_allclose(found[row, column], getattr(np, f"nan{op}")(window), rtol=1e-13)


def test_the_first_maximum_of_a_long_window(backend):
    x = np.random.default_rng(0).integers(0, 2000, 15000).astype("float32")
    _, positions = xops.argmax_pool(backend.asarray(x), 12400, stride=1)
    backend.check(positions, padded_taps(x, 0, 12400, 1, 1, (0, 0), 0).argmax(-1) + np.arange(2601))


def test_an_overflow_within_a_block_is_made_good(backend):
    x = np.zeros(14000)
    x[5000:5002], x[5002:5004] = 1.5e308, -1.5e308
    backend.check(xops.pool(backend.asarray(x), "sum", 13000, stride=1), np.zeros(1001))


@pytest.mark.parametrize("columns", [(), (5,), (70,)])
def test_the_same_bits_on_any_threads_and_plan(only_general_kernels, columns):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    x = np.random.default_rng(0).standard_normal((100_000 // sum(columns, 1) + 13000, *columns))

    def rolling(x):
        return xops.pool(x, "sum", 12500, axes=0, stride=1, padding=[(12499, 0)])

    with threadpoolctl.threadpool_limits(1, user_api="xops"):
        exact = rolling(x)
    dispatch._plans.clear()
    replays._families.clear()
    rolling(np.ones([size + 1 for size in x.shape]))  # so that the next plan is general
    with threadpoolctl.threadpool_limits(3, user_api="xops"):
        assert_same(rolling(x), exact)


def test_a_state_of_many_values(backend):
    """With padding that counts and NaN skipped, a mean has four."""
    x = np.random.default_rng(0).integers(0, 100, 5000).astype("float64")
    x[::7] = np.nan
    for size in (70, 1500):
        options = {"stride": 1, "padding": [(size - 1, 3)], "skipna": True, "count_include_pad": True}
        expected = np.nanmean(padded_taps(x, 0, size, 1, 1, (size - 1, 3), 0), -1)
        expected[0] = np.nan  # its one element is
        backend.check(xops.pool(backend.asarray(x), "mean", size, **options), expected, rtol=1e-14)


@pytest.mark.parametrize("count", [9, 25, 27, 49])
def test_a_mean_of_bytes_is_rounded_for_every_total(backend, count):
    totals = np.arange(255 * count + 1)
    x = ((totals[:, None] + np.arange(count)) // count).astype("uint8")
    found = xops.pool(backend.asarray(x), "mean", count, axes=1, dtype="uint8")
    backend.check(found, np.rint(totals / count).astype("uint8")[:, None])
