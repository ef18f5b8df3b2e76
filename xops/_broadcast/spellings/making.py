"""New arrays, conversions, and questions about an array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xops._broadcast import sharing
from xops._broadcast.movement import Arange
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, indexing, shaping
from xops._broadcast.spellings.basics import Given, array, call, cast, current, dtype_of, resolved
from xops._broadcast.spellings.sizes import with_sizes
from xops._broadcast.stand_in import Traced
from xops._ir import dtypes, graph
from xops._ir.dtypes import DType
from xops._ir.element import element, flat
from xops._ir.graph import Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.promotion import Operand
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Op
from xops._runtime.dialects import Scalar, Weak
from xops._runtime.operands import HostData


def copy(x: Given) -> Traced:
    return asarray(x, copy=True)


def astype(x: Given, dtype: Given, copy: bool = True) -> Traced:
    if not copy and type(x) is not Traced:
        return asarray(x, dtype)
    return current().converted(x, resolved(dtype), copy)


def asarray(x: Given, dtype: Given = None, copy: bool | None = None) -> Any:
    trace = current()
    if type(x) is Traced:
        if x._step.kind is Scalar:
            return trace.as_kind(trace.converted(x, resolved(dtype or dtype_of(x)), True), Node)
        return x if dtype is None and not copy else astype(x, dtype or dtype_of(x), bool(copy))
    if basics.is_captured(x) and not copy and (dtype is None or resolved(dtype) is dtypes.resolve(x.dtype)):
        return x
    if dtype is not None or library_of(x):
        return trace.as_kind(trace.converted(x, resolved(dtype or x.dtype), True), Node)
    return trace.as_kind(x := array(x), Node if x._step.kind is Scalar else x._step.kind)


def check_device(device: Given) -> None:
    own = str(getattr(next(filter(library_of, current().operands), None), "device", None))
    if device is not None and str(device) not in (own, own.partition(":")[0]):
        raise NotTraceable(f"moving an array from {own} to {device}", "move the arguments or the result")


def to(x: Given, targets: Given = (), dtype: Given = None, copy: bool = False) -> Traced:
    """torch's: to a device, a dtype, both, or those of another tensor."""
    x = array(x)
    for target in targets:
        if hasattr(target, "shape"):
            check_device(target.device)
            dtype = target.dtype
        elif isinstance(target, bool):
            raise NotTraceable("a flag of .to() by position", "give it by name")
        elif isinstance(target, str | int) or hasattr(target, "index"):
            check_device(target)
        elif target is not None:
            dtype = target
    return astype(x, dtype or dtype_of(x), copy)


def to_type(x: Given, dtype: Given = None) -> Traced:
    if dtype is None or isinstance(dtype, str | type):
        raise NotTraceable("the type of a tensor", "use .dtype and .to(dtype)")
    return to(x, dtype=dtype)


def contiguous(x: Given) -> Traced:
    return sharing.perhaps_viewed(x := array(x), basics.copy(x))


def as_contiguous(x: Given, dtype: Given = None) -> Traced:
    return contiguous(shaping.at_least(asarray(x, dtype), 1))


def as_scalar_type(x: Given, dtype: Given) -> Traced:
    return astype(x, dtype, copy=False) if x.ndim else basics.scalar_if_0d(astype(x, dtype))


def detach(x: Given) -> Traced:
    return sharing.perhaps_viewed(x := array(x), basics.detached(x))


