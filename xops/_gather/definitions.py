"""The three gathers. From a QArray the result stays quantized wherever a QType can describe its scales."""

from __future__ import annotations

from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized, Scales
from xops._gather import selections
from xops._gather.selections import Selection, needed
from xops._ir import graph
from xops._ir.conversions import stored
from xops._ir.dtypes import float32, int64
from xops._ir.graph import Along, Node, Shape
from xops._ir.symbols import pinned


class _Gather(TakesQArray):
    mode: object
    fill_value: object

    keeps_codes = True

    def select(self, shape: Shape, indices: Node) -> Selection:
        raise NotImplementedError

    def define(self, x: Node, indices: Node | None) -> Node:
        return self.select(x.shape, needed(indices)).read_or(x, self.fill_value)

    def quantized_result(self, form: Form, source: Shape, indices: Shape) -> QuantizedResult | None:
        selection = self.select(source, Node(graph.Input(0), (), indices, int64))
        shape = graph.take(graph.ramp(source, [0] * len(source)), selection.axis, selection.positions).shape
        gathered = _gathered_form(form, source, selection, shape)
        return gathered and QuantizedResult(gathered, shape)

    def define_data(self, q: Quantized, indices: Node | None) -> Node:
        selection = self.select(q.codes.shape, needed(indices))
        scales = _gathered_scales(q.scales, selection)

        def fill(_: Shape) -> Node:
            return scales.encode(stored(self.fill_value, float32, "fill_value"))

        return q.data_for(selection.read(q.codes, fill))

    def define_numbers(self, q: Quantized, form: Form, indices: Node | None) -> tuple[Node, Node]:
        _, scale, zero = _gathered_scales(q.scales, self.select(q.codes.shape, needed(indices)))
        return _compact(scale, form), _compact(graph.broadcast(zero, scale.shape), form)


class Gather(_Gather):
    name = "gather"
    axis: object
    batch_dims: object

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.along_axis(shape, indices, self.axis, self.batch_dims, self.mode)


class GatherElements(_Gather):
    name = "gather_elements"
    axis: object

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.by_element(shape, indices, self.axis, self.mode)


class GatherNd(_Gather):
    name = "gather_nd"
    batch_dims: object

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.by_tuple(shape, indices, self.batch_dims, self.mode)


def _gathered_scales(scales: Scales, selection: Selection) -> Scales:
    def gathered(node: Node) -> Node:
        return graph.take(node, selection.axis, selection.positions) if node.shape else node

    return Scales(scales.format, gathered(scales.scale), gathered(scales.zero))


def _gathered_form(form: Form, source: Shape, selection: Selection, shape: Shape) -> Form | None:
    """The form of the gathered scales, or None if they would differ from element to element."""
    storage, axis, block = form
    if form.format.is_packed and not shape:
        return None
    if axis is None:
        return form
    varying = [_axes_followed(selection, i, len(shape) - len(source)) for i in range(len(source))]
    along = varying[axis % len(source)]
    if 0 in source or 0 in shape:
        return None
    if block is not None:
        others = set().union(*(axes for i, axes in enumerate(varying) if i != axis % len(source)))
        is_read_in_order = len(along) == 1 and _is_kept(selection, axis % len(source))
        return Form(storage, min(along), block) if is_read_in_order and not along & others else None
    if len(along) <= 1:
        return Form(storage, min(along, default=None), None)
    return None if len(shape) - 1 in along else Form(storage, len(shape) - 1, pinned(shape[-1]))


def _is_kept(selection: Selection, axis: int) -> bool:
    """Whether the source's `axis` is read position for position, rather than at indices."""
    if not selection.axis <= axis < selection.axis + len(selection.positions):
        return True
    position = selection.positions[axis - selection.axis]
    return type((position.args[0] if type(position.op) is graph.View else position).op) is graph.Ramp


def _axes_followed(selection: Selection, axis: int, growth: int) -> set[int]:
    """The axes of the result along which the position on the source's `axis` changes."""
    first = selection.axis
    if not first <= axis < first + len(selection.positions):
        return {axis if axis < first else axis + growth}
    position = selection.positions[axis - first]
    if type(position.op) is graph.View:
        return {first + along.axis for along in position.op.coordinates if along.axis is not None}
    return set(range(first, first + position.ndim))


def _compact(numbers: Node, form: Form) -> Node:
    """A QType's array, from one that repeats its numbers for every element."""
    _, axis, block = form
    if block is None:
        coordinates = [Along(0 if i == axis else None) for i in range(numbers.ndim)]
    else:
        coordinates = [Along(i, block if i == axis else 1) for i in range(numbers.ndim)]
    return graph.view(numbers, coordinates, form.scale_shape(numbers.shape))
