"""pandas: the peer of peek, and its reference."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.peers.base import Peer, Spelling, cell_labels


class Pandas(Peer):
    def peek_batch(self, labels, values):
        index = pd.Index(labels)
        table = np.vstack([values, np.zeros_like(values[:1])])  # a miss is -1, which takes the last row
        return lambda queries: table.take(index.get_indexer(queries), 0)

    def peek_cell(self, labels, values):
        series, label = pd.Series(values, labels), int(labels[-1])
        return lambda: series.loc[label]

    def build(self, labels):
        # pandas builds its hash table at the first look-up.
        return lambda values: pd.Series(values, labels, copy=False).loc[int(labels[-1])]

    def peek_address(self, dimensions, values, address):
        levels = cell_labels(dimensions, values.shape)
        index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
        series, names = pd.Series(values.ravel(), index).sort_index(), list(address)
        key = tuple(levels[name][int(entry)] for name, entry in address.items())
        if names == index.names[: len(names)]:
            peek = partial(series.loc.__getitem__, key if len(key) > 1 else key[0])
        else:
            peek = partial(series.xs, key, level=names)
        return Spelling(peek, after=lambda cells: np.sort(np.asarray(cells), None))
