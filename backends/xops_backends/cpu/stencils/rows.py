"""How vectors walk along a row of the input or the result, which is one run only in scratch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from xops_backends.codegen.builder import Builder, Scalar
from xops_backends.codegen.sites import Lanes, Range, Site, sweep


class Walk(NamedTuple):
    """The `lanes` run along a "line" with no channels, a "flat" row, a few whole "pixels", or "channels"."""

    lanes: Literal["line", "flat", "pixels", "channels"]
    width: int
    stride: int  # between the pixels
    channels: int = 0  # for "pixels"

    @property
    def is_one_run(self) -> bool:
        return self.lanes in ("line", "flat")

    def placed(self, run: Site, outer: Sequence[Scalar], first: Scalar) -> Site:
        """For a row that `is_one_run` and starts at pixel `first`, the lanes of the 1-D site `run`."""
        (i,), line = run.at, len(outer)
        if self.lanes == "flat":
            return Site((*outer, first, i), run.width, {line + 1: run.deltas[0]}, run.count)
        return Site((*outer, first + i * self.stride, 0), run.width, {line: self._spaced(run)}, run.count)

    def sweep(
        self,
        b: Builder,
        outer: Sequence[Scalar],
        first: Scalar,
        pixels: Scalar,
        channels: Range,
        body: Callable[[Site, Scalar], None],
    ) -> None:
        """`body` gets each site in order, and the number of its first element within the row."""
        line, (start, stop) = len(outer), channels
        size = self.channels or stop - start

        def of_run(site: Site) -> None:
            body(self.placed(site, outer, first), site.at[0])

        def of_box(site: Site) -> None:
            (i, channel), deltas = site.at, {line + 1: site.deltas[1]}
            number = i * size + channel + site.deltas[1][0]
            if self.channels:
                deltas[line], number = self._spaced(site), number + site.deltas[0][0] * size
            at = (*outer, first + i * self.stride, 0 if self.channels else start + channel)
            body(Site(at, site.width, deltas, site.count), number)

        if self.is_one_run:
            sweep(b, [(0, pixels * size)], Lanes(self.width), of_run)
        else:
            sweep(b, [(0, pixels), (0, size)], Lanes(self.width, self.channels), of_box)

    def _spaced(self, site: Site) -> tuple[int, ...]:
        return tuple([delta * self.stride for delta in site.deltas[0]])
