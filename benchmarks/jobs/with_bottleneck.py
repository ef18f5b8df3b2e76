"""bottleneck's moving windows, which skip NaN."""

from functools import partial

import bottleneck

from benchmarks.peers.base import Peer


class Bottleneck(Peer):
    def rolling(self, statistic, window, axis=0):
        return partial(getattr(bottleneck, f"move_{statistic}"), window=window, min_count=1, axis=axis)
