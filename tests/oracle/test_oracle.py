"""The oracle against NumPy, ml_dtypes and torch, wherever they agree with xops' rules."""

from fractions import Fraction

import numpy as np
import pytest

from tests import draw, oracle
from tests.matrix import FLOAT8, INTEGERS, assert_same
from tests.oracle.casts import round_ratio
from tests.pool.torch_calls import torch_cases


@pytest.fixture
def rng():
    return draw.generator(0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *FLOAT8])
def test_narrowing_float32(rng, dtype):
    x = np.concatenate([draw.any_bits(rng, 2000, "float32"), draw.every_value("float16")[::16]], dtype="f4")
    with np.errstate(all="ignore"):
        assert_same(oracle.cast(x, dtype, overflow="ieee"), x.astype(dtype), signed_zeros=True)


@pytest.mark.parametrize("source", ["float64", "int64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_narrowing_64_bits(rng, source, dtype):
    x = draw.any_bits(rng, 2000, source)
    with np.errstate(all="ignore"):
        assert_same(oracle.cast(x, dtype), x.astype(dtype), signed_zeros=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_wrapping(rng, dtype):
    x = draw.any_bits(rng, 200, "int64")
    assert_same(oracle.cast(x, dtype, overflow="wrap"), x.astype(dtype))


@pytest.mark.parametrize(
    ("rounding", "function"),
    [
        ("trunc", np.trunc),
        ("floor", np.floor),
        ("ceil", np.ceil),
        ("half_even", np.rint),
        ("half_away", lambda x: np.trunc(x + np.copysign(0.5, x))),
    ],
)
def test_rounding_and_saturation(rounding, function):
    x = np.arange(-600, 600) / 4
    assert_same(oracle.cast(x, "int8", rounding=rounding), function(x).clip(-128, 127).astype("int8"))


def test_rounding_a_ratio_as_python_does():
    assert all(round_ratio(n, 6, "half_even") == round(Fraction(n, 6)) for n in range(-30, 30))


def test_quantizing_per_block(rng):
    x, scale = rng.normal(0, 9, (3, 5)).astype("float32"), rng.uniform(0.1, 1, (3, 3)).astype("float32")
    blocks = oracle.Quantization("int8", scale, 3, axis=1, block=2)
    scales = scale.repeat(2, axis=1)[:, :5]
    codes = (np.rint(x / scales) + 3).clip(-128, 127).astype("int8")
    assert_same(oracle.quantize(x, blocks), codes)
    assert_same(oracle.dequantize(codes, blocks), (codes.astype("float32") - 3) * scales)


def test_packing():
    codes = np.array([1, -2, 7]).astype("int4")
    assert oracle.Quantization("int4", 1).pack(codes).tolist() == [0xE1, 0x07]


def test_gathers(rng):
    x, indices = rng.normal(size=(4, 4, 4)), rng.integers(-4, 4, (4, 4, 2))
    assert_same(oracle.gather(x, indices, axis=1), np.take(x, indices, 1))
    assert_same(oracle.gather(x, indices * 5, mode="wrap"), np.take(x, indices * 5, 0, mode="wrap"))
    assert_same(oracle.gather(x, indices, axis=2, batch_dims=2), np.take_along_axis(x, indices, 2))
    assert_same(oracle.gather_elements(x, indices, axis=2), np.take_along_axis(x, indices, 2))
    assert_same(oracle.gather_nd(x, indices), x[indices[..., 0], indices[..., 1]])


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
def test_bags(rng, op):
    torch = pytest.importorskip("torch")
    x, indices, offsets = rng.normal(size=(6, 3)), rng.integers(0, 6, 20), np.array([0, 3, 3, 4, 11])
    expected = torch.nn.functional.embedding_bag(
        torch.asarray(indices), torch.asarray(x), torch.asarray(offsets), mode=op, padding_idx=2
    )
    assert_same(oracle.gather_reduce(x, indices, op, offsets=offsets, padding_index=2), expected, atol=1e-14)


def test_pools(seeds):
    for call, expected in torch_cases(seeds):
        actual = call.expected if call.name == "argmax_pool" else (call.expected,)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, rtol=1e-6)
