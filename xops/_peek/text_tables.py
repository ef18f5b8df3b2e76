"""Tables from strings to their positions. Strings live on the host, so these do too."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xops._ir.dtypes import int64
from xops._peek import hashing, native
from xops._peek.definitions import FindLabels
from xops._peek.tables import MISS, CuckooTable, Positions
from xops._peek.texts import Strings, Texts, as_texts
from xops._runtime.control import Explanation, current_route
from xops._runtime.dispatch import run

_MOST_FOR_DICT = 1 << 12
_CHUNK = 1 << 13  # strings, whose temporaries stay in the cache


class TextTable:
    """A table of the strings' 64-bit keys, which all differ. A string that is found there is then compared.

    `owners` and positions mean what they do for an `IntegerTable`.
    """

    owners: Positions | None = None

    def __init__(self, labels: Texts, seed: int, keys: CuckooTable) -> None:
        self.labels, self.seed, self.keys = labels, seed, keys
        self._finder: Callable[[Strings], Positions | None] | None = None
        self._positions: dict[str, int] | None = None  # for single labels of a small table

    @staticmethod
    def of(labels: Texts) -> TextTable:
        while True:
            (seed,), kernels = hashing.random_factors(1, int64), native.kernels()
            keys = (kernels or hashing).keys_of(labels, seed)
            table = TextTable(labels, seed, CuckooTable.of(keys, None, int(int64.min), int(int64.max)))
            if table.keys.owners is not None:
                table.owners = table.find(labels)
            if table.owners is None or MISS not in table.owners:  # else two strings have one key
                return table

    def find_one(self, label: str) -> int:
        if self._positions is None:
            if len(self.labels) > _MOST_FOR_DICT:
                return self.find([label]).item()
            self._positions = dict(zip(self.labels.tolist(), range(len(self.labels))))
        return self._positions.get(label, MISS)

    def find(self, strings: Strings) -> Positions:
        """A `TypeError` for a list that holds anything but strings and None."""
        if (kernels := native.kernels()) is None or not len(self.labels):
            texts = as_texts(strings)
            starts = range(0, len(texts) or 1, _CHUNK)
            return np.concatenate([self._find_portably(texts[at : at + _CHUNK]) for at in starts])
        if type(route := current_route.get()) is Explanation:
            route.parts.append("route: kernel (strings are hashed, found and compared on the cpu)")
        self._finder = self._finder or kernels.finder(self)
        positions = self._finder(strings)
        return self.find(as_texts(strings)) if positions is None else positions

    def _find_portably(self, texts: Texts) -> Positions:
        keys = hashing.keys_of(texts, self.seed)
        positions = run(FindLabels.of(self.keys.probe), (keys, *self.keys.operands(keys)))
        found = np.flatnonzero((positions != MISS) & (positions < len(self.labels)))
        found = found[texts[found].equals(self.labels[positions[found]])]
        result = np.full(len(texts), MISS)
        result[found] = positions[found]
        return result
