"""Turns nodes into the instructions that compute one of their elements.

Lowering a node at an index lowers its args at the indices that they are read at. So views and
gathers cost no pass of their own: they end up in the addresses of the loads.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable

from xops._ir.element import Unsupported
from xops._ir.emitter import Buffer, Emitter, Index, loop_index
from xops._ir.graph import Node
from xops._ir.loops import Loops
from xops._ir.program import Instruction
from xops._ir.sizes import key_of
from xops._passes.kinds import Request, Steps, kind_of

# A value is computed anew for each index that it is read at, which in a chain grows exponentially.
_MOST_VALUES = 20_000


Stored = Callable[[Node], Buffer | Node]


class NeedsLoops(Exception):
    """A program is to be lowered again, in each of the `finer` loops."""

    def __init__(self, finer: list[Loops]) -> None:
        self.finer = finer


class Lowering:
    """One program in the making.

    `stored(node)` gives the buffer of an input, or of a node that an earlier task must compute. It may
    give an equal node instead.
    Those `at_hand` are in memory already, and are not computed again.
    `fused` is the fold, if any, whose results this program receives directly.
    """

    loops: Loops | None = None
    most_pieces: float = 1  # into which those may be cut

    def __init__(self, stored: Stored, at_hand: Container[Node], fused: Node | None = None) -> None:
        self.emitter = Emitter()
        self.fused = fused
        self._stored, self._at_hand = stored, at_hand
        self._values: dict[Hashable, int] = {}
        self._lowered: set[Node] = set()

    def load(self, node: Node, index: Index) -> int:
        found = self._stored(node)
        return (
            self.value(found, index)
            if isinstance(found, Node)
            else self.emitter.load(node.dtype, found, index)
        )

    def ask_for(self, finer: list[Loops]) -> None:
        if 0 < len(finer) <= self.most_pieces:
            raise NeedsLoops(finer)

    def folded(self, node: Node, index: Index) -> int | Steps:
        if node.args[0] is self.fused and index == loop_index(range(node.ndim)):
            return self.emitter.emit(Instruction("Folded", node.dtype, (), node.op.channel))
        return self.load(node, index)

    def has_lowered(self, node: Node) -> bool:
        return node in self._lowered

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
        node, index = request
        self._lowered.add(node)
        lowered = self.load(node, index) if node in self._at_hand else kind_of(node).lower(self, node, index)
        if isinstance(lowered, int):
            self._values[key] = lowered
            return lowered
        waiting.append((request, lowered))
        return None
