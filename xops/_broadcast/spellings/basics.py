"""What the operations share: the trace under way, and the reading of arrays, axes and dtypes."""

from __future__ import annotations

import functools
from typing import Any, TypeGuard

import numpy as np

from xops._broadcast import sharing
from xops._broadcast.definitions import BroadcastLike
from xops._broadcast.refusals import MAKE_A_LOCAL, NotTraceable
from xops._broadcast.stand_in import Traced, holds_stand_in, traced
from xops._broadcast.trace import Trace, current_trace
from xops._ir import arguments, dtypes, functions, graph, symbols
from xops._ir.dtypes import DType
from xops._ir.graph import Node
from xops._ir.promotion import Operand
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Op
from xops._runtime.dialects import NUMPY_RULES, Dialect, Scalar, spelled
from xops._runtime.typing import HasDType

# What users pass: a stand-in, a captured array, a number or a list. The operations check which it is.
Given = Any


def current() -> Trace:
    trace = current_trace.get()
    if trace is None:
        raise TypeError("broadcast: this array or namespace works only while its fused function runs")
    return trace


def call(name: str, *args: Given) -> Traced:
    """The library's own elementwise function."""
    trace = current()
    return trace.apply(spelled(name, "function" if trace.dialect is NUMPY_RULES else "own"), *args)


def array(x: Given) -> Traced:
    """A stand-in for `x`, which is not to be changed unless `x` is one."""
    trace = current()
    if type(x) is Traced or holds_stand_in(x):
        return trace.value_of(x)
    if library_of(x):
        return trace.settled_argument(x)
    if isinstance(x, np.generic):
        return trace.converted(x, x.dtype, True)
    if not isinstance(x, list | tuple | range | int | float) and not symbols.is_symbol(x):
        return trace.value_of(x)  # which says what is wrong with it
    x = list(x) if isinstance(x, range) else x
    outcome = trace.dialect.outcome_of_numbers(symbols.pinned(x))
    return trace.as_kind(trace.converted(x, outcome.dtype, True), outcome.kind)


def is_captured(x: object) -> TypeGuard[HasDType]:
    """Whether `x` is a real array of the call's library. A view of it must then be a real one too."""
    dialect, library = current().dialect, library_of(x)
    return library is not None and dialect is not NUMPY_RULES and library.dialect(x) is dialect


def on_host(values: Given) -> np.ndarray | None:
    """The numbers of a list or of a captured NumPy array, which can be read at once."""
    if holds_stand_in(values) or (isinstance(values, list | tuple) and any(map(library_of, values))):
        return None
    is_known = isinstance(values, list | tuple | range | int | float | np.generic | np.ndarray)
    return np.asarray(symbols.pinned(values)) if is_known else None


def copy(x: Given) -> Traced:
    x = array(x)
    return traced(x._trace, x._step, x._shape)


def dtype_of(x: Traced) -> DType:
    return x._step.dtype


def resolved(dtype: Given) -> DType:
    """A dtype as users spell it: that of any library, a Python type, or a code such as "f4"."""
    if isinstance(dtype, str) and dtype not in dtypes.BY_NAME:
        dtype = np.dtype(dtype)
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        raise NotTraceable(f"the byte order of {dtype}", "swap the bytes outside")
    return current().dialect.canonical(dtypes.resolve(dtype, "broadcast: dtype"))


def cast(x: Given, dtype: DType) -> Traced:
    return current().converted(x, dtype, False)


def wide(dtype: DType) -> DType:
    """The float dtype in which a result of `dtype` is computed."""
    return dtypes.float64 if dtype is dtypes.float64 else dtypes.float32


def asked(name: str, *given: DType) -> DType:
    """The dtype of the library's function `name` on an array of the `given` dtype, or on several."""
    return _asked(current().dialect, name, given)


@functools.lru_cache(4096)
def _asked(dialect: Dialect, name: str, given: tuple[DType, ...]) -> DType:
    def question(xp: Any, *empty: HasDType) -> HasDType:
        samples = [xp.broadcast_to(sample, (2,)) for sample in empty]
        return dialect.function(name)(samples if len(samples) > 1 else samples[0])

    if outcome := dialect.outcome(question, [Operand(graph.constant(0, dtype)) for dtype in given]):
        return outcome.dtype
    if dialect is NUMPY_RULES:
        raise TypeError(f"broadcast: {name} is not defined for {' and '.join(map(str, given))}")
    return _asked(NUMPY_RULES, name, given)


def scalar_if_0d(x: Traced) -> Traced:
    """NumPy gives a scalar for a result with no axes. Unlike an array, ``+=`` replaces it."""
    return x._trace.as_kind(x, Scalar if not x._shape and x._trace.dialect.xp is np else Node)


def axis_of(axis: Given, rank: int) -> int:
    try:
        return arguments.axis(symbols.pinned(axis), rank, "broadcast: axis")
    except ValueError as error:
        raise np.exceptions.AxisError(str(error)) from None  # both NumPy's ValueError and torch's IndexError


def axes_of(axis: Given, rank: int) -> tuple[int, ...]:
    """In the order given. None is all of them."""
    if axis is None:
        return tuple(range(rank))
    if not rank and isinstance(axis, int) and axis in (0, -1):
        return ()
    axes = tuple([axis_of(item, rank) for item in listed(axis)])
    if len(set(axes)) < len(axes):
        raise ValueError(f"broadcast: axis {axis!r} repeats an axis")
    return axes


def listed(given: Given) -> tuple[Any, ...]:
    return tuple(given) if arguments.is_sequence(given) else (given,)


def along(axis: int, item: object) -> tuple[object, ...]:
    """The key that has `item` at `axis`."""
    return (*[slice(None)] * axis, item, ...)


def target(out: Given) -> Traced:
    """`out`, which is about to be changed."""
    if type(out) is not Traced:
        # torch swallows a TypeError of an operator, and Python would go on with it out of place.
        trace = current()
        trace.refusal = NotTraceable(
            "changing an array that it captured or made", f"write y = y + z, or {MAKE_A_LOCAL}"
        )
        raise trace.refusal
    return current().value_of(out)


def store(out: Given, value: Traced, casts_freely: bool = False) -> Traced:
    """Put the result `value` in the array `out`."""
    out = target(out)
    source, dtype = dtype_of(value), dtype_of(out)
    loses_kind = "bif".index(source.kind.replace("u", "i")) > "bif".index(dtype.kind.replace("u", "i"))
    if (loses_kind and not casts_freely) or not graph.broadcasts_to(value._shape, out._shape):
        raise TypeError(
            f"broadcast: the result is {source}{list(value._shape)}, "
            f"which {dtype}{list(out._shape)} cannot hold"
        )
    value = cast(value, dtype)
    sharing.write(out, value if symbols.same_shape(value._shape, out._shape) else spread_like(value, out))
    return out


def spread_like(x: Traced, like: Traced) -> Traced:
    return x._trace.moved(x, BroadcastLike.of(), like)


class _Detached(Op):
    name = "detach"

    def define(self, x: Node) -> Node:
        return functions.detached(x)


def detached(x: Traced) -> Traced:
    return x._trace.moved(x, _Detached.of())
