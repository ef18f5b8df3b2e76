"""Equal options share a plan, whatever classes hold them, and options that differ never do."""

import collections
import enum
import sys

import numpy as np
import pytest

import xops
from xops._runtime import dispatch
from xops._runtime.definitions import Op

X = np.arange(36.0).reshape(6, 6)


class Example(Op):
    option: object


class Index:
    """An integer whose pickle does not tell its value."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value

    def __reduce__(self):
        return Index, (0,)


def local(base, value):
    return type("Local", (base,), {})(value)


WINDOWS = {
    "named tuple": lambda n: collections.namedtuple("Window", "height width")(n, n),
    "IntEnum": lambda n: (enum.IntEnum("Side", {"ONLY": n}).ONLY,) * 2,
    "tuple": lambda n: local(tuple, (n, n)),
    "list": lambda n: local(list, (n, n)),
    "int": lambda n: (local(int, n), n),
    "index": lambda n: (Index(n), n),
    "NumPy scalars": lambda n: (np.int64(n), np.uint8(n)),
    "NumPy array": lambda n: np.array([n, n]),
    "Size": lambda n: pytest.importorskip("torch").Size([n, n]),
    "tensors": lambda n: tuple(pytest.importorskip("torch").tensor([n, n])),
}


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_a_plan_for_each_value(window):
    dispatch._plans.clear()
    for n in [2, 3] * 50:
        assert xops.pool(X, local(str, "max"), window(n)).tolist() == X[n - 1 :: n, n - 1 :: n].tolist()
    assert len(dispatch._plans) == 2


def test_it_does_not_matter_whether_equal_options_are_one_object():
    pair = (2, 2)
    assert Example.of((pair, pair, "max", "max")) is Example.of((pair, (*[2, 2],), "max", "MAX".lower()))


def test_options_that_differ_have_different_keys():
    options = [2, 2.0, "2", b"2", (2,), [2], True, 1, 0.0, -0.0, 0, False, None, 0.1, np.float32(0.1), 2j]
    options += [slice(2), (None, 2, None), range(2), np.int32([2, 0]), np.int64([2]), np.timedelta64(2, "s")]
    options += [(2.0,), (True,), (1,), ((0.0,),), ((-0.0,),), range(0), range(2, 2)]
    for _ in range(2):  # the second time from the cache
        assert len({Example.of(option) for option in options}) == len(options)


def test_a_list_that_changes_after_the_call():
    window = [2, 2]
    xops.pool(X, "min", window)
    window[0] = 3
    assert xops.pool(X[:4], "min", [2, 2]).shape == (2, 3)


def test_an_enum_that_is_defined_again(monkeypatch):
    for n in (2, 3):
        side = enum.IntEnum("Side", {"ONLY": n}, module=__name__)
        monkeypatch.setattr(sys.modules[__name__], "Side", side, raising=False)
        assert xops.pool(X[0], "max", side.ONLY).shape == (6 // n,)


def test_a_member_of_an_enum_of_strings_is_its_value():
    for op in enum.Enum("Op", {"LARGEST": "max", "TOTAL": "sum"}, type=str):
        assert xops.pool(X, op, (2, 2)).tolist() == xops.pool(X, op.value, (2, 2)).tolist()
