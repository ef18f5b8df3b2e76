"""Tables from strings to their positions. Strings live on the host, so these do too."""

from __future__ import annotations

from itertools import repeat

import numpy as np

from xops._core.dispatch import run
from xops._peek import plan
from xops._peek.labels import Column
from xops._peek.tables import MISS, Positions, build_table

_MOST_FOR_DICT = 1 << 15  # a larger dict no longer stays in the cache
_CHUNK = 2048  # strings compared at a time, so that each is fetched from memory once


class SmallTextTable:
    def __init__(self, labels: Column) -> None:
        self._positions = dict(zip(labels.tolist(), range(len(labels))))
        self.owners = self.find(labels) if len(self._positions) < len(labels) else None

    def find_one(self, label: str) -> int:
        return self._positions.get(label, MISS)

    def find(self, labels: Column) -> Positions:
        return np.fromiter(map(self._positions.get, labels.tolist(), repeat(MISS)), np.intp, len(labels))


class LargeTextTable:
    """Finds a string by its hash in an integer table, many at once, and then compares the text."""

    def __init__(self, labels: Column) -> None:
        self._labels = labels
        self._hashes = build_table(_hashes(labels))
        self._crowded_out: dict[str, int] = {}  # labels whose hash is another's too
        self.owners = owners = self._hashes.owners
        if owners is not None:
            for position in np.flatnonzero(self._differ(owners, labels)).tolist():
                owners[position] = self._crowded_out.setdefault(labels[position], position)
            self.owners = owners if (owners != np.arange(len(owners))).any() else None

    def find_one(self, label: str) -> int:
        position = self._hashes.find_one(hash(label))
        if position == MISS or self._labels[position] == label:
            return position
        return self._crowded_out.get(label, MISS)

    def find(self, labels: Column) -> Positions:
        table, hashes = self._hashes, _hashes(labels)
        positions = run(plan.find_labels, (hashes, *table.operands(hashes)), (table.probe,))
        for at in np.flatnonzero(self._differ(positions, labels) & (positions != MISS)).tolist():
            positions[at] = self._crowded_out.get(labels[at], MISS)
        return positions

    def _differ(self, positions: Positions, labels: Column) -> Column:
        differ = np.empty(len(labels), bool)
        for start in range(0, len(labels), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            np.not_equal(self._labels.take(positions[chunk]), labels[chunk], out=differ[chunk])
        return differ


TextTable = SmallTextTable | LargeTextTable


def build_text_table(labels: Column) -> TextTable:
    """`owners` and positions mean what they do for an `IntegerTable`."""
    return SmallTextTable(labels) if len(labels) <= _MOST_FOR_DICT else LargeTextTable(labels)


def _hashes(labels: Column) -> Column:
    return np.fromiter(map(hash, labels.flat), np.int64, len(labels))
