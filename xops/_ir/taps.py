"""`Taps`: a footprint or weights, as a value that graphs and kernels can be keyed by."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Factor = np.ndarray[Any, np.dtype[Any]]


class Taps:
    """The product of `factors`, each of which has an axis for each axis of the array that is pooled.

    No two are long along the same axis, so each can be a pass of its own. Booleans say which taps are
    read. Numbers, int64 or float64, multiply the elements of a sum, and every tap is read.
    """

    def __init__(self, factors: Iterable[Factor]) -> None:
        longest, *others = sorted(factors, key=lambda factor: factor.size == 1)
        longest = functools.reduce(np.multiply, [factor for factor in others if factor.size == 1], longest)
        self.factors = tuple([x.copy() for x in (longest, *[factor for factor in others if factor.size > 1])])
        self._key = tuple([(factor.shape, factor.dtype.kind, factor.tobytes()) for factor in self.factors])

    @property
    def are_weights(self) -> bool:
        return self.factors[0].dtype.kind != "b"

    @property
    def dense(self) -> Factor:
        """An entry for each tap of the window."""
        return functools.reduce(np.multiply, self.factors)

    def flipped(self) -> Taps:
        return Taps(map(np.flip, self.factors))

    def __eq__(self, other: object) -> bool:
        return type(other) is Taps and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        shapes = " by ".join(str(factor.shape) for factor in self.factors)
        return f"{'weights' if self.are_weights else 'footprint'} {shapes}"


class Run(NamedTuple):
    """Neighbouring taps of a footprint, along one axis."""

    first: tuple[int, ...]
    size: int


def runs_in(footprint: Factor, axis: int) -> list[Run]:
    edges = np.diff(np.moveaxis(footprint, axis, -1).astype(np.int8), prepend=0, append=0)
    return [
        Run((*start[:axis], start[-1], *start[axis:-1]), stop[-1] - start[-1])
        for start, stop in zip(np.argwhere(edges > 0).tolist(), np.argwhere(edges < 0).tolist())
    ]
