"""Operations that move elements about. Each says whether its result is a view, as the library's is."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xops._broadcast.definitions import BroadcastTo
from xops._broadcast.movement import Permute, Repeat, Reshape, Roll, Tile
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.sharing import perhaps_viewed, viewed
from xops._broadcast.spellings import basics
from xops._broadcast.spellings.basics import Given, along, array, axes_of, axis_of, listed
from xops._broadcast.spellings.sizes import with_sizes
from xops._broadcast.stand_in import Traced
from xops._ir import graph, symbols
from xops._ir.graph import Node, Shape
from xops._ir.sizes import Free
from xops._runtime.dialects import Scalar


def integers(given: Given) -> tuple[Any, ...]:
    return tuple(
        [n if type(n) in (int, Free) or symbols.is_symbol(n) else operator.index(n) for n in listed(given)]
    )


def permuted(x: Traced, axes: Sequence[int]) -> Traced:
    return x._trace.moved(x, Permute.of(tuple(axes)))


def permute(x: Given, axis: Given = None) -> Traced:
    x = array(x)
    axes = tuple(range(x.ndim))[::-1] if axis is None else axes_of(axis, x.ndim)
    if x._step.kind is Scalar:  # of which there is no view
        return x
    back = sorted(range(len(axes)), key=axes.__getitem__)
    return viewed(x, lambda x: permuted(x, axes), lambda x, new: permuted(new, back))


def swap_axes(x: Given, first: Given, second: Given) -> Traced:
    x = array(x)
    axes, a, b = list(range(x.ndim)), axis_of(first, x.ndim), axis_of(second, x.ndim)
    axes[a], axes[b] = b, a
    return permute(x, axes)


def move_axes(x: Given, source: Given, destination: Given) -> Traced:
    x = array(x)
    moved = axes_of(source, x.ndim)
    axes = [axis for axis in range(x.ndim) if axis not in moved]
    for to, axis in sorted(zip(axes_of(destination, x.ndim), moved, strict=True)):
        axes.insert(to, axis)
    return permute(x, axes)


def _reshape(x: Node, shape: Shape) -> Node:
    return Reshape(shape).define(x)


def reshaped(x: Traced, shape: Sequence[int]) -> Traced:
    is_whole = all(not symbols.is_symbol(n) and n > 0 for n in (*shape, *x._shape))
    return with_sizes(_reshape, x, shape, infers_one=is_whole and math.prod(shape) == math.prod(x._shape))


def reshape(x: Given, shape: Given, order: str = "C", copy: bool | None = None) -> Traced:
    if order not in ("C", "F"):
        raise NotTraceable(f"order={order!r}, which depends on a layout,", "give 'C' or 'F'")
    x, shape = array(x), integers(shape)
    result = reshaped(x, shape) if order == "C" else permute(reshaped(permute(x), shape[::-1]))
    return basics.copy(result) if copy else perhaps_viewed(x, basics.copy(result))


def view(x: Given, shape: Given) -> Traced:
    """torch's, which is a view or an error."""
    x, shape = array(x), integers(shape)
    return viewed(x, lambda x: reshaped(x, shape), lambda x, new: reshaped(new, x._shape))


def reshape_as(x: Given, other: Given) -> Traced:
    return reshape(x, other.shape)


def view_as(x: Given, other: Given) -> Traced:
    return view(x, other.shape)


def ravel(x: Given, order: str = "C", copy: bool | None = None) -> Traced:
    return reshape(x, -1, order, copy)


