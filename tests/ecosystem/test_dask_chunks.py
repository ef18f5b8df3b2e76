"""Dask chunks that are not what their array declares."""

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.matrix import assert_same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X = np.arange(24, dtype="float32").reshape(6, 4)
OPS = {
    "cast": lambda x: xops.cast(x, "int32"),
    "same cast": lambda x: xops.cast(x, "float32"),
    "quantize": lambda x: xops.cast(x, xops.QType("int4", 4.0)).data,
    "pool": lambda x: xops.pool(x, "sum", (3, 2)),
    "pool across chunks": lambda x: xops.pool(x, "max", (2, 2)),
    "gather": lambda x: xops.gather(x, [3, 1], axis=1),
    "gather across chunks": lambda x: xops.gather(x, [5, 0]),
    "bags": lambda x: xops.gather_reduce(x, [[5, 0]], "sum"),
    "slices": lambda x: xops.broadcast(lambda x: x[1:, :2] + x[:-1, 2:], x),
}
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


@pytest.fixture(autouse=True, params=["auto", "portable"])
def route(request):
    with dask.config.set(scheduler="synchronous"), xops.route(request.param):
        yield


def spoilt(change, array=X, chunks=(3, 4)):
    """`array`, with ``change(chunk)`` in place of its last chunk along axis 0."""
    x = da.from_array(array, chunks)
    last = x.numblocks[0] - 1
    return x.map_blocks(
        lambda chunk, block_id: change(chunk) if block_id[0] == last else chunk, meta=x._meta, name="spoilt"
    )


def test_percentile_declares_float32_and_gives_float64():
    quartiles = da.percentile(da.arange(101, dtype="float32"), [25, 75])
    assert_same(xops.cast(quartiles, "int32").compute(), np.int32([25, 75]))
    assert_same(xops.pool(quartiles, "mean", 2).compute(), np.float32([50]))


@every_op
def test_other_forms_of_the_same_values(op):
    changes = [lambda x, dtype=dtype: x.astype(dtype) for dtype in ("float64", "uint8", ">f4", ">i8")]
    for change in (*changes, np.ndarray.tolist, np.ma.masked_array, lambda x: x.view(np.matrix)):
        assert_same(op(spoilt(change)).compute(), op(X))


@every_op
@pytest.mark.parametrize("chunks", [(3, 4), ((3, 0, 3), 4)], ids=["plain", "rechunked"])
def test_a_chunk_of_another_shape_is_named(op, chunks):
    larger, smaller = (lambda x: np.tile(x, 2)), (lambda x: x[:1].copy())
    for change in (larger, smaller, np.transpose, np.ravel, np.sum, lambda x: x[None], lambda x: 1.5):
        x = spoilt(change, chunks=chunks)
        with refused(ValueError, f"chunk {(x.name, x.numblocks[0] - 1, 0)}", "declares (3, 4)"):
            op(x).compute()


@every_op
def test_a_masked_element_or_text_is_refused(op):
    with refused(TypeError, "chunk ('spoilt", "mask"):
        op(spoilt(lambda x: np.ma.masked_greater(x, 20))).compute()
    with refused(TypeError, "chunk ('spoilt", "<U"):
        op(spoilt(lambda x: x.astype(str))).compute()


@pytest.mark.parametrize(
    ("declared", "value"),
    [("int32", 2.5), ("int8", 300), ("uint64", -1), ("float32", 2**24 + 1), ("float64", 2**53 + 1)],
)
def test_a_value_that_the_declared_dtype_cannot_hold(declared, value):
    x = spoilt(lambda _: np.full(2, value), np.zeros(4, declared), 2)
    with refused(TypeError, "pool: chunk ('spoilt", declared, value):
        xops.pool(x, "max", 2).compute()
    for dtype in ("float64", "int64", declared):
        assert_same(xops.cast(x, dtype).compute(), xops.cast(np.array([0, 0, value, value]), dtype))


def test_a_cast_to_the_declared_dtype_keeps_its_rules():
    x = spoilt(lambda _: np.array([2.5, np.nan]), np.zeros(2, "int32"), 2)
    found = dask.compute(*(xops.cast(x, "int32", rounding=rule) for rule in ("floor", "ceil")))
    assert [result.tolist() for result in found] == [[2, 0], [3, 0]]


@pytest.mark.parametrize("chunks", [-1, 2])
def test_indices_are_checked_too(chunks):
    table = da.arange(8, chunks=chunks)
    assert xops.gather(table, spoilt(np.uint8, np.array([7, 1]), 2)).compute().tolist() == [7, 1]
    literal = da.Array({("literal", 0): np.array([7, 1, 2])}, "literal", ((2,),), dtype="int64")
    with refused(ValueError, "chunk ('literal', 0)"):
        xops.gather(table, literal).compute()


def test_a_python_number_is_a_chunk_of_no_dimensions():
    x = da.from_delayed(dask.delayed(3), (), "float32")
    assert_same(xops.broadcast(lambda x: x / 2, x).compute()[...], np.float32(1.5))
