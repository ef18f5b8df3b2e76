"""What the tasks of a chunked call do. Chunks are arrays of any one library.

A window or a gather that crosses chunks takes two steps. Each chunk of the source is read once, on
its own, for what it adds to the result; then each chunk of the result merges those small parts.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from xops._cast.definitions import Cast
from xops._ir import graph
from xops._ir.boxes import Box, common, shape_of, within
from xops._ir.dtypes import DType
from xops._ir.folds import Folding
from xops._ir.graph import Node, Shape
from xops._passes.chunks import restricted
from xops._runtime import control, threads
from xops._runtime.definitions import FinishedGraph, Op
from xops._runtime.dispatch import run
from xops._runtime.operands import is_plain, library_for
from xops_backends.libraries.dask.declared import Chunk, Declared

Taken = tuple[np.ndarray, Chunk]  # some entries of a gather, and their values


@contextlib.contextmanager
def _as_task(route: Any) -> Iterator[None]:
    """The scheduler runs a task on each CPU, so kernels start no threads of their own."""
    token = threads.alone.set(True)
    try:
        with control.route(route):
            yield
    finally:
        threads.alone.reset(token)


def computed(definition: FinishedGraph, route: str, *operands: Chunk | float) -> tuple[Chunk, ...]:
    if all(map(is_plain, operands)):  # coordinates, say: an unread array gives the call a library
        operands = (*operands, np.empty(()))
    with _as_task(route):
        return run(definition, operands)


class Recipe(NamedTuple):
    """What the tasks of a layer have in common. Each cuts its own part from the graph, when it runs."""

    graph: FinishedGraph  # its results are the `wanted` nodes, and then the stored ones that those read
    wanted: int
    route: str
    plain_cast: Cast | None  # the call, if it is one


def computed_part(
    recipe: Recipe,
    box: Box,
    finish: Callable[[list[Node]], list[Node]],
    pieces: Sequence[tuple[int, Box]],
    *values: Chunk | float,
) -> tuple[Chunk, ...]:
    """What `finish` makes of `box` of the wanted nodes, given the `values` of `pieces` of the stored ones."""
    wanted, stored = recipe.graph.results[: recipe.wanted], recipe.graph.results[recipe.wanted :]
    # A cast fixes the result's dtype, so it can be made anew for any dtype of its chunk.
    if recipe.plain_cast and cast(Chunk, values[0]).dtype.name != stored[0].dtype.name:
        with _as_task(recipe.route):
            return (run(recipe.plain_cast, values),)
    nodes, read = restricted([(node, box) for node in wanted], stored)

    def operand(node: Node, box: Box) -> Chunk | float:
        held, x = next((b, x) for (n, b), x in zip(pieces, values) if stored[n] is node and holds(b, box))
        return x if held == box else cast(Chunk, x)[within(box, held)]

    part = FinishedGraph(recipe.graph.name, finish(nodes))
    return computed(part, recipe.route, *itertools.starmap(operand, read))


def holds(outer: Box, box: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, box))


class Source(NamedTuple):
    """An array that the op `op` reads. With no `dtype`, any will do."""

    op: str
    name: str
    dtype: DType | None
    item: int | None  # its chunks are that item of tuples: picking it here spares a task for each


def assembled(source: Source, box: Box, indices: Box, parts: Sequence[Sequence[range]], *given: Any) -> Chunk:
    """The piece `box` of an array, from its chunks at `indices`, which hold `parts` of each axis."""
    boxes = list(itertools.product(*parts))
    chunks = [
        Declared(source.op, (source.name, *index), shape_of(held), source.dtype).checked(
            chunk if source.item is None else chunk[source.item]
        )
        for index, held, chunk in zip(itertools.product(*indices), boxes, given)
    ]
    if len(chunks) == 1:
        return chunks[0][within(box, boxes[0])]
    piece = np.empty_like(chunks[0], shape=shape_of(box))
    for held, chunk in zip(boxes, chunks):
        shared = tuple(map(common, box, held))
        piece[within(shared, box)] = chunk[within(shared, held)]
    return piece


def merged_folds(folding: Folding, box: Box, boxes: Sequence[Box], *parts: Sequence[Chunk]) -> list[Chunk]:
    """The channels of `box` of a fold, from `parts` that each folded some of the elements of `boxes`."""
    xp = library_for(parts[0][0]).elements(parts[0])
    with xp.quietly():
        totals = [
            np.full_like(x, identity, shape=shape_of(box))
            for x, identity in zip(parts[0], folding.identities(xp))
        ]
        for held, part in zip(boxes, parts):
            shared = tuple(map(common, box, held))
            here, there = within(shared, box), within(shared, held)
            combined = folding.combine(xp, [x[here] for x in totals], [x[there] for x in part])
            for total, values in zip(totals, combined):
                total[here] = values
    return totals


def inside(addressed: Box, *positions: np.ndarray) -> np.ndarray:
    """Which of a gather's `positions`, in row-major order, lie in a chunk that holds `addressed`."""
    tests = [(x >= part.start) & (x < part.stop) for x, part in zip(positions, addressed)]
    return np.flatnonzero(np.logical_and.reduce(tests))


def taken_from(route: str, axis: int, addressed: Box, chunk: Chunk, *positions: np.ndarray) -> Taken | None:
    """The entries of a gather that lie in `chunk`, and their values. Their axes become one."""
    entries = inside(addressed, *positions)
    if not len(entries):
        return None
    local = [x.reshape(-1)[entries] - part.start for x, part in zip(positions, addressed)]
    with _as_task(route):
        return entries, run(_Take.of(axis), (chunk, *local))


class _Take(Op):
    name = "gather"
    axis: int

    def define(self, x: Node, *positions: Node) -> Node:
        return graph.take(x, self.axis, positions)


def merged_takes(shape: Shape, dtype: DType, axis: int, rank: int, *parts: Taken | None) -> Chunk:
    """A chunk of a gather, whose `rank` axes from `axis` on are those of the positions."""
    found = [part for part in parts if part is not None]
    entries = sum(len(part[0]) for part in found)
    result = np.empty_like(
        found[0][1], dtype.numpy, "C", shape=(*shape[:axis], entries, *shape[axis + rank :])
    )
    for places, values in found:
        result[(slice(None),) * axis + (places,)] = values
    return result.reshape(shape)
