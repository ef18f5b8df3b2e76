"""Bad input to peek and to `Tensor.from_blocks`."""

import re

import numpy as np
import pytest

from xops import Tensor, peek

LITERAL = "tensor<int8>(a{},b{},x[2]):{p:{u:[1,2]}}"
FULL = {"a": "p", "b": "u"}


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("address", "error", "message"),
    [
        ({}, ValueError, "address {} is empty"),
        (["a"], TypeError, "address must be a dict"),
        ({"z": 0}, ValueError, "'z', which is no dimension of tensor<int8>(a{},b{},x[2])"),
        ({"x": 2}, IndexError, "address['x'] is 2, which is out of range for a dimension of size 2"),
        ({"a": "nobody", "b": "u", "x": -1}, IndexError, "address['x'] is -1"),
        ({"x": "2"}, IndexError, "address['x'] is 2"),
        ({"x": "p"}, ValueError, "address['x'] is 'p', but that dimension takes an index"),
        (FULL | {"x": ["p"]}, ValueError, "address['x'] holds 'p'"),
        ({"x": True}, TypeError, "address['x'] must hold strings or integers, got True"),
        (FULL | {"a": [True]}, TypeError, "address['a'] must hold strings or integers, got True"),
        (FULL | {"a": {"p"}}, TypeError, "got {'p'}"),
        (FULL | {"a": np.array([1j])}, TypeError, "address['a'] cannot have dtype complex128"),
        (FULL | {"a": np.array([True])}, TypeError, "address['a'] cannot have dtype bool"),
        (FULL | {"a": np.ma.array([1])}, TypeError, "address['a'] is a masked array"),
        (FULL | {"a": [["p"], []]}, ValueError, "address['a'] has lists of unequal length"),
        ({"a": ["p"]}, ValueError, "must name every mapped dimension, but lacks 'b'"),
        ({"a": "p", "x": [0]}, ValueError, "must name every mapped dimension, but lacks 'b'"),
        ({"a": ["p"] * 2, "b": ["u"] * 3}, ValueError, "shapes (2,) and (3,) do not broadcast"),
    ],
)
def test_bad_addresses(backend, address, error, message):
    tensor = Tensor.parse(LITERAL, like=backend.asarray([0]))
    with pytest.raises(error, match="^peek: .*" + re.escape(message)):
        peek(tensor, address)
    with pytest.raises(error, match="^contains: .*" + re.escape(message)):
        tensor.contains(address)


@pytest.mark.parametrize("address", [FULL, FULL | {"a": ["q"]}, {"a": "p"}])
@pytest.mark.parametrize(("default", "error"), [(128, OverflowError), (0.5, ValueError), ("0", TypeError)])
def test_a_default_that_the_cells_cannot_hold(address, default, error):
    with pytest.raises(error, match=f"^peek: default .*{default}"):
        peek(Tensor.parse(LITERAL), address, default=default)


@pytest.mark.parametrize(
    ("x", "address", "error", "message"),
    [
        ("ab", {0: 0}, TypeError, "t must be a Tensor or an array, not 'ab'"),
        (np.array(["p"]), {0: 0}, TypeError, "not a supported dtype"),
        (np.ones(2), {1: 0}, ValueError, "axis 1 is out of range"),
        (np.ones(2), {"x": 0}, TypeError, "axis must be an integer, not 'x'"),
        (np.ones(2), {0: 0, -1: 0}, ValueError, "names an axis twice"),
        (np.ones(2), {0: -1}, IndexError, "address[0] is -1"),
    ],
)
def test_bad_plain_arrays(x, address, error, message):
    with pytest.raises(error, match="^peek: .*" + re.escape(message)):
        peek(x, address)


def test_arrays_of_two_libraries():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"address\['a'\] is a torch array, but the cells are in a numpy"):
        peek(Tensor.parse(LITERAL), FULL | {"a": torch.tensor([1])})


def test_encoded_labels_belong_to_one_dimension_of_one_tensor():
    tensor = Tensor.parse(LITERAL)
    for entry in (tensor.encode("b", ["u"]), Tensor.parse(LITERAL).encode("a", ["p"])):
        with pytest.raises(ValueError, match=r"address\['a'\] was encoded for another tensor or dimension"):
            peek(tensor, FULL | {"a": entry})
    with pytest.raises(ValueError, match="dim 'x' is no mapped dimension"):
        tensor.encode("x", [0])


@pytest.mark.parametrize(
    ("type", "labels", "values", "error", "message"),
    [
        (None, {}, [1], TypeError, "type must be a string"),
        ("tensor(a{}) x", {"a": []}, [], ValueError, "column 13: expected the end of the text"),
        ("tensor(x[])", {}, [1], ValueError, "column 10: expected a size"),
        ("tensor(a{})", ["p"], [1], TypeError, "labels must be a dict"),
        ("tensor(a{})", {"b": ["p"]}, [1], ValueError, "the mapped dimensions ['a'], not ['b']"),
        ("tensor(a{})", {"a": "p"}, [1], TypeError, "labels['a'] must be a list or an array, not 'p'"),
        ("tensor(a{})", {"a": [1.0]}, [1], TypeError, "must hold strings or integers, got 1.0"),
        ("tensor(a{})", {"a": ["p", None]}, [1, 2], TypeError, "must hold strings or integers, got None"),
        ("tensor(a{})", {"a": np.ones(1)}, [1], TypeError, "got dtype float64"),
        ("tensor(a{})", {"a": [1]}, [1, 2], ValueError, "has shape (1,), but values has 2 blocks"),
        ("tensor(a{})", {"a": [7, 8, "7"]}, [1, 2, 3], ValueError, "address {'a': '7'}, at blocks 0 and 2"),
        ("tensor(a{})", {"a": [2**40, 5, 2**40]}, [1, 2, 3], ValueError, "duplicate address {'a': 10995"),
        ("tensor(a{},b{})", {"a": [1, 1, 1], "b": [1, 2, 2]}, [1, 2, 3], ValueError, "blocks 1 and 2"),
        ("tensor(a{},x[2])", {"a": [1]}, [[1]], ValueError, "needs (blocks, 2)"),
        ("tensor(x[2])", {}, np.ones((2, 2)), ValueError, "values has shape (2, 2), but tensor(x[2]) needs"),
        ("tensor<int8>(x[1])", {}, [0.5], TypeError, "float64, which int8 cells cannot hold"),
        ("tensor<int8>(x[1])", {}, [128], OverflowError, "128"),
    ],
)
def test_bad_blocks(type, labels, values, error, message):
    with pytest.raises(error, match=r"^Tensor\.from_blocks: .*" + re.escape(message)):
        Tensor.from_blocks(type, labels, values)
