"""`cast`, `gather` and `pool` inside a fused function give the values of the separate calls."""

import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.cast.qarrays import check_qarray, draw_codes, draw_quantization, make_qarray
from tests.oracle import Quantization

RNG = draw.generator(0, "chains")
IMAGE = draw.values(RNG, (2, 9, 23, 3), "uint8")
MEAN, GAIN = np.array([120, 110, 100], "float32"), np.array([0.5, -0.25, 0.3], "float32")
TABLE = draw.values(RNG, (11, 19), "float32")
ROWS = RNG.integers(-11, 11, 17)


def assert_one_kernel(backend, fn, *args):
    if backend.route == "kernel":
        text = xops.explain(xops.broadcast, fn, *args)
        assert sum(line.startswith("kernel ") for line in text.splitlines()) == 1, text


def normalise_and_pool(ops, image, mean, gain):
    return ops.pool((ops.cast(image, "float32") - mean) * gain, "max", 3, axes=(1, 2), stride=2, padding=1)


def test_image_to_int8_is_one_kernel(backend):
    def fn(*args):
        return xops.cast(normalise_and_pool(xops, *args), "int8", rounding="half_even")

    args = [backend.asarray(array) for array in (IMAGE, MEAN, GAIN)]
    expected = oracle.cast(normalise_and_pool(oracle, IMAGE, MEAN, GAIN), "int8", rounding="half_even")
    backend.check(xops.broadcast(fn, *args), expected)
    assert_one_kernel(backend, fn, *args)


def test_image_to_a_qarray(backend):
    def fn(*args):
        return xops.cast(normalise_and_pool(xops, *args), xops.QType("int8", 0.7, 3))

    target = Quantization("int8", 0.7, 3)
    codes = oracle.quantize(normalise_and_pool(oracle, IMAGE, MEAN, GAIN), target)
    check_qarray(backend, xops.broadcast(fn, *map(backend.asarray, (IMAGE, MEAN, GAIN))), codes, target)


@pytest.mark.parametrize("grain", [(), (0,)], ids=["tensor", "rows"])
def test_gather_dequantize_scale_is_one_kernel(backend, grain):
    def fn(table, rows):
        return xops.cast(xops.gather(table, rows), "float32") * 1.5

    rng = draw.generator(0)
    codes, quantization = draw_codes(rng, (11, 19), "int8"), draw_quantization(rng, "int8", (11, 19), *grain)
    args = make_qarray(backend, codes, quantization), backend.asarray(ROWS)
    backend.check(xops.broadcast(fn, *args), oracle.dequantize(codes, quantization)[ROWS] * 1.5)
    assert_one_kernel(backend, fn, *args)


CHAINS = {
    "padding_gets_no_load": lambda ops, x, i: ops.pool(x + 100, "sum", (3, 3), stride=1, padding=1),
    "fill_gets_no_load": lambda ops, x, i: ops.gather(x + 100, i * 2, mode="fill", fill_value=-1),
    "fill_gets_the_store": lambda ops, x, i: ops.gather(x, i * 2, mode="fill", fill_value=-1) * 3,
    "computed_indices": lambda ops, x, i: ops.gather(x, i + 30, axis=1, mode="wrap"),
    "gather_of_gather": lambda ops, x, i: ops.gather(ops.gather(x, i) * 2, i, axis=1),
    "two_gathers": lambda ops, x, i: ops.gather(x, i) - ops.gather(x, -1 - i),
    "pool_of_gather": lambda ops, x, i: ops.pool(ops.gather(x, i) - 1, "min", (2, 2)),
    "gather_of_pool": lambda ops, x, i: ops.gather(ops.pool(x, "max", (2,)), i) + 1,
    "pool_of_pool": lambda ops, x, i: ops.pool(-ops.pool(x, "max", (2, 2)), "sum", (2, 2)),
    "input_beside_its_pool": lambda ops, x, i: x == ops.pool(x, "max", (3, 3), stride=1, padding="same"),
    "pool_broadcast_back": lambda ops, x, i: x - ops.pool(x, "max", (19,)),
    "two_pools": lambda ops, x, i: ops.pool(x, "max", (2, 3)) - ops.pool(x, "min", (2, 3)),
    "narrowing_load": lambda ops, x, i: ops.pool(ops.cast(x * 40, "int8"), "sum", (2, 2)),
    "indices_that_broadcast": lambda ops, x, i: (
        ops.gather(x, ops.cast(x > 0, "int32"), axis=1, batch_dims=1) * x
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains(backend, name):
    result = xops.broadcast(
        lambda x, i: CHAINS[name](xops, x, i), backend.asarray(TABLE), backend.asarray(ROWS)
    )
    backend.check(result, CHAINS[name](oracle, TABLE, ROWS))


def test_an_intermediate_can_also_be_a_result(backend):
    def fn(x):
        scaled = x * 2
        return scaled, xops.pool(scaled, "max", (2, 2))

    scaled, pooled = xops.broadcast(fn, backend.asarray(TABLE))
    backend.check(scaled, TABLE * 2)
    backend.check(pooled, oracle.pool(TABLE * 2, "max", (2, 2)))


@pytest.mark.no_kernel
def test_errors_pass_through_a_chain(backend):
    x = backend.asarray(TABLE)
    with pytest.raises(IndexError, match="41"):
        xops.broadcast(lambda x, i: xops.gather(x, i + 40) * 2, x, backend.asarray([1]))
    with pytest.raises(OverflowError):
        xops.broadcast(lambda x: xops.cast(x * 100, "int8", overflow="raise") + 1, x)


@pytest.mark.parametrize("op", ["max", "median"])
def test_a_pool_that_a_later_pool_reads_runs_once(backend, op):
    def fn(x):
        distance = abs(x - xops.pool(x, op, (3,), stride=1, padding=1))
        return distance > xops.pool(distance, op, (3,), stride=1, padding=1)

    distance = abs(TABLE - oracle.pool(TABLE, op, (3,), stride=1, padding=1))
    x = backend.asarray(TABLE)
    backend.check(xops.broadcast(fn, x), distance > oracle.pool(distance, op, (3,), stride=1, padding=1))
    if backend.route == "kernel":
        text = xops.explain(xops.broadcast, fn, x)
        assert text.count("\nprogram") == 4, text  # two folds, each with its terms and its result


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize(
    "fold", [lambda x: x.sum(1), lambda x: xops.pool(x, "max", (2, 2))], ids=["sum", "max"]
)
def test_a_fold_runs_once_when_its_result_is_normalised(backend, fold):
    def normalised(x):
        y = fold(x) / 2
        return y / (y * y).sum(0, keepdims=True) ** 0.5

    x = np.arange(1, 1 + 6 * 40 * 50, dtype="float32").reshape(6, 40, 50)
    np.testing.assert_allclose(xops.broadcast(normalised, x), normalised(x), rtol=1e-5)
    assert xops.explain(xops.fuse(normalised), x).count("over (6, 40, 50)") == 1
