"""Reductions, with the libraries' dtypes, and with their gradients at ties and at zero."""

from __future__ import annotations

import math
from typing import NamedTuple

from xops._broadcast.reductions import Average, Extremum, Position, Product, Total
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, elementwise, formulas
from xops._broadcast.spellings.basics import Given, array, asked, call, cast, dtype_of, resolved
from xops._broadcast.spellings.formulas import Axes, Real, apply, evaluated, root
from xops._broadcast.stand_in import Traced
from xops._cast.straight_through import is_differentiated
from xops._ir import graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, int64
from xops._ir.graph import Node
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Op


class Extremes(NamedTuple):
    values: Traced
    indices: Traced


class Range(NamedTuple):
    min: Traced
    max: Traced


def _axes(x: Traced, axis: Given) -> Axes:
    if axis is not None and not basics.listed(axis) and x._trace.own_dialect.methods == "Tensor":
        raise NotTraceable("an empty list of axes, which torch reads in two ways,", "leave the axes out")
    return tuple(sorted(basics.axes_of(axis, x.ndim)))


def _reduced(kind: type[Op], x: Traced, axis: Given, keepdims: Given, *options: object) -> Traced:
    return basics.scalar_if_0d(x._trace.record(kind.of(_axes(x, axis), bool(keepdims), *options), (x,)))


def _result(name: str, x: Traced, dtype: Given) -> DType:
    return asked(name, dtype_of(x)) if dtype is None else resolved(dtype)


def _kept(x: Traced, where: Given, skipna: bool) -> Traced | None:
    """A mask of the elements that count, or None if all do."""
    kept = None if where is True else basics.spread_like(cast(where, bool_), x)
    if skipna and dtype_of(x).is_float:
        return x == x if kept is None else kept & (x == x)
    return kept


def _filled(x: Traced, kept: Traced | None, value: float) -> Traced:
    return x if kept is None else call("where", kept, x, cast(value, dtype_of(x)))


def total(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    dtype: Given = None,
    where: Given = True,
    skipna: bool = False,
) -> Traced:
    x = array(x)
    return _reduced(Total, _filled(x, _kept(x, where, skipna), 0), axis, keepdims, _result("sum", x, dtype))


def product(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    dtype: Given = None,
    where: Given = True,
    skipna: bool = False,
) -> Traced:
    x = array(x)
    filled = _filled(x, _kept(x, where, skipna), 1)
    return _reduced(Product, filled, axis, keepdims, _result("prod", x, dtype))


def _float_result(x: Traced, dtype: Given) -> DType:
    if not (result := _result("mean", x, dtype)).is_float:
        raise NotTraceable(f"a mean or variance in {result}", "take it in a float dtype, and convert that")
    return result


def _mean_of_kept(x: Real, kept: Real, axes: Axes, keepdims: bool) -> Real:
    return formulas.where(kept > 0, x, 0).sum(axes, keepdims) / kept.sum(axes, keepdims)


def mean(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    dtype: Given = None,
    where: Given = True,
    skipna: bool = False,
) -> Traced:
    x = array(x)
    result, kept = _float_result(x, dtype), _kept(x, where, skipna)
    if kept is None:
        return _reduced(Average, x, axis, keepdims, result, 0)
    return evaluated(_mean_of_kept, result, [x, kept], _axes(x, axis), bool(keepdims))


def average(x: Given, axis: Given = None, weights: Given = None, keepdims: Given = False) -> Traced:
    if weights is None:
        return mean(x, axis, keepdims)
    x, weights = array(x), array(weights)
    if weights.ndim == 1 and x.ndim > 1 and isinstance(axis, int):
        weights = weights[(slice(None), *[None] * (x.ndim - 1 - basics.axis_of(axis, x.ndim)))]
    elif weights.ndim != x.ndim:
        raise NotTraceable("an average with weights for some of several axes", "broadcast them to x")
    floats = asked("mean", dtype_of(x))
    weights = basics.spread_like(cast(weights, asked("concat", floats, dtype_of(weights))), x)
    return total(x * weights, axis, keepdims) / total(weights, axis, keepdims)


