"""Builds the Dask tasks of a call. Elementwise work joins the task before or after it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from xops._passes.chunks import Grid, Piece, Sources, reads, restricted
from xops._passes.kinds import kind_of
from xops._passes.kinds.base import Fold
from xops._passes.kinds.windows import cuts_of_elements
from xops._runtime.definitions import FinishedGraph
from xops_backends.libraries.dask import work
from xops_backends.libraries.dask.declared import Declared, Key
from xops_backends.libraries.dask.layers import ChunkLayer
from xops_backends.libraries.dask.partial import Parts, next_round, partial_fold

Stored: TypeAlias = "da.Array | np.ndarray | float"  # the value of a node that tasks read rather than compute
Chunks = tuple[Shape, ...]  # their sizes along each axis
Finish = Callable[[list[Node]], list[Node]]  # gives a task's results from the nodes of its box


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
        arrays = [x for x in operands if isinstance(x, da.Array)]
        self._meta = arrays[0]._meta
        self._is_even = all(_evened(_cuts(x.chunks), x.shape) == _cuts(x.chunks) for x in arrays)

    def _cuts_of(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        """A pool of arrays whose chunks have one size gets such chunks too, as Zarr needs."""
        kind = kind_of(node)
        is_pool = isinstance(kind, Fold) and type(node.op) is not graph.Bags
        return (
            _evened(kind.cuts(node, known), node.shape)
            if is_pool and self._is_even
            else kind.cuts(node, known)
        )

    def _crosses_chunks(self, nodes: Sequence[Node]) -> bool:
        cuts: dict[Node, Cuts] = {}
        for node in nodes:
            x = self._operands[node.op.slot] if type(node.op) is graph.Input else None
            cuts[node] = _cuts(x.chunks) if isinstance(x, da.Array) else self._cuts_of(node, cuts)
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
                self._cuts[node] = self._cuts_of(node, self._cuts)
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

    def _checked(self, node: Node, x: da.Array) -> da.Array:
        """`x` with its chunks checked, for Dask's own functions, which would crop them."""
        name, chunks, dtype = x.name, x.chunks, None if self._cast else node.dtype

        def task(key: Key) -> Task:
            shape = tuple(sizes[i] for sizes, i in zip(chunks, key[1:]))
            declared = Declared(self._op, (name, *key[1:]), shape, dtype)
            return Task(key, Declared.checked, declared, TaskRef(declared.key))

        return self._array(node, chunks, task, [x])

    def _computed(self, nodes: Sequence[Node]) -> list[da.Array]:
        """Dask arrays for `nodes`, which have one shape."""
        if len(nodes) == 1 and nodes[0].args and nodes[0] in self._stored:
            return [self._stored[nodes[0]]]
        grid = Grid(boxes.merged([self._cuts[node] for node in nodes], nodes[0].shape), nodes[0].shape)
        task, sources = self._tasks_for(nodes)
        return self._unzipped(nodes, grid, lambda key: task(key, grid.box(key[1:]), list), sources)

    def _tasks_for(self, nodes: Sequence[Node]) -> tuple[Callable[[Key, Box, Finish], Task], list[da.Array]]:
        """What makes a task that gives a tuple for a box of `nodes`, and the arrays that those read."""
        sources = Sources(nodes, set(self._stored))
        numbers = {node: number for number, node in enumerate(sources.nodes)}
        recipe = work.Recipe(FinishedGraph(self._op, [*nodes, *numbers]), len(nodes), self._route, self._cast)

        readers = list(map(self._reader, sources.nodes))

        def task(key: Key, box: Box, finish: Finish) -> Task:
            read = _outermost(sources.of([(node, box) for node in nodes]))
            pieces = tuple([(numbers[x], held) for x, held in read])
            values = [readers[number](held) for number, held in pieces]
            return Task(key, work.computed_part, recipe, box, finish, pieces, *values)

        return task, self._arrays_read(sources.nodes)

    def _arrays_read(self, nodes: Iterable[Node]) -> list[da.Array]:
        arrays = [x for x in map(self._stored.get, nodes) if isinstance(x, da.Array)]
        return [self._zipped[x.name][0] if x.name in self._zipped else x for x in arrays]

    def _reader(self, node: Node) -> Callable[[Box], Task | DataNode]:
        """What gives a task a box of the stored `node`. It keeps names, since a Dask array can change."""
        x, grid = self._stored[node], self._grids[node]
        if not isinstance(x, da.Array):
            return lambda box: DataNode(None, _cut(x, box))
        name, (zipped, number) = x.name, self._zipped.get(x.name, (None, None))
        source = work.Source(self._op, name, None if self._cast else node.dtype, number)

        def piece(box: Box) -> Task:
            indices = grid.indices_meeting(box)
            keys = itertools.product([name if zipped is None else zipped.name], *indices)
            parts = tuple([parts[some.start : some.stop] for parts, some in zip(grid.parts, indices)])
            return Task(None, work.assembled, source, box, indices, parts, *map(TaskRef, keys))

        return piece

    def _array(
        self, node: Node, chunks: Chunks, task: Callable[[Key], Task], sources: Sequence[da.Array]
    ) -> da.Array:
        name = next(self._names)
        return self._array_of(name, ChunkLayer(name, tuple(map(len, chunks)), task), node, chunks, sources)

    def _array_of(
        self, name: str, tasks: Mapping[Key, Task], node: Node, chunks: Chunks, sources: Sequence[da.Array]
    ) -> da.Array:
        meta = np.empty_like(self._meta, node.dtype.numpy, shape=(0,) * node.ndim)
        return da.Array(HighLevelGraph.from_collections(name, tasks, sources), name, chunks, meta=meta)

    def _unzipped(
        self, nodes: Sequence[Node], grid: Grid, task: Callable[[Key], Task], sources: Sequence[da.Array]
    ) -> list[da.Array]:
        """An array for each of `nodes`, where each `task` gives a tuple of their chunks."""
        chunks = _chunks(grid.parts)
        if len(nodes) == 1:
            return [
                self._array(nodes[0], chunks, lambda key: Task(key, operator.getitem, task(key), 0), sources)
            ]
        zipped, arrays = self._array(nodes[0], chunks, task, sources), []

        def pick(number: int, key: Key) -> Task:
            return Task(key, operator.getitem, TaskRef((zipped.name, *key[1:])), number)

        for number, node in enumerate(nodes):
            arrays.append(self._array(node, chunks, functools.partial(pick, number), [zipped]))
            self._zipped[arrays[-1].name] = zipped, number
        return arrays

    def _fold(self, fold: Node, nodes: Sequence[Node]) -> None:
        folding, windows = fold.op
        channels = [
            Node(graph.Folded(i), (fold,), fold.shape, dtype) for i, dtype in enumerate(folding.dtypes)
        ]
        elements = Grid(cuts_of_elements(fold, self._cuts), fold.args[0].shape)
        first = axes = list(map(Parts.of, windows, elements.parts))
        task, sources = self._tasks_for(fold.args)

        def folded(key: Key) -> Task:
            outputs, read = _part_at(first, key)
            return task(key, read, functools.partial(partial_fold, fold.op, outputs, read))

        def merged(name: str, axes: Sequence[Parts], key: Key, box: Box, indices: Box) -> Task:
            """It merges the parts at `indices`, of the tasks called `name`."""
            held = itertools.product(
                *[[parts.outputs[i] for i in some] for parts, some in zip(axes, indices)]
            )
            refs = map(TaskRef, itertools.product([name], *indices))
            return Task(key, work.merged_folds, folding, box, tuple(held), *refs)

        def early(name: str, axes: Sequence[Parts], fewer: Sequence[Parts], key: Key) -> Task:
            return merged(name, axes, key, *_part_at(fewer, key))

        def final(key: Key) -> Task:
            box = grid.box(key[1:])
            return merged(parts.name, axes, key, box, tuple(map(Parts.meeting, axes, box)))

        parts = self._array(channels[0], _chunks(along.outputs for along in axes), folded, sources)
        while fewer := next_round(axes):
            chunks = _chunks(along.outputs for along in fewer)
            parts = self._array(
                channels[0], chunks, functools.partial(early, parts.name, axes, fewer), [parts]
            )
            axes = fewer
        grid = Grid(self._cuts[fold], fold.shape)
        arrays = self._unzipped(channels, grid, final, [parts])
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
            places, parts = [self._reader(position)(inner) for position in positions], []
            for chunk in self._grids[source].meeting(needed):
                read = tuple(map(boxes.common, chunk, needed))
                if known is None or len(work.inside(read[addressed], *(place.value for place in places))):
                    piece = self._reader(source)(read)
                    parts.append(
                        Task(next(keys), work.taken_from, self._route, axis, read[addressed], piece, *places)
                    )
            layout_of = (boxes.shape_of(box), take.dtype, axis, rank)
            tasks += [
                *parts,
                Task((name, *index), work.merged_takes, *layout_of, *(part.ref() for part in parts)),
            ]
        layer, sources = {task.key: task for task in tasks}, self._arrays_read(take.args)
        self._store(take, self._array_of(name, layer, take, _chunks(grid.parts), sources))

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


