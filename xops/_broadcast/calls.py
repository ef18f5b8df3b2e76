"""One call of a fused function: stand-ins for its arguments, the trace, and the run of what it returned."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xops._broadcast import aliases
from xops._broadcast.captured import SMALL_BYTES
from xops._broadcast.constructors import rebound
from xops._broadcast.memos import UNKNOWN, remembered_call
from xops._broadcast.returns import Returned
from xops._broadcast.stand_in import Traced
from xops._broadcast.trace import Trace, current_trace
from xops._cast.qarray import (
    QArray,
    with_arrays,
)
from xops._cast.qtype import arrays_of
from xops._ir import dtypes, symbols
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.dialects import NUMPY_RULES
from xops._runtime.operands import library_for
from xops._runtime.public import public
from xops._runtime.typing import HasDType
from xops._runtime.wrappers import holds_numbers, loaded, wrapper_of

Result = TypeVar("Result")

_NO_ARRAYS = frozenset([Traced, QArray, float, int, type(None)])
_current = current_trace.get


@public(stand_in="fused_call")
def fused_call(
    fn: Callable[..., Result], given: Sequence[Any], kwargs: dict[str, object], out: object, by_numpy: bool
) -> Result:
    if outer := _current():
        return _inlined(outer, fn, given, kwargs, out, by_numpy)
    if (result := remembered_call(fn, given, kwargs, out, by_numpy)) is not UNKNOWN:
        return result
    trace, args = Trace(), list[object]()
    for arg in given:
        args.append(trace.argument(arg) if type(arg) in LIBRARY_BY_TYPE else _stand_in(trace, arg))
    named = kwargs and {name: _stand_in(trace, arg) for name, arg in kwargs.items()}
    if trace.has_wrappers or (not trace.operands and any(map(holds_numbers, (*given, *kwargs.values())))):
        return loaded("calls").fused(fn, given, kwargs, out, by_numpy)
    if not trace.operands:  # NumPy scalars are the only arrays there are
        args = [trace.argument(np.asarray(arg)) if isinstance(arg, np.generic) else arg for arg in args]
    aliases.check(fn, trace.operands)
    returned = trace.call(fn if trace.own_dialect.methods == "Tensor" else rebound(fn), args, named, by_numpy)
    return Returned.of(trace, returned).computed(trace.operands, out)


def _stand_in(
    trace: Trace, arg: Any, array: Callable[[Trace, HasDType], HasDType] = Trace.argument
) -> object:
    kind = type(arg)
    if kind not in _NO_ARRAYS and wrapper_of(arg):
        trace.has_wrappers = True
    elif kind in LIBRARY_BY_TYPE or (kind not in _NO_ARRAYS and library_of(arg)):
        return array(trace, arg)
    if kind is QArray:
        trace.trust(*arrays_of(arg.qtype))  # they are a part of the argument, though they get no stand-in
        return with_arrays(arg, lambda x: _stand_in(trace, x, array))
    return arg


def _inlined(
    trace: Trace,
    fn: Callable[..., Result],
    given: Sequence[object],
    kwargs: dict[str, object],
    out: object,
    by_numpy: bool,
) -> Result:
    """A fused function that another calls becomes a part of it."""
    if out is not None:
        raise TypeError("broadcast: out cannot be used inside a fused function")
    args = [_stand_in(trace, arg, _captured_argument) for arg in given]
    kwargs = {name: _stand_in(trace, arg, _captured_argument) for name, arg in kwargs.items()}
    return trace.speaking(
        NUMPY_RULES if by_numpy else trace.own_dialect, lambda: rebound(fn)(*args, **kwargs)
    )


def _captured_argument(trace: Trace, x: HasDType) -> HasDType:
    """An array that the outer function captured, and may change once the inner one has returned."""
    is_large = symbols.maybe(math.prod(x.shape) * dtypes.resolve(x.dtype).itemsize >= SMALL_BYTES)
    if is_large and id(x) not in trace.trusted and library_for(x).stamp(x) is None:
        return x  # rather than a copy; it is then captured by each operation that reads it
    return trace.settled_argument(x)
