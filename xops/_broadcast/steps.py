"""What a fused function did, apart from its sizes, so that its calls on all sizes are one definition.

A stand-in holds a node with no args, whose op is a `Step`. The real graph is built only to make a plan.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xops._ir import graph, sizes, symbols
from xops._ir.graph import Node, Shape
from xops._runtime.cache import BoundedCache

_MOST_TAPES = 16  # for one step's shapes. Beyond them, a new size builds that step's graph.

_steps: BoundedCache[object, Step] = BoundedCache(16384)


class Step:
    """``build(*nodes)`` gives its graph, from the nodes of its `args` or else of the operand in `slot`."""

    is_first_operand = False  # whether the library would give back the very array that is the first arg

    def __init__(self, build: Callable[..., Any], args: Sequence[Step], slot: int | None = None) -> None:
        self.build, self.args, self.slot = build, args, slot
        self._made: list[tuple[Step, Node]] = []  # for each result, its step and an example of it
        self._is_single = True
        self._tapes: list[sizes.Replay] = []
        self._attempts = 0

    def on(self, nodes: Sequence[Node]) -> Any:
        """The node or nodes that this gives for `nodes`. It raises if their sizes do not suit it."""
        numbers = [size for node in nodes for size in node.shape]
        are_plain = not any(map(symbols.is_symbol, numbers))
        for replay in self._tapes if are_plain else ():
            if type(shapes := replay(numbers)) is not int:
                return self.shaped(shapes)
        built = self.build(*nodes)
        results = [built] if isinstance(built, Node) else built
        if not self._made:
            self._is_single = results is not built
            picks = [Step(operator.itemgetter(number), [self]) for number in range(len(results))]
            self._made = list(zip([self] if self._is_single else picks, results))
        elif are_plain and self._attempts < _MOST_TAPES:
            self._record(nodes, numbers)
        return self.shaped([node.shape for node in results])

    def on_broadcast(self, nodes: Sequence[Node], in_place: bool = False) -> Node:
        """`on`, for a step that works element by element."""
        if self._made:
            shape = graph.broadcast_shapes([node.shape for node in nodes])
            if not in_place or shape == nodes[0].shape:
                return self.shaped([shape])
        self._attempts = _MOST_TAPES
        return self.on(nodes)

    def shaped(self, shapes: Sequence[Shape]) -> Any:
        nodes = [type(like)(step, (), shape, like.dtype) for (step, like), shape in zip(self._made, shapes)]  # type: ignore[arg-type]
        return nodes[0] if self._is_single else tuple(nodes)

    def _record(self, nodes: Sequence[Node], numbers: list[int]) -> None:
        self._attempts += 1
        with sizes.Tape(numbers, range(len(numbers))) as tape:
            free = iter(tape.sizes)
            loose = [type(x)(x.op, (), tuple(itertools.islice(free, x.ndim)), x.dtype) for x in nodes]
            try:
                built = self.build(*loose)
            except (TypeError, AttributeError):  # it does something that no tape can hold
                return
            results = [built] if self._is_single else built
            self._tapes.append(tape.replay_for(tuple([node.shape for node in results])))


def step_for(
    kind: object, nodes: Sequence[Node | None], make: Callable[[Step], Callable[..., object]]
) -> Step:
    """The one step of this `kind` on the steps of `nodes`. ``make(step)`` gives what builds its graph."""
    key = (kind, *[node and node.op for node in nodes])
    step = _steps.get(key)
    if step is None:
        given = [node is not None for node in nodes]

        def with_nones(*args: Node) -> object:
            rest = iter(args)
            return build(*[next(rest) if is_given else None for is_given in given])

        step = Step(with_nones, [node.op for node in nodes if node])
        build = make(step)
        _steps.put(key, step)
    return step


def operand(slot: int, kind: object, node: Node, adapt: Callable[[Node], Node]) -> Node:
    """For the operand in `slot`, whose own node is `node` and counts as ``adapt(node)``."""
    key = (slot, kind, node.ndim, node.dtype)
    if (step := _steps.get(key)) is None:
        op, dtype = node.op, node.dtype  # which planning holds against the operand as it then is
        step = _steps.put(key, Step(lambda given: adapt(Node(op, (), given.shape, dtype)), (), slot))
    return step.on_broadcast([node])


class Recorded(tuple[tuple[Step, ...], bool]):
    """The steps that a trace gave, and whether it read any size. Equal traces are equal, and share plans."""

    __slots__ = ()
    name = "broadcast"

    def define(self, *operands: Node | None) -> tuple[Node, ...]:
        built: dict[object, Any] = {}
        for step in graph.in_order(self[0]):
            args = [built[arg] for arg in step.args] if step.slot is None else [operands[step.slot]]
            built[step] = step.build(*args)
        return tuple([built[step] for step in self[0]])

    @property
    def read_sizes(self) -> bool:
        """If so, the function may have used one as a number, and its graph holds for no other."""
        return self[1]
