"""Bad input to the pools: the error's type, and the words that its message must hold."""

import numpy as np
import pytest

from tests.calls import Call, refused

pytestmark = pytest.mark.no_kernel

X = np.zeros((4, 6), "float32")
ROW = X[0]
BYTES = np.zeros(6, "uint8")
BAD_AXIS = (ValueError, IndexError)
BAD_ARGUMENT = (TypeError, ValueError)

CASES = [
    (Call("pool", ROW[:1], "max", 2, stride=1, padding=1, dilation=2), ValueError, "window"),
    (Call("pool", ROW, "mean", 2, padding=2), ValueError, "window"),
    (Call("pool", ROW, "max", 7), ValueError, "window", 7),
    (Call("pool", ROW, "max", 2**70), ValueError, "window"),
    (Call("pool", ROW, "max", 2, padding=2**62), ValueError),
    (Call("pool", ROW[:0], "max", 1), ValueError, "window"),
    (Call("pool", ROW, "average", 2), ValueError, "op", "average"),
    (Call("pool", ROW, "max", 0), ValueError, "window", 0),
    (Call("pool", ROW, "max", (2.0,)), TypeError, "window", 2.0),
    (Call("pool", ROW, "max", 2, stride=0), ValueError, "stride", 0),
    (Call("pool", ROW, "max", 2, dilation=-1), ValueError, "dilation", -1),
    (Call("pool", ROW, "max", 2, padding=-1), ValueError, "padding", -1),
    (Call("pool", ROW, "max", 2, padding="full"), ValueError, "padding", "full"),
    (Call("pool", ROW, "max", 2, clamp=(3, 1)), ValueError, "clamp"),
    (Call("pool", ROW, "max", 2, clamp=3), BAD_ARGUMENT, "clamp"),
    (Call("pool", ROW, "lp", 2, p=0), ValueError, "p", 0),
    (Call("pool", ROW, "sum", 2, dtype="float7"), BAD_ARGUMENT, "dtype", "float7"),
    (Call("pool", ROW.astype("complex64"), "max", 2), TypeError, "complex64"),
    (Call("pool", X, "max", 2), BAD_ARGUMENT, "axes"),
    (Call("pool", X, "max", (2, 2, 2)), ValueError, "window"),
    (Call("pool", X, "max", (2, 2), axes=(0,)), ValueError, "window"),
    (Call("pool", X, "max", (2, 2), stride=(1, 1, 1)), ValueError, "stride"),
    (Call("pool", X, "max", (2, 2), padding=((0, 1, 1), (0, 0))), ValueError, "padding"),
    (Call("pool", X, "max", 2, axes=(1, -1)), ValueError, "axes"),
    (Call("pool", X, "max", 2, axes=(5,)), BAD_AXIS, "axes", 5),
    (Call("pool", ROW, "max"), TypeError, "window", "footprint", "weights"),
    (Call("pool", ROW, "max", 2, footprint=[1, 1]), ValueError, "window", "footprint"),
    (Call("pool", ROW, "sum", footprint=[1, 1], weights=[1, 1]), ValueError, "footprint", "weights"),
    (Call("pool", ROW, "max", footprint=[False, False]), ValueError, "footprint"),
    (Call("pool", ROW, "max", footprint=[1, 2]), ValueError, "footprint"),
    (Call("pool", ROW, "max", footprint=[[1, 1]]), ValueError, "footprint"),
    (Call("pool", X, "max", footprint=[[1, 1], [1]]), ValueError, "footprint"),
    (Call("pool", X, "max", footprint=[1, 0], axes=(0, 1)), ValueError, "footprint", "axes"),
    (Call("pool", ROW, "max", weights=[1, 2]), ValueError, "weights", "max"),
    (Call("pool", ROW, "sum", weights=[]), ValueError, "weights"),
    (Call("pool", ROW, "sum", weights=[1, np.nan]), ValueError, "weights"),
    (Call("pool", ROW, "sum", weights=[1j, 1]), TypeError, "weights"),
    (Call("pool", ROW, "sum", weights=3), TypeError, "weights"),
    (Call("pool", ROW, "max", 2, pad_mode="mirror"), ValueError, "pad_mode", "mirror"),
    (Call("pool", ROW, "max", 2, pad_mode="edge", pad_value=3), ValueError, "pad_value", 3, "edge"),
    (Call("pool", BYTES, "max", 2, pad_mode="constant", pad_value=-1), ValueError, "pad_value", -1),
    (Call("pool", BYTES, "max", 2, nodata=-9999), ValueError, "nodata", -9999, "uint8"),
    (Call("pool", BYTES, "max", 2, nodata=0.5), ValueError, "nodata", 0.5, "uint8"),
    (Call("pool", ROW.astype("float16"), "max", 2, nodata=-99999.9), ValueError, "nodata", "float16"),
    (Call("pool", ROW, "max", 2, nodata=1e39), ValueError, "nodata", "float32"),
    (Call("pool", ROW, "mean", 2, nodata=-1, dtype="uint8"), ValueError, "nodata", "fill_value"),
    (Call("pool", BYTES, "max", 2, fill_value=np.nan), ValueError, "fill_value", "uint8"),
    (Call("pool", ROW, "max", 2, where=ROW), TypeError, "where", "float32"),
    (Call("pool", ROW, "max", 2, where=X > 0), ValueError, "where", (4, 6)),
    (Call("pool", ROW, "max", 2, min_count=-1), ValueError, "min_count", -1),
    (Call("pool", ROW, "max", 2, q=0.5), ValueError, "q", "max"),
    (Call("pool", ROW, "mean", 2, ddof=1), ValueError, "ddof", "mean"),
    (Call("adaptive_pool", ROW, "var", 2, ddof=-1), ValueError, "ddof", -1),
    (Call("argmax_pool", X, (5, 5)), ValueError, "window"),
    (Call("adaptive_pool", X, "mean", 2), BAD_ARGUMENT, "axes"),
    (Call("adaptive_pool", X, "mean", (-1, 2)), ValueError, "size", -1),
    (Call("adaptive_pool", X[:0], "mean", (1, 1)), ValueError),
    (Call("unpool", ROW[:2], np.array([0, 66]), (6,), axes=(0,)), IndexError, 66),
    (Call("unpool", ROW[:2], np.array([0, -66]), (6,), axes=(0,)), IndexError, -66),
    (Call("unpool", ROW[:2], np.array([0, 1, 2]), (6,), axes=(0,)), ValueError, "indices"),
    (Call("unpool", ROW[:2], np.array([True, False]), (6,), axes=(0,)), TypeError, "indices"),
    (Call("unpool", X, np.zeros((4, 6), "int64"), (3, 12), axes=(1,)), ValueError, "shape"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case[0]))
def test_refused(backend, case):
    call, error, *words = case
    with refused(error, call.name, *words):
        call.run(backend.asarray)


def test_a_float_window_is_refused_after_the_equal_integer_one(backend):
    Call("pool", ROW, "max", (2,)).check(backend)
    with refused(TypeError, "pool", "window"):
        Call("pool", ROW, "max", (2.0,)).run(backend.asarray)
