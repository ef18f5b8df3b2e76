"""The named functions as graphs, on operands of any dtypes."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, assert_never

import numpy as np

from xops._ir import dtypes, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, int64, uint8, uint64
from xops._ir.functions import POW, ROUND, Family, Function, call, where, whole_power
from xops._ir.graph import Node

# Exponents that get exact or nearly exact arithmetic for a power: in any library, and in NumPy.
SIMPLE_EXPONENTS = (2, 3, 4, 0.5, -0.5, -1, -2)
NUMPY_EXPONENTS = (2, 3, 4, 0.5, -1)


class Operand(NamedTuple):
    node: Node
    number: float | None = None  # the Python number that it stands for, which adapts to the dtypes of arrays


def by_numpy(function: Function, operands: Sequence[Operand]) -> Node:
    """`function`, with the dtypes that NumPy gives it."""
    args = [x.node for x in operands]
    check_real(function, args)
    match function.family:
        case Family.LOGIC:
            return call(function.name, bool_, *(convert(arg, bool_) for arg in args))
        case Family.CHOICE:
            kinds = [x.node.dtype.numpy if x.number is None else type(x.number)() for x in operands[1:]]
            dtype = dtypes.resolve(np.result_type(*kinds))
            return where(convert(args[0], bool_), *(_as(x, dtype) for x in operands[1:]))
        case Family.COMPARISON:
            return _decided_by_range(function, operands) or _in_numpy_loop(function, operands)
        case Family.ARITHMETIC | Family.BITWISE | Family.TEST:
            is_whole = function is ROUND and args[0].dtype.is_integer  # np.rint would give floats
            return args[0] if is_whole else _in_numpy_loop(function, operands)
        case Family.CLIP:
            raise TypeError(f"clip is not defined for {args[0].dtype} and these bounds")
        case unknown:
            assert_never(unknown)


def computed(
    function: Function,
    args: Sequence[Node],
    result: DType,
    exponent: float | None = None,
    simple: Container[float] = NUMPY_EXPONENTS,
) -> Node:
    """`function` of `args`, which have one dtype, as `result`.

    `exponent` is the Python number that `pow` was given, if any. The `simple` ones get plain arithmetic.
    """
    value = function.special and function.special(args)
    if value is None:
        dtype = args[0].dtype
        if dtype.is_small_float or (dtype is bool_ and function.family is not Family.BITWISE):
            dtype = float32 if dtype.is_float else uint8
            args = [convert(arg, dtype) for arg in args]
        if function is POW:
            value = _power(args[0], args[1], exponent, simple)
        else:
            value = call(
                function.name, bool_ if function.family in (Family.COMPARISON, Family.TEST) else dtype, *args
            )
    return convert(value, result, overflow=overflow_of_arithmetic(result))


def overflow_of_arithmetic(dtype: DType) -> str | None:
    """Unlike a cast, arithmetic lets even 8-bit floats overflow."""
    return "ieee" if dtype.is_float else None


def check_real(function: Function, args: Iterable[Node]) -> None:
    for arg in args:
        if arg.dtype.kind == "c":
            raise TypeError(f"{function} of {arg.dtype} is not supported in a fused function")


def _in_numpy_loop(function: Function, operands: Sequence[Operand]) -> Node:
    """`function` in the dtypes of the loop that its ufunc would choose."""
    kinds = [type(x.number) if type(x.number) in (int, float) else x.node.dtype.numpy for x in operands]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    assert function.typed_as is not None
    try:
        *loop, result = map(dtypes.resolve, getattr(np, function.typed_as).resolve_dtypes((*kinds, None)))
    except TypeError:
        given = " and ".join(str(x.node.dtype) for x in operands)
        raise TypeError(f"{function} is not defined for {given}") from None
    if set(loop) == {int64, uint64}:
        return _compare_across_signs(function, [x.node for x in operands], signed_side=loop.index(int64))
    return computed(
        function, [_as(x, dtype) for x, dtype in zip(operands, loop)], result, operands[-1].number
    )


def _as(x: Operand, dtype: DType) -> Node:
    if type(x.number) is int and dtype.is_integer and not dtype.min <= x.number <= dtype.max:
        raise OverflowError(f"the Python integer {x.number} is out of range for {dtype}")
    return convert(x.node, dtype, overflow=overflow_of_arithmetic(dtype))


def _power(x: Node, exponent: Node, number: float | None, simple: Container[float]) -> Node:
    dtype = x.dtype
    if number is not None and number in simple and (dtype.is_float or number > 1):
        if abs(number) == 0.5:
            power = call("sqrt", dtype, x)
        else:
            power = graph.apply(whole_power, dtype, x, options=(int(abs(number)),))
        return power if number > 0 else call("reciprocal", dtype, power)
    if dtype.kind == "i" and not (number is not None and number >= 0):

        def error(position: tuple[int, ...], value: int) -> Exception:
            return ValueError(f"an integer cannot be raised to the negative power {value}")

        valid = call("greater_equal", bool_, exponent, graph.constant(0, dtype))
        exponent = graph.require(exponent, valid, error, "pow", exponent)
    return call("pow", dtype, x, exponent)


def _compare(comparison: Function, a: float, b: float) -> bool:
    return bool(getattr(operator, f"__{comparison.spellings.operator}__")(a, b))


def _decided_by_range(comparison: Function, operands: Sequence[Operand]) -> Node | None:
    """A comparison with a Python int that the integer array cannot reach has one answer throughout."""
    for side in (0, 1):
        number, array = operands[side].number, operands[1 - side]
        dtype = int64 if array.node.dtype is bool_ else array.node.dtype
        if (
            type(number) is int
            and array.number is None
            and dtype.is_integer
            and not dtype.min <= number <= dtype.max
        ):
            answer = _compare(comparison, *((number, 0) if side == 0 else (0, number)))
            return graph.broadcast(graph.constant(answer, bool_), array.node.shape)
    return None


def _compare_across_signs(comparison: Function, args: Sequence[Node], signed_side: int) -> Node:
    negative = call("less", bool_, convert(args[signed_side], int64), graph.constant(0))
    answer = graph.constant(_compare(comparison, *((-1, 0) if signed_side == 0 else (0, -1))), bool_)
    return where(negative, answer, call(comparison.name, bool_, *(convert(arg, uint64) for arg in args)))
