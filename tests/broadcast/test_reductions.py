"""Reductions at the shapes that have schedules of their own: short rows and narrow tables."""

import numpy as np
import pytest

import xops
from tests import draw

pytestmark = pytest.mark.rows("numpy-kernel")


def kernels(fn, *args):
    lines = xops.explain(xops.broadcast, fn, *args).splitlines()
    return [line.split()[2] for line in lines if line.startswith("kernel ")]


def whole_numbers(shape, dtype):
    """Their sums are exact in any order, and they have many ties."""
    return draw.generator(0, str(shape)).integers(0, 50, shape).astype(dtype)


DROPPING = {
    "rows": lambda x: x.sum(2),
    "columns": lambda x: x.argmax(0),
    "two axes": lambda x: x.max((0, 2)) - x.min((0, 2)),
    "all": lambda x: np.sqrt(x.sum()) + 1,
    "beside an array": lambda x: x.sum(1) * x[:, 0],
}


@pytest.mark.parametrize("name", DROPPING)
@pytest.mark.parametrize("order", ["C", "F"])
def test_dropping_the_axes_takes_no_kernel(backend, name, order):
    fn, x = DROPPING[name], np.asarray(whole_numbers((20, 30, 40), "float32"), order=order)
    expected, result = np.asarray(fn(x)), np.asarray(xops.broadcast(fn, x))
    backend.check(result, expected)
    assert len(kernels(fn, x)) == 1
    assert result.flags[f"{order}_CONTIGUOUS"]
    room = np.zeros((*expected.shape, 2), expected.dtype)
    xops.broadcast(fn, x, out=room[..., 1])
    backend.check(room, np.stack([0 * expected, expected], -1))


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(5, "float32"), (7, "float64"), (10, "float32"), (17, "float64"), (49, "float32"), (64, "float32")],
)
def test_short_rows(backend, length, dtype):
    def fn(x):
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True), x.sum(1), x.argmin(1)

    x = whole_numbers((16 * 5 + 3, length), dtype)
    x[20, -1] = np.nan  # it must stay in its row, though rows share a vector
    for result, expected in zip(xops.broadcast(fn, x), fn(x)):
        backend.check(result, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "dtype"), [(4, "float32"), (5, "uint8"), (8, "float32"), (11, "int16"), (14, "float64")]
)
def test_narrow_tables(backend, columns, dtype):
    def fn(x):
        return x.sum(0), x.argmax(0)

    x = whole_numbers((70_001, columns), dtype)
    x[[60_000, 70_000], [1, -1]] = 99
    for table in (x, x[:67], x[:999, 1:]):
        for result, expected in zip(xops.broadcast(fn, table), fn(table)):
            backend.check(result, expected)


def test_a_long_row_keeps_its_digits_in_float32(backend):
    x = np.full((3, 8199), 0.1, "float32")
    backend.check(xops.broadcast(lambda x: x.mean(1), x), x[:, 0], rtol=1e-5)


LONG_SUMS = {
    "all": lambda x: x.sum(),
    "columns": lambda x: x.sum(0),
    "every other": lambda x: x.ravel()[::2].mean(),
    "two at once": lambda x: x.sum(0) + (x * x).mean(0),
    "two axes apart": lambda x: x[:, 1:].sum(),
}


@pytest.mark.parametrize("name", LONG_SUMS)
@pytest.mark.parametrize("shape", [(9001, 3), (1031, 37), (2111, 300)])
def test_long_float32_sums_keep_their_digits(backend, name, shape):
    fn, x = LONG_SUMS[name], draw.generator(0, str(shape)).random(shape, "float32")
    expected = np.asarray(fn(x.astype("float64")), "float32")
    backend.check(np.asarray(xops.broadcast(fn, x)), expected, rtol=2.5e-7)


@pytest.mark.parametrize("axis", [None, 0])
def test_a_sum_that_asks_for_float64_adds_every_term_in_it(backend, axis):
    x = np.ones((2000, 20), "float32")
    x[::3] = 2**30
    result = xops.broadcast(lambda x: x.sum(axis, dtype="float64"), x)
    backend.check(np.asarray(result), np.asarray(x.sum(axis, dtype="float64")))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64", "bool"])
