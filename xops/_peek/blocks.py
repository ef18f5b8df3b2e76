"""What a `Tensor` holds, and how it is read and changed.

A small update copies nothing of a large tensor. It lies over the old blocks as a second layer, and a look-up
reads one after the other. Whatever needs all the blocks in one array merges the layers first.
"""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xops._ir import dtypes
from xops._peek import labels, lookup, native
from xops._peek.address import Address, Pattern, check_beside
from xops._peek.arrays import Indexable
from xops._peek.cells import Default, checked_values
from xops._peek.definitions import Contains, Find, PeekLabels
from xops._peek.index import BlockIndex
from xops._peek.tables import MISS, Positions
from xops._peek.tensor_type import TensorType
from xops._peek.texts import Strings
from xops._peek.transfer import beside, handed_over, to_host
from xops._peek.vocabulary import Finders, TextVocabulary
from xops._runtime.adapters import library_of
from xops._runtime.control import current_route
from xops._runtime.dispatch import run
from xops._runtime.operands import library_for

# Each update builds the upper layer again. Once it has a block for this many old ones, merging is cheaper.
_BLOCKS_PER_RECENT = 32


class Recent(NamedTuple):
    """The upper layer. `numbers` has each block's number in the whole, which has `total` blocks."""

    blocks: Blocks
    numbers: Positions
    total: int


class Blocks:
    __slots__ = ("dtype", "index", "reader", "recent", "shape", "shortcut", "type", "values")

    def __init__(
        self, type: TensorType, index: BlockIndex, values: Indexable, recent: Recent | None = None
    ) -> None:
        self.type, self.index, self.values, self.recent = type, index, values, recent
        # What `values` had when it was checked. Its owner can change both in place, so `cells` compares.
        self.shape, self.dtype = values.shape, values.dtype
        # With one mapped dimension, look-ups leave quicker ways here: for one label, and for strings.
        self.shortcut: tuple[Finders, lookup.Copy] | None = None
        self.reader: native.Reader | None = None

    @property
    def count(self) -> int:
        return self.index.blocks if self.recent is None else self.recent.total

    def is_intact(self) -> bool:
        return bool(self.values.shape == self.shape and self.values.dtype == self.dtype)

    def cells(self) -> Indexable:
        """The values, provided that the type and the index still describe them."""
        if not self.is_intact():
            raise ValueError(
                f"values was changed in place from {self.dtype} of shape {tuple(self.shape)} to "
                f"{self.values.dtype} of shape {tuple(self.values.shape)}; "
                "make a new tensor with with_values or from_blocks"
            )
        return self.values

    def host_cells(self) -> labels.Column:
        cells = to_host(self.cells())
        # A lazy array may compute something other than it declares.
        if cells.shape != tuple(self.shape) or cells.dtype.name != self.type.dtype:
            raise ValueError(
                f"values declares {self.type.dtype} of shape {tuple(self.shape)}, "
                f"but computes {cells.dtype} of shape {cells.shape}"
            )
        return cells

    # `peek`, `contains` and `find` take an address that names every mapped dimension.

    def peek(self, pattern: Pattern, address: Address, default: Default) -> Indexable:
        cells, result = self.cells(), None
        if len(pattern.mapped) == 1 == len(address) and (type(default) is int or type(default) is float):
            entry = address[name := pattern.mapped[0]]
            if type(entry) not in (int, str, float):
                result = self._read_numbers(name, entry, default)
                if result is None and (result := self._read_strings(name, entry, default)) is not None:
                    return result  # from both layers
        if result is None:
            indexes = lookup.full_address(self.index, cells, pattern, address)
            result = lookup.read_cells(cells, (0, *pattern.axes), indexes, default)
        if self.recent is not None:
            return self.recent.blocks.peek(pattern, address, result)
        if self.shortcut is None and len(pattern.mapped) == 1 and (copy := lookup.copier(cells)):
            self.shortcut = (self.index.vocabulary(pattern.mapped[0]).finders, copy)
        return result

    def _read_strings(self, name: str, entry: object, default: float) -> Indexable | None:
        """By one kernel, if it can take the entry and the cells."""
        if current_route.get() not in ("auto", "kernel"):
            return None
        layers = [self] if self.recent is None else [self, self.recent.blocks]
        vocabularies = [(layer.index.vocabulary(name), layer.values) for layer in layers]
        tables = [(x.table, values) for x, values in vocabularies if isinstance(x, TextVocabulary)]
        if len(tables) < len(layers) or not (parts := _plain_strings(entry, f"address[{name!r}]")):
            return None
        kernels = native.kernels()
        reader = self.reader or (kernels.reader(tables) if kernels else None)
        result = reader(parts, default) if reader else None
        self.reader = None if result is None else reader  # the cells may have moved
        return result

    def _read_numbers(self, name: str, entry: Any, default: float) -> Indexable | None:
        """By one plan, if the entry is a batch of integers beside the cells."""
        library = library_of(entry)
        if library is None or library is not library_of(self.values) or not entry.ndim:
            return None
        if (dtype := _integer_dtype(entry)) is None or isinstance(entry, np.ma.MaskedArray):
            return None
        check_beside(entry, f"address[{name!r}]", self.values)
        table = self.index.vocabulary(name).table_for(dtype)
        return run(PeekLabels.of(table.probe, default), (self.values, entry, *table.operands(entry)))

    def contains(self, pattern: Pattern, address: Address, earlier: Indexable | None = None) -> Indexable:
        cells = self.cells()
        indexes = lookup.full_address(self.index, cells, pattern, address)
        found = run(Contains.of((0, *pattern.axes)), (cells, earlier, *indexes))
        return found if self.recent is None else self.recent.blocks.contains(pattern, address, found)

    def find(
        self,
        pattern: Pattern,
        address: Address,
        numbers: Indexable | None = None,
        earlier: Indexable | None = None,
    ) -> Indexable:
        cells, recent = self.cells(), self.recent
        indexes = lookup.full_address(self.index, cells, pattern, address)
        found = run(Find.of((0, *pattern.axes)), (cells, numbers, earlier, *indexes))
        if recent is None:
            return found
        return recent.blocks.find(pattern, address, handed_over(recent.numbers, cells), found)

    def updated(self, new: Blocks) -> Blocks:
        """`new` has no layers, and its values are beside these."""
        cells, library = self.cells(), library_for(self.values)
        if self.recent is not None:
            new = self.recent.blocks._under(new).merged()
        # Only arrays that nothing differentiates, traces or trains can be merged at any later time.
        is_plain = all(library.is_concrete(x) and not library.is_learned(x) for x in (cells, new.values))
        if is_plain and lookup.copier(cells) and new.count * _BLOCKS_PER_RECENT <= self.index.blocks:
            return self._under(Blocks(self.type, new.index, library.copy(new.values)))
        merged = self._under(new).merged()
        if self.type.mapped:
            merged.index.grouping(self.type.mapped)  # now, so that no look-up waits for it
        return merged

    def _under(self, new: Blocks) -> Blocks:
        """The lower layer of these blocks, with `new` over it."""
        numbers, count = self.index.numbers_of(new.index), self.index.blocks
        added = np.flatnonzero(numbers == MISS)
        numbers[added] = np.arange(count, count + len(added))
        return Blocks(self.type, self.index, self.values, Recent(new, numbers, count + len(added)))

    def merged(self) -> Blocks:
        """The same blocks in one layer."""
        if self.recent is None:
            return self
        cells, index, (new, numbers, total) = self.cells(), self.index, self.recent
        if total > index.blocks:
            added = new.index.select(self.type.mapped, np.flatnonzero(numbers >= index.blocks)).columns
            columns = {name: labels.concatenated([x, added[name]]) for name, x in index.columns.items()}
            index, cells = BlockIndex(columns, total), _rows(cells, np.arange(total), 0)
        rows = np.full(total, MISS)
        rows[numbers] = np.arange(len(numbers))
        return Blocks(self.type, index, _rows(new.values, rows, cells))

    def without(self, pattern: Pattern, address: Address) -> Blocks:
        """For blocks in one layer, and an address of mapped dimensions."""
        cells, groups = self.cells(), self.index.grouping(pattern.mapped).groups
        (found,) = lookup.full_address(self.index, cells, pattern, address)
        groups = np.arange(self.count) if groups is None else groups
        kept = np.flatnonzero(~np.isin(groups, found if isinstance(found, int) else to_host(found)))
        return Blocks(self.type, self.index.select(self.type.mapped, kept), _rows(cells, kept, 0))

    def part(self, pattern: Pattern, address: Address, default: Default) -> Blocks:
        """For blocks in one layer, and an address that leaves a mapped dimension."""
        cells, rest = self.cells(), pattern.remaining
        blocks, indexes = lookup.partial_address(self.index, cells, pattern, address)
        if blocks is None:
            return Blocks(rest, self.index, lookup.read_cells(cells, pattern.axes, indexes, default))
        values = lookup.read_cells(cells, (0, *pattern.axes), [beside(blocks, cells), *indexes], default)
        return Blocks(rest, self.index.select(rest.mapped, blocks), values)


