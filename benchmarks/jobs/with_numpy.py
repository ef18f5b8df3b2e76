"""NumPy's quickest spelling of each scatter."""

import numpy as np

from benchmarks.peers.base import Peer


def _combined(x, places, updates, op):
    if op == "set":
        x[places] = updates
    else:
        {"sum": np.add, "max": np.maximum}[op].at(x, places, updates)
    return x


class NumPy(Peer):
    def scatter(self, op, in_place=False):
        return lambda x, places, updates: _combined(x if in_place else x.copy(), places, updates, op)

    def scatter_elements(self):
        def scatter(x, places, updates):
            flat = places + np.arange(0, x.size, x.shape[1])[:, None]
            return _combined(x.flatten(), flat.ravel(), updates.ravel(), "sum").reshape(x.shape)

        return scatter

    def messages(self, op):
        def messages(x, source, target):
            counts = np.bincount(target, minlength=len(x))[:, None].astype(x.dtype)
            if op == "max":
                return np.where(counts, _combined(np.full_like(x, -np.inf), target, x[source], op), 0)
            total = _combined(np.zeros_like(x), target, x[source], "sum")
            return total if op == "sum" else total / np.maximum(counts, 1)

        return messages
