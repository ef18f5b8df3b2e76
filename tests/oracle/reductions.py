"""The reduction of one window or bag, and the result array that pools and `gather_reduce` make of them."""

import math
from fractions import Fraction

import numpy as np

from tests.oracle import ranks
from tests.oracle.casts import from_numbers, is_float, numbers


def as_objects(x):
    return np.array(numbers(x), object).reshape(x.shape)


def total(values):
    if all(isinstance(value, int) for value in values):
        return sum(values)
    return math.fsum(values) if all(map(math.isfinite, values)) else sum(values)


def product(values):
    if all(isinstance(value, int) for value in values):
        return math.prod(values)
    if not all(map(math.isfinite, values)) or 0 in values:
        return math.prod(x if x == 0 or math.isinf(x) else math.copysign(1, x) for x in values)
    return math.prod(map(Fraction, values))


def variance(values, ddof):
    if len(values) <= ddof or not all(map(math.isfinite, values)):
        return math.nan
    mean = sum(map(Fraction, values)) / len(values)
    return sum((Fraction(value) - mean) ** 2 for value in values) / (len(values) - Fraction(ddof))


def reduce(op, values, *, padding=0, skipna=False, p=2, ddof=0, q=0.5):
    """`padding` is the number of cells without a value that a mean counts."""
    present = [value for value in values if value == value]
    if op == "count":
        return len(present if skipna else values)
    if len(present) < len(values) and not skipna:
        return math.nan
    if op in ("var", "std"):
        return variance(present, ddof) if op == "var" else math.sqrt(variance(present, ddof))
    if op == "prod":
        return product(present)
    if not present:
        return 0 if op == "sum" else math.nan
    if op in ("max", "min"):
        return max(present) if op == "max" else min(present)
    if op in ("median", "quantile", "mode"):
        return ranks.mode(present) if op == "mode" else ranks.quantile(present, q)
    if op == "lp":
        if p == math.inf:
            return max(map(abs, present))
        return total([abs(value) ** p for value in present]) ** (1 / p)
    whole = total(present)
    if op == "sum" or not math.isfinite(whole):
        return whole
    return Fraction(whole) / (len(present) + padding)


def result_dtype(op, source):
    if op == "count":
        return "int64"
    if op in ("max", "min", "mode") or is_float(source):
        return source.name
    if op in ("sum", "prod"):
        return "uint64" if source.kind == "u" else "int64"
    return "float64" if source.itemsize >= 4 else "float32"


def finish(cells, op, source, *, dtype=None, clamp=None):
    """Rounds an object array of exact results to the result's dtype, then clamps."""
    result = result_dtype(op, source) if dtype is None else dtype
    overflow = "wrap" if dtype is None and not is_float(result) else None
    rounded = from_numbers(cells.ravel(), cells.shape, result, rounding="half_even", overflow=overflow)
    if clamp is None:
        return rounded
    low = -math.inf if clamp[0] is None else clamp[0]
    high = math.inf if clamp[1] is None else clamp[1]
    clamped = [low if value < low else high if value > high else value for value in numbers(rounded)]
    return from_numbers(clamped, cells.shape, result)
