"""What a fused function did, apart from its sizes, so that its calls on all sizes are one definition.

A stand-in holds a `Step` and a shape. The real graph is built only to make a plan.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xops import _forks
from xops._ir import graph
from xops._ir.dtypes import DType
from xops._ir.graph import Node, Shape
from xops._runtime.tapes import ForAnyShapes


class Step:
    """``build(*nodes)`` gives its graph, from the nodes of its `args` or else of the operand in `slot`.

    `built` is an example of that graph.
    """

    # Of its result, unless it has several `parts`.
    dtype: DType
    kind: type[Node]
    is_first_operand = False  # whether the library would give back the very array that is the first arg
    operation: object = None  # steps with equal ones give the same, given the same args

    def __init__(
        self, build: Callable[..., Any], args: Sequence[Step], built: Any, slot: int | None = None
    ) -> None:
        self.build, self.args, self.slot = build, args, slot
        self.parts: list[Step] = []
        if isinstance(built, Node):
            self.dtype, self.kind = built.dtype, type(built)
        else:
            self.parts = [Step(operator.itemgetter(n), [self], node) for n, node in enumerate(built)]

    @_forks.cached_property
    def shapes(self) -> ForAnyShapes[tuple[Shape, ...]]:
        """Those of its results, given those of its args. It raises if their sizes do not suit it."""
        return ForAnyShapes(functools.partial(_shapes_given, self.build, self.args))

    def node(self, shape: Shape) -> Node:
        """A node with no args that stands for its result."""
        return self.kind(self, (), shape, self.dtype)  # type: ignore[arg-type]


def _shapes_given(
    build: Callable[..., Any], args: Sequence[Step], shapes: Sequence[Shape]
) -> tuple[Shape, ...]:
    return _shapes_of(build(*map(Step.node, args, shapes)))


def _shapes_of(built: Node | Sequence[Node]) -> tuple[Shape, ...]:
    return (built.shape,) if isinstance(built, Node) else tuple([node.shape for node in built])


def step_of(build: Callable[..., Any], args: Sequence[Step | None], shapes: tuple[Shape, ...]) -> Step:
    """A new step. `build` gets None where `args` has it, and `shapes` are those of the others."""
    present, given = [step for step in args if step], [step is not None for step in args]

    def with_nones(*nodes: Node) -> object:
        rest = iter(nodes)
        return build(*[next(rest) if is_given else None for is_given in given])

    built: Any = with_nones(*map(Step.node, present, shapes))
    step = Step(with_nones, present, built)
    step.shapes.learn(shapes, _shapes_of(built))
    return step


def operand(slot: int, node: Node, adapt: Callable[[Node], Node]) -> Step:
    """For the operand in `slot`, whose own node is `node` and counts as ``adapt(node)``."""
    op, dtype = node.op, node.dtype  # which planning holds against the operand as it then is
    return Step(lambda given: adapt(Node(op, (), given.shape, dtype)), (), adapt(node), slot)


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
