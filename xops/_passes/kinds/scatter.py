"""`Scatter`: writes at computed positions. It is a task of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, scatters
from xops._ir.boxes import Box, Cuts
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int64
from xops._ir.element import Unsupported
from xops._ir.emitter import Index
from xops._ir.folds import Gradient
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.scatters import Entries, update_axes
from xops._ir.symbols import surely
from xops._passes.kinds import array_scatters
from xops._passes.kinds.arrays import ArrayNamespace, Shaped, attached
from xops._passes.kinds.base import Backward, Kind, Lowerer, Parts, rules_of, same_op
from xops._passes.scatters import last_entries


@rules_of(graph.Scatter)
class Scatter(Kind):
    def allocates(self, node: Node) -> bool:
        return True

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        x, updates, *positions = args
        if any(surely(size == 0) for size in (*node.shape, *node.args[1].shape)):
            return attached(xp, x, updates)
        return array_scatters.scattered(xp, node, x, updates, positions)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.load(node, index)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:2]

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        (x, updates, *positions), entries, reducer = node.args, Entries(node), node.op.reducer
        read = entries.only_kept(entries.read(gradient, entries.axis))
        if reducer is None:
            zero = scatters.zeros((), gradient.dtype)
            is_last = call("equal", bool_, last_entries(node), convert(entries.numbers, int64))
            yield x, scatters.scatter(node.op._replace(start="copy"), gradient, zero, positions)
            yield updates, where(entries.spread(is_last), read, zero)
        elif reducer.gradient is Gradient.TO_EVERY_ELEMENT:
            yield from ((x, gradient), (updates, read))
        else:
            raise Unsupported(f"there is no kernel for the gradient of a {type(reducer).__name__}")

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        own, updates = known[node.args[0]], known[node.args[1]]
        shared = [() if axis is None else updates[axis] for axis in _shared_axes(node)]
        return boxes.merged([own, shared], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        along = dict(zip(_shared_axes(node), box))
        updates = tuple([along.get(axis, range(size)) for axis, size in enumerate(node.args[1].shape)])
        inner = updates[node.op.axis : node.op.axis + node.args[2].ndim]
        return [box, updates, *[inner] * (len(node.args) - 2)]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        op, shared = node.op._replace(start="copy"), _shared_axes(node)
        for number in range(2, len(args)):
            axis = op.axis + number - 2
            if (along := shared[axis]) is not None:
                args[number] = graph.coordinate(args[number].shape, along - op.axis)
            elif len(box[axis]) < node.shape[axis]:  # the updates of other chunks fall outside
                args[number] = call("subtract", int64, args[number], graph.constant(box[axis].start))
                op = op._replace(drops=True)
        return same_op(node, box, args, op)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False  # a task holds all the updates that may reach its chunk


def _shared_axes(node: Node) -> list[int | None]:
    """Those that have the same size too."""
    sizes = node.args[1].shape
    return [a if a is not None and sizes[a] == n else None for a, n in zip(update_axes(node), node.shape)]
