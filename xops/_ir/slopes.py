"""The slopes of the elementwise functions. At kinks, zeros and infinities they give what eager torch does.

A formula takes the gradient `g`, the function's value `y` and its args, and gives the part of `g` that goes
to one arg. It builds ordinary nodes, so a kernel computes only once what it shares with the value or with
another formula, and it has a slope of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from xops._ir import graph
from xops._ir.dtypes import bool_
from xops._ir.element import Slope
from xops._ir.graph import Node

Call = Callable[..., Node]  # takes a function's name, its result's dtype and its args


class Term:
    """A node with operators. Numbers take the dtype of the term beside them."""

    def __init__(self, node: Node, call: Call) -> None:
        self.node, self._call = node, call

    def _own(self, other: Term | float) -> Node:
        return other.node if isinstance(other, Term) else graph.constant(float(other), self.node.dtype)

    def to(self, name: str, *others: Term | float) -> Term:
        """The function `name` of this term and the `others`."""
        return Term(self._call(name, self.node.dtype, self.node, *map(self._own, others)), self._call)

    def test(self, name: str, *others: Term | float) -> Term:
        return Term(self._call(name, bool_, self.node, *map(self._own, others)), self._call)

    def number(self, value: float) -> Term:
        return Term(self._own(value), self._call)

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        args = condition.node, self.node, self._own(otherwise)
        return Term(self._call("where", self.node.dtype, *args), self._call)

    def unless(self, condition: Term) -> Term:
        return self.number(0).where(condition, self)

    def __add__(self, other: Term | float) -> Term:
        return self.to("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.to("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.number(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.to("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.to("divide", other)

    def __neg__(self) -> Term:
        return self.to("negative")

    def __lt__(self, other: Term | float) -> Term:
        return self.test("less", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.test("greater", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.test("greater_equal", other)

    def __and__(self, other: Term) -> Term:
        return self.test("logical_and", other)

    def __or__(self, other: Term) -> Term:
        return self.test("logical_or", other)

    @property
    def is_zero(self) -> Term:
        return self.test("equal", 0)


Formula = Callable[..., Term]


def slope_by(call: Call, *formulas: Formula) -> Slope:
    """The slope that has one of `formulas` for each arg."""

    def slope(node: Node, number: int, gradient: Node) -> Node:
        terms = [Term(x, call) for x in (gradient, node, *node.args)]
        return graph.broadcast(formulas[number](*terms).node, node.shape)

    return slope


def unchanged(g: Term, *_: Term) -> Term:
    return g


def zero(g: Term, *_: Term) -> Term:
    return g.number(0)


def power_in_base(g: Term, y: Term, x: Term, exponent: Term) -> Term:
    return (g * (exponent * x.to("pow", exponent - 1))).unless(exponent.is_zero)


def _power_in_exponent(g: Term, y: Term, x: Term, exponent: Term) -> Term:
    return g * (y * x.to("log")).unless(x.is_zero & (exponent >= 0))


def _of_angle(g: Term, along: Term, a: Term, b: Term) -> Term:
    squares = a * a + b * b
    return g * along * (g.number(1) / squares).unless(squares.is_zero)


def _is_fmax(a: Term, b: Term) -> Term:
    return (a >= b) | b.test("isnan")


def _is_fmin(a: Term, b: Term) -> Term:
    return (b >= a) | b.test("isnan")


# For each function, a formula for each of its args.
FORMULAS: dict[str, tuple[Formula, ...]] = {
    "add": (unchanged, unchanged),
    "subtract": (unchanged, lambda g, y, a, b: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b)),
    "floor_divide": (zero, zero),
    "remainder": (unchanged, lambda g, y, a, b: -g * a.to("floor_divide", b)),
    "fmod": (unchanged, lambda g, y, a, b: -g * (a / b).to("trunc")),
    "pow": (power_in_base, _power_in_exponent),
    "negative": (lambda g, y, x: -g,),
    "positive": (unchanged,),
    "conj": (unchanged,),
    "abs": (lambda g, y, x: g * g.number(1).where(x > 0, g.number(-1).where(x < 0)),),
    "square": (lambda g, y, x: g * 2 * x,),
    "reciprocal": (lambda g, y, x: -g * (y * y),),
    "sqrt": (lambda g, y, x: g / (y * 2),),
    "copysign": (lambda g, y, a, b: g * (y / a).unless(a.is_zero), zero),
    "heaviside": (zero, lambda g, y, x, at_zero: g.where(x.is_zero)),
    "nextafter": (lambda g, y, a, b: g.where(a.test("not_equal", b)), zero),
    "deg2rad": (lambda g, y, x: g.to("deg2rad"),),
    "rad2deg": (lambda g, y, x: g.to("rad2deg"),),
    "fmax": (lambda g, y, a, b: g.where(_is_fmax(a, b)), lambda g, y, a, b: g.unless(_is_fmax(a, b))),
    "fmin": (lambda g, y, a, b: g.where(_is_fmin(a, b)), lambda g, y, a, b: g.unless(_is_fmin(a, b))),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "round"), (zero,)),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * math.log(2),),
    "expm1": (lambda g, y, x: g * (y + 1),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * math.log(2)),),
    "log10": (lambda g, y, x: g / (x * math.log(10)),),
    "log1p": (lambda g, y, x: g / (x + 1),),
    "logaddexp": (
        lambda g, y, a, b: g / ((b - a).to("exp") + 1),
        lambda g, y, a, b: g / ((a - b).to("exp") + 1),
    ),
    "hypot": (lambda g, y, a, b: g * (a / y), lambda g, y, a, b: g * (b / y)),
    "atan2": (lambda g, y, a, b: _of_angle(g, b, a, b), lambda g, y, a, b: _of_angle(g, -a, a, b)),
    "sin": (lambda g, y, x: g * x.to("cos"),),
    "cos": (lambda g, y, x: g * -x.to("sin"),),
    "tan": (lambda g, y, x: g * (y * y + 1),),
    "asin": (lambda g, y, x: g / (1 - x * x).to("sqrt"),),
    "acos": (lambda g, y, x: -g / (1 - x * x).to("sqrt"),),
    "atan": (lambda g, y, x: g / (x * x + 1),),
    "sinh": (lambda g, y, x: g * x.to("cosh"),),
    "cosh": (lambda g, y, x: g * x.to("sinh"),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "asinh": (lambda g, y, x: g / (x * x + 1).to("sqrt"),),
    "acosh": (lambda g, y, x: g / (x * x - 1).to("sqrt"),),
    "atanh": (lambda g, y, x: g / (1 - x * x),),
    "erf": (lambda g, y, x: g * ((-(x * x)).to("exp") * (2 / math.sqrt(math.pi))),),
    "sigmoid": (lambda g, y, x: g * (1 - y) * y,),
    "where": (zero, lambda g, y, test, a, b: g.where(test), lambda g, y, test, a, b: g.unless(test)),
    "clip": (
        lambda g, y, x, low, high: g.unless((x < low) | (x > high) | (low > high)),
        lambda g, y, x, low, high: g.where((x < low) & (high >= low)),
        lambda g, y, x, low, high: g.where((x > high) | (low > high)),
    ),
}
