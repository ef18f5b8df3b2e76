"""Boxes of elements, and the cuts that divide an array into chunks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import EllipsisType

from xops._ir.graph import Shape
from xops._ir.windows import Window

Box = tuple[range, ...]
# For each axis, the sorted positions inside it at which a chunk starts.
Cuts = tuple[tuple[int, ...], ...]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def within(box: Box, outer: Box) -> tuple[slice | EllipsisType, ...]:
    """The index of `box` in an array that holds `outer`."""
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer)), ...)


def merged(all_cuts: Iterable[Sequence[Iterable[int]]], shape: Shape) -> Cuts:
    """Every cut inside `shape` that any of `all_cuts` has. Those of a 0-d array are none."""
    given = [cuts for cuts in all_cuts if cuts]
    return tuple(
        tuple(sorted({cut for cuts in given for cut in cuts[axis] if 0 < cut < size}))
        for axis, size in enumerate(shape)
    )


def reach(window: Window, outputs: range) -> range:
    """The elements from the first that `outputs` read to the last."""
    if window.adaptive:
        return range(
            outputs.start * window.length // window.outputs,
            -(-outputs.stop * window.length // window.outputs),
        )
    start = outputs.start * window.stride - window.before
    return common(
        range(start, start + (len(outputs) - 1) * window.stride + window.span), range(window.length)
    )


def readers(window: Window, elements: range) -> range:
    """The outputs whose `reach` meets `elements`."""
    if window.adaptive:
        return reach(window._replace(length=window.outputs, outputs=window.length), elements)
    first = -(-(elements.start + window.before - window.span + 1) // window.stride)
    return common(
        range(first, (elements.stop - 1 + window.before) // window.stride + 1), range(window.outputs)
    )


def window_part(window: Window, outputs: range, elements: range) -> Window:
    """The sliding windows `outputs`, over an array that holds only `elements` of their reach."""
    before = elements.start - (outputs.start * window.stride - window.before)
    part = window._replace(length=len(elements), outputs=len(outputs), before=before)
    return part._replace(after=part.overhang, stride=window.stride if len(outputs) > 1 else 1)
