"""find, updated, without and array defaults."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import xops
from tests.calls import refused
from xops import Tensor, peek
from xops._peek import blocks

from .model import Model, check_tensor, draw_model, numbered, pick
from .test_random import draw_entries

TYPE = "tensor<float>(a{},x[2])"


def large(labels, asarray=np.asarray):
    return Tensor.from_blocks(
        TYPE, {"a": labels}, asarray(np.arange(2.0 * len(labels), dtype="f4").reshape(-1, 2))
    )


def check_look_ups(rng, backend, tensor, model):
    names = model.mapped + [name for name in model.indexed if rng.random() < 0.3]
    address = {name: draw_entries(rng, model, name, 17) for name in names}
    cells, found = model.peek({name: np.array(x, object) for name, x in address.items()}, 3)
    order = list(model.blocks)
    keys = zip(*(map(str, address[name]) for name in model.mapped))
    backend.check(peek(tensor, address, default=3), cells)
    backend.check(tensor.contains(address), found)
    backend.check(
        tensor.find(address), np.int64([order.index(key) if ok else -1 for key, ok in zip(keys, found)])
    )
    one = {name: x[0] if name in model.mapped else float(x[0]) for name, x in address.items()}
    backend.check(peek(tensor, one, default=3), cells[0])


@pytest.mark.parametrize("share", [0, 32], ids=["layers", "merged"])
def test_chains_of_changes(backend, seeds, monkeypatch, share):
    monkeypatch.setattr(blocks, "_BLOCKS_PER_RECENT", share + 1e-9)
    for seed in seeds[::5]:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend, min_mapped=1)
        first = tensor = model.tensor(backend)
        first_model = model
        for _ in range(3):
            if rng.random() < 0.25:
                names = model.mapped[: rng.integers(len(model.mapped)) + 1]
                labels = {name: draw_entries(rng, model, name, 3) for name in names}
                dropped = set(zip(*(map(str, column) for column in labels.values())))
                left = {key: x for key, x in model.blocks.items() if key[: len(names)] not in dropped}
                tensor = tensor.without(labels)
            else:
                keys = [
                    tuple(str(pick(rng, x)) for x in model.pools.values())
                    for _ in range(pick(rng, [0, 1, 5]))
                ]
                shape = model.values.shape[1:]
                changed = {key: rng.integers(-99, 99, shape).astype(model.values.dtype) for key in keys}
                new, left = (
                    Model(model.cell, model.sizes, changed, model.pools).tensor(backend),
                    model.blocks | changed,
                )
                tensor = tensor.updated(new.labels, new.values)
            model = Model(model.cell, model.sizes, left, model.pools)
            check_look_ups(rng, backend, tensor, model)
        check_tensor(backend, tensor, model)
        backend.check(tensor.values, model.values)
        check_look_ups(rng, backend, tensor, model)
        check_tensor(backend, first, first_model)


@pytest.mark.parametrize("label", [str, "w{}".format, lambda n: n * 10**10])
def test_a_small_update_copies_nothing_large(label):
    tensor, new = large([label(n) for n in range(50_000)]), np.float32([[-1, -2], [-3, -4]])
    labels = [label(7), label(60_000)]
    tensor.updated({"a": labels}, new).updated({"a": [label(8)]}, [[5, 5]])  # which compiles
    tracemalloc.start()
    changed = tensor.updated({"a": labels}, new).updated({"a": [label(8)]}, [[5, 5]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    new[:] = 0
    queries, expected = (
        [*labels, label(8), label(9), label(-1)],
        [[-1, -2], [-3, -4], [5, 5], [18, 19], [9, 9]],
    )
    assert peak < 50_000 and "50,001 blocks" in repr(changed)
    for each in (changed, changed, pickle.loads(pickle.dumps(changed)), changed):
        assert peek(each, {"a": queries}, default=9).tolist() == expected
    changed.values[9] = 0
    assert peek(changed, {"a": label(9)}).tolist() == [0, 0]
    assert peek(tensor, {"a": [label(7), label(9)]}).tolist() == [[14, 15], [18, 19]]


def test_labels_of_another_kind_are_added(backend):
    for labels, more in [([1, -1], ["p"]), (["p", "q"], [3]), ([1, -1], [2**63]), (np.int8([1, 2]), [2**63])]:
        tensor = numbered(labels, backend).updated({"a": more}, [3])
        backend.check(peek(tensor, {"a": [*labels, *more]}), [1.0, 2, 3])


def test_encoded_labels_serve_until_a_label_is_added():
    tensor = large(np.arange(100))
    entry = tensor.encode("a", [3, 4])
    assert peek(tensor.updated({"a": [3]}, [[0, 0]]), {"a": entry}).tolist() == [[0, 0], [8, 9]]
    with refused(ValueError, "peek", "encoded for another tensor"):
        peek(tensor.updated({"a": [100]}, [[0, 0]]), {"a": entry})


def test_a_tensor_with_no_labels_has_one_block(backend):
    tensor = Tensor.parse("tensor(x[2]):[1,2]", like=backend.asarray([0])).updated({}, [3, 4])
    backend.check(tensor.values, [[3.0, 4]])
    backend.check(tensor.find({"x": [1, 2]}), [0, -1])


def test_find_leads_into_other_arrays(backend):
    tensor, table = numbered(["p", "q"], backend), backend.asarray([[1.0], [10]])
    backend.check(tensor.find({"a": "q"}), 1)
    bags = tensor.find({"a": [["q", "z", "p"], ["z", "z", "p"]]})
    backend.check(xops.gather_reduce(table, bags, "sum", padding_index=-1), [[11.0], [1]])


def test_array_defaults(backend):
    tensor = Tensor.parse("tensor<float>(a{},x[2],y[3]):{1:[[1,2,3],[4,5,6]]}", like=backend.asarray([0]))
    block, row = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([7, 8, 9])
    for default in (
        row,
        [[7], [8]],
        backend.asarray(row),
        backend.asarray(-block, "f8"),
        backend.asarray(7, "i1"),
    ):
        given = default if isinstance(default, list | np.ndarray) else backend.to_numpy(default)
        filled = np.broadcast_to(given, (2, 3)).astype("f4")
        for labels in (["0", "1"], backend.asarray([0, 1])):
            backend.check(peek(tensor, {"a": labels}, default=default), np.stack([filled, block]))
        backend.check(peek(tensor, {"a": 0}, default=default), filled)
    backend.check(peek(tensor, {"a": 1, "x": [1, 2]}, default=row), np.stack([block[1], row]))
    backend.check(peek(tensor, {"x": 1}, default=row).values, block[1:])
    backend.check(peek(backend.asarray(block), {1: [0, 3]}, default=[7, 8]), np.float32([[1, 4], [7, 8]]))


def test_the_default_may_change_between_calls():
    for cell, dtype in [("bfloat16", "bfloat16"), ("float", "float32")]:
        tensor = Tensor.parse(f"tensor<{cell}>(a{{}}):{{p:1}}")
        for default in (0, -0.0, 0.0, 1e300, 1 + 2**-8 + 2**-40, 2**70, np.nan, True):
            expected = xops.cast(np.array([float(default)]), dtype)
            assert peek(tensor, {"a": ["q"]}, default=default).tobytes() == expected.tobytes()


def test_bad_arguments():
    tensor = Tensor.parse("tensor<int8>(a{},b{},x[2]):{p:{u:[1,2]}}")
    full = {"a": ["p", "q"], "b": ["u", "u"]}
    for error, op, message, call in [
        (ValueError, "find", "lacks 'b'", lambda: tensor.find({"a": "p"})),
        (ValueError, "Tensor.without", "'x', which is no mapped", lambda: tensor.without({"x": 0})),
        (
            ValueError,
            "Tensor.updated",
            "duplicate",
            lambda: tensor.updated(full | {"a": [1, "1"]}, [[1, 2]] * 2),
        ),
        (ValueError, "Tensor.updated", "needs (blocks, 2)", lambda: tensor.updated(full, [1, 2])),
        (ValueError, "peek", "default has shape (2, 2)", lambda: peek(tensor, full, default=[[1, 2]] * 2)),
        (ValueError, "peek", "default has shape (2,)", lambda: peek(tensor, full | {"x": 0}, default=[1, 2])),
        (TypeError, "peek", "int8 cells cannot hold", lambda: peek(tensor, full, default=[0.5, 1])),
        (OverflowError, "peek", "128", lambda: peek(tensor, full, default=[128, 1])),
    ]:
        with refused(error, op, message):
            call()


def test_gradients_flow_to_old_and_new_values_and_to_a_default():
    torch = pytest.importorskip("torch")
    old, new, row = (torch.ones(shape, requires_grad=True) for shape in [(100, 2), (1, 2), (2,)])
    tensor = Tensor.from_blocks(TYPE, {"a": list(map(str, range(100)))}, old).updated({"a": ["1"]}, new)
    with torch.no_grad():
        assert tensor.values.shape == (100, 2)
    peek(tensor.without({"a": "0"}), {"a": ["0", "1", "1", "2", "z", "z"]}, default=row).sum().backward()
    assert old.grad[:3].tolist() == [[0, 0], [0, 0], [1, 1]]
    assert new.grad.tolist() == [[2, 2]] and row.grad.tolist() == [3, 3]


def test_strings_follow_cells_that_move_or_start_training():
    torch = pytest.importorskip("torch")
    tensor, address = large(["p", "q"], torch.tensor), {"a": ["q"]}
    assert peek(tensor, address).tolist() == peek(tensor, address).tolist() == [[2, 3]]
    tensor.values.data = torch.tensor([[5.0, 7], [6, 8]]).T
    assert peek(tensor, address).tolist() == [[7, 8]]
    tensor.values.data = torch.ones(2, 2)
    assert peek(tensor, address).tolist() == [[1, 1]]
    tensor.values.requires_grad_()
    assert peek(tensor, address).requires_grad


def test_under_torch_compile():
    torch = pytest.importorskip("torch")
    tensor = large(np.arange(100) * 1000, torch.tensor).updated({"a": [0, 5]}, [[7, 7], [8, 8]])

    def serve(ids, row):
        return peek(tensor, {"a": ids}, default=row), tensor.find({"a": ids})

    cells, found = torch.compile(serve, fullgraph=True, backend="aot_eager")(
        torch.tensor([0, 5, 6]), torch.ones(2)
    )
    assert cells.tolist() == [[7, 7], [8, 8], [1, 1]] and found.tolist() == [0, 100, -1]


@pytest.mark.parametrize("labels", [["p", "q"], [1, 2**40], [1, 2**63]])
def test_a_dropped_tensor_frees_its_index_at_once(labels):
    tensor = large(labels)
    peek(tensor, {"a": labels})
    table = weakref.ref(tensor._blocks.index.vocabulary("a").table)
    gc.disable()
    try:
        del tensor
        assert table() is None
    finally:
        gc.enable()
