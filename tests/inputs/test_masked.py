"""Masked arrays, against `numpy.ma`. What lies under a mask is wild, so that a leak shows."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy.ma computes under the mask


def masked(name, dtype="float64"):
    rng = draw.generator(0, name)
    mask = rng.random((6, 8)) < 0.3
    mask[:2, :2], mask[:, 3] = True, True
    return np.ma.array(np.where(mask, 120, rng.integers(-9, 9, mask.shape)).astype(dtype), mask=mask)


X, Y = masked("x"), masked("y")
INDICES = np.ma.array([[5, 99], [-1, 2], [99, 99], [1, 0]], mask=[[0, 1], [0, 0], [1, 1], [0, 0]])


def check(result, expected):
    assert type(result) is np.ma.MaskedArray and result.dtype == expected.dtype
    np.testing.assert_array_equal(result.mask, np.ma.getmaskarray(expected), strict=True)
    np.testing.assert_allclose(result.filled(0), np.ma.filled(expected, 0), rtol=1e-6)
    assert result.mask.flags.writeable and not np.shares_memory(result.mask, X.mask)


def blocks(x):
    return x.reshape(3, 2, 4, 2).transpose(0, 2, 1, 3).reshape(3, 4, 4)


@pytest.mark.parametrize("op", ["mean", "sum", "prod", "max", "min", "var", "median"])
@pytest.mark.rows("numpy")
def test_a_pool_skips_masked_elements(backend, op):
    expected = getattr(np.ma, op)(blocks(X), axis=-1)
    check(xops.pool(X, op, (2, 2)), expected)
    check(xops.adaptive_pool(X, op, (3, 4)), expected)


def test_validity_adds_up():
    counts = blocks(X).count(-1)
    check(xops.pool(X, "count", (2, 2)), np.ma.array(counts))
    check(xops.pool(X, "max", (2, 2), min_count=3), np.ma.masked_where(counts < 3, blocks(X).max(-1)))
    check(xops.pool(X, "sum", (2, 2), min_count=0), np.ma.array(blocks(X).filled(0).sum(-1)))
    fewer = np.ma.masked_where((Y < 0).filled(True) | (X == 3).filled(True), X)
    check(xops.pool(X, "min", (2, 2), where=Y >= 0, nodata=3), blocks(fewer).min(-1))
    wide = np.ma.array([-9999, 1, 2, 3], mask=[0, 1, 0, 1])
    assert xops.pool(wide, "max", 2, nodata=-9999).tolist() == [None, 2]
    assert xops.pool(wide, "mean", 2, padding=1, count_include_pad=True).tolist() == [-4999.5, 2, None]
    weighted = xops.pool(X, "mean", weights=[[1, 2], [3, 4]])
    check(weighted, np.ma.average(blocks(X), -1, [1, 2, 3, 4]))
    with refused(TypeError, "pool", "boolean"):
        xops.pool(X, "min", (2, 2), where=Y.data)
    with refused(ValueError, "pool", "where has shape"):
        xops.pool(X, "min", (2, 2), where=[True, False, True])


def test_argmax_pool_and_back():
    x = np.ma.array(np.int8([9, -128, 9, 9, 3, 9]), mask=[1, 0, 1, 1, 0, 1])
    values, positions = xops.argmax_pool(x, 2)
    assert values.tolist() == [-128, None, 3] and positions.tolist() == [1, None, 4]
    assert xops.unpool(values, positions, (6,), axes=0).tolist() == [0, -128, None, 0, 3, 0]


def test_gathers():
    places = INDICES.filled(0)
    check(xops.gather(X, places, axis=1), X[:, places])
    check(xops.gather_elements(X, places), np.take_along_axis(X[:, :2], places, 0))
    check(xops.gather_nd(X, places), X[places[:, 0], places[:, 1]])
    check(xops.peek(X, {1: 2}), X[:, 2])
    assert xops.gather(X[0], [0, 50], mode="fill", fill_value=7).tolist() == [None, 7]


@pytest.mark.parametrize("x", [X, X.data], ids=["masked", "plain"])
def test_a_masked_index_gives_a_masked_element(x):
    rows = np.ma.array(x)[INDICES.filled(0)]
    check(xops.gather(x, INDICES), np.ma.array(rows, mask=np.repeat(INDICES.mask[..., None], 8, -1)))
    cells = np.ma.array(x)[tuple(INDICES.filled(0).T)]
    check(xops.gather_nd(x, INDICES), np.ma.masked_where(INDICES.mask.any(-1), cells))


@pytest.mark.parametrize("op", ["sum", "mean", "max", "min", "prod"])
def test_bags_skip_masked_elements(op):
    check(xops.gather_reduce(X, INDICES.filled(0), op), getattr(X[INDICES.filled(0)], op)(1))
    expected = getattr(xops.gather(X, INDICES), op)(1)
    expected[2] = -1  # an empty bag
    check(xops.gather_reduce(X, INDICES, op, fill_value=-1), expected)


def test_casts():
    check(xops.cast(X * 10, "int8", overflow="raise"), (X * 10).astype("int8"))
    check(xops.sigmoid(X), 1 / (1 + np.exp(-X)))
    check(xops.cast(np.ma.array([1.0]), "int8"), np.ma.array(np.int8([1])))
    assert xops.calibrate(X, "int8") == xops.calibrate(X.compressed(), "int8")
    assert xops.gather(np.ma.array([1], fill_value=-9), [0]).fill_value == -9
    with refused(TypeError, "cast", "no mask"):
        xops.cast(X, xops.QType("int8", 1.0))


def assigning(a, b):
    c = a + 1
    d = c * 2
    c[0] = 5
    c[1] = b[2]
    c[c > 4] = 0
    c[3, 5:] = np.ma.masked
    d /= b
    return c + d


UNFUSED = {
    "division by zero": lambda a, b: (a - b) / (a + b),
    "numbers": lambda a, b: 2 * a.astype("int8") + 1 - b.astype("float32") ** 2 // 3 % 5,
    "domains": lambda a, b: np.sqrt(a) + np.log(b) * np.arcsin(a / 4),
    "comparisons": lambda a, b: (a > 0) & ~(b == 1),
    "clip": lambda a, b: np.clip(a, -2, 2).round() + abs(-b[0]),
    "standardised": lambda a, b: (a - a.mean(0)) / b.std(axis=1, ddof=1, keepdims=True),
    "reductions": lambda a, b: np.max(a, 0) - b.min(0) + a.sum(0) + (b > 0).all(0) + a.argmax(0) + a.count(0),
    "movement": lambda a, b: np.roll(a.T, 1, 0)[::2].reshape(-1) + np.ravel(b[:3, [0, 2, 4, 6, 1, 1, 1, 1]]),
    "assignment": assigning,
    "captured": lambda a, b: a * Y + np.arange(8) * b - Y,
    "ops": lambda a, b: (
        xops.cast(xops.pool(a + b, "max", (2, 2)), "int16") + xops.gather(a, [0, 1, 2])[:, :4]
    ),
    "float16": lambda a, b: (abs(a) * 6000).astype("float16").mean(0),
    "itself": lambda a, b: a,
}


@pytest.mark.parametrize("function", UNFUSED.values(), ids=UNFUSED)
def test_fusing_does_not_change_the_answer(function):
    check(xops.fuse(function)(X, b=Y), function(X, Y))


def test_plain_arguments_and_results_of_a_fused_function():
    def function(a, plain):
        return plain * a + np.maximum(plain, a), np.where(plain > 0, a, 0), a.filled(0) + plain

    out = np.empty(X.shape)
    assert (xops.broadcast(lambda a: a.filled(1), X, out=out) == X.filled(1)).all()
    check(xops.broadcast(lambda a: np.digitize(a, [0]), X), (X >= 0).astype("int64"))
    check(xops.broadcast(lambda a, b: np.stack([a, b]), X, Y.data), np.ma.stack([X, Y.data]))
    first, chosen, plain = xops.broadcast(function, X, Y.data)
    check(first, function(X, Y.data)[0])
    check(chosen, np.ma.where(Y.data > 0, X, 0))
    np.testing.assert_array_equal(plain, function(X, Y.data)[2], strict=True)


@pytest.mark.parametrize(
    "function",
    [
        np.asarray,
        np.diff,
        np.nanmean,
        np.add.reduce,
        lambda x: np.ma.where(x > 0, x, 0),
        lambda x: x.cumsum(),
    ],
)
def test_what_would_lose_the_mask_is_refused(function):
    with refused(TypeError, "broadcast", "filled"):
        xops.broadcast(function, X)


@pytest.mark.parametrize(
    "call", [lambda x, out: xops.cast(x * 2, "float64", out=out), xops.fuse(lambda x: x * 2)]
)
def test_out(call):
    out = Y.copy()
    xops.explain(call, X, out=out)
    check(out, Y)
    assert call(X, out=out) is out
    check(out, X * 2)
    with refused(TypeError, "out must be a masked array"):
        call(X, out=np.zeros(X.shape))