def _spread(x: Real, kept: Real | None, axes: Axes, keepdims: bool, correction: float, is_root: bool) -> Real:
    if kept is None:
        away = x - x.mean(axes)
        result = (away * away).mean(axes, keepdims, correction)
    else:
        away = formulas.where(kept > 0, x - _mean_of_kept(x, kept, axes, True), 0)
        result = (away * away).sum(axes, keepdims) / apply(
            "maximum", kept.sum(axes, keepdims) - correction, 0
        )
    return root(result) if is_root else result


def variance(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    dtype: Given = None,
    correction: Given = 0,
    unbiased: Given = None,
    where: Given = True,
    skipna: bool = False,
    is_root: bool = False,
) -> Traced:
    if isinstance(axis, bool):  # torch's var(x, unbiased)
        axis, unbiased = None, axis
    x, correction = array(x), float(correction if unbiased is None else unbiased)
    result, kept = _float_result(x, dtype), _kept(x, where, skipna)
    found = evaluated(_spread, result, [x, kept], _axes(x, axis), bool(keepdims), correction, is_root)
    if skipna and correction and kept is not None:  # too few give NaN, where `var` may give an infinity
        return basics.scalar_if_0d(_filled(found, total(kept, axis, keepdims) > correction, math.nan))
    return found


def variance_and_mean(
    x: Given,
    axis: Given = None,
    unbiased: Given = None,
    keepdims: Given = False,
    correction: Given = 1,
    is_root: bool = False,
) -> tuple[Traced, Traced]:
    spread = variance(x, axis, keepdims, None, correction, unbiased, is_root=is_root)
    return spread, mean(x, None if isinstance(axis, bool) else axis, keepdims)


def _shared_among_ties(x: Real, axes: Axes, keepdims: bool, is_largest: bool) -> Real:
    """The extremum, whose gradient is split evenly among the elements that equal it."""
    fixed = x.detached()
    best = fixed.extremum(axes, True, is_largest)
    ties = apply("equal", fixed, best)
    share = Real(convert(ties.node, x.node.dtype))
    zeros = formulas.where(ties, formulas.where(apply("isfinite", fixed), fixed - x, 0), 0)
    result = best - zeros.sum(axes) / apply("maximum", share.sum(axes), 1)
    return result if keepdims else result.without(axes)


def extremum(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    initial: Given = None,
    where: Given = True,
    is_largest: bool = True,
    skipna: bool = False,
) -> Traced:
    x = array(x)
    dtype = dtype_of(x)
    if where is not True:
        ends = (math.inf, -math.inf) if dtype.is_float else (dtype.max, dtype.min)
        x = _filled(x, _kept(x, where, False), math.nan if skipna and dtype.is_float else ends[is_largest])
    if dtype.is_float and not skipna and is_differentiated(x):
        result = evaluated(_shared_among_ties, dtype, [x], _axes(x, axis), bool(keepdims), is_largest)
    else:
        result = _reduced(Extremum, x, axis, keepdims, is_largest, skipna)
    if initial is None and where is not True:
        is_found = truth(_kept(x, where, False), axis, keepdims, dtype=bool_)
        return provided(result, is_found, "a mask leaves no element for a maximum or minimum")
    if initial is None:
        return result
    names = ("fmin", "fmax") if skipna else ("minimum", "maximum")
    return call(names[is_largest], result, cast(initial, dtype))


def extremum_or_pair(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    other: Given = None,
    where: Given = True,
    is_largest: bool = True,
) -> Traced | Extremes:
    """torch's ``max(x)``, ``max(x, other)`` and ``max(x, dim)``."""
    if type(axis) is Traced or library_of(axis):
        other = axis
    if other is not None:
        return elementwise.extreme_of_two(x, other, is_largest)
    if axis is None:
        return extremum(x, where=where, is_largest=is_largest)
    x = array(x)
    values = _reduced(Extremum, x, axis, keepdims, is_largest, False)
    return Extremes(values, position(x, axis, keepdims, is_largest))


def extremes(x: Given, axis: Given = None, keepdims: Given = False) -> Range:
    return Range(extremum(x, axis, keepdims, is_largest=False), extremum(x, axis, keepdims))


