"""The three gathers. From a QArray the result stays quantized wherever a QType can describe its scales."""

from __future__ import annotations

from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized
from xops._gather import selections
from xops._gather.selections import Selection, needed
from xops._gather.sparse import Probe, with_probe
from xops._ir import graph
from xops._ir.conversions import stored
from xops._ir.dtypes import float32, int64
from xops._ir.graph import Node, Shape
from xops._ir.symbols import pinned


class AnyGather(TakesQArray):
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
        scales = q.scales.moved(lambda numbers: graph.take(numbers, selection.axis, selection.positions))

        def fill(_: Shape) -> Node:
            return scales.encode(stored(self.fill_value, float32, "fill_value"))

        return q.data_for(selection.read(q.codes, fill))

    def define_numbers(self, q: Quantized, form: Form, indices: Node | None) -> tuple[Node, ...]:
        shape = q.codes.shape
        selection = self.select(shape, needed(indices))
        laid = [q.numbers.form.laid(numbers, shape) for numbers in q.numbers.held if numbers.shape]
        return tuple([form.compact(graph.take(x, selection.axis, selection.positions)) for x in laid])


class Gather(AnyGather):
    name = "gather"
    axis: object
    batch_dims: object
    wrap_negative: object = True

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.along_axis(
            shape, indices, self.axis, self.batch_dims, self.mode, self.wrap_negative
        )

    def probed(self, probe: Probe | None, x: Node, indices: Node | None) -> tuple[Node, Node]:
        selection = self.select(x.shape, needed(indices))
        if selection.axis or len(selection.positions) > 1:
            raise ValueError(
                f"sparse_grad needs axis 0 and no batch_dims, not {self.axis} and {self.batch_dims}"
            )
        return with_probe(selection.read_or(x, self.fill_value), probe), selection.rows_read()


class GatherElements(AnyGather):
    name = "gather_elements"
    axis: object
    wrap_negative: object = True

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.by_element(shape, indices, self.axis, self.mode, self.wrap_negative)


class GatherNd(AnyGather):
    name = "gather_nd"
    batch_dims: object
    wrap_negative: object = True

    def select(self, shape: Shape, indices: Node) -> Selection:
        return selections.by_tuple(shape, indices, self.batch_dims, self.mode, self.wrap_negative)


def _gathered_form(form: Form, source: Shape, selection: Selection, shape: Shape) -> Form | None:
    """The form of the gathered scales, or None if they would differ from element to element."""
    if form.format.is_packed and not shape:
        return None
    if form.axis is None:
        return form
    if 0 in source or 0 in shape:
        return None
    varying = [_axes_followed(selection, i, len(shape) - len(source)) for i in range(len(source))]
    blocks = form.blocks(len(source))
    if form.block is not None:
        kept = {}
        for axis, block in blocks.items():
            along, others = varying[axis], set[int]().union(*varying[:axis], *varying[axis + 1 :])
            if len(along) == 1 and _is_kept(selection, axis) and not along & others:
                kept[min(along)] = block
        return form.along(kept.keys(), kept.values()) if kept else None
    along = set[int]().union(*[varying[axis] for axis in blocks])
    if len(along) <= 1 or (len(blocks) > 1 and len(along) <= len(shape) - (len(blocks) < len(source))):
        return form.along(sorted(along))
    return None if len(shape) - 1 in along else form.along([len(shape) - 1], [pinned(shape[-1])])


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
