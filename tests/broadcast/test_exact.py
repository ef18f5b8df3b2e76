"""Under promotion="numpy", exact operations give the bits of NumPy's step-by-step result."""

import functools
import operator

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests import draw, flushing, oracle
from tests.calls import Call, described
from tests.matrix import FLOAT8, INTEGERS

by_numpy = functools.partial(xops.broadcast, promotion="numpy")
DTYPES = ("bool", *INTEGERS, "float16", "float32", "float64")

FAMILIES = {
    "arithmetic": "add subtract multiply divide negative positive abs square sqrt sign",
    "division": "floor_divide remainder",
    "rounding": "floor ceil trunc round",
    "comparison": "equal not_equal less less_equal greater greater_equal maximum minimum",
    "tests": "isnan isinf isfinite logical_and logical_or logical_xor logical_not",
    "bits": "bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift",
    "signs": "signbit copysign nextafter",
}


def apply(xp, name, a, b):
    arity = getattr(getattr(np, name), "nin", 1)  # np.round is no ufunc
    return getattr(xp, name)(*(a, b)[:arity])


def numpy_result(function, *args):
    """NumPy's result, or None where it refuses these types."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*args))
    except (TypeError, OverflowError):
        return None


def grid(first, second):
    """Every pair of edge values of two dtypes."""
    return [array.ravel() for array in np.meshgrid(draw.edge_values(first), draw.edge_values(second))]


def check_results(backend, fn, *inputs):
    """Checks each of the results of `fn`, fused, against NumPy's."""
    results = by_numpy(fn, *map(backend.asarray, inputs))
    with np.errstate(all="ignore"):
        assert len(results) == len(fn(*inputs))
    for position, result in enumerate(results):
        with described(f"result {position} of {[x.dtype.name for x in inputs]}"):
            backend.check_any(result, backend.answers(lambda *args, at=position: fn(*args)[at], *inputs))


def suits(family, dtype):
    is_float = dtype.startswith("float")
    return {"bits": not is_float, "signs": is_float}.get(
        family, dtype != "bool" or family in ("comparison", "tests")
    )


@pytest.mark.parametrize(
    ("family", "dtype"), [(family, dtype) for family in FAMILIES for dtype in DTYPES if suits(family, dtype)]
)
def test_functions_at_edge_values(backend, family, dtype):
    a, b = grid(dtype, dtype)
    results = {name: numpy_result(apply, np, name, a, b) for name in FAMILIES[family].split()}
    names = [name for name, array in results.items() if array is not None and backend.has(array.dtype)]

    def fn(a, b):
        return tuple(apply(array_namespace(a), name, a, b) for name in names)

    for name, result in zip(names, by_numpy(fn, backend.asarray(a), backend.asarray(b)), strict=True):
        answers = backend.answers(functools.partial(apply, np, name), a, b)
        if name == "nextafter":  # as in C; for float16, older versions of NumPy keep the first zero's sign
            answers = [np.where(a == b, b, results[name])]
        with described(name):
            backend.check_any(result, answers, signed_zeros=name not in ("maximum", "minimum"))


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(backend, first):
    def fn(a, b, takes_a):
        return a + b, a < b, a == b, array_namespace(a).where(takes_a, a, b)

    backend.require(first)
    for second in filter(backend.has, DTYPES[DTYPES.index(first) :]):
        a, b = grid(first, second)
        check_results(backend, fn, a, b, np.arange(a.size) % 3 == 0)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32"])
