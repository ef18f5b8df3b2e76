"""One call of each op on a matrix, for the rules that hold for all of them."""

import numpy as np
import pytest

from tests import draw
from tests.calls import Call

X = draw.values(draw.generator(0, "rules"), (6, 17), "float32")
INDICES = np.array([[5, 0], [-1, 2], [3, 3], [1, -6]])


def twice_plus_one(x):
    return x * 2 + 1


WITH_OUT = {
    "gather": lambda x: Call("gather", x, INDICES.ravel()),
    "gather_elements": lambda x: Call("gather_elements", x, INDICES),
    "gather_nd": lambda x: Call("gather_nd", x, INDICES[:, :1]),
    "gather_reduce": lambda x: Call("gather_reduce", x, INDICES, "max"),
    "scatter": lambda x: Call("scatter", x, INDICES[:, 0], 1, "sum"),
    "pool": lambda x: Call("pool", x, "max", (3, 3), stride=1, padding=1),
    "adaptive_pool": lambda x: Call("adaptive_pool", x, "min", (3, 5)),
    "sample": lambda x: Call("sample", x, INDICES[:, :1] / 2 + 1, method="nearest"),
    "resize": lambda x: Call("resize", x, 5, axes=0, method="nearest"),
    "cast": lambda x: Call("cast", x, "int32"),
    "broadcast": lambda x: Call("broadcast", twice_plus_one, x),
}
OPS = {**WITH_OUT, "argmax_pool": lambda x: Call("argmax_pool", x, (2, 2))}

every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
every_op_with_out = pytest.mark.parametrize("op", WITH_OUT.values(), ids=WITH_OUT)


def unchanged(array):
    return array
