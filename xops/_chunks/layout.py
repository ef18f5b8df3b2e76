"""How each node of a graph is cut into chunks, given the cuts of its operands."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xops._chunks.boxes import Box, common, followed_axis, readers
from xops._core import graph
from xops._core.graph import Node, Shape
from xops._pool.window import Window

# For each axis, the sorted positions inside it at which a chunk starts.
Cuts = tuple[tuple[int, ...], ...]


def cuts_of(node: Node, known: Mapping[Node, Cuts]) -> Cuts:
    """The cuts of `node` that follow those of its args."""
    args = [known[arg] for arg in node.args]
    found: Sequence[Iterable[int]]
    match node.op:
        case graph.View(coordinates):
            moved = {
                axis: [_first_past(cut * repeat - start, step) for cut in cuts]
                for (axis, step, start, repeat), cuts in zip(coordinates, args[0])
                if axis is not None
            }
            found = [moved.get(axis, ()) for axis in range(node.ndim)]
        case graph.Take(axis):
            inner = [list(cuts) for cuts in merged(args[1:], node.args[1].shape)]
            for position, cuts in zip(node.args[1:], args[0][axis:]):
                if (along := followed_axis(position)) is not None:
                    inner[along] += cuts
            found = [*args[0][:axis], *inner, *args[0][axis + len(args) - 1 :]]
        case graph.Windows(_, windows):
            found = [  # a window belongs to the chunk in which it starts
                [readers(w, range(cut - 1, cut)).stop for cut in cuts] if w else cuts
                for w, cuts in zip(windows, window_cuts(node, known))
            ]
        case graph.Bags(folding, axis, ragged):
            entries = merged(args[: len(folding.kinds)], node.args[0].shape)
            found = [
                *entries[:axis],
                *(merged(args[-2:], node.args[-1].shape) if ragged else ()),
                *entries[axis + 1 :],
            ]
        case graph.Scatter(axis):
            values = merged(args, node.args[0].shape)
            found = [*values[:axis], (), *values[len(values) - (node.ndim - axis - 1) :]]
        case _:
            return merged(args, node.shape)
    return merged([found], node.shape)


def _first_past(distance: int, step: int) -> int:
    """The first i for which ``i * step`` is on the other side of a cut just below `distance`."""
    return -(-distance // step) if step > 0 else distance // step + 1


def merged(all_cuts: Iterable[Sequence[Iterable[int]]], shape: Shape) -> Cuts:
    """Every cut inside `shape` that any of `all_cuts` has. Those of a 0-d array are none."""
    given = [cuts for cuts in all_cuts if cuts]
    return tuple(
        tuple(sorted({cut for cuts in given for cut in cuts[axis] if 0 < cut < size}))
        for axis, size in enumerate(shape)
    )


def window_cuts(fold: Node, known: Mapping[Node, Cuts]) -> Cuts:
    """The cuts of what a `Windows` reads. No chunk is so short that a window's taps could step over it."""
    cuts = merged([known[arg] for arg in fold.args], fold.args[0].shape)
    return tuple(_spaced(axis, window) if window else axis for axis, window in zip(cuts, fold.op.windows))


def _spaced(cuts: Sequence[int], window: Window) -> tuple[int, ...]:
    kept = [0]
    for cut in cuts:
        if kept[-1] + window.dilation <= cut <= window.length - window.dilation:
            kept.append(cut)
    return tuple(kept[1:])


def crosses_chunks(node: Node, known: Mapping[Node, Cuts]) -> bool:
    """Whether one chunk of a `Windows` or a `Take` may need several chunks of what it reads."""
    if type(node.op) is graph.Windows:
        return any(
            w.adaptive or common(readers(w, range(cut - 1, cut)), readers(w, range(cut, cut + 1)))
            for w, cuts in zip(node.op.windows, window_cuts(node, known))
            if w
            for cut in cuts
        )
    if type(node.op) is graph.Take:
        source = known[node.args[0]][node.op.axis :]
        return any(cuts and followed_axis(position) is None for position, cuts in zip(node.args[1:], source))
    return False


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
