"""Arguments and results as what a torch graph can hold: a list of tensors, and a form of constants.

Dynamo traces `encoded` on the way into a call and `decoded` on the way out, so both are plain Python.
"""

from __future__ import annotations

import pkgutil
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from xops._cast import quantized
from xops._cast.qarray import QArray, flattened, unflattened
from xops._cast.qtype import QType, assembled, form_of, parts_of
from xops._ir import dtypes
from xops._peek.tensor import Tensor
from xops._runtime.definitions import Op
from xops._runtime.operands import HostData

# A kind, followed by a constant, the number of a tensor or of a step, or the forms of the value's parts.
Form = tuple[Any, ...]

# Immutable objects that compiled code refers to by `id`, on which Dynamo guards.
_objects: dict[int, object] = {}


class NotEncodable(Exception):
    """A value that no graph can hold, such as a NumPy array."""


class Reference:
    """Stands for the result of an earlier step."""

    number: int


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(x: object) -> None:
    _objects[id(x)] = x


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _kept(key: int) -> object:
    return _objects[key]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _merge_layers(x: Tensor) -> None:
    _ = x.values  # for real, since Dynamo could not trace it


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _dtype_name(dtype: object) -> str:
    return dtypes.resolve(dtype, packed=True).name


class Sizes(NamedTuple):
    """Sizes on their way out of a node. No constant can hold a symbol, but the shape of a tensor can."""

    sizes: tuple[int, ...]


def encoded(x: object, tensors: list[torch.Tensor]) -> Form:
    """The form of `x`. Its tensors are appended to `tensors`."""
    if isinstance(x, slice):  # first, since most questions about one make Dynamo pin its bounds
        return "slice", *[encoded(part, tensors) for part in (x.start, x.stop, x.step)]
    if isinstance(x, torch.Tensor):
        tensors.append(x)
        return "tensor", len(tensors) - 1
    if isinstance(x, Sizes):
        tensors.append(torch.empty((0, *x.sizes), device="meta"))
        return "sizes", len(tensors) - 1
    if isinstance(x, QType) and isinstance(form_of(x), Reference):
        return encoded(form_of(x), tensors)  # the step that makes it
    if isinstance(x, Reference):
        return "step", x.number
    if x is None or isinstance(
        x, (bool, int, float, complex, str, torch.dtype, torch.device, torch.memory_format)
    ):
        return "constant", x
    if x is ...:
        return ("ellipsis",)
    if isinstance(x, (type, np.dtype)):
        return "constant", _dtype_name(x)
    if isinstance(x, (HostData, dtypes.DType, types.FunctionType)):
        _keep(x)
        return "object", id(x)
    if isinstance(x, Tensor):
        _keep(x)
        _merge_layers(x)
        return "Tensor", ("object", id(x)), encoded(x.values, tensors)
    kind, parts = _opened(x)
    return kind, *[encoded(part, tensors) for part in parts]


def _opened(x: object) -> tuple[str, Sequence[object]]:
    if isinstance(x, quantized.Form):
        return "Form", list(x)
    if isinstance(x, (tuple, list, range)):
        return "tuple" if isinstance(x, tuple) else "list", list(x)
    if isinstance(x, dict):
        return "dict", list(x.items())
    if isinstance(x, QArray):
        return "QArray", flattened(x)
    if isinstance(x, QType):
        return "QType", parts_of(x)
    if isinstance(x, Op):
        return "Op", (f"{type(x).__module__}:{type(x).__qualname__}", *x.options)
    raise NotEncodable


def decoded(form: Form, tensors: Sequence[torch.Tensor], steps: Sequence[object] = ()) -> Any:
    kind = form[0]
    if kind == "constant":
        return _specialised(form[1])
    if kind == "tensor" or kind == "step":
        return (tensors if kind == "tensor" else steps)[form[1]]
    if kind == "sizes":
        return tuple(tensors[form[1]].shape[1:])
    if kind == "object":
        return _kept(form[1])
    if kind == "ellipsis":
        return ...
    parts = [decoded(part, tensors, steps) for part in form[1:]]
    if kind == "QArray":
        data, qtype, length, real = parts
        return unflattened(data, qtype, length[0] if type(length) is tuple else length, real)
    if kind == "QType":
        return assembled(parts[0], *map(_pinned, parts[1:]))
    if kind == "Form":
        return quantized.Form(*map(_pinned, parts))
    if kind == "Op":
        return pkgutil.resolve_name(parts[0]).of(*parts[1:])
    if kind == "Tensor":
        return parts[0].with_values(parts[1])
    if kind == "slice":
        return slice(*parts)
    return tuple(parts) if kind == "tuple" else dict(parts) if kind == "dict" else parts


def _specialised(x: object) -> object:
    """A float stays a symbol only if it was computed from sizes. Dynamo cannot pass any other to an op."""
    if not isinstance(x, torch.SymFloat):
        return x
    sources = x.node.expr.free_symbols
    return x if sources and all(source.is_integer for source in sources) else float(x)


def _pinned(x: Any) -> Any:
    """Asking a symbol for its value makes the compiled code guard on it."""
    if isinstance(x, tuple):
        return tuple([_pinned(item) for item in x])
    return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x
