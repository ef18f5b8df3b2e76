"""One call of a fused function: stand-ins for its arguments, the trace, and the run of what it returned."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from xops._broadcast import aliases
from xops._broadcast.captured import SMALL_BYTES
from xops._broadcast.constructors import rebound
from xops._broadcast.refusals import NotTraceable, unknown
from xops._broadcast.stand_in import Traced
from xops._broadcast.steps import Recorded
from xops._broadcast.trace import Trace, current_trace
from xops._cast.qarray import (
    Parts,
    QArray,
    data_of,
    data_of_out,
    finished,
    flattened,
    flattened_to_arrays,
    unflattened,
    with_arrays,
)
from xops._cast.qtype import QType, arrays_of, stand_ins_of, with_computed
from xops._ir import dtypes, symbols
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.dialects import NUMPY_RULES
from xops._runtime.dispatch import run
from xops._runtime.operands import library_for
from xops._runtime.public import public
from xops._runtime.typing import HasDType

Result = TypeVar("Result")

_NO_ARRAYS = frozenset([Traced, QArray, float, int, type(None)])
_current, _enter, _leave = current_trace.get, current_trace.set, current_trace.reset


@public(stand_in="fused_call")
def fused_call(
    fn: Callable[..., Result], given: Sequence[Any], kwargs: dict[str, object], out: object, by_numpy: bool
) -> Result:
    if outer := _current():
        return _inlined(outer, fn, given, kwargs, out, by_numpy)
    trace, args = Trace(), list[object]()
    for arg in given:
        args.append(trace.argument(arg) if type(arg) in LIBRARY_BY_TYPE else _stand_in(trace, arg))
    if kwargs:
        kwargs = {name: _stand_in(trace, arg) for name, arg in kwargs.items()}
    if not trace.operands:  # NumPy scalars are the only arrays there are
        args = [trace.argument(np.asarray(arg)) if isinstance(arg, np.generic) else arg for arg in args]
    aliases.check(fn, trace.operands)
    own = trace.own_dialect
    if not by_numpy:
        trace.dialect = own
    if own.records_gradients and own.records_gradients():
        trace.records_gradients = own.records_gradients
    token = _enter(trace)
    try:
        returned = (fn if own.methods == "Tensor" else rebound(fn))(*args, **kwargs)
    except AttributeError as error:  # a `__getattr__` on the stand-ins would slow all their attributes
        if type(error.obj) is Traced and not isinstance(error, TypeError):
            raise unknown(f"the array attribute {error.name!r}", str(error.name)) from error
        raise
    finally:
        _leave(token)
    if trace.refusal or trace.captured:
        trace.check()
    if type(returned) is Traced and out is None:
        return run(Recorded(((trace.value_of(returned)._step,), trace.read_sizes)), trace.operands)[0]
    if type(returned) is QArray and out is None:
        data, qtype, length, real = flattened(returned)
        if (
            type(data) is Traced and real is None and not stand_ins_of(qtype)
        ):  # it has only its data to compute
            return unflattened(trace.computed([trace.value_of(data)])[0], qtype, length)  # type: ignore[return-value]
    return _run_trace(trace, returned, out)


def _stand_in(
    trace: Trace, arg: Any, array: Callable[[Trace, HasDType], HasDType] = Trace.argument
) -> object:
    kind = type(arg)
    if kind in LIBRARY_BY_TYPE or (kind not in _NO_ARRAYS and library_of(arg)):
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


def _completed(parts: Sequence[Parts | None], extras: Iterator[HasDType]) -> list[Parts | None]:
    return [
        q and q._replace(qtype=with_computed(q.qtype, extras), real=None if q.real is None else next(extras))
        for q in parts
    ]


def _check_returned(returned: object, arrays: Sequence[object]) -> None:
    for x in arrays:
        if type(x) is QType:
            raise NotTraceable("returning a QType", "return its scale and zero_point, or the QArray")
        if isinstance(refusal := getattr(x, "refusal", None), NotTraceable):
            raise refusal
    if not arrays or not all(
        type(x) is Traced or library_of(x) or isinstance(x, np.generic | int | float) for x in arrays
    ):
        raise TypeError(f"broadcast: fn must return an array or a tuple of arrays, not {returned!r}")


def _run_trace(trace: Trace, returned: Any, out: object) -> Any:
    several = isinstance(returned, tuple | list)
    results = returned if several else (returned,)
    arrays = list(map(data_of, results))
    if set(map(type, arrays)) != {Traced}:
        _check_returned(returned, arrays)
    parts = [flattened_to_arrays(x) if type(x) is QArray else None for x in results]
    # What a QArray has beside its data: any numbers that the function computed, and then any real values.
    extras = [x for q in parts if q for x in (*stand_ins_of(q.qtype), q.real) if x is not None]
    trace.trust(*arrays, *extras)  # the function has returned, and can change nothing now
    stored, extra = list(map(trace.value_of, arrays)), list(map(trace.value_of, extras))
    outs: Sequence[object]
    if out is None:
        written = trace.computed(stored + extra)
        outs, parts = [None] * len(results), _completed(parts, iter(written[len(results) :]))
    else:
        outs = list(out) if isinstance(out, tuple | list) else [out]
        parts = _completed(
            parts, iter(trace.computed(extra) if extras else ())
        )  # first: an out may be an input
        targets = [
            data_of_out("broadcast", x, q.qtype, q.length) if q else x
            for x, q in zip(outs, itertools.chain(parts, itertools.repeat(None)))  # `run` counts them
        ]
        written = trace.computed(stored, tuple(targets))
        if not any(parts):
            return out
    values = [finished(target, x, *q[1:]) if q else x for x, q, target in zip(written, parts, outs)]
    if not several:
        return values[0]
    return values if type(returned) is list else getattr(returned, "_make", tuple)(values)
