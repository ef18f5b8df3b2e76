"""The graph of a plain cast, which every other op uses to change dtypes too."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xops._ir import arguments, cast_rules, dtypes, graph
from xops._ir.dtypes import DType, bool_
from xops._ir.functions import call, where
from xops._ir.graph import Node

ROUNDINGS = ("trunc", "floor", "ceil", "half_even", "half_away")
OVERFLOWS = ("saturate", "ieee", "wrap", "raise")


def default_overflow(target: DType) -> str:
    return "ieee" if target.is_float and target.bits > 8 else "saturate"


def checked_rules(
    source: DType, target: DType, rounding: object, overflow: object
) -> tuple[str | None, str | None]:
    """The user's `rounding` and `overflow`, once they are known to make sense for this pair."""
    if "c" in (source.kind, target.kind):
        raise TypeError(f"complex values cannot be cast: x is {source} and dtype is {target}")
    rounding = None if rounding is None else arguments.choice(rounding, "rounding", ROUNDINGS)
    if target.is_float and rounding not in (None, "half_even"):
        raise ValueError(f"rounding {rounding!r} needs an integer target; {target} rounds half to even")
    overflow = None if overflow is None else arguments.choice(overflow, "overflow", OVERFLOWS)
    if overflow == "wrap" and (source.is_float or target.is_float):
        raise ValueError(f"overflow 'wrap' is for integer to integer, not {source} to {target}")
    if overflow == "ieee" and not target.is_float:
        raise ValueError(f"overflow 'ieee' needs a float target, not {target}")
    return rounding, overflow


def convert(
    x: Node, target: DType, rounding: str | None = None, overflow: str | None = None, argument: str = "x"
) -> Node:
    """`x` as `target`, by the default rules for what is not given. An error calls it `argument`."""
    source = x.dtype
    if source is target and not (source.is_float and overflow == "saturate"):
        return x
    rounding = rounding or "trunc"
    overflow = overflow or default_overflow(target)
    result = graph.apply(cast_rules.convert, target.carrier, x, options=(source, target, rounding, overflow))
    if overflow != "raise" or bool_ in (source, target):
        return result
    return require_fit(
        result,
        graph.apply(cast_rules.fits, bool_, x, options=(source, target, rounding)),
        x,
        target,
        argument,
    )


def astype(x: Node, target: DType) -> Node:
    """`convert`, except that integers wrap, as they do in an array library."""
    return convert(x, target, overflow="wrap" if x.dtype.is_integer and target.is_integer else None)


def with_nan_as(nan: object, target: DType, x: Node, converted: Callable[[Node], Node]) -> Node:
    """``converted(x)``, whose values are of dtype `target`, with the user's `nan` wherever `x` is NaN."""
    if nan is None:
        return converted(x)
    if target.is_float:
        raise ValueError(f"nan={nan!r} needs an integer target, not {target}")
    chosen = graph.constant(arguments.element(nan, target, "nan"), target.carrier)
    if not x.dtype.is_float:
        return converted(x)
    x = widened(x)
    is_nan = call("isnan", bool_, x)
    numbers = where(is_nan, graph.constant(0.0, x.dtype), x)  # or overflow="raise" would refuse them
    return where(is_nan, chosen, converted(numbers))


def require_fit(result: Node, fits: Node, x: Node, target: DType, argument: str = "x") -> Node:
    def error(position: tuple[int, ...], value: float) -> Exception:
        return OverflowError(
            f"{argument} holds {value!r} at position {position}, which does not fit in {target}"
        )

    return graph.require(result, fits, error, "overflow", widened(x))


def widened(x: Node) -> Node:
    """`x` in a dtype that has arithmetic."""
    return convert(x, dtypes.float32) if x.dtype.is_small_float else x


def comparable(x: Node) -> Node:
    """`x` in a dtype that has a maximum."""
    if x.dtype.kind == "c":
        raise TypeError(f"x must hold real numbers, not {x.dtype}")
    return convert(x, dtypes.uint8) if x.dtype is bool_ else widened(x)


def constant(value: complex, dtype: DType) -> Node:
    """A number as `dtype`. A float is rounded as `cast` rounds it, whatever the library would do."""
    if not dtype.is_small_float:
        return graph.constant(value if dtype is not dtypes.float32 else _as_float32(value.real), dtype)
    return convert(graph.constant(float(value.real), dtypes.float64), dtype)


class Varying(NamedTuple):
    """A number among an op's options that arrives as the operand `node`. `like` passes the same checks."""

    like: float
    node: Node


def likeness(option: object) -> object:
    return option.like if type(option) is Varying else option


def stored(option: object, dtype: DType, argument: str) -> Node:
    """A number among an op's options, as `dtype`. An integer dtype must hold it exactly."""
    value = arguments.element(likeness(option), dtype, argument)
    if type(option) is not Varying:
        return constant(value, dtype)
    if dtype.kind == "c":
        raise TypeError(f"{argument} cannot vary for {dtype}")
    return convert(option.node, dtype)


def _as_float32(value: float) -> float:
    return value if abs(value) < 2.0**128 - 2.0**103 else value * float("inf")
