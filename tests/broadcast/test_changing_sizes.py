"""One fused function on sizes that change: each call sees its own shapes, and raises its own errors."""

from unittest import mock

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import refused
from xops._runtime import replays

SHAPES = [(4, 6), (5, 8), (7, 9), (1, 6), (9, 3), (6, 6), (4, 6), (12, 31)]


def counted(shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def in_place(x, row):
    y = x * 2
    y += row
    return y


FUNCTIONS = {
    "broadcast": lambda x, row: x * row + x[:, :1],
    "slices": lambda x, row: x[::2, 1:] - row[:-1],
    "shape": lambda x, row: (x[:, ::2] + 1) * (x + row)[:, ::2].shape[1],
    "rows in a loop": lambda x, row: sum(part for part in x) + row,
    "in place": in_place,
    "pool": lambda x, row: xops.pool(x + row, "max", (1, 2), ceil_mode=True) * 2,
    "two results": lambda x, row: xops.argmax_pool(x - row, 3, axes=1)[0] + 1,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.rows("numpy", "torch")
def test_values(backend, name):
    fn = FUNCTIONS[name]
    for shape in SHAPES:
        x, row = counted(shape), counted(shape[1:]) % 3
        backend.check(xops.broadcast(fn, backend.asarray(x), backend.asarray(row)), fn(x, row))


@pytest.mark.rows("numpy", "torch")
def test_errors_arise_at_the_operation(backend):
    def guarded(x, row):
        try:
            return x + row
        except ValueError:
            return x * 2

    for shape in SHAPES:
        x, row = map(backend.asarray, (counted(shape), counted(shape[1:])))
        for fn in (guarded, in_place, FUNCTIONS["pool"], FUNCTIONS["two results"]):
            xops.broadcast(fn, x, row)
    x, narrow, row = (backend.asarray(counted(shape)) for shape in ((3, 2), (3, 1), (5,)))
    backend.check(xops.broadcast(guarded, x, row), counted((3, 2)) * 2)
    with refused(TypeError, "in place", [3, 5], [3, 1]):
        xops.broadcast(in_place, narrow, row)
    with refused(ValueError, "argmax_pool", "axis of 2"):
        xops.broadcast(FUNCTIONS["two results"], x, backend.asarray(counted((2,))))


@pytest.mark.rows("numpy-kernel")
def test_a_sum_that_two_passes_read_is_made_once(backend):
    def unit_means(x):
        total = xops.adaptive_pool(x, "sum", 1, axes=1)[:, 0]
        return total / xops.adaptive_pool(total, "max", 1, axes=1)

    x = counted((3, 20, 8))
    backend.check(xops.broadcast(unit_means, x), unit_means(x))
    assert xops.explain(xops.broadcast, unit_means, x).count("windows over (3, 20, 8)") == 1


TABLE = counted((400, 8))
WRITTEN_SIZES = {
    "heads": lambda x: x.reshape(x.shape[0], x.shape[1], 2, 4).transpose(0, 2, 1, 3) * 2,
    "there and back": lambda x: (x.reshape(-1, 4) - x.reshape(-1, 4).max(1, keepdims=True)).reshape(x.shape),
    "flat": lambda x: x.reshape(len(x), -1) / x.shape[1],
    "positions": lambda x: x + array_namespace(x).arange(x.shape[1], dtype="float32")[:, None],
    "start of a table": lambda x: x * (x[0, 0] * TABLE)[: x.shape[1]],
    "broadcast": lambda x: np.broadcast_to(x[..., :1], x.shape) + np.zeros_like(x),
}


@pytest.mark.parametrize("name", WRITTEN_SIZES)
@pytest.mark.rows("numpy-kernel")
def test_sizes_that_a_function_writes_are_hardly_planned(backend, name, only_general_kernels):
    fn = WRITTEN_SIZES[name]
    with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
        for length in range(100, 160):
            x = counted((10 + length % 7, length, 8)) % 64
            backend.check(xops.broadcast(fn, x), fn(x))
    assert planned.call_count <= 6


@pytest.mark.rows("numpy-kernel", "torch-kernel")
def test_a_crop_of_any_size_is_hardly_planned(backend):
    def centre(image):
        height, width = image.shape
        side = min(height, width) * 7 // 8
        top, left = (height - side) // 2, (width - side) // 2
        return xops.resize(image[top : top + side, left : left + side], (height // 3, 9), method="nearest")

    for n in range(80):
        image = counted((100 + 7 * n, 700 + 11 * n))
        with xops.route("portable"):
            expected = centre(image)
        with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
            backend.check(xops.broadcast(centre, backend.asarray(image)), expected)
        assert n < 60 or not planned.called
