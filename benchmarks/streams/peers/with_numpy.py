"""NumPy, and a dict in front of it. Results are checked against these."""

from itertools import repeat

import numpy as np

from benchmarks.streams.peers.base import Peer, with_row_of_zeros


class NumPy(Peer):
    def embed(self, table):
        return lambda ids: table.take(ids, 0)

    def ragged_bags(self, table):
        return lambda ids, offsets: np.add.reduceat(table.take(ids, 0), offsets)

    def sentence_vectors(self):
        def serve(tokens, mask):
            mean = (mask[:, None] @ tokens)[:, 0] / mask.sum(1, keepdims=True)
            return mean / np.linalg.norm(mean, axis=1, keepdims=True)

        return serve

    def quantize_tokens(self):
        def serve(x):
            scale = np.abs(x).max(1) / 127
            steps = x / scale[:, None]
            return np.rint(steps, out=steps).astype(np.int8), scale

        return serve

    def halve_image(self):
        def serve(image):
            rows = np.add(image[:-1:2], image[1::2], dtype=np.uint16)
            return ((rows[:, :-1:2] + rows[:, 1::2] + 2) >> 2).astype(np.uint8)

        return serve


class Dict(Peer):
    def peek(self, labels, values):
        row_of, table = {label: row for row, label in enumerate(labels)}.get, with_row_of_zeros(values)
        return lambda queries: table.take(np.fromiter(map(row_of, queries, repeat(-1)), int, len(queries)), 0)
