"""The array API namespace that ``array_namespace(x)`` gives inside a fused function."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xops._broadcast import functions
from xops._broadcast.trace import NotTraceable, Trace, Traced, current_trace
from xops._core import arguments, dtypes

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
isdtype = np.isdtype


def _trace() -> Trace:
    trace = current_trace.get()
    if trace is None:
        raise TypeError("broadcast: this namespace works only while its fused function runs")
    return trace


def _elementwise(name: str, arity: int) -> Callable[..., Traced]:
    def function(*args: Any, **options: Any) -> Traced:
        if len(args) != arity or options:
            raise NotTraceable(f"{name} with {len(args)} arguments and options {list(options)}")
        return _trace().apply(name, *args)

    function.__name__ = name
    return function


where = _elementwise("where", 3)
globals().update({name: _elementwise(name, ufunc.nin) for name, ufunc in functions.UFUNCS.items()})


def asarray(x: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Traced:
    array = _trace().stand_in(x)
    return array if dtype is None else array.astype(dtype)


def astype(x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Traced:
    return asarray(x).astype(dtype)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Traced:
    x = asarray(x)
    dtype = x._node.dtype
    # As in NumPy, an int bound that the dtype cannot pass is no bound rather than an error.
    if min is not None and not (dtype.is_integer and type(min) is int and min < dtype.min):
        x = x._trace.apply("maximum", x, min)
    if max is not None and not (dtype.is_integer and type(max) is int and max > dtype.max):
        x = x._trace.apply("minimum", x, max)
    return x


def broadcast_to(x: Any, /, shape: Sequence[int]) -> Traced:
    return _trace().record(functions.broadcast_to, (x,), (arguments.shape(shape, "broadcast_to: shape"),))


def expand_dims(x: Any, /, axis: int = 0) -> Traced:
    x = asarray(x)
    return x[(*[slice(None)] * arguments.axis(axis, x.ndim + 1, "expand_dims: axis"), None)]


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Traced:
    return broadcast_to(astype(fill_value, x.dtype if dtype is None else dtype), x.shape)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Traced:
    return full_like(x, 0, dtype=dtype)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Traced:
    return full_like(x, 1, dtype=dtype)


def imag(x: Any, /) -> Traced:
    return zeros_like(_trace().apply("real", x))


def _dtype_of(x: Any) -> Any:
    return dtypes.resolve(x if isinstance(x, type) else getattr(x, "dtype", x)).numpy


def finfo(x: Any, /) -> Any:
    dtype = _dtype_of(x)
    return (np if dtype.isbuiltin == 1 else importlib.import_module("ml_dtypes")).finfo(dtype)


def iinfo(x: Any, /) -> Any:
    return np.iinfo(_dtype_of(x))


def result_type(*args: Any) -> Any:
    return np.result_type(*(x if type(x) in (int, float, bool) else _dtype_of(x) for x in args))


def __getattr__(name: str) -> Any:
    if name in dtypes.BY_NAME:
        return dtypes.resolve(name).numpy
    raise NotTraceable(f"the function {name!r}")
