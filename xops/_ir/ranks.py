"""What is picked from the sorted elements of a window. No fold gives it, since no two parts combine."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from xops._ir import graph
from xops._ir.dtypes import DType, float64, int32, int64
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, NamespaceOf, Own, Value
from xops._ir.symbols import surely
from xops._ir.windows import Window, pooled_shape

Tap = tuple[int, ...]  # its number along each axis that has a window
# The channels. A mode is both of the first two. In a window with no valid element they are any value.
LOWER, UPPER, COUNT = range(3)
NEAR_MODES = ("edge", "reflect", "symmetric")  # whose padding comes from elements near it


class Ranking(NamedTuple):
    """The valid elements on either side of the quantile `q`, or without one the mode, and their number.

    If `may_hold_nan`, a valid NaN makes both NaN. Zeros of either sign are one value.
    """

    q: float | None
    footprint: tuple[Tap, ...] | None = None  # the taps that are read, if not all
    pad_mode: str | None = None  # one of `NEAR_MODES`, which then gives every tap a value
    may_hold_nan: bool = False

    def lacks_taps(self, windows: Sequence[Window | None]) -> bool:
        """Whether some window may have a tap with no value."""
        return not self.pad_mode and not all(window.is_whole for window in windows if window)

    def taps(self, sizes: Sequence[int]) -> Sequence[Tap]:
        return self.footprint or list(itertools.product(*map(range, sizes)))

    def most(self, windows: Sequence[Window | None]) -> int:
        """The taps of one window."""
        return len(self.footprint) if self.footprint else math.prod([w.size for w in windows if w])

    def ranks(self, count: int) -> tuple[int, int]:
        """Where the two are among so many sorted elements."""
        assert self.q is not None
        place = max(count - 1, 0) * self.q
        return math.floor(place), math.ceil(place)

    def ranks_of(self, xp: NamespaceOf[Own], count: Own) -> tuple[Own, Own]:
        """The same as element logic, in int64."""
        assert self.q is not None
        return cast("tuple[Own, Own]", _ranks(cast(Namespace, xp), cast(Value, count), self.q))

    def over_windows(self, x: Node, valid: Node | None, windows: Sequence[Window | None]) -> list[Node]:
        """The channels. Some axis must have a window."""
        shape = pooled_shape(x.shape, windows)
        args = [x] if valid is None else [x, graph.broadcast(valid, x.shape)]
        node = Node(graph.Ranks(self, tuple(windows)), tuple(args), shape, x.dtype)
        dtypes = x.dtype, x.dtype, self.count_dtype(windows)
        return [Node(graph.Folded(channel), (node,), shape, dtype) for channel, dtype in enumerate(dtypes)]

    def count_dtype(self, windows: Sequence[Window | None]) -> DType:
        return int32 if surely(self.most(windows) <= int32.max) else int64


def count_behind(result: Node, given: Sequence[Node]) -> list[Node]:
    """If a ranking of the `given` nodes gave `result`, the count that it takes anyway."""
    earlier = set(graph.in_order(given))
    found = [
        node for node in graph.in_order([result]) if type(node.op) is graph.Ranks and node not in earlier
    ]
    return [Node(graph.Folded(COUNT), (x,), x.shape, x.op.ranking.count_dtype(x.op.windows)) for x in found]


def _ranks(xp: Namespace, count: Value, q: float) -> tuple[Value, Value]:
    last = xp.maximum(xp.astype(count, int64) - 1, xp.constant(0, int64))
    if q == 0.5:
        return last >> 1, last + 1 >> 1
    place = xp.astype(last, float64) * q
    lower = xp.astype(place, int64)
    return lower, lower + xp.astype(xp.astype(lower, float64) < place, int64)
