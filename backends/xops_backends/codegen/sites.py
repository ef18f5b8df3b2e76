"""Which elements the lanes of a vector stand for, and loops that visit a box of them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xops._ir.dtypes import int32, uint8
from xops_backends.codegen.builder import Builder, Scalar, Vec
from xops_backends.codegen.vectors import Vectors

# From and below which coordinate a loop runs.
Range = tuple[Scalar, Scalar]


class Site(NamedTuple):
    """Lane l stands for the coordinates ``at[axis] + deltas[axis][l]``.

    With a `count`, only that many leading lanes are live; the others may lie outside the arrays
    and touch no memory. ``at[axis]`` is known to be a multiple of ``multiples[axis]``, which is
    above all of its deltas, or 0 if it is 0 itself.
    """

    at: tuple[Scalar, ...]
    width: int = 1
    deltas: Mapping[int, tuple[int, ...]] = {}
    count: Vec | None = None  # type: ignore[assignment]
    multiples: Mapping[int, int] = {}

    def moved(self, axis: int, coordinate: Scalar, spacing: int = 1) -> Site:
        """The same lanes at another `coordinate` along `axis`, and `spacing` times as far apart along it."""
        at = (*self.at[:axis], coordinate, *self.at[axis + 1 :])
        if axis not in self.deltas:
            return self._replace(at=at)
        deltas = {**self.deltas, axis: tuple([delta * spacing for delta in self.deltas[axis]])}
        return self._replace(
            at=at, deltas=deltas, multiples={a: m for a, m in self.multiples.items() if a != axis}
        )

    def with_known_bits(self, axes: Iterable[int]) -> Site:
        """With the `multiples` of `axes` shown to LLVM, which then knows a code's place in its byte."""
        at = list(self.at)
        for axis in axes:
            if axis in self.deltas and (multiple := self.multiples.get(axis)):
                at[axis] &= -(multiple & -multiple)
        return self._replace(at=tuple(at))

    def first_lane(self) -> Site:
        """The one element at `at`."""
        return Site(self.at, multiples=self.multiples)

    def live(self, lanes: Sequence[int] | None = None) -> Vec | None:
        """Whether each of `lanes` is live, by default all in order. None if that is certain."""
        if self.count is None:
            return None
        b, dtype = self.count.builder, uint8 if self.width < 256 else int32
        count = b.intrinsic("smin", b.intrinsic("smax", self.count, 0), self.width)
        narrow = b.value(f"trunc {count} to i{dtype.bits}", dtype)
        return b.constants(range(self.width) if lanes is None else lanes, dtype) < narrow


class Lanes(NamedTuple):
    """How vectors of `width` lanes cover a box.

    By default they run along its last axis. With `channels`, that axis has so few elements that
    vectors run along the last two together. `ragged` is false where no partial vector can remain,
    and `aligned` is true where every range starts at a multiple of `width`.
    """

    width: int
    channels: int = 0
    ragged: bool = True
    aligned: bool = False
    overlaps: bool = False  # the last vector may repeat elements, where that is quicker than a partial one
    innermost: int | None = (
        None  # an outer axis to loop over last, so that masks and bounds are set up less often
    )

    @property
    def step(self) -> int:
        """How far one round of vectors advances."""
        return self.width // math.gcd(self.width, self.channels or 1)

    def sites(self, at: Sequence[Scalar], remaining: Vec | None) -> list[Site]:
        """One round of vectors from `at` on, where only `remaining` steps are left if that is given."""
        width, channels, last = self.width, self.channels, len(at) - 1
        if not channels:
            return [
                Site(
                    tuple(at),
                    width,
                    {last: tuple(range(width))},
                    remaining,
                    {last: width} if self.aligned else {},
                )
            ]
        multiples = {last: 0, last - 1: self.step} if self.aligned else {last: 0}
        sites = []
        for first in range(0, self.step * channels, width):
            pixels, within = zip(*[divmod(first + lane, channels) for lane in range(width)])
            count = None if remaining is None else remaining * channels - first
            sites.append(Site(tuple(at), width, {last - 1: pixels, last: within}, count, multiples))
        return sites


@contextlib.contextmanager
def loops(b: Builder, ranges: Sequence[Range]) -> Iterator[list[Vec]]:
    """A nest of loops, the first outermost."""
    with contextlib.ExitStack() as nest:
        yield [nest.enter_context(b.loop(*bounds)) for bounds in ranges]


def rounds(b: Builder, ranges: Sequence[Range], lanes: Lanes, body: Callable[[list[Site]], None]) -> None:
    """Write the loops over a box, with `body` for each round of vectors."""
    axis, step = len(ranges) - 1 - bool(lanes.channels), lanes.step
    start, stop = ranges[axis]
    ragged = lanes.ragged and step > 1
    whole = stop
    if ragged and lanes.overlaps:
        whole = Vectors(b).where(b.constant(stop - start) < step, start, stop)
    elif ragged:
        whole -= (stop - start) % step if step & step - 1 else (stop - start) & step - 1
    rest = [0] * bool(lanes.channels)
    inside = [] if lanes.innermost is None else [lanes.innermost]

    def one_round(outer: list[Vec], i: Scalar, remaining: Vec | None) -> None:
        with loops(b, [ranges[a] for a in inside]) as inner:
            cut = lanes.innermost or 0
            body(lanes.sites([*outer[:cut], *inner, *outer[cut:], i, *rest], remaining))

    with loops(b, [ranges[a] for a in range(axis) if a not in inside]) as outer:
        with b.loop(start, whole, step) as i:
            one_round(outer, b.intrinsic("smin", i, stop - step) if ragged and lanes.overlaps else i, None)
        if ragged:
            remaining = b.constant(stop - whole)
            with b.when(remaining > 0):
                one_round(outer, whole, remaining)


def sweep(b: Builder, ranges: Sequence[Range], lanes: Lanes, body: Callable[[Site], object]) -> None:
    """Write the loops over a box, with `body` for each vector."""

    def each(sites: list[Site]) -> None:
        for site in sites:
            body(site)

    rounds(b, ranges, lanes, each)


def single(i: Scalar) -> Range:
    """The range of one coordinate. LLVM drops a loop over it only if told that it does not overflow."""
    return i, i.builder.value(f"add nsw {i}, 1", i.dtype) if isinstance(i, Vec) else i + 1


def point(ranges: Sequence[Range], axis: int, coordinate: Scalar) -> list[Range]:
    """`ranges` with only one coordinate along `axis`."""
    return [*ranges[:axis], single(coordinate), *ranges[axis + 1 :]]
