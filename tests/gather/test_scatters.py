"""The scatters, against the oracle, NumPy, torch and the examples of ONNX's definitions."""

import functools
import os
import tracemalloc

import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.calls import Call, check_all, refused
from tests.gather.test_random import FAMILIES
from tests.matrix import COMPLEX, FLOAT8, FLOATS
from xops_backends import counters

OPS = ("set", "sum", "prod", "max", "min")
UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
MUTABLE = ("numpy", "torch", "torch-cuda", "cupy", "cuda-host", "array-api-strict", "dask")


@functools.cache
def random_call(seed, family):
    rng = draw.generator(seed, "scatter", family)
    mode = draw.pick(rng, ("raise", "raise", "clip", "wrap", "fill"))
    while (read := FAMILIES[family](rng, mode)).options.get("batch_dims"):
        pass
    (x, indices), shape = read.args, read.expected.shape
    op, dtype = "set" if x.dtype.name in COMPLEX else draw.pick(rng, OPS), x.dtype.name
    shape = draw.pick(rng, (shape, shape, shape, shape[1:], (*shape[:-1], 1)[: len(shape)]))
    updates = draw.values(rng, shape, dtype, special=op != "prod" and draw.chance(rng, 0.3))
    if op == "prod" and dtype in FLOATS:  # powers of two, whose products are exact in any order
        updates = np.asarray(rng.choice([1, 1, 1, -1, 2, 0.5], shape)).astype(dtype)
    options = {key: read.options[key] for key in ("axis",) if key in read.options}
    options |= {"mode": mode.replace("fill", "drop"), "wrap_negative": mode == "raise" or draw.chance(rng)}
    return Call(family.replace("gather", "scatter"), x, indices, draw.restride(rng, updates), op, **options)


@pytest.mark.parametrize("family", ["gather", "gather_elements", "gather_nd"])
def test_against_the_oracle(backend, seeds, family):
    check_all(backend, [random_call(seed, family) for seed in seeds[::2]])


@pytest.mark.rows(*MUTABLE)
@pytest.mark.parametrize("op", OPS)
def test_in_place(backend, op):
    rng = draw.generator(0, op)
    for dtype, rows in [("float32", 300), ("float16", 300), ("float16", 5), ("uint16", 300), ("bool", 300)]:
        if backend.has(dtype):
            x, updates = (
                draw.restride(rng, draw.values(rng, (rows, 3), dtype)),
                draw.values(rng, (2, 4, 3), dtype),
            )
            call = Call("scatter", x, np.array([[1, 999, 0, 1], [-1, 1, 4, 4]]), updates, op, mode="drop")
            target, *others = map(backend.asarray, call.arrays)
            assert xops.scatter(target, *others, op, mode="drop", out=target) is target
            call.compare(backend, target)


@pytest.mark.rows(*MUTABLE)
@pytest.mark.parametrize("rows", [4, 4000])
def test_a_call_in_place_that_raises_changes_nothing(backend, rows):
    x = backend.asarray(np.zeros((rows, 2), "int8"))
    with refused(IndexError, "scatter", 7777, "position 2"):
        xops.scatter(x, backend.asarray([0, 1, 7777]), 1, "sum", out=x)
    with refused(OverflowError, "scatter", "updates", 300):
        xops.scatter(x, backend.asarray([0, 1]), backend.asarray([[1], [300]]), out=x)
    backend.check(x, np.zeros((rows, 2), "int8"))


