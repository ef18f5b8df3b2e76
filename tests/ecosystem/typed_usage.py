"""What users' type checkers see. mypy checks this file, and objects to an `ignore` that is not needed."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import xops


class Foreign:
    """Stands for the array type of any other library."""

    dtype: object
    shape: tuple[int, ...]


def double(x: Foreign) -> Foreign:
    return x


def a_result_has_the_type_of_its_input(x: Foreign, array: NDArray[np.float32]) -> None:
    assert_type(xops.pool(array, "max", (2, 2)), NDArray[np.float32])
    assert_type(xops.pool(x, "mean", 3, axes=1, padding="same"), Foreign)
    assert_type(xops.argmax_pool(x, 2), tuple[Foreign, Foreign])
    assert_type(xops.adaptive_pool(x, "sum", 1), Foreign)
    assert_type(xops.unpool(x, x, (4,), axes=0), Foreign)
    assert_type(xops.gather(x, [0], mode="clip"), Foreign)
    assert_type(xops.gather_elements(x, x), Foreign)
    assert_type(xops.gather_nd(x, x), Foreign)
    assert_type(xops.gather_reduce(x, x, "sum"), Foreign)
    assert_type(xops.sample(x, x, pad_mode="edge"), Foreign)
    assert_type(xops.resize(x, (2, 3), method="area"), Foreign)
    assert_type(xops.scatter(x, [0], 1, "sum", mode="drop"), Foreign)
    assert_type(xops.scatter_elements(x, x, x), Foreign)
    assert_type(xops.scatter_nd(x, x, x, out=x), Foreign)
    assert_type(xops.cast(x, "int8", rounding="floor"), Foreign)
    assert_type(xops.sigmoid(x), Foreign)
    assert_type(xops.broadcast(double, x), Foreign)
    assert_type(xops.fuse(double)(x), Foreign)


def quantized_results(x: Foreign) -> None:
    q = assert_type(xops.cast(x, xops.calibrate(x, "int8")), xops.QArray)
    assert_type(xops.cast(x, "mxfp4"), xops.QArray)
    assert_type(xops.cast(q, "float32"), Any)
    assert_type(xops.QArray.concat([q, q[1:]], axis=-1).to_device("cpu"), xops.QArray)
    assert_type(xops.QArray.from_arrays(q.to_arrays()).nbytes, int)
    assert_type(xops.pool(q, "sum", 2), Any)
    assert_type(xops.gather_reduce(q, x, "sum"), Any)


def tables() -> None:
    t = assert_type(xops.Tensor.load("users.npz", mmap=True), xops.Tensor)
    assert_type(t.updated({"user": ["ann"]}, [1]).without({"user": "bob"}), xops.Tensor)


def a_misspelt_option_is_an_error(x: Foreign) -> None:
    xops.pool(x, "avg", 2)  # type: ignore[arg-type]
    xops.gather(x, x, mode="clamp")  # type: ignore[arg-type]
    xops.gather_reduce(x, x, "lp")  # type: ignore[arg-type]
    xops.cast(x, "int8", overflow="clip")  # type: ignore[call-overload]
    xops.route("fast")  # type: ignore[arg-type]
