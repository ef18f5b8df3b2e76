"""The reducers that pick an element: max and min, and the first maximum with its position."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_
from xops._ir.element import element, flat
from xops._ir.folds import Folding, Gradient, Groups, Reducer, Reduction, Request, State
from xops._ir.functions import WHERE, call, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value


class Extreme(Reduction):
    """The largest element or the smallest. NaN beats every number, unless it `skips_nan`."""

    is_idempotent = True
    gradient = Gradient.BY_LIBRARY  # but `differentiable` leaves no such fold in a graph
    stays_in_range = handles_skipna = True

    def __init__(self, is_largest: bool, skips_nan: bool = False) -> None:
        self.is_largest = is_largest
        self.skips_nan = skips_nan

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        (dtype,) = dtypes
        low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
        return [math.nan if self.skips_nan else low if self.is_largest else high]

    def beats(self, xp: Namespace, challenger: Value, holder: Value, dtype: DType) -> Value:
        """Whether `challenger` is strictly better."""
        better = ~(xp.less_equal if self.is_largest else xp.greater_equal)(challenger, holder)
        return better & ~xp.isnan(challenger if self.skips_nan else holder) if dtype.is_float else better

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        (a,), (b,) = earlier, later
        if self.skips_nan:
            return [first_of_two(xp, a, b, self, dtypes[0])]
        # Kernels test the first operand for NaN, which a running result should not have to wait for.
        return [xp.maximum(b, a) if self.is_largest else xp.minimum(b, a)]

    def result_dtype(self, source: DType) -> DType:
        return source

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        (best,) = groups.of((Extreme(self.is_largest, request.skipna), x))
        keeps_dtype = request.target is request.source and request.target.is_float
        return (
            convert(best, request.target, overflow="ieee") if keeps_dtype else best
        )  # an infinity stays one

    def differentiable(self, folded: Node) -> Node:
        """As an argmax. A library would split the gradient among ties, and with padding at an infinity."""
        (fold,), dtype = folded.args, folded.dtype
        if not all(isinstance(reducer, Extreme) for reducer in fold.op.folding.reducers):
            return folded  # it only helps another reducer, whose gradient is its own
        op, x = fold.op, fold.args[folded.op.channel]
        positions = graph.positions_in(x.shape, op.axes)
        nowhere = graph.constant(positions.dtype.max, positions.dtype)

        def signed(node: Node) -> Node:
            return node if self.is_largest else call("negative", dtype, node)

        keys = signed(x)
        if self.skips_nan:
            missing = call("isnan", bool_, x)
            keys = where(missing, graph.constant(-math.inf, dtype), keys)
            positions = where(missing, nowhere, positions)
        elif x.element is WHERE and x.args[2].op == graph.Constant(*self.identity([dtype])):
            positions = where(x.args[0], positions, nowhere)  # elements that are not present
        argmax = op._replace(folding=Folding((ARGMAX,), (dtype, positions.dtype)))
        others = fold.args[len(op.folding.dtypes) :]
        if others and type(op) is graph.Stencil:  # the value of its padding
            others = signed(others[folded.op.channel]), nowhere
        best, position = graph.fold(argmax, [keys, positions, *others], fold.shape)
        if not self.skips_nan:
            return signed(best)
        return where(call("equal", bool_, position, nowhere), graph.constant(math.nan, dtype), signed(best))


MAX, MIN = Extreme(is_largest=True), Extreme(is_largest=False)


@element(flat)
def second_wins(xp: Namespace, a: Value, b: Value, extreme: Extreme, dtype: DType) -> Value:
    return extreme.beats(xp, b, a, dtype)


def _to_the_better(node: Node, number: int, gradient: Node) -> Node:
    second = graph.apply(second_wins, bool_, *node.args, options=node.op.options)
    zero = graph.constant(0.0, node.dtype)
    return where(second, gradient, zero) if number else where(second, zero, gradient)


@element(_to_the_better)
def first_of_two(xp: Namespace, a: Value, b: Value, extreme: Extreme, dtype: DType) -> Value:
    """The better of `a` and `b`, and `a` on a tie."""
    return xp.where(extreme.beats(xp, b, a, dtype), b, a)


class Argmax(Reducer):
    """Its state is a value and a position. The first maximum wins, and the first NaN."""

    width = 2
    is_idempotent = True
    gradient = Gradient.TO_THE_WINNER
    gains_from_order = True

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [*MAX.identity(dtypes[:1]), dtypes[1].max]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        (a, i), (b, j) = earlier, later
        wins = MAX.beats(xp, b, a, dtypes[0])
        if not in_order:
            wins = xp.where(j < i, ~MAX.beats(xp, a, b, dtypes[0]), wins)
        return [xp.where(wins, b, a), xp.where(wins, j, i)]


ARGMAX = Argmax()
