"""A scatter's loops follow its arrays' layouts. Each place still gets its updates in order."""

import itertools

import numpy as np
import pytest

import xops


def laid_out(arrays, orders):
    return [np.asarray(array, order=order) for array, order in zip(arrays, orders, strict=True)]


@pytest.mark.parametrize("orders", ["CCF", "FFC", "FFF"])
def test_elements_in_mixed_layouts(orders):
    rng = np.random.default_rng(0)
    x, i, u = rng.random((2, 19, 11)), rng.integers(-11, 11, (2, 19, 30)), rng.random((2, 19, 30))
    expected = x.copy()
    np.add.at(expected, (*np.indices(i.shape)[:2], i), u)
    np.testing.assert_array_equal(
        xops.scatter_elements(*laid_out((x, i, u), orders), "sum", axis=2), expected
    )


@pytest.mark.parametrize(("orders", "entries"), list(itertools.product(["FC", "FF"], [3, 40])))
def test_columns_that_are_dense_in_memory(orders, entries):
    rng = np.random.default_rng(0)
    (x, u), i = (
        laid_out((rng.random((37, 2)), rng.random((37, entries))), orders),
        rng.integers(0, 2, entries),
    )
    expected = x.copy()
    np.add.at(expected, (slice(None), i), u)
    np.testing.assert_array_equal(xops.scatter(x, i, u, "sum", axis=1), expected)
