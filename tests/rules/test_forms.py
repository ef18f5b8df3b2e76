"""A library's own op changes no result of the portable route, and gives way where it would."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from xops._passes.portable import Evaluation


def test_reusing_a_temporary_changes_no_input_and_no_other_result(backend):
    def chain(x, y):
        shared = x * y
        viewed = shared + 1
        return (shared - x) * shared, viewed[..., :1] + (viewed * 2 + viewed), -(x + y), shared

    x, y = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([2, 3, 4])
    arrays = backend.asarray(x), backend.asarray(y)
    for found, expected in zip((*xops.broadcast(chain, *arrays), *arrays), (*chain(x, y), x, y)):
        backend.check(found, expected)


def test_rows_of_a_long_computation_are_planned_in_linear_time(backend):
    def rows(table, indices):
        for _ in range(60):
            table = table + table
        return xops.gather(table, indices)

    found = xops.broadcast(rows, backend.asarray([1, 2, 3], "float32"), backend.asarray([2]))
    backend.check(found, np.float32([3 * 2.0**60]))


def test_an_index_into_rows_that_are_all_alike_is_checked(backend):
    def rows(x, indices):
        return xops.gather(array_namespace(x).broadcast_to(x, (5, 2)) * 2, indices)

    with pytest.raises(IndexError, match="index 5"):
        backend.to_numpy(xops.broadcast(rows, backend.asarray([1, 2], "float32"), backend.asarray([5])))


def test_one_long_bag_among_short_ones_does_not_drift(backend):
    table, indices = backend.asarray([[0.1]], "float32"), backend.asarray(np.zeros(100_000, "int64"))
    found = xops.gather_reduce(table, indices, "sum", offsets=backend.asarray(np.arange(200)))
    backend.check(found[199:, :], np.float32([[0.1 * 99_801]]), rtol=3e-5)


def test_the_tail_of_the_sigmoid(backend):
    x = np.float32([-87, -20, 0, 20, np.nan, *([] if backend.flushed_dtypes else [-95])])
    expected = (1 / (1 + np.exp(-x.astype("float64")))).astype("float32")
    for end in (-2, len(x)):  # with and without the values that make a library's own give way
        backend.check(xops.sigmoid(backend.asarray(x[1:end])), expected[1:end], rtol=5e-7, atol=3e-45)
    backend.check(xops.sigmoid(backend.asarray(x)), expected, rtol=5e-7, atol=3e-45)


@pytest.mark.parametrize(
    ("call", "most"),
    [
        (lambda x, i: xops.gather(x, i), 4),
        (lambda x, i: xops.gather_reduce(x, i, "max"), 5),
        (lambda x, i: xops.adaptive_pool(x, "max", (1, 1)), 2),
        (lambda x, i: xops.cast(x, xops.QType("int8", 0.5)), 8),
    ],
)
@pytest.mark.rows("numpy-portable", "torch-portable")
def test_the_forms_still_recognise_the_graphs(backend, monkeypatch, call, most):
    counts, evaluate = [], Evaluation.__call__
    monkeypatch.setattr(
        Evaluation, "__call__", lambda self, *args: counts.append(len(self.nodes)) or evaluate(self, *args)
    )
    call(backend.asarray(np.ones((4, 3), "float32")), backend.asarray([[0, 1]]))
    assert 0 < sum(counts) <= most
