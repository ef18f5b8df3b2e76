"""Graphs that only move elements. All are made of views, transposes, reshapes and joins."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xops._ir import graph
from xops._ir.graph import Along, Node, Shape
from xops._ir.sizes import is_one
from xops._ir.symbols import maybe, surely


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in place of `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def unmarked(x: Node) -> Node:
    """What `x` is a view of, for as long as that view changes nothing."""
    while type(x.op) is graph.View and x.op.coordinates == tuple(map(Along, range(x.ndim))):
        if x.shape != x.args[0].shape:
            break
        x = x.args[0]
    return x


def transposed(x: Node, axes: Sequence[int]) -> Node:
    if list(axes) == list(range(x.ndim)):
        return x
    return Node(graph.Transpose(tuple(axes)), (x,), tuple([x.shape[axis] for axis in axes]), x.dtype)


def reshaped(x: Node, shape: Shape) -> Node:
    return Node(graph.Reshape(), (x,), shape, x.dtype)


def sliced(x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
    coordinates = [Along(a, step, start) if a == axis else Along(a) for a in range(x.ndim)]
    return graph.view(x, coordinates, with_size(x.shape, axis, count))


def joined(parts: Sequence[Node], axis: int) -> Node:
    """Empty parts are left out, since no kernel runs a graph that has an empty node."""
    first, *others = kept = [part for part in parts if maybe(part.shape[axis] != 0)] or parts[:1]
    if not others:
        return first
    shape = with_size(first.shape, axis, sum([part.shape[axis] for part in kept]))
    return Node(graph.Concat(axis), tuple(kept), shape, first.dtype)


def overwritten(x: Node, coordinates: Sequence[Along], value: Node) -> Node:
    """`x`, with `value` in place of its view at `coordinates`, which neither repeat nor broadcast."""
    source = {along.axis: axis for axis, along in enumerate(coordinates)}
    counts = tuple([1 if along.axis is None else value.shape[along.axis] for along in coordinates])
    if any(count == 0 for count in counts):
        return x
    value = graph.view(value, [Along(source.get(axis)) for axis in range(value.ndim)], counts)
    around = []
    for axis, ((_, step, start, _), count) in enumerate(zip(coordinates, counts)):
        if step < 0:
            value, start, step = sliced(value, axis, count - 1, count, -1), start + (count - 1) * step, -step
        if not surely(count == x.shape[axis]):
            around.append((x, axis, start, step))
            x = sliced(x, axis, start, count, step)
    for x, axis, start, step in reversed(around):
        value = _replaced(x, axis, start, step, value)
    return value


def _replaced(x: Node, axis: int, start: int, step: int, value: Node) -> Node:
    size, count = x.shape[axis], value.shape[axis]
    if step > 1 and count > 1:  # one column of rows of `step` elements
        first = start - start % step
        if not surely(first + count * step <= size):  # the last row would be short
            x = _replaced(x, axis, start + (count - 1) * step, 1, sliced(value, axis, count - 1, 1))
            first, count, value = start, count - 1, sliced(value, axis, 0, count - 1)
        rows = reshaped(sliced(x, axis, first, count * step), with_size(x.shape, axis, count, step))
        column = reshaped(value, with_size(x.shape, axis, count, 1))
        rows = _replaced(rows, axis + 1, start - first, 1, column)
        start, count = first, count * step
        value = reshaped(rows, with_size(x.shape, axis, count))
    stop = start + count
    return joined([sliced(x, axis, 0, start), value, sliced(x, axis, stop, size - stop)], axis)


def matched_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes, which are not empty.

    No longer run has an axis of size 1, even an open one: all plans must agree on what needs a copy.
    """
    left, right = ([axis for axis, size in enumerate(shape) if not is_one(size)] for shape in (old, new))

    def following(axes: list[int], shape: Shape) -> list[int]:
        while axes and shape[axes[0]] == 1:
            del axes[0]
        return [axes.pop(0)] if axes else []

    runs = []
    while left and right:
        if old[left[0]] == new[right[0]]:
            runs.append(([left.pop(0)], [right.pop(0)]))
            continue
        ours, theirs = following(left, old), following(right, new)
        while (m := math.prod([old[a] for a in ours])) != (n := math.prod([new[a] for a in theirs])):
            if m < n:
                ours += following(left, old)
            else:
                theirs += following(right, new)
        runs += [(ours, theirs)] * bool(ours)
    return runs


def weights(shape: Shape, axes: Sequence[int]) -> list[int]:
    """What a step along each of `axes` adds to the row-major position within them."""
    return [math.prod([shape[a] for a in axes[place + 1 :]]) for place in range(len(axes))]


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Those of the same memory in the `new` shape, or None if it would take a copy."""
    found = [0] * len(new)
    for ours, theirs in matched_axes(old, new):
        if any(strides[a] != strides[b] * old[b] for a, b in itertools.pairwise(ours)):
            return None
        for axis, weight in zip(theirs, weights(new, theirs)):
            found[axis] = strides[ours[-1]] * weight
    return tuple(found)
