"""Builds the Dask tasks of a call. Elementwise work joins the task before or after it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from xops._cast.definitions import Cast
from xops._ir import boxes, graph, shortcuts
from xops._ir.boxes import Box, Cuts
from xops._ir.graph import Node, Shape
from xops._passes.chunks import Grid, Piece, reads, restricted
from xops._passes.kinds import kind_of
from xops._passes.kinds.windows import cuts_of_elements
from xops._runtime.definitions import FinishedGraph
from xops_backends.libraries.dask import work
from xops_backends.libraries.dask.declared import Declared, Key
from xops_backends.libraries.dask.partial import partial_fold

_MOST_PARTS = 8  # that one task merges, so that a long window never holds all its parts in memory

Stored: TypeAlias = "da.Array | np.ndarray | float"  # the value of a node that tasks read rather than compute


class TaskBuilder:
    def __init__(
        self, op: str, route: str, operands: Sequence[da.Array | float | None], cast: Cast | None
    ) -> None:
        """`cast` is the call, if that is a plain cast."""
        self._op, self._route, self._operands, self._cast = op, route, operands, cast
        self._cuts: dict[Node, Cuts] = {}
        self._stored: dict[Node, Stored] = {}
        self._grids: dict[Node, Grid] = {}
        # By name, the arrays whose chunks are one item of the tuples that another's tasks give.
        self._zipped: dict[str, tuple[da.Array, int]] = {}
        self._meta = next(x for x in operands if isinstance(x, da.Array))._meta

    def _crosses_chunks(self, nodes: Sequence[Node]) -> bool:
        cuts: dict[Node, Cuts] = {}
        for node in nodes:
            x = self._operands[node.op.slot] if type(node.op) is graph.Input else None
            cuts[node] = _cuts(x.chunks) if isinstance(x, da.Array) else kind_of(node).cuts(node, cuts)
        return any(kind_of(node).crosses_chunks(node, cuts) for node in nodes)

    def arrays(self, results: Sequence[Node]) -> list[da.Array]:
        if self._crosses_chunks(graph.in_order(results)):  # only a task that has all of a sum can do it again
            results = shortcuts.resolved(results, shortcuts.unchecked)
        nodes = graph.in_order(results)
        token = tokenize(FinishedGraph(self._op, results), self._route, self._cast, *self._operands)
        self._names = (f"xops-{self._op}-{number}-{token}" for number in itertools.count())
        is_empty = any(0 in node.shape for node in nodes)  # then one task, which still makes every check
        for node in nodes:
            if type(node.op) in (graph.Input, graph.Number):
                self._store(node, self._operands[node.op.slot], uncut=is_empty)
            elif node not in self._stored:
                self._cuts[node] = kind_of(node).cuts(node, self._cuts)
                if kind_of(node).crosses_chunks(node, self._cuts):
                    self._fold(node, nodes) if type(node.op) is graph.Windows else self._take(node)
        # Results of one shape share their tasks, and so the work that they have in common.
        arrays: dict[Node, da.Array] = {}
        for shape in dict.fromkeys(node.shape for node in results):
            group = list(dict.fromkeys(node for node in results if node.shape == shape))
            arrays.update(zip(group, self._computed(group)))
        return [arrays[node].copy() for node in results]

    def _store(self, node: Node, x: Stored, uncut: bool = False) -> None:
        cuts: Cuts = ((),) * node.ndim
        if isinstance(x, da.Array):
            sizes = tuple(
                (n,) if uncut else tuple(filter(None, axis)) or (0,) for n, axis in zip(x.shape, x.chunks)
            )
            x = x if sizes == x.chunks else self._checked(node, x).rechunk(sizes)
            cuts = _cuts(sizes)
        self._stored[node], self._cuts[node], self._grids[node] = x, cuts, Grid(cuts, node.shape)

    def _declared(self, node: Node, key: Key, shape: Shape) -> Declared:
        return Declared(self._op, key, shape, None if self._cast else node.dtype)

    def _checked(self, node: Node, x: da.Array) -> da.Array:
        """`x` with its chunks checked, for Dask's own functions, which would crop them."""
        name, tasks = next(self._names), {}
        for index in np.ndindex(x.numblocks):
            shape = tuple(sizes[i] for sizes, i in zip(x.chunks, index))
            declared = self._declared(node, (x.name, *index), shape)
            tasks[name, *index] = Task((name, *index), Declared.checked, declared, TaskRef(declared.key))
        return da.Array(HighLevelGraph.from_collections(name, tasks, [x]), name, x.chunks, meta=x._meta)

    def _computed(self, nodes: Sequence[Node]) -> list[da.Array]:
        """Dask arrays for `nodes`, which have one shape."""
        if len(nodes) == 1 and nodes[0].args and nodes[0] in self._stored:
            return [self._stored[nodes[0]]]
        grid = Grid(boxes.merged([self._cuts[node] for node in nodes], nodes[0].shape), nodes[0].shape)
        name = next(self._names)
        tasks = [self._task((name, *index), [(node, box) for node in nodes]) for index, box in grid]
        return self._unzipped(name, tasks, nodes, grid)

    def _task(
        self, key: Key, wanted: Sequence[Piece], finish: Callable[[list[Node]], list[Node]] = list
    ) -> Task:
        """A task that gives a tuple: the `wanted` pieces, or what `finish` makes of their nodes."""
        nodes, pieces = restricted(wanted, self._stored)
        definition = FinishedGraph(self._op, finish(nodes))
        operands = itertools.starmap(self._piece, pieces)
        if self._cast:
            declared = pieces[0][0].dtype
            return Task(key, work.cast_as_found, definition, self._route, declared, self._cast, *operands)
        return Task(key, work.computed, definition, self._route, *operands)

    def _piece(self, node: Node, box: Box) -> Task | DataNode:
        x = self._stored[node]
        if not isinstance(x, da.Array):
            return DataNode(None, _cut(x, box))
        indices, held = zip(*self._grids[node].meeting(box))
        declared = [self._declared(node, (x.name, *i), boxes.shape_of(b)) for i, b in zip(indices, held)]
        chunks: list[Task | TaskRef] = [TaskRef(chunk.key) for chunk in declared]
        if x.name in self._zipped:  # picking it here spares a task for each chunk and channel
            zipped, number = self._zipped[x.name]
            chunks = [Task(None, operator.getitem, TaskRef((zipped.name, *i)), number) for i in indices]
        return Task(None, work.assembled, box, held, declared, *chunks)

    def _array(
        self, name: str, tasks: Sequence[Task], node: Node, grid: Grid, reads: Sequence[Stored]
    ) -> da.Array:
        read = {key[0] for task in tasks for key in task.dependencies}
        reads = [*reads, *(zipped for zipped, _ in self._zipped.values())]
        sources = [x for x in reads if isinstance(x, da.Array) and x.name in read]
        layer = HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, sources)
        chunks = tuple(map(boxes.shape_of, map(tuple, grid.parts)))
        meta = np.empty_like(self._meta, node.dtype.numpy, shape=(0,) * node.ndim)
        return da.Array(layer, name, chunks, meta=meta)

    def _unzipped(
        self, name: str, tasks: Sequence[Task], nodes: Sequence[Node], grid: Grid
    ) -> list[da.Array]:
        """An array for each of `nodes`, from the tasks called `name`, which give a tuple for each chunk."""
        reads = list(self._stored.values())
        if len(nodes) == 1:
            tasks = [Task(t.key, operator.getitem, t, 0) if t.key[0] == name else t for t in tasks]
            return [self._array(name, tasks, nodes[0], grid, reads)]
        zipped, arrays = self._array(name, tasks, nodes[0], grid, reads), []
        for number, (node, own) in enumerate(zip(nodes, self._names)):
            picks = [
                Task((own, *index), operator.getitem, TaskRef((name, *index)), number) for index, _ in grid
            ]
            self._zipped[own] = zipped, number
            arrays.append(self._array(own, picks, node, grid, []))
        return arrays

    def _fold(self, fold: Node, nodes: Sequence[Node]) -> None:
        folding, windows = fold.op
        name, grid = next(self._names), Grid(self._cuts[fold], fold.shape)
        keys = ((f"part-{name}", number) for number in itertools.count())
        tasks: list[Task] = []
        parts: dict[tuple[int, ...], list[tuple[Box, Key]]] = {index: [] for index, _ in grid}
        for _, chunk in Grid(cuts_of_elements(fold, self._cuts), fold.args[0].shape):
            outputs = tuple(boxes.readers(w, part) if w else part for w, part in zip(windows, chunk))
            if all(outputs):
                read = tuple(map(boxes.common, chunk, reads(fold, outputs)[0]))
                tasks.append(
                    self._task(next(keys), [(x, read) for x in fold.args], partial_fold(fold, outputs, read))
                )
                for index, _ in grid.meeting(outputs):
                    parts[index].append((outputs, tasks[-1].key))

        def merge(key: Key, box: Box, some: Sequence[tuple[Box, Key]]) -> tuple[Box, Key]:
            refs = (TaskRef(part) for _, part in some)
            tasks.append(Task(key, work.merged_folds, folding, box, tuple(held for held, _ in some), *refs))
            return box, key

        for index, box in grid:
            # Only parts that no other chunk needs are merged early, which keeps the task count linear.
            own = [part for part in parts[index] if part[0] == box]
            while len(own) > _MOST_PARTS:
                own = [
                    merge(next(keys), box, own[i : i + _MOST_PARTS]) for i in range(0, len(own), _MOST_PARTS)
                ]
            merge((name, *index), box, own + [part for part in parts[index] if part[0] != box])
        channels = [
            Node(graph.Folded(i), (fold,), fold.shape, dtype) for i, dtype in enumerate(folding.dtypes)
        ]
        arrays = self._unzipped(name, tasks, channels, grid)
        for node in nodes:
            if node.args == (fold,):
                self._store(node, arrays[node.op.channel])

    def _take(self, take: Node) -> None:
        axis, (source, *positions) = take.op.axis, take.args
        rank, addressed = positions[0].ndim, slice(axis, axis + len(positions))
        if source not in self._stored:
            self._store(source, *self._computed([source]))
        known = self._known(positions)
        for position, x in zip(positions, known or self._computed(positions)):
            self._store(position, x)
        if known:
            self._cuts[take] = self._split_like_source(take)
        name, grid = next(self._names), Grid(self._cuts[take], take.shape)
        keys = ((f"part-{name}", number) for number in itertools.count())
        tasks = []
        for index, box in grid:
            needed, inner, *_ = reads(take, box)
            places, parts = [self._piece(position, inner) for position in positions], []
            for _, chunk in self._grids[source].meeting(needed):
                read = tuple(map(boxes.common, chunk, needed))
                if known is None or len(work.inside(read[addressed], *(place.value for place in places))):
                    piece = self._piece(source, read)
                    parts.append(
                        Task(next(keys), work.taken_from, self._route, axis, read[addressed], piece, *places)
                    )
            layout_of = (boxes.shape_of(box), take.dtype, axis, rank)
            tasks += [
                *parts,
                Task((name, *index), work.merged_takes, *layout_of, *(part.ref() for part in parts)),
            ]
        self._store(take, self._array(name, tasks, take, grid, list(self._stored.values())))

    def _known(self, nodes: Sequence[Node]) -> Sequence[np.ndarray] | None:
        """The values of `nodes`, if they need no task. A gather at those can skip unread chunks."""
        results, pieces = restricted([(node, boxes.whole(node.shape)) for node in nodes], self._stored)
        operands = [_literal(self._stored[node]) for node, _ in pieces]
        if any(isinstance(x, da.Array) for x in operands):
            return None
        operands = [_cut(x, box) for x, (_, box) in zip(operands, pieces)]
        return work.computed(FinishedGraph(self._op, results), self._route, *operands)

    def _split_like_source(self, take: Node) -> Cuts:
        """A long list of indices has no chunks, so the result gets chunks of the source's size."""
        axis, (source, *positions) = take.op.axis, take.args
        cuts, inner = list(self._cuts[take]), positions[0].shape
        if inner and not any(cuts[axis : axis + len(inner)]):
            rows = math.prod(
                max(map(len, parts)) for parts in self._grids[source].parts[axis : axis + len(positions)]
            )
            step = max(rows // math.prod(inner[1:]), 1)
            cuts[axis] = tuple(range(step, inner[0], step))
        return tuple(cuts)


def _cuts(chunks: Sequence[Sequence[int]]) -> Cuts:
    return tuple(tuple(itertools.accumulate(axis[:-1])) for axis in chunks)


def _literal(x: Stored) -> Stored:
    """The NumPy array that is all of the graph of `x`, or else `x`."""
    if isinstance(x, da.Array) and x.npartitions == 1 and len(x.dask.layers) == 1:
        chunk = x.dask[(x.name, *[0] * x.ndim)]
        return chunk if type(chunk) is np.ndarray and (chunk.shape, chunk.dtype) == (x.shape, x.dtype) else x
    return x


def _cut(x: Stored, box: Box) -> Stored:
    return x[boxes.within(box, boxes.whole(x.shape))] if isinstance(x, np.ndarray) else x
