"""A QArray through the gathers and pools: selections stay quantized, and mixed scales give float32."""

import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.cast.qarrays import check_qarray, draw_codes, draw_quantization, make_qarray
from tests.oracle import Quantization

SHAPE = (6, 19)
GRAINS = {"tensor": (), "rows": (0,), "columns": (1,), "blocks": (1, 8)}


def table(backend, storage, grain):
    """A QArray, and its real values."""
    rng = draw.generator(0, storage, grain)
    codes, quantization = (
        draw_codes(rng, SHAPE, storage),
        draw_quantization(rng, storage, SHAPE, *GRAINS[grain]),
    )
    return make_qarray(backend, codes, quantization), oracle.dequantize(codes, quantization)


def real(result):
    return xops.cast(result, "float32") if isinstance(result, xops.QArray) else result


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("storage", ["uint8", "int4", "float8_e4m3fn"])
def test_gathered_rows_keep_their_scales(backend, storage, grain):
    x, values = table(backend, storage, grain)
    result = xops.gather(x, backend.asarray([4, -1, 0, 4]))
    assert isinstance(result, xops.QArray)
    backend.check(real(result), values[[4, -1, 0, 4]])


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("storage", ["int8", "uint4"])
@pytest.mark.parametrize(
    ("name", "indices", "options"),
    [
        ("gather", [[5, 0], [2, 2]], {}),
        ("gather", 3, {}),
        ("gather", [18, 1, 8], {"axis": 1}),
        ("gather", [1, 99], {"mode": "fill"}),
        ("gather_elements", [[5, 0, 3]], {}),
        ("gather_nd", [[5, 18], [0, 1], [2, 9]], {}),
    ],
    ids=["nested", "scalar", "columns", "fill", "elements", "nd"],
)
def test_any_gather_selects_the_real_values(backend, storage, grain, name, indices, options):
    x, values = table(backend, storage, grain)
    result = getattr(xops, name)(x, backend.asarray(indices), **options)
    backend.check(real(result), getattr(oracle, name)(values, indices, **options))


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("storage", "grain"), [("int8", "tensor"), ("uint8", "rows"), ("int4", "rows"), ("uint4", "blocks")]
)
def test_bags_give_float32(backend, storage, grain, op):
    x, values = table(backend, storage, grain)
    indices, offsets = np.array([5, 0, 3, 3, 1, -2]), np.array([0, 2, 2])
    result = xops.gather_reduce(x, backend.asarray(indices), op, offsets=backend.asarray(offsets))
    expected = oracle.gather_reduce(values, indices, op, offsets=offsets)
    backend.check(result, expected, atol=1e-6 * np.abs(values).max())


@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize("grain", ["tensor", "rows"])
@pytest.mark.parametrize("storage", ["uint8", "int4"])
def test_selecting_pools_stay_quantized(backend, storage, grain, op):
    x, values = table(backend, storage, grain)
    result = xops.pool(x, op, (3,), stride=2, padding=1)
    assert isinstance(result, xops.QArray)
    backend.check(real(result), oracle.pool(values, op, (3,), stride=2, padding=1))


def test_argmax_and_adaptive_pools(backend):
    x, values = table(backend, "int8", "tensor")
    (maxima, indices), expected = xops.argmax_pool(x, (2, 2)), oracle.argmax_pool(values, (2, 2))
    assert isinstance(maxima, xops.QArray)
    backend.check(real(maxima), expected[0])
    backend.check(indices, expected[1])
    backend.check(real(xops.adaptive_pool(x, "min", (2, 3))), oracle.adaptive_pool(values, "min", (2, 3)))


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_a_mean_stays_quantized(backend, count_include_pad):
    codes, quantization = draw_codes(draw.generator(0), SHAPE, "uint8"), Quantization("uint8", 0.5, 100)
    options = {"stride": 2, "padding": 1, "count_include_pad": count_include_pad}
    means = oracle.pool(oracle.dequantize(codes, quantization, "float64"), "mean", (3, 3), **options)
    result = xops.pool(make_qarray(backend, codes, quantization), "mean", (3, 3), **options)
    check_qarray(backend, result, oracle.quantize(means, quantization), quantization)


@pytest.mark.parametrize(
    ("grain", "op"),
    [("tensor", "sum"), ("tensor", "lp"), ("columns", "max"), ("columns", "mean"), ("blocks", "min")],
)
def test_other_pools_give_float32(backend, grain, op):
    x, values = table(backend, "int8", grain)
    backend.check(xops.pool(x, op, (3,)), oracle.pool(values, op, (3,)), atol=1e-6 * np.abs(values).max())
