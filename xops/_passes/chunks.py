"""A graph in pieces, for arrays that are stored in chunks."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Container, Iterator, Sequence

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.graph import Node, Shape
from xops._passes.kinds import kind_of
from xops._passes.kinds.base import ChunksLikeItsArgs

Piece = tuple[Node, Box]


def reads(node: Node, box: Box) -> list[Box]:
    """What `box` of `node` reads of each of its args."""
    if 0 in node.shape and box == boxes.whole(node.shape) and type(node.op) is not graph.View:
        return [boxes.whole(arg.shape) for arg in node.args]  # so that their checks are still made
    return kind_of(node).reads(node, box)


def _pieces_read(node: Node, box: Box) -> list[Piece]:
    read = list(zip(node.args, reads(node, box)))
    if type(node.op) is graph.Concat and all(box):  # the other args need not be computed
        return [(arg, inner) for arg, inner in read if all(inner)]
    return read


class Sources:
    """Finds the pieces that `restricted` would make operands, with no node made and few looked at."""

    def __init__(self, nodes: Sequence[Node], stored: Container[Node]) -> None:
        self._stored = stored
        self.nodes: list[Node] = []  # the stored ones that may be read
        # For each node, those that it reads in place, and that are stored or read a stored one elsewhere.
        self._stops: dict[Node, list[Node]] = {}
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) in self._stops:
                continue
            if node in stored:
                self.nodes.append(node)
                self._stops[node] = [node]
            elif missing := [arg for arg in node.args if arg not in self._stops]:
                pending += [node, *missing]
            else:
                stops = list(dict.fromkeys(stop for arg in node.args for stop in self._stops[arg]))
                in_place = type(kind_of(node)).reads is ChunksLikeItsArgs.reads
                self._stops[node] = stops if in_place or not stops else [node]

    def of(self, wanted: Sequence[Piece]) -> list[Piece]:
        pending, seen = list(wanted), dict[Piece, None]()
        while pending:
            node, box = pending.pop()
            for stop in self._stops[node]:
                if (piece := (stop, box if stop.shape else ())) not in seen:
                    seen[piece] = None
                    if stop not in self._stored:
                        pending += _pieces_read(*piece)
        return [piece for piece in seen if piece[0] in self._stored]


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
            read = _pieces_read(node, box)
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
        return zip(itertools.product(*map(range, self.counts)), itertools.product(*self.parts))

    @property
    def counts(self) -> Shape:
        return tuple(map(len, self.parts))

    def box(self, index: Sequence[int]) -> Box:
        return tuple([parts[i] for parts, i in zip(self.parts, index)])

    def indices_meeting(self, box: Box) -> Box:
        """Along each axis, those of the chunks that hold a part of `box`."""
        return tuple(
            [
                range(bisect.bisect_right(cuts, part.start), bisect.bisect_left(cuts, part.stop) + 1)
                for cuts, part in zip(self._cuts, box)
            ]
        )

    def meeting(self, box: Box) -> Iterator[Box]:
        return map(self.box, itertools.product(*self.indices_meeting(box)))
