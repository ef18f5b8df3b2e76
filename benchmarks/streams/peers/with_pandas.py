"""pandas, for peek."""

import pandas as pd

from benchmarks.streams.peers.base import Peer, with_row_of_zeros


class Pandas(Peer):
    def peek(self, labels, values):
        index, table = pd.Index(labels), with_row_of_zeros(values)
        return lambda queries: table.take(index.get_indexer(queries), 0)
