"""A call as text, and the random choices that it is made of."""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
Shape = tuple[int, ...]

FLOATS = ("float32",) * 5 + ("float64", "float64", "float16")
INTEGERS = ("uint8", "uint8", "int16", "int32", "int64")
NUMBERS = FLOATS + INTEGERS
LAYOUTS = ("C",) * 7 + ("Fortran", "Fortran", "channels-last", "strided", "cropped", "reversed", "broadcast")
SHORT_SIDES = (1, 2, 3, 3, 4, 5, 7, 8, 10, 16, 17, 24, 32, 49, 64, 100)
_MOST_DISTINCT = 1_000_003  # values of an array; drawing more would take most of a sweep's time


class Array(NamedTuple):
    shape: Shape
    dtype: str
    layout: str = "C"
    below: int = 0  # if given, the values are spread evenly from 0 up to this

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + f" {self.layout}" * (self.layout != "C")

    def made(self, rng: np.random.Generator) -> np.ndarray:
        *outer, last = self.shape
        match self.layout:
            case "Fortran":
                return self._values(rng, self.shape[::-1]).T
            case "channels-last" if len(outer) > 1:
                return np.moveaxis(self._values(rng, (outer[0], *self.shape[2:], outer[1])), -1, 1)
            case "strided":
                return self._values(rng, (*outer, 2 * last))[..., ::2]
            case "cropped":
                return self._values(rng, (*outer, last + 1))[..., 1:]
            case "reversed":
                return self._values(rng, self.shape)[..., ::-1]
            case "broadcast" if outer:
                row = self._values(rng, self.shape[1:])
                return np.lib.stride_tricks.as_strided(row, self.shape, (0, *row.strides))
        return self._values(rng, self.shape)

    def _values(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        even = rng.random(min(math.prod(shape), _MOST_DISTINCT), np.float32)
        if self.dtype == "bool":
            values = even < 0.5
        elif self.below:
            values = np.minimum(even * self.below, self.below - 1)
        else:
            values = even * 4 - 2 if "float" in self.dtype else even * 100 + 1
        return np.resize(values.astype(self.dtype), shape)


class Call(NamedTuple):
    """Expressions over the `arrays`. In them, `xp` is the module of the arrays' library."""

    arrays: dict[str, Array]
    ours: str
    numpy: str | None = None
    torch: str | None = None
    setup: str = ""  # a statement that runs once, first; "{plain}" in it is the library's own spelling
    has_gradient: bool = True


class Draw(random.Random):
    """The choices of one call, whose largest array has about that many `elements`."""

    def __init__(self, seed: str, least: int, most: int) -> None:
        super().__init__(seed)
        self.elements = self.between(least, most)

    def between(self, least: int, most: int) -> int:
        """Each order of magnitude is as likely."""
        return round(least * (max(most, least) / least) ** self.random())

    def among(self, *choices: T) -> T:
        return self.choice(choices)

    def shape(self, ranks: Sequence[int] = (1, 2, 2, 2, 3, 3, 4), least: int = 1) -> Shape:
        sides, left = [], self.elements
        for _ in range(self.choice(ranks) - 1):
            side = self.choice(SHORT_SIDES) if self.random() < 0.6 else self.between(8, math.isqrt(left) * 2)
            sides.append(max(min(side, left), least))
            left = max(left // sides[-1], 1)
        sides.append(max(left, least))
        self.shuffle(sides)
        return tuple(sides)

    def array(self, dtypes: Sequence[str] = NUMBERS, shape: Shape | None = None) -> Array:
        return Array(shape or self.shape(), self.choice(dtypes), self.choice(LAYOUTS))

    def indices(self, shape: Shape, below: int) -> Array:
        return Array(shape, self.among("int64", "int64", "int32"), below=below)

    def axis(self, x: Array) -> int:
        return self.randrange(len(x.shape))

    def axes(self, x: Array) -> tuple[int, ...]:
        rank = len(x.shape)
        return tuple(sorted(self.sample(range(rank), self.among(1, self.randint(1, rank)))))


RECORDS: dict[str, Callable[[Draw], Call]] = {}


def record(draw: Callable[[Draw], Call]) -> Callable[[Draw], Call]:
    RECORDS[draw.__name__] = draw
    return draw


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
