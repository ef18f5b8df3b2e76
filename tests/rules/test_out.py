"""`out=`, and what a call may and may not do to memory."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import Call, refused
from tests.rules.ops import INDICES, X, every_op, every_op_with_out, unchanged

SENTINEL = 77

VIEWS = {
    "whole": (lambda r, c: np.empty((r, c)), np.s_[:, :]),
    "inset": (lambda r, c: np.empty((r + 2, c + 40)), np.s_[1:-1, 3:-37]),
    "spaced": (lambda r, c: np.empty((r, 2 * c)), np.s_[:, ::2]),
    "transposed": (lambda r, c: np.empty((c, r)).T, np.s_[:, :]),
}


@every_op_with_out
@pytest.mark.parametrize("view", VIEWS)
def test_out_is_returned_and_nothing_around_it_is_written(backend, op, view):
    call, (surround, part) = op(X), VIEWS[view]
    expected = np.full_like(surround(*call.expected.shape), SENTINEL, call.expected.dtype)
    memory = backend.asarray(expected)
    out = memory[part]
    assert call.run(backend.asarray, out=out) is out
    expected[part] = call.expected
    backend.check(memory, expected)


@every_op_with_out
@pytest.mark.rows("numpy")
def test_out_reversed_byte_swapped_or_unaligned(backend, op):
    call = op(X)
    shape, dtype = call.expected.shape, call.expected.dtype
    field = np.zeros(shape, [("flag", "uint8"), ("value", dtype)])["value"]
    for out in (np.zeros(shape, dtype)[::-1, ::-1], np.zeros(shape, dtype.newbyteorder()), field):
        assert call.run(unchanged, out=out) is out
        backend.check(out.astype(dtype), call.expected)


@every_op_with_out
@pytest.mark.parametrize("shift", [(0, 0), (0, 1), (1, 0)], ids=str)
def test_out_overlapping_the_input(backend, op, shift):
    x = (X * 4).astype("int32")
    call, memory = op(x), backend.asarray(np.pad(x, ((0, 3), (0, 1))))
    out = memory[tuple(slice(start, start + size) for start, size in zip(shift, call.expected.shape))]
    call.run(lambda array: memory[:6, :17] if array is x else backend.asarray(array), out=out)
    backend.check(out, call.expected)


def test_out_overlapping_the_indices(backend):
    memory = backend.asarray(np.arange(68) % 5)
    xops.gather(backend.asarray(np.arange(5) + 100), memory[:67], out=memory[1:])
    backend.check(memory[1:], np.arange(67) % 5 + 100)


def test_out_overlapping_an_input_that_broadcasts(backend):
    x = backend.asarray(X)
    xops.broadcast(lambda x, first: x - first, x, x[:1, :], out=x)
    backend.check(x, X - X[:1])


@pytest.mark.rows("numpy")
def test_a_widening_cast_over_its_own_input(backend):
    out = np.zeros(67, "float64")
    x = out.view("float32")[:67]
    x[:] = np.arange(67)
    backend.check(xops.cast(x, "float64", out=out), np.arange(67.0))


@pytest.mark.no_kernel
def test_a_call_that_raises_leaves_an_overlapping_out_alone(backend):
    values = np.arange(67, dtype="int32") * 2
    x = backend.asarray(values)
    with pytest.raises(IndexError):
        xops.gather(x, backend.asarray([*range(66, 0, -1), 99]), out=x)
    backend.check(x, values)
    with pytest.raises(OverflowError):
        xops.broadcast(lambda x: xops.cast(xops.cast(x + 1, "int8", overflow="raise"), "int32"), x, out=x)
    backend.check(x, values)


@every_op_with_out
@pytest.mark.no_kernel
def test_out_of_another_shape_or_dtype(backend, op):
    call = op(X)
    with refused(ValueError, call.name, "out"):
        call.run(backend.asarray, out=backend.asarray(call.expected[None]))
    with refused((TypeError, ValueError), call.name, "out", "float64"):
        call.run(backend.asarray, out=backend.asarray(call.expected, "float64"))
    with refused(TypeError, call.name, "out"):
        call.run(backend.asarray, out=call.expected.tolist())


@every_op_with_out
@pytest.mark.no_kernel
@pytest.mark.rows("numpy")
def test_read_only_out(backend, op):
    call = op(X)
    out = np.zeros_like(call.expected)
    out.flags.writeable = False
    with refused(ValueError, call.name, "out"):
        call.run(unchanged, out=out)


@every_op_with_out
@pytest.mark.no_kernel
@pytest.mark.rows("numpy", "torch", "torch-cuda", "cupy")
@pytest.mark.parametrize("strides", [(0, 4), (4, 4)], ids=str)
def test_self_overlapping_out(backend, op, strides):
    call = op(X)
    out = np.lib.stride_tricks.as_strided(np.zeros(99, call.expected.dtype), call.expected.shape, strides)
    with refused(ValueError, call.name, "out"):
        call.run(backend.asarray, out=backend.asarray(out))


@every_op
def test_inputs_are_left_alone(backend, op):
    call, placed = op(X), []

    def place(array):
        placed.append(backend.asarray(array))
        return placed[-1]

    call.compare(backend, call.run(place))
    for array, original in zip(placed, call.arrays, strict=True):
        backend.check(array, original)


IDENTITIES = {
    "cast": lambda x: xops.cast(x, "float32"),
    "pool": lambda x: xops.pool(x, "max", (1, 1)),
    "argmax_pool": lambda x: xops.argmax_pool(x, (1, 1))[0],
    "adaptive_pool": lambda x: xops.adaptive_pool(x, "sum", X.shape),
    "gather": lambda x: xops.gather(x, list(range(6))),
    "broadcast": lambda x: xops.broadcast(lambda x: x, x),
    "broadcast_to": lambda x: xops.broadcast(lambda x: array_namespace(x).broadcast_to(x, X.shape), x),
}


@pytest.mark.parametrize("identity", IDENTITIES.values(), ids=IDENTITIES)
def test_a_result_never_shares_memory_with_an_input(backend, identity):
    x = backend.asarray(X)
    result = identity(x)
    backend.check(result, X)
    result[...] = SENTINEL
    backend.check(x, X)


def test_two_results_never_share_memory(backend):
    first, second = xops.broadcast(lambda x: (x + 1,) * 2, backend.asarray(X))
    first[...] = SENTINEL
    backend.check(second, X + 1)


def test_a_second_call_leaves_the_first_result_alone(backend):
    call = Call("gather", X, INDICES)
    first = call.run(backend.asarray)
    Call("gather", -X, INDICES).check(backend)
    call.compare(backend, first)
