"""Transcendental functions are within 4 ULP, with infinities, NaN, signed zeros and subnormals right."""

import functools
import math
import re

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.flushing import small_normals
from xops._ir import dtypes
from xops_backends.codegen import targets
from xops_backends.codegen.builder import Builder
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.vectors import Vectors
from xops_backends.cpu import jit

UNARY = """exp expm1 sinh cosh tanh sigmoid erf log log2 log10 log1p asinh acosh atanh
    sin cos tan asin acos atan""".split()  # noqa: SIM905
BINARY = ["pow", "hypot", "atan2", "logaddexp"]
EXACT = ["nextafter", "remainder"]
DTYPES = ["float32", "float64"]
WIDER = {"float32": np.float64, "float64": np.longdouble}
# Where long double is only float64, the reference has an error of its own.
LIMIT = {"float32": 4, "float64": 4 if np.finfo(np.longdouble).nmant > 52 else 6}


def erf(x):
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.tolist()), x.dtype, x.size)
    x = np.clip(x, -7, 7)
    total = term = x
    for n in range(1, 160):
        term = term * 2 * x * x / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.atan(x.dtype.type(1)))


def logaddexp(x, y):
    """NumPy's loses the rounding of the difference, which shows where long double is only float64."""
    large, small = np.maximum(x, y), np.minimum(x, y)
    gap = small - large
    lost = (small - (gap - (part := gap - small))) - (large + part)
    return np.where(gap > -1e3, large + np.log1p(np.exp(gap) * (1 + lost)), np.logaddexp(x, y))


REFERENCES = {"erf": erf, "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))}


@functools.cache
def fused(name):
    if name in REFERENCES:
        return getattr(xops, name)
    return xops.fuse(lambda *args: getattr(array_namespace(*args), name)(*args), promotion="numpy")


def compute(backend, name, *args):
    result = backend.to_numpy(fused(name)(*map(backend.asarray, args)))
    assert result.dtype == args[0].dtype
    return result


def ulp_errors(result, exact, floor=0):
    """Distances in the spacing at `exact`, or at `floor`. A wrong NaN, infinity or sign is infinitely far."""
    info, rounded, size = np.finfo(result.dtype), exact.astype(result.dtype), np.fmax(abs(exact), floor)
    spacing = np.ldexp(exact.dtype.type(info.eps), np.frexp(np.maximum(size, info.tiny))[1] - 1)
    errors = np.where(np.isfinite(rounded) & np.isfinite(result), abs(result - exact) / spacing, np.inf)
    errors[result == rounded] = 0
    wrong_side = (np.signbit(result) != np.signbit(exact)) | ((exact == 0) & (result != 0))
    errors[wrong_side & (size == abs(exact))] = np.inf
    errors[np.isnan(exact) & np.isnan(result)] = 0
    return errors


def check(backend, name, *args):
    """Asserts the limit, and gives the largest error."""
    result, dtype = compute(backend, name, *args), args[0].dtype.name
    reference = REFERENCES.get(name) or getattr(np, name)
    if (name, dtype) == ("logaddexp", "float64"):
        reference = logaddexp
    exact, *flushed = backend.answers(
        lambda *args: reference(*(x.astype(WIDER[dtype]) for x in args)), *args, result_dtype=dtype
    )
    with np.errstate(all="ignore"):
        floor = 0
        if name == "logaddexp":  # where its two terms cancel, it has float64's precision in those
            floor = (exact - np.maximum(*args)) * (np.finfo("float64").eps / np.finfo(dtype).eps)
        errors = np.min([ulp_errors(result, answer, floor) for answer in (exact, *flushed)], axis=0)
    at = errors.argmax()
    assert errors[at] <= LIMIT[dtype], (
        f"{name}{tuple(x[at] for x in args)} is {result[at]!r}, not {exact[at]}: {errors[at]:.2f} ULP"
    )
    return errors[at]


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 2, 3, 1 / info.eps, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), -0.0, np.nan], dtype)


def any_bits(rng, dtype, count):
    x = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isnan(x), np.nan, x)  # libraries differ over signalling NaN


def samples(rng, dtype, count):
    """Every magnitude, more of the usual ones, and the neighbours of each place where behaviour changes."""
    info = np.finfo(dtype)
    limits = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], "float64"))
    edges = np.array(
        [0.5, 1, 2.0**24, 2.0**40, 2.0**60, *limits, *limits + math.log(2), *limits - math.log(2)]
    )
    parts = [
        2 ** rng.uniform(-12, 10, count),
        rng.uniform(0, 4, count),
        rng.choice(edges, count) * (1 + rng.normal(size=count) * info.eps ** rng.random(count)),
        np.round(2 ** rng.uniform(0, 40, count)) * (math.pi / 2),
    ]
    signed = np.concatenate(parts) * rng.choice([-1, 1], len(parts) * count)
    return rng.permutation(np.concatenate([signed.astype(dtype), any_bits(rng, dtype, count)]))


