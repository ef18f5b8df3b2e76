"""Gathers whose answers are known: clDNN's cases, XNNPACK's indirection, and other libraries' faults."""

import functools

import numpy as np
import pytest

import xops
from tests import draw, webnn
from tests.calls import Call, described, refused
from tests.draw import LENGTHS
from tests.matrix import INTEGERS


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "indices", "axis", "flat"),
    [
        ((2, 2), [[0, 1, 1, 0]], 0, [1, 2, 3, 4, 3, 4, 1, 2]),
        ((3, 2, 2), [[0, 1], [2, 1]], 0, [*range(1, 13), 5, 6, 7, 8]),
        ((2, 2, 3), [[0, 1], [2, 1]], 2, [1, 2, 3, 2, 4, 5, 6, 5, 7, 8, 9, 8, 10, 11, 12, 11]),
        ((2, 3, 2), [[0, 1], [2, 1]], 1, [1, 2, 3, 4, 5, 6, 3, 4, 7, 8, 9, 10, 11, 12, 9, 10]),
    ],
)
def test_cldnn(backend, dtype, shape, indices, axis, flat):
    x = np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)
    result = xops.gather(backend.asarray(x), backend.asarray(indices, "float32"), axis=axis)
    expected_shape = shape[:axis] + np.shape(indices) + shape[axis + 1 :]
    backend.check(result, np.array(flat, dtype).reshape(expected_shape))


@functools.cache
def indirection(dtype, elements):
    """Rows, windows of a shuffled table, and the maxima, by XNNPACK's own formula."""
    rng = draw.generator(elements, dtype)
    pixels, channels = draw.pick(rng, (1, 2, 5)), draw.pick(rng, (1, 3, 16, 17, 67))
    step, offset = int(rng.integers(1, elements + 3)), draw.pick(rng, (0, 1, 19))
    low, high = (150, 240) if dtype == "uint8" else (1.5, 7.0)
    clamp = draw.pick(rng, (None, (low, None), (None, high), (low, high)))
    table = rng.permutation((pixels - 1) * step + elements)
    rows = draw.values(rng, (len(table), offset + channels), dtype)
    windows = np.array([[table[i * step + j] for j in range(elements)] for i in range(pixels)])
    maxima = rows[windows, offset:].max(axis=1)
    return rows, offset, windows, clamp, maxima.clip(*clamp) if clamp else maxima


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("gap", [0, 5])
def test_xnnpack_max_pool(backend, dtype, gap):
    for elements in range(1, 27):
        rows, offset, windows, clamp, maxima = indirection(dtype, elements)
        pixels, channels = maxima.shape
        expected = np.full((pixels, channels + gap), 99, dtype)
        output = backend.asarray(expected)
        expected[:, :channels] = maxima
        with described(f"{elements=} {pixels=} {channels=} {offset=} {clamp=}"):
            table, view = backend.asarray(windows), output[:, :channels]
            xops.gather_reduce(backend.asarray(rows)[:, offset:], table, "max", clamp=clamp, out=view)
            backend.check(output, expected)


def test_one_table_serves_every_image_of_a_batch(backend):
    images = draw.values(draw.generator(0), (3, 4, 6, 17), "uint8")
    table = np.arange(24).reshape(2, 2, 3, 2).transpose(0, 2, 1, 3).reshape(2, 3, 4)
    expected = images.reshape(3, 2, 2, 3, 2, 17).max(axis=(2, 4))
    pixels, table = images.reshape(3, 24, 17), backend.asarray(table)
    for image, maxima in zip(pixels, expected):
        backend.check(xops.gather_reduce(backend.asarray(image), table, "max"), maxima)
    at_once = xops.gather_reduce(backend.asarray(pixels.transpose(1, 0, 2)), table, "max")
    backend.check(at_once, expected.transpose(1, 2, 0, 3))


