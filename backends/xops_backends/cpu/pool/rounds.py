"""Reads, scans and writes a line of pixels, one round of vectors at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from xops_backends.codegen.builder import Scalar, Variable, Vec, concatenated
from xops_backends.codegen.sites import Site
from xops_backends.cpu.pool.scratch import Buffer, Scratch, Values
from xops_backends.cpu.pool.tile import Pass


class Rounds:
    """A round of `pixels` is handled as one long vector, and a *stretch* as a list of `depth` rounds.

    A stretch's pixels are dealt out to its rounds in turn. Neighbours are then in the same lane of
    two rounds, and one scan across the lanes serves the whole stretch.
    """

    def __init__(
        self, step: Pass, pixels: int, depth: int, sites: Callable[[Scalar, Vec | None], list[Site]]
    ) -> None:
        """``sites(at, count)`` are those of the round at a pixel, of which any `count` are live."""
        self.tile, self.step, self._sites = step.tile, step, sites
        self.pixels, self._depth, self.stretch = pixels, depth, pixels * depth
        self._lanes = self.tile.pool.lanes.width
        self._channels = self.tile.pool.lanes.channels or self._lanes
        self._width = pixels * self._channels
        self._dealt = [lane * depth + turn for turn in range(depth) for lane in range(pixels)]
        self._workspace = Scratch(self.tile.arrays, 0)
        self.bounds = self.tile.inputs(self.tile.line)

    def vectors(self, value: Vec) -> list[Vec]:
        return _cut(value, self._lanes)

    def identities(self, rounds: int = 1) -> Values:
        return [identity.splat(rounds * self._width) for identity in self.tile.identities]

    def moved(self, values: Values, pixels: Sequence[int]) -> Values:
        lanes = [pixel * self._channels + channel for pixel in pixels for channel in range(self._channels)]
        return [value.shuffle(lanes) for value in values]

    def leading(self, read: Callable[[Site], Values], at: Scalar, count: Vec | None) -> Values:
        """A round of `count` pixels from `at` on, and then the identity."""
        return _read(self._sites(at, count), lambda site: self.tile.only_if(site.live(), read(site)))

    def _whole(self, at: Vec) -> list[Site]:
        """The sites of a stretch. Dealing out in the load moves an element once, rather than its state."""
        if self._depth == 1:
            return self._sites(at, None)
        (site,), line = self._sites(at, None), self.tile.line
        return [site._replace(width=self.stretch, deltas={line: tuple(self._dealt)})]

    def _rounds(self, values: Values) -> list[Values]:
        return list(zip(*[_cut(value, self._width) for value in values]))

    def read(self, at: Vec) -> list[Values]:
        """The stretch at `at`, with the identity for padding."""
        tile, b, (low, high) = self.tile, self.tile.b, self.bounds
        found, end = Carried(self, self.identities(self._depth)), at + self.stretch

        def read_edge() -> None:
            if self.stretch == 1:
                return
            with b.when((end > low) & (at < high)):
                buffers = [Buffer(tile.xp, identity) for identity in self.identities(self._depth + 1)]
                with b.loop(tile.xp.maximum(at, low), tile.xp.minimum(end, high), self.pixels) as first:
                    for buffer, value in zip(buffers, self.leading(self.step.read, first, high - first)):
                        buffer.put((first - at) * self._channels, value)
                found.set(self.moved([x.get(0, self._depth * self._width) for x in buffers], self._dealt))

        b.either(
            (at >= low) & (end <= high), lambda: found.set(_read(self._whole(at), self.step.read)), read_edge
        )
        return self._rounds(found.get())

    def keep(self, at: Vec, count: Vec, stretch: Sequence[Values]) -> None:
        """As the results from `at` on, of which there are `count` or more than it holds."""
        b, held = self.tile.b, Carried(self, _joined(stretch))

        def write(sites: Sequence[Site], values: Values) -> None:
            for site, *vectors in zip(sites, *[_cut(value, sites[0].width) for value in values]):
                self.step.keep(site, vectors)

        def write_some() -> None:
            in_order = self.moved(held.get(), [self._dealt.index(pixel) for pixel in range(self.stretch)])
            buffers = [Buffer(self.tile.xp, value) for value in in_order]
            with b.loop(0, count, self.pixels) as first:
                one = [buffer.get(first * self._channels, self._width) for buffer in buffers]
                write(self._sites(at + first, count - first), one)

        if self.stretch == 1:
            write(self._whole(at), held.get())
        else:
            b.either(count >= self.stretch, lambda: write(self._whole(at), held.get()), write_some)

    def scanned(self, stretch: Sequence[Values], total: Carried, backward: bool) -> list[Values]:
        """Each pixel folded with `total` and those before it, or after. `total` then takes in all of them."""
        fold, pixels, before = self.tile.fold, self.pixels, total.get()

        def shifted(values: Values, distance: int, filling: Values) -> Values:
            first = distance if backward else pixels - distance
            joined = _joined([values, filling] if backward else [filling, values])
            return self.moved(joined, range(first, first + pixels))

        order = slice(None, None, -1 if backward else 1)
        *runs, last = itertools.accumulate(stretch[order], lambda *pair: fold(pair))
        for level in range(pixels.bit_length() - 1):
            last = fold([last, shifted(last, 1 << level, self.identities())])
        last = fold([before, last])
        total.set(self.moved(last, [0 if backward else pixels - 1] * pixels))
        earlier = shifted(last, 1, before) if runs else before
        return [*[fold([earlier, run]) for run in runs], last][order]

    def _places(self, at: Vec) -> list[Site]:
        lanes, start = self._lanes, at * self._channels
        firsts = range(0, self._depth * self._width, lanes)
        return [Site((start + first,), lanes, {0: tuple(range(lanes))}) for first in firsts]

    def put(self, at: Vec, stretch: Sequence[Values]) -> None:
        """Into the workspace."""
        for site, *vectors in zip(self._places(at), *map(self.vectors, _joined(stretch))):
            self._workspace.write(site, vectors)

    def get(self, at: Vec) -> list[Values]:
        return self._rounds(_read(self._places(at), self._workspace.read))


class Carried:
    """Values that pass into loops or branches, as single vectors. LLVM would take an odd length apart."""

    def __init__(self, rounds: Rounds, initial: Values) -> None:
        self._rounds = rounds
        self._variables = [[Variable(vector) for vector in rounds.vectors(value)] for value in initial]

    def get(self) -> Values:
        return [concatenated([variable.get() for variable in own]) for own in self._variables]

    def set(self, values: Values) -> None:
        for own, value in zip(self._variables, values):
            for variable, vector in zip(own, self._rounds.vectors(value)):
                variable.set(vector)


def _read(sites: Sequence[Site], read: Callable[[Site], Values]) -> Values:
    return _joined([[value.splat(site.width) for value in read(site)] for site in sites])


def _joined(parts: Sequence[Values]) -> Values:
    return [concatenated(vectors) for vectors in zip(*parts)]


def _cut(value: Vec, lanes: int) -> list[Vec]:
    return [value.shuffle(range(first, first + lanes)) for first in range(0, value.lanes, lanes)]
