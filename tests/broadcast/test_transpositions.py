"""Maps whose vectors span several axes, at sizes that leave partial vectors and slivers of tiles."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.safety import guards

pytestmark = pytest.mark.rows("numpy-kernel")

TURNS = {
    "a quarter turn": ((131, 45), "uint8", np.rot90),
    "pixels": ((45, 131, 3), "uint8", np.rot90),
    "planes to pixels": ((3, 133, 21), "float32", np.transpose),
    "pixels to planes": ((133, 21, 3), "int16", np.transpose),
    "few rows": ((13, 1001), "float64", np.transpose),
    "every second": ((203, 141), "float32", lambda x: x[::2, ::-2].T),
    "repeated pixels": ((37, 41, 3), "uint8", lambda x: np.repeat(x, 2, 1)),
    "small matrices": ((1003, 3, 3), "float32", lambda x: x.swapaxes(1, 2)[:, ::-1]),
    "corners": ((1003, 12, 12), "int16", lambda x: x[:, -5:, -3:]),
    "stacked corners": ((1003, 4, 4), "float64", lambda x: np.stack([x[:, :2, :3], x[:, 2:, 1:]], -1)),
    "every seventh": ((30_003,), "uint8", lambda x: x[::7]),
}


@pytest.mark.parametrize("name", TURNS)
def test_turns(backend, name):
    shape, dtype, turn = TURNS[name]
    values = draw.generator(0, name).integers(0, 100, shape).astype(dtype)
    for at_end in (False, True):
        x = guards.guarded_input(values, at_end)
        backend.check(xops.broadcast(lambda x: turn(x) + 1, x), turn(values) + 1)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_in_place_no_element_is_computed_twice(backend, channels):
    x, y = np.ones((75, 77, *channels), "int32"), np.ones((77, 75, *channels), "int32")
    xops.broadcast(np.add, x, y.swapaxes(0, 1), out=x)
    assert (x == 2).all()