def checked_blocks(type: TensorType, named: object, values: object) -> Blocks:
    """From the arguments of `Tensor.from_blocks`."""
    cells, columns = checked_values(values, type), {}
    if not isinstance(named, Mapping):
        raise TypeError(f"labels must be a dict from dimensions to labels, not {reprlib.repr(named)}")
    if named.keys() != set(type.mapped):
        raise ValueError(f"labels must name the mapped dimensions {list(type.mapped)}, not {list(named)}")
    for name in type.mapped:
        given, what = named[name], f"labels[{name!r}]"
        if not labels.is_sequence(given):
            if library_of(given) is None:
                raise TypeError(f"{what} must be a list or an array, not {reprlib.repr(given)}")
            given = to_host(given)
        columns[name] = column = labels.stored_labels(given, what)
        if len(column) != cells.shape[0]:
            raise ValueError(f"{what} has shape ({len(column)},), but values has {cells.shape[0]} blocks")
    index = BlockIndex(columns, cells.shape[0])
    index.check_distinct()
    return Blocks(type, index, cells)


def _rows(cells: Indexable, rows: Positions, default: Default) -> Indexable:
    return lookup.read_cells(cells, (0,), [handed_over(rows, cells)], default)


def _plain_strings(entry: object, what: str) -> list[Strings]:
    """The parts of a batch, if it looks like strings that need no more than finding."""
    if type(entry) is list:
        return [entry] if entry and type(entry[0]) is str else []
    chunks = labels.arrow_chunks(entry, what) or []
    parts = [
        x
        for x, valid, indices in chunks
        if not isinstance(x, np.ndarray) and valid is None and indices is None
    ]
    return [*parts] if len(parts) == len(chunks) else []


def _integer_dtype(x: Indexable) -> dtypes.DType | None:
    try:
        dtype = dtypes.resolve(x.dtype)
    except TypeError:
        return None
    return dtype if dtype.is_integer else None
