"""Cases with known answers."""

import enum
import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import array_api_compat
import numpy as np
import pytest

import xops
from tests.matrix import COMPLEX, REAL, assert_same
from xops import Tensor, peek

from .model import AWKWARD_TEXT, numbered

ENTRIES = {"a": 1, "b": 2, "c": 3, "d": 4}
VESPA_CASES = [
    *(("a[64],b[64]", names) for names in ("ab", "a")),
    *(("a{},b{}", names) for names in ("ab", "a")),
    *(("a{},b{},c[8],d[8]", names) for names in ("abcd", "ab", "cd", "abc", "acd")),
]


@pytest.mark.parametrize("form", ["verbatim", "float", "array"])
@pytest.mark.parametrize(("dimensions", "names"), VESPA_CASES)
def test_vespa_cases(backend, dimensions, names, form):
    full = np.arange(4096, dtype="float32").reshape((8,) * 4 if "c" in dimensions else (64, 64))
    labels, values = {}, full
    if "{}" in dimensions:
        labels = dict(zip("ab", zip(*itertools.product(map(str, range(len(full))), repeat=2))))
        values = full.reshape(-1, *full.shape[2:])
    tensor = Tensor.from_blocks(f"tensor<float>({dimensions})", labels, backend.asarray(values))
    entry = {"verbatim": int, "float": float, "array": lambda n: backend.asarray(n + 0.5)}[form]
    result = peek(tensor, {name: entry(ENTRIES[name]) for name in names})
    expected = full[tuple(ENTRIES[name] if name in names else slice(None) for name in "abcd"[: full.ndim])]
    left = [name for name in labels if name not in names]
    if left:
        wanted = itertools.product(map(str, range(len(full))), repeat=len(left))
        assert list(zip(*(result.labels[name] for name in left))) == list(wanted)
        result, expected = result.values, expected.reshape(-1, *expected.shape[len(left) :])
    backend.check(result, expected)


@pytest.mark.parametrize("length", [1, 17, 67])
def test_labels_are_compared_whole(backend, length):
    tensor = numbered(np.array([2**53, 2**53 + 1], "uint64"), backend)
    backend.check(peek(tensor, {"a": backend.asarray([2**53 + 1] * length, "int64")}), [2.0] * length)
    backend.check(
        peek(numbered(np.array(["ann"]), backend), {"a": np.array(["annie"] * length)}), [0.0] * length
    )


def test_integers_with_the_same_bits_are_different_labels(backend):
    for labels in ([2**64 - 1, 2**32 - 1, -1], np.array([2**64 - 1, 2**32 - 1], "uint64")):
        tensor, minus_one = numbered(labels, backend), 3.0 * (len(labels) == 3)
        for dtype, value in [("uint64", 1.0), ("uint32", 2.0), ("int64", minus_one), ("int32", minus_one)]:
            backend.check(peek(tensor, {"a": backend.asarray(np.array([-1]).astype(dtype))}), [value])
        backend.check(peek(tensor, {"a": [2**64 - 1, -1, 2**65 - 1]}), [1, minus_one, 0])
        backend.check(peek(tensor, {"a": 2**64 - 1}), 1.0)
        backend.check(peek(tensor, {"a": -1}), minus_one)


@pytest.mark.parametrize("labels", [[7, 8], ["7", "8"], ["7", 8], np.array([7, 8], ">i2")])
def test_an_integer_is_its_decimal_text(backend, labels):
    tensor = numbered(labels, backend)
    backend.check(peek(tensor, {"a": [7, "7", "07", "7.0", 7.9, None, "\u0667"]}), [1.0, 1, 0, 0, 1, 0, 0])
    backend.check(peek(tensor, {"a": backend.asarray([8, 9], "uint8")}), [2.0, 0])


def test_many_strings(backend):
    numbers = np.random.default_rng(0).integers(2**40, size=120_000).tolist()
    awkward = [*AWKWARD_TEXT, "long" * 99, "long" * 99 + "er"]
    labels = [*awkward, *(f"u{n}" for n in dict.fromkeys(numbers)), "12"]
    tensor = numbered(labels, backend)
    misses = ["ann\0", "\0", "long" * 98, labels[100] + "0" * 40, labels[100][:-1], "u", None]
    queries, expected = labels + misses, np.append(np.arange(len(labels)) + 1.0, [0] * len(misses))
    backend.check(peek(tensor, {"a": queries}), expected)
    backend.check(peek(tensor, {"a": np.array(queries, object)[None]}), expected[None])
    for at in range(-len(misses), len(awkward) + 5):
        backend.check(peek(tensor, {"a": queries[at]}), expected[at])
    backend.check(peek(tensor, {"a": backend.asarray([12, 13])}), [len(labels), 0.0])
    labels = labels[:20_000]
    pairs = {"a": labels * 2, "b": [0] * len(labels) + [1] * len(labels)}
    tensor = Tensor.from_blocks("tensor(a{},b{})", pairs, backend.asarray(np.arange(2.0 * len(labels))))
    backend.check(peek(tensor, pairs), np.arange(2.0 * len(labels)))


