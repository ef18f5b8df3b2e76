"""Dask arrays: lazy, right for any chunks, and at home on a cluster."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, as_tuple, described, refused
from tests.ecosystem.uses import INDICES, USES, X
from tests.matrix import assert_same
from tests.pool.test_random import OPS, draw_geometry, draw_input
from xops_backends import counters
from xops_backends.cpu import team

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def watched(array, chunks):
    """A Dask array, and the list of the chunks that have been read from it."""
    read = []

    def reading(chunk, block_id):
        read.append(block_id)
        return chunk

    return da.from_array(array, chunks).map_blocks(reading, meta=array[:0]), read


@pytest.mark.parametrize("name", USES)
def test_every_op_is_lazy_and_runs_kernels(name):
    x, read = watched(X, (1, 3, 4, 7))
    result = USES[name](x, da.from_array(INDICES, 1))
    assert not read
    launches = counters.launches
    values = result.compute()
    assert counters.launches > launches
    assert len(read) == len(set(read))
    assert_same(values, USES[name](X, INDICES), rtol=1e-6, atol=1e-6)


def test_pools_over_any_chunks(seeds):
    for seed in seeds:
        rng = draw.generator(seed, "chunks")
        x, axes = draw_input(rng, ("float32", "int8"))
        call = draw.pick(
            rng,
            [
                Call("pool", x, draw.pick(rng, OPS), **draw_geometry(rng, x, axes)),
                Call("argmax_pool", x, **draw_geometry(rng, x, axes)),
                Call("adaptive_pool", x, draw.pick(rng, OPS), draw.sizes(rng, len(axes), 5), axes=axes),
            ],
        )
        pooled = [axis % x.ndim for axis in axes]
        chunks = tuple(int(rng.integers(1, 5)) if axis in pooled else -1 for axis in range(x.ndim))
        with described((call, chunks)), xops.route("portable"):
            results = dask.compute(*as_tuple(call.run(lambda x, chunks=chunks: da.from_array(x, chunks))))
            for result, expected in zip(results, as_tuple(call.expected), strict=True):
                assert_same(result, expected, rtol=2e-6 * (expected.dtype.kind == "f"))


@pytest.mark.parametrize(
    ("most", "function"),
    [
        (1, lambda x: xops.pool(x, "mean", (2, 2))),
        (1, lambda x: xops.broadcast(lambda x: xops.cast(x * 2 + 1, "int8"), x)),
        (4, lambda x: xops.pool(x, "max", (3, 3), stride=1, padding=1)),
        (4, lambda x: xops.pool(x, "mean", (21, 21), stride=1, padding="same")),
        (6, lambda x: xops.argmax_pool(x, (3, 3), stride=2)[1]),
        (2, lambda x: xops.adaptive_pool(x, "mean", (1, 1))),
    ],
)
def test_the_task_count_is_linear_in_the_chunks(most, function):
    x = da.zeros((96, 96), chunks=8)
    assert len(function(x).dask) - len(x.dask) <= most * x.npartitions


def test_a_long_window_merges_its_parts_in_a_tree():
    x = np.arange(300.0)
    values, positions = xops.argmax_pool(da.from_array(x % 100, 2), 300)
    assert max(map(len, values.dask.get_all_dependencies().values())) <= 8
    assert [array.tolist() for array in dask.compute(values, positions)] == [[99], [99]]


def test_a_gather_at_a_list_reads_only_its_chunks():
    x, read = watched(np.arange(100), 10)
    assert xops.gather(x, [95, 3, -1]).compute().tolist() == [95, 3, 99]
    assert sorted(read) == [(0,), (9,)]
    assert xops.gather(x, list(range(100))[::-1]).chunksize == (10,)


@pytest.mark.parametrize("chunks", [-1, 3])
def test_a_bad_lazy_index_raises_when_it_is_computed(chunks):
    result = xops.gather(da.arange(8, chunks=chunks), da.arange(9, chunks=2))
    with refused(IndexError, "gather", "index 8 at position 8"):
        result.compute()


def test_empty_chunks_are_fine_and_unknown_ones_are_refused():
    x = da.from_array(np.arange(6), ((2, 0, 3, 1, 0),))
    assert xops.pool(x, "sum", 2).compute().tolist() == [1, 5, 9]
    with refused(ValueError, "cast", "compute_chunk_sizes"):
        xops.cast(x[x > 2], "int8")
    with refused(ValueError, "broadcast", "compute_chunk_sizes"):
        xops.broadcast(abs, x[x > 2])


@pytest.mark.parametrize("axis", [0, 1])
def test_unknown_chunks_are_refused_by_a_function_that_has_run(axis):
    x = da.ones((4, 4), chunks=2)
    assert xops.broadcast(lambda x: x[1:, 1:], x).shape == (3, 3)
    with refused(ValueError, "broadcast", "compute_chunk_sizes"):
        xops.broadcast(lambda x: x[1:, 1:], da.compress(x[0] > 0, x, axis))


def test_a_long_chain_with_a_check_can_be_sent_to_workers():
    def chain(x, indices):
        for _ in range(900):
            x = x + 1
        return xops.gather(x, indices)

    with xops.route("portable"):
        result = xops.broadcast(chain, da.arange(4, chunks=2), da.arange(2, chunks=1))
    assert pickle.loads(pytest.importorskip("cloudpickle").dumps(result)).compute().tolist() == [900, 901]


@pytest.mark.parametrize("key", np.s_[::-1, 9:0:-4, 1::3, 4:5, 6], ids=str)
def test_slices_in_a_fused_function(key):
    x = np.arange(33).reshape(3, 11)
    result = xops.broadcast(lambda x: x[:, key] + 1, da.from_array(x, (2, 3)))
    assert_same(result.compute(), x[:, key] + 1)


def test_names_tell_calls_apart():
    x = da.arange(8.0, chunks=3)
    names = [xops.broadcast(lambda x, k: x * k, x, k).name for k in (2, 3, 2)]
    assert names[0] == names[2] != names[1]


def test_a_task_starts_no_threads(monkeypatch):
    monkeypatch.setattr(team._workers, "_run", None, raising=False)
    monkeypatch.setattr(team._workers, "_grow", None)
    total = xops.cast(da.ones((2, 1 << 21), chunks=(1, -1)), "int8").sum()
    assert total.compute(scheduler="threads") == 1 << 22


def test_the_example_on_a_local_cluster(capsys):
    pytest.importorskip("distributed")
    pytest.importorskip("zarr")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_volume.py"))
    with dask.config.set(scheduler=None):
        example["main"]((67, 301, 20), "1GiB")
    printed = capsys.readouterr().out
    assert printed.count("9 levels down to (1, 1, 1)") == 2
    assert "a corner of each level matches NumPy" in printed
