"""Weighted sums and means of windows."""

from __future__ import annotations

import math

import numpy as np

from xops._ir import graph, sums
from xops._ir.conversions import comparable, constant, convert
from xops._ir.dtypes import DType, bool_, float32, float64, int16, int32, int64, uint8
from xops._ir.element import element, flat
from xops._ir.folds import Folding, Groups
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.means import TIES_IN_FLOAT32, float_for, shifted_quotient, snapped_quotient, working_float
from xops._ir.namespace import Namespace, Value
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.reducers import reduced
from xops._ir.sums import SUM
from xops._ir.symbols import is_symbol
from xops._ir.taps import Taps
from xops._pool.graphs import are_whole, counting_padding, steady_element
from xops._pool.stencils import separated

_MOST_16_BIT_GAIN = 256
_LEAST_SEEN = 2.0**-100  # a weight from here on is not lost in a sum of nothing else
_FLOAT32_WEIGHTS = 2.0**40  # within this factor of 1, products of a few stay far inside its range


def weighted(
    x: Node,
    around: Neighbourhoods,
    present: Node | None,
    is_mean: bool,
    include_pad: bool,
    dtype: DType | None,
) -> tuple[Node, Node | None]:
    """The result and, if that tells which windows have a valid tap, the sum of their weights."""
    taps = around.taps
    assert taps
    if dtype is not None and dtype.kind == "c":
        raise TypeError(f"dtype must be real, not {dtype}")
    values, are_integers = comparable(x), not x.dtype.is_float and taps.factors[0].dtype.kind == "i"
    target = dtype or (int64 if are_integers and not is_mean else float_for(x.dtype))
    working = _accumulator(x.dtype, target, taps)
    around = around._replace(taps=(taps := separated(taps, working)))
    gain = math.prod([max(float(np.abs(factor.astype(float)).sum()), 1) for factor in taps.factors])
    reach = gain * max(x.dtype.max, -x.dtype.min)
    if present:
        values = where(present, values, graph.constant(0, values.dtype))
    if are_integers and dtype and dtype.is_integer and not is_mean:  # it saturates, however large the sum
        groups = Groups(around.fold, [], int(gain), int(gain), graph.constant(1))
        return reduced(values, SUM, groups, dtype), None
    is_whole_mean = are_integers and is_mean and target.is_integer and not present
    if is_whole_mean and reach + gain <= int32.max and _is_binomial(around, int(gain), include_pad):
        return convert(_shifted_mean(values, around, int(gain)), target), None
    if are_integers and (reach < 2**63 or not (dtype or is_mean)):
        adding = next((exact for exact in (int16, int32) if reach <= exact.max), int64)
        result = _sums(around, convert(values, adding, overflow="wrap"))[0]
        working = float32 if reach < TIES_IN_FLOAT32 and target is not float64 else float64
    else:
        adding = working
        most = math.prod([factor.size for factor in taps.factors])
        groups = Groups(around.fold, [], most + 1, most, graph.constant(most))
        result = sums.float_total(lambda wide: convert(values, wide), reach / most, working, groups)
    divisor = None
    tells = (
        not include_pad and math.prod([float(factor.min().clip(0)) for factor in taps.factors]) > _LEAST_SEEN
    )
    if is_mean:
        total, divisor = convert(result, working), _divisor(x, around, present, include_pad, adding, working)
        # Such a window gets the fill value, and a gradient of 0 / 0 would spoil its neighbours.
        is_unseen = call("equal", bool_, divisor, constant(0.0, working))
        nonzero = where(is_unseen, constant(1.0, working), divisor) if tells and divisor.shape else divisor
        result = call("divide", working, total, nonzero)
        has_symbols = any(map(is_symbol, x.shape))
        if adding.is_float and target.is_float and not has_symbols and (own := steady_element(x, around)):
            own = convert(own, working)
            depth = sum([factor.size for factor in taps.factors])
            tolerance = constant((depth + 4) * float(np.finfo(working.numpy).eps) / 2, working)
            result = graph.apply(snapped_quotient, working, total, nonzero, own, own, tolerance)
    return convert(result, target, "half_even" if target.is_integer else None), divisor if tells else None


def _is_binomial(around: Neighbourhoods, gain: int, include_pad: bool) -> bool:
    """Whether the weights of every window add up to `gain`, a power of two, as a binomial filter's do."""
    assert around.taps
    total = math.prod([int(factor.sum()) for factor in around.taps.factors])
    return total == gain > 1 and gain.bit_count() == 1 and are_whole(around.over_padded, include_pad)


def _shifted_mean(x: Node, around: Neighbourhoods, gain: int) -> Node:
    """It needs no division, and bytes get twice the lanes of int32."""
    is_small = x.dtype is uint8 and gain <= _MOST_16_BIT_GAIN
    (total,) = _sums(around, convert(x, int16 if is_small else int32))
    return graph.apply(
        _wrapped_quotient if is_small else shifted_quotient, total.dtype, total, options=(gain,)
    )


@element(flat)
def _wrapped_quotient(xp: Namespace, total: Value, count: int) -> Value:
    """Of a total that fits uint16, and so may have wrapped. Less 2**15, it is in range."""
    return shifted_quotient(xp, total ^ -(1 << 15), count) + (1 << 15) // count


def _accumulator(source: DType, target: DType, taps: Taps) -> DType:
    """float64 too where the weights are too large or too small for float32."""
    sizes = np.abs(np.concatenate([factor.ravel() for factor in taps.factors]).astype(float))
    peaks = [float(np.abs(factor).max()) for factor in taps.factors]
    fits = all(1 / _FLOAT32_WEIGHTS < peak < _FLOAT32_WEIGHTS for peak in peaks)
    fits = fits and not (source.is_float and sizes[sizes > 0].min(initial=1) < np.finfo(np.float32).tiny)
    return working_float(source, target) if fits else float64


def _sums(around: Neighbourhoods, x: Node) -> list[Node]:
    return around.fold(Folding((SUM,), (x.dtype,)), [x])


def _divisor(
    x: Node, around: Neighbourhoods, present: Node | None, include_pad: bool, adding: DType, working: DType
) -> Node:
    """The sum of the weights of each window's valid taps."""
    assert around.taps
    if present is None and are_whole(around.over_padded, include_pad):
        return constant(math.prod([math.fsum(factor.flat) for factor in around.taps.factors]), working)
    ones = convert(present, adding) if present else graph.broadcast(graph.constant(1, adding), x.shape)
    counted = counting_padding(around) if include_pad else around
    return convert(counted.fold(Folding((sums.COUNT,), (adding,)), [ones])[0], working)
