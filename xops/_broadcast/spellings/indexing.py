"""Reading and writing by index: slices, arrays and lists of positions, and masks."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from xops._broadcast import sharing
from xops._broadcast.definitions import GetItem
from xops._broadcast.movement import SetItem
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, masks, shaping
from xops._broadcast.spellings.basics import Given, along, array, axis_of, call, cast, dtype_of
from xops._broadcast.spellings.masks import Selected
from xops._broadcast.spellings.repeats import remembered
from xops._broadcast.spellings.sizes import with_sizes
from xops._broadcast.stand_in import Traced, holds_stand_in
from xops._gather.api import gather, gather_elements
from xops._gather.rule import locate
from xops._ir import dtypes, graph, symbols
from xops._ir.graph import Node, Shape
from xops._ir.sizes import Free
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Op
from xops._runtime.dialects import Scalar
from xops._runtime.options import holds_symbol

Items = tuple[Any, ...]
_ALL = slice(None)
_BASIC = frozenset([int, slice, type(None), type(...)])
_MOST_ASSIGNED = 32  # positions in a list, each of which is a step


def _items(key: Given) -> Items:
    """The items of a key. Any but an int, a slice, None or ``...`` becomes a stand-in or a NumPy array."""
    items = key if type(key) is tuple else (key,)
    return items if _BASIC.issuperset(map(type, items)) else tuple(map(_item, items))


def _item(item: Given) -> Any:
    if type(item) in _BASIC or symbols.is_symbol(item):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    item = array(item) if holds_stand_in(item) else item
    is_short = type(item) is np.ndarray and item.ndim == 1 and len(item) <= _MOST_ASSIGNED
    if (is_short or isinstance(item, list | tuple | range)) and (known := basics.on_host(item)) is not None:
        if known.dtype == bool and known.ndim == 1:
            return _Flags(known)
        item = known if known.size else known.astype(np.int64)
        if item.dtype.kind in "iu":
            return item
    elif type(item) is Traced or library_of(item):
        dtype = dtypes.resolve(item.dtype)
        if dtype is dtypes.uint8 and basics.current().own_dialect.methods == "Tensor":
            raise NotTraceable(
                "a uint8 index, which torch reads as a mask,", "convert it with .long() or .bool()"
            )
        if dtype.is_integer or dtype is dtypes.bool_:
            return array(item)
    raise NotTraceable(
        f"indexing with {type(item).__name__}", "index with integers, slices or a boolean array"
    )


class _Flags:
    """A list of booleans, whose true positions are known."""

    def __init__(self, flags: np.ndarray) -> None:
        self.size, self.positions = len(flags), np.flatnonzero(flags)


def _is_array(item: object) -> bool:
    return type(item) in (Traced, np.ndarray, _Flags)


def _is_mask(item: Any) -> bool:
    return type(item) is Traced and dtype_of(item) is dtypes.bool_


def _span(item: Any) -> int:
    """How many axes of the array an item stands for."""
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _spelled_out(x: Traced, items: Items) -> list[Any]:
    """`items` without an ellipsis, and with an item for every axis."""
    free, ellipses = x.ndim - sum(map(_span, items)), [place for place, i in enumerate(items) if i is ...]
    if free < 0 or len(ellipses) > 1:
        raise IndexError(f"broadcast: the index does not fit an array of shape {x.shape}")
    split = ellipses[0] if ellipses else len(items)
    full, axis = [*items[:split], *[_ALL] * free, *items[split + 1 :]], 0
    for place, item in enumerate(full):
        if type(item) is _Flags:
            if item.size != x.shape[axis]:
                raise IndexError(f"broadcast: {item.size} booleans cannot index a size of {x.shape[axis]}")
            full[place] = item.positions
        axis += _span(item)
    return full


def _sliced(x: Node, bounds: Shape, key: Items, places: tuple[tuple[int, str], ...]) -> Node:
    items = list(key)
    for (n, field), bound in zip(places, bounds):
        items[n] = _with_bound(items[n], field, bound)
    return GetItem(tuple(items)).define(x)


def _with_bound(item: Any, field: str, bound: int | None) -> slice:
    return slice(bound, item.stop, item.step) if field == "start" else slice(item.start, bound, item.step)


def _part(x: Traced, key: Items) -> Traced:
    """Basic indexing. Bounds that may come from sizes, as in ``table[:length]``, stay out of the step."""
    places = [
        (n, field)
        for n, item in enumerate(key if x._trace.read_sizes else ())
        if type(item) is slice
        for field in ("start", "stop")
        if type(getattr(item, field)) in (int, Free)
    ]
    rest = list(key)
    for n, field in places:
        rest[n] = _with_bound(rest[n], field, None)
    if not places or (symbols.TYPES and holds_symbol(rest)):
        return x._trace.moved(x, GetItem.of(key))
    bounds = [getattr(key[n], field) for n, field in places]
    return with_sizes(_sliced, x, bounds, tuple(rest), tuple(places), adds_blanks=True)


def _view(x: Traced, key: Items) -> Traced:
    return sharing.viewed(x, lambda x: _part(x, key), lambda x, new: x._trace.moved(x, SetItem.of(key), new))


def get_item(*args: Given) -> Traced | Selected:
    """``x[key]``."""
    return remembered(_indexed, args[0]._trace if type(args[0]) is Traced else basics.current(), args, {})


def _indexed(args: tuple[Given, Given], options: object) -> Traced | Selected:
    x, key = args
    x = x if type(x) is Traced else array(x)
    items, dialect = _items(key), x._trace.dialect
    if any(map(_is_array, items)):
        if any(map(_is_mask, items)):
            return masks.selected(*_masked(x, items))
        return _gathered(x, items)
    picks_element = len(items) == x.ndim and all(
        type(item) is int or symbols.is_symbol(item) for item in items
    )
    if picks_element and not dialect.views_elements:
        element = _part(x, items)
        return x._trace.as_kind(element, Scalar) if dialect.xp is np else element
    return _view(x, items)


def _masked(x: Traced, items: Items) -> tuple[Traced, Traced, int]:
    """The view that the other items give, the mask laid over it, and how many of its axes follow the mask."""
    full = _spelled_out(x, items)
    place, *others = [n for n, item in enumerate(full) if _is_array(item)]
    if others:
        raise NotTraceable("a mask beside another array in one index", "join them into one mask with &")
    mask, kept = full[place], [type(item) is slice or item is None for item in full]
    view = _view(x, (*full[:place], *[_ALL] * mask.ndim, *full[place + 1 :]))
    first, tail = sum(kept[:place]), sum(kept[place + 1 :])
    if mask._shape != view._shape[first : first + mask.ndim]:
        raise IndexError(f"broadcast: a mask of shape {mask.shape} does not fit an array of shape {x.shape}")
    if first and _moves_to_front(x, items):
        raise NotTraceable("a mask apart from an integer in one index", "index with the integer first")
    return view, _part(mask, (*[None] * first, ..., *[None] * tail)), tail


def _moves_to_front(x: Traced, items: Items) -> bool:
    """Whether the axes of the index arrays come first in the result, as when a slice is between them."""
    if x._trace.own_dialect.indexes_integers_first:
        items = tuple([i for i in _spelled_out(x, items) if type(i) is slice or i is None or _is_array(i)])
    places = [n for n, i in enumerate(items) if not (type(i) is slice or i is None or i is ...)]
    return places[-1] - places[0] >= len(places)


class _Indexed(Op):
    name = "getitem"
    axis: int

    def define(self, x: Node, *indices: Node) -> Node:
        sizes = x.shape[self.axis :]
        return graph.take(x, self.axis, [locate(i, n, "raise").position for i, n in zip(indices, sizes)])


def _gathered(x: Traced, items: Items) -> Traced:
    full = _spelled_out(x, items)
    is_single = [type(item) is Traced and not item.ndim for item in full]
    has_others = any(_is_array(item) and not single for item, single in zip(full, is_single))
    if any(is_single) and has_others and x._trace.own_dialect.indexes_integers_first:
        first = [item if single else _ALL for item, single in zip(full, is_single) if item is not None]
        rest = [item for item, single in zip(full, is_single) if not single]
        return _gathered(_gathered(x, tuple(first)), tuple(rest))
    part = _part(x, tuple([_ALL if _is_array(item) else item for item in full]))
    kept = [item for item in full if type(item) is slice or item is None or _is_array(item)]
    axes = [axis for axis, item in enumerate(kept) if _is_array(item)]
    if _moves_to_front(x, items):
        part = shaping.permuted(part, [*axes, *[axis for axis in range(part.ndim) if axis not in axes]])
    start = 0 if _moves_to_front(x, items) else axes[0]
    indices = [kept[axis].tolist() if type(kept[axis]) is np.ndarray else kept[axis] for axis in axes]
    result = basics.scalar_if_0d(x._trace.record(_Indexed.of(start), (part, *indices)))
    # An index with no axes may count as an integer, which gives a view.
    return result if has_others or result._step.kind is Scalar else sharing.perhaps_viewed(x, result)


def assigned(value: Given, dtype: dtypes.DType) -> Traced:
    """`value` as an element of `dtype`. Like the library, it refuses a number that an integer cannot hold."""
    if dtype.is_integer and type(value) in (int, float) and not dtype.min - 1 < value < dtype.max + 1:
        dialect = basics.current().dialect
        dialect.ask(lambda: operator.setitem(dialect.xp.zeros(1, dtype=dialect.native(dtype)), 0, value), [])
    return cast(value, dtype)


def set_item(x: Given, key: Given, value: Given) -> None:
    x, items = basics.target(x), _items(key)
    if x._step.kind is Scalar:
        raise TypeError("broadcast: a NumPy scalar has no elements to assign to")
    if any(map(_is_mask, items)):
        view, mask, tail = _masked(x, items)
        value = assigned(Selected(view, mask, tail).laid_over(value), dtype_of(x))
        basics.store(view, call("where", mask, value, view))
    elif any(map(_is_array, items)):
        _set_positions(x, items, assigned(value, dtype_of(x)))
    elif not _is_view_at(x, items, value):
        sharing.write(x, x._trace.moved(x, SetItem.of(items), assigned(value, dtype_of(x))))


def _is_view_at(x: Traced, key: Items, value: Given) -> bool:
    """As after ``x[key] += 1``, which has written through that view already."""
    link = sharing.link_of(value) if type(value) is Traced and x._trace.dialect.has_views else None
    return bool(link and link.base is x and link.take and link.take(x)._step is _part(x, key)._step)


def _set_positions(x: Traced, items: Items, value: Traced) -> None:
    full = _spelled_out(x, items)
    places = [n for n, item in enumerate(full) if _is_array(item)]
    lists = [full[n] for n in places]
    if any(type(i) is Traced or i.ndim != 1 or len(i) > _MOST_ASSIGNED for i in lists):
        raise NotTraceable(
            "assignment at an array of positions",
            f"use xops.scatter, or assign through a mask or a list of up to {_MOST_ASSIGNED}",
        )
    like = _gathered(x, items)
    values = basics.spread_like(value, like)
    before = [item for item in full[: places[0]] if type(item) is slice or item is None]
    axis = 0 if _moves_to_front(x, items) else len(before)
    for number, positions in zip(itertools.count(), np.broadcast(*lists)):
        for place, position in zip(places, positions):
            full[place] = int(position)
        set_item(x, tuple(full), _part(values, along(axis, number)))


def take(x: Given, indices: Given, axis: Given = None, mode: Given = None, wraps: bool = True) -> Traced:
    """Unless it `wraps`, a negative index is an error, as in most of torch's look-ups."""
    x = shaping.ravel(x) if axis is None else array(x)
    axis, indices = axis_of(axis or 0, x.ndim), array(indices)
    if not dtype_of(indices).is_integer:
        raise TypeError(f"broadcast: indices must be integers, not {dtype_of(indices)}")
    wraps = wraps and mode != "clip"  # NumPy does not count from the end before it clips
    return basics.scalar_if_0d(gather(x, indices, axis=axis, mode=mode or "raise", wrap_negative=wraps))