def _evened(cuts: Cuts, shape: Shape) -> Cuts:
    """Into chunks like the longest. The last counts only if it is far longer, since padding may add to it."""
    evened = []
    for along, length in zip(cuts, shape):
        *inner, last = map(operator.sub, (*along, length), (0, *along))
        size = max(inner) if inner and last <= 2 * max(inner) else last
        evened.append(tuple(range(size, length, size or 1)))
    return tuple(evened)


def _chunks(parts: Iterable[Sequence[range]]) -> Chunks:
    return tuple(boxes.shape_of(tuple(along)) for along in parts)


def _outermost(pieces: list[Piece]) -> list[Piece]:
    """Without those that lie within another, which a task can cut from that one."""
    if len(pieces) == 1:
        return pieces
    kept: dict[Node, list[Box]] = {}
    for node, box in sorted(pieces, key=lambda piece: -math.prod(map(len, piece[1]))):
        if not any(work.holds(larger, box) for larger in kept.setdefault(node, [])):
            kept[node].append(box)
    return [(node, box) for node, some in kept.items() for box in some]


def _part_at(axes: Sequence[Parts], key: Key) -> tuple[Box, Box]:
    """Its outputs, and its sources."""
    outputs, sources = zip(*[(parts.outputs[i], parts.sources[i]) for parts, i in zip(axes, key[1:])])
    return outputs, sources


def _literal(x: Stored) -> Stored:
    """The NumPy array that is all of the graph of `x`, or else `x`."""
    if isinstance(x, da.Array) and x.npartitions == 1 and len(x.dask.layers) == 1:
        chunk = x.dask[(x.name, *[0] * x.ndim)]
        return chunk if type(chunk) is np.ndarray and (chunk.shape, chunk.dtype) == (x.shape, x.dtype) else x
    return x


def _cut(x: Stored, box: Box) -> Stored:
    return x[boxes.within(box, boxes.whole(x.shape))] if isinstance(x, np.ndarray) else x
