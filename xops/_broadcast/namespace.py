"""The array API namespace that ``array_namespace(x)`` gives inside a fused function."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np

from xops._broadcast.definitions import BroadcastLike, BroadcastTo
from xops._broadcast.stand_in import NotTraceable, Traced
from xops._broadcast.trace import Trace, current_trace
from xops._ir import arguments, dtypes, symbols
from xops._ir.functions import BY_ANY_NAME, CLIP
from xops._ir.graph import Node
from xops._ir.promotion import Operand
from xops._runtime.adapters import library_of
from xops._runtime.dialects import NUMPY_RULES, Scalar, Weak, spelled
from xops._runtime.typing import HasDType

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None


def _trace() -> Trace:
    trace = current_trace.get()
    if trace is None:
        raise TypeError("broadcast: this namespace works only while its fused function runs")
    return trace


def _elementwise(name: str, arity: int) -> Callable[..., Traced]:
    spelling = spelled(name, "function")

    def function(*args: object, **options: object) -> Traced:
        if len(args) != arity or options:
            raise NotTraceable(f"{name} with {len(args)} arguments and options {list(options)}")
        return _trace().apply(spelling, *args)

    function.__name__ = name
    return function


globals().update({name: _elementwise(name, f.arity) for name, f in BY_ANY_NAME.items() if f is not CLIP})


def _is_captured(x: object) -> TypeGuard[HasDType]:
    """Whether `x` is a real array of the call's library. A view of it must then be a real one too."""
    trace = _trace()
    library = library_of(x)
    return library is not None and trace.dialect is not NUMPY_RULES and library.dialect(x) is trace.dialect


def asarray(x: Any, /, *, dtype: object = None, device: object = None, copy: bool | None = None) -> Any:
    trace = _trace()
    if type(x) is Traced:
        array = x if dtype is None and not copy else x.astype(dtype or x.dtype, copy=bool(copy))
        return trace.as_kind(x.astype(array.dtype), Node) if array._step.kind is Scalar else array
    if _is_captured(x) and not copy and (dtype is None or dtypes.resolve(dtype) is dtypes.resolve(x.dtype)):
        return x
    if dtype is not None or library_of(x):
        return trace.as_kind(trace.converted(x, dtype or x.dtype, True), Node)
    outcome = trace.dialect.outcome_of_numbers(symbols.pinned(x))
    return trace.as_kind(trace.converted(x, outcome.dtype, True), outcome.kind)


def astype(x: HasDType, dtype: object, /, *, copy: bool = True, device: object = None) -> HasDType:
    return _trace().converted(x, dtype, copy) if copy or type(x) is Traced else asarray(x, dtype=dtype)


def clip(x: object, /, min: object = None, max: object = None) -> Traced:
    return _trace().apply(spelled("clip", "function"), x, min, max)


def broadcast_to(x: object, /, shape: Sequence[int]) -> HasDType:
    trace, sizes = _trace(), arguments.shape(shape, "broadcast_to: shape")
    if _is_captured(x):
        return trace.dialect.xp.broadcast_to(x, sizes)
    return asarray(x).viewed(lambda x: x._trace.moved(x, BroadcastTo.of(sizes)))


def expand_dims(x: object, /, axis: int = 0) -> HasDType:
    array = asarray(x)
    return array[(*[slice(None)] * arguments.axis(axis, array.ndim + 1, "expand_dims: axis"), None, ...)]


def full_like(x: HasDType, /, fill_value: object, *, dtype: object = None, device: object = None) -> Traced:
    trace = _trace()
    value = trace.converted(fill_value, x.dtype if dtype is None else dtype, True)
    is_weak = dtype is None and (
        x._step.kind is Weak if type(x) is Traced else getattr(x, "weak_type", False)
    )
    like = (BroadcastLike.of(), x) if type(x) is Traced else (BroadcastTo.of(tuple(x.shape)),)
    return trace.as_kind(trace.moved(value, *like), Weak if is_weak else Node)


def zeros_like(x: HasDType, /, *, dtype: object = None, device: object = None) -> Traced:
    return full_like(x, 0, dtype=dtype)


def ones_like(x: HasDType, /, *, dtype: object = None, device: object = None) -> Traced:
    return full_like(x, 1, dtype=dtype)


def real(x: object, /) -> HasDType:
    array = asarray(x)
    if dtypes.resolve(array.dtype).kind == "c":
        raise NotTraceable("a part of a complex array")
    return x if _is_scalar(x) else array[...]


def imag(x: object, /) -> Traced:
    zeros = zeros_like(real(x))
    return _trace().as_kind(zeros, Scalar) if _is_scalar(x) else zeros


def _is_scalar(x: object) -> TypeGuard[Traced]:
    """The parts of a NumPy scalar are scalars, which ``+=`` replaces rather than changes."""
    return type(x) is Traced and x._step.kind is Scalar


def _native(x: object) -> Any:
    """The library's dtype for an array, or for a dtype of any library."""
    return _trace().dialect.native(dtypes.resolve(x if isinstance(x, type) else getattr(x, "dtype", x)))


def finfo(x: object, /) -> object:
    xp, dtype = _trace().dialect.xp, _native(x)
    return (importlib.import_module("ml_dtypes") if xp is np and dtype.isbuiltin != 1 else xp).finfo(dtype)


def iinfo(x: object, /) -> object:
    return _trace().dialect.xp.iinfo(_native(x))


def isdtype(dtype: object, kind: object) -> bool:
    return _trace().dialect.xp.isdtype(_native(dtype), kind)


def result_type(*args: object) -> object:
    dialect = _trace().dialect
    operands = [Operand(x._step.node(x._shape)) for x in args if type(x) is Traced]
    others = [x if type(x) in (int, float, bool) else _native(x) for x in args if type(x) is not Traced]
    return dialect.ask(lambda *samples: dialect.xp.result_type(*samples, *others), operands)


# What stands in for each function of NumPy that has the name of one here.
FOR_NUMPY = {
    getattr(np, name): own
    for name, own in list(globals().items())
    if isinstance(own, FunctionType) and name in np.__all__
}


def __getattr__(name: str) -> object:
    if name in dtypes.BY_NAME:
        return getattr(_trace().dialect.xp, name, None) or dtypes.resolve(name).numpy
    raise NotTraceable(f"the function {name!r}")
