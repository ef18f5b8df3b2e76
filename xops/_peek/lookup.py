"""Carries out a look-up: finds the blocks of an address, and reads their cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xops._ir import arguments, dtypes, graph
from xops._peek.address import Address, Pattern, code_of, index_of, is_array, names_of
from xops._peek.arrays import Indexable, Place
from xops._peek.cells import Default, checked_default
from xops._peek.definitions import Peek, PeekOr
from xops._peek.index import BlockIndex
from xops._peek.tables import MISS, Positions
from xops._peek.transfer import beside, handed_over, to_host
from xops._runtime.adapters import library_of
from xops._runtime.control import Explanation, current_route
from xops._runtime.dispatch import run
from xops._runtime.operands import library_for
from xops._runtime.typing import HasDType

Copy = Callable[[Any], Indexable]  # takes the arrays of just one library


def full_address(index: BlockIndex, values: HasDType, pattern: Pattern, address: Address) -> list[Place]:
    """The group and then the indexes of an address. If it names every mapped dimension, that is the block."""
    codes, indexes = _entries(index, values, pattern, address)
    if not codes:
        return [0, *indexes]
    grouping = index.grouping(pattern.mapped)
    arrays = [code for code in codes if type(code) is not int]
    if not arrays:
        block = grouping.find_one(codes)
        return [block if 0 <= block < index.blocks else MISS, *indexes]  # a damaged file may say anything
    if len(codes) == 1:
        return [handed_over(codes[0], values), *indexes]
    graph.broadcast_shapes(tuple(code.shape) for code in arrays)  # so that the error is peek's own
    if all(type(code) is np.ndarray for code in arrays):
        return [handed_over(grouping.find(codes, arrays[0]), values), *indexes]
    return [grouping.find([beside(code, values) for code in codes], values), *indexes]


def partial_address(
    index: BlockIndex, values: HasDType, pattern: Pattern, address: Address
) -> tuple[Positions | None, list[int]]:
    """The blocks (None for all) and the indexes of an address that leaves a mapped dimension."""
    codes, indexes = _entries(index, values, pattern, address)
    sizes = [len(index.vocabulary(name).labels) for name in pattern.mapped]
    sizes += [size for _, _, size in pattern.indexed]
    numbers = []
    for entry, size in zip([*codes, *indexes], sizes):
        if type(entry) is not int:
            if entry.ndim:
                missing = ", ".join(map(repr, pattern.remaining.mapped))
                raise ValueError(f"a batched address must name every mapped dimension, but lacks {missing}")
            # The size of the result depends on this value, so the host has to see it.
            number = float(to_host(entry))
            entry = index_of(number, "", size, values)
        numbers.append(entry if 0 <= entry < size else MISS)
    codes, indexes = numbers[: len(codes)], numbers[len(codes) :]
    if MISS in numbers:
        return np.arange(0), [0] * len(indexes)
    if not codes:
        return None, indexes
    grouping = index.grouping(pattern.mapped)
    return grouping.blocks_of(grouping.find_one(codes)), indexes


def peek_array(x: Indexable, address: Mapping[int, object], default: Any) -> Indexable:
    keys = {arguments.axis(key, x.ndim, "address: axis"): key for key in names_of(address)}
    if len(keys) < len(address):
        raise ValueError(f"address names an axis twice: {list(address)}, for {x.ndim} dimensions")
    axes = tuple(sorted(keys))
    indexes = [index_of(address[keys[axis]], keys[axis], x.shape[axis], x) for axis in axes]
    default = checked_default(default, x, axes)
    if min(keys.values()) < 0 and library_for(x).is_recorded():  # a slice would not check the rank
        return _run_peek(x, axes, indexes, default)
    return read_cells(x, axes, indexes, default)


def read_cells(x: Indexable, axes: tuple[int, ...], indexes: Sequence[Place], default: Default) -> Indexable:
    """`x` at one int or array for each of `axes`."""
    key: list[int | slice] = [slice(None)] * (axes[-1] + 1)
    for axis, index in zip(axes, indexes):
        if type(index) is not int or index == MISS:
            break
        key[axis] = index
    else:
        if (copy := copier(x)) and _may_slice():
            dtype = dtypes.resolve(x.dtype, "the array dtype")
            if type(default) is int or library_of(default) is None:
                arguments.element(default, dtype, "default")
            return copy(x[(*key, ...)])
    return _run_peek(x, axes, indexes, default)


def _run_peek(x: Indexable, axes: tuple[int, ...], indexes: Sequence[Place], default: Default) -> Indexable:
    if is_array(default):
        return run(PeekOr.of(axes), (x, default, *indexes))
    return run(Peek.of(axes, default), (x, *indexes))


def copier(x: Any) -> Copy | None:
    """How to copy a slice of `x`, for libraries where that takes less than the launch of a kernel."""
    if type(x) is np.ndarray:
        return np.ndarray.copy if x.dtype.isnative else None
    return type(x).clone if library_for(x).name == "torch" else None


def _may_slice() -> bool:
    route = current_route.get()
    if isinstance(route, Explanation) and route.route == "auto":
        route.parts.append("route: portable (a single address is a slice and a copy)")
        return True
    return route == "auto"


def _entries(
    index: BlockIndex, values: HasDType, pattern: Pattern, address: Address
) -> tuple[list[Any], list[Any]]:
    # Not `Place`: callers tell ints from arrays by exact type, which is quicker but narrows no union.
    codes = [code_of(address[name], name, index.vocabulary(name), values) for name in pattern.mapped]
    indexes = [index_of(address[name], name, size, values) for name, _, size in pattern.indexed]
    return codes, indexes
