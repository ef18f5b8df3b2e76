"""`calibrate` gives a type that covers the data, with steps no coarser than the data's range needs."""

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused


def round_trip(backend, x, storage, **options):
    array = backend.asarray(x)
    return xops.cast(xops.cast(array, xops.calibrate(array, storage, **options)), "float32")


def half_step(group, storage, symmetric):
    """Half the step of a grid over `group` and zero, with room for rounding the zero point."""
    info = ml_dtypes.iinfo(storage)
    low, high = min(group.min(), 0), max(group.max(), 0)
    return 0.55 * (max(-low, high) / int(info.max) if symmetric else (high - low) / (2**info.bits - 1))


@pytest.mark.parametrize(
    ("storage", "symmetric"),
    [("int8", False), ("int8", True), ("uint8", False), ("int16", True), ("uint4", False)],
)
@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, [np.s_[:]]),
        ({"axis": 0}, [np.s_[row] for row in range(3)]),
        (
            {"axis": 1, "block": 8},
            [np.s_[row, start : start + 8] for row in range(3) for start in (0, 8, 16)],
        ),
    ],
    ids=["tensor", "axis", "block"],
)
def test_the_error_is_within_half_a_step(backend, storage, symmetric, options, groups):
    x = draw.generator(0).normal(1, 2, (3, 19)) * np.array([[1e-3], [1], [500]]) * np.geomspace(1, 99, 19)
    x = x.astype("float32")
    allowed = np.zeros(x.shape)
    for group in groups:
        allowed[group] = half_step(x[group], storage, symmetric)
    backend.check(round_trip(backend, x, storage, symmetric=symmetric, **options), x, atol=allowed)


@pytest.mark.parametrize("storage", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_float_storage_reaches_the_largest_value(backend, storage):
    x = np.array([-9e5, 0, 9e5, 4.5e5], "float32")
    backend.check(round_trip(backend, x, storage), x, rtol=1e-6)


@pytest.mark.parametrize("values", [[0, 0], [5, 5], [-5, -5], [100, 101], [-3e38, 3e38], [0, 1e-44]], ids=str)
def test_awkward_ranges(backend, values):
    x = np.array(values, "float32")
    backend.check(round_trip(backend, x, "uint8"), x, rtol=0.01, atol=1e-37)


def test_only_finite_values_count(backend):
    qtype = xops.calibrate(
        backend.asarray([np.nan, -np.inf, -127, 50, np.inf], "float32"), "int8", symmetric=True
    )
    result = xops.cast(backend.asarray([-127, 0, 50], "float32"), qtype)
    backend.check(result.data, np.array([-127, 0, 50], "int8"))


@pytest.mark.no_kernel
def test_refused(backend):
    x = backend.asarray([[1.0]])
    with refused(ValueError, "storage", "int64"):
        xops.calibrate(x, "int64")
    with refused((ValueError, IndexError), "calibrate", "axis", 2):
        xops.calibrate(x, "int8", axis=2)
    with refused(ValueError, "calibrate", "block"):
        xops.calibrate(x, "int8", block=2)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_input_is_read_once(symmetric):
    text = xops.explain(xops.calibrate, np.ones((9, 99), "float32"), "int8", symmetric=symmetric, axis=0)
    assert text.count("windows over") == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("storage", ["int8", "uint4", "int16", "int32", "float8_e4m3fn"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_ends_of_a_dtype_come_back_finite(backend, dtype, storage, symmetric):
    ends = [(-1, 0.0458), (1, -0.3), (-1, 1), (1, -0.999), (-1, 0), (0.998, -0.6), (1, 0.5)]
    x = (np.array(ends) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    array = backend.asarray(x)
    qtype = xops.calibrate(array, storage, symmetric=symmetric, axis=0)
    step = backend.to_numpy(qtype.scale).astype("float64")[:, None]
    tolerance = {"rtol": 1 / 16} if "float" in storage else {"atol": step / 2, "rtol": 0.008}
    backend.check(xops.cast(xops.cast(array, qtype), dtype), x, **tolerance)
