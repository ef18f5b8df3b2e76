"""Functions of several steps that a library computes in float32 or float64, and rounds once."""

from __future__ import annotations

from collections.abc import Callable

from xops._broadcast.reductions import Average, Extremum, Total, without_axes
from xops._broadcast.spellings.basics import Given, current, scalar_if_0d, wide
from xops._broadcast.stand_in import Traced
from xops._ir import functions
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, bool_
from xops._ir.functions import FUNCTIONS, Family
from xops._ir.graph import Node
from xops._ir.promotion import check_real
from xops._runtime.definitions import Op

Axes = tuple[int, ...]


def _binary(name: str, reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    return lambda a, b: apply(name, b, a) if reflected else apply(name, a, b)


class Real:
    """A node with operators. All in one formula have one float dtype, except conditions."""

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __neg__(self) -> Real:
        return apply("negative", self)

    def detached(self) -> Real:
        return Real(functions.detached(self.node))

    def without(self, axes: Axes) -> Real:
        return Real(without_axes(self.node, axes))

    def sum(self, axes: Axes, keepdims: bool = True) -> Real:
        return Real(Total(axes, keepdims, self.node.dtype).define(self.node))

    def mean(self, axes: Axes, keepdims: bool = True, correction: float = 0) -> Real:
        return Real(Average(axes, keepdims, self.node.dtype, correction).define(self.node))

    def extremum(self, axes: Axes, keepdims: bool = True, is_largest: bool = True) -> Real:
        return Real(Extremum(axes, keepdims, is_largest, False).define(self.node))


def apply(name: str, *args: Real | float) -> Real:
    dtype = next(x.node.dtype for x in args if isinstance(x, Real))
    nodes = [x.node if isinstance(x, Real) else constant(float(x), dtype) for x in args]
    is_condition = FUNCTIONS[name].family in (Family.COMPARISON, Family.TEST)
    return Real(functions.call(name, bool_ if is_condition else dtype, *nodes))


def where(condition: Real, chosen: Real | float, otherwise: Real | float) -> Real:
    dtype = next(x.node.dtype for x in (chosen, otherwise) if isinstance(x, Real))
    nodes = [x.node if isinstance(x, Real) else constant(float(x), dtype) for x in (chosen, otherwise)]
    return Real(functions.where(condition.node, *nodes))


def root(x: Real) -> Real:
    """The square root with a gradient of 0 at 0, as torch's norms and deviations have."""
    is_zero = apply("equal", x, 0)
    return where(is_zero, 0, apply("sqrt", where(is_zero, 1, x)))


class _Formula(Op):
    name = "broadcast"
    formula: Callable[..., Real]
    dtype: DType
    settings: tuple[object, ...]

    def define(self, *operands: Node | None) -> Node:
        check_real(FUNCTIONS["exp"], filter(None, operands))
        reals = [x and Real(convert(x, wide(self.dtype))) for x in operands]
        return convert(self.formula(*reals, *self.settings).node, self.dtype, overflow="ieee")


def evaluated(formula: Callable[..., Real], dtype: DType, operands: list[Given], *settings: object) -> Traced:
    """``formula(*operands, *settings)``. Numbers among the operands may change without a new plan."""
    return scalar_if_0d(current().record(_Formula.of(formula, dtype, settings), operands))
