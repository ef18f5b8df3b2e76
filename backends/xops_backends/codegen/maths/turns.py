"""An angle as whole quarter turns and a rest, which keeps its relative accuracy for every float."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xops._ir import dtypes
from xops._ir.dtypes import float32, float64
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.maths.floats import (
    exact_product,
    exact_sum,
    less_product,
    multiply_add,
    nearest_whole,
)

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# pi / 2 in parts, which serve below _LARGE. float32's first has 25 bits, so that its product is exact.
_HALF_PI_PARTS = {
    float32: (1.5707963109016418, 1.5893254773528196e-08),
    float64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_LARGE = {float32: 2.0**24, float64: 2.0**40}
# The fraction of 2 / pi in hexadecimal. A piece's product with a float64 fits two floats with bits to spare.
_TWO_OVER_PI = """
    A2F9836E4E4 41529FC2757 D1F534DDC0D B6295993C43 9041FE5163A BDEBBC561B7 246E3A424DD
    2E006492EEA 09D1921CFE1 DEB1CB129A7 3EE88235F52 EBB4484E99C 7026B45F7E4 13991D63983
    5339F49C845 F8BBDF9283B 1FF897FFDE0 5980FEF2F11 8B5A0A6D1F6 D367ECF27CB 09B74F463F6
    69E5FEA2D75 27BAC7EBE5F 17B3D0739F7 8A5292EA6BF B5FB11F8D5D 0856033046F
"""
_PIECE = 2.0**44
_NEGLIGIBLE = 2.0**-125  # turns; no float64 is within 2**-64 of a multiple of a quarter


def reduced(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """n modulo 4 and r, where ``|x| = n * pi / 2 + r`` and ``|r| <= pi / 4``. Both are as wide as x."""

    def narrowed(count: Vec, rest: Vec) -> tuple[Vec, Vec]:
        return xp.astype(count, dtypes.integer("i", x.dtype.bits)), xp.astype(rest, x.dtype)

    size = xp.abs(x)
    rest = wide = xp.astype(size, float64)
    n, count = nearest_whole(xp, wide, 2 / math.pi)
    for part in _HALF_PI_PARTS[x.dtype]:
        if x.dtype is float32:
            rest = multiply_add(n, -part, rest)
        else:
            rest = less_product(xp, rest, n, xp.constant(part, float64))
    usual = narrowed(count, rest)
    quarters, angle = map(Variable, usual)
    large = size >= _LARGE[x.dtype]
    with xp.builder.when(large.any()):
        found = narrowed(*_reduced_large(xp, xp.where(large & xp.isfinite(x), wide, 0)))
        quarters.set(xp.where(large, found[0], usual[0]))
        angle.set(xp.where(large, found[1] + (size - size), usual[1]))  # infinity has no angle
    return quarters.get(), angle.get()


def _reduced_large(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """Payne and Hanek's reduction: whole turns leave each partial product before they can cost precision."""
    b, pieces = xp.builder, _TWO_OVER_PI.split()
    table = b.table([int(piece, 16) for piece in pieces], float64)
    scaled = Variable(x * 0.25)
    count, high, low = (Variable(xp.constant(0, float64).splat(x.lanes)) for _ in range(3))
    with b.loop(0, len(pieces)) as place, b.when((scaled.get() > _NEGLIGIBLE).any()):
        address = b.emit(f"getelementptr double, ptr {table}, {place}")
        # A lane that is finished adds zeros, so that its result does not depend on its neighbours.
        scaled.set(xp.where(scaled.get() > _NEGLIGIBLE, scaled.get() / _PIECE, 0))
        total, lost = high.get(), low.get()
        for turns in exact_product(xp, scaled.get(), b.value(f"load double, ptr {address}", float64)):
            total, more = exact_sum(total, turns - xp.round(turns))
            lost += more
        n = xp.round(total * 4)
        for variable, value in zip((count, high, low), (count.get() + n, *exact_sum(total - n / 4, lost))):
            variable.set(value)
    angle, lost = exact_product(xp, high.get(), xp.constant(2 * math.pi, float64))
    lost += high.get() * (4 * _HALF_PI_PARTS[float64][1]) + low.get() * (2 * math.pi)
    return nearest_whole(xp, count.get(), 1)[1], angle + lost