def peak_to_peak(x: Given, axis: Given = None, keepdims: Given = False) -> Traced:
    least, most = extremes(x, axis, keepdims)
    return most - least


def position(
    x: Given, axis: Given = None, keepdims: Given = False, is_largest: bool = True, skipna: bool = False
) -> Traced:
    x = array(x)
    kept = _kept(x, True, skipna)
    found = _reduced(
        Position, _filled(x, kept, -math.inf if is_largest else math.inf), axis, keepdims, is_largest
    )
    if kept is not None:
        found = provided(found, truth(kept, axis, keepdims), "an argmax or argmin met only NaN")
    return cast(found, asked("argmax", dtype_of(x)))


class _Provided(Op):
    name = "broadcast"
    message: str

    def define(self, x: Node, ok: Node) -> Node:
        return graph.require(x, ok, lambda position: ValueError(self.message), "x")


def provided(x: Traced, ok: Traced, message: str) -> Traced:
    """`x`, or a ValueError when the call runs if `ok` is false anywhere."""
    return basics.scalar_if_0d(x._trace.record(_Provided.of(message), (x, ok)))


def count_nonzero(x: Given, axis: Given = None, keepdims: Given = False) -> Traced:
    return total(cast(array(x), bool_), axis, keepdims, dtype=int64)


def truth(
    x: Given,
    axis: Given = None,
    keepdims: Given = False,
    where: Given = True,
    dtype: Given = None,
    of_all: bool = False,
) -> Traced:
    """`any`, or `all`."""
    x = array(x)
    flags = _filled(cast(x, bool_), _kept(x, where, False), of_all)
    if any(x._shape[each] == 0 for each in _axes(x, axis)):
        found = count_nonzero(flags, axis, keepdims) == (0 if of_all else 1)
    else:
        found = _reduced(Extremum, flags, axis, keepdims, not of_all, False)
    return cast(found, _result("any", x, dtype))


def _norm(x: Real, axes: Axes, keepdims: bool, order: float) -> Real:
    if order == 2:
        return root((x * x).sum(axes, keepdims))
    size = apply("abs", x)
    if order == 1:
        return size.sum(axes, keepdims)
    total = apply("pow", size, order).sum(axes, keepdims)
    is_zero = apply("equal", total, 0)
    return formulas.where(
        is_zero, 0 if order > 0 else math.inf, apply("pow", formulas.where(is_zero, 1, total), 1 / order)
    )


def vector_norm(
    x: Given, order: Given = None, axis: Given = None, keepdims: Given = False, dtype: Given = None
) -> Traced:
    x = array(x)
    result = asked("mean", dtype_of(x)) if dtype is None else resolved(dtype)
    if order == "nuc":
        raise NotTraceable("the nuclear norm")
    order = 2.0 if order in (None, "fro") else float(order)
    if math.isinf(order):
        return extremum(abs(cast(x, result)), axis, keepdims, is_largest=order > 0)
    if order == 0:
        return cast(count_nonzero(x, axis, keepdims), result)
    return evaluated(_norm, result, [x], _axes(x, axis), bool(keepdims), order)


def norm(
    x: Given, order: Given = None, axis: Given = None, keepdims: Given = False, dtype: Given = None
) -> Traced:
    """`linalg.norm`, which over two axes is that of a matrix."""
    x = array(x)
    if order not in (None, "fro") and len(_axes(x, axis)) != 1:
        raise NotTraceable(f"the matrix norm of order {order!r}", "use linalg.vector_norm, or give one axis")
    return vector_norm(x, order, axis, keepdims, dtype)


def _log_sum_exp(x: Real, axes: Axes, keepdims: bool) -> Real:
    most = x.detached().extremum(axes)
    most = formulas.where(apply("isinf", most), 0, most)
    result = apply("log", apply("exp", x - most).sum(axes)) + most
    return result if keepdims else result.without(axes)


def log_sum_exp(x: Given, axis: Given = None, keepdims: Given = False) -> Traced:
    x = array(x)
    return evaluated(_log_sum_exp, asked("exp", dtype_of(x)), [x], _axes(x, axis), bool(keepdims))
