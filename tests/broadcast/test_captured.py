"""What a fused function captured is never stale, and new numbers and sizes compile nothing."""

from types import SimpleNamespace

import numpy as np
import pytest

import xops
from xops_backends import counters

GAIN = 2.0
X = np.array([1, 2, 3], "float32")


def test_a_closure(backend):
    gain = None
    fused = xops.fuse(lambda x: x * gain)
    for gain in (2.0, 3.0, 0.0, -0.0, np.nan, 2):
        backend.check(fused(backend.asarray(X)), X * gain, signed_zeros=True)


def test_a_number_that_changes_type(backend):
    x, gain = X.astype("int32"), None
    fused = xops.fuse(lambda x: x * gain, promotion="numpy")
    for gain in (1, 1.0, True, np.int64(1)):
        backend.check(fused(backend.asarray(x)), x * gain)


def test_a_global_read_by_a_nested_call(backend, monkeypatch):
    def amplify(x):
        return x * GAIN

    fused = xops.fuse(lambda x: amplify(x) + 1)
    backend.check(fused(backend.asarray(X)), X * 2 + 1)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    backend.check(fused(backend.asarray(X)), X * 5 + 1)


def test_an_attribute_and_an_item(backend):
    settings = SimpleNamespace(gain=2.0, shifts=[1.0])
    fused = xops.fuse(lambda x: x * settings.gain + settings.shifts[0])
    backend.check(fused(backend.asarray(X)), X * 2 + 1)
    settings.gain, settings.shifts[0] = 3.0, 7.0
    backend.check(fused(backend.asarray(X)), X * 3 + 7)


def test_a_flag_that_picks_the_program(backend):
    negate = None
    fused = xops.fuse(lambda x: -x if negate else x + x)
    for negate in (False, True, False):
        backend.check(fused(backend.asarray(X)), -X if negate else X + X)


def test_an_array_changed_in_place_and_replaced(backend):
    bias = backend.asarray(X)
    fused = xops.fuse(lambda x: x + bias)
    backend.check(fused(backend.asarray(X)), X + X)
    bias[...] = 10
    backend.check(fused(backend.asarray(X)), X + 10)
    bias = backend.asarray([[1.0], [2.0]])
    backend.check(fused(backend.asarray(X)), X + np.array([[1.0], [2.0]]))


def test_an_integer_that_stops_fitting(backend):
    x, shift = X.astype("int8"), 100
    fused = xops.fuse(lambda x: x + shift, promotion="numpy")
    backend.check(fused(backend.asarray(x)), x + 100)
    shift = 200
    with pytest.raises(OverflowError):
        fused(backend.asarray(x))


def test_one_array_twice_then_two_arrays(backend):
    fused, x = xops.fuse(lambda a, b: a - b), backend.asarray(X)
    backend.check(fused(x, x), X - X)
    backend.check(fused(x, backend.asarray(X * 3)), X * -2)


def test_new_sizes_and_numbers_compile_nothing(backend, only_general_kernels):
    shift = None
    fused = xops.fuse(lambda x, bias, gain: (x + bias) * gain - shift)
    compilations = set()
    cases = [(5, 67, 1.5, 0.25), (9, 131, 2.0, 2.0), (3, 1000, 0.0, 1.0), (1, 1, 3.0, 0.5)]
    cases += [(rows, columns, 1.0, 3.0) for rows in (1, 5000) for columns in (1, 2, 3, 4, 8, 16, 32, 33)]
    for rows, columns, gain, shift in cases:
        x, bias = np.ones((rows, columns), "float32"), np.arange(columns, dtype="float32")
        backend.check(fused(backend.asarray(x), backend.asarray(bias), gain), (x + bias) * gain - shift)
        compilations.add(counters.compilations)
    assert len(compilations) == 1
