"""A spelling that has been met before is not read again. Each call still gets its own answer."""

import numpy as np
import pytest

import xops

pytestmark = pytest.mark.rows("numpy-kernel")
X = np.arange(24, dtype="float32").reshape(4, 6) - 7


def changed_through_a_view(x, number):
    y = np.abs(x).clip(0, 9)
    np.negative(y[1:], out=y[1:])
    return np.add(y, number, out=y)


FUNCTIONS = {
    "numbers": lambda x, number: np.copysign(x, np.full_like(x, number)),
    "dtypes": lambda x, number: np.where(x > 0, x.astype("int8"), number),
    "view": changed_through_a_view,
    "several": lambda x, number: np.concatenate(np.split(x, 2, axis=1)[::-1], axis=1) * number,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equal_numbers_of_other_kinds(backend, name):
    for number in [0.0, -0.0, 0, False, 1, True, 1.0]:
        for _ in range(4):
            backend.check(xops.broadcast(FUNCTIONS[name], X, number), FUNCTIONS[name](X, number))


def test_a_size_that_another_operand_had(backend):
    def rows_of_two(other, x):
        return x.reshape(2, 2, -1)[: x.ndim * len(x) // 8 + 1] + other.sum()

    for size in (2, 2, 2, 2, 3, 12, 2):
        other = np.ones(size, "float32")
        backend.check(xops.broadcast(rows_of_two, other, X), rows_of_two(other, X))


BY_SIZE = {
    "squeeze": lambda x: np.squeeze(x) * 2,
    "split": lambda x: np.concatenate(np.array_split(x, 3, axis=1)[::-1], axis=1),
    "mean": lambda x: np.mean(x * 12, axis=1) + np.max(x, axis=1),
    "slices": lambda x: x[-3:, ::2] + x[0, -1],
    "flat": lambda x: np.roll(x.ravel(), 5),
    "tile": lambda x: np.tile(np.flip(x), (2, 1)),
    "differences": lambda x: np.pad(np.diff(x, axis=1), 1, mode="edge"),
}


@pytest.mark.parametrize("name", BY_SIZE)
def test_sizes_that_change(backend, name):
    for shape in [(4, 6), (4, 6), (5, 4), (6, 6), (1, 4), (7, 3), (2, 2), (3, 12), (1, 3), (4, 6)]:
        x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        backend.check(xops.broadcast(BY_SIZE[name], x), BY_SIZE[name](x))
