"""Operations that put arrays, or an array and its border, side by side."""

from __future__ import annotations

import numpy as np

from xops._broadcast.movement import Concat, Pad
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.sharing import perhaps_viewed
from xops._broadcast.spellings import basics, shaping
from xops._broadcast.spellings.basics import Given, along, array, axis_of, cast, dtype_of
from xops._broadcast.stand_in import Traced
from xops._ir import boundaries, symbols
from xops._ir.dtypes import bool_

_NUMPY_MODES = ("constant", *boundaries.MODES)
_TORCH_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def concat(arrays: Given, axis: Given = 0, dtype: Given = None) -> Traced:
    parts = [shaping.ravel(x) if axis is None else array(x) for x in arrays]
    if not parts:
        raise ValueError("broadcast: there must be at least one array to join")
    kinds = tuple(dict.fromkeys(map(dtype_of, parts)))
    if parts[0]._trace.dialect.methods == "Tensor":  # torch skips these, with which caches often begin
        parts = [x for x in parts if not symbols.same_shape(x._shape, (0,))] or parts
    if dtype is not None:
        dtype = basics.resolved(dtype)
    else:
        dtype = kinds[0] if len(kinds) == 1 else basics.asked("concat", *kinds)
    return parts[0]._trace.record(
        Concat.of(axis_of(axis or 0, parts[0].ndim)), [cast(x, dtype) for x in parts]
    )


def stack(arrays: Given, axis: Given = 0, dtype: Given = None) -> Traced:
    return concat([shaping.expand_dims(x, axis) for x in arrays], axis, dtype)


def stack_along(arrays: Given, axis: int, dtype: Given = None) -> Traced:
    """`vstack`, `hstack` or `dstack`."""
    parts = [shaping.at_least(x, (2, 1, 3)[axis]) for x in arrays]
    return concat(parts, min(axis, parts[0].ndim - 1), dtype)


def stack_columns(arrays: Given) -> Traced:
    return concat([x if x.ndim > 1 else shaping.at_least(x, 1)[:, None] for x in map(array, arrays)], 1)


def append(x: Given, values: Given, axis: Given = None) -> Traced:
    return concat([x, values], axis)


def diff(x: Given, n: Given = 1, axis: Given = -1, prepend: Given = None, append: Given = None) -> Traced:
    x = array(x)
    axis = axis_of(axis, x.ndim)
    if n < 0:
        raise ValueError(f"broadcast: the order of diff must not be negative, but is {n}")
    if n == 0:
        return perhaps_viewed(x, basics.copy(x))
    if prepend is not None or append is not None:
        parts, edge = [array(y) for y in (prepend, x, append) if y is not None], x[along(axis, slice(1))]
        x = concat([y if y.ndim else basics.spread_like(y, edge) for y in parts], axis)
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if dtype_of(x) is bool_ else later - earlier
    return x


def gradient(x: Given, spacing: Given = (), axis: Given = None) -> Traced | tuple[Traced, ...]:
    """NumPy's: central differences, and one-sided ones at the ends."""
    x = array(x)
    x, axes = cast(x, basics.asked("mean", dtype_of(x))), basics.axes_of(axis, x.ndim)
    if any(type(step) is Traced or np.ndim(step) for step in spacing):
        raise NotTraceable("a gradient with uneven or computed spacing", "give a number for each axis")
    steps = spacing if len(spacing) > 1 else [spacing[0] if spacing else 1.0] * len(axes)
    results = [_gradient_along(x, axis, step) for axis, step in zip(axes, steps, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def _gradient_along(x: Traced, axis: int, step: float) -> Traced:
    if x._shape[axis] < 2:
        raise ValueError(f"broadcast: a gradient needs two elements along axis {axis}")

    def part(start: int, stop: int | None) -> Traced:
        return x[along(axis, slice(start, stop))]

    first = (part(1, 2) - part(0, 1)) / step
    inner = (part(2, None) - part(0, -2)) / (2.0 * step)
    last = (part(-1, None) - part(-2, -1)) / step
    return concat([first, inner, last], axis, dtype_of(x))


def _padded(x: Traced, widths: list[tuple[int, int]], mode: str, value: Given) -> Traced:
    fill = cast(value, dtype_of(x)) if mode == "constant" and value is not None else None
    return x._trace.record(Pad.of(tuple(widths), mode), (x, fill))


def pad(x: Given, pad_width: Given, mode: Given = "constant", constant_values: Given = None) -> Traced:
    if not isinstance(mode, str) or mode not in _NUMPY_MODES:
        raise NotTraceable(f"padding with mode {mode!r}", f"use one of {', '.join(_NUMPY_MODES)}")
    x, given = array(x), np.asarray(symbols.pinned(pad_width))
    if given.dtype.kind not in "iu":
        raise TypeError(f"broadcast: pad_width must be integers, not {pad_width!r}")
    widths = list(map(tuple, np.broadcast_to(given, (x.ndim, 2)).tolist()))
    if type(constant_values) is Traced or not np.ndim(constant_values):
        return _padded(x, widths, mode, constant_values)
    for axis, values in enumerate(np.broadcast_to(constant_values, (x.ndim, 2))):
        for pair, value in zip(((widths[axis][0], 0), (0, widths[axis][1])), values):
            x = _padded(x, [pair if each == axis else (0, 0) for each in range(x.ndim)], mode, value)
    return x


def pad_last_axes(x: Given, pad: Given, mode: str = "constant", value: Given = None) -> Traced:
    """torch's: pairs of widths from the last axis backwards. A negative one cuts."""
    x, pad = array(x), shaping.integers(pad)
    if len(pad) % 2 or len(pad) > 2 * x.ndim or mode not in _TORCH_MODES:
        raise ValueError(f"broadcast: shape {x.shape} cannot be padded by {pad} in mode {mode!r}")
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    if mode in ("reflect", "circular"):  # torch goes round an axis only once
        spare = int(mode == "reflect")
        if any(max(pair) and symbols.surely(max(pair) + spare > n) for pair, n in zip(widths, x._shape)):
            raise ValueError(f"broadcast: shape {x.shape} is too small to pad by {pad} in mode {mode!r}")
    if any(n < 0 for n in pad):
        if mode != "constant":
            raise NotTraceable(f"a negative width in mode {mode!r}", "slice the array first")
        x = x[tuple([slice(-a if a < 0 else None, b if b < 0 else None) for a, b in widths])]
        widths = [(max(a, 0), max(b, 0)) for a, b in widths]
    return _padded(x, widths, _TORCH_MODES[mode], value)
