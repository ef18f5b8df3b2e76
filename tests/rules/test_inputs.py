"""Every op takes any layout of its input, and refuses what is not one library's plain array."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, described, refused
from tests.matrix import NumPy, Torch, lay_out
from tests.rules.ops import INDICES, X, every_op, every_op_with_out, twice_plus_one, unchanged

LAYOUTS = {
    "transposed": np.asfortranarray(X),
    "spaced": lay_out(X, (160, 8))[1],
    "reversed": X[::-1, ::-1],
    "repeated_row": np.broadcast_to(X[:1], X.shape),
    "repeated_column": np.broadcast_to(X[:, :1], X.shape),
    "overlapping_rows": np.lib.stride_tricks.sliding_window_view(X.ravel()[:22], 17),
}


@every_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(backend, op, layout):
    op(LAYOUTS[layout]).check(backend)


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def field_of_a_record(array):
    records = np.zeros(array.shape, [("flag", "uint8"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@every_op
@pytest.mark.rows("numpy")
@pytest.mark.parametrize("convert", [big_endian, field_of_a_record, unaligned, read_only])
def test_unusual_numpy_memory(backend, op, convert):
    call = op(X)
    call.compare(backend, call.run(convert))


@every_op
@pytest.mark.rows("numpy")
def test_a_memory_mapped_file(backend, op, tmp_path):
    np.save(tmp_path / "x.npy", X)
    call = op(np.load(tmp_path / "x.npy", mmap_mode="r"))
    op(X).compare(backend, call.run(unchanged))


def between_guard_pages(array, at_end):
    """A copy that touches a page which cannot be read, so that a load past the array is a crash."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), "uint8")
    for guard in (0, page + size):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(page), 0)
            == 0
        )
    copy = np.ndarray(array.shape, array.dtype, memory, page + (size - array.nbytes if at_end else 0))
    copy[...] = array
    return copy


@every_op
@pytest.mark.rows("numpy-kernel")
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_no_load_goes_past_an_array(backend, op, dtype):
    for columns in (2, 17, 67):
        call = op(draw.values(draw.generator(0), (6, columns), dtype))
        with described(call):
            call.compare(backend, call.run(lambda array: between_guard_pages(array, at_end=True)))
            call.compare(backend, call.run(lambda array: between_guard_pages(array, at_end=False)))


@every_op
@pytest.mark.no_kernel
@pytest.mark.rows("torch", "torch-cuda")
def test_a_view_with_the_negative_bit(backend, op):
    negated = backend.asarray(1 + 1j * X).conj().imag
    assert negated.is_neg()
    call = op(-X)
    call.compare(
        backend, call.run(lambda array: negated if array.dtype == X.dtype else backend.asarray(array))
    )


@pytest.mark.no_kernel
@pytest.mark.rows("torch", "torch-cuda")
def test_a_view_with_the_conjugate_bit(backend):
    conjugate = backend.asarray([1 + 2j], "complex64").conj()
    backend.check(xops.gather(conjugate, [0]), np.array([1 - 2j], "complex64"))
    backend.check(xops.cast(conjugate.imag, "int8"), np.array([-2], "int8"))


@pytest.mark.parametrize(
    "call",
    [
        Call("cast", np.array(2.5), "int8"),
        Call("broadcast", twice_plus_one, np.array(2.5)),
        Call("gather", X[0], np.array(3)),
        Call("gather_nd", X, np.array([2, 3])),
        Call("gather_reduce", X[0], np.array([2, 3]), "sum"),
    ],
    ids=lambda call: call.name,
)
def test_a_0d_result_is_an_array(backend, call):
    call.check(backend)


