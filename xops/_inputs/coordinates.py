"""The coordinates of a DataArray's result, given what became of each axis."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xops._inputs.axes import Move, Taken
from xops._ir.windows import Window
from xops._pool.api import pool
from xops._runtime.control import route

_LARGE = 1 << 16  # elements of a grid of coordinates, from which ``coarsen`` takes longer than the call


class Labels(NamedTuple):
    """Coordinates, in the form that a DataArray takes with no checks or copies."""

    variables: dict[Hashable, xr.Variable]
    indexes: dict[Hashable, xr.Index]

    def joined(self, other: Labels) -> Labels:
        """Where both have a name, `other` counts only if it labels an axis."""
        new = {name: x for name, x in other.variables.items() if name not in self.variables or name in x.dims}
        indexes = {name: index for name, index in self.indexes.items() if name not in new}
        return Labels(self.variables | new, indexes | {k: x for k, x in other.indexes.items() if k in new})


def moved(array: xr.DataArray, moves: Mapping[Hashable, Move]) -> Labels:
    changed = {dim: move for dim, move in moves.items() if not _keeps_labels(move)}
    labels, indexes = Labels({}, {}), array.xindexes
    for name, x in array.coords.variables.items():
        if changed.keys().isdisjoint(x.dims):
            labels.variables[name] = x.copy(deep=False)
            if name in indexes:
                labels.indexes[name] = indexes[name]
        elif name in x.dims and name in indexes and indexes.is_multi(name):
            continue  # its levels go on as plain coordinates
        elif (new := _moved(x, changed)) is None:
            continue
        elif new.dims == (name,):
            labels.indexes[name] = index = xr.indexes.PandasIndex.from_variables({name: new}, options={})
            labels.variables.update(index.create_variables({name: new}))
        elif name not in new.dims:  # an axis' own coordinate must lie along it alone
            labels.variables[name] = new
    return labels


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
    if zone := getattr(x.dtype, "tz", None):
        utc = _moved(xr.Variable(x.dims, x.to_index().tz_convert(None)), own)
        assert utc is not None
        return xr.Variable(x.dims, utc.to_index().tz_localize("UTC").tz_convert(zone), x.attrs)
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
        return isinstance(x.dtype, np.dtype) and x.dtype.kind in "iufmM"
    return bool(x.size) and hasattr(x.values.flat[0], "calendar")  # cftime's dates


def _tiles(window: Window) -> bool:
    """Whether the windows lie end to end, and each holds an element."""
    is_tight = (window.stride == window.size or window.outputs == 1) and window.dilation == 1
    return is_tight and not window.adaptive and max(window.before, window.overhang) < window.size


def _block_means(x: xr.Variable, windows: Mapping[Hashable, Window]) -> xr.Variable:
    """As ``coarsen`` gives them: to the bit, but for a large grid."""
    if not any(window.before or window.overhang for window in windows.values()):
        sizes = [window.size for window in windows.values()]
        if x.ndim > 1 and x.size >= _LARGE and x.dtype.kind == "f":
            with route("auto"):  # this is no part of what `explain` shows
                means = pool(x.data, "mean", sizes, axes=x.get_axis_num(windows), skipna=True)
            return xr.Variable(x.dims, means, x.attrs)
        if x.ndim == 1 and not x.chunks and (means := _means(x.data, *windows.values())) is not None:
            return xr.Variable(x.dims, means, x.attrs)
    if before := {dim: (window.before, 0) for dim, window in windows.items() if window.before}:
        x = x.pad(before)
    blocks = {dim: window.size for dim, window in windows.items()}
    ends = {dim: "pad" if window.overhang else "trim" for dim, window in windows.items()}
    means = x.coarsen(blocks, "mean", ends, keep_attrs=True)
    return means.isel({dim: slice(window.outputs) for dim, window in windows.items()})


def _means(line: np.ndarray, window: Window) -> np.ndarray | None:
    """A quicker way to what ``coarsen`` gives, for numbers and dates of which none is missing."""
    blocks = line[: window.outputs * window.size].reshape(window.outputs, window.size)
    if line.dtype.kind in "iuf":
        return None if np.isnan(means := blocks.mean(1)).any() else means
    if line.dtype.kind != "M":
        return None
    ticks = blocks.view(np.int64)
    first, last = np.array([ticks.min(), ticks.max()]).view(line.dtype).astype("M8[Y]")
    if np.isnat(first):
        return None
    middle = (first + (last - first) // 2).astype(line.dtype)  # xarray rounds toward it
    offsets = np.subtract(ticks, middle.view(np.int64), out=np.empty(ticks.shape), casting="unsafe")
    return (offsets.mean(1).astype(np.int64) + middle.view(np.int64)).view(line.dtype)


def _centres(window: Window) -> np.ndarray:
    i = np.arange(window.outputs)
    if window.adaptive:
        return (i * window.length // window.outputs - (-(i + 1) * window.length // window.outputs) - 1) / 2
    return i * window.stride - window.before + (window.span - 1) / 2


def _between(x: xr.Variable, dim: Hashable, positions: np.ndarray) -> xr.Variable:
    """On the line through the nearest two labels, which goes on past the ends."""
    lower = np.clip(np.floor(positions).astype(np.intp), 0, max(x.sizes[dim] - 2, 0))
    low, high = (x.isel({dim: at}).data for at in (lower, np.minimum(lower + 1, x.sizes[dim] - 1)))
    if x.dtype.kind in "iumM":  # half a step may need a finer dtype
        finer = np.result_type(x.dtype, f"{x.dtype.kind}8[us]") if x.dtype.kind in "mM" else np.float64
        low, high = low.astype(finer), high.astype(finer)
    steps = (positions - lower).reshape([-1 if each == dim else 1 for each in x.dims])
    return xr.Variable(x.dims, (low + (high - low) * steps).astype(low.dtype), x.attrs)
