"""The elementwise functions that have a name in array libraries: one record for each, with all its rules."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xops._ir import element_rules as rules
from xops._ir import graph, slopes
from xops._ir.dtypes import DType, bool_
from xops._ir.element import Cost, Element, Slope, by_library, element, flat
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value

# A graph that stands for a function on some dtypes, or None on the others.
Special = Callable[[Sequence[Node]], Node | None]


class Family(enum.Enum):
    """How a function treats the dtypes of its operands."""

    ARITHMETIC = "they are promoted to the dtype of the result; booleans count as 0 and 1"
    BITWISE = "they are promoted to the dtype of the result"
    COMPARISON = "they are promoted together, and the result is a bool"
    TEST = "the result is a bool"
    LOGIC = "they count as true unless zero"
    CHOICE = "a condition, and two that are promoted to the dtype of the result"
    CLIP = "an array and its bounds"


class Spellings(NamedTuple):
    """How users write a function."""

    names: tuple[str, ...] = ()  # in the namespace of a fused function
    ufuncs: tuple[str, ...] = ()  # in NumPy
    operator: str | None = None  # in the `operator` module


class Function(Element):
    def __init__(
        self,
        name: str,
        family: Family,
        spellings: Spellings,
        rule: Callable[..., Value] | None,
        slope: Slope,
        cost: Cost,
        special: Special | None,
        typed_as: str | None,
    ) -> None:
        """Without a `rule`, which also takes the dtype, its value is the namespace's own function."""
        super().__init__(name, rule or self._of_namespace, slope, cost)
        self.family = family
        self.spellings = spellings
        self.takes_dtype = rule is not None
        self.special = special
        self.typed_as = typed_as  # the ufunc whose dtypes it has under NumPy's rules

    @property
    def arity(self) -> int:
        return getattr(np, self.typed_as).nin if self.typed_as else 3  # `where` and `clip` have no ufunc

    def _of_namespace(self, xp: Namespace, *args: Value) -> Value:
        own: Callable[..., Value] = getattr(xp, self.name)
        return own(*args)

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name,)


FUNCTIONS: dict[str, Function] = {}


def named(name: str) -> Function:
    return FUNCTIONS[name]


def call(name: str, dtype: DType, *args: Node) -> Node:
    """The function `name` over `args`, which have the dtypes that it computes in."""
    function = FUNCTIONS[name]
    return graph.apply(function, dtype, *args, options=(dtype,) if function.takes_dtype else ())


def where(condition: Node, chosen: Node, otherwise: Node) -> Node:
    return call("where", chosen.dtype, condition, chosen, otherwise)


@element(flat)
def detach(xp: Namespace, x: Value) -> Value:
    return xp.detach(x) if xp.differentiated else x


def detached(node: Node) -> Node:
    """The same value, through which no gradient passes."""
    return graph.apply(detach, node.dtype, node) if node.dtype.kind in "fc" else node


def _define(
    name: str,
    family: Family = Family.ARITHMETIC,
    *,
    rule: Callable[..., Value] | None = None,
    slope: Slope | None = None,
    cost: Cost = Cost.STEP,
    special: Special | None = None,
    ufuncs: tuple[str, ...] | None = None,
    typed_as: str | None = None,
    operator: str | None = None,
) -> Function:
    """By default a function has a ufunc of its name, and each ufunc's name works in the namespace too.

    Without a `slope` it must have formulas in `slopes`.
    """
    slope = slope or by_formulas(*slopes.FORMULAS[name])
    ufuncs = (name,) if ufuncs is None else ufuncs
    spellings = Spellings(tuple(dict.fromkeys((name, *ufuncs))), ufuncs, operator)
    typed_as = typed_as or next(iter(ufuncs), None)
    FUNCTIONS[name] = Function(name, family, spellings, rule, slope, cost, special, typed_as)
    return FUNCTIONS[name]


def by_formulas(*formulas: slopes.Formula) -> Slope:
    """The slope that has one of `formulas` for each arg."""
    return slopes.slope_by(call, *formulas)


def _of_whole_power(node: Node, number: int, gradient: Node) -> Node:
    (exponent,), dtype = node.op.options, node.dtype
    if exponent == 1:
        return gradient
    lower = graph.apply(whole_power, dtype, *node.args, options=(exponent - 1,))
    return call(
        "multiply", dtype, call("multiply", dtype, gradient, graph.constant(float(exponent), dtype)), lower
    )


