"""Casts between plain dtypes, against exact arithmetic."""

import functools

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import draw, flushing, oracle, webnn
from tests.calls import described, refused
from tests.draw import LENGTHS
from tests.matrix import FLOAT8, FLOATS, INTEGERS, REAL

NAN, INF = np.nan, np.inf
MAX32 = 2**31 - 1


def ties_of(dtype):
    """Positive numbers halfway between neighbours in a float dtype, the tie that overflows included."""
    info = ml_dtypes.finfo(dtype)
    if info.bits == 8:
        exponents, fractions = range(info.minexp, info.maxexp), range(2**info.nmant)
    else:
        exponents = {info.minexp, -1, 0, 11, 12, 24, 25, 30, 31, 53, 54, 62, 63, info.maxexp - 1}
        fractions = (0, 1, 2, 2**info.nmant - 2, 2**info.nmant - 1)
    halves = [(fraction + 0.5) / 2**info.nmant for fraction in fractions]
    normal = [(1 + half) * 2.0**exponent for exponent in exponents for half in halves]
    return normal + [half * 2.0**info.minexp for half in halves]


@functools.cache
def samples(dtype):
    """Every value of a narrow dtype; for a wide one, those around each target's boundaries and ties."""
    if np.dtype(dtype).itemsize <= 2:
        return draw.every_value(dtype)
    powers = [2**bits for bits in (0, 7, 8, 15, 16, 22, 23, 24, 31, 32, 51, 52, 53, 63, 64)]
    marks = [power + half / 2 for power in powers for half in range(-4, 5)]
    marks += [tie for target in FLOATS if target != "float64" for tie in ties_of(target)]
    marks += [-mark for mark in marks]
    if dtype in INTEGERS:
        near = {int(mark) + step for mark in marks for step in (-2, -1, 0, 1)}
        edges = [np.array(sorted(n for n in near if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max), dtype)]
    else:
        with np.errstate(all="ignore"):
            middle = np.array(marks).astype(dtype)
            edges = [np.nextafter(middle, -INF), middle, np.nextafter(middle, INF)]
    return np.concatenate([*edges, draw.edge_values(dtype), draw.any_bits(draw.generator(0), 501, dtype)])


@functools.cache
def answers(source, target, flushed_dtypes, **rules):
    """The exact cast, and the others that flushing explains."""
    x, cast = samples(source), functools.partial(oracle.cast, dtype=target, **rules)
    found = flushing.answers(cast, [x], flushed_dtypes)
    if source == "float64" and target in flushed_dtypes:  # a result is flushed before it is rounded
        found.append(cast(flushing.zeroed(x, flushed_dtypes, held_as=target)))
    return found


def check_targets(backend, source, targets, **rules):
    x = backend.asarray(samples(source))
    for target in filter(backend.has, targets):
        with described(f"{source} to {target} {rules}"):
            expected = answers(source, target, backend.flushed_dtypes, **rules)
            backend.check_any(xops.cast(x, target, **rules), expected, signed_zeros=True)


@pytest.mark.parametrize("source", REAL)
def test_every_pair(backend, source):
    check_targets(backend, source, REAL)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "half_even", "half_away"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_roundings_of_wide_floats(backend, source, rounding):
    check_targets(backend, source, INTEGERS, rounding=rounding)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "half_even", "half_away"])
@pytest.mark.parametrize("source", ["float16", "bfloat16", "float8_e4m3fn", "int64"])
def test_roundings_of_other_sources(backend, source, rounding):
    check_targets(backend, source, ["int8", "uint64"], rounding=rounding)


@pytest.mark.parametrize("source", INTEGERS)
def test_wrapping(backend, source):
    x = samples(source)
    for target in INTEGERS:
        with described(target):
            backend.check(xops.cast(backend.asarray(x), target, overflow="wrap"), x.astype(target))


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_8_bit_floats_under_ieee(backend, source):
    backend.require(source, *FLOAT8)
    check_targets(backend, source, FLOAT8, overflow="ieee")


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float32"])
def test_wider_floats_under_saturate(backend, target):
    backend.require(target)
    check_targets(backend, "float64", [target], overflow="saturate")


@pytest.mark.parametrize(
    ("source", "target", "fitting", "overflowing"),
    [
        ("float32", "int8", [-128.9, 127.9], [-129, 128, NAN, INF]),
        ("float32", "uint8", [-0.9, 255.9], [-1, 256]),
        ("float32", "int32", [-(2**31), 2**31 - 128], [2**31, NAN]),
        ("float64", "int64", [-(2**63), 2**63 - 1024], [2**63, -INF]),
        ("float64", "uint64", [0, 2**64 - 2048], [2**64, -1]),
        ("int64", "uint32", [0, 2**32 - 1], [-1, 2**32]),
        ("uint64", "int64", [0, 2**63 - 1], [2**63]),
        ("float32", "float16", [-65519, NAN], [65520]),
        ("float32", "float8_e4m3fn", [464, NAN], [465]),
    ],
)
def test_raising_on_overflow(backend, source, target, fitting, overflowing):
    backend.require(target)
    x = np.resize(np.array(fitting, source), 67)
    backend.check(xops.cast(backend.asarray(x), target, overflow="raise"), oracle.cast(x, target))
    for value in overflowing:
        for length in LENGTHS:
            bad = np.append(x[: length - 1], np.array(value, source))
            with described(f"{value=} {length=}"), refused(OverflowError, "cast", target):
                xops.cast(backend.asarray(bad), target, overflow="raise")


