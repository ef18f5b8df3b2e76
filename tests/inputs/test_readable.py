"""Whatever NumPy reads, and NumPy's arrays beside those of other libraries."""

import array
import inspect
import subprocess
import sys

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.rules.ops import INDICES, OPS, X, every_op
from xops._inputs.records import RECORDS


def library(name):
    return pytest.importorskip(name)


def h5py_dataset(x):
    return library("h5py").File("x", "w", driver="core", backing_store=False).create_dataset("x", data=x)


HOLDERS = {
    "list": lambda x: x.tolist(),
    "memoryview": memoryview,
    "pandas": lambda x: library("pandas").DataFrame(x),
    "polars": lambda x: library("polars").DataFrame(x, orient="row"),
    "pyarrow": lambda x: library("pyarrow").table(list(x.T), names=list(map(str, range(x.shape[1])))),
    "PIL": lambda x: library("PIL.Image").fromarray(x),
    "h5py": h5py_dataset,
    "zarr": lambda x: library("zarr").array(x),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_every_op_reads_it(holder):
    held = holder(X)
    for op in OPS.values():
        call = op(np.asarray(held))
        results = call.run(lambda x, call=call: held if x is call.arrays[0] else x), call.run(np.asarray)
        assert type(results[0]) is type(results[1])
        np.testing.assert_array_equal(*results, strict=True)
    packed = [xops.cast(x, xops.calibrate(x, "int4")) for x in (held, np.asarray(held))]
    assert packed[0].shape == X.shape and (packed[0].data == packed[1].data).all()


def test_buffers_and_lists():
    assert xops.pool(b"\1\5\2\3", "max", 2).tolist() == [5, 3]
    assert xops.gather(range(5, 9), array.array("i", [3, 0])).tolist() == [8, 5]
    assert xops.peek([[1, 2], [3, 4]], {1: 0}).tolist() == [1, 3]
    assert xops.cast([np.ma.array([1, 2], mask=[0, 1]), [3, 4]], "int8").tolist() == [[1, None], [3, 4]]
    assert xops.broadcast(lambda x, shape: x.reshape(shape), np.ones(4), [2, 2]).shape == (2, 2)
    with refused(TypeError, "cast"):
        xops.cast([1, None], "int8")


COLUMNS = {
    "pandas": lambda x: library("pandas").Series(x, dtype="Int64"),
    "polars": lambda x: library("polars").Series(x),
    "pyarrow": lambda x: library("pyarrow").array(x),
    "pyarrow, chunked": lambda x: library("pyarrow").chunked_array([x]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_null_never_becomes_a_number(column):
    x, out = column([1, None, 3, 2]), np.full(4, 7, "int8")
    np.testing.assert_array_equal(xops.pool(x, "max", 2), [np.nan, 3])
    np.testing.assert_array_equal(xops.broadcast(lambda a: a * 2, x), [2, np.nan, 6, 4])
    assert xops.pool(x, "count", 2, skipna=True).tolist() == [1, 2]
    assert xops.gather(np.arange(4) * 2, column([3, 1])).tolist() == [6, 2]
    for call in (
        lambda: xops.cast(x, "int8"),
        lambda: xops.cast(x, "int8", out=out),
        lambda: xops.cast(x, xops.QType("int8", 1.0)),
        lambda: xops.pool(x, "max", 2, dtype="int8"),
        lambda: xops.broadcast(lambda a: (a, a.astype(int)), x),
        lambda: xops.gather(np.ones(4), x, mode="fill"),
    ):
        with refused(ValueError, "has nulls"):
            call()
    assert (out == 7).all()


def test_nulls_that_arrow_itself_would_fill():
    arrow = library("pyarrow")
    column = arrow.chunked_array([arrow.array([5.0, None, 7.0]).dictionary_encode()])
    for x in (column, arrow.table({"a": column})):
        with refused(ValueError, "cast", "has nulls"):
            xops.cast(x, "float32")


@every_op
def test_numpy_operands_beside_any_library(backend, op):
    def awkward(x):
        return x[::-1].astype(x.dtype.newbyteorder(">"))[::-1]

    call = op(X)
    call.compare(backend, call.run(lambda x: backend.asarray(x) if x is X else awkward(x)))


def test_numpy_masks_scales_and_weights(backend):
    scales, weights = np.linspace(1, 2, 6, dtype="float32"), X[:4, :2]
    for call in (
        lambda x: xops.pool(x, "max", (2, 2), where=X[0] > 0),
        lambda x: xops.gather_reduce(x, INDICES, "sum", weights=weights),
        lambda x: xops.peek(x, {1: INDICES[::-1]}),
        lambda x: xops.cast(
            xops.gather(xops.cast(x, xops.QType("int8", scales, axis=0)), INDICES), "float32"
        ),
        lambda x: xops.broadcast(lambda a, b: xops.gather(a * b, INDICES), x, X[0]),
    ):
        backend.check(call(backend.asarray(X)), call(X), rtol=1e-5, atol=1e-3)


def test_dask_takes_a_numpy_call_over():
    table, indices = X.copy(), library("dask.array").from_array(INDICES, 2)
    rows, total = xops.gather(table, indices), xops.broadcast(lambda a, b: a[:4, :2] + b, table, indices)
    table[...] = 0  # they were read at the call
    np.testing.assert_array_equal(rows.compute(), X[INDICES])
    np.testing.assert_array_equal(total.compute(), X[:4, :2] + INDICES)


def test_every_public_function_of_arrays_has_a_record_and_uses_it():
    xarray = library("xarray")
    no_arrays = {"explain", "route", "get_num_threads", "set_num_threads"}
    functions = {name: x for name in xops.__all__ if inspect.isfunction(x := getattr(xops, name))}
    for name in functions.keys() - no_arrays - {"fuse", "broadcast"}:
        parameters = inspect.signature(functions[name]).parameters.values()
        first, *needed = (x.name for x in parameters if x.default is x.empty)
        assert RECORDS[name].values[0] == first
        with refused(TypeError, name, "Dataset"):  # which only reading it says
            functions[name](xarray.Dataset(), **dict.fromkeys(needed))


def test_no_library_is_imported_unless_it_was_handed_over():
    script = """
import sys, numpy as np, xops
assert not [name for name in sys.modules if name.startswith("xops._inputs")]
xops.gather([1.0, 2.0], memoryview(np.array([0])))
xops.broadcast(lambda x: x + 1, [1.0])
print(*{"numpy.ma", "xarray", "pandas", "polars", "pyarrow", "PIL", "h5py", "zarr", "dask"} & {*sys.modules})
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
    )
