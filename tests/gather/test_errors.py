"""Bad input to the gathers: the error's type, and the words that its message must hold."""

import numpy as np
import pytest

from tests.calls import Call, refused

pytestmark = pytest.mark.no_kernel

X = np.zeros((4, 5), "float32")
FLAT = np.array([0, 1, 2])
BAGS = np.array([[0, 1], [2, 3]])
BAD_AXIS = (ValueError, IndexError)
BAD_ARGUMENT = (TypeError, ValueError)

CASES = [
    (Call("gather", X, FLAT, axis=2), BAD_AXIS, "axis", 2),
    (Call("gather", X, FLAT, axis=-3), BAD_AXIS, "axis", -3),
    (Call("gather", X, FLAT, axis=1.0), TypeError, "axis", 1.0),
    (Call("gather", np.array(1.0), FLAT), BAD_AXIS),
    (Call("gather", X, FLAT, mode="reflect"), ValueError, "mode", "reflect"),
    (Call("gather", X, np.array([True, False])), TypeError, "indices", "bool"),
    (Call("gather", X, [True, False]), TypeError, "indices", "bool"),
    (Call("gather", X, np.array([1j])), TypeError, "indices", "complex"),
    (Call("gather", X, ["a"]), TypeError, "indices"),
    (Call("gather", X, [[0], [1, 2]]), BAD_ARGUMENT, "indices"),
    (Call("gather", X, [2**70]), (IndexError, OverflowError), 2**70),
    (Call("gather", X, np.array([1.0]), mode="clip"), BAD_ARGUMENT, "clip"),
    (Call("gather", X, np.array([1.0]), mode="wrap"), BAD_ARGUMENT, "wrap"),
    (Call("gather", X, np.array([np.nan])), IndexError, "nan"),
    (Call("gather", X, BAGS, axis=0, batch_dims=1), ValueError, "batch_dims"),
    (Call("gather", X, BAGS, axis=1, batch_dims=1), ValueError, "indices"),
    (Call("gather", X, FLAT, mode="fill", fill_value="a"), BAD_ARGUMENT, "fill_value"),
    (Call("gather", X.astype("uint8"), FLAT, mode="fill", fill_value=300), (OverflowError, ValueError), 300),
    (Call("gather_elements", X, FLAT), ValueError, "indices"),
    (Call("gather_elements", X, np.zeros((2, 6), "int64")), ValueError, "indices"),
    (Call("gather_elements", X, np.array([[0, 44]])), IndexError, 44),
    (Call("gather_nd", X, FLAT), ValueError, "indices"),
    (Call("gather_nd", X, np.array(0)), ValueError, "indices"),
    (Call("gather_nd", X, np.array([[4, 0]])), IndexError, 4),
    (Call("gather_nd", X, np.array([[0, 7]])), IndexError, 7),  # in range once flattened
    (Call("gather_nd", X, BAGS, batch_dims=2), ValueError, "batch_dims"),
    (Call("gather_reduce", X, BAGS, "median"), ValueError, "op", "median"),
    (Call("gather_reduce", X, BAGS + 41, "sum"), IndexError, 41),
    (Call("gather_reduce", X.astype("complex64"), BAGS, "max"), TypeError, "complex64"),
    (Call("gather_reduce", X, BAGS, "max", weights=np.ones((2, 2), "float32")), ValueError, "weights"),
    (Call("gather_reduce", X, BAGS, "sum", weights=np.ones(3, "float32")), ValueError, "weights"),
    (Call("gather_reduce", X, BAGS, "sum", offsets=np.array([0, 1])), ValueError, "offsets"),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([0, 2, 1])), ValueError, "offsets"),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([0, 4])), ValueError, "offsets"),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([-1, 2])), ValueError, "offsets"),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([0, 2**40]), mode="clip"), ValueError, "offsets"),
    (
        Call("gather_reduce", X, FLAT, "sum", offsets=np.array([0, 2**64 - 1], "uint64")),
        ValueError,
        "offsets",
    ),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([0.0])), TypeError, "offsets"),
    (Call("gather_reduce", X, FLAT, "sum", offsets=np.array([[0]])), ValueError, "offsets"),
    (Call("gather_reduce", X, BAGS, "sum", clamp=(3, 1)), ValueError, "clamp"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case[0]))
def test_refused(backend, case):
    call, error, *words = case
    with refused(error, call.name, *words):
        call.run(backend.asarray)
