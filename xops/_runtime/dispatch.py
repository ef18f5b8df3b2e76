"""The one way in for every op: find the call's plan, or make it, and run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xops._runtime import forks, replays
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import RepeatCache
from xops._runtime.control import Explanation, current_route
from xops._runtime.definitions import Definition
from xops._runtime.library import Library
from xops._runtime.naming import naming
from xops._runtime.operands import unify
from xops._runtime.plans import OVERLAPPING, STALE, KernelPlan, Plan, Words, make_plan
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic

Key = tuple[object, ...]

# For a type of value that is made of several arrays, what stands in for `run` when it is the first operand.
COMPOUND_VALUES: dict[type, Callable[..., object]] = {}

_plans: RepeatCache[object, Plan | replays.ReplayedPlan] = RepeatCache(2048)
# Bound once: Python does not optimise a method call on an imported name.
_library_of_type, _route, _known_plan = LIBRARY_BY_TYPE.get, current_route.get, _plans.get


@public()
def run(definition: Definition, operands: Sequence[object], out: object = None) -> Any:
    """Compute `definition` on arrays, lists, Python numbers and Nones. A plan serves any values of them."""
    outs = () if out is None else out if type(out) is tuple and out else (out,)
    kind = type(operands[0]) if operands else object
    library = _library_of_type(kind)
    if library is not None:
        words: Words = []
        key = _identify(definition, library, operands, outs, words)
        plan = _known_plan(key) or _replayed(key, library, operands, outs)
        if plan is not None:
            result = plan.run(operands, words, outs)
            if result is STALE:
                _plans.pop(key, None)
            elif result is not OVERLAPPING:
                return result if out is None else out
    elif kind in COMPOUND_VALUES:
        return COMPOUND_VALUES[kind](definition, operands, out)
    for operand in operands:
        if isinstance(operand, Symbolic):
            if out is not None:
                raise TypeError(f"{definition.name}: out cannot be used inside a fused function")
            return operand.record(definition, operands)
    result = _plan_and_run(definition, operands, outs)
    return result if out is None else out


def _identify(
    definition: Definition, library: Library, operands: Sequence[Any], outs: Sequence[Any], words: Words
) -> Key | None:
    """All that the plan depends on, or None if an operand needs converting. It adds the kernel's `words`."""
    key: Key = (definition, _route(), library.context(), len(outs))
    layout: object
    for operand in (*operands, *outs) if outs else operands:
        kind = type(operand)
        if kind is not float and _library_of_type(kind) is library:
            layout, word = library.inspect(operand)
        elif operand is None:
            layout, word = None, 0
        elif kind is float or (kind is int and -(2**63) <= operand < 2**63) or kind is bool:
            layout, word = kind, operand
        else:
            return None
        key += (layout,)
        words.append(word)
    if outs:  # quicker than an empty loop
        for out in outs:
            if _library_of_type(type(out)) is not library or not library.is_writable(out):
                return None
    return key


def _replayed(
    key: Key | None, library: Library, operands: Sequence[object], outs: Sequence[object]
) -> Plan | replays.ReplayedPlan | None:
    plan = None if key is None else replays.replayed(key, library, (*operands, *outs))
    return _plans.put(key, plan) if plan and _plans.has_met(key) else plan


def _plan_and_run(definition: Definition, operands: Sequence[object], outs: Sequence[object]) -> object:
    route = current_route.get()
    with naming(definition.name):
        library, operands, outs = unify(operands, outs)
        if not all(map(library.is_writable, outs)):
            raise ValueError("out is read-only")
        words: Words = []
        key = _identify(definition, library, operands, outs, words)
        plan = _plans.get(key) or _replayed(key, library, operands, outs)
        if isinstance(route, Explanation):
            with forks.lock:
                plan = make_plan(definition, library, operands, outs, route.route)
            route.parts.append(plan.describe())
            if outs:
                plan, outs = plan.portable if isinstance(plan, KernelPlan) else plan, ()
        elif plan is None:
            exactly = functools.partial(make_plan, definition, library, operands, outs, route)
            with forks.lock:
                plan = (
                    exactly()
                    if key is None
                    else replays.planned(key, library, (*operands, *outs), bool(outs), exactly)
                )
            if key is not None:
                _plans.put(key, plan)
    result = plan.run(operands, words, outs)
    if result is STALE:
        _plans.pop(key, None)
        return _plan_and_run(definition, operands, outs)
    if result is OVERLAPPING:
        results = run(definition, operands)
        for out, values in zip(outs, results if type(results) is tuple else [results]):
            library.assign(out, values)
    return result
