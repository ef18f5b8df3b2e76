"""The three scatters. Each writes where the gather of its name would read."""

from __future__ import annotations

from xops._gather import selections
from xops._gather.rule import DROP
from xops._gather.selections import Selection, needed
from xops._ir import arguments, graph, scatters
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_
from xops._ir.folds import Reducer
from xops._ir.graph import Node, Shape
from xops._runtime.definitions import Op

_REDUCERS: dict[str, Reducer | None] = {"set": None, **{name: x for x, name in scatters.NAMES.items()}}
_FOR_BOOLS = {"sum": "max", "prod": "min"}
_MODES = ("raise", "clip", "wrap", "drop")
_KINDS = {"b": 0, "u": 0, "i": 0, "f": 1}  # updates may be of the kind of x, or of an earlier one


class _Scatter(Op):
    op: object
    mode: object
    wrap_negative: object
    is_in_place: bool

    def select(self, shape: Shape, indices: Node, mode: object) -> Selection:
        raise NotImplementedError

    def define(self, x: Node, indices: Node | None, updates: Node | None) -> Node:
        name, mode = (
            arguments.choice(self.op, "op", list(_REDUCERS)),
            arguments.choice(self.mode, "mode", _MODES),
        )
        if type(x.op) is graph.Number or updates is None:
            raise TypeError("updates must be numbers, not None" if updates is None else "x must be an array")
        axis, positions, _ = self.select(x.shape, needed(indices), DROP if mode == "drop" else mode)
        shape = graph.take(x, axis, positions).shape
        if not graph.broadcasts_to(updates.shape, shape):
            raise ValueError(
                f"updates of shape {updates.shape} do not broadcast to {shape}, which indices select"
            )
        reducer = _REDUCERS[_FOR_BOOLS.get(name, name) if x.dtype is bool_ else name]
        if reducer and x.dtype.kind == "c":
            raise TypeError(f"x must hold real numbers for op {name!r}, not {x.dtype}")
        working = scatters.working_dtype(reducer, x, shape) if reducer else x.dtype
        op = graph.Scatter(axis, reducer, mode == "drop", "in place" if self.is_in_place else "copy")
        return scatters.scatter(
            op, x, graph.broadcast(_converted(updates, x.dtype, working), shape), positions
        )


def _converted(updates: Node, dtype: DType, working: DType) -> Node:
    source = updates.dtype
    if source is not dtype and not _KINDS.get(source.kind, 2) <= _KINDS.get(dtype.kind, -1):
        raise TypeError(f"updates of dtype {source} cannot go into x of dtype {dtype}; cast them first")
    if dtype.is_integer and not dtype.min <= source.min <= source.max <= dtype.max:
        return convert(updates, dtype, overflow="raise", argument="updates")
    return convert(convert(updates, bool_) if dtype is bool_ else updates, working)


class Scatter(_Scatter):
    name = "scatter"
    axis: object

    def select(self, shape: Shape, indices: Node, mode: object) -> Selection:
        return selections.along_axis(shape, indices, self.axis, 0, mode, self.wrap_negative)


class ScatterElements(_Scatter):
    name = "scatter_elements"
    axis: object

    def select(self, shape: Shape, indices: Node, mode: object) -> Selection:
        return selections.by_element(shape, indices, self.axis, mode, self.wrap_negative)


class ScatterNd(_Scatter):
    name = "scatter_nd"

    def select(self, shape: Shape, indices: Node, mode: object) -> Selection:
        return selections.by_tuple(shape, indices, 0, mode, self.wrap_negative)
