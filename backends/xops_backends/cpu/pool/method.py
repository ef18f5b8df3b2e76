"""What every method of folding an axis provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xops._ir.windows import Window
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.sites import Lanes, Range
from xops_backends.cpu.pool.tile import Pass, Tile

# Keeping partial folds pays once each element is in this many windows, and there are this many of them.
_LEAST_OVERLAP = 4


@dataclass(frozen=True)
class Method(ABC):
    """How one pass folds `axes`. Its fields shape the code, so they are part of the kernel's key.

    It is no named tuple, since those of two classes are equal whenever their fields are.
    """

    axes: tuple[int, ...]
    whole: bool  # no window is cut short

    unrolls: ClassVar[bool] = False  # the window's size and stride are compiled in
    reads_own_results: ClassVar[bool] = False  # so it writes to scratch, and cannot be the last pass
    has_workspace: ClassVar[bool] = False  # at the start of scratch; only the line's method may

    @abstractmethod
    def write(self, tile: Tile, step: Pass) -> None: ...

    def group(self, axis: int, window: Window | None) -> int:
        """How many outputs along `axis` it computes together. A tile holds whole groups."""
        return 1

    def overreach(self, window: Window, lanes: Lanes) -> int:
        """How many pixels past a stash its vectors may read, having started within it."""
        return 2 * lanes.width

    def workspace(self, window: Window, lanes: Lanes) -> int:
        """Its size, in elements."""
        return 0


@dataclass(frozen=True)
class Sliding(Method):
    """Long windows that overlap, at a cost that does not depend on their length (van Herk, Gil and Werman).

    The windows of a group all reach one place, the pivot. Each is a suffix of the taps before it, and a
    prefix of those from it on. Nothing is subtracted, so a NaN or a huge value stays in its own windows.

    A group is about as long as a window. Where that would outgrow the cache, it is a `block` of outputs,
    and what its windows have in common comes from the folds of blocks that an earlier kernel made.
    """

    block: int  # 0 if there are none

    def split(self, tile: Tile, start: Vec, stop: Vec) -> tuple[Range, Range, Range]:
        """A range of elements as those before its whole blocks, the blocks, and the elements after them."""
        xp, window = tile.xp, tile.windows[self.axes[0]]
        size = self.block * window.stride
        shift = (window.before % size + size) % size  # blocks start where groups do
        first, last = (start + shift + (size - 1)) // size, (stop + shift) // size
        low = xp.minimum(first * size - shift, stop)
        return (start, low), (first, last), (xp.maximum(last * size - shift, low), stop)


def overlaps_much(window: Window) -> bool:
    return (
        not (window.adaptive or window.is_global)
        and window.size >= _LEAST_OVERLAP * window.stride
        and window.outputs >= _LEAST_OVERLAP
    )