@pytest.mark.parametrize(
    ("source", "target", "nan"),
    [
        ("float32", "int16", -9999),
        ("float64", "uint64", 2**64 - 1),
        ("bfloat16", "uint8", 255),
        ("float32", "bool", False),
        ("int32", "int8", 7),
    ],
)
def test_what_nan_becomes(backend, source, target, nan):
    backend.require(source)
    x = samples(source)
    with np.errstate(invalid="ignore"):
        x = x[~((x != 0) & (abs(x) < 1e-37))]  # which a library may flush
        expected = np.where(x != x, np.array(nan, target), oracle.cast(x, target))
    backend.check(xops.cast(backend.asarray(x), target, nan=nan), expected)


def test_raising_accepts_nan_that_has_a_value(backend):
    def cast(*values):
        return xops.cast(backend.asarray(values, "float32"), "int8", overflow="raise", nan=-128)

    backend.check(cast(1.5, NAN), np.array([1, -128], "int8"))
    with refused(OverflowError, "cast", 300.0, "(1,)"):
        cast(NAN, 300)


def test_overflow_is_judged_after_rounding(backend):
    x = backend.asarray([127.5], "float32")
    backend.check(xops.cast(x, "int8", rounding="floor", overflow="raise"), np.array([127], "int8"))
    with pytest.raises(OverflowError):
        xops.cast(x, "int8", rounding="half_even", overflow="raise")


@pytest.mark.parametrize(
    ("x", "target", "rules", "expected"),
    [
        (np.array([NAN, INF, 3e9], "float32"), "int32", {}, [0, MAX32, MAX32]),
        (np.array([300, -1], "float32"), "uint8", {}, [255, 0]),
        (np.array([1 + 2**-11 + 2**-30]), "float16", {}, [1.0009765625]),
        (np.array([2**62 + 2**54 + 1]), "bfloat16", {}, [2.0**62 + 2**55]),
        (np.array([0x7F800001], "uint32").view("float32"), "bfloat16", {}, [NAN]),
        (np.array([464, 465, INF], "float32"), "float8_e4m3fn", {}, [448, 448, 448]),
        (np.array([464, 465, INF], "float32"), "float8_e4m3fn", {"overflow": "ieee"}, [448, NAN, NAN]),
        (np.array([0.49999997, -2.5], "float32"), "int8", {"rounding": "half_away"}, [0, -3]),
        (np.array([NAN, -0.0, 2**-126], "float32"), "bool", {}, [True, False, True]),
    ],
)
def test_known_values(backend, x, target, rules, expected):
    backend.require(target)
    for length in (len(x), *LENGTHS):
        result = xops.cast(backend.asarray(np.resize(x, length)), target, **rules)
        backend.check(result, np.resize(expected, length).astype(target))


def test_a_subnormal_is_true(backend):
    for length in LENGTHS:
        x = np.full(length, 1e-45, "float32")
        backend.check_any(xops.cast(backend.asarray(x), "bool"), backend.answers(lambda x: x != 0, x))


def test_a_dtype_is_a_name_or_a_librarys_object(backend):
    x = backend.asarray([1.5, -2.5])
    for dtype in ("int16", np.int16, np.dtype("int16"), backend.xp.int16):
        backend.check(xops.cast(x, dtype), np.array([1, -2], "int16"))


def test_a_size_that_uses_several_threads(backend):
    x = draw.generator(0).uniform(-200, 200, 1_000_003).astype("float32")
    backend.check(xops.cast(backend.asarray(x), "int8"), x.clip(-128, 127).astype("int8"))


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("source", "target", "rules", "error", "words"),
    [
        ("float32", "float7", {}, (TypeError, ValueError), ["dtype", "float7"]),
        ("float32", "int4", {}, (TypeError, ValueError), ["int4"]),
        ("float32", "complex64", {}, TypeError, ["complex64"]),
        ("complex64", "float32", {}, TypeError, ["complex64"]),
        ("float32", "int8", {"rounding": "up"}, ValueError, ["rounding", "up"]),
        ("float64", "float32", {"rounding": "floor"}, ValueError, ["rounding", "floor"]),
        ("float32", "int8", {"overflow": "clip"}, ValueError, ["overflow", "clip"]),
        ("float32", "int8", {"overflow": "wrap"}, ValueError, ["overflow", "wrap"]),
        ("float32", "uint8", {"nan": -1}, OverflowError, ["nan", "-1", "uint8"]),
        ("int32", "uint8", {"nan": 0.5}, ValueError, ["nan", "0.5"]),
        ("float32", "uint8", {"nan": "0"}, TypeError, ["nan"]),
        ("float32", "float16", {"nan": 0}, ValueError, ["nan", "float16"]),
        ("float32", "int8", {"overflow": "ieee"}, ValueError, ["overflow", "ieee"]),
    ],
)
def test_refused(backend, source, target, rules, error, words):
    with refused(error, "cast", *words):
        xops.cast(backend.asarray([1], source), target, **rules)


@pytest.mark.rows("array-api-strict")
def test_a_dtype_that_the_library_lacks(backend):
    with refused(TypeError, "cast", "bfloat16"):
        xops.cast(backend.asarray([1.0]), "bfloat16")


@webnn.cases("baseline-cast", "wpt-cast")
def test_webnn(backend, case):
    x, target = webnn.array(case["inputs"]["input"]), case["options"]["type"]
    backend.require(target)
    overflow = "wrap" if x.dtype.name in INTEGERS and target in INTEGERS else None
    backend.check(xops.cast(backend.asarray(x), target, overflow=overflow), webnn.array(case["expected"]))
