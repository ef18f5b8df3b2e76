"""The index of a tensor: from the labels of any of its mapped dimensions to the blocks that have them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xops import _forks
from xops._peek.arrays import Place
from xops._peek.definitions import FindPairs
from xops._peek.labels import Column, Labels
from xops._peek.tables import MISS, IntegerTable, Positions, build_table, distinct
from xops._peek.texts import Texts
from xops._peek.vocabulary import Vocabulary, build_vocabulary
from xops._runtime.dispatch import run
from xops._runtime.typing import HasDType


class Grouping:
    """The blocks, grouped by their labels in some dimensions.

    A group is found by pairing the first label's code with the second's, that pair's with the third's,
    and so on, which keeps every key within 64 bits. `groups` has each block's group, or is None where
    that is the block's own number, as it is for a full address.
    """

    def __init__(
        self,
        vocabularies: Sequence[Vocabulary],
        pairings: Sequence[IntegerTable],
        groups: Positions | None,
    ) -> None:
        self.vocabularies = vocabularies
        self.groups = groups
        self.pairings = pairings
        self._steps = [(len(each.labels), table) for each, table in zip(vocabularies[1:], pairings)]

    def refined(self, vocabulary: Vocabulary, blocks: int) -> Grouping:
        """These groups, split by one more dimension."""
        first, second = (np.arange(blocks) if x is None else x for x in (self.groups, vocabulary.codes))
        _, groups, table = distinct(first * len(vocabulary.labels) + second, build_table)
        return Grouping([*self.vocabularies, vocabulary], [*self.pairings, table], groups)

    def find_one(self, codes: Sequence[int]) -> int:
        group = codes[0]
        for code, (count, table) in zip(codes[1:], self._steps):
            group = MISS if code == MISS else table.find_one(group * count + code)
        return group

    def find(self, codes: Sequence[Place], like: HasDType) -> Place:
        """The groups of codes that are integers or arrays beside `like`, and broadcast together."""
        group = codes[0]
        for code, (count, table) in zip(codes[1:], self._steps):
            slots, *numbers = table.operands(like)
            group = run(FindPairs.of(table.probe), (slots, group, code, count, *numbers))
        return group

    def blocks_of(self, group: int) -> Positions:
        if group == MISS or self.groups is None:
            return np.arange(max(group, 0), group + 1)
        order, starts = self._members
        return order[starts[group] : starts[group + 1]]

    @_forks.cached_property
    def _members(self) -> tuple[Positions, Positions]:
        assert self.groups is not None
        return np.argsort(self.groups, kind="stable"), np.append(0, np.bincount(self.groups).cumsum())


class BlockIndex:
    """The labels of each block. Each vocabulary and grouping is built when it is first needed."""

    def __init__(self, columns: dict[str, Labels], blocks: int) -> None:
        self._columns = columns
        self.blocks = blocks
        self._vocabularies: dict[str, Vocabulary] = {}
        self._groupings: dict[tuple[str, ...], Grouping] = {}

    @property
    def columns(self) -> dict[str, Labels]:
        return self._columns

    @_forks.cached_property
    def arrays(self) -> dict[str, Column]:
        """The columns as read-only NumPy arrays."""
        arrays = {
            name: np.array(x.tolist(), object) if isinstance(x, Texts) else x
            for name, x in self.columns.items()
        }
        for array in arrays.values():
            array.setflags(write=False)
        return arrays

    def vocabulary(self, name: str) -> Vocabulary:
        if name not in self._vocabularies:  # setdefault, so that threads that race end up with the same
            self._vocabularies.setdefault(name, build_vocabulary(self.columns[name]))
        return self._vocabularies[name]

    def grouping(self, names: tuple[str, ...]) -> Grouping:
        if names not in self._groupings:
            last = self.vocabulary(names[-1])
            if len(names) == 1:
                self._groupings[names] = Grouping([last], [], last.codes)
            else:
                self._groupings[names] = self.grouping(names[:-1]).refined(last, self.blocks)
        return self._groupings[names]

    def check_distinct(self) -> None:
        groups = self.grouping(tuple(self.columns)).groups if self.columns else None
        if groups is not None:
            first, second = np.flatnonzero(groups == np.bincount(groups).argmax())[:2]
            address = {name: column[first : first + 1].tolist()[0] for name, column in self.columns.items()}
            raise ValueError(f"labels has the duplicate address {address}, at blocks {first} and {second}")

    def numbers_of(self, other: BlockIndex) -> Positions:
        """For each block of `other`, the one here that has its address, or MISS."""
        if not other.columns:
            return np.zeros(1, np.intp)
        codes = [self.vocabulary(name).find(column) for name, column in other.columns.items()]
        numbers = np.asarray(self.grouping(tuple(other.columns)).find(codes, codes[0]), np.intp)
        return np.where((numbers >= 0) & (numbers < self.blocks), numbers, MISS)

    def select(self, names: tuple[str, ...], blocks: Positions) -> BlockIndex:
        return BlockIndex({name: self.columns[name][blocks] for name in names}, len(blocks))
