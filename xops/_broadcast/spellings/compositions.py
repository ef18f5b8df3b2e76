"""Functions that are a few of the other operations."""

from __future__ import annotations

import numpy as np

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.sharing import perhaps_viewed
from xops._broadcast.spellings import basics, indexing, making, reducing, shaping
from xops._broadcast.spellings.basics import Given, along, array, axis_of, call, dtype_of
from xops._broadcast.stand_in import Traced


def polynomial(p: Given, x: Given) -> Traced:
    """By Horner's rule, from the highest power down."""
    x = array(x)
    result = making.full_like(x, 0)
    for coefficient in array(p):
        result = result * x + coefficient
    return result


def quotient_and_remainder(x: Given, other: Given) -> tuple[Traced, Traced]:
    return call("floor_divide", x, other), call("remainder", x, other)


def choose(x: Given, choices: Given) -> Traced:
    x, choices = array(x), list(choices)
    if dtype_of(x).is_float:
        raise TypeError(f"broadcast: choose takes integers, not {dtype_of(x)}")
    result = call("where", x == 0, choices[0], choices[-1])
    for number, choice in enumerate(choices[1:-1], 1):
        result = call("where", x == number, choice, result)
    is_valid = basics.spread_like((x >= 0) & (x < len(choices)), result)
    return reducing.provided(result, is_valid, "choose got a number that names no choice")


def cross(x: Given, other: Given, axis: Given = -1) -> Traced:
    pair = [array(x), array(other)]
    if axis is None or any(y.shape[axis_of(axis, y.ndim)] != 3 for y in pair):
        raise NotTraceable("a cross product except along an axis of 3", "name that axis")
    (a1, a2), (b1, b2) = (
        [shaping.roll(shaping.move_axes(y, axis, -1), n, -1) for n in (-1, 1)] for y in pair
    )
    return shaping.move_axes(a1 * b2 - a2 * b1, -1, axis)


def kronecker(x: Given, other: Given) -> Traced:
    pair = [array(x), array(other)]
    rank = max(y.ndim for y in pair)
    first, second = (y[(*[None] * (rank - y.ndim), ...)] for y in pair)
    result = first[(*[slice(None), None] * rank, ...)] * second[(*[None, slice(None)] * rank, ...)]
    for axis in range(rank):
        result = shaping.flatten(result, axis, axis + 1)
    return result


def trapezoid(y: Given, dx: Given = 1.0, axis: Given = -1) -> Traced:
    y = array(y)
    later, earlier = (y[along(axis_of(axis, y.ndim), part)] for part in (slice(1, None), slice(-1)))
    return reducing.total(dx * (later + earlier) / 2.0, axis)


def diagonal(x: Given, offset: Given = 0, axis1: Given = 0, axis2: Given = 1) -> Traced:
    x = array(x)
    corner = shaping.move_axes(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = making.positions(min(corner.shape[-2:]))
    return perhaps_viewed(x, corner[..., places, places])


def trace(x: Given, offset: Given = 0, axis1: Given = 0, axis2: Given = 1) -> Traced:
    return reducing.total(diagonal(x, offset, axis1, axis2), -1)


def centre_frequencies(x: Given, axis: Given = None, sign: int = 1) -> Traced:
    """`fftshift`, or with a `sign` of -1 its inverse."""
    x = array(x)
    axes = basics.axes_of(axis, x.ndim)
    return shaping.roll(x, [sign * (x.shape[each] // 2) for each in axes], axes)


def delete(x: Given, obj: Given, axis: Given = None) -> Traced:
    x = shaping.ravel(x) if axis is None else array(x)
    if type(obj) is not slice and basics.on_host(obj) is None:
        raise NotTraceable("deleting computed positions", "its shape would depend on values, so use where")
    axis = axis_of(axis or 0, x.ndim)
    return indexing.take(x, np.delete(np.arange(x.shape[axis]), obj), axis)


def pixel_unshuffle(x: Given, downscale_factor: Given) -> Traced:
    parts = shaping.unflatten(shaping.unflatten(x, -1, (-1, downscale_factor)), -3, (-1, downscale_factor))
    return basics.copy(shaping.flatten(shaping.move_axes(parts, (-3, -1), (-4, -3)), -5, -3))


def channel_shuffle(x: Given, groups: Given) -> Traced:
    return basics.copy(shaping.flatten(shaping.swap_axes(shaping.unflatten(x, 1, (groups, -1)), 1, 2), 1, 2))