@pytest.mark.rows("numpy", "torch")
def test_updates_and_indices_may_be_a_part_of_the_array_that_changes(backend):
    x = backend.asarray(np.array([3, 2, 1, 0, *range(4, 64)]))
    xops.scatter(x, x[:4], x[:4], "sum", out=x)
    backend.check(x, np.array([3, 3, 3, 3, *range(4, 64)]))


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("op", ["set", "sum"])
def test_in_place_does_not_touch_the_rest(backend, tmp_path, op):
    x = np.memmap(tmp_path / "table", "float32", "w+", shape=(1 << 22, 16))
    xops.scatter(x, [5, -1], 2.0, op, out=x)
    tracemalloc.start()
    xops.scatter(x, [7, -1], 2.0, op, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    if os.name == "posix":  # where the file is sparse
        assert (tmp_path / "table").stat().st_blocks < 1 << 16
    assert x[[5, 6, 7, -1], 0].tolist() == [2, 0, 2, 4 if op == "sum" else 2]


@pytest.mark.rows("numpy-kernel", "torch-kernel")
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [
        pytest.param((3001, 67), 0, 20_001, id="rows"),
        pytest.param((9001, 67), 0, 7001, id="many_rows"),
        pytest.param((200_000,), 0, 300_001, id="flat"),
        pytest.param((20_000, 3), 0, 100_001, id="two_copies"),
        pytest.param((50,), 0, 300_001, id="few_places"),
        pytest.param((33, 1000), 1, 9001, id="last_axis"),
    ],
)
def test_any_number_of_threads_gives_the_same_bits(backend, shape, axis, count):
    rng, before = draw.generator(0), xops.get_num_threads()
    x, indices = rng.random(shape, "float32"), rng.integers(-shape[axis], shape[axis], count)
    indices[count // 50 :] %= shape[axis]  # so that most need no rule
    updates, places = rng.random(x.take(indices, axis).shape, "float32"), (*[slice(None)] * axis, indices)
    for op in ("set", "sum"):
        expected = x.astype("float64")
        expected.__setitem__(places, updates) if op == "set" else np.add.at(expected, places, updates)
        results = []
        try:
            for threads in (1, 2, 5):
                xops.set_num_threads(threads)
                results.append(Call("scatter", x, indices, updates, op, axis=axis).run(backend.asarray))
        finally:
            xops.set_num_threads(before)
        backend.check(results[0], expected.astype("float32"), rtol=1e-5)
        assert len({backend.to_numpy(result).tobytes() for result in results}) == 1


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "complex128"])
def test_threads_share_places_of_any_dtype_along_two_axes(backend, dtype):
    rng = draw.generator(0, dtype)
    x, updates = draw.values(rng, (3, 40_000), dtype), draw.values(rng, (60_000,), dtype)
    indices, expected = rng.integers(0, (3, 40_040), (60_000, 2)), x.copy()
    kept = indices[:, 1] < 40_000
    expected[tuple(indices[kept].T)] = updates[kept]
    backend.check(xops.scatter_nd(x, indices, updates, mode="drop"), expected)


@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_rows_that_are_set_many_times(backend, mode):
    rng = draw.generator(0)
    x, indices = draw.values(rng, (3, 7, 9), "int16"), rng.integers(-2, 3 if mode == "raise" else 9, (4, 10))
    Call("scatter", x, indices, draw.values(rng, (3, 4, 10, 9), "int16"), axis=1, mode=mode).check(backend)
    Call(
        "scatter_nd", x, indices.reshape(20, 2).repeat(2, 0), np.int16(np.arange(40))[:, None], mode=mode
    ).check(backend)


@pytest.mark.rows("numpy-kernel")
def test_private_copies_share_their_kernels_among_sizes(backend):
    def check(size, count):
        indices = draw.generator(count).integers(0, size, count)
        backend.check(
            xops.scatter(np.zeros(size, "int64"), indices, 1, "sum"), np.bincount(indices, minlength=size)
        )

    check(700, 140_001)
    check(900, 150_003)
    compiled = counters.compilations
    check(40_000, 400_001)
    check(90_000, 190_001)
    assert counters.compilations == compiled


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("axis", [0, 1])
def test_elements_against_torch(backend, op, axis):
    torch, rng = pytest.importorskip("torch"), draw.generator(0)
    x, indices = rng.random((40, 130)) + 0.5, rng.integers(0, 40, (37, 130) if axis else (90, 130))
    updates = rng.random(indices.shape) + 0.5
    how = {"max": "amax", "min": "amin"}.get(op, op)
    expected = torch.asarray(x).scatter_reduce(axis, torch.asarray(indices), torch.asarray(updates), how)
    result = Call("scatter_elements", x, indices, updates, op, axis=axis).run(backend.asarray)
    backend.check(result, expected.numpy(), rtol=1e-12)