def test_numpy_strings(backend):
    for dtype in ("U", "S", "T", object):
        tensor = numbered(np.array(["ann", "bob"], dtype), backend)
        backend.check(peek(tensor, {"a": np.array([["bob"], ["bo"]], dtype)}), [[2.0], [0]])
        backend.check(peek(tensor, {"a": np.array("ann", dtype)}), 1.0)


def test_enums_and_numpy_scalars(backend):
    class Name(str, enum.Enum):  # noqa: UP042  (this kind prints as "Name.ANN")
        ANN = "ann"

    tensor = numbered([Name.ANN, np.int8(7)], backend)
    backend.check(
        peek(tensor, {"a": [np.str_("ann"), Name.ANN, np.uint64(7), np.float32(7.5)]}), [1.0, 1, 2, 2]
    )


def test_pandas_columns(backend):
    pd = pytest.importorskip("pandas")
    tensor = numbered(pd.Series([2**53, 2**53 + 1], [5, 3], "Int64"), backend)
    nullable = pd.Series([2**53 + 1, None], dtype="Int64")
    for column in (nullable, nullable.astype("category"), nullable.array, pd.Index([2**53 + 1, 0])):
        backend.check(peek(tensor, {"a": column}), [2.0, 0])
    tensor = numbered(pd.Series(["ann", "nan"], dtype="category"), backend)
    for dtype in (None, object, "string", "category"):
        backend.check(peek(tensor, {"a": pd.Series(["ann", None], dtype=dtype)}), [1.0, 0])
    backend.check(peek(backend.asarray([5, 6]), {0: pd.Series([1, None], dtype="Int8")}), [6, 0])


def test_dynamic_indexes_truncate_and_never_wrap(backend):
    x = backend.asarray([10, 20, 30])
    floats = [-1.0, -0.9, 0.0, 2.99, 3.0, np.nan, np.inf, -np.inf, 1e300]
    expected = [-1, 10, 10, 30, -1, -1, -1, -1, -1]
    backend.check(peek(x, {0: backend.asarray(floats)}, default=-1), expected)
    for index, value in zip(floats, expected):
        backend.check(peek(x, {0: index}, default=-1), value)
    backend.check(peek(x, {0: [-1, 2, 3, 2**64 - 1, 10**30]}), [0, 30, 0, 0, 0])
    backend.check(peek(x, {0: backend.asarray([2**64 - 1, 1], "uint64")}), [0, 20])


@pytest.mark.parametrize("dtype", REAL + COMPLEX)
def test_plain_arrays(backend, dtype):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)[:, ::-1]
    array = backend.asarray(x)
    expected = np.stack([x[1, :, 3], np.ones(3, dtype), x[0, :, 3]])
    backend.check(peek(array, {0: backend.asarray([1, 2, 0]), -1: 3}, default=1), expected)
    backend.check(peek(array, {2: [[0], [3]]}), np.moveaxis(x[..., [0, 3]], 2, 0)[:, None])
    backend.check(peek(array, {1: 2}), x[:, 2])


@pytest.mark.no_kernel
def test_empty_batches_and_tensors(backend):
    tensor = Tensor.from_blocks("tensor(a{},x[2])", {"a": []}, backend.asarray(np.zeros((0, 2))))
    backend.check(peek(tensor, {"a": ["p", 0]}, default=4), np.full((2, 2), 4.0))
    backend.check(peek(tensor, {"a": []}), np.zeros((0, 2)))
    backend.check(peek(numbered(["p"], backend), {"a": [[], []]}), np.zeros((2, 0)))
    backend.check(peek(backend.asarray(np.zeros((0, 2))), {0: 0.0}, default=4), [4.0, 4])


@pytest.mark.no_kernel
@pytest.mark.parametrize("label", ["bob", 7])
def test_single_look_ups_on_the_default_route_are_copies(backend, label):
    tensor = Tensor.from_blocks("tensor(a{},x[2])", {"a": [3, label]}, backend.asarray([[1.0, 2], [3, 4]]))
    cases = [({"a": label}, [3.0, 4]), ({"a": label, "x": 1}, 4.0), ({"a": 5}, [0.0, 0])]
    with xops.route("auto"):
        for address, expected in cases * 2:  # the second time, one label takes a shortcut
            result = peek(tensor, address)
            backend.check(result, expected)
            if array_api_compat.is_writeable_array(result):
                result[...] = -1
        backend.check(peek(tensor, {"x": 0}).values, [1.0, 3])


