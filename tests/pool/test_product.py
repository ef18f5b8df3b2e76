"""The reducer "prod"."""

import numpy as np
import pytest

import xops
from tests.calls import Call


@pytest.mark.parametrize(("dtype", "power"), [("float32", 120), ("float64", 1000)])
@pytest.mark.parametrize("count", [2, 40])
def test_nothing_overflows_on_the_way(backend, dtype, power, count):
    large, small = [2.0**power] * count, [2.0**-power] * count
    rows = [
        [*large, *small, -3],
        [*small, *large, 5],
        [*large, *large, 0],
        [*large, *large, -1],
        [*small * 2, 1],
    ]
    result = xops.pool(backend.asarray(np.array(rows, dtype)), "prod", 2 * count + 1, axes=1)
    backend.check(result, np.array([[-3], [5], [0], [-np.inf], [0]], dtype))


def test_nan_and_infinity(backend):
    x = backend.asarray(np.array([np.nan, np.nan, 3, np.nan, np.inf, 0, -np.inf, 1e-30], "float32"))
    backend.check(xops.pool(x, "prod", 2), np.float32([np.nan, np.nan, np.nan, -np.inf]))
    backend.check(xops.pool(x, "prod", 2, skipna=True), np.float32([1, 3, np.nan, -np.inf]))


def test_integers_wrap_unless_a_dtype_is_given(backend):
    big = 2**32
    rows = [[big, big, 1], [big, big // 2, 1], [big, big // 2, -1], [big, big, 0], [big + 1, big // 2 - 1, 1]]
    x, nearly = backend.asarray(np.array(rows)), (big + 1) * (big // 2 - 1)
    for dtype, expected in {
        None: [0, -(2**63), -(2**63), 0, nearly],
        "int64": [2**63 - 1, 2**63 - 1, -(2**63), 0, nearly],
        "uint64": [2**64 - 1, 2**63, 0, 0, nearly],
        "int8": [127, 127, -128, 0, 127],
    }.items():
        result = xops.pool(x, "prod", 3, axes=1, dtype=dtype)
        backend.check(result, np.array(expected, dtype or "int64")[:, None])


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_bags(backend, dtype):
    table, indices = np.arange(-4, 14).reshape(6, 3).astype(dtype), np.array([0, 5, 2, 2, -1, 1, 3])
    Call("gather_reduce", table, indices[:6].reshape(2, 3), "prod").check(backend)
    options = {"offsets": np.array([0, 3, 3, 5]), "padding_index": -1, "fill_value": 7}
    Call("gather_reduce", table, indices, "prod", **options).check(backend)


@pytest.mark.rows("torch-portable")
def test_gradient_under_torch(backend):
    x = backend.asarray(np.float32([2, 0, 5, 1, 3, 4])).requires_grad_()
    xops.pool(x, "prod", 3).sum().backward()
    assert x.grad.tolist() == [0, 10, 0, 12, 4, 3]


@pytest.mark.rows("jax")
@pytest.mark.parametrize("x64", [False, True])
def test_gradient_under_jax(backend, x64):
    import jax

    with jax.enable_x64(x64):
        x = jax.numpy.asarray(np.float32([2, 0, 5, 1, 3, 4]))
        assert jax.grad(lambda x: xops.pool(x, "prod", 3).sum())(x).tolist() == [0, 10, 0, 12, 4, 3]


@pytest.mark.parametrize("count", [6, 8, 16])
def test_float32_at_the_ends_of_its_range(backend, count):
    x = np.repeat(np.float32([[2.0**127, 2.0**-126], [2.0**-126, 2.0**127]]), count // 2, 1)
    result = xops.pool(backend.asarray(x), "prod", count, axes=1)
    backend.check(result, np.full((2, 1), 2.0 ** (count // 2), "float32"))
