"""`broadcast` and `fuse`, and the two elementwise functions that the array API lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, TypeVar, overload

from xops._broadcast.calls import fused_call
from xops._broadcast.definitions import Erf, Sigmoid
from xops._ir import arguments
from xops._runtime.dispatch import run
from xops._runtime.public import public
from xops._runtime.typing import Array
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])
Promotion = Literal["numpy"] | None


def _wants_numpy(op: str, promotion: Promotion) -> bool:
    return promotion is not None and bool(arguments.choice(promotion, f"{op}: promotion", ("numpy",)))


def broadcast(
    fn: Callable[..., Result], /, *args: object, out: object = None, promotion: Promotion = None
) -> Result:
    """Compute ``fn(*args)`` in as few passes over memory as it can.

    Parameters
    ----------
    fn : callable
        Ordinary NumPy, torch or array API code: elementwise functions, reductions, movement, indexing,
        and xops' casts, gathers and pools. The manual lists them. It returns an array or a tuple of
        them. It runs on stand-ins, and what it captures is never stale.
    *args
        Arrays, QArrays, and anything else, which `fn` receives as it is.
    out : array or tuple of arrays, optional
        Where to write the results.
    promotion : {None, "numpy"}
        By default dtypes and Python numbers follow the rules of the arguments' own library, as they do
        unfused. ``"numpy"`` gives NumPy 2's rules on every library.

    Returns
    -------
    array or tuple of arrays
        What ``fn(*args)`` gives.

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
    return fused_call(fn, args, {}, out, _wants_numpy("broadcast", promotion))


@overload
def fuse(fn: Function, *, promotion: Promotion = None) -> Function: ...
@overload
def fuse(fn: None = None, *, promotion: Promotion = None) -> Callable[[Function], Function]: ...
def fuse(fn: Callable[..., object] | None = None, *, promotion: Promotion = None) -> Callable[..., object]:
    """Make every call of `fn` a `broadcast`. Write ``@fuse`` or ``@fuse(promotion="numpy")``.

    Parameters
    ----------
    fn, promotion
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
    by_numpy = _wants_numpy("fuse", promotion)
    if fn is None:
        return functools.partial(fuse, promotion=promotion)
    if not callable(fn):
        raise TypeError(f"fuse: fn must be a function, not {fn!r}")

    @functools.wraps(fn)
    def fused(*args: object, out: object = None, **kwargs: object) -> object:
        return fused_call(fn, args, kwargs, out, by_numpy)

    return fused


@public()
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
    if type(x) not in ARRAY_TYPES:
        return unwrapped(erf, locals())
    return run(Erf.of(), (x,))


@public()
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
    if type(x) not in ARRAY_TYPES:
        return unwrapped(sigmoid, locals())
    return run(Sigmoid.of(), (x,))
