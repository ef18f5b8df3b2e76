"""Arrays that a fused function captured, and might change before the kernel reads them.

Each must count with the values that it had when the function used it. The cheapest way to that is:

1. a copy, if it is small;
2. a refusal if it has changed by the end, where its library can tell;
3. else a copy or an early run of the operation that reads it, whichever stores less. So the rows that
   are gathered from a large table are stored, and never the table.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from xops._core import dtypes
from xops._core.graph import Node
from xops._core.operands import library_for
from xops_backends.libraries import Library

SMALL_BYTES = 64 << 10  # copying this much takes about as long as a tiny call


def _nbytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize


class Captured:
    def __init__(self) -> None:
        self._trusted: set[int] = set()
        self._watched: list[tuple[Library, Any, Hashable]] = []
        self._exposed: list[tuple[Library, int, int]] = []  # slot and size, for the operation under way

    def trust(self, arrays: Iterable[Any]) -> None:
        """Take `arrays`, which outlive the trace, to stay as they are."""
        self._trusted.update(map(id, arrays))

    def is_exposed(self, x: Any) -> bool:
        """Whether it would take a large copy to keep the values of `x`."""
        is_large = math.prod(x.shape) * dtypes.resolve(x.dtype).itemsize >= SMALL_BYTES
        return is_large and id(x) not in self._trusted and library_for(x).stamp(x) is None

    def kept(self, library: Library, x: Any, node: Node, slot: int) -> Any:
        """What the call's operand `slot` must be, where the function has just used `x`."""
        if id(x) in self._trusted:
            return x
        nbytes = _nbytes(node)
        if nbytes <= SMALL_BYTES and library.copies_at_once(x):
            return library.copy(x)
        if (stamp := library.stamp(x)) is None:
            self._exposed.append((library, slot, nbytes))
        else:
            self._watched.append((library, x, stamp))
        return x

    def must_be_read_now(self, results: Sequence[Node], operands: list[Any]) -> bool:
        """Whether the operation that gave `results` has to run now. If not, its `operands` are now safe."""
        if not self._exposed:
            return False
        exposed, self._exposed = self._exposed, []
        if sum(nbytes for *_, nbytes in exposed) >= max(sum(map(_nbytes, results)), SMALL_BYTES):
            return True
        for library, slot, _ in exposed:
            operands[slot] = library.copy(operands[slot])
        return False

    def has_changed(self) -> bool:
        return any(library.stamp(x) != stamp for library, x, stamp in self._watched)
