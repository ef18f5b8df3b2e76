"""The order of dimensions in text: a literal nests as its type is written, and JSON by name."""

import itertools
import json

import numpy as np
import pytest

from xops import Tensor, peek

from .model import Model, check_tensor

ORDERS = ["".join(order) for order in itertools.permutations("Bac")]  # "B" sorts first


@pytest.mark.parametrize(
    ("literal", "address", "as_written", "by_name"),
    [
        ("tensor(row[2],col[2]):[[10,20],[30,40]]", {"row": 0, "col": 1}, 20, 30),
        ("tensor(row[2],col[3]):[10,20,30,40,50,60]", {"row": 0, "col": 1}, 20, 30),
        ("tensor(k{},y[2],x[2]):{p:[[10,20],[30,40]]}", {"k": "p", "y": 0, "x": 1}, 20, 30),
        ("tensor(y[2],k{},x[2]):{p:[10,20,30,40]}", {"k": "p", "y": 0, "x": 1}, 20, 30),
        ("tensor(user{},item{}):{u:{i:5}}", {"user": "u", "item": "i"}, 5, 0),
        ("tensor(user{},item{}):{u:{i:5}}", {"user": "i", "item": "u"}, 0, 5),
        ("tensor(user{},x[2],item{}):{u:{i:[4,5]}}", {"user": "u", "item": "i", "x": 1}, 5, 0),
        ("tensor(user{},item{}):{{item:i,user:u}:5}", {"user": "u", "item": "i"}, 5, 5),
    ],
)
def test_a_cell_under_each_nesting(backend, literal, address, as_written, by_name):
    like = backend.asarray([0])
    backend.check(peek(Tensor.parse(literal, like=like), address), float(as_written))
    backend.check(peek(Tensor.parse(literal, nesting="by_name", like=like), address), float(by_name))


@pytest.mark.no_kernel
@pytest.mark.parametrize("names", ORDERS)
@pytest.mark.parametrize("shape", [(2, 2, 2), (2, 3, 4)])
def test_dense_forms_in_every_order(backend, names, shape):
    cells = np.arange(np.prod(shape), dtype="int8").reshape(shape)
    by_name = cells.transpose(np.argsort(list(names)))
    model, like = Model("int8", dict(zip(names, shape)), {(): cells}, {}), backend.asarray([0])
    for nesting, nested in (("as_written", cells), ("by_name", by_name)):
        for body in (nested.tolist(), nested.ravel().tolist(), nested.tobytes().hex()):
            check_tensor(backend, Tensor.parse(f"{model.type}:{body}", nesting=nesting, like=like), model)
    for body in (by_name.tolist(), by_name.ravel().tolist(), by_name.tobytes().hex()):
        check_tensor(backend, Tensor.from_json({"values": body}, model.type, like=like), model)
    assert str(model.tensor(backend)) == f"{model.type}:{cells.tolist()}"
    assert json.loads(model.tensor(backend).to_json())["values"] == by_name.tolist()


@pytest.mark.no_kernel
@pytest.mark.parametrize("names", ORDERS)
def test_mapped_dimensions_in_every_order(backend, names):
    sizes = {**dict.fromkeys(names), "y": 1, "x": 2}
    model = Model("int8", sizes, {("p", "q", "r"): [[1, 2]]}, dict.fromkeys(names, "pqr"))
    literal = model.type + ":{p:{q:{r:[[1, 2]]}}}"
    check_tensor(backend, Tensor.parse(literal, like=backend.asarray([0])), model)
    assert str(model.tensor(backend)) == literal


@pytest.mark.parametrize(
    ("type", "in_place", "mapped_first"),
    [
        ("tensor(x[2],a{})", "[{p:1, q:3}, {p:2}]", "{p:[1,2], q:[3,0]}"),
        ("tensor(b{},x[2],a{})", "{u:[{p:1}, {p:2}], v:[{}, {q:4}]}", "{u:{p:[1,2]}, v:{q:[0,4]}}"),
        ("tensor(y[2],a{},x[2])", "[{p:[1,2]}, {p:[3,4]}]", "{p:[[1,2],[3,4]]}"),
    ],
)
def test_lists_may_stand_outside_labels_where_the_type_has_them_so(type, in_place, mapped_first):
    assert Tensor.parse(f"{type}:{in_place}").to_json() == Tensor.parse(f"{type}:{mapped_first}").to_json()


def test_repr_reads_back():
    tensor = Tensor.from_blocks("tensor(y[2],x[2])", {}, [[1, np.inf], [3, 4]])
    assert repr(tensor) == "Tensor.parse('tensor(y[2],x[2]):[[1.0, Infinity], [3.0, 4.0]]')"


@pytest.mark.parametrize(
    "literal",
    [
        "tensor(row[2],col[3]):[[0, 3], [1, inf], [2, nan]]",
        "tensor(a[1],B[2]):[[1],[2]]",
        "tensor(k{},c[2],a[2],b[1]):{p:[[[1,2]],[[3,4]]]}",
    ],
)
def test_a_literal_that_fits_only_by_name_says_so(literal):
    with pytest.raises(ValueError, match=r'^Tensor\.parse: at line 1.*expected a list.*nesting="by_name"'):
        Tensor.parse(literal)
    rewritten = str(Tensor.parse(literal, nesting="by_name"))
    with pytest.raises(ValueError, match='nesting="as_written"'):
        Tensor.parse(rewritten, nesting="by_name")


def test_a_literal_that_fits_neither_nesting_suggests_none():
    with pytest.raises(ValueError, match=r"expected a list of 3, found one of 2$"):
        Tensor.parse("tensor(row[2],col[3]):[[0, 3], [1, 4]]")


def test_an_unknown_nesting():
    with pytest.raises(ValueError, match=r"^Tensor\.parse: nesting must be one of .*, not 'sorted'"):
        Tensor.parse("tensor(x[1]):[1]", nesting="sorted")
