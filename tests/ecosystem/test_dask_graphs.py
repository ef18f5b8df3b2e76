"""The chunks and tasks of a pool over Dask arrays."""

import numpy as np
import pytest

import xops
from tests.matrix import assert_same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

POOLS = {
    "blocks": lambda x: xops.pool(x, "mean", (2, 3), ceil_mode=True),
    "centred": lambda x: xops.pool(x, "mean", (5, 3), stride=1, padding="same"),
    "trailing": lambda x: xops.pool(x, "max", (30, 4), stride=1, padding=[(29, 0), (3, 0)]),
    "valid": lambda x: xops.pool(x, "mean", (3, 3), stride=1),
    "strided": lambda x: xops.pool(x, "sum", (3, 3), stride=2, padding=1),
    "dilated": lambda x: xops.pool(x, "min", (2, 3), stride=1, dilation=(9, 4)),
    "adaptive": lambda x: xops.adaptive_pool(x, "max", (11, 50)),
}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"), xops.route("portable"):
        yield


@pytest.mark.parametrize("chunks", [(7, 12), (20, 5), (12, 36)], ids=str)
@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_even_chunks_stay_even(pool, chunks):
    x = np.random.default_rng(0).integers(0, 100, (41, 37)).astype("float32")
    result = pool(da.from_array(x, chunks))
    for *inner, last in result.chunks:
        assert len(set(inner)) <= 1
        assert last <= max(inner, default=last)
    assert_same(result.compute(), pool(x), rtol=1e-6)


@pytest.mark.parametrize("pool", [POOLS[name] for name in ("blocks", "centred", "strided")])
def test_only_the_tasks_that_run_are_made(pool):
    x = da.ones((10_000, 10_000), chunks=10)
    result = pool(x)
    assert len(result.dask) >= 1_500_000
    name, layer = result.name, result.dask.layers[result.name]
    assert not layer.is_materialized()
    assert list(layer.cull({(name, 3, 4), ("other", 0, 0)}, ())[0]) == [(name, 3, 4)]


def test_a_later_change_to_the_input_does_not_reach_the_result():
    x = da.arange(8, chunks=4)
    result = xops.pool(x, "sum", 2)
    x[:] = 0
    assert result.compute().tolist() == [1, 5, 9, 13]


def test_parts_merge_in_a_tree_along_several_axes():
    x = np.arange(30 * 22).reshape(30, 22)
    result = xops.adaptive_pool(da.from_array(x, 2), "sum", (1, 1))
    assert max(map(len, result.dask.get_all_dependencies().values())) <= 8
    assert result.compute().item() == x.sum()


def test_a_sliver_does_not_set_the_size_of_chunks():
    result = xops.broadcast(lambda x: xops.pool(x[99:], "max", 2, stride=1), da.arange(200, chunks=100))
    assert result.chunks == ((99, 1),)
    assert result.compute().tolist() == list(range(100, 200))
