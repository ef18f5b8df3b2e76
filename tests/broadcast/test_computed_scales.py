"""`calibrate`, and a QType whose scale is computed, inside a fused function."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import refused

X = np.random.default_rng(0).standard_normal((6, 64)).astype("float32")


def by_largest(x):
    xp = array_namespace(x)
    return xops.cast(x, xops.QType("int8", xp.max(xp.abs(x), axis=1) / 128, axis=0))


QUANTIZERS = {
    "tensor": lambda x: xops.cast(x, xops.calibrate(x, "uint8")),
    "token": lambda x: xops.cast(x, xops.calibrate(x, "int8", axis=0)),
    "block": lambda x: xops.cast(x * 2, xops.calibrate(x * 2, "int4", symmetric=True, axis=1, block=16)),
    "computed": by_largest,
}


@pytest.mark.rows("numpy", "torch", "torch-cuda", "jax", "dask", "cupy")
@pytest.mark.parametrize("name", QUANTIZERS)
def test_the_result_is_the_unfused_one(backend, name):
    fn, x = QUANTIZERS[name], backend.asarray(X)
    actual, expected = xops.broadcast(fn, x), fn(x)
    assert actual.qtype == expected.qtype and type(actual.qtype.scale) is type(expected.qtype.scale)
    backend.check(actual.data, backend.to_numpy(expected.data))
    there_and_back = xops.broadcast(lambda x: xops.cast(fn(x), "float32"), x)
    backend.check(there_and_back, backend.to_numpy(xops.cast(expected, "float32")))


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("name", ["token", "computed"])
def test_a_scale_for_each_token_is_one_kernel(backend, name):
    text = xops.explain(xops.fuse(QUANTIZERS[name]), np.tile(X, (8, 8)))
    assert "kernel 0: rows" in text and "kernel 1" not in text


@pytest.mark.rows("numpy", "torch")
def test_a_computed_scale_is_checked(backend):
    with refused(ValueError, "scale must be finite"):
        xops.broadcast(by_largest, backend.asarray(X + np.inf))