@element(_of_whole_power)
def whole_power(xp: Namespace, x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = whole_power(xp, x, exponent // 2)
    square = xp.multiply(half, half)
    return xp.multiply(square, x) if exponent % 2 else square


# Graphs that stand for a function on some dtypes.


def _unchanged(args: Sequence[Node]) -> Node:
    return args[0]


def _integers_unchanged(args: Sequence[Node]) -> Node | None:
    return None if args[0].dtype.is_float else args[0]


def _integers_give(answer: bool) -> Special:
    def special(args: Sequence[Node]) -> Node | None:
        return (
            None if args[0].dtype.is_float else graph.broadcast(graph.constant(answer, bool_), args[0].shape)
        )

    return special


def _small_floats_step_themselves(args: Sequence[Node]) -> Node | None:
    dtype = args[0].dtype
    return (
        graph.apply(rules.next_small_float, dtype, *args, options=(dtype,)) if dtype.is_small_float else None
    )


# The table.

_define("add", operator="add")
_define("subtract", operator="sub")
_define("multiply", operator="mul")
_define("divide", operator="truediv")
_define("floor_divide", rule=rules.floor_divide, operator="floordiv")
_define("remainder", rule=rules.remainder, operator="mod")
_define("fmod", rule=rules.fmod)
POW = _define("pow", rule=rules.pow, cost=Cost.POLYNOMIAL, operator="pow")
_define("negative", operator="neg")
_define("positive", special=_unchanged, operator="pos")
_define("conj", special=_unchanged)
_define("abs", rule=rules.abs, ufuncs=("abs", "fabs"), operator="abs")
_define("sign", rule=rules.sign)
_define("square", rule=rules.square)
_define("reciprocal", rule=rules.reciprocal)
_define("sqrt")
_define("copysign")
_define("heaviside", rule=rules.heaviside)
_define("nextafter", rule=rules.nextafter, special=_small_floats_step_themselves)
_define("deg2rad", rule=rules.deg2rad, ufuncs=("deg2rad", "radians"))
_define("rad2deg", rule=rules.rad2deg, ufuncs=("rad2deg", "degrees"))
# `differentiable` replaces these two, so that ties go the same way on every route.
MAXIMUM = _define("maximum", slope=by_library)
MINIMUM = _define("minimum", slope=by_library)
_define("fmax", rule=rules.fmax)
_define("fmin", rule=rules.fmin)

for _name in ("floor", "ceil", "trunc"):
    _define(_name, special=_integers_unchanged)
ROUND = _define("round", special=_integers_unchanged, ufuncs=("rint",))

for _name in ("exp", "expm1", "log", "log2", "log10", "log1p", "hypot", "atan2"):
    _define(_name, cost=Cost.POLYNOMIAL)
for _circular in ("sin", "cos", "tan"):
    for _name in (_circular, f"a{_circular}", f"{_circular}h", f"a{_circular}h"):
        _define(_name, cost=Cost.POLYNOMIAL)
for _name in ("erf", "sigmoid"):
    _define(_name, cost=Cost.POLYNOMIAL, ufuncs=(), typed_as="tanh")
_define("exp2", rule=rules.exp2, cost=Cost.POLYNOMIAL)
_define("logaddexp", rule=rules.logaddexp, cost=Cost.LONG)

for _name in ("and", "or", "xor", "invert"):
    _define(f"bitwise_{_name}", Family.BITWISE, slope=flat, operator=_name)
_define("bitwise_left_shift", Family.BITWISE, rule=rules.bitwise_left_shift, slope=flat, operator="lshift")
_define("bitwise_right_shift", Family.BITWISE, rule=rules.bitwise_right_shift, slope=flat, operator="rshift")

for _name, _symbol in zip(
    ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    ("eq", "ne", "lt", "le", "gt", "ge"),
):
    _define(_name, Family.COMPARISON, slope=flat, operator=_symbol)

_define("isnan", Family.TEST, slope=flat, special=_integers_give(False))
_define("isinf", Family.TEST, slope=flat, special=_integers_give(False))
_define("isfinite", Family.TEST, slope=flat, special=_integers_give(True))
_define("signbit", Family.TEST, slope=flat)
for _name in ("and", "or", "xor", "not"):
    _define(f"logical_{_name}", Family.LOGIC, slope=flat)

WHERE = _define("where", Family.CHOICE, ufuncs=())
CLIP = _define("clip", Family.CLIP, ufuncs=())

BY_ANY_NAME = {name: function for function in FUNCTIONS.values() for name in function.spellings.names}
# By their names in the `operator` module.
OPERATORS = {f.spellings.operator: f for f in FUNCTIONS.values() if f.spellings.operator}
# Those that also have a reflected form and one in place.
ARITHMETIC = {name: f for name, f in OPERATORS.items() if f.arity == 2 and f.family is not Family.COMPARISON}


@element(flat)
def below(xp: Namespace, x: Value, limit: Value) -> Value:
    return xp.below(x, limit)
