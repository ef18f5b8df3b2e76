"""`Ranks`: picks from the sorted elements of each window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.graph import Node
from xops._ir.windows import Window
from xops._passes.kinds import array_ranks
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import rules_of
from xops._passes.kinds.windows import Windows


@rules_of(graph.Ranks)
class Ranks(Windows):
    """A chunk reads all of its windows. Along adaptive ones that is the whole axis, and it gives them all."""

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return array_ranks.picked(xp, node, *args)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        given = boxes.merged([known[arg] for arg in node.args], node.args[0].shape)
        found = [
            cuts if w is None else [] if w.adaptive else [-(-cut // w.stride) for cut in cuts]
            for w, cuts in zip(node.op.windows, given)
        ]
        return boxes.merged([found], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        if not node.op.ranking.pad_mode:
            return super().reads(node, _widened(node, box))
        return [tuple(_mirrored(w, along) if w else along for w, along in zip(node.op.windows, box))] * len(
            node.args
        )

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return super().part(node, _widened(node, box), args, read)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False


def _mirrored(w: Window, outputs: range) -> range:
    """The elements that `outputs` read, with those that their padding may repeat."""
    start = outputs.start * w.stride - w.before
    stop = start + (len(outputs) - 1) * w.stride + w.span
    return boxes.common(range(min(start, 2 * w.length - stop - 1), max(stop, 1 - start)), range(w.length))


def _widened(node: Node, box: Box) -> Box:
    whole = boxes.whole(node.shape)
    return tuple(every if w and w.adaptive else part for w, part, every in zip(node.op.windows, box, whole))
