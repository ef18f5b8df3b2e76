"""What `gather`, `gather_elements` and `gather_nd` read, and where their scatters write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from xops._gather.rule import locate
from xops._ir import arguments, graph
from xops._ir.conversions import stored
from xops._ir.dtypes import bool_
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.scatters import NOWHERE


class Selection(NamedTuple):
    """What a gather reads: `positions` along the axes from `axis` on, and which of them were `found`."""

    axis: int
    positions: list[Node]
    found: Node | None

    def read(self, x: Node, fill: Callable[[Shape], Node]) -> Node:
        """The elements of `x`, and ``fill(result shape)`` for those not found."""
        taken = graph.take(x, self.axis, self.positions)
        if self.found is None:
            return taken
        found = graph.spread(self.found, range(self.axis, self.axis + self.found.ndim), taken.shape)
        return where(found, taken, fill(taken.shape))

    def read_or(self, x: Node, fill_value: object) -> Node:
        return self.read(x, lambda _: stored(fill_value, x.dtype, "fill_value"))

    def rows_read(self, wanted: Node | None = None) -> Node:
        """The one position of each index, or -1 if it was not found or not `wanted`."""
        (rows,) = self.positions
        for is_read in filter(None, (self.found, wanted)):
            rows = where(is_read, rows, graph.constant(NOWHERE))
        return rows


def along_axis(
    shape: Shape, indices: Node, axis: object, batch_dims: object, mode: object, wrap_negative: object
) -> Selection:
    axis = arguments.axis(axis, len(shape))
    batch = batch_rank(batch_dims, shape, indices.shape, min(axis, indices.ndim))
    position, found = locate(indices, shape[axis], mode, wrap_negative)
    if not batch:
        return Selection(axis, [position], found)
    inner = shape[:axis] + indices.shape[batch:]
    placed = (*range(batch), *range(axis, len(inner)))
    positions = [*(graph.coordinate(inner, i) for i in range(axis)), graph.spread(position, placed, inner)]
    return Selection(0, positions, found and graph.spread(found, placed, inner))


def by_element(shape: Shape, indices: Node, axis: object, mode: object, wrap_negative: object) -> Selection:
    axis = arguments.axis(axis, len(shape))
    if indices.ndim != len(shape) or any(i != axis and n > shape[i] for i, n in enumerate(indices.shape)):
        raise ValueError(
            f"indices of shape {indices.shape} must have the rank of x, {shape}, "
            f"and fit in it off axis {axis}"
        )
    position, found = locate(indices, shape[axis], mode, wrap_negative)
    return Selection(
        0, [position if i == axis else graph.coordinate(indices.shape, i) for i in range(len(shape))], found
    )


def by_tuple(
    shape: Shape, indices: Node, batch_dims: object, mode: object, wrap_negative: object
) -> Selection:
    if not indices.ndim:
        raise ValueError("indices must have at least one dimension, whose last holds the coordinates")
    batch = batch_rank(batch_dims, shape, indices.shape[:-1], min(len(shape), indices.ndim) - 1)
    inner, depth = indices.shape[:-1], indices.shape[-1]
    if not 1 <= depth <= len(shape) - batch:
        raise ValueError(
            f"the last axis of indices has {depth} coordinates, "
            f"but x has {len(shape) - batch} axes to address"
        )
    kept = [Along(i) for i in range(len(inner))]
    located = [
        locate(
            graph.view(indices, [*kept, Along(None, start=i)], inner),
            shape[batch + i],
            mode,
            wrap_negative,
            suffix=(i,),
        )
        for i in range(depth)
    ]
    found = [part.found for part in located if part.found is not None]
    return Selection(
        0,
        [*(graph.coordinate(inner, i) for i in range(batch)), *(part.position for part in located)],
        functools.reduce(lambda a, b: call("logical_and", bool_, a, b), found) if found else None,
    )


def batch_rank(batch_dims: object, shape: Shape, index_shape: Shape, most: int) -> int:
    given = arguments.integer(batch_dims, "batch_dims")
    batch = given + len(index_shape) if given < 0 else given
    if not 0 <= batch <= max(most, 0):
        raise ValueError(
            f"batch_dims {given} is out of range: at most {most} leading axes can be shared here"
        )
    if shape[:batch] != index_shape[:batch]:
        raise ValueError(
            f"batch_dims {given} needs equal leading axes, but x has {shape} and indices {index_shape}"
        )
    return batch


def needed(indices: Node | None) -> Node:
    if indices is None:
        raise TypeError("indices must be integers, not None")
    return indices