def index_select(x: Given, axis: Given, indices: Given) -> Traced:
    return take(x, shaping.at_least(indices, 1), axis, wraps=False)


def embedding(
    indices: Given,
    weight: Given,
    padding_idx: Given = None,
    max_norm: Given = None,
    norm_type: Given = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Traced:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise NotTraceable("an embedding with max_norm, scale_grad_by_freq or sparse")
    indices = array(indices)
    rows = gather(weight, indices, wrap_negative=False)
    if padding_idx is None:
        return rows
    is_padding = (indices == padding_idx % weight.shape[0])[..., None]
    return call("where", is_padding, basics.detached(rows), rows)


def gather_along(x: Given, axis: Given, indices: Given) -> Traced:
    """torch's `gather`."""
    return gather_elements(x, array(indices), axis=axis, wrap_negative=False)


def take_along(x: Given, indices: Given, axis: Given = -1) -> Traced:
    """Unlike `gather_along`, it counts from the end, and broadcasts the two along the other axes."""
    x, indices = (shaping.ravel(y) if axis is None else array(y) for y in (x, indices))
    axis = axis_of(axis or 0, x.ndim)
    if x.ndim != indices.ndim:
        raise ValueError(f"broadcast: indices of shape {indices.shape} must have the rank of {x.shape}")
    common = graph.broadcast_shapes([(*y.shape[:axis], 1, *y.shape[axis + 1 :]) for y in (x, indices)])
    x, indices = (shaping.expand(y, (*common[:axis], -1, *common[axis + 1 :])) for y in (x, indices))
    return gather_elements(x, indices, axis=axis)
