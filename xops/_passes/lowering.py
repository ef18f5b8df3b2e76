"""Turns nodes into the instructions that compute one of their elements.

Lowering a node at an index lowers its args at the indices that they are read at. So views and
gathers cost no pass of their own: they end up in the addresses of the loads.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from xops._ir.element import Unsupported
from xops._ir.emitter import Buffer, Emitter, Index
from xops._ir.graph import Node
from xops._ir.sizes import key_of
from xops._passes.kinds import Request, Steps, kind_of

# A value is computed anew for each index that it is read at, which in a chain grows exponentially.
_MOST_VALUES = 20_000


class Lowering:
    """One program in the making.

    `stored(node)` gives the buffer of an input, or of a node that an earlier task must compute.
    `fused` is the fold, if any, whose results this program receives directly.
    """

    def __init__(self, stored: Callable[[Node], Buffer], fused: Node | None = None) -> None:
        self.emitter = Emitter()
        self.fused = fused
        self._stored = stored
        self._values: dict[Hashable, int] = {}

    def load(self, node: Node, index: Index) -> int:
        return self.emitter.load(node.dtype, self._stored(node), index)

    def value(self, node: Node, index: Index) -> int:
        """The instruction that gives `node` at `index`."""
        # A stack of generators stands in for recursion, which a long chain of operations would exhaust.
        waiting: list[tuple[Request, Steps]] = []
        answer = self._begin((node, index), waiting)
        while waiting:
            request, steps = waiting[-1]
            try:
                needed = next(steps) if answer is None else steps.send(answer)
            except StopIteration as finished:
                answer = self._values[key_of(request)] = finished.value
                waiting.pop()
            else:
                answer = self._begin(needed, waiting)
        assert answer is not None
        return answer

    def _begin(self, request: Request, waiting: list[tuple[Request, Steps]]) -> int | None:
        """The instruction for `request`, or None if it needs others first and now waits for them."""
        if (known := self._values.get(key := key_of(request))) is not None:
            return known
        if len(self._values) + len(self.emitter) > _MOST_VALUES:
            raise Unsupported("slices or gathers of computed values would repeat too much work")
        lowered = kind_of(request[0]).lower(self, *request)
        if isinstance(lowered, int):
            self._values[key] = lowered
            return lowered
        waiting.append((request, lowered))
        return None
