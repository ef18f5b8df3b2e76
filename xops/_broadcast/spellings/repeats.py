"""Remembers what a spelling gave, since reading its arguments again would be most of a small call."""

from __future__ import annotations

from collections.abc import Callable
from types import EllipsisType
from typing import Any, NamedTuple

from xops._broadcast.sharing import ARGUMENT, Sharing
from xops._broadcast.stand_in import Traced, traced
from xops._broadcast.steps import Step
from xops._broadcast.trace import MOST_OPERATIONS, Trace
from xops._ir.graph import Shape
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import RepeatCache
from xops._runtime.operands import is_plain
from xops._runtime.options import key_of

_OWN_KEYS = frozenset([int, str, type(None), EllipsisType])


class _Effect(NamedTuple):
    """All that a call did to its trace."""

    container: type | None  # of the results, if there are several
    results: list[tuple[Step, Shape, Sharing | None]]
    numbers: list[float]  # that joined the operands
    operations: int
    read_sizes: bool
    beside: object  # what the earlier operands were like, if it looked at them


_effects: RepeatCache[object, _Effect] = RepeatCache(4096)


def remembered(spell: Callable[..., Any], trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """``spell(args, kwargs)``, whose result depends only on those and on the dialect."""
    operands = trace.operands
    try:
        given = _key(trace, (*args, *kwargs.values()) if kwargs else args)
        key = (spell, trace.dialect, len(operands), trace.read_sizes, given, *kwargs)
        effect = _effects.get(key)
    except TypeError:  # an argument may change or has views, or a size is a tracer's symbol
        return spell(args, kwargs)
    if trace.captured or not trace.records_gradients():
        return spell(args, kwargs)
    fits = effect and trace.operations + effect.operations <= MOST_OPERATIONS
    if effect and fits and (not effect.beside or effect.beside == _likeness(operands)):
        operands += effect.numbers
        trace.operations += effect.operations
        trace.read_sizes = effect.read_sizes
        trace.searches += bool(effect.beside)
        if effect.container:
            return effect.container([traced(trace, *result) for result in effect.results])
        return traced(trace, *effect.results[0])
    if not _effects.has_met(key):
        return spell(args, kwargs)

    count, operations, searches = len(operands), trace.operations, trace.searches
    found = spell(args, kwargs)
    container = type(found) if type(found) in (tuple, list) else None
    results = found if container else [found]
    own = {id(x) for x in _flat((*args, *kwargs.values()))}
    are_new = len({id(x) for x in results} - own) == len(results)
    if are_new and all(map(is_plain, operands[count:])):
        try:
            _key(trace, results)
            is_pure = all(type(x) is Traced for x in results) and given == _key(
                trace, (*args, *kwargs.values())
            )
        except TypeError:
            return found
        if is_pure:
            described = [(x._step, x._shape, x._sharing) for x in results]
            taken = trace.operations - operations
            beside = trace.searches > searches and _likeness(operands[:count])
            _effects.put(
                key, _Effect(container, described, operands[count:], taken, trace.read_sizes, beside)
            )
    return found


def _key(trace: Trace, items: Any) -> tuple[object, ...]:
    key: tuple[object, ...] = ()
    for x in items:
        kind = type(x)
        if kind is Traced and x._trace is trace and (x._sharing is None or x._sharing is ARGUMENT):
            key += (x._step, x._shape, x._sharing)
        elif kind in _OWN_KEYS:
            key += (x,)
        elif kind is float or kind is bool:
            key += (key_of(x),)
        elif kind is tuple or kind is list:
            key += (kind, _key(trace, x))
        elif kind is slice:
            key += (kind, _key(trace, (x.start, x.stop, x.step)))
        elif kind is type or "dtype" in kind.__name__.lower():
            key += (kind, x)
        else:
            raise TypeError("it cannot be a key")
    return key


def _likeness(operands: list[Any]) -> list[object]:
    return [type(x) in LIBRARY_BY_TYPE and (type(x), x.shape, x.dtype) for x in operands]


def _flat(items: Any) -> list[object]:
    return [x for item in items for x in (_flat(item) if type(item) in (tuple, list) else [item])]
