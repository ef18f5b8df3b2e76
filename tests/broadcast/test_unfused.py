"""Fusing never changes the answer: random functions give the same fused and unfused, on each library."""

import functools
import operator
import warnings

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests import draw
from tests.calls import described

DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
NUMBERS = (True, 0, 3, -2, 255, 300, 65536, 0.1, -2.5, 7.0, 1e-9, 1e6, np.float64(0.3), np.int32(5))

ARITHMETIC = "add sub mul truediv floordiv mod and_ or_ xor"
OPERATORS = f"{ARITHMETIC} lshift rshift lt le gt ge eq ne".split() + ["add", "mul", "truediv"] * 3
UPDATES = [f"i{name.rstrip('_')}" for name in ARITHMETIC.split()]
BINARY = "add subtract multiply divide floor_divide remainder less equal logical_and bitwise_or"
UNARY = "abs negative positive square sign floor ceil round trunc isnan logical_not real zeros_like"
KEYS = ((...,), (..., slice(1, None)), (..., slice(None, -1)), (None, ...), (0,), (..., 0))

MOVES = {
    "transpose": lambda xp, x, y: xp.permute_dims(x, tuple(range(x.ndim))[::-1]),
    "reshape": lambda xp, x, y: xp.reshape(x, (-1,)),
    "flip": lambda xp, x, y: xp.flip(x, axis=-1),
    "roll": lambda xp, x, y: xp.roll(x, 2, axis=-1),
    "squeeze": lambda xp, x, y: xp.squeeze(x, axis=0),
    "unstack": lambda xp, x, y: xp.unstack(x)[-1],
    "take": lambda xp, x, y: xp.take(x, xp.asarray([0, 2, 0]), axis=0),
    "list": lambda xp, x, y: x[..., [1, 0]],
    "concat": lambda xp, x, y: xp.concat([x, y], axis=-1),
    "stack": lambda xp, x, y: xp.stack([x, y], axis=-1),
    "tile": lambda xp, x, y: xp.tile(x, (2,)),
}
REDUCTIONS = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "count_nonzero")


def draw_step(rng, count, dtypes):
    """A kind of step, its detail, and its operands: positions among `count` values, or a number in a list."""
    a, b, c = (count - 1 if draw.chance(rng) else int(rng.integers(count)) for _ in range(3))
    other = [NUMBERS[rng.integers(len(NUMBERS))]] if draw.chance(rng) else b
    pair = (a, other) if draw.chance(rng, 0.7) else (other, a)
    steps = [
        *[("operator", draw.pick(rng, OPERATORS), pair)] * 5,
        *[("operator", draw.pick(rng, UPDATES), (a, other))] * 3,
        ("operator", draw.pick(rng, ("neg", "pos", "abs", "invert")), (a,)),
        ("operator", "pow", (a, [2])),
        ("function", draw.pick(rng, BINARY.split()), pair),
        ("function", draw.pick(rng, UNARY.split()), (a,)),
        ("function", "clip", (a, [draw.pick(rng, (None, 1, 0.5))], [draw.pick(rng, (None, 3, 99.5))])),
        ("where", None, (c, *pair)),
        ("astype", (draw.pick(rng, (None, *dtypes)), draw.chance(rng)), (a,)),
        *[("index", KEYS[rng.integers(len(KEYS))], (a,))] * 2,
        ("branch", draw.pick(rng, dtypes), (a,)),
        *[("move", draw.pick(rng, list(MOVES)), (a, b))] * 4,
        *[("reduce", (draw.pick(rng, REDUCTIONS), draw.pick(rng, (None, 0, -1)), draw.chance(rng)), (a,))]
        * 2,
        *[("assign", (KEYS[rng.integers(len(KEYS))], draw.chance(rng)), (a, other))] * 3,
        ("assign", (None, draw.chance(rng)), (a, [draw.pick(rng, (0, 3, 1.5))])),
    ]
    return steps[rng.integers(len(steps))]


def run_step(xp, step, values):
    kind, detail, operands = step
    args = [values[operand] if type(operand) is int else operand[0] for operand in operands]
    x = args[0]
    if kind in ("operator", "function"):
        return getattr(operator if kind == "operator" else xp, detail)(*args)
    if kind == "where":
        return xp.where(x != 0, *args[1:])
    if kind == "index":
        return x[detail]
    if kind == "move":
        return MOVES[detail](xp, *args)
    if kind == "reduce":
        return getattr(xp, detail[0])(x, axis=detail[1], keepdims=detail[2])
    if kind == "assign":
        key = x > 1 if detail[0] is None else detail[0]
        x[key] = operator.iadd(x[key], args[1]) if detail[1] else args[1]
        return x
    if kind == "branch":
        return x + 1 if x.dtype == getattr(xp, detail, detail) else x * 3
    dtype = x.dtype if detail[0] is None else getattr(xp, detail[0], detail[0])
    return xp.astype(x, dtype, copy=detail[1])


def program(steps, *inputs):
    """Every value, as it is once all steps have run, so that the effects of updates show."""
    xp, values = array_namespace(inputs[0]), list(inputs)
    for step in steps:
        values.append(run_step(xp, step, values))
    return tuple(values[len(inputs) :])


def on_host(backend, x):
    return np.asarray(x) if isinstance(x, np.generic) else np.array(backend.to_numpy(x))