def flatten(x: Given, start_dim: Given = 0, end_dim: Given = -1) -> Traced:
    x = array(x)
    start, end = (axis_of(axis, x.ndim or 1) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"broadcast: start_dim {start_dim} comes after end_dim {end_dim}")
    shape = x.shape
    return reshape(x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def unflatten(x: Given, axis: Given, sizes: Given) -> Traced:
    x = array(x)
    axis = axis_of(axis, x.ndim)
    return view(x, (*x._shape[:axis], *sizes, *x._shape[axis + 1 :]))


def squeeze(x: Given, axis: Given = None, skips_others: bool = False) -> Traced:
    x = array(x)
    axes = axes_of(axis, x.ndim)
    ones = [each for each in axes if x.shape[each] == 1]
    if len(ones) < len(axes) and axis is not None and not skips_others:
        raise ValueError(f"broadcast: axis {axis} of shape {x.shape} cannot be squeezed out")
    if x._step.kind is Scalar:
        return x
    return x[(*[0 if each in ones else slice(None) for each in range(x.ndim)], ...)]


def expand_dims(x: Given, axis: Given = 0) -> Traced:
    x = array(x)
    rank = x.ndim + len(listed(axis))
    axes = axes_of(axis, rank)
    return x[(*[None if each in axes else slice(None) for each in range(rank)], ...)]


def at_least(x: Given, rank: int) -> Traced:
    x = array(x)
    if x.ndim >= rank:
        return x
    return at_least(x, 2)[..., None] if rank == 3 else x[(*[None] * (rank - x.ndim), ...)]


def _broadcast(x: Node, shape: Shape) -> Node:
    return BroadcastTo(shape).define(x)


def broadcast_to(x: Given, shape: Given) -> Traced:
    x, shape = array(x), integers(shape)
    return viewed(x, lambda x: with_sizes(_broadcast, x, shape))


def _expand(x: Node, shape: Shape) -> Node:
    own = (-1,) * (len(shape) - x.ndim) + x.shape
    return _broadcast(x, tuple([kept if type(n) is int and n == -1 else n for n, kept in zip(shape, own)]))


def expand(x: Given, shape: Given) -> Traced:
    x, shape = array(x), integers(shape)
    return viewed(x, lambda x: with_sizes(_expand, x, shape))


def expand_as(x: Given, other: Given) -> Traced:
    like = basics.copy(other)
    return viewed(array(x), lambda x: basics.spread_like(x, like))


def broadcast_arrays(arrays: Given) -> tuple[Traced, ...]:
    values = list(map(array, arrays))
    shape = graph.broadcast_shapes([x.shape for x in values])
    return tuple([broadcast_to(x, shape) for x in values])


def grid(arrays: Given, indexing: str | None = None) -> tuple[Traced, ...]:
    """`meshgrid`. NumPy's results are copies and torch's are views, so each may be either."""
    lines = [
        ravel(x) for x in (arrays[0] if isinstance(arrays[0], list | tuple) and len(arrays) == 1 else arrays)
    ]
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    spread = broadcast_arrays([x[(..., *[None] * (len(lines) - 1 - axis))] for x, axis in zip(lines, axes)])
    return tuple([perhaps_viewed(x, basics.copy(x)) for x in spread])


def pixel_shuffle(x: Given, upscale_factor: Given) -> Traced:
    parts = unflatten(x, -3, (-1, upscale_factor, upscale_factor))
    parts = move_axes(parts, (-4, -3), (-3, -1))
    return basics.copy(flatten(flatten(parts, -2, -1), -3, -2))


def tile(x: Given, repeats: Given) -> Traced:
    x = array(x)
    return x._trace.moved(x, Tile.of(integers(repeats)))


def repeat(x: Given, repeats: Given, axis: Given = None) -> Traced:
    if type(repeats) is Traced or getattr(repeats, "shape", None) or isinstance(repeats, list | tuple):
        raise NotTraceable("a count of repeats for each element", "index with a list of positions")
    x = ravel(x) if axis is None else array(x)
    return x._trace.moved(x, Repeat.of(*integers(repeats), axis_of(axis or 0, x.ndim)))


def flip(x: Given, axis: Given = None) -> Traced:
    x = array(x)
    axes = axes_of(axis, x.ndim)
    result = x[(*[slice(None, None, -1 if each in axes else None) for each in range(x.ndim)], ...)]
    is_copy = x._trace.own_dialect.methods == "Tensor"  # torch has no negative strides
    return basics.copy(result) if is_copy else result


def rotate(x: Given, k: Given = 1, axis: Given = (0, 1)) -> Traced:
    x = array(x)
    first, second = axes_of(axis, x.ndim)
    flipped = flip(x, ((), (second,), (first, second), (first,))[k % 4])
    return swap_axes(flipped, first, second) if k % 2 else flipped


def roll(x: Given, shift: Given, axis: Given = None) -> Traced:
    x = array(x)
    if axis is None or not listed(axis):
        return basics.copy(reshape(roll(ravel(x), sum(integers(shift)), 0), x.shape))
    shifts, axes = integers(shift), tuple([axis_of(each, x.ndim) for each in listed(axis)])
    shifts, axes = (shifts * len(axes), axes) if len(shifts) == 1 else (shifts, axes)
    return x._trace.moved(x, Roll.of(shifts, axes * len(shifts) if len(axes) == 1 else axes))


def select(x: Given, axis: Given, index: Given) -> Traced:
    x = array(x)
    return x[along(axis_of(axis, x.ndim), index)]


def narrow(x: Given, axis: Given, start: Given, length: Given) -> Traced:
    x = array(x)
    size = x.shape[axis_of(axis, x.ndim)]
    start = start + size if start < 0 else start
    if not 0 <= start <= start + length <= size:
        raise IndexError(f"broadcast: {length} elements from {start} do not fit in a size of {size}")
    return select(x, axis, slice(start, start + length))


def unstack(x: Given, axis: Given = 0) -> tuple[Traced, ...]:
    x = array(x)
    axis = axis_of(axis, x.ndim)
    if x.ndim == 1 and x._trace.dialect.xp is np:  # which gives scalars
        return tuple(x)
    return tuple([select(x, axis, index) for index in range(x.shape[axis])])


def _cut(x: Traced, axis: int, ends: Sequence[int]) -> list[Traced]:
    return [x[along(axis, slice(start, stop))] for start, stop in zip((None, *ends), (*ends, None))]


def _running(sizes: Sequence[int]) -> list[int]:
    return [sum(sizes[:count]) for count in range(1, len(sizes))]


def split_at(x: Given, sections: Given, axis: Given = 0, must_divide: bool = False) -> list[Traced]:
    """NumPy's: at a list of positions, or into so many parts."""
    x = array(x)
    axis = axis_of(axis, x.ndim)
    if getattr(sections, "shape", None) or isinstance(sections, list | tuple | range):
        return _cut(x, axis, integers(sections))
    each, spare = divmod(x.shape[axis], sections)
    if sections < 1 or (spare and must_divide):
        raise ValueError(f"broadcast: a size of {x.shape[axis]} does not split into {sections} equal parts")
    return _cut(x, axis, _running([each + 1 if part < spare else each for part in range(sections)]))


def split_columns(x: Given, sections: Given) -> list[Traced]:
    return split_at(x, sections, min(1, x.ndim - 1), must_divide=True)


def split_by(x: Given, sections: Given, axis: Given = 0) -> tuple[Traced, ...]:
    """torch's: into parts of one size, or of a list of sizes."""
    x = array(x)
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if not isinstance(sections, list | tuple):
        return tuple(_cut(x, axis, [sections * n for n in range(1, (size + sections - 1) // sections)]))
    if sum(sections) != size:
        raise ValueError(f"broadcast: the sizes {sections} do not add up to {size}")
    return tuple(_cut(x, axis, _running(sections)))


def chunk(x: Given, chunks: Given, axis: Given = 0) -> tuple[Traced, ...]:
    x = array(x)
    size = x.shape[axis_of(axis, x.ndim)]
    return split_by(x, (size + chunks - 1) // chunks if size else [0] * chunks, axis)
