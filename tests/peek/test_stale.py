"""A tensor keeps the caller's array, and hands out codes. Neither may mislead it when it changes."""

import pickle

import numpy as np
import pytest

from xops import Tensor, peek

TYPE, LABELS = "tensor<float>(a{},x[2])", {"a": ["p", "q", "r"]}

USES = {
    "one label": lambda t: peek(t, {"a": "q"}),
    "one cell": lambda t: peek(t, {"a": "q", "x": 1}),
    "batch": lambda t: peek(t, {"a": ["r", "q"]}),
    "part": lambda t: peek(t, {"x": 1}),
    "contains": lambda t: t.contains({"a": ["r"]}),
    "str": str,
    "json": Tensor.to_json,
    "pickle": pickle.dumps,
}
CHANGES = {
    "numpy": {
        "reshaped": lambda x: x.resize(2, 3),
        "shrunk": lambda x: x.resize(1, 2, refcheck=False),
        "retyped": lambda x: x.__setstate__(np.ones((3, 2), "int32").__reduce__()[2]),
    },
    "torch": {
        "reshaped": lambda x: x.t_(),
        "shrunk": lambda x: x.resize_(1, 2),
        "retyped": lambda x: setattr(x, "data", x.half()),  # as Module.half() does
    },
}


def cells():
    return np.arange(6, dtype="float32").reshape(3, 2)


def own_cells(backend):
    """An array that owns its memory, so that it can be resized."""
    return backend.xp.asarray(backend.asarray(cells()), copy=True)


@pytest.mark.no_kernel
@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("change", CHANGES["numpy"])
@pytest.mark.parametrize("use", USES)
def test_values_changed_in_place_are_refused(backend, change, use):
    values = own_cells(backend)
    tensor = Tensor.from_blocks(TYPE, LABELS, values)
    USES[use](tensor)
    CHANGES[backend.name][change](values)
    with pytest.raises(ValueError, match=r"values was changed in place from \S*float32 of shape \(3, 2\) to"):
        USES[use](tensor)
    assert repr(tensor).startswith(f"<Tensor {TYPE}: 3 blocks")


@pytest.mark.rows("numpy", "torch")
def test_with_values_takes_over_retyped_values(backend):
    tensor = Tensor.from_blocks(TYPE, LABELS, own_cells(backend))
    CHANGES[backend.name]["retyped"](tensor.values)
    expected = backend.to_numpy(tensor.values)[1].astype("float32")
    backend.check(peek(tensor.with_values(tensor.values), {"a": "q"}), expected)


def test_one_label_is_checked_on_the_default_route():
    tensor = Tensor.from_blocks(TYPE, LABELS, cells())
    peek(tensor, {"a": "q"})
    tensor.values[1] = 7
    assert peek(tensor, {"a": "q"}).tolist() == [7, 7]
    tensor.values.resize(2, 3)
    with pytest.raises(ValueError, match=r"^peek: values was changed in place"):
        peek(tensor, {"a": "q"})


@pytest.mark.parametrize("write", [str, Tensor.to_json])
@pytest.mark.parametrize("compute", [lambda x: x[:2], lambda x: x.astype("float64") / 3])
def test_lazy_values_that_are_not_as_declared(write, compute):
    lazy = pytest.importorskip("dask.array").from_array(cells()).map_blocks(compute, dtype="float32")
    with pytest.raises(ValueError, match=r"declares float32 of shape \(3, 2\), but computes"):
        write(Tensor.from_blocks(TYPE, LABELS, lazy))


def test_the_callers_labels_are_copied(backend):
    labels = np.array([10, 20, 30])
    tensor = Tensor.from_blocks(TYPE, {"a": labels}, backend.asarray(cells()))
    labels[:] = labels[::-1]
    backend.check(peek(tensor, {"a": [10]}), cells()[:1])
    assert tensor.labels["a"].tolist() == [10, 20, 30]


def test_codes_out_of_range_miss(backend):
    literal = "tensor(a{},b{}):{p:{u:1, v:2}, q:{u:3, v:4}}"
    tensor = Tensor.parse(literal, like=backend.asarray([0]))
    encoded = tensor.encode("b", ["u", "v"])
    encoded.codes = backend.asarray([2, 3])
    backend.check(peek(tensor, {"a": "p", "b": encoded}), [0.0, 0.0])
    assert len(peek(tensor, {"b": encoded[0]}).labels["a"]) == 0


def test_encoded_labels_do_not_follow_a_tensor_whose_blocks_may_differ():
    tensor = Tensor.parse("tensor(a{},b{}):{p:{u:1}, q:{v:2}}")
    encoded = tensor.encode("a", ["q"])
    for other, rest in ((peek(tensor, {"b": "v"}), {}), (pickle.loads(pickle.dumps(tensor)), {"b": "v"})):
        with pytest.raises(ValueError, match="encoded for another tensor"):
            peek(other, {"a": encoded} | rest)


@pytest.mark.parametrize(
    ("part", "damaged", "message"),
    [(b"x[2]", b"x[3]", "needs .blocks, 3."), (b"(a{}", b"(b{}", "must name the mapped dimensions")],
)
def test_a_pickle_with_mismatched_parts(part, damaged, message):
    data = pickle.dumps(Tensor.from_blocks(TYPE, LABELS, cells()))
    with pytest.raises(ValueError, match=message):
        pickle.loads(data.replace(part, damaged))
