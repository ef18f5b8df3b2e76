"""The loops that visit a box of an array. Cutting and splitting them keeps addresses linear.

A join is one arg or another on each side of a *cut*. A reshape divides a coordinate, which needs no
division once its loop is *split* into two.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from xops._ir.emitter import Coordinate, Index, linear
from xops._ir.graph import Shape
from xops._ir.sizes import is_one, plain

FEW_CHANNELS = 4  # a last loop of so few is unrolled, so that one program has them all
SHORT_ROW = 16  # a fold along so few elements should not give each run a vector of its own


class Loop(NamedTuple):
    axis: int  # of the array
    size: int
    step: int = 1


class Loops(NamedTuple):
    each: tuple[Loop, ...]
    corner: tuple[int, ...]  # of the box

    @staticmethod
    def over(shape: Shape) -> Loops:
        return Loops(tuple(itertools.starmap(Loop, enumerate(shape))), (0,) * len(shape))

    @property
    def sizes(self) -> Shape:
        return tuple([loop.size for loop in self.each])

    def along(self, axes: Container[int]) -> tuple[int, ...]:
        return tuple([number for number, loop in enumerate(self.each) if loop.axis in axes])

    def coordinate(self, axis: int) -> Coordinate:
        return linear([(n, self.each[n].step) for n in self.along([axis])], self.corner[axis])

    @property
    def at(self) -> Index:
        """An axis of size 1 is read as a broadcast one is, so that both share their loads."""
        return tuple(
            [
                linear([(n, step) for n, step in at.terms if not is_one(self.each[n].size)], at.start)
                for at in map(self.coordinate, range(len(self.corner)))
            ]
        )

    def reach(self, terms: Sequence[tuple[int, int]], start: int) -> tuple[int, int]:
        """The least and the greatest value of a linear coordinate."""
        low = high = start
        for number, step in terms:
            last = step * (self.each[number].size - 1)
            low, high = (low, high + last) if step > 0 else (low + last, high)
        return low, high

    def cut(self, number: int, places: Sequence[int]) -> list[Loops]:
        """The pieces between the sorted `places` of one loop."""
        (axis, size, step), pieces = self.each[number], []
        for start, stop in itertools.pairwise((0, *places, size)):
            each, corner = list(self.each), list(self.corner)
            each[number] = Loop(axis, stop - start, step)
            corner[axis] += start * step
            pieces.append(Loops(tuple(each), tuple(corner)))
        return pieces

    def unrolled(self, number: int) -> list[Loops]:
        """A piece for each turn of one loop."""
        return self.cut(number, range(1, plain(self.each[number].size)))

    def split(self, number: int, inner: int) -> Loops:
        """With two loops in place of one, of which the second has size `inner`."""
        axis, size, step = self.each[number]
        both = Loop(axis, size // inner, step * inner), Loop(axis, inner, step)
        return self._replace(each=(*self.each[:number], *both, *self.each[number + 1 :]))