@pytest.mark.parametrize("length", [5003, 300_007])
def test_the_first_extreme_of_a_long_row(backend, dtype, length):
    rng = draw.generator(0, dtype)
    x = np.ones((12, length), dtype)
    x[0] = -np.inf if x.dtype.kind == "f" else 0
    x[1, -1], x[2, -1] = 2, 0
    for number, row in enumerate(x[3:]):
        for value in (0, 2, *[np.nan] * (x.dtype.kind == "f" and number % 2)):
            row[rng.integers(0, length, 3)] = value
    for fn in (lambda x: x.argmax(1), lambda x: x.argmin(1), lambda x: x[3:].argmax()):
        backend.check(np.asarray(xops.broadcast(fn, x)), np.asarray(fn(x)))


@pytest.mark.parametrize("height", [3, 700])
def test_all_of_an_image_whose_channels_stay_apart(backend, height):
    def fn(image, gain):
        return (image * gain).sum(), image.argmax()

    args = whole_numbers((height, 201, 4), "float64")[..., :3], np.array([1.0, 2, 3])
    args[0][-1, 5, 1] = args[0][-1, 9, 0] = 99
    for result, expected in zip(xops.broadcast(fn, *args), fn(*args)):
        backend.check(np.asarray(result), np.asarray(expected))


@pytest.mark.parametrize("channels", [8, 20])
def test_groups_of_channels_last_data(backend, channels):
    def fn(x):
        groups = x.reshape(len(x), 2, -1, *x.shape[2:])
        return (groups - groups.mean((2, 3, 4), keepdims=True)).reshape(x.shape)

    x = whole_numbers((3, 9, 11, channels), "float64").transpose(0, 3, 1, 2)
    result = xops.broadcast(fn, x)
    backend.check(result, fn(x), atol=1e-12)
    assert result.strides == x.strides
    assert kernels(fn, x) == ["windows", "map"]
    assert kernels(fn, np.ascontiguousarray(x)) == ["rows"]


def test_a_root_for_each_channel_is_taken_once(backend):
    def fn(x, variance):
        return x * (1 / np.sqrt(variance))[:, None, None]

    args = whole_numbers((64, 64, 32), "float32").transpose(2, 0, 1), np.arange(1, 33, dtype="float32")
    backend.check(xops.broadcast(fn, *args), fn(*args))
    assert kernels(fn, *args) == ["map", "map"]


def test_all_of_a_few_long_rows(backend):
    x = whole_numbers((37, 9001), "float64")[:, 1:]
    x[35, 7] = x[36, 2] = 99
    assert xops.broadcast(lambda x: (x.sum(), x.argmax()), x) == (x.sum(), x.argmax())


@pytest.mark.parametrize("length", [12, 80])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("pair", [(0.25, -4), (2.0**1000, 2.0**-1000), (2.0**-600, 2.0**600), (0, 2.0**1000)])
def test_a_product_may_leave_the_range_in_some_lanes(backend, length, axis, pair):
    x = np.tile(np.array(pair, "float64"), (9, length // 2))
    result = xops.broadcast(lambda x: x.prod(axis), x if axis else x.T.copy())
    backend.check(result, np.full(9, abs(pair[0] * pair[1])))


def test_centring_clouds_of_points(backend):
    def fn(x):
        return x - x.mean(1, keepdims=True)

    x = whole_numbers((30, 128, 3), "float32")
    backend.check(xops.broadcast(fn, x), fn(x))
    assert kernels(fn, x) == ["windows", "map"]


@pytest.mark.parametrize("length", [3, 8])
def test_a_mean_of_short_rows_keeps_the_order_in_memory(backend, length):
    x = np.asfortranarray(whole_numbers((6, 7, length), "float32"))
    result = xops.adaptive_pool(x, "mean", 1, axes=2)
    backend.check(result, x.mean(2, keepdims=True), rtol=1e-6)
    assert result.flags.f_contiguous