@pytest.mark.parametrize(("dtype", "index", "expected"), [("int8", -1, 299), ("uint8", 200, 200)])
def test_a_narrow_index_into_a_longer_axis(backend, dtype, index, expected):
    for length in LENGTHS:
        result = xops.gather(backend.asarray(np.arange(300)), backend.asarray(np.full(length, index, dtype)))
        backend.check(result, np.full(length, expected))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("clip", [10, 10, 10, 30, 10, 30, 30, 30]),
        ("wrap", [30, 30, 10, 30, 10, 30, 10, 20]),
        ("fill", [-5, -5, 10, 30, 10, 30, -5, -5]),
    ],
)
def test_modes(backend, mode, expected):
    x, indices = backend.asarray([10, 20, 30]), backend.asarray([-7, -4, -3, -1, 0, 2, 3, 7])
    backend.check(xops.gather(x, indices, mode=mode, fill_value=-5), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", ["clip", "wrap", "fill"])
def test_extreme_indices(backend, dtype, mode):
    indices = np.tile(draw.edge_values(dtype), 3)
    for size in (3, 301):
        Call("gather", np.arange(size, dtype="int32"), indices, mode=mode, fill_value=-1).check(backend)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_floating_index_that_is_not_whole_is_out_of_range(backend, dtype):
    indices = backend.asarray(np.array([1, -1, -0.0, 0.5, -0.5, np.nan, np.inf, -np.inf, 3, 6e4]), dtype)
    result = xops.gather(backend.asarray([10, 20, 30]), indices, mode="fill", fill_value=-1)
    backend.check(result, [20, 30, 10, -1, -1, -1, -1, -1, -1, -1])


def test_python_indices(backend):
    x = backend.asarray([[1, 2], [3, 4], [5, 6]])
    backend.check(xops.gather(x, -1), [5, 6])
    backend.check(xops.gather(x, [[2], [0]]), [[[5, 6]], [[1, 2]]])
    backend.check(xops.gather_elements(x, [[2, 0]]), [[5, 2]])
    backend.check(xops.gather_nd(x, [[2, 0], [0, 1]]), [5, 2])
    backend.check(xops.gather_reduce(x, [0, 2, 1], "sum", offsets=[0, 2]), [[6, 8], [3, 4]])


def test_fill_value_is_exact_and_never_stale(backend):
    indices = backend.asarray([5])
    for dtype, fill in [("uint64", 2**64 - 1), ("int64", 2**53 + 1), ("float32", np.nan)]:
        result = xops.gather(backend.asarray([1], dtype), indices, mode="fill", fill_value=fill)
        backend.check(result, np.array([fill], dtype))
    for zero in (0.0, -0.0):
        result = xops.gather(backend.asarray([1.0]), indices, mode="fill", fill_value=zero)
        backend.check(result, [zero], signed_zeros=True)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [5.0, -9, 2, -9]),
        ("mean", [2.5, -9, 2, -9]),
        ("max", [4.0, -9, 2, -9]),
        ("min", [1.0, -9, 2, -9]),
    ],
)
def test_empty_and_padded_bags(backend, op, expected):
    x, indices = backend.asarray([1.0, 2.0, 4.0, 8.0]), backend.asarray([1, 0, 3, 2, 1, 3])
    offsets = backend.asarray([1, 4, 4, 5])
    backend.check(
        xops.gather_reduce(x, indices, op, offsets=offsets, padding_index=3, fill_value=-9), expected
    )


def test_padding_index_is_compared_with_the_entry_as_written(backend):
    x, indices = backend.asarray([1, 2, 4]), backend.asarray([[0, -1, 2, 1]])
    backend.check(xops.gather_reduce(x, indices, "sum", padding_index=-1), [7])
    backend.check(xops.gather_reduce(x, backend.asarray([[0, 99]]), "sum", padding_index=99), [1])


def test_bags_accumulate_in_float32(backend):
    x, indices = backend.asarray([[1, 60000]], "float16"), backend.asarray(np.zeros((1, 4096), "int32"))
    backend.check(xops.gather_reduce(x, indices, "mean"), np.array([[1, 60000]], "float16"))


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("dtype", "index"),
    [
        ("uint64", 2**64 - 1),
        ("int64", 3),
        ("int64", -4),
        ("int64", 2**32),
        ("int64", -(2**63)),
        ("float32", 1.5),
    ],
)
def test_an_index_out_of_range_is_named_with_its_position(backend, dtype, index):
    x = backend.asarray([10, 20, 30])
    for length in LENGTHS:
        indices = np.zeros(length, dtype)
        indices[-1] = index
        with refused(IndexError, "gather", index, length - 1):
            xops.gather(x, backend.asarray(indices))
    backend.check(xops.gather(x, [1]), [20])


@pytest.mark.no_kernel
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_an_empty_axis_has_no_valid_index(backend, mode):
    with refused(IndexError, "gather"):
        xops.gather(backend.asarray(np.zeros((0, 3))), backend.asarray([0]), mode=mode)


@pytest.mark.no_kernel
def test_an_empty_axis_can_be_filled(backend):
    result = xops.gather(backend.asarray(np.zeros((0, 3))), backend.asarray([0]), mode="fill", fill_value=7)
    backend.check(result, np.full((1, 3), 7.0))


@webnn.cases("baseline-gather", "wpt-gather", "baseline-gatherElements", "baseline-gatherND")
def test_webnn(backend, case):
    op = {"gather": xops.gather, "gatherElements": xops.gather_elements, "gatherND": xops.gather_nd}[
        case["op"]
    ]
    x, indices = webnn.array(case["inputs"]["input"]), webnn.array(case["inputs"]["indices"], "int64")
    result = op(backend.asarray(x), backend.asarray(indices), mode="clip", **case["options"])
    backend.check(result, webnn.array(case["expected"]))


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("row", [(), (3,)])
def test_one_odd_index_among_many_usual_ones(backend, row):
    rng = draw.generator(0)
    x, usual = draw.values(rng, (50, *row), "int32"), rng.integers(0, 50, 5000)
    for place in (0, 7, 8, 511, 1030, 4999):
        indices, added = usual.copy(), x.copy()
        indices[place] = -2
        np.add.at(added, indices, 1)
        backend.check(xops.gather(x, indices), x[indices])
        backend.check(xops.gather_reduce(x, indices, "min"), x[indices].min(0))
        backend.check(xops.scatter(x, indices, 1, "sum"), added)
        indices[place] = 50
        for call in (
            Call("gather", x, indices),
            Call("gather_reduce", x, indices, "min"),
            Call("scatter", x, indices, 1, "sum"),
        ):
            with refused(IndexError, f"position {place}"):
                call.run(backend.asarray)
