"""The coordinates of a DataArray's result, given what became of each axis."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from xops._inputs.axes import Move, Taken
from xops._ir.windows import Window


def moved(labels: xr.Coordinates, moves: Mapping[Hashable, Move]) -> xr.Coordinates:
    changed = {dim: move for dim, move in moves.items() if not _keeps_labels(move)}
    names = [name for name, x in labels.variables.items() if changed.keys() & set(x.dims)]
    if not names:
        return labels
    kept = {name: x for name, x in labels.variables.items() if name not in names}
    indexes = {name: index for name, index in labels.xindexes.items() if name in kept}
    found = {name: _moved(labels.variables[name], changed) for name in names}
    # An axis' own coordinate must lie along it alone.
    new = {name: x for name, x in found.items() if x is not None and (name not in x.dims or x.ndim == 1)}
    made = xr.Coordinates(new)  # with an index for each such one
    variables = {**kept, **made.variables}
    in_order = {name: variables[name] for name in labels if name in variables}
    return xr.Coordinates(in_order, {**indexes, **made.xindexes})


def _keeps_labels(move: Move) -> bool:
    """A filter has a window for each element, and as in ``rolling`` that is its label."""
    return isinstance(move, Window) and move.outputs == move.length and (move.adaptive or move.stride == 1)


def _moved(x: xr.Variable, moves: Mapping[Hashable, Move]) -> xr.Variable | None:
    own = {dim: moves[dim] for dim in x.dims if dim in moves}
    if any(move is None for move in own.values()):
        return None
    x = x.to_base_variable()
    if taken := {dim: move for dim, move in own.items() if isinstance(move, Taken)}:
        return _taken(x, taken)
    if blocks := {dim: move for dim, move in own.items() if isinstance(move, Window) and _tiles(move)}:
        if not _can_be_averaged(x):
            return None
        x = _block_means(x, blocks)
    for dim, move in own.items():
        if dim not in blocks:
            assert isinstance(move, Window | np.ndarray)
            positions = _centres(move) if isinstance(move, Window) else move
            if ((positions % 1 == 0) & (positions >= 0) & (positions < x.sizes[dim])).all():
                x = x.isel({dim: positions.astype(np.intp)})
            elif _can_be_averaged(x):
                x = _between(x, dim, positions)
            else:
                return None
    return x


def _taken(x: xr.Variable, moves: Mapping[Hashable, Taken]) -> xr.Variable | None:
    if 0 in x.shape:
        return None
    places = {dim: xr.Variable(*move) for dim, move in moves.items()}
    x = x.isel(places)
    for place in places.values():
        if (place.data < 0).any():
            x = x.where(place >= 0)
    return x


def _can_be_averaged(x: xr.Variable) -> bool:
    if x.dtype != object:
        return x.dtype.kind in "iufmM"
    first = x.data.flat[0]  # cftime's dates
    return hasattr(first, "calendar") and isinstance(first - first, datetime.timedelta)


def _tiles(window: Window) -> bool:
    """Whether the windows lie end to end, and each holds an element."""
    is_tight = (window.stride == window.size or window.outputs == 1) and window.dilation == 1
    return is_tight and not window.adaptive and max(window.before, window.overhang) < window.size


def _block_means(x: xr.Variable, windows: Mapping[Hashable, Window]) -> xr.Variable:
    """As ``coarsen`` gives them, to the bit."""
    if before := {dim: (window.before, 0) for dim, window in windows.items() if window.before}:
        x = x.pad(before)
    sizes = {dim: window.size for dim, window in windows.items()}
    ends = {dim: "pad" if window.overhang else "trim" for dim, window in windows.items()}
    means = x.coarsen(sizes, "mean", ends, keep_attrs=True)
    return means.isel({dim: slice(window.outputs) for dim, window in windows.items()})


def _centres(window: Window) -> np.ndarray:
    i = np.arange(window.outputs)
    if window.adaptive:
        return (i * window.length // window.outputs - (-(i + 1) * window.length // window.outputs) - 1) / 2
    return i * window.stride - window.before + (window.span - 1) / 2


def _between(x: xr.Variable, dim: Hashable, positions: np.ndarray) -> xr.Variable:
    """On the line through the nearest two labels, which goes on past the ends."""
    lower = np.clip(np.floor(positions).astype(np.intp), 0, max(x.sizes[dim] - 2, 0))
    low, high = x.isel({dim: lower}), x.isel({dim: np.minimum(lower + 1, x.sizes[dim] - 1)})
    if x.dtype.kind in "iu":
        low, high = low.astype(np.float64), high.astype(np.float64)
    elif x.dtype.kind in "mM":  # half a step may need a finer unit
        low, high = (end.astype(np.result_type(x.dtype, f"{x.dtype.kind}8[us]")) for end in (low, high))
    between = low + (high - low) * xr.Variable([dim], positions - lower)
    return xr.Variable(x.dims, between.data, x.attrs)
