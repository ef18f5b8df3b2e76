"""The one way in for every op: find the call's plan, or make it, and run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xops._core.control import Explanation, current_route
from xops._core.operands import unify
from xops._core.options import options_key as options_key
from xops._core.plans import KernelPlan, Plan, make_plan, naming
from xops._core.symbolic import Symbolic
from xops_backends import forks
from xops_backends.cache import BoundedCache
from xops_backends.libraries import LIBRARY_BY_TYPE, Library

_plans: BoundedCache[Any, Plan] = BoundedCache(2048)
_derived: BoundedCache[Any, Any] = BoundedCache(2048)
# Bound once: Python does not optimise a method call on an imported name.
_library_of_type, _route, _known_plan = LIBRARY_BY_TYPE.get, current_route.get, _plans.get


def run(
    define: Callable[..., Any], operands: Sequence[Any], options: tuple[Any, ...], out: Any = None
) -> Any:
    """Compute ``define(*operands, *options)``, where `define` maps nodes to a node or a tuple of them.

    Operands are arrays, lists, Python numbers or None; a plan serves any values of them. Options
    are part of the plan. Errors get the name of `define`, so that is the name of the op.
    """
    outs = () if out is None else out if type(out) is tuple and out else (out,)
    library = _library_of_type(type(operands[0])) if operands else None
    if library is not None:
        key, words = _identify(define, library, operands, options, outs)
        plan = _known_plan(key)
        if plan is not None:
            result = plan.run(operands, words, outs)
            return result if out is None else out
    for operand in operands:
        if isinstance(operand, Symbolic):
            if out is not None:
                raise TypeError(f"{define.__name__}: out cannot be used inside a fused function")
            return operand.record(define, operands, options)
    result = _plan_and_run(define, operands, options, outs)
    return result if out is None else out


def remembered(op: str, function: Callable[..., Any], *options: Any) -> Any:
    """``function(*options)``, for what a call must know besides its plan."""
    key = (function, options_key(options))
    found = _derived.get(key)
    if found is None:
        with naming(op):
            found = _derived.put(key, function(*options))
    return found


def _identify(
    define: Any, library: Library, operands: Sequence[Any], options: tuple[Any, ...], outs: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """All that the plan depends on, or None if an operand needs converting; and the kernel's arguments."""
    key = [define, options_key(options), _route(), library.context(), len(outs)]
    words: list[Any] = []
    for operand in (*operands, *outs) if outs else operands:
        kind = type(operand)
        if operand is None:
            key.append(None)
            words.append(0)
        elif kind is not float and _library_of_type(kind) is library:
            layout, pointer = library.inspect(operand)
            key.append(layout)
            words.append(pointer)
        elif kind is float or (kind is int and -(2**63) <= operand < 2**63) or kind is bool:
            key.append(kind)
            words.append(operand)
        else:
            return None, words
    if outs:  # quicker than an empty loop
        for out in outs:
            if _library_of_type(type(out)) is not library or not library.is_writable(out):
                return None, words
    return tuple(key), words


def _plan_and_run(define: Any, operands: Sequence[Any], options: tuple[Any, ...], outs: Sequence[Any]) -> Any:
    route = current_route.get()
    with naming(define.__name__):
        library, operands, outs = unify(operands, outs)
        if not all(map(library.is_writable, outs)):
            raise ValueError("out is read-only")
        key, words = _identify(define, library, operands, options, outs)
        plan = _plans.get(key)
        if isinstance(route, Explanation):
            with forks.lock:
                plan = make_plan(define, library, operands, options, outs, route.route)
        elif plan is None:
            with forks.lock:
                plan = make_plan(define, library, operands, options, outs, route)
            if key is not None:
                _plans.put(key, plan)
    if isinstance(route, Explanation):
        route.parts.append(plan.describe())
        if outs:
            return (plan.portable if isinstance(plan, KernelPlan) else plan).run(operands, words, ())
    return plan.run(operands, words, outs)
