"""What every method of folding an axis provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xops._ir.windows import Window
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

    @abstractmethod
    def write(self, tile: Tile, step: Pass) -> None: ...

    def group(self, axis: int, window: Window | None) -> int:
        """How many outputs along `axis` it computes together. A tile holds whole groups."""
        return 1


def overlaps_much(window: Window) -> bool:
    return (
        not (window.adaptive or window.is_global)
        and window.size >= _LEAST_OVERLAP * window.stride
        and window.outputs >= _LEAST_OVERLAP
    )
