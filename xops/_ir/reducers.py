"""The reducers that users name as an `op`. To add one, write its record and enter it here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from xops._ir import graph
from xops._ir.conversions import comparable, convert
from xops._ir.dtypes import DType, bool_, float64, int64, uint64
from xops._ir.element import by_library, element, flat
from xops._ir.extremes import MAX, MIN
from xops._ir.folds import Gradient, Groups, MinCounts, Reducer, Reduction, Request, State
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.means import Mean
from xops._ir.namespace import Namespace, Value
from xops._ir.norms import Norm
from xops._ir.quantiles import Mode, Quantile
from xops._ir.spreads import Spread
from xops._ir.sums import COUNT, SUM

# A float product is a float64 within this factor of 1, times a power of it. Two such multiply safely.
_UNIT = 2.0**256
_UNITS_IN_FLOAT64 = 4  # steps that bring any float64 that near to 1
_UNITS_TO_LEAVE_FLOAT64 = 6  # steps that take any such number to zero or infinity
_MOST_PLAIN_FACTORS = 6  # so few of float32's range cannot leave that of float64


class Product(Reduction):
    """Its state is a fraction and an exponent, so that no order of the factors overflows on the way."""

    width = 2
    handles_skipna = has_empty_value = True
    min_counts = MinCounts(plain=0)
    is_idempotent = False
    gradient = Gradient.BY_LIBRARY

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [1.0, 0]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        return _nearer_to_one(xp, earlier[0] * later[0], earlier[1] + later[1])

    def result_dtype(self, source: DType) -> DType:
        return SUM.result_dtype(source)

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        target = request.target
        if x.dtype.is_float or target.is_float:
            return self._as_float(x, groups, request.skipna)
        (wrapped,) = groups.of((PLAIN_PRODUCT, convert(x, int64, overflow="wrap")))
        widest = uint64 if target.kind == "u" else int64
        wrapped = convert(wrapped, widest, overflow="wrap")
        if not request.chose_dtype:
            return wrapped
        estimates = convert(wrapped, float64), self._as_float(x, groups, False)
        return graph.apply(_saturated, widest, wrapped, *estimates, options=(widest,))

    def _as_float(self, x: Node, groups: Groups, skipna: bool) -> Node:
        steps, is_plain = _UNITS_IN_FLOAT64 if x.dtype is float64 else 1, is_plain_product(x.dtype, groups)
        x = convert(x, float64)
        if skipna:
            x = where(call("isnan", bool_, x), graph.constant(1.0, float64), x)
        if is_plain:
            return groups.of((PLAIN_PRODUCT, x))[0]
        state = [
            graph.apply(_split, dtype, x, options=(steps, i)) for i, dtype in enumerate((float64, int64))
        ]
        return graph.apply(_joined, float64, *groups.of((self, state[0], state[1])))


class _PlainProduct(Reducer):
    """In one value, which wraps if it is an integer."""

    is_idempotent = False
    gradient = Gradient.BY_LIBRARY

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [1]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        return [earlier[0] * later[0]]


PLAIN_PRODUCT = _PlainProduct()


def is_plain_product(dtype: DType, groups: Groups) -> bool:
    """Whether no order of the factors can leave the range of float64 before the last."""
    return groups.most <= (2 if dtype is float64 else _MOST_PLAIN_FACTORS)


def _scaled(xp: Namespace, fraction: Value, exponent: Value, up: Value, down: Value) -> State:
    """The same number, with its fraction a unit larger where `up` and smaller where `down`."""
    larger, same, smaller = (xp.constant(factor, float64) for factor in (_UNIT, 1.0, 1 / _UNIT))
    factor = xp.where(up, larger, xp.where(down, smaller, same))
    return [fraction * factor, exponent + xp.astype(down, int64) - xp.astype(up, int64)]


def _nearer_to_one(xp: Namespace, fraction: Value, exponent: Value) -> State:
    size, high, low = xp.abs(fraction), xp.constant(_UNIT, float64), xp.constant(1 / _UNIT, float64)
    return _scaled(xp, fraction, exponent, xp.greater(low, size) & (size > 0), xp.greater(size, high))


@element(by_library)
def _split(xp: Namespace, x: Value, steps: int, part: int) -> Value:
    state: State = [x, xp.constant(0, int64)]
    for _ in range(steps):
        state = _nearer_to_one(xp, *state)
    return state[part]


@element(by_library)
def _joined(xp: Namespace, fraction: Value, exponent: Value) -> Value:
    for _ in range(_UNITS_TO_LEAVE_FLOAT64):
        fraction, exponent = _scaled(xp, fraction, exponent, exponent > 0, exponent < 0)
    return fraction


@element(flat)
def _saturated(xp: Namespace, wrapped: Value, as_float: Value, estimate: Value, dtype: DType) -> Value:
    """A product that wrapped is at least 2**64 from the true one, and the `estimate` is far nearer."""
    limit = xp.where(estimate < 0, xp.constant(dtype.min, dtype), xp.constant(dtype.max, dtype))
    return xp.where(xp.abs(estimate - as_float) < 2.0**62, wrapped, limit)


BagOp = Literal["sum", "prod", "mean", "max", "min"]
PoolOp = BagOp | Literal["lp", "var", "std", "count", "median", "quantile", "mode"]
REDUCTIONS: dict[str, Reduction] = {
    "max": MAX,
    "min": MIN,
    "sum": SUM,
    "prod": Product(),
    "mean": Mean(),
    "lp": Norm(),
    "var": Spread(is_root=False),
    "std": Spread(is_root=True),
    "count": COUNT,
    "median": Quantile(takes_q=False),
    "quantile": Quantile(takes_q=True),
    "mode": Mode(),
}


def reduced(
    x: Node,
    reduction: Reduction,
    groups: Groups,
    dtype: DType | None = None,
    skipna: bool = False,
    p: float = 2,
    q: float = 0.5,
    ddof: float = 0,
) -> Node:
    """Each of the `groups` of `x`, reduced to one element of `dtype` or of the reduction's own choice."""
    if dtype is not None and dtype.kind == "c":
        raise TypeError(f"dtype must be real, not {dtype}")
    target, values = dtype or reduction.result_dtype(x.dtype), comparable(x)
    request = Request(x.dtype, target, dtype is not None, skipna and x.dtype.is_float, p, q, ddof)
    return convert(
        reduction.reduce(values, groups, request), target, "half_even" if target.is_integer else None
    )
