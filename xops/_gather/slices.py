"""`QArray.__getitem__`: the library's views of the codes and scales, and a gather where no view will do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xops._cast.api import cast
from xops._cast.qarray import QArray, changed_real, flattened, unflattened
from xops._cast.qtype import QType, assembled, form_of, numbers_of
from xops._cast.quantized import Form
from xops._gather.api import gather
from xops._ir import arguments, symbols
from xops._ir.graph import Shape
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, shape_of
from xops._runtime.public import public

# What a key does with an axis: adds it, drops it, keeps it whole, or reads these positions.
Item = None | int | slice | Sequence[int]
_ALL = slice(None)


@public()
def indexed(q: QArray, key: object) -> Any:
    given = list(key) if type(key) is tuple else [key]
    with naming("QArray"):
        arrays = [n for n, item in enumerate(given) if isinstance(item, list | tuple) or shape_of(item)]
        items = _spelled_out([_ALL if n in arrays else item for n, item in enumerate(given)], q.shape)
        # Libraries disagree on where the axes of such a key go.
        if arrays and (len(arrays) > 1 or any(type(item) is int for item in items)):
            raise IndexError("an array of indices may only be combined with slices; use gather_nd")
    part = _basic(q, items)
    if not arrays:
        return part
    (place,) = arrays
    follows_ellipsis = any(item is ... for item in given[:place])
    return gather(part, given[place], axis=place - len(given) * follows_ellipsis)


def _spelled_out(key: list[Any], shape: Shape) -> list[Item]:
    """With an item for every axis, and no position that is negative or out of range."""
    ellipses = [n for n, item in enumerate(key) if item is ...]
    free = len(shape) - len([item for item in key if item is not None and item is not ...])
    if free < 0 or len(ellipses) > 1:
        raise IndexError(f"index {tuple(key)!r} does not fit an array of shape {shape}")
    split = ellipses[0] if ellipses else len(key)
    sizes, key = iter(shape), [*key[:split], *[_ALL] * free, *key[split + 1 :]]
    return [None if item is None else _item(item, next(sizes)) for item in key]


def _item(given: object, size: int) -> Item:
    if isinstance(given, slice):
        return _ALL if given == _ALL else range(size)[given] or range(0)
    position = arguments.integer(given, "an index")
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for an axis of size {size}")
    return position + size if position < 0 else position


def _basic(q: QArray, items: list[Item]) -> Any:
    data, qtype, length, _ = flattened(q)
    if length is None:
        data = _read(data, items)
    elif all(type(item) is int for item in items):  # a packed array needs a last axis
        return cast(_basic(q, [*items, None]), "float32")[0, ...]
    else:
        data, length = _read_packed(data, form_of(qtype), length, items)
    real = changed_real(q, lambda x: _read(x, items))
    return unflattened(data, _indexed_type(qtype, items, q.ndim), length, real)


def _read(x: Any, items: Sequence[Item]) -> Any:
    """Sequences of positions are independent of each other, as slices are."""
    key, gathered = list[object](), {}
    for item in items:
        if isinstance(item, range) and item.step > 0:  # torch has no other steps
            item = slice(item.start, item[-1] + 1 if item else 0, item.step)
        elif isinstance(item, Sequence):
            gathered[len([kept for kept in key if type(kept) is not int])], item = item, _ALL
        key.append(item)
    x = x[(*key, ...)]
    for axis, positions in gathered.items():
        x = gather(x, HostData(positions), axis=axis)
    return x


def _read_packed(data: Any, form: Form, length: int, items: list[Item]) -> tuple[object, int]:
    """The data, and the size of its last axis in codes."""
    last = max(n for n, item in enumerate(items) if item is not None)
    before, item, added = items[:last], items[last], len(items) - last - 1
    if item is _ALL and not added:
        return _read(data, items), length
    positions, count = range(length) if item is _ALL else item, form.format.per_byte
    if isinstance(positions, range) and positions.step == 1 and not added:
        start, stop = positions.start, positions.stop
        if start % count == 0 and (stop % count == 0 or stop == length):  # spare bits must be 0
            return _read(data, [*before, range(start // count, -(-stop // count))]), len(positions)
    codes = unflattened(_read(data, [*before, _ALL]), QType(form.storage, 1.0), length)
    indices = np.asarray(positions, np.int64)[(..., *[None] * added)]
    repacked: QArray = gather(codes, HostData(indices), axis=-1)
    return repacked.data, symbols.plain(repacked.shape[-1])


def _indexed_type(qtype: QType, items: list[Item], rank: int) -> QType:
    form = form_of(qtype)
    grid, key, kept = form.grid(rank), list[Item](), {}
    axes, new_rank = iter(range(rank)), 0
    for item in items:
        block = int(form.block is not None) if item is None else grid.get(next(axes), 0)
        if block:
            of_numbers, kept[new_rank] = _of_blocks(item, block)
            key.append(of_numbers)
            if type(item) is int:
                del kept[new_rank]
        new_rank += type(item) is not int
    numbers = numbers_of(qtype)
    if any(item is not _ALL for item in key):
        numbers = tuple([_read_numbers(x, key) for x in numbers])
    return assembled(form.with_grid(kept, new_rank), *numbers)


def _of_blocks(item: Item, block: int) -> tuple[Item, int]:
    """The item that reads the scales of those positions, and how many of them then share one."""
    if type(item) is int:
        return item // block, block
    if block == 1 or not isinstance(item, range) or not item:
        return item, block
    first, last = item[0] // block, item[-1] // block
    if first == last or (item.step == 1 and item.start % block == 0):
        return range(first, last + 1), block
    shorter = math.gcd(item.start, block) if item.step == 1 else 1
    return [position // block for position in item[::shorter]], shorter


def _read_numbers(numbers: object, key: list[Item]) -> object:
    if not shape_of(numbers):
        return numbers
    return HostData(_read(numbers.array, key)) if isinstance(numbers, HostData) else _read(numbers, key)
