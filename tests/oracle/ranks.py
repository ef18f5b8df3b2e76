"""Quantiles and modes of a list of numbers, none of them NaN."""

import math
from collections import Counter
from fractions import Fraction


def quantile(values, q):
    ordered, place = sorted(values), Fraction((len(values) - 1) * q)
    lower, upper = ordered[math.floor(place)], ordered[math.ceil(place)]
    if lower == upper:
        return lower
    if math.isinf(lower) or math.isinf(upper):
        return lower + upper
    return Fraction(lower) + (Fraction(upper) - Fraction(lower)) * (place % 1)


def mode(values):
    counts = Counter(values)
    return min(value for value, count in counts.items() if count == max(counts.values()))
