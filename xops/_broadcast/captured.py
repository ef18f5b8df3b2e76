"""Arrays that a fused function captured, and might change before the kernel reads them.

Each must count with the values that it had when the function used it. The cheapest way to that is:

1. a copy, if it is small;
2. a refusal if it has changed by the end, where its library can tell;
3. else a copy or an early run of the operation that reads it, whichever stores less. So the rows that
   are gathered from a large table are stored, and never the table.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from xops._runtime.library import Library
from xops._runtime.typing import HasDType

SMALL_BYTES = 64 << 10  # copying this much takes about as long as a tiny call


class Captured:
    """Those of a call's captured arrays that were not copied at once."""

    def __init__(self) -> None:
        self._watched: list[tuple[Library, HasDType, Hashable]] = []
        self._exposed: list[tuple[Library, int, int]] = []  # slot and size, for the operation under way

    def add(self, library: Library, x: HasDType, nbytes: int, slot: int) -> None:
        if (stamp := library.stamp(x)) is None:
            self._exposed.append((library, slot, nbytes))
        else:
            self._watched.append((library, x, stamp))

    def must_be_read_now(self, result_bytes: int, operands: list[Any]) -> bool:
        """Whether the operation under way has to run now. If not, its `operands` are now safe."""
        if not self._exposed:
            return False
        exposed, self._exposed = self._exposed, []
        if sum(nbytes for *_, nbytes in exposed) >= max(result_bytes, SMALL_BYTES):
            return True
        for library, slot, _ in exposed:
            operands[slot] = library.copy(operands[slot])
        return False

    def has_changed(self) -> bool:
        return any(library.stamp(x) != stamp for library, x, stamp in self._watched)
