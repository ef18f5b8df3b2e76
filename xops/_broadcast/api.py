"""`broadcast` and `fuse`, and the two elementwise functions that the array API lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from xops._broadcast import functions
from xops._broadcast.trace import NotTraceable, Trace, Traced, current_trace
from xops._cast.qarray import QArray, wrap
from xops._core.dispatch import run
from xops._core.graph import Node
from xops._core.typing import Array
from xops_backends.libraries import LIBRARY_BY_TYPE, library_of

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
_NO_ARRAYS = frozenset([Traced, QArray, float, int, type(None)])
_current, _enter, _leave = current_trace.get, current_trace.set, current_trace.reset


class _Recorded(tuple[Node, ...]):
    """The results of a trace, as a definition for `run`. Equal traces are equal, and share a plan."""

    __slots__ = ()
    __name__ = "broadcast"

    def __call__(self, *operands: Any) -> tuple[Node, ...]:
        return tuple(self)


def broadcast(fn: Callable[..., Result], /, *args: Any, out: Any = None) -> Result:
    """Compute ``fn(*args)`` as one pass over memory.

    Parameters
    ----------
    fn : callable
        Ordinary array API code: operators, the elementwise functions of ``array_namespace(x)``,
        NumPy ufuncs, basic indexing, and xops' casts, gathers and pools. It returns an array or a
        tuple of them. It runs on stand-ins at every call, so what it captures is never stale.
    *args
        Arrays, QArrays, and anything else, which `fn` receives as it is.
    out : array or tuple of arrays, optional
        Where to write the results.

    Returns
    -------
    array or tuple of arrays
        With the dtypes that NumPy 2 would give, on every library.

    Raises
    ------
    TypeError
        If `fn` branches on an array's values or calls something unsupported.
    ValueError
        If `fn` makes more than 1000 operations.

    Examples
    --------
    >>> xops.broadcast(lambda a, b: (a + b) * 2, np.asarray([[1], [2]]), np.asarray([10, 20]))
    array([[22, 42],
           [24, 44]])
    """
    if not callable(fn):
        raise TypeError(f"broadcast: fn must be a function, not {fn!r}")
    return _fused_call(fn, args, {}, out)


def fuse(fn: Function) -> Function:
    """Make every call of `fn` a `broadcast`.

    Parameters
    ----------
    fn : callable
        As for `broadcast`.

    Returns
    -------
    callable
        It takes the arguments of `fn`, by position or by name, and ``out``.

    Examples
    --------
    >>> @xops.fuse
    ... def normalise(image, mean, spread):
    ...     return (image - mean) / spread
    >>> normalise(np.asarray([0, 255], dtype=np.uint8), 127.5, spread=127.5)
    array([-1.,  1.])
    """
    if not callable(fn):
        raise TypeError(f"fuse: fn must be a function, not {fn!r}")

    @functools.wraps(fn)
    def fused(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return _fused_call(fn, args, kwargs, out)

    return cast(Function, fused)


def _stand_in(trace: Trace, arg: Any) -> Any:
    kind = type(arg)
    if kind in LIBRARY_BY_TYPE or (kind not in _NO_ARRAYS and library_of(arg)):
        return trace.stand_in(arg)
    if kind is QArray:
        real = None if arg._real is None else _stand_in(trace, arg._real)
        return wrap(_stand_in(trace, arg._data), arg._qtype, arg._length, real)
    return arg


def _scalar_stand_in(trace: Trace, arg: Any) -> Any:
    return trace.stand_in(np.asarray(arg)) if isinstance(arg, np.generic) else arg


def _fused_call(fn: Callable[..., Any], given: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    outer = _current()
    trace = outer or Trace()
    args = []
    for arg in given:
        args.append(_stand_in(trace, arg))
    if kwargs:
        kwargs = dict(zip(kwargs, map(functools.partial(_stand_in, trace), kwargs.values())))
    if not trace.operands:  # NumPy scalars are the only arrays there are
        args = list(map(functools.partial(_scalar_stand_in, trace), args))
    if outer:  # a fused function that another calls becomes a part of it
        if out is not None:
            raise TypeError("broadcast: out cannot be used inside a fused function")
        return fn(*args, **kwargs)
    token = _enter(trace)
    try:
        returned = fn(*args, **kwargs)
    except AttributeError as error:  # a `__getattr__` on the stand-ins would slow all their attributes
        if type(error.obj) is Traced:
            raise NotTraceable(f"the array attribute {error.name!r}") from error
        raise
    finally:
        _leave(token)
    if type(returned) is Traced and out is None:
        return run(_Recorded((trace.node_of(returned),)), trace.operands, ())[0]
    return _run_trace(trace, returned, out)


def _run_trace(trace: Trace, returned: Any, out: Any) -> Any:
    several = isinstance(returned, tuple | list)
    results = returned if several else (returned,)
    arrays = [result._data if type(result) is QArray else result for result in results]
    if not arrays or not all(
        type(x) is Traced or library_of(x) or isinstance(x, np.generic | int | float) for x in arrays
    ):
        raise TypeError(f"broadcast: fn must return an array or a tuple of arrays, not {returned!r}")
    # The real values of QArrays that carry a gradient come last.
    reals = [x._real for x in results if type(x) is QArray and x._real is not None and out is None]
    recorded = _Recorded(map(trace.node_of, arrays + reals))
    if out is not None:
        outs = out if isinstance(out, tuple | list) else (out,)
        written = run(
            recorded, trace.operands, (), tuple([x._data if type(x) is QArray else x for x in outs])
        )
        if not any(type(result) is QArray for result in results):
            return out
    else:
        written = run(recorded, trace.operands, ())
    real = iter(written[len(results) :])
    finished = [
        wrap(x, like._qtype, like._length, None if like._real is None else next(real, None))
        if type(like) is QArray
        else x
        for x, like in zip(written, results)
    ]
    return getattr(returned, "_make", tuple)(finished) if several else finished[0]


def erf(x: Array, /) -> Array:
    """The error function, inside a fused function or on its own.

    Parameters
    ----------
    x : array

    Returns
    -------
    array

    Examples
    --------
    >>> xops.erf(np.asarray([0.0, 1.0])).round(6)
    array([0.      , 0.842701])
    """
    return run(functions.erf, (x,), ())


def sigmoid(x: Array, /) -> Array:
    """The logistic function ``1 / (1 + exp(-x))``, inside a fused function or on its own.

    Parameters
    ----------
    x : array

    Returns
    -------
    array

    Examples
    --------
    >>> xops.sigmoid(np.asarray([0.0, -np.inf]))
    array([0.5, 0. ])
    """
    return run(functions.sigmoid, (x,), ())