def test_the_examples_of_onnx(backend):
    def check(name, expected, x, indices, updates, *op, **options):
        result = Call(name, np.float32(x), np.array(indices), np.float32(updates), *op, **options)
        backend.check(result.run(backend.asarray), np.float32(expected))

    row, square = [[1, 2, 3, 4, 5]], [[2, 1.5, 0], [1, 0, 2.5], [0, 2.25, 1.25]]
    check(
        "scatter_elements", square, np.zeros((3, 3)), [[1, 0, 2], [0, 2, 1]], [[1, 1.5, 1.25], [2, 2.25, 2.5]]
    )
    check("scatter_elements", [[1, 1.5, 2.5, 4, 5]], row, [[1, -3]], [[1.5, 2.5]], axis=1)
    check("scatter_elements", [[1, 6, 3, 4, 5]], row, [[1, 1]], [[1.5, 2.5]], "sum", axis=1)
    check("scatter_nd", [1, 11, 3, 10, 9, 6, 7, 12], range(1, 9), [[4], [3], [1], [7]], [9, 10, 11, 12])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", FLOAT8[2]])
@pytest.mark.parametrize("rows", [2, 30_000])
def test_small_floats_accumulate_in_float32(backend, dtype, rows):
    x = np.zeros(rows, dtype)
    x[1] = np.inf
    result = xops.scatter(backend.asarray(x), backend.asarray(np.zeros(4096, "int32")), 1, "sum")
    x[0] = 4096
    backend.check(result, x)


def test_a_long_float32_sum_does_not_drift(backend):
    result = xops.scatter(
        backend.asarray(np.float32([2**24])), backend.asarray(np.zeros(5000, "uint8")), 1, "sum"
    )
    backend.check(result, np.float32([2**24 + 5000]))


@pytest.mark.no_kernel
def test_empty_arrays(backend):
    x, none = np.ones((3, 2), "float32"), np.zeros(0, "int64")
    Call("scatter", x, none, x[:0], "sum").check(backend)
    Call("scatter", x[:0], np.array([1]), x[:1], mode="drop").check(backend)
    Call("scatter_nd", x[:, :0], np.array([[1]]), x[:1, :0], "max").check(backend)
    with refused(IndexError, "size 0"):
        Call("scatter", x[:0], np.array([1]), x[:1], mode="clip").run(backend.asarray)


X = np.zeros((4, 3), "int32")
REFUSED = [
    (Call("scatter", X, [0, 4], 1), IndexError, "index 4 at position 1"),
    (Call("scatter", X, [0, -1], 1, wrap_negative=False), IndexError, "index -1"),
    (Call("scatter", X, np.array([0.5]), 1), IndexError, "0.5"),
    (Call("scatter", X, np.array([True]), 1), TypeError, "indices"),
    (Call("scatter", X, [0], 1.5), TypeError, "updates"),
    (Call("scatter", X, [0], None), TypeError, "updates"),
    (Call("scatter", X, [0], 2**40), OverflowError, "updates"),
    (Call("scatter", X, [0, 1], X), ValueError, "(4, 3)"),
    (Call("scatter", X, [0], 1, "mean"), ValueError, "mean"),
    (Call("scatter", X, [0], 1, mode="fill"), ValueError, "drop"),
    (Call("scatter", X, [0], 1, wrap_negative="no"), TypeError, "wrap_negative"),
    (Call("scatter", X.astype("complex64"), [0], X[0].astype("complex64"), "max"), TypeError, "complex64"),
    (Call("scatter_elements", X, [0], 1), ValueError, "rank"),
    (Call("scatter_nd", X, [[0, 3]], 1), IndexError, "(0, 1)"),
]


@pytest.mark.no_kernel
@pytest.mark.parametrize(("call", "error", "word"), REFUSED, ids=[repr(call) for call, *_ in REFUSED])
def test_refused(backend, call, error, word):
    with refused(error, call.name, word):
        call.run(backend.asarray)


def test_inside_a_fused_function(backend):
    def messages(x, source, target):
        summed = xops.scatter(x * 2, target, xops.gather(x, source) + 1, "sum")
        return xops.scatter(summed, source[:2], 0.5, "min") - x, summed

    rng = draw.generator(0)
    x, (source, target) = draw.values(rng, (9, 5), "float32"), rng.integers(0, 9, (2, 40))
    summed = oracle.scatter(x * 2, target, x[source] + 1, "sum")
    results = xops.fuse(messages)(*map(backend.asarray, (x, source, target)))
    backend.check(results[0], oracle.scatter(summed, source[:2], 0.5, "min") - x)
    backend.check(results[1], summed)
