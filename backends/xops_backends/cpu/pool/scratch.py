"""Partial results in scratch memory, and the code that reads and writes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xops_backends.codegen.arguments import Size
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Site
from xops_backends.codegen.vectors import Vectors

Values = Sequence[Vec]  # a vector for each value of the fold's state


class Stash(NamedTuple):
    """Where a pass leaves its results in scratch, in elements."""

    start: Size
    strides: tuple[Size, ...]
    size: Size
    run_starts: tuple[Size, ...]  # of a spare line for each level of `Pieced`, if that reads it


class Scratch:
    """A box in each of `arrays`, whose first element lies at `start` and has the coordinates `origin`.

    `run_starts` are those of its `Stash`.
    """

    def __init__(
        self,
        arrays: Sequence[Memory],
        start: Scalar,
        strides: Sequence[Scalar] = (1,),
        origin: Sequence[Scalar] = (0,),
        run_starts: Sequence[Size] = (),
    ) -> None:
        self._arrays, self.start, self.strides, self.origin = arrays, start, strides, origin
        self.run_starts = run_starts
        self._zero = start - sum([at * stride for at, stride in zip(origin, strides)])

    def _places(self, site: Site) -> Iterator[tuple[Memory, Offsets]]:
        for array in self._arrays:
            size = array.dtype.itemsize
            terms = [(axis, 1, stride * size) for axis, stride in enumerate(self.strides)]
            yield array, offsets(array.b, site, self._zero * size, terms)

    def read(self, site: Site, masked: bool = False) -> Values:
        site = site if masked else site._replace(count=None)  # a stash ends with slack
        return [array.load(where, site) for array, where in self._places(site)]

    def write(self, site: Site, values: Values) -> None:
        for (array, where), value in zip(self._places(site), values):
            array.store(where, site, value)


class Buffer:
    """A long vector on the stack, whose parts can be reached from a lane that changes."""

    def __init__(self, xp: Vectors, initial: Vec) -> None:
        self._memory = Memory(xp, xp.builder.stack_slot(f"{initial.type}, align 64"), initial.dtype)
        self.put(0, initial)

    def put(self, first: Scalar, part: Vec) -> None:
        self._memory.store_run(self._offset(first), part)

    def get(self, first: Scalar, lanes: int) -> Vec:
        return self._memory.load_run(self._offset(first), lanes)

    def _offset(self, lane: Scalar) -> Vec:
        return self._memory.b.constant(lane * self._memory.dtype.itemsize)