def test_values_are_kept_and_labels_are_copied(backend):
    labels, values = np.array([5, 6]), backend.asarray([1.0, 2])
    tensor = Tensor.from_blocks("tensor(a{})", {"a": labels}, values)
    labels[0] = 9
    assert tensor.values is values and tensor.labels["a"].tolist() == [5, 6]
    with pytest.raises(ValueError, match="read-only"):
        tensor.labels["a"][0] = 9
    entry = tensor.encode("a", backend.asarray([6, 9, 5]))
    assert backend.owns(entry.codes) and len(entry) == 3
    backend.check(peek(tensor.with_values(backend.asarray([3, 4])), {"a": entry[1:]}), [0.0, 3])


def test_explain_follows_the_route():
    tensor = Tensor.parse("tensor(a{}):{1:2}")
    assert "route: kernel" in xops.explain(peek, tensor, {"a": np.array([1, 2])})
    assert "slice" in xops.explain(peek, tensor, {"a": 1})
    for name in ("kernel", "portable"):
        with xops.route(name):
            assert f"route: {name}" in xops.explain(peek, tensor, {"a": 1})


def test_gradients_flow_to_the_values():
    torch = pytest.importorskip("torch")
    values = torch.ones(3, 2, dtype=torch.float64, requires_grad=True)
    labels = {"a": [10**12, 5, 5], "b": ["p", "p", "q"]}
    tensor = Tensor.from_blocks("tensor<float>(a{},b{},x[2])", labels, values)
    batch = peek(tensor, {"a": torch.tensor([10**12, 10**12, 6, 5]), "b": "p"})
    (batch.sum() + 10 * peek(tensor, {"b": "q", "x": 1}).values.sum()).backward()
    assert values.grad.tolist() == [[2, 2], [1, 1], [0, 10]]
    assert Tensor.parse(str(tensor)).values.tolist() == values.tolist()


def test_a_pickle_reads_in_another_process():
    labels = [f"user{n}" for n in range(40_000)]
    saved = pickle.dumps(Tensor.from_blocks("tensor(a{})", {"a": labels}, np.arange(40_000.0)))
    script = "import pickle, sys, xops; print(xops.peek(pickle.load(sys.stdin.buffer), {'a': 'user123'}))"
    done = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True, check=True)
    assert float(done.stdout) == 123


def test_threads_share_a_tensor_whose_index_is_not_built_yet():
    cells = ", ".join(f"{{a:{n % 50},b:{n // 50}}}:{n}" for n in range(2000))
    tensor = Tensor.parse(f"tensor(a{{}},b{{}}):{{{cells}}}")

    def column(b):
        return peek(tensor, {"a": tensor.encode("a", np.arange(50)), "b": b})

    with ThreadPoolExecutor(8) as pool:
        assert_same(np.concatenate(list(pool.map(column, range(40)))), np.arange(2000.0))


def test_jax_arrays_under_jit():
    jax = pytest.importorskip("jax")
    values = jax.numpy.asarray([[1.0, 2], [3, 4], [5, 6]])
    tensor = Tensor.from_blocks("tensor<float>(a{},x[2])", {"a": [-7, 10**9, 2**32 + 5]}, values)
    found = jax.jit(lambda labels: peek(tensor, {"a": labels, "x": 1}))(jax.numpy.asarray([10**9, 5, -7]))
    assert found.tolist() == [4, 0, 2]
    assert peek(tensor, {"a": [2**32 + 5, 5]}).tolist() == [[5, 6], [0, 0]]
    assert str(Tensor.parse("tensor<bfloat16>(x[1]):[1.5]", like=values)) == "tensor<bfloat16>(x[1]):[1.5]"


def test_integer_labels_are_looked_up_without_being_read_on_the_host():
    torch = pytest.importorskip("torch")
    labels = {"a": [10**12, 5, 5], "b": [1, 1, 2]}
    # Reading a meta tensor raises, since it has no values.
    tensor = Tensor.from_blocks("tensor<float>(a{},b{},x[2])", labels, torch.ones(3, 2, device="meta"))
    entry = torch.zeros(9, dtype=torch.int64, device="meta")
    result = peek(tensor, {"a": entry, "b": tensor.encode("b", entry)})
    assert result.is_meta and result.shape == (9, 2)
