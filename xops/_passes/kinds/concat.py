"""`Concat`: a join. A map cuts its loops where the args meet, and any other task reads it from memory."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, movement
from xops._ir.boxes import Box, Cuts
from xops._ir.emitter import Coordinate, Index
from xops._ir.graph import Node
from xops._ir.loops import FEW_CHANNELS, Loops
from xops._ir.sizes import is_short
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, Kind, Lowerer, Parts, Steps, rules_of, same_op
from xops._passes.kinds.view import first_past


@rules_of(graph.Concat)
class Concat(Kind):
    def allocates(self, node: Node) -> bool:
        return True

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.concat(list(args), axis=node.op.axis)

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        axis, loops = node.op.axis, program.loops
        at = index[axis]
        if not at.is_linear or (at.terms and loops is None) or (at.skips and _is_checked(node)):
            return program.load(node, index)
        low, high = loops.reach(at.terms, at.start) if loops else (at.start, at.start)
        for arg, (start, stop) in zip(node.args, _spans(node)):
            if low < stop:
                if high < stop:
                    return (yield arg, (*index[:axis], at.scaled(1, -start), *index[axis + 1 :]))
                break
        assert loops
        program.ask_for(_pieces(loops, at, [start for start, _ in _spans(node)[1:]]))
        return program.load(node, index)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        for arg, (start, _) in zip(node.args, _spans(node)):
            if arg in backward.active:
                yield arg, movement.sliced(gradient, node.op.axis, start, arg.shape[node.op.axis])

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        axis, moved = node.op.axis, []
        for arg, (start, _) in zip(node.args, _spans(node)):
            cuts = known[arg]
            moved.append([*cuts[:axis], [start + cut for cut in (0, *cuts[axis])], *cuts[axis + 1 :]])
        return boxes.merged(moved, node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        axis, read = node.op.axis, []
        for start, stop in _spans(node):
            along = boxes.common(range(box[axis].start - start, box[axis].stop - start), range(stop - start))
            read.append((*box[:axis], along or range(0), *box[axis + 1 :]))
        return read

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return args[0] if len(args) == 1 else same_op(node, box, args)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False


def _spans(node: Node) -> list[tuple[int, int]]:
    """Where each arg starts and stops."""
    return list(
        itertools.pairwise(itertools.accumulate([x.shape[node.op.axis] for x in node.args], initial=0))
    )


def _is_checked(node: Node) -> bool:
    """Whether leaving an arg unread could miss an error."""
    return any(type(other.op) is graph.Require for other in graph.in_order([node]))


def _pieces(loops: Loops, at: Coordinate, edges: Sequence[int]) -> list[Loops]:
    """`loops`, with the one that moves `at` furthest cut wherever that crosses one of the `edges`."""
    moving = [(number, step) for number, step in at.terms if loops.sizes[number] > 1]
    number, step = max(moving, key=lambda term: abs(term[1]))
    size, others = loops.sizes[number], [term for term in moving if term[0] != number]
    if number == len(loops.sizes) - 1 and number and is_short(size, FEW_CHANNELS):
        return loops.unrolled(number)
    places: list[int] = []
    for edge in edges:
        for start in loops.reach(others, at.start):
            place = first_past(edge - start, step)
            if 0 < place < size and place not in places:
                places.append(place)
    return loops.cut(number, sorted(places)) if places else []
