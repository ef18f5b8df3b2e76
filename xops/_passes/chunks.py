"""A graph in pieces, for arrays that are stored in chunks."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Container, Iterator, Sequence

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.graph import Node, Shape
from xops._passes.kinds import kind_of

Piece = tuple[Node, Box]


def reads(node: Node, box: Box) -> list[Box]:
    """What `box` of `node` reads of each of its args."""
    if 0 in node.shape and box == boxes.whole(node.shape) and type(node.op) is not graph.View:
        return [boxes.whole(arg.shape) for arg in node.args]  # so that their checks are still made
    return kind_of(node).reads(node, box)


def restricted(wanted: Sequence[Piece], stored: Container[Node]) -> tuple[list[Node], list[Piece]]:
    """Nodes that compute the `wanted` pieces, and the pieces of `stored` nodes that are their operands."""
    operands: list[Piece] = []
    made: dict[Piece, Node] = {}
    pending = list(wanted)
    while pending:
        node, box = piece = pending[-1]
        if piece in made:
            pending.pop()
        elif node in stored:
            kind = graph.Number if type(node.op) is graph.Number else graph.Input
            made[piece] = Node(kind(len(operands)), (), boxes.shape_of(box), node.dtype)
            operands.append(piece)
        else:
            read = list(zip(node.args, reads(node, box)))
            if type(node.op) is graph.Concat and all(box):  # the other args need not be computed
                read = [(arg, inner) for arg, inner in read if all(inner)]
            if missing := [arg for arg in read if arg not in made]:
                pending += missing
            else:
                made[piece] = kind_of(node).part(
                    node, box, [made[arg] for arg in read], [inner for _, inner in read]
                )
    return [made[piece] for piece in wanted], operands


class Grid:
    """The chunks of an array, each with its index and its box."""

    def __init__(self, cuts: Cuts, shape: Shape) -> None:
        self._cuts = cuts
        self.parts = [
            list(itertools.starmap(range, itertools.pairwise((0, *c, n)))) for c, n in zip(cuts, shape)
        ]

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], Box]]:
        return self._chunks([range(len(parts)) for parts in self.parts])

    def meeting(self, box: Box) -> Iterator[tuple[tuple[int, ...], Box]]:
        """The chunks that hold a part of `box`."""
        return self._chunks(
            [
                range(bisect.bisect_right(cuts, part.start), bisect.bisect_left(cuts, part.stop) + 1)
                for cuts, part in zip(self._cuts, box)
            ]
        )

    def _chunks(self, indices: Sequence[range]) -> Iterator[tuple[tuple[int, ...], Box]]:
        for index in itertools.product(*indices):
            yield index, tuple(parts[i] for parts, i in zip(self.parts, index))
