"""What a workload is, and how its named sizes become arrays."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

SIZES = ("tiny", "cache", "large")
TINY_LENGTH = 8
LARGE_BYTES = 256 * 2**20


def lengths(pattern: str, dims: dict[str, int]) -> tuple[int, ...]:
    """The shape that a pattern such as "N k*32 3" stands for."""
    return tuple(
        math.prod(int(factor) if factor.isdigit() else dims[factor] for factor in axis.split("*"))
        for axis in pattern.split()
    )


def noise(rng, shape, dtype, bounds):
    """Normal floats, or bytes over their whole range."""
    if dtype.kind in "iu":
        return rng.integers(0, 256, shape, np.uint8).astype(dtype)
    return rng.standard_normal(shape, np.float32).astype(dtype)


@dataclass(frozen=True)
class Array:
    """An array yet to be drawn, by `draw(rng, shape, dtype, bounds)`."""

    shape: str
    dtype: str = "float32"
    draw: Callable = noise
    bounds: str = ""  # a pattern of lengths that `draw` needs, such as the axis that indices point into
    read: str = ""  # for a table that is not read whole: the shape of all the look-ups together

    def nbytes(self, dims: dict[str, int]) -> int:
        return math.prod(lengths(self.shape, dims)) * np.dtype(self.dtype).itemsize

    def bytes_read(self, dims: dict[str, int]) -> int:
        return min(self.nbytes(dims), replace(self, shape=self.read or self.shape).nbytes(dims))


@dataclass(frozen=True)
class Workload:
    """One op of the peers' vocabulary, called as `peer.op(**params)(*operands)`."""

    name: str
    op: str
    operands: tuple[Array, ...]
    dims: dict[str, int]  # at the cache size; those named by a capital letter grow to make the large size
    params: dict = field(default_factory=dict)  # an Array here is drawn too, and is a constant of the op
    family: str = ""
    cache_size_only: bool = False
    slack: int = 0  # steps by which a peer's integers may differ: most multiply by the scale's reciprocal
    leeway: float = 0  # by how much anyone's values may differ, where no rounding is the one right one
    reference: str = ""  # the peer whose results are right, if not NumPy's or, for peek, pandas'
    has_limit: bool = True
    shows_memory: bool = False

    @property
    def arrays(self) -> list[Array]:
        return [value for value in (*self.operands, *self.params.values()) if isinstance(value, Array)]

    @property
    def shapes(self) -> str:
        shapes = ("x".join(map(str, lengths(array.shape, self.dims))) for array in self.arrays)
        return ", ".join(dict.fromkeys(shapes))

    def resized(self, size: str, fresh: int | None = None) -> "Workload":
        """The same work at one of SIZES; with a `fresh` seed, on odd lengths near the usual ones."""
        dims = self.dims
        if size == "tiny":
            dims = {name: min(length, TINY_LENGTH) for name, length in dims.items()}
        if fresh is not None:
            rng = np.random.default_rng([fresh, zlib.crc32(self.name.encode())])
            dims = {name: int(length * 1.5 ** rng.uniform(-1, 1)) | 1 for name, length in dims.items()}
        while size == "large" and sum(array.nbytes(dims) for array in self.arrays) < LARGE_BYTES:
            dims = {name: n + 2 * (n // 100 + 1) if name.isupper() else n for name, n in dims.items()}
        return replace(self, dims=dims)

    def draw(self) -> tuple[list, dict]:
        """The operands and parameters, with NumPy arrays in place of each Array."""
        rng = np.random.default_rng(0)

        def drawn(value):
            if not isinstance(value, Array):
                return value
            shape, bounds = lengths(value.shape, self.dims), lengths(value.bounds, self.dims)
            return value.draw(rng, shape, np.dtype(value.dtype), bounds)

        return [drawn(x) for x in self.operands], {name: drawn(x) for name, x in self.params.items()}
