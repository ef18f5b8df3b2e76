"""A peer's own process for the streams: it serves each request once, in order."""

import gc
import sys
from itertools import islice
from time import perf_counter

import numpy as np

from benchmarks import worker
from benchmarks.streams import peers
from benchmarks.streams.catalog import STREAMS
from benchmarks.streams.peers.base import as_arrays
from xops_backends import counters


def converted(convert, values) -> list:
    return [convert(x) if isinstance(x, np.ndarray) else x for x in values]


class Player:
    def __init__(self, name: str):
        self.name = name

    def load(self, stream: str, seed: int, count: int) -> None:
        """Draws every request, ahead of the clock."""
        peer = peers.load(self.name)
        constants, requests = STREAMS[stream].draw(seed, count)
        self.serve = getattr(peer, STREAMS[stream].job)(*converted(peer.constant, constants))
        self.requests = iter([converted(peer.view, request) for request in requests])
        gc.collect()

    def results(self, count: int) -> list[list[np.ndarray]]:
        """Serves the next requests, untimed."""
        return [as_arrays(self.serve(*request)) for request in islice(self.requests, count)]

    def play(self, count: int) -> tuple[list[float], list[bool], list[np.ndarray]]:
        """The seconds that each of the next requests took, whether it compiled, and the last result."""
        serve, seconds, compiled = self.serve, [], []
        for request in islice(self.requests, count):
            before, start = counters.compilations, perf_counter()
            result = None  # freeing the last result is part of the cost, and lets its memory be used again
            result = serve(*request)
            seconds.append(perf_counter() - start)
            compiled.append(counters.compilations > before)
        return seconds, compiled, as_arrays(result)


if __name__ == "__main__":
    worker.serve(Player(sys.argv[1]))
