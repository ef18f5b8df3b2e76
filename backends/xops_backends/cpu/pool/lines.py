"""The methods that fold the line from scratch with its padding written out, so that no tap needs a check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar
from xops_backends.codegen.sites import Lanes, Range, Site, loops
from xops_backends.cpu.pool.method import Method, overlaps_much
from xops_backends.cpu.pool.scratch import Scratch
from xops_backends.cpu.pool.shuffles import shuffled_windows
from xops_backends.cpu.pool.tile import Pass, Tile

# Padding takes scratch, so it may be only this many times the data's length, and this many elements more.
_MOST_PADDING_RATIO, _FREE_PADDING = 2, 64
MOST_TAPS = 16  # each is more code
# On a line of this many vectors, runs repay their extra loops, and so take over at fewer taps.
_LONG_LINE_VECTORS, _MOST_TAPS_ON_LONG_LINE = 8, 8
_MOST_STRIDE = 8  # `Memory` moves lanes one by one if they are further apart
_LONGEST_PIECED = 16 << 10  # taps; the runs of a longer window outgrow the cache
_GROWTH = 4  # a run of one level is this many of the level below


@dataclass(frozen=True)
class FromPaddedLine(Method):
    """It reads a stash whose padding holds the fold's identity, so it cannot be the first pass."""

    unrolls = True

    def overreach(self, window: Window, lanes: Lanes) -> int:
        return lanes.width * (window.stride + 1)  # one round of the line's taps


def _can_pad(window: Window) -> bool:
    most = _MOST_PADDING_RATIO * window.length + _FREE_PADDING
    return not window.adaptive and window.before + window.overhang <= most


@dataclass(frozen=True)
class Line(FromPaddedLine):
    """A short window, tap by tap."""

    shuffles: bool  # its taps come from one read

    @staticmethod
    def choose(axis: int, window: Window, lanes: Lanes) -> Line | None:
        overlaps = overlaps_much(window)
        suits = window.stride <= _MOST_STRIDE and window.outputs > 1 if lanes.channels else overlaps
        if not suits or window.size > MOST_TAPS or not _can_pad(window):
            return None
        is_many = overlaps and window.size > _MOST_TAPS_ON_LONG_LINE
        if is_many and window.outputs >= _LONG_LINE_VECTORS * lanes.width:
            return None
        shuffles = lanes.channels > 0 and window.span <= lanes.step + window.stride
        return Line((axis,), window.is_whole, shuffles)

    def write(self, tile: Tile, step: Pass) -> None:
        def shuffled(site: Site) -> None:
            step.keep(site, shuffled_windows(tile, site, step.read, padded=True))

        assert step.source is not None
        if self.shuffles:
            step.sweep(step.ranges, shuffled)
        else:
            taps = range(tile.unrolled(tile.line).size)
            _fold_pieces(step, step.ranges, [_Piece(step.source, tap) for tap in taps])


@dataclass(frozen=True)
class Pieced(FromPaddedLine):
    """Long windows that overlap. Every run of 4, 16, ... taps is folded once, and a window is a few runs."""

    levels: int  # the longest runs have ``_GROWTH**levels`` taps

    @staticmethod
    def choose(axis: int, window: Window) -> Pieced | None:
        if not (overlaps_much(window) and window.size <= _LONGEST_PIECED and _can_pad(window)):
            return None
        levels = (window.size.bit_length() - 1) // (_GROWTH.bit_length() - 1)
        return Pieced((axis,), window.is_whole, levels)

    def write(self, tile: Tile, step: Pass) -> None:
        source, line, window = step.source, tile.line, tile.unrolled(tile.line)
        assert source is not None
        strides, run_starts = source.strides, [tile.k.size(start) for start in source.run_starts]
        with loops(tile.b, step.ranges[:line]) as outer:
            skipped = sum([(i - first) * stride for i, first, stride in zip(outer, source.origin, strides)])
            starts = [source.start + skipped, *run_starts]  # of this line's runs at each level
            first, stop = step.ranges[line]
            reach = (stop - 1 - first) * window.stride + window.span
            for level in range(self.levels):
                gap = _GROWTH**level * window.dilation
                reach -= (_GROWTH - 1) * gap
                _lengthen(tile, starts[level], starts[level + 1], gap * strides[line], reach * strides[line])
            pieces = self._pieces(tile, starts, strides, [*outer, *source.origin[line:]])
            _fold_pieces(step, step.box(outer), pieces)

    def _pieces(
        self,
        tile: Tile,
        starts: Sequence[Scalar],
        strides: Sequence[Scalar],
        origin: Sequence[Scalar],
    ) -> list[_Piece]:
        """Runs that cover a window, the longest first."""
        pieces, covered, size = [], 0, tile.unrolled(tile.line).size
        for level in reversed(range(self.levels + 1)):
            runs, taps = Scratch(tile.arrays, starts[level], strides, origin), _GROWTH**level
            while covered + taps <= size:
                pieces.append(_Piece(runs, covered))
                covered += taps
            if tile.pool.folding.is_idempotent and covered < size:  # then pieces may overlap
                return [*pieces, _Piece(runs, size - taps)]
        return pieces


class _Piece(NamedTuple):
    """The part of a window from `tap` on that one element of `runs` holds."""

    runs: Scratch
    tap: int


def _fold_pieces(step: Pass, ranges: Sequence[Range], pieces: Sequence[_Piece]) -> None:
    line = step.tile.line
    window = step.tile.unrolled(line)

    def body(site: Site) -> None:
        first = window.start(site.at[line])
        parts = [
            piece.runs.read(site.moved(line, first + piece.tap * window.dilation, window.stride))
            for piece in pieces
        ]
        step.keep(site, step.tile.fold(parts))

    step.sweep(ranges, body)


def _lengthen(tile: Tile, source: Scalar, target: Scalar, gap: Scalar, size: Scalar) -> None:
    """Fold runs that lie `gap` apart into those of the next level, over a whole line at once."""
    short, long = Scratch(tile.arrays, source), Scratch(tile.arrays, target)

    def body(site: Site) -> None:
        long.write(site, tile.fold(short.read(site.moved(0, site.at[0] + gap * n)) for n in range(_GROWTH)))

    tile.sweep_scratch(size, body)