def overlaps(backend, x, other=None):
    """torch does not define a write from an array that shares some memory with the target."""
    if other is None or other is x or "torch" not in backend.name:
        return False
    return x.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def is_defined(backend, step, values):
    """Whether libraries define what `step` has just given. What they leave open, xops defines its own way."""
    kind, detail, operands = step
    *before, result = (on_host(backend, x) for x in values)
    args = [before[operand] if type(operand) is int else operand[0] for operand in operands]
    arrays = [values[operand] for operand in operands if type(operand) is int]
    if detail in ("take", "list"):  # JAX does not check an index, and Dask not yet
        return args[0].shape[0 if detail == "take" else -1] > 2
    if kind == "reduce" and not args[0].ndim and detail[1] is not None:
        return False
    if kind == "reduce":  # float sums agree only within rounding
        return detail[0] not in ("sum", "prod") or result.dtype.kind in "biu"
    if kind == "assign":
        is_in_range = result.dtype.kind not in "iu" or np.asarray(args[1]).dtype.kind in "biu"
        return is_in_range and not overlaps(backend, *arrays)
    if kind == "operator" and detail in UPDATES and overlaps(backend, *arrays):
        return False
    if kind == "astype":
        exact = args[0].astype("float64")
        return result.dtype.kind not in "iu" or args[0].dtype.kind in "biu" or (abs(exact - result) < 1).all()
    if backend.name == "jax" and detail in ("truediv", "itruediv", "divide"):
        return np.shape(args[1]) == result.shape  # else XLA may multiply by the reciprocal
    if backend.name == "cupy" and detail in ("mod", "imod", "remainder") and result.dtype.kind not in "biu":
        return False  # its rounding is up to NVIDIA's assembler
    if any(word in str(detail) for word in ("floor", "mod", "remainder")) and len(args) == 2:
        return result.dtype.kind not in "biu" or np.asarray(args[1]).astype(result.dtype).all()
    return True


def draw_program(backend, seed, dtypes):
    """Inputs, and steps that the library takes, among which none changes an input."""
    rng = draw.generator(seed, dtypes)
    shapes = [(3, 17), *(draw.pick(rng, ((3, 17), (17,), (3, 1), (1,), ())) for _ in range(rng.integers(3)))]
    inputs = [draw.values(rng, shape, draw.pick(rng, dtypes)) for shape in shapes]
    steps = []
    for _ in range(12):
        tried = [*steps, draw_step(rng, len(inputs) + len(steps), dtypes)]
        arrays = [backend.asarray(x) for x in inputs]
        try:
            values = program(tried, *arrays)
            fits = is_defined(backend, tried[-1], [*arrays, *values])
        except Exception:  # each library refuses with errors of its own
            continue
        if fits and is_fusable(tried, arrays):
            steps = tried
    return inputs, steps


def is_fusable(steps, arrays):
    """All that may be refused here is changing an argument, or what may or may not be a view."""
    try:
        with xops.route("portable"):
            xops.broadcast(lambda *inputs: [x[...] for x in program(steps, *inputs)] and inputs[0], *arrays)
    except TypeError as refusal:
        assert "in place is not supported" in str(refusal) or "may or may not" in str(refusal), steps
        return False
    return True


@pytest.mark.parametrize(
    "dtypes",
    [("float16", "bfloat16", "float32"), ("bool", "uint8", "int16", "int64"), DTYPES],
    ids=["floats", "integers", "all"],
)
def test_random_functions(backend, seeds, dtypes):
    dtypes = tuple(filter(backend.has, dtypes))
    for seed in seeds[:: 4 if backend.is_slow else 1]:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            inputs, steps = draw_program(backend, seed, dtypes)
            unfused = [on_host(backend, x) for x in program(steps, *map(backend.asarray, inputs))]
        if steps:
            fused = xops.broadcast(functools.partial(program, steps), *map(backend.asarray, inputs))
            for number, (actual, expected) in enumerate(zip(fused, unfused, strict=True)):
                with described(f"seed {seed}, {[(x.dtype, x.shape) for x in inputs]}, {steps[: number + 1]}"):
                    backend.check(actual, expected)


@pytest.mark.rows("numpy", "torch", "torch-cuda")
@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float32"])
def test_operators_at_edge_values(backend, dtype):
    a, b = (x.ravel() for x in np.meshgrid(draw.edge_values(dtype), draw.edge_values(dtype)))
    # Libraries trap on these divisions, or overflow within them.
    divides = (b != 0) & (b != -1) if "int" in dtype else ~(abs(b) < 0.01) & ~(abs(a) > 1000)

    def fn(a, b):
        names = ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq")
        return tuple(getattr(operator, name)(*pair) for name in names for pair in ((a, b), (a, 3), (100, b)))

    arrays = backend.asarray(a[divides]), backend.asarray(b[divides])
    with np.errstate(all="ignore"):
        unfused = fn(*arrays)
    for number, (actual, expected) in enumerate(zip(xops.broadcast(fn, *arrays), unfused, strict=True)):
        with described(f"result {number}"):
            backend.check(actual, backend.to_numpy(expected), signed_zeros=True)


@pytest.mark.parametrize("part", ["real", "imag"])
@pytest.mark.rows("numpy")
def test_a_part_of_a_numpy_scalar_is_a_scalar(backend, part):
    def fn(x):
        y = getattr(array_namespace(x), part)(x[1])
        y += 0.5
        return x + y

    x = np.arange(3, dtype="int16")
    backend.check(xops.broadcast(fn, x), fn(x))
