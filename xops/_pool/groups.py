"""The windows or bags that a reduction runs over."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._cast.plan import convert
from xops._core import graph
from xops._core.dtypes import DType
from xops._core.graph import Node
from xops._pool.folds import Folding, identity


class Groups(NamedTuple):
    fold: Callable[[Folding, Sequence[Node]], list[Node]]
    counts: Sequence[Node]  # factors of the number of elements in each
    most: int  # a bound on that number
    typical: int  # the length of the longest run of additions
    depth: Node  # a bound on the additions that any one element goes through on a CPU
    present: Node | None = None  # which elements take part, if not all
    # Two elements of each group, far apart, where those are cheap to read.
    ends: Callable[[], Sequence[Node]] | None = None

    def of(self, *channels: tuple[str, Node], power: float = 2) -> list[Node]:
        """Fold each node by its kind."""
        kinds, nodes = zip(*channels)
        if self.present is not None:
            nodes = tuple(
                graph.where(self.present, x, graph.constant(identity(kind, x.dtype), x.dtype))
                for kind, x in channels
            )
        return self.fold(Folding(kinds, tuple(x.dtype for x in nodes), power), nodes)

    def size(self, dtype: DType) -> Node:
        factors = [convert(x, dtype) for x in self.counts]
        return functools.reduce(lambda a, b: graph.call("multiply", dtype, a, b), factors)
