"""A newcomer's natural mistakes get a message that says what to write instead."""

import numpy as np
import pytest

import xops
from tests.calls import refused

X = np.ones((2, 32), "float32")


@xops.fuse
def assigns_to_new_zeros(x):
    result = np.zeros(2)
    result[0] = x.sum()
    return result


@xops.fuse
def assigns_at_positions(x, positions):
    y = x * 2
    y[positions] = 0
    return y


MISTAKES = {
    "axis=-1": (ValueError, lambda: xops.calibrate(X, "int4", block=32)),
    "calibrate(x, 'int4')": (TypeError, lambda: xops.cast(X, "int4")),
    "coordinates[..., None]": (ValueError, lambda: xops.sample(X[0], [0.5, 1.5, 2.5])),
    "double, float, bfloat16": (ValueError, lambda: xops.Tensor.parse("tensor<float32>(x[1]):[1]")),
    "xops.pool with weights": (TypeError, lambda: xops.broadcast(np.convolve, X[0], X[1])),
    "zeros_like": (TypeError, lambda: assigns_to_new_zeros(X)),
    "fill any None": (TypeError, lambda: xops.pool([1, None], "max", 2)),
    "xops.scatter": (TypeError, lambda: assigns_at_positions(X, np.arange(2))),
    'xops.cast(q, "float32")': (TypeError, lambda: xops.broadcast(np.add, X, xops.cast(X, "q8_0"))),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_the_message_advises(advice):
    error, mistake = MISTAKES[advice]
    with refused(error, advice):
        mistake()


def test_counting_a_column_with_nulls_advises_skipna():
    column = pytest.importorskip("pandas").Series([1, None, 3, 4])
    with refused(ValueError, "skipna=True"):
        xops.pool(column, "count", 2)
    assert xops.pool(column, "count", 2, skipna=True).tolist() == [1, 2]
