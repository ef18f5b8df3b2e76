"""`View`: slices, repeats and broadcasts. In a kernel it costs nothing but another address."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, movement
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import int64
from xops._ir.element import Unsupported
from xops._ir.emitter import Coordinate, Emitter, Index
from xops._ir.graph import Along, Node, Shape
from xops._ir.program import Instruction
from xops._ir.sizes import is_one
from xops._ir.sums import longest_run
from xops._ir.symbols import is_symbol, surely
from xops._ir.windows import Window, dividing, sliding
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import (
    Backward,
    Kind,
    Lowerer,
    Parts,
    Steps,
    added_up,
    rules_of,
    same_op,
)


@rules_of(graph.View)
class View(Kind):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        (x,), placed, cuts = args, [1] * node.ndim, []
        for source, (axis, step, start, repeat) in enumerate(node.op.coordinates):
            size = 1 if axis is None else node.shape[axis]
            if axis is not None:
                placed[axis] = size
            if any(map(is_symbol, (size, start, x.shape[source]))):  # a tracer would guard on a slice
                if not (surely(size == x.shape[source]) and (step, repeat) == (1, 1)):
                    x = xp.take(x, (xp.arange(size) * step + start) // repeat, source)
                cuts.append(slice(None))
                continue
            if repeat != 1 or step < 0:
                x = xp.take(x, (xp.arange(size) * step + start) // repeat, source)
                step, start = 1, 0
            cuts.append(slice(start, start + (size - 1) * step + 1, step) if size else slice(0, 0))
        if not surely(math.prod(placed) == math.prod(x.shape)):
            x = x[tuple(cuts)]
        return xp.broadcast_to(xp.reshape(x, tuple(placed)), node.shape)

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        value = yield node.args[0], viewed_index(program.emitter, node, index)
        used = {along.axis for along in node.op.coordinates}
        grown = [axis for axis, size in enumerate(node.shape) if axis not in used and not is_one(size)]
        if not grown:
            return value
        return program.emitter.emit(
            Instruction("BroadcastMove", node.dtype, (value,), node.ndim - 1 in grown)
        )

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield node.args[0], summed_over_repeats(gradient, node.op.coordinates, node.args[0].shape)

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        moved = {
            axis: [first_past(cut * repeat - start, step) for cut in cuts]
            for (axis, step, start, repeat), cuts in zip(node.op.coordinates, known[node.args[0]])
            if axis is not None
        }
        return boxes.merged([[moved.get(axis, ()) for axis in range(node.ndim)]], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        return [tuple(_viewed_range(along, box) for along in node.op.coordinates)]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        coordinates = []
        for along, source in zip(node.op.coordinates, read[0]):
            first = 0 if along.axis is None else box[along.axis].start
            coordinates.append(
                along._replace(start=first * along.step + along.start - source.start * along.repeat)
            )
        return same_op(node, box, args, graph.View(tuple(coordinates)))

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False


def viewed_index(emitter: Emitter, view: Node, index: Index) -> Index:
    """Where `view` at `index` reads its arg."""
    viewed = []
    for along, size in zip(view.op.coordinates, view.args[0].shape):
        read = 1 if along.axis is None else -(-view.shape[along.axis] // along.repeat)
        at = _composed(emitter, along, index)
        viewed.append(at._replace(skips=True) if read < size else at)
    return tuple(viewed)


def _composed(emitter: Emitter, along: Along, index: Index) -> Coordinate:
    def computed(at: Coordinate) -> Coordinate:
        """One coordinate cannot both scale and divide, so the part so far becomes an instruction."""
        return Coordinate(value=emitter.weighted_sum(int64, (1,), (at,)), skips=at.skips)

    axis, step, start, repeat = along
    if axis is None:
        return Coordinate(start=start // repeat)
    at = index[axis]
    if (step, start) != (1, 0):
        at = computed(at) if at.repeat != 1 else at
        at = at.scaled(step, start)
    if repeat == 1:
        return at
    if at.more or repeat % at.step or not 0 <= at.start < at.step:
        at = computed(at)
    return at._replace(step=1, start=0, repeat=at.repeat * repeat // at.step)


def summed_over_repeats(gradient: Node, coordinates: Sequence[Along], shape: Shape) -> Node:
    """The gradient of an array of `shape`, given that of its view at `coordinates`."""
    used = {along.axis: along for along in coordinates if along.axis is not None}
    windows = [_repeats(used.get(axis), size) for axis, size in enumerate(gradient.shape)]
    if any(windows):
        terms = math.prod([window.size for window in windows if window])
        terms = longest_run(terms, bool(windows[-1] and windows[-1].is_global))
        gradient = added_up(gradient, lambda folding, x: folding.over_windows([x], windows), terms)
    once = [along._replace(start=along.start // along.repeat, repeat=1) for along in coordinates]
    return movement.overwritten(graph.broadcast(graph.constant(0.0, gradient.dtype), shape), once, gradient)


def _repeats(along: Along | None, size: int) -> Window | None:
    """The windows of an axis of a view that each read one element."""
    if along is None:
        return None if is_one(size) else dividing(size, 1)
    if along.repeat == 1:
        return None
    if along.step != 1:
        raise Unsupported("there is no kernel for the gradient of a repeat with a stride")
    before = along.start % along.repeat
    return sliding(size, along.repeat, along.repeat, 1, before, -(before + size) % along.repeat, False)


def first_past(distance: int, step: int) -> int:
    """The first i for which ``i * step`` is on the other side of a cut just below `distance`."""
    return -(-distance // step) if step > 0 else distance // step + 1


def _viewed_range(along: Along, box: Box) -> range:
    part = range(1) if along.axis is None else box[along.axis]
    if not part:
        return range(0)
    ends = [(i * along.step + along.start) // along.repeat for i in (part[0], part[-1])]
    return range(min(ends), max(ends) + 1)