NO_INDICES = np.zeros(0, "int64")


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    "call",
    [
        Call("cast", X[:0], "int8"),
        Call("broadcast", twice_plus_one, X[:, :0]),
        Call("gather", X, NO_INDICES),
        Call("gather", X, []),
        Call("gather", X[:0], NO_INDICES, mode="wrap"),
        Call("gather", X[:, :0], INDICES),
        Call("gather_elements", X, INDICES[:0]),
        Call("gather_nd", X, INDICES[:0]),
        Call("gather_reduce", X, INDICES[:0], "mean"),
        Call("gather_reduce", X, INDICES[:, :0], "max", fill_value=7),
        Call("gather_reduce", X, NO_INDICES, "sum", offsets=np.array([0, 0]), fill_value=7),
        Call("gather_reduce", X, INDICES[0], "sum", offsets=NO_INDICES),
        Call("pool", X[:0], "mean", (3,)),
        Call("argmax_pool", X[:, :0], 2, axes=(0,)),
        Call("adaptive_pool", X[:0], "max", (4,)),
        Call("unpool", X[:0, :2], INDICES[:0], (0, 17), axes=(1,)),
    ],
    ids=repr,
)
def test_empty_arrays(backend, call):
    call.check(backend)


@every_op
@pytest.mark.no_kernel
@pytest.mark.rows("numpy")
@pytest.mark.parametrize(
    "x",
    [X.astype(object), X.astype("U8"), X.astype("int64").view("M8[s]"), None, "x"],
    ids=["object", "text", "dates", "none", "str"],
)
def test_what_is_not_an_array_of_numbers_is_refused(backend, op, x):
    call = op(x)
    if (
        isinstance(x, np.ndarray)
        and x.dtype != object
        and call.name in ("gather", "gather_elements", "gather_nd")
    ):
        pytest.skip("the gathers move any elements of a fixed size")
    # A fused function receives what is no array as it is, so there the error is Python's own.
    passed_on = call.name == "broadcast" and not isinstance(x, np.ndarray)
    with refused(TypeError, *[call.name] * (not passed_on)):
        call.run(unchanged)


@pytest.fixture
def foreign(backend):
    """Converts to an array of a library other than the row's."""
    if backend.name != "numpy":
        return NumPy("portable").asarray
    pytest.importorskip("torch")
    return Torch("portable").asarray


@pytest.mark.no_kernel
def test_two_libraries_are_refused(backend, foreign):
    """But for NumPy's arrays after the first operand, and any beside Dask's."""
    if backend.name == "dask":
        pytest.skip("Dask takes NumPy's arrays in any place")
    x, other = sorted([backend.asarray, foreign], key=lambda convert: type(convert(X)) is not np.ndarray)
    with refused(TypeError, "gather"):
        xops.gather(x(X), other(INDICES))
    with refused(TypeError, "gather_reduce"):
        xops.gather_reduce(x(X), x(INDICES), "sum", weights=other(X[:4, :2]))
    with refused(TypeError, "broadcast"):
        xops.broadcast(lambda a, b: a + b, x(X), other(X))
    with refused(TypeError, "broadcast"):
        xops.broadcast(lambda a: a + other(X), x(X))


@every_op_with_out
@pytest.mark.no_kernel
def test_out_of_another_library_is_refused(backend, foreign, op):
    call = op(X)
    with refused(TypeError, call.name):
        call.run(backend.asarray, out=foreign(call.expected))


@pytest.mark.rows("array-api-strict")
def test_two_devices_are_refused(backend):
    with refused(TypeError, "gather", "device"):
        xops.gather(backend.asarray(X), backend.xp.asarray(INDICES))


@pytest.mark.slow
@pytest.mark.rows("numpy-kernel")
def test_more_than_2_to_the_31_elements(backend):
    x = np.zeros(2**31 + 1024, "uint8")
    x[-3] = 9
    backend.check(xops.gather(x, [len(x) - 3, -3, 0]), np.array([9, 9, 0], "uint8"))
    backend.check(xops.pool(x, "max", 1024)[-2:], np.array([0, 9], "uint8"))
    backend.check(xops.argmax_pool(x, 1024)[1][-1:], [len(x) - 3])
    backend.check(xops.broadcast(twice_plus_one, x)[-4:], np.array([1, 19, 1, 1], "uint8"))
