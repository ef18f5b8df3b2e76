"""Looking each element up among a few values."""

from __future__ import annotations

import functools
import operator

import numpy as np

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, indexing, making, reducing, shaping
from xops._broadcast.spellings.basics import Given, array, asked, call, cast, dtype_of
from xops._broadcast.stand_in import Traced
from xops._ir.dtypes import bool_, float64, int32, int64

_FEW = 16  # values, up to which a comparison with each is quicker than a look-up


def isin(x: Given, values: Given, invert: bool = False) -> Traced:
    x = array(x)
    if isinstance(values, set | frozenset):
        raise NotTraceable("isin with a set, which NumPy takes for one object,", "give a list")
    known = basics.on_host(values)
    if known is not None and known.size <= _FEW:
        nothing = making.full_like(x, False, bool_)
        found = functools.reduce(operator.or_, [x == value for value in known.flat], nothing)
    else:
        found = reducing.truth(x[..., None] == shaping.ravel(values), -1, dtype=bool_)
    return ~found if invert else found


def _follows(x: Traced, edge: Given, is_right: bool) -> Traced:
    """Whether `x` goes after `edge` in an order that ends in NaN."""
    return (x >= edge) | (x != x) if is_right else ~(x <= edge) & (edge == edge)


def search(
    edges: Given, x: Given, side: Given = "left", right: bool = False, out_int32: bool = False
) -> Traced:
    """How many of the sorted `edges` each element follows."""
    if side not in ("left", "right", None):
        raise ValueError(f"broadcast: side must be 'left' or 'right', not {side!r}")
    x, is_right, known = array(x), right or side == "right", basics.on_host(edges)
    result = int32 if out_int32 else asked("argmax", dtype_of(x))
    count = making.full_like(x, 0, int32)
    if known is not None and known.ndim == 1 and known.size <= _FEW and not np.isnan(known).any():
        for edge in known:
            count = count + ~(x < edge if is_right else x <= edge)
        return cast(count, result)
    if (edges := array(edges)).ndim != 1:
        raise NotTraceable("a search in several rows", "compare, and sum the comparisons")
    size, count = edges.shape[0], cast(count, result if result is int64 else int32)
    for power in reversed(range(int(size).bit_length())):  # a binary search
        tried = count + (1 << power)
        edge = indexing.take(edges, tried - 1, 0, "clip")
        count = call("where", (tried <= size) & _follows(x, edge, is_right), tried, count)
    return cast(count, result)


def digitize(x: Given, bins: Given, right: bool = False) -> Traced:
    side, known = "left" if right else "right", basics.on_host(bins)
    if known is None:
        raise NotTraceable("digitize with computed bins", "use searchsorted(bins, x, side='right')")
    if (known[1:] >= known[:-1]).all():
        return search(bins, x, side)
    if not (known[1:] <= known[:-1]).all():
        raise ValueError("broadcast: bins must be increasing or decreasing")
    return len(known) - search(known[::-1].tolist() if known is not bins else known[::-1], x, side)


def interpolate(x: Given, xp: Given, fp: Given, left: Given = None, right: Given = None) -> Traced:
    x, points, values = (cast(y, float64) for y in (x, xp, fp))
    if points.ndim != 1 or points.shape != values.shape or len(points) < 2:
        raise NotTraceable("interp except between two or more points in a row")
    place = call(
        "clip", search(points if basics.on_host(xp) is None else xp, x, "right") - 1, 0, len(points) - 2
    )
    slopes = (values[1:] - values[:-1]) / (points[1:] - points[:-1])
    slope, start, first = (indexing.take(y, place, 0, "clip") for y in (slopes, points, values))
    result = call("where", x == start, first, slope * (x - start) + first)
    result = call("where", x >= points[-1], values[-1], result)
    result = call("where", x < points[0], values[0] if left is None else left, result)
    return basics.scalar_if_0d(result if right is None else call("where", x > points[-1], right, result))