def pairs(rng, name, dtype, count):
    """Every two special values, unrelated samples, and pairs that are hard for this function."""
    x, y, related = (samples(rng, dtype, count) for _ in range(3))
    with np.errstate(all="ignore"):
        partner = related * rng.normal(size=related.size)
        if name == "pow":  # results all over the range, and whole exponents for the negative bases
            partner = rng.uniform(-1.2, 1.1, related.size) * np.finfo(dtype).maxexp / np.log2(abs(related))
            partner = np.where(related < 0, np.round(partner), partner)
        if name == "logaddexp":  # probabilities that add up to one
            partner = np.where(related < 0, np.log(-np.expm1(related)), partner)
        partner = partner.astype(dtype)
    left, right = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    return np.concatenate([left, x, related]), np.concatenate([right, y, partner])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_one_argument(backend, name, dtype, seeds):
    rng, count = np.random.default_rng(seeds[0]), 250 * len(seeds)
    drawn = samples(rng, dtype, count), small_normals(rng, count, dtype)
    check(backend, name, np.concatenate([special_values(dtype), *drawn]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_two_arguments(backend, name, dtype, seeds):
    check(backend, name, *pairs(np.random.default_rng(seeds[0]), name, dtype, 250 * len(seeds)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_a_small_normal_argument(backend, name, dtype, seeds):
    """A library that flushes must not lose a subnormal step on the way to a normal result."""
    rng, count = np.random.default_rng(seeds[0]), 250 * len(seeds)
    small = small_normals(rng, count, dtype)
    logarithms = np.log(abs(rng.permutation(small))) - rng.uniform(0, 40, count)
    partners = np.concatenate([rng.permutation(small), rng.uniform(-2, 2, count), logarithms]).astype(dtype)
    small = np.tile(small, 3)
    check(backend, name, np.concatenate([small, partners]), np.concatenate([partners, small]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions(backend, name, dtype, seeds):
    x, y = pairs(np.random.default_rng(seeds[0]), name, dtype, 250 * len(seeds))
    result = fused(name)(backend.asarray(x), backend.asarray(y))
    answers = backend.answers(getattr(np, name), x, y)
    backend.check_any(result, answers[:1] if name == "nextafter" else answers, signed_zeros=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sqrt_is_correctly_rounded(backend, dtype, seeds):
    near_one = 1 + np.arange(-99, 99, dtype=dtype) * np.finfo(dtype).epsneg
    x = np.concatenate(
        [special_values(dtype), near_one, samples(np.random.default_rng(seeds[0]), dtype, 9999)]
    )
    backend.check_any(fused("sqrt")(backend.asarray(x)), backend.answers(np.sqrt, x), signed_zeros=True)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_nearest_to_multiples_of_a_quarter_turn(backend, name):
    check(backend, name, np.array([252.89821, 4.712389, 21999384576, 16367173 * 2.0**72, 1], "float32"))


@pytest.mark.rows("numpy-kernel", "cuda-host", "cupy-kernel")  # glibc's cos misses the third by 8 ULP
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_float64_angles_nearest_to_multiples_of_a_quarter_turn(backend, name):
    check(backend, name, np.array([45.553093477052, 14461176.67027838, 6381956970095103 * 2.0**797, 1e22, 1]))


@pytest.mark.rows("numpy-kernel", "cuda-host", "cupy-kernel")
@pytest.mark.parametrize("dtype", DTYPES)
def test_exp2(backend, dtype, seeds):
    rng, info = np.random.default_rng(seeds[0]), np.finfo(dtype)
    whole = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    x = np.concatenate([special_values(dtype), samples(rng, dtype, 999), whole + 0.5, whole - 2, whole + 2])
    exp2 = xops.fuse(lambda x: np.exp2(x))
    with np.errstate(all="ignore"):
        errors = ulp_errors(backend.to_numpy(exp2(backend.asarray(x))), np.exp2(x.astype(WIDER[dtype])))
    assert errors.max() <= LIMIT[dtype]
    backend.check(exp2(backend.asarray(whole)), np.ldexp(np.ones_like(whole), whole.astype(int)))


def test_powers_that_magnify_the_logarithms_error_most(backend, seeds):
    rng = np.random.default_rng(seeds[0])
    x = rng.choice([0.5**0.5, 1, 2**0.5], 3000) * rng.uniform(0.99, 1.01, 3000)
    check(backend, "pow", x, rng.uniform(-1000, 1000, x.size) / np.log2(x))


@pytest.mark.rows("numpy-kernel")
def test_a_power_that_a_float64_holds_is_exact(backend):
    cases = [(x, y, x**y) for x in range(-99, 99) for y in range(54) if abs(x**y) < 2**53]
    x, y, expected = np.array(cases, "float64").T.copy()
    np.testing.assert_array_equal(compute(backend, "pow", x, y), expected)


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("dtype", DTYPES)
def test_one_number_as_the_base_or_the_exponent(backend, dtype):
    x = np.concatenate([special_values(dtype), samples(np.random.default_rng(0), dtype, 20)])
    for number in (*special_values(dtype), *x[-3:]):
        whole = np.full_like(x, number)
        backend.check(compute(backend, "pow", x, np.array(number)), compute(backend, "pow", x, whole))
        backend.check(compute(backend, "pow", np.array(number), x), compute(backend, "pow", whole, x))


@pytest.mark.rows("numpy-kernel", "cuda-host", "cupy-kernel")
@pytest.mark.parametrize("dtype", DTYPES)
def test_remainders_of_near_multiples_and_by_subnormals(backend, dtype, seeds):
    rng, info = np.random.default_rng(seeds[0]), np.finfo(dtype)
    any_size, tiny = (
        abs(any_bits(rng, dtype, 500)),
        (info.tiny * 2 ** rng.uniform(-20, 30, 500)).astype(dtype),
    )
    with np.errstate(all="ignore"):
        multiples = (any_size * np.round(2 ** rng.uniform(0, 50, 500))).astype(dtype)
        x = np.concatenate(
            [multiples, np.nextafter(multiples, 0), np.full(500, info.max), any_size, tiny[::-1]]
        )
        y = np.concatenate([any_size, any_size, any_size, tiny, tiny])
        np.testing.assert_array_equal(compute(backend, "remainder", x, y), x % y)


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_results_are_exact(backend, dtype):
    n = np.arange(11, dtype=dtype)
    two, ten = (np.array([base**power for power in range(11)], dtype) for base in (2, 10))
    np.testing.assert_array_equal(compute(backend, "log2", two), n)
    np.testing.assert_array_equal(compute(backend, "log10", ten), n)
    np.testing.assert_array_equal(compute(backend, "pow", np.full(11, 10, dtype), n), ten)
    np.testing.assert_array_equal(compute(backend, "hypot", 3 * n, 4 * n), 5 * n)
    for name in ("tanh", "erf", "sigmoid"):
        np.testing.assert_array_equal(compute(backend, name, 40 * two), np.ones(11))


@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("name", ["erf", "sin"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_values_do_not_depend_on_the_vector_width(backend, name, dtype):
    x = np.random.default_rng(0).normal(size=(1024, 9)).astype(dtype)
    expected = compute(backend, name, x)
    backend.check(fused(name)(x[:, :7]), expected[:, :7])
    backend.check(fused(name)(x.T), expected.T)
    backend.check(fused(name)(x[3, 3, ...]), expected[3, 3])


def gpu_assembly(name, dtype):
    machine = Machine("nvptx64-nvidia-cuda", "sm_75", frozenset())
    b = Builder(machine)
    operands = [b.constant(0, dtypes.named(dtype)) for _ in range(1 if name in UNARY else 2)]
    operands = [b.value(f"load volatile {x.type}, ptr %place", x.dtype) for x in operands]
    b.do(f"store {getattr(Vectors(b), name)(*operands)}, ptr %place\nret void")
    text = targets.module_text([b.function("ptx_kernel void @kernel(ptr %place)")], b.declarations)
    with jit.lock:
        return targets.target_machine(machine).emit_assembly(targets.optimised(text, machine))


@pytest.mark.parametrize("name", [*UNARY, "pow", "hypot", "atan2", *EXACT])
def test_gpu_code_has_no_call_and_no_approximate_instruction(name):
    for dtype in DTYPES:
        assert not re.search(r"\bcall\b|\.approx|\.full|\.ftz", gpu_assembly(name, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("name", UNARY)
def test_dense_sweep_of_float32(backend, name, pytestconfig, record_property):
    """Every 251st bit pattern; ``--rounds 251`` takes them all."""
    stride, chunk = max(251 // pytestconfig.getoption("rounds"), 1), 1 << 16
    worst = 0
    for first in range(pytestconfig.getoption("seed") % stride, 1 << 32, stride * chunk):
        codes = np.arange(first, min(first + stride * chunk, 1 << 32), stride).astype("uint32")
        worst = max(worst, check(backend, name, codes.view("float32")))
    record_property("worst ULP", float(worst))
