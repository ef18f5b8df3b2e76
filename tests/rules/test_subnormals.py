"""What only moves or selects values keeps subnormal numbers, even where the library's arithmetic flushes."""

import ml_dtypes
import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests import flushing
from tests.calls import Call

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def subnormals(dtype):
    step = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    return (np.array([1, -3, 2, 127, -64, 5]) * step).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_moving_keeps_them(backend, dtype):
    x, indices = subnormals(dtype), np.array([5, 0, 9, 3, 1, 2])
    Call("gather", x, indices, mode="fill").check(backend)
    Call("cast", x, dtype).check(backend)
    Call("broadcast", lambda x, i: array_namespace(x).where(i > 2, x, x[::-1]), x, indices).check(backend)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_small_floats_keep_them_to_and_from_float32(backend, dtype):
    Call("cast", subnormals(dtype), "float32").check(backend)
    Call("cast", subnormals(dtype).astype("float32"), dtype).check(backend)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_largest_of_a_window(backend, dtype):
    x = subnormals(dtype)
    backend.check_any(xops.pool(backend.asarray(x), "max", 2), backend.answers(np.maximum, x[::2], x[1::2]))


def test_the_allowance_ends_at_the_smallest_normal_number():
    tiny = np.finfo("float32").smallest_normal
    x = np.array([np.nextafter(tiny, 0), tiny, 2 * tiny], "float32")
    halves = flushing.answers(lambda x: x / 2, [x], ["float32"])
    assert [set(column) for column in np.transpose(halves)] == [{0, tiny / 2}, {0, tiny / 2}, {tiny}]
    doubles = flushing.answers(lambda x: x * 2, [x], ["float32"])
    assert [set(column) for column in np.transpose(doubles)] == [{0, 2 * x[0]}, {2 * tiny}, {4 * tiny}]
    assert len(flushing.answers(lambda x: x / 2, [x], [])) == 1
