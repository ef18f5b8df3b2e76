"""Gathers from a QArray. The result stays quantized wherever a QType can describe its scales."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xops._cast import quantized
from xops._cast.plan import constant
from xops._cast.qarray import QArray, data_of_out, finished, operands_of
from xops._cast.qtype import QType
from xops._cast.quantized import Form
from xops._core import arguments, graph
from xops._core.dispatch import remembered, run
from xops._core.dtypes import float32, int64
from xops._core.graph import Along, Node, Shape
from xops._core.operands import HostData, is_plain, shape_of
from xops._core.plans import naming
from xops._core.symbolic import Symbolic
from xops._gather import plan
from xops._gather.plan import Selection
from xops._gradients.straight_through import following
from xops_backends.libraries import library_of


class QuantizedGather:
    """One of the three gathers. `select` is its function in `plan`; `options` are that one's."""

    def __init__(self, name: str, select: Callable[..., Selection]) -> None:
        self.__name__ = name
        self._select = select

    def run(self, q: QArray, indices: Any, options: tuple[Any, ...], fill_value: Any, out: Any) -> Any:
        real, result = q._real, self._gather(q, indices, options, fill_value, out)
        return following(result, real, getattr(plan, self.__name__), (indices,), (*options, fill_value), out)

    def _gather(self, q: QArray, indices: Any, options: tuple[Any, ...], fill_value: Any, out: Any) -> Any:
        qtype = q._qtype
        if qtype._form[1] is None and q._length is None:  # one scale, whatever is gathered
            described: Any = (qtype._form, None, options, fill_value, qtype._form, "codes")
            written = data_of_out(self.__name__, out, qtype, None)
            data = run(self, (*operands_of(q), indices), described, written)
            return finished(data, qtype, None, out)
        if not (isinstance(indices, Symbolic) or library_of(indices) or is_plain(indices)):
            with naming(self.__name__):
                indices = HostData(indices)
        shapes = q.shape, tuple(shape_of(indices))
        form, shape = remembered(self.__name__, self._result, q.qtype._form, *shapes, options)
        operands, described = (
            (*operands_of(q), indices),
            (q.qtype._form, q._length, options, fill_value, form),
        )
        if form is None:
            return run(self, operands, (*described, "real"), out)
        if qtype.axis is not None:
            qtype = QType._unchecked(form, *run(self, operands, (*described, "scales")))
        length = None if q._length is None else shape[-1]
        data = run(self, operands, (*described, "codes"), data_of_out(self.__name__, out, qtype, length))
        return finished(data, qtype, length, out)

    def _result(self, form: Form, source: Shape, indices: Shape, options: Any) -> tuple[Form | None, Shape]:
        selection = self._select(source, Node(graph.Input(0), (), indices, int64), *options)
        shape = graph.take(graph.ramp(source, [0] * len(source)), selection.axis, selection.positions).shape
        return result_form(form, source, selection, shape), shape

    def __call__(self, data: Node, scale: Node, zero: Node, indices: Node, *described: Any) -> Any:
        form, length, options, fill_value, result, part = described
        codes, scales = quantized.opened(data, scale, zero, form, length)
        selection = self._select(codes.shape, plan.needed(indices), *options)
        if part == "real":
            return selection.read_or(quantized.real(codes, scales), fill_value)

        def gathered(node: Node) -> Node:
            return graph.take(node, selection.axis, selection.positions) if node.shape else node

        scales = scales._replace(scale=gathered(scales.scale), zero=gathered(scales.zero))
        if part == "scales":
            shape = scales.scale.shape
            return tuple(_compact(graph.broadcast(node, shape), result) for node in scales[1:])

        def fill(_: Shape) -> Node:
            return quantized.quantize(
                constant(float(arguments.real(fill_value, "fill_value")), float32), scales
            )

        return quantized.closed(selection.read(codes, fill), scales.storage, data.dtype is not codes.dtype)


def result_form(form: Form, source: Shape, selection: Selection, shape: Shape) -> Form | None:
    """The form of the gathered scales, or None if they would differ from element to element."""
    storage, axis, block = form
    if storage.endswith(("int4", "e2m1fn")) and not shape:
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
        return (storage, min(along), block) if is_read_in_order and not along & others else None
    if len(along) <= 1:
        return storage, min(along, default=None), None
    return None if len(shape) - 1 in along else (storage, len(shape) - 1, shape[-1])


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
    return graph.view(numbers, coordinates, quantized.scale_shape(form, numbers.shape))


gather = QuantizedGather("gather", plan.along_axis)
gather_elements = QuantizedGather("gather_elements", plan.by_element)
gather_nd = QuantizedGather("gather_nd", plan.by_tuple)