def test_operators_with_a_number_on_either_side(backend, dtype):
    names = "add sub mul truediv floordiv mod lt le gt ge eq ne"
    names += "" if dtype == "float32" else " and_ or_ xor lshift rshift"
    functions = [getattr(operator, name) for name in names.split()]
    x = draw.edge_values(dtype)
    check_results(backend, lambda x: (-x, +x, abs(x), x**2, *(f(x, 3) for f in functions)), x)
    check_results(backend, lambda x: tuple(f(3, x) for f in functions), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"], ids="division-{}".format)
def test_division_that_leaves_a_subnormal_rest(backend, dtype):
    rng, info = draw.generator(0), np.finfo(dtype)
    b = flushing.small_normals(rng, 999, dtype)
    near_multiples = np.nextafter(b * rng.integers(-5, 6, b.size).astype(dtype), rng.permutation(b))
    large = info.max * rng.uniform(-1, 1, b.size).astype(dtype)
    a = np.concatenate([near_multiples, rng.permutation(b), large, large * info.smallest_normal])
    results = by_numpy(lambda a, b: (a // b, a % b), backend.asarray(a), backend.asarray(np.tile(b, 4)))
    for result, reference in zip(results, (np.floor_divide, np.remainder), strict=True):
        backend.check_any(result, backend.answers(reference, a, np.tile(b, 4)), signed_zeros=True)


@pytest.mark.parametrize("dtype", ["bfloat16", *FLOAT8])
def test_nextafter_takes_a_small_floats_own_steps(backend, dtype):
    a, b = grid(dtype, dtype)
    result = by_numpy(lambda a, b: array_namespace(a).nextafter(a, b), *map(backend.asarray, (a, b)))
    backend.check(result, np.where(a == b, b, numpy_result(np.nextafter, a, b)), signed_zeros=True)


def test_integer_powers(backend):
    base, exponent = np.meshgrid(draw.edge_values("int32"), np.array([0, 1, 2, 5, 31, 1000], "int32"))
    Call("broadcast", operator.pow, base, exponent).check(backend)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_clip(backend, dtype):
    def fn(x, bound):
        xp = array_namespace(x)
        return xp.clip(x, -2, 3), xp.clip(x, min=bound), xp.clip(x, max=bound)

    a, b = grid(dtype, dtype)
    results = by_numpy(fn, backend.asarray(a), backend.asarray(b))
    for result, reference in zip(results, (lambda a, b: a.clip(-2, 3), np.maximum, np.minimum), strict=True):
        backend.check_any(result, backend.answers(reference, a, b))


# Sign bits of NaN, and of the zero that wins a tie, are free: no step may turn one into a value.
STEPS = [name for family in FAMILIES if family != "signs" for name in FAMILIES[family].split()]
STEPS += ["add", "subtract", "multiply", "where", "astype"] * 4


def run_step(xp, step, values):
    name, operands, number, dtype = step
    a, b, c = (values[operand] for operand in operands)
    if name == "where":
        return xp.where(c > 0, a, b)
    if name == "astype":
        if xp is not np:
            return xp.astype(a, dtype)
        return a.astype(dtype) if a.dtype.kind in "iu" and dtype in INTEGERS else oracle.cast(a, dtype)
    result = apply(xp, name, a, b if number is None else number)
    return result + False if name in ("maximum", "minimum") else result  # -0.0 + False is 0.0


@functools.cache
def random_program(seed, dtypes):
    """Inputs, steps, the positions of the results, and NumPy's value at every position."""
    rng = draw.generator(seed, dtypes)
    full = (*draw.sizes(rng, rng.integers(4)), draw.pick(rng, (1, 3, 8, 17, 67)))
    inputs = []
    for _ in range(rng.integers(1, 4)):
        shape = [size if draw.chance(rng, 0.7) else 1 for size in full][draw.pick(rng, (0, 0, 1, 2)) :]
        inputs.append(draw.restride(rng, draw.values(rng, shape, draw.pick(rng, dtypes), special=True)))
    values, steps, length = list(inputs), [], rng.integers(2, 10)
    while len(steps) < length:
        operands = (len(values) - 1, *rng.integers(len(values), size=2).tolist())
        number = draw.pick(rng, (None, None, None, None, 3, -2, 0.1))
        step = draw.pick(rng, STEPS), operands, number, draw.pick(rng, dtypes)
        if (value := numpy_result(run_step, np, step, values)) is not None:
            steps.append(step)
            values.append(value)
    return inputs, steps, [-1, *rng.integers(len(values), size=rng.integers(3)).tolist()], values


def run_program(steps, results, *inputs):
    xp, values = array_namespace(*inputs), list(inputs)
    for step in steps:
        values.append(run_step(xp, step, values))
    return tuple(values[position] for position in results)


@pytest.mark.parametrize(
    "dtypes",
    [("float32",), ("float16", "float32", "float64"), INTEGERS, DTYPES],
    ids=["float32", "floats", "integers", "all"],
)
def test_random_programs(backend, seeds, dtypes):
    for seed in seeds:
        inputs, steps, results, values = random_program(seed, dtypes)
        if backend.has(*(value.dtype for value in values)):
            with described(Call("program", *inputs, seed=seed, steps=steps, results=results)):
                fn = functools.partial(run_program, steps, results)
                for actual, position in zip(
                    by_numpy(fn, *map(backend.asarray, inputs)), results, strict=True
                ):
                    backend.check(actual, values[position])
