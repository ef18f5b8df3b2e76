"""Fused functions with known answers, and OpenVINO's rule for the lowered program."""

import re
from collections import Counter

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests import draw, webnn
from tests.calls import Call, refused
from tests.draw import LENGTHS

MIN32 = -(2**31)


def add(a, b):
    return a + b


@pytest.mark.parametrize(
    ("fn", "shapes", "loads", "moves", "broadcast_loads"),
    [
        (add, [(2, 1), (2, 2)], 1, 0, 1),
        (add, [(1, 2), (2, 2)], 2, 1, 0),
        (lambda a, b, c: (a + b, b * c), [(2, 2), (2, 1), (2, 1)], 3, 1, 0),
        (add, [(2, 2), (2, 2)], 2, 0, 0),
        (add, [(17, 1), (1, 67)], 1, 1, 1),
    ],
    ids=["last_axis_grows", "first_axis_grows", "two_users", "nothing_grows", "both_grow"],
)
def test_lowering(backend, fn, shapes, loads, moves, broadcast_loads):
    rng = draw.generator(0)
    arrays = [draw.values(rng, shape, "float32") for shape in shapes]
    Call("broadcast", fn, *arrays).check(backend)
    text = xops.explain(xops.broadcast, fn, *map(backend.asarray, arrays))
    opcodes = Counter(re.findall(r"^\s*%\d+ = (\w+)", text, re.MULTILINE))
    counts = opcodes["Load"], opcodes["BroadcastMove"], opcodes["BroadcastLoad"], opcodes["add"]
    assert counts == (loads, moves, broadcast_loads, 1), text
    assert re.search(r"^\s*Store %\d+", text, re.MULTILINE), text


NEAR_ONE = np.float32(1 + 2**-12)

