"""The streams. Each draws the constants that a server would load once, and requests of distinct sizes.

A request's bulky arrays are contiguous views of one buffer of noise, so that hundreds are quick to draw.
"""

import itertools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks import draws
from benchmarks.workload import noise

NOISE_BYTES = 32 * 2**20
STRINGS = np.dtype(str)


def distinct(rng, count: int, *axes: range) -> list[tuple[int, ...]]:
    """`count` different sizes, each with one length from every axis."""
    counts = [len(axis) for axis in axes]
    places = np.unravel_index(rng.choice(math.prod(counts), count, replace=False), counts)
    return [tuple(axis[i] for axis, i in zip(axes, place)) for place in zip(*places)]


def filled(rng, shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    return noise(rng, shape, np.dtype(dtype), None)


def views(rng, shapes: list[tuple[int, ...]], dtype: str) -> list[np.ndarray]:
    buffer = filled(rng, (NOISE_BYTES // np.dtype(dtype).itemsize,), dtype)

    def view(shape):
        size = math.prod(shape)
        start = 64 * rng.integers((len(buffer) - size) // 64)  # as aligned as the buffer
        return buffer[start : start + size].reshape(shape)

    return [view(shape) for shape in shapes]


def embed(rng, count):
    table = filled(rng, (30_000, 384))
    return [table], [(rng.integers(0, len(table), size),) for size in distinct(rng, count, range(1, 2049))]


def ragged_bags(rng, count):
    table = filled(rng, (100_000, 64))

    def request(total):
        bags = total // rng.integers(10, 41)
        return rng.integers(0, len(table), total), draws.bag_starts(rng, (bags,), np.int64, (total,))

    return [table], list(itertools.starmap(request, distinct(rng, count, range(200, 8001))))


def sentence_vectors(rng, count):
    def request(tokens):
        batch, longest, _ = tokens.shape
        lengths = rng.integers(1, longest + 1, (batch, 1))
        lengths[rng.integers(batch)] = longest
        return tokens, (np.arange(longest) < lengths).astype(np.float32)

    shapes = [(*size, 384) for size in distinct(rng, count, range(1, 33), range(8, 257))]
    return [], [request(tokens) for tokens in views(rng, shapes, "float32")]


def quantize_tokens(rng, count):
    shapes = [(*size, 768) for size in distinct(rng, count, range(1, 1025))]
    return [], [(x,) for x in views(rng, shapes, "float32")]


def halve_image(rng, count):
    shapes = [(*size, 3) for size in distinct(rng, count, range(200, 1081), range(200, 1921))]
    return [], [(image,) for image in views(rng, shapes, "uint8")]


def peek(rng, count):
    labels = draws.labels(rng, (100_000,), STRINGS, None)
    # Each query is a new string, as one from the network is: Python has not hashed it yet.
    queries = [draws.queries(rng, n, STRINGS, (len(labels),)) for n in distinct(rng, count, range(100, 701))]
    return [labels, filled(rng, (len(labels), 8))], [(batch,) for batch in queries]


@dataclass(frozen=True)
class Stream:
    """A job, served as `peer.job(*constants)(*request)`, where `job` is the name of `source`."""

    source: Callable
    peers: tuple[str, ...]  # the first is the reference that results are checked against
    slack: int = 0  # steps by which integers may differ, where libraries round differently

    @property
    def job(self) -> str:
        return self.source.__name__

    def draw(self, seed: int, count: int) -> tuple[list, list[tuple]]:
        """The constants and `count` requests. They are the same in every process."""
        return self.source(np.random.default_rng([seed, zlib.crc32(self.job.encode())]), count)


STREAMS = {
    "embedding look-up": Stream(embed, ("numpy", "torch")),
    "ragged bags": Stream(ragged_bags, ("numpy", "torch")),
    "masked mean and L2 norm": Stream(sentence_vectors, ("numpy", "torch", "torch.compile")),
    "per-token int8": Stream(quantize_tokens, ("numpy", "torch", "torch.compile"), slack=1),
    "mean 2x2 of RGB images": Stream(halve_image, ("numpy", "torch", "opencv"), slack=1),
    "peek of strings": Stream(peek, ("dict", "pandas")),
}
