"""The elementwise functions that a fused function may call, as graphs."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from xops._broadcast import rules
from xops._cast.plan import convert
from xops._core import dtypes, graph
from xops._core.dtypes import DType, bool_, float32, int64, uint8, uint64
from xops._core.graph import Node
from xops._pool.sums import whole_power

COMPARISONS = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le,
    "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip
_SAME_NAME = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh deg2rad degrees divide exp exp2
    expm1 fabs floor floor_divide fmax fmin fmod heaviside hypot isfinite isinf isnan log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter
    positive pow rad2deg radians reciprocal remainder rint sign signbit sin sinh sqrt square subtract tan tanh
    trunc"""

# Each function, and the ufunc whose dtypes it has.
UFUNCS: dict[str, np.ufunc] = {name: getattr(np, name) for name in (*_SAME_NAME.split(), *COMPARISONS)}
UFUNCS.update(round=np.rint, erf=np.tanh, sigmoid=np.tanh)

# Besides the comparisons, the functions that give a bool whatever their operands are.
TESTS = ("isfinite", "isinf", "isnan", "signbit", "logical_and", "logical_not", "logical_or", "logical_xor")

_ALIASES = {"rint": "round", "fabs": "abs", "radians": "deg2rad", "degrees": "rad2deg"}
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_FOR_INTEGERS = {"isnan": False, "isinf": False, "isfinite": True}
# Exponents that get exact or nearly exact arithmetic in place of a general power.
SIMPLE_EXPONENTS = (2, 3, 4, 0.5, -0.5, -1, -2)
NUMPY_EXPONENTS = (2, 3, 4, 0.5, -1)

# The Python number that each arg stands for, or None for an array. Numbers adapt to arrays' dtypes.
Numbers = Sequence[Any]


def build(name: str, args: Sequence[Node], numbers: Numbers) -> Node:
    """The function `name`, with the dtypes that NumPy gives it."""
    check_real(name, args)
    if name == "where":
        return _where(args, numbers)
    if name == "conj" or (name == "round" and args[0].dtype.is_integer):
        return args[0]
    if name.startswith("logical"):
        return graph.call(name, bool_, *(convert(arg, bool_) for arg in args))
    if name in COMPARISONS and (decided := _decided_by_range(name, args, numbers)):
        return decided
    *operands, result = _loop(name, args, numbers)
    if name in COMPARISONS and set(operands) == {int64, uint64}:
        return _compare_across_signs(name, args, operands)
    args = [_as(arg, number, dtype) for arg, number, dtype in zip(args, numbers, operands)]
    return computed(name, args, result, numbers[-1])


def computed(
    name: str,
    args: Sequence[Node],
    result: DType,
    exponent: Any = None,
    simple: Container[float] = NUMPY_EXPONENTS,
) -> Node:
    """The function `name` of `args`, which have one dtype, as `result`.

    `exponent` is the Python number that `pow` was given, if any. The `simple` ones get plain arithmetic.
    """
    value = _compute(_ALIASES.get(name, name), list(args), exponent, simple)
    return convert(value, result, overflow=_as_numpy(result))


def check_real(name: str, args: Iterable[Node]) -> None:
    for arg in args:
        if arg.dtype.kind == "c":
            raise TypeError(f"{name} of {arg.dtype} is not supported in a fused function")


def _as_numpy(dtype: DType) -> str | None:
    return "ieee" if dtype.is_float else None


def _loop(name: str, args: Sequence[Node], numbers: Numbers) -> list[DType]:
    kinds = [
        type(number) if type(number) in (int, float) else arg.dtype.numpy
        for arg, number in zip(args, numbers)
    ]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    try:
        return [dtypes.resolve(dtype) for dtype in UFUNCS[name].resolve_dtypes((*kinds, None))]
    except TypeError:
        raise TypeError(f"{name} is not defined for {' and '.join(str(arg.dtype) for arg in args)}") from None


def _as(arg: Node, number: Any, dtype: DType) -> Node:
    if type(number) is int and dtype.is_integer and not dtype.min <= number <= dtype.max:
        raise OverflowError(f"the Python integer {number} is out of range for {dtype}")
    return convert(arg, dtype, overflow=_as_numpy(dtype))


