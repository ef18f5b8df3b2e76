"""The one way in for every op: find the call's plan, or make it, and run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xops import _forks
from xops._runtime import replays
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import RepeatCache
from xops._runtime.control import Explanation, current_route
from xops._runtime.definitions import Definition
from xops._runtime.library import Library, Sizes, Words
from xops._runtime.naming import naming
from xops._runtime.operands import unify
from xops._runtime.plans import KernelPlan, make_plan
from xops._runtime.public import public
from xops._runtime.recipes import OVERLAPPING, STALE, Run
from xops._runtime.replays import Kinds
from xops._runtime.symbolic import Symbolic

# For a type of value that is made of several arrays, what stands in for `run` when it is the first operand.
COMPOUND_VALUES: dict[type, Callable[..., object]] = {}

_NONE = (None,)
_plans: RepeatCache[object, Run] = RepeatCache(2048)  # by the definition, the kinds and the sizes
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
        kinds, sizes = identify(library, operands, outs, words)
        key = (definition, kinds, sizes)
        if plan := _known_plan(key) or _replayed(key, operands):
            result = plan(operands, words, outs)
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


def identify(
    library: Library, operands: Sequence[Any], outs: Sequence[Any], words: Words
) -> tuple[Kinds | None, Sizes]:
    """What a call's plan depends on. It has no kinds if an operand needs converting. It adds the `words`."""
    kinds: Kinds = (_route(), library.context(), len(outs))
    sizes: Sizes = ()
    for operand in (*operands, *outs) if outs else operands:
        kind: Any = type(operand)
        if kind is not float and _library_of_type(kind) is library:
            kind, own, operand = library.inspect(operand)
            sizes += own
            kinds += (kind, len(own))
        elif kind is float or (kind is int and -(2**63) <= operand < 2**63) or kind is bool:
            kinds += (kind,)
        elif operand is None:
            kinds, operand = kinds + _NONE, 0
        else:
            return None, ()
        words.append(operand)
    if outs:  # quicker than an empty loop
        for out in outs:
            if _library_of_type(type(out)) is not library or not library.is_writable(out):
                return None, ()
    return kinds, sizes


def run_identified(
    definition: Definition, operands: Sequence[object], kinds: Kinds | None, sizes: Sizes, words: Words
) -> Any:
    """`run`, for a caller that knows what `identify` would give."""
    key = (definition, kinds, sizes)
    if plan := _known_plan(key) or _replayed(key, operands):
        if (result := plan(operands, words, ())) is not STALE:
            return result
        _plans.pop(key, None)
    return _plan_and_run(definition, operands, ())


def _replayed(key: tuple[Any, Any, Sizes], operands: Sequence[object]) -> Run | None:
    family = replays.family_of(key[:2])
    plan = family.replayed(key[2], operands) if family else None
    return _plans.put(key, plan) if plan and _plans.has_met(key) else plan


def _plan_and_run(definition: Definition, operands: Sequence[object], outs: Sequence[object]) -> object:
    route = current_route.get()
    with naming(definition.name):
        library, operands, outs = unify(operands, outs)
        if not all(map(library.is_writable, outs)):
            raise ValueError("out is read-only")
        words: Words = []
        kinds, sizes = identify(library, operands, outs, words)
        key = (definition, kinds, sizes)
        if isinstance(route, Explanation):
            with _forks.lock:
                made = make_plan(definition, library, operands, outs, route.route)
            route.parts.append(made.describe())
            plan, outs = (made.portable if outs and isinstance(made, KernelPlan) else made).run, ()
        elif known := _plans.get(key) or _replayed(key, operands):
            plan = known
        else:
            exactly = functools.partial(make_plan, definition, library, operands, outs, route)
            with _forks.lock:
                if kinds is None:
                    plan = exactly().run
                else:
                    plan = replays.planned(
                        (definition, kinds), sizes, (*operands, *outs), bool(outs), exactly
                    )
                    _plans.put(key, plan)
    result = plan(operands, words, outs)
    if result is STALE:
        _plans.pop(key, None)
        return _plan_and_run(definition, operands, outs)
    if result is OVERLAPPING:
        results = run(definition, operands)
        for out, values in zip(outs, results if type(results) is tuple else [results]):
            library.assign(out, values)
    return result
