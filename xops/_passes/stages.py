"""Splits a graph into tasks, one kernel each, and lays out the arrays that they write.

Elementwise work joins the fold before or after it. A temporary array arises only between two
folds, where a fold's result is gathered or broadcast, where a check must see every element, where
movement does not fold into addresses, or where it saves repeated work.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from xops._ir import graph, movement
from xops._ir.element import Unsupported
from xops._ir.emitter import Buffer, Coordinate, loop_index
from xops._ir.graph import Node, Shape
from xops._ir.program import (
    Access,
    Allocation,
    BagTask,
    MapTask,
    Program,
    RankTask,
    RowTask,
    SortTask,
    StencilTask,
    Task,
    WindowTask,
)
from xops._ir.rewriting import is_fold
from xops._ir.sizes import is_one
from xops._passes import layouts, pieces, repeats, scatters, siblings, squeezes
from xops._passes.kinds import kind_of
from xops._passes.layouts import order_of
from xops._passes.lowering import Lowering
from xops._passes.rows import RowLowering, Rows, rows_for, shape_for_rows
from xops._passes.scatter_tasks import ScatterLowering

_DEEPEST = 64  # temporaries are found by recursion
_MOVEMENT = (graph.Transpose, graph.Reshape, graph.Concat)

Wanted = Sequence[tuple[Node, Buffer | None]]  # nodes, each with its out array if it has one


class Stages:
    """The tasks that compute `results`, in order.

    `buffers` has one entry for each operand (None for a number), then one for each `out` array
    if there are any. The slots of `allocations` follow those; `result_slots` says which hold results.
    `has_rows` is whether the device runs a `RowTask`.
    """

    def __init__(
        self, results: Sequence[Node], buffers: Sequence[Buffer | None], has_out: bool, has_rows: bool = False
    ) -> None:
        self.tasks: list[Task] = []
        self.allocations: list[Allocation] = []
        self.programs: list[Program] = []  # as lowered, before any is split among kernels
        self._buffers = buffers
        self._temporaries: dict[Node, Buffer] = {}
        self._depth = 0
        self._has_rows = has_rows
        wanted = list(map(squeezes.unsqueezed, scatters.for_kernels(results, is_cpu=has_rows)))
        self._results = results = siblings.joined([result.node for result in wanted])
        self.changed_in_place: int | None = None  # the slot of the input that `out` has to be
        self._moved: set[Node] = set()  # the nodes that follow a transpose, a reshape or a join
        self._equals: dict[Node, Node | None] = {}
        self._written_as: dict[Node, Node] = {}  # for a node, one of another shape that fills its buffer
        for node in (nodes := graph.in_order(results)):
            self._note(node)
        self._store_small_operands(nodes, after_folds=False)
        for node in repeats.stencil_steps(nodes, self._moved) if self._moved else ():
            self._stored(node)
        outs = buffers[-len(results) :] if has_out else [None] * len(results)
        outs = [out and result.buffer(out) for result, out in zip(wanted, outs)]
        self.result_slots = [buffer.slot for buffer in self._compute(results, outs)]
        for result, slot in () if has_out else zip(wanted, self.result_slots):
            self.allocations[slot - len(buffers)] = result.squeezed(self.allocations[slot - len(buffers)])

    def may_overwrite(self, slot: int, out: int) -> bool:
        """Whether `out` may be the input `slot` itself: each element is read only to replace it."""
        task = self.tasks[0]
        if slot == self.changed_in_place:
            return True
        if len(self.tasks) > 1 or type(task) is not MapTask or self.result_slots != [out]:
            return False
        program = task.program
        places = [
            (step.dtype.itemsize, *access[1:])
            for step, access in zip(program.instructions, program.data)
            if type(access) is Access and access.slot in (slot, out)
        ]
        is_checked = any(step.kind == "Require" for step in program.instructions)
        return not is_checked and all(place == places[0] for place in places)

    def _note(self, node: Node) -> None:
        if type(node.op) in _MOVEMENT or not self._moved.isdisjoint(node.args):
            self._moved.add(node)
        if type(node.op) is graph.Reshape:
            self._reshape_in_place(node)

    def _reshape_in_place(self, node: Node) -> bool:
        def found(x: Node) -> Buffer | None:
            return self._stored(x) if type(x.op) is graph.Input else self._temporaries.get(x)

        source = layouts.viewed(node.args[0], found)
        if source and (buffer := layouts.reshaped(source, node.args[0].shape, node.shape)):
            self._temporaries[node] = buffer
        return node in self._temporaries

    def _store_small_operands(self, readers: Sequence[Node], after_folds: bool = True) -> None:
        for small in repeats.small_operands(readers, self._temporaries):
            needed = repeats.behind([small], self._temporaries)
            folded = [node for node in needed if type(node.op) is graph.Folded]
            if after_folds or not folded:  # until then, it may be a row's own value
                for node in (*folded, small):
                    self._stored(node)

    def _readable(self, node: Node) -> Buffer | Node:
        """Where `node` is stored, or else another node with its value that needs no pass of its own."""
        if type(node.op) is graph.Reshape and node not in self._temporaries:
            if node not in self._equals:
                self._equals[node] = layouts.reshaped_first(node, self._reshape_in_place)
            return self._equals[node] or self._stored(node)
        return self._stored(node)

    def _lowering(self, fused: Node | None = None) -> Lowering:
        return Lowering(self._readable, self._temporaries, fused)

    def _stored(self, node: Node) -> Buffer:
        if type(node.op) is graph.Input:
            buffer = self._buffers[node.op.slot]
            assert buffer is not None
            return buffer
        if node not in self._temporaries:
            self._depth += 1
            if self._depth > _DEEPEST:
                raise Unsupported(f"more than {_DEEPEST} passes each need the one before")
            wanted = self._channels_beside(node) if type(node.op) is graph.Folded else [node]
            self._temporaries.update(zip(wanted, self._compute(wanted, [None] * len(wanted))))
            self._depth -= 1
        return self._temporaries[node]

    def _channels_beside(self, folded: Node) -> list[Node]:
        """All that is used of a fold, so that it runs once."""
        if is_fold(fold := folded.args[0]) and len(fold.op.folding.dtypes) == 1:
            return [folded]
        return [node for node in graph.in_order(self._results) if node.args == folded.args]

    def _compute(self, nodes: Sequence[Node], outs: Sequence[Buffer | None]) -> list[Buffer]:
        """A reshape at the end changes only the strides of the store."""
        nodes, outs, reshaped = list(nodes), list(outs), {}
        for number, (node, out) in enumerate(zip(nodes, outs)):
            if node not in self._moved or (source := self._in_best_shape(node)) is node:
                continue
            reshaped[number] = out or self._allocate(node)
            if buffer := layouts.reshaped(reshaped[number], node.shape, source.shape):
                nodes[number], outs[number], self._written_as[node] = source, buffer, source
        return [reshaped.get(number, buffer) for number, buffer in enumerate(self._tasks_for(nodes, outs))]

    def _in_best_shape(self, node: Node) -> Node:
        source = node
        while type((last := movement.unmarked(source)).op) is graph.Reshape and last not in self._temporaries:
            source = last.args[0]
        may_change = self._has_rows and node not in self._written_as.values()  # or this might never end
        if may_change and (shape := shape_for_rows(source, self._temporaries)):
            source = movement.reshaped(source, shape)
            self._note(source)
        return source

    def _tasks_for(self, nodes: Sequence[Node], outs: Sequence[Buffer | None]) -> list[Buffer]:
        written = self._in_rows(nodes, outs) if self._has_rows else {}
        groups: dict[Node | None, list[int]] = {}
        for number, node in enumerate(nodes):
            if number in written:
                continue
            producer = _producer(node, self._temporaries)
            has_run = any(
                stored.args == (producer,) and type(stored.op) is graph.Folded for stored in self._temporaries
            )
            groups.setdefault(None if has_run and type(node.op) is not graph.Folded else producer, []).append(
                number
            )
        for producer, numbers in groups.items():
            wanted = [(nodes[number], outs[number]) for number in numbers]
            match producer and producer.op:
                case None:
                    buffers = self._map(wanted)
                case graph.Scatter():
                    buffers = [self._scatter(*pair) for pair in wanted]
                case graph.Sorted():
                    buffers = [self._sort(*pair) for pair in wanted]
                case graph.Windows() | graph.Stencil() | graph.Ranks() if producer:
                    buffers = self._windows(producer, wanted)
                case graph.Bags() if producer:
                    buffers = self._bags(producer, wanted)
                case unknown:
                    raise AssertionError(f"no task computes {unknown}")
            written.update(zip(numbers, buffers))
        return [written[number] for number in range(len(nodes))]

    def _in_rows(self, nodes: Sequence[Node], outs: Sequence[Buffer | None]) -> dict[int, Buffer]:
        """Compute those of `nodes` that are best done row by row. Gives their buffers, by their numbers."""
        written: dict[int, Buffer] = {}
        wishes = list(map(self._rows_for, nodes))
        # Rows that are dense in memory go first, since others may then find their folds at hand.
        for first in sorted(range(len(nodes)), key=lambda n: -rows.axes[-1] if (rows := wishes[n]) else 0):
            if wishes[first] and first not in written and (rows := self._rows_for(nodes[first])):
                numbers = [
                    number
                    for number, node in enumerate(nodes)
                    if number not in written and rows.suit(node, wishes[number], self._temporaries)
                ]
                own = [nodes[number] for number in numbers]
                rest = [node for node in self._results if self._written_as.get(node, node) not in own]
                written.update(zip(numbers, self._rows(rows, [(nodes[n], outs[n]) for n in numbers], rest)))
        return written

    def _rows_for(self, result: Node) -> Rows | None:
        rows = rows_for(result, self._temporaries)
        if rows is None or rows.axes == (len(rows.shape) - 1,):
            return rows
        for node in graph.in_order([result]):
            if (node in self._temporaries or type(node.op) is graph.Input) and rows.spans(node):
                return None if rows.are_interleaved(self._stored(node).strides) else rows
        return rows

    def _rows(self, rows: Rows, wanted: Wanted, later: Sequence[Node]) -> list[Buffer]:
        def begin() -> RowLowering:
            return RowLowering(self._readable, self._temporaries, rows)

        def lower(lowering: RowLowering) -> None:
            for node, _ in wanted:
                lowering.value(node, lowering.index_of(node))

        ((loops, lowering),), stores = pieces.of(rows.shape, begin, lower, may_cut=False), []

        def stored(node: Node, out: Buffer | None) -> Buffer:
            index = lowering.index_of(node)
            value = lowering.value(node, index)
            loads = lowering.emitter.loads(value) if node.ndim == len(rows.shape) else []
            if not rows.spans(node):  # a mean also gathers its row's last element, which says nothing
                loads = [load for load in loads if not load.indexed]
            buffer = out or self._allocate(node, order_of(loads, node.shape, range(node.ndim)))
            stores.append(lowering.emitter.store(value, buffer, index))
            return buffer

        buffers = [stored(*pair) for pair in wanted]
        self._temporaries.update([(node, stored(node, None)) for node in lowering.worth_keeping(later)])
        self.programs.append(lowering.emitter.finish(stores))
        self.tasks.append(RowTask(loops.sizes, loops.along(rows.axes), self.programs[-1]))
        return buffers

    def _allocate(self, node: Node, order: tuple[int, ...] | None = None) -> Buffer:
        """`order` is that of the loads, which says nothing once elements have moved."""
        if order is None or node in self._moved:
            order = layouts.order_after_movement(node, self._stored)
        allocation = Allocation(node.shape, node.dtype, order)
        self.allocations.append(allocation)
        return Buffer(len(self._buffers) + len(self.allocations) - 1, allocation.strides)

    def _map_in_pieces(self, wanted: Wanted) -> list[Buffer]:
        stores = [(node, out or self._allocate(node)) for node, out in wanted]
        tasks = pieces.maps(stores, self._lowering)
        self.tasks += tasks
        self.programs += [task.program for task in tasks]
        return [buffer for _, buffer in stores]

    def _map(self, wanted: Wanted) -> list[Buffer]:
        self._store_small_operands(repeats.behind([node for node, _ in wanted], self._temporaries))
        if any(node in self._moved for node, _ in wanted):
            return self._map_in_pieces(wanted)
        lowering = self._lowering()
        rank = max(node.ndim for node, _ in wanted)
        buffers, stores = [], []
        for node, out in wanted:
            axes = range(rank - node.ndim, rank)
            # An axis of size 1 is read as a broadcast one is, so that both share their loads.
            lone = all(map(is_one, node.shape))
            index = tuple(
                Coordinate(None if is_one(size) and not lone else axis)
                for axis, size in zip(axes, node.shape)
            )
            value = lowering.value(node, index)
            buffers.append(
                out or self._allocate(node, order_of(lowering.emitter.loads(value), node.shape, axes))
            )
            stores.append(lowering.emitter.store(value, buffers[-1], index))
        program = lowering.emitter.finish(stores)
        self.programs.append(program)
        # A smaller result gets a loop of its own, rather than being computed again for each repeat.
        by_shape: list[tuple[Shape, list[int]]] = []  # no dict, since a key would pin its sizes
        for (node, _), store in zip(wanted, program.results):
            shape = (1,) * (rank - node.ndim) + node.shape
            if shape not in [known for known, _ in by_shape]:
                by_shape.append((shape, []))
            next(stores for known, stores in by_shape if known == shape).append(store)
        self.tasks += [MapTask(shape, program.only(results)) for shape, results in by_shape]
        return buffers

    def _windows(self, fold: Node, wanted: Wanted) -> list[Buffer]:
        self._store_small_operands(repeats.behind(fold.args, self._temporaries))
        (folding, windows, *stencil), axes, before = fold.op, range(fold.ndim), self._lowering()
        is_plain = type(fold.op) is graph.Windows
        sliding = tuple(
            Coordinate(axis, skips=bool(w and not (is_plain and w.is_global)))
            for axis, w in zip(axes, windows)
        )
        loaded = [before.value(channel, sliding[: channel.ndim]) for channel in fold.args]
        order = order_of(before.emitter.loads(loaded[0]), fold.args[0].shape, axes)
        load, store, buffers = self._around(fold, before.emitter.finish(loaded), wanted, order)
        task = WindowTask if is_plain else StencilTask if stencil else RankTask
        self.tasks.append(task(fold.args[0].shape, windows, folding, load, store, *stencil))
        return buffers

    def _bags(self, fold: Node, wanted: Wanted) -> list[Buffer]:
        (folding, axis, ragged), index, before = fold.op, loop_index(range(fold.ndim)), self._lowering()
        entry = (*index[:axis], Coordinate(fold.ndim), *index[axis + ragged :])
        loaded = [before.value(channel, entry) for channel in fold.args[: len(folding.dtypes)]]
        load, store, buffers = self._around(
            fold, before.emitter.finish(loaded), wanted, tuple(range(fold.ndim))
        )
        bounds = None
        if ragged:
            runs = self._lowering()
            bounds = runs.emitter.finish([runs.value(node, (index[axis],)) for node in fold.args[-2:]])
        self.tasks.append(
            BagTask(fold.shape, axis + ragged, fold.args[0].shape[axis], folding, bounds, load, store)
        )
        return buffers

    def _around(
        self, fold: Node, load: Program, wanted: Wanted, order: tuple[int, ...]
    ) -> tuple[Program, Program, list[Buffer]]:
        """The programs before and after `fold`, and where the second writes what is `wanted`."""
        after, index = self._lowering(fold), loop_index(range(fold.ndim))
        values = [after.value(node, index) for node, _ in wanted]
        buffers = [out or self._allocate(node, order) for node, out in wanted]
        store = after.emitter.finish([after.emitter.store(*pair, index) for pair in zip(values, buffers)])
        self.programs += [load, store]
        return load, store, buffers

    def _scatter(self, node: Node, out: Buffer | None) -> Buffer:
        x, start = node.args[0], node.op.start
        is_in_place = bool(start == "in place" and out and out[1:] == self._stored(x)[1:])
        self._store_small_operands(repeats.behind(node.args[1:], self._temporaries))
        lowered = ScatterLowering(self._lowering(), node, is_in_place)
        order = tuple(range(node.ndim)) if start == "unset" else lowered.order
        buffer = out or (self._allocate(node, order) if order else None)
        if is_in_place:
            self.changed_in_place = x.op.slot
        elif start != "unset":
            (buffer,) = self._compute([x], [buffer])
        assert buffer
        self.tasks.append(task := lowered.task(buffer, is_atomic=not self._has_rows))
        self.programs.append(task.program)
        return buffer

    def _sort(self, node: Node, out: Buffer | None) -> Buffer:
        assert out is None, "only views of it are read"
        (keys,) = self._compute(node.args, [None])  # a copy, which no other thread can change
        buffer = self._allocate(node, (0,))
        self.tasks.append(SortTask(node.args[0].shape, node.op.size, keys.slot, buffer.slot))
        return buffer


def _producer(result: Node, at_hand: Container[Node]) -> Node | None:
    """The scatter or sort that `result` is, or the first fold that it follows element for element.

    A fold that any other fold reads is passed over: it has to be stored anyway, and would run twice.
    """
    if type(result.op) in (graph.Scatter, graph.Sorted) and result not in at_hand:
        return result
    pending, seen, folds = [result], {result}, []
    while pending:
        node = pending.pop()
        if node in at_hand:
            continue
        if type(node.op) is graph.Folded:
            folds.append(node.args[0])
        elif kind_of(node).is_elementwise:
            fresh = [arg for arg in node.args if arg.shape == result.shape and arg not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
    earlier = graph.in_order([result], lambda node: node in at_hand) if folds else []
    every = {node.args[0] for node in earlier if type(node.op) is graph.Folded and node not in at_hand}
    operands = [arg for fold in every for arg in fold.args] if len(every) > 1 else []
    read = set(graph.in_order(operands, lambda node: node in at_hand))
    return next((fold for fold in folds if fold not in read), None)