def _compute(name: str, args: list[Node], exponent: Any, simple: Container[float]) -> Node:
    dtype = args[0].dtype
    if name in ("positive", "conj") or (name in _ROUNDINGS and not dtype.is_float):
        return args[0]
    if name in _FOR_INTEGERS and not dtype.is_float:
        return graph.broadcast(graph.constant(_FOR_INTEGERS[name], bool_), args[0].shape)
    if name == "nextafter" and dtype.is_small_float:
        return graph.apply(rules.next_small_float, dtype, *args, options=(dtype,))
    if dtype.is_small_float or (dtype is bool_ and not name.startswith("bitwise")):
        dtype = float32 if dtype.is_float else uint8
        args = [convert(arg, dtype) for arg in args]
    if name == "pow":
        return _power(args[0], args[1], exponent, simple)
    if name in COMPARISONS or name in _FOR_INTEGERS or name == "signbit":
        return graph.call(name, bool_, *args)
    if hasattr(rules, name):
        return graph.apply(getattr(rules, name), dtype, *args, options=(dtype,))
    return graph.call(name, dtype, *args)


def _power(x: Node, exponent: Node, number: Any, simple: Container[float]) -> Node:
    dtype = x.dtype
    if number in simple and (dtype.is_float or number > 1):
        if abs(number) == 0.5:
            power = graph.call("sqrt", dtype, x)
        else:
            power = graph.apply(whole_power, dtype, x, options=(int(abs(number)),))
        return power if number > 0 else graph.apply(rules.reciprocal, dtype, power, options=(dtype,))
    if dtype.kind == "i" and not (number is not None and number >= 0):

        def error(position: tuple[int, ...], value: int) -> Exception:
            return ValueError(f"an integer cannot be raised to the negative power {value}")

        valid = graph.call("greater_equal", bool_, exponent, graph.constant(0, dtype))
        exponent = graph.require(exponent, valid, error, "pow", exponent)
    return graph.apply(rules.pow, dtype, x, exponent, options=(dtype,))


def _decided_by_range(name: str, args: Sequence[Node], numbers: Numbers) -> Node | None:
    """A comparison with a Python int that the integer array cannot reach has one answer throughout."""
    for side in (0, 1):
        number, array = numbers[side], args[1 - side]
        dtype = int64 if array.dtype is bool_ else array.dtype
        if (
            type(number) is int
            and numbers[1 - side] is None
            and dtype.is_integer
            and not dtype.min <= number <= dtype.max
        ):
            answer = COMPARISONS[name](*((number, 0) if side == 0 else (0, number)))
            return graph.broadcast(graph.constant(answer, bool_), array.shape)
    return None


def _compare_across_signs(name: str, args: Sequence[Node], operands: list[DType]) -> Node:
    side = operands.index(int64)
    negative = graph.call("less", bool_, convert(args[side], int64), graph.constant(0))
    answer = graph.constant(COMPARISONS[name](*((-1, 0) if side == 0 else (0, -1))), bool_)
    return graph.where(negative, answer, graph.call(name, bool_, *(convert(arg, uint64) for arg in args)))


def _where(args: Sequence[Node], numbers: Numbers) -> Node:
    kinds = [
        arg.dtype.numpy if number is None else type(number)() for arg, number in zip(args[1:], numbers[1:])
    ]
    dtype = dtypes.resolve(np.result_type(*kinds))
    return graph.where(
        convert(args[0], bool_), *(_as(arg, n, dtype) for arg, n in zip(args[1:], numbers[1:]))
    )


def broadcast_to(x: Node, shape: graph.Shape) -> Node:
    if any(size < 0 for size in shape) or graph.broadcast_shapes([x.shape, shape]) != shape:
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    return graph.broadcast(x, shape)


def getitem(x: Node, key: tuple[Any, ...]) -> Node:
    """Basic indexing: integers, slices, None and an ellipsis."""
    free = x.ndim - sum(item is not None and item is not ... for item in key)
    if free < 0 or key.count(...) > 1:
        raise IndexError(f"index {key!r} does not fit an array of shape {x.shape}")
    split = key.index(...) if ... in key else len(key)
    coordinates: list[graph.Along] = []
    shape: list[int] = []
    for item in (*key[:split], *[slice(None)] * free, *key[split + 1 :]):
        if item is None:
            shape.append(1)
            continue
        picked = range(x.shape[len(coordinates)])[item]
        if isinstance(picked, range):
            coordinates.append(graph.Along(len(shape), picked.step if len(picked) > 1 else 1, picked.start))
            shape.append(len(picked))
        else:
            coordinates.append(graph.Along(None, start=picked))
    return graph.view(x, coordinates, tuple(shape))


def erf(x: Node) -> Node:
    return build("erf", [x], [None])


def sigmoid(x: Node) -> Node:
    return build("sigmoid", [x], [None])