KNOWN = {
    "int8_below_256": (lambda x: x < 256, [np.int8(1)], np.True_),
    "uint8_above_minus_one": (lambda x: x > -1, [np.uint8(0)], np.True_),
    "int64_beside_uint64": (lambda a, b: a < b, [np.int64(2**53), np.uint64(2**53 + 1)], np.True_),
    "min_modulo_minus_one": (lambda a, b: a % b, [np.int32(MIN32), np.int32(-1)], np.int32(0)),
    "min_over_minus_one": (lambda a, b: a // b, [np.int32(MIN32), np.int32(-1)], np.int32(MIN32)),
    "min_over_literal_minus_one": (lambda a: a // -1, [np.int32(MIN32)], np.int32(MIN32)),
    "modulo_zero": (lambda a, b: a % b, [np.int32(7), np.int32(0)], np.int32(0)),
    "modulo_literal_zero": (lambda a: a % 0, [np.int32(7)], np.int32(0)),
    "no_fused_multiply_add": (lambda a, c: a * a - c, [NEAR_ONE, NEAR_ONE * NEAR_ONE], np.float32(0)),
    "no_reassociation": (lambda a: (a + 1e8) - 1e8, [np.float32(1)], np.float32(0)),
    "float16_rounds_each_step": (lambda a: (a + 2048) - 2048, [np.float16(1)], np.float16(0)),
    "no_reciprocal": (lambda a: a / 7, [np.float32(45.5)], np.float32(6.5)),
    "python_float_is_weak": (lambda a: a * 0.1, [np.float32(3)], np.float32(3) * np.float32(0.1)),
    "numpy_scalar_is_not": (lambda a: a * np.float64(0.1), [np.float32(3)], np.float64(3 * 0.1)),
    "uint8_wraps": (lambda a: a + 200, [np.uint8(100)], np.uint8(44)),
    "integers_divide_to_float64": (lambda a: a / 2, [np.int8(3)], np.float64(1.5)),
    "astype_wraps_integers": (
        lambda a: array_namespace(a).astype(a, np.uint8),
        [np.int32(300)],
        np.uint8(44),
    ),
    "astype_saturates_floats": (
        lambda a: array_namespace(a).astype(a, np.uint8),
        [np.float32(300)],
        np.uint8(255),
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_values(backend, name):
    fn, scalars, expected = KNOWN[name]
    for length in LENGTHS:
        arrays = [backend.asarray(np.full(length, scalar)) for scalar in scalars]
        backend.check(xops.broadcast(fn, *arrays, promotion="numpy"), np.full(length, expected))


@pytest.mark.parametrize("length", [4, *LENGTHS])
def test_out_shifted_over_its_input(backend, length):
    z = backend.asarray(np.zeros(length + 1, "float32"))
    xops.broadcast(lambda x: x + 1, z[:length], out=z[1:])
    backend.check(z, np.array([0] + [1] * length, "float32"))


@pytest.mark.no_kernel
def test_an_empty_axis_broadcasts(backend):
    Call("broadcast", add, np.zeros((0, 1)), np.zeros((1, 3))).check(backend)


def test_fuse_is_a_decorator(backend):
    @xops.fuse
    def affine(x, scale, shift):
        """Scales and shifts."""
        return x * scale + shift

    assert (affine.__name__, affine.__doc__) == ("affine", "Scales and shifts.")
    backend.check(
        affine(backend.asarray([1.0, 2.0]), 3, backend.asarray([[0.5], [1.0]])), [[3.5, 6.5], [4, 7]]
    )


def test_a_fused_function_can_call_another(backend):
    double = xops.fuse(lambda x: x * 2)
    backend.check(xops.broadcast(lambda x: double(x + 1) - 1, backend.asarray([1, 2])), [3, 5])


def test_numpy_ufuncs(backend):
    x = draw.values(draw.generator(0), (17,), "float32")
    Call("broadcast", lambda a: np.maximum(np.sqrt(np.abs(a)), np.multiply(a, 2)), x).check(backend)


def test_several_results_into_out(backend):
    a, b = np.array([[1.0], [2.0]]), np.array([10.0, 20.0, 30.0])
    out = backend.asarray(np.zeros((2, 3))), backend.asarray(np.zeros(3, bool))
    result = xops.broadcast(lambda a, b: (a + b, b > 15), backend.asarray(a), backend.asarray(b), out=out)
    assert result[0] is out[0]
    assert result[1] is out[1]
    backend.check(out[0], a + b)
    backend.check(out[1], b > 15)


def test_results_swapped_into_their_inputs(backend):
    a, b = backend.asarray(np.arange(17)), backend.asarray(np.arange(17) * 10)
    xops.broadcast(lambda a, b: (b, a), a, b, out=(a, b))
    backend.check(a, np.arange(17) * 10)
    backend.check(b, np.arange(17))


@pytest.mark.parametrize(
    "shapes",
    [[(301, 403, 3), (3,)], [(601, 1), (701,)], [(3, 19, 83, 85), (19, 1, 1)]],
    ids=["rgb", "outer", "per_channel"],
)
def test_sizes_that_use_several_threads(backend, shapes):
    rng = draw.generator(0)
    Call("broadcast", lambda a, b: (a - b) * b, *(rng.random(shape, "float32") for shape in shapes)).check(
        backend
    )


def long_chain(x, steps):
    for _ in range(steps):
        x = x + x
    return x


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("fn", "error", "words"),
    [
        (lambda x: x if x > 0 else -x, TypeError, []),
        (lambda x: x * float(x), TypeError, []),
        (lambda x: array_namespace(x).sort(x), TypeError, ["sort"]),
        (lambda x: np.cumsum(x), TypeError, ["cumsum"]),
        (lambda x: x @ x, TypeError, []),
        (lambda x: "text", TypeError, []),
        (lambda x: x + 300, OverflowError, [300]),
        (lambda x: array_namespace(x).broadcast_to(x, (2,)), ValueError, ["(3,)", "(2,)"]),
        (lambda x: long_chain(x, 1001), ValueError, [1000]),
    ],
    ids=["branch", "float", "sort", "cumsum", "matmul", "text", "overflow", "broadcast_to", "too_long"],
)
def test_refused(backend, fn, error, words):
    with refused(error, *words):
        xops.broadcast(fn, backend.asarray([1, 2, 3], "int8"), promotion="numpy")


@pytest.mark.no_kernel
def test_shapes_that_do_not_broadcast_are_named(backend):
    with refused(ValueError, "broadcast", "(2,)", "(3,)"):
        xops.broadcast(add, backend.asarray([1, 2]), backend.asarray([1, 2, 3]))


@webnn.cases("baseline-expand", "wpt-expand")
def test_webnn(backend, case):
    x = webnn.array(case["inputs"]["input"])
    shape = np.broadcast_shapes(x.shape, tuple(case["options"]["newShape"]))
    result = xops.broadcast(lambda x: array_namespace(x).broadcast_to(x, shape), backend.asarray(x))
    backend.check(result, webnn.array(case["expected"]))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in ("fmod", "fmax", "fmin", "heaviside", "deg2rad", "degrees", "exp2")),
        ("fmod", "int32"),
    ],
)
def test_ufuncs_beyond_the_standard(backend, name, dtype):
    ufunc, values = getattr(np, name), np.array([-7, -2, -1, 0, 1, 3, 20], dtype)
    operands = [values[:, None], values][: ufunc.nin]
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    backend.check(xops.broadcast(ufunc, *map(backend.asarray, operands)), expected, rtol=3e-7)


@pytest.mark.rows("numpy")
def test_numpy_scalars_alone_are_arrays(backend):
    result = xops.broadcast(lambda a, b: np.clip(a + b, a_min=0, a_max=2), np.float32(1), 2.0)
    backend.check(result, np.array(2, "float32"))


@pytest.mark.parametrize("length", [5, 70, 600])
def test_the_first_of_equal_extremes(backend, length):
    rows = np.full((5, length), -np.inf, "float32")
    rows[1, [3, -1]], rows[2, [-2, -1]], rows[3, [4, -1]], rows[4] = 7, np.nan, np.nan, 0
    rows[3, 0] = np.inf
    found = xops.broadcast(lambda x: array_namespace(x).argmax(x, axis=1), backend.asarray(rows))
    assert backend.to_numpy(found).tolist() == [0, 3, length - 2, 4, 0]


def test_a_table_of_bytes_leaves_no_other_result_unwritten(backend):
    def both(x, y):
        return xops.cast(xops.cast(x, "float32") * 0.5, "uint8"), y * 3

    halved, tripled = xops.broadcast(both, backend.asarray([8], "uint8"), backend.asarray(2, "float32"))
    backend.check(halved, np.uint8([4]))
    backend.check(tripled, np.float32(6))