@element(flat)
def _same_bits(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.bitcast(x, dtype)


class _Reinterpreted(Op):
    name = "view"
    dtype: DType

    def define(self, x: Node) -> Node:
        return graph.apply(_same_bits, self.dtype, x, options=(self.dtype,))


def reinterpret(x: Given, dtype: Given = None) -> Traced:
    x = array(x)
    source, target = dtype_of(x), dtype_of(x) if dtype is None else resolved(dtype)
    if source is target:
        return x[...]
    if source.bits != target.bits or target.kind in "bc" or source.kind == "c":
        raise NotTraceable(f"viewing {source} as {target}", "keep the width, and use shifts and astype")

    def viewed_as(x: Traced, dtype: DType) -> Traced:
        is_whole = not dtype.is_float and not dtype_of(x).is_float
        return cast(x, dtype) if is_whole else x._trace.moved(x, _Reinterpreted.of(dtype))

    return sharing.viewed(x, lambda x: viewed_as(x, target), lambda x, new: viewed_as(new, source))


def view(x: Given, shape: Given = (), dtype: Given = None) -> Traced:
    """torch's: in another shape, or as another dtype."""
    if len(shape) == 1 and hasattr(shape[0], "is_floating_point") and not hasattr(shape[0], "shape"):
        (dtype,) = shape
    return shaping.view(x, shape) if dtype is None else reinterpret(x, dtype)


def full_like(x: Given, fill_value: Given, dtype: Given = None, shape: Given = None) -> Traced:
    trace, kind = current(), resolved(x.dtype if dtype is None else dtype)
    value = basics.copy(indexing.assigned(fill_value, kind))
    is_weak = dtype is None and (
        x._step.kind is Weak if type(x) is Traced else getattr(x, "weak_type", False)
    )
    if type(x) is Traced and shape is None:
        result = basics.spread_like(value, x)
    else:
        result = basics.copy(shaping.broadcast_to(value, tuple(x.shape) if shape is None else shape))
    return trace.as_kind(result, Weak if is_weak else Node)


def full(shape: Given, fill_value: Given, dtype: Given = None) -> Traced:
    value = array(fill_value) if dtype is None else indexing.assigned(fill_value, resolved(dtype))
    return basics.copy(shaping.broadcast_to(value, shape))


def blank(shape: Given, dtype: Given = None, value: float = 0.0) -> Traced:
    """`zeros`, `ones` or `empty`."""
    return full(shape, value, dtype or dtype_of(array(value)))


def fill(x: Given, value: Given) -> Traced:
    return basics.store(x, indexing.assigned(value, dtype_of(basics.target(x))))


def copy_to(x: Given, value: Given, where: Given = True) -> None:
    value = cast(value, dtype_of(basics.target(x)))
    basics.store(x, value if where is True else call("where", where, value, x))


def put_mask(x: Given, mask: Given, values: Given) -> None:
    if array(values).ndim and array(values).shape != x.shape:
        raise NotTraceable(
            "putmask with values that repeat", "give one number, or an array of the same shape"
        )
    copy_to(x, values, mask)


def new_tensor(x: Given, data: Given, dtype: Given = None) -> Traced:
    return basics.detached(asarray(data, dtype or x.dtype, copy=True))


def _count_up(x: Node, shape: Shape, dtype: DType) -> Node:
    return Arange(shape[0], dtype).define(graph.constant(0), graph.constant(1))


def positions(count: int, dtype: DType = dtypes.int64) -> Traced:
    return basics.copy(with_sizes(_count_up, cast(False, dtypes.bool_), (count,), dtype))


def arange(start: Given, stop: Given = None, step: Given = 1, dtype: Given = None) -> Traced:
    start, stop = (0, start) if stop is None else (start, stop)
    if all(type(n) is int for n in (start, stop, step)):
        values = positions(len(range(start, stop, step)))
        values = values if (start, step) == (0, 1) else values * step + start
        return cast(values, dtype_of(array(1)) if dtype is None else resolved(dtype))
    dialect = current().dialect  # whose own rounding of float steps counts
    made = dialect.xp.arange(start, stop, step, dtype=dtype and dialect.native(resolved(dtype)))
    return asarray(HostData(made) if type(made) is np.ndarray else made, made.dtype, copy=True)


def triangle(x: Given, k: Given = 0, is_lower: bool = True) -> Traced:
    x = array(x)
    if x.ndim < 2:
        raise NotTraceable("a triangle of fewer than two axes", "broadcast the array first")
    above = positions(x.shape[-1]) - positions(x.shape[-2])[:, None]
    return call("where", above <= k if is_lower else above >= k, x, cast(0, dtype_of(x)))


def one_hot(x: Given, num_classes: Given = -1) -> Traced:
    if num_classes < 0:
        raise NotTraceable("one_hot whose shape depends on values", "give num_classes")
    classes = positions(num_classes)
    checked = indexing.take(classes, x, wraps=False)
    return cast(checked[..., None] == classes, dtypes.int64)


def real(x: Given) -> Any:
    if dtypes.resolve((values := asarray(x)).dtype).kind == "c":
        raise NotTraceable("a part of a complex array")
    return x if _is_scalar(x) else values[...]


def imag(x: Given) -> Traced:
    zeros = full_like(real(x), 0)
    return current().as_kind(zeros, Scalar) if _is_scalar(x) else zeros


def _is_scalar(x: Given) -> bool:
    """The parts of a NumPy scalar are scalars, which ``+=`` replaces rather than changes."""
    return type(x) is Traced and x._step.kind is Scalar


# Questions.


def rank(x: Given) -> int:
    return array(x).ndim


def shape_of(x: Given) -> Shape:
    return array(x).shape


def count(x: Given, axis: Given = None) -> int:
    return math.prod(shape_of(x)) if axis is None else shape_of(x)[axis]


def item_size(x: Given) -> int:
    return dtype_of(array(x)).itemsize


def byte_count(x: Given) -> int:
    return count(x) * item_size(x)


def has_kind(x: Given, kinds: str) -> bool:
    return dtype_of(array(x)).kind in kinds


def is_on(x: Given, place: str) -> bool:
    return str(array(x).device).startswith(place)


def native(x: Given) -> Any:
    """The library's dtype for an array, or for a dtype of any library."""
    return current().dialect.native(dtypes.resolve(x if isinstance(x, type) else getattr(x, "dtype", x)))


def result_type(args: Given) -> object:
    dialect = current().dialect
    operands = [Operand(x._step.node(x._shape)) for x in args if type(x) is Traced]
    others = [x if type(x) in (int, float, bool) else native(x) for x in args if type(x) is not Traced]
    return dialect.ask(lambda *samples: dialect.xp.result_type(*samples, *others), operands)
