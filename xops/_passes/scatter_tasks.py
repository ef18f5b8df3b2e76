"""Lowers a scatter into its task."""

from __future__ import annotations

import functools

from xops._ir import graph, scatters
from xops._ir.dtypes import bool_
from xops._ir.emitter import Buffer, Coordinate
from xops._ir.functions import FUNCTIONS, below
from xops._ir.graph import Node
from xops._ir.program import Instruction, ScatterTask
from xops._ir.scatters import update_axes
from xops._passes.layouts import order_of
from xops._passes.lowering import Lowering


class ScatterLowering:
    """It begins with the updates and positions, since the tasks that they need must come first."""

    def __init__(self, lowering: Lowering, node: Node, is_in_place: bool) -> None:
        self._emitter, self._node, self._is_in_place = lowering.emitter, node, is_in_place
        (_, updates, *positions), first = node.args, node.op.axis
        self._axes = update_axes(node)
        # A check where the index skips gets a pass of its own, which ends before anything is written.
        index = tuple([Coordinate(axis, skips=is_in_place) for axis in range(updates.ndim)])
        maybe_dropped = tuple([at._replace(skips=at.skips or node.op.drops) for at in index])
        self._update, self._place, inside = lowering.value(updates, maybe_dropped), [], []
        for axis, (along, size) in enumerate(zip(self._axes, node.shape)):
            if along is not None:
                self._place.append(Coordinate(along))
                continue
            at = lowering.value(positions[axis - first], index[first : first + positions[0].ndim])
            self._place.append(Coordinate(value=at))
            inside.append(self._applied(graph.Apply(below, ()), at, lowering.value(graph.constant(size), ())))
        both = functools.partial(self._applied, graph.Apply(FUNCTIONS["logical_and"], ()))
        self._inside = functools.reduce(both, inside or [lowering.value(graph.constant(True, bool_), ())])

    def _applied(self, op: graph.Apply, *args: int) -> int:
        return self._emitter.emit(Instruction("Apply", bool_, args, op))

    @property
    def order(self) -> tuple[int, ...] | None:
        """Of the result's axes in memory, like the updates', if the first arg reads no array."""
        x, updates = self._node.args[:2]
        if any(type(node.op) is graph.Input for node in graph.in_order([x])):
            return None
        order = order_of(self._emitter.loads(self._update), updates.shape, range(updates.ndim))
        ordered = next((place for place, axis in enumerate(order) if axis not in self._axes), 0)
        places = [ordered if along is None else order.index(along) for along in self._axes]
        return tuple(sorted(range(x.ndim), key=places.__getitem__))

    def task(self, buffer: Buffer, is_atomic: bool) -> ScatterTask:
        emitter, reducer, dtype, place = (
            self._emitter,
            self._node.op.reducer,
            self._node.dtype,
            tuple(self._place),
        )
        value, shape = self._update, self._node.args[1].shape
        if reducer and not is_atomic:
            combine = graph.Apply(scatters.combined, (reducer, dtype))
            value = emitter.emit(
                Instruction("Apply", dtype, (emitter.load(dtype, buffer, place), value), combine)
            )
        store = emitter.store(value, buffer, place, "StoreMaximum" if reducer and is_atomic else "Store")
        ordered = tuple([axis for axis in range(len(shape)) if axis not in self._axes])
        addressed = tuple([size for at, size in zip(place, self._node.shape) if at.value is not None])
        return ScatterTask(
            shape, emitter.finish([store, self._inside]), ordered, addressed, self._is_in_place
        )
