"""Remembers what a spelling did to the trace, since reading its arguments would be most of a small call.

Once a call has been met with two sets of sizes, it also runs on a tape, which then serves any other sizes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from xops import _forks
from xops._broadcast.sharing import ARGUMENT, Sharing
from xops._broadcast.stand_in import Traced, traced
from xops._broadcast.steps import Step
from xops._broadcast.trace import MOST_OPERATIONS, Trace, current_trace
from xops._ir.graph import Shape
from xops._ir.sizes import is_recording
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import BoundedCache, RepeatCache
from xops._runtime.operands import is_plain
from xops._runtime.options import key_of
from xops._runtime.tapes import Tapes

Spell = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_OWN_KEYS = frozenset([int, str, type(None), EllipsisType])
_MOST_TAPES = 8


class _Effect(NamedTuple):
    """All that a call did to its trace."""

    container: type | None  # of the results, if there are several
    results: list[tuple[Step, Shape, Sharing | None]]
    numbers: list[float]  # that joined the operands
    operations: int
    read_sizes: bool
    beside: object  # what the earlier operands were like, if it looked at them


class _Effects:
    """Those of calls that differ only in their arrays' sizes."""

    def __init__(self, count: int) -> None:
        self.exact: BoundedCache[Shape, _Effect] = BoundedCache(32)
        self.tapes: Tapes[_Effect] = Tapes(range(count))
        self.attempts = 0


_known: RepeatCache[object, _Effects] = RepeatCache(4096)


def remembered(spell: Spell, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """``spell(args, kwargs)``, whose result depends only on those and on the dialect."""
    if trace.captured or is_recording.get() or not trace.records_gradients():
        return spell(args, kwargs)
    operands = trace.operands
    found: list[int] = []
    try:
        given = _key(trace, (*args, *kwargs.values()) if kwargs else args, found)
        key = (spell, trace.dialect, len(operands), trace.read_sizes, given, *kwargs)
        known = _known.get(key)
        hash(sizes := tuple(found))
    except TypeError:  # an argument may change or has views, or a size is a tracer's symbol
        return spell(args, kwargs)
    if known is None:
        if not _known.has_met(key):
            return spell(args, kwargs)
        known = _known.put(key, _Effects(len(sizes)))
    effect = known.exact.get(sizes) or ((replayed := known.tapes.find(sizes)) and replayed[0])
    fits = effect and trace.operations + effect.operations <= MOST_OPERATIONS
    if not (effect and fits and (not effect.beside or effect.beside == _likeness(operands))):
        return _learned(known, sizes, spell, trace, args, kwargs)
    operands += effect.numbers
    trace.operations += effect.operations
    trace.read_sizes = effect.read_sizes
    trace.searches += bool(effect.beside)
    if effect.container:
        return effect.container([traced(trace, *result) for result in effect.results])
    return traced(trace, *effect.results[0])


def _learned(
    known: _Effects, sizes: Shape, spell: Spell, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    count, read_sizes = len(trace.operands), trace.read_sizes
    result, effect = _observed(spell, trace, args, kwargs)
    if effect is None:
        return result

    def on_tape(free: Sequence[int]) -> _Effect:
        twin, rest = Trace(), iter(free)
        twin.operands, twin.read_sizes = trace.operands[:count], read_sizes
        twin.dialect, token = trace.dialect, current_trace.set(twin)
        try:
            own, values = _resized((args, list(kwargs.values())), twin, rest)
            _, found = _observed(spell, twin, own, dict(zip(kwargs, values)))
        finally:
            current_trace.reset(token)
        if not found or found.beside or [x[0] for x in found.results] != [x[0] for x in effect.results]:
            raise TypeError("its steps depend on the sizes")
        return found

    if known.exact and known.attempts < _MOST_TAPES and not effect.beside:
        known.attempts += 1
        with _forks.lock:
            known.tapes.add(sizes, on_tape)
    known.exact.put(sizes, effect)
    return result


def _observed(
    spell: Spell, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, _Effect | None]:
    """The call's result. It has an effect if that is only new stand-ins, and numbers among the operands."""
    given, operands = (*args, *kwargs.values()), trace.operands
    before, count = _key(trace, given, []), len(operands)
    operations, searches = trace.operations, trace.searches
    found = spell(args, kwargs)
    container = type(found) if type(found) in (tuple, list) else None
    results = found if container else [found]
    if not all(type(x) is Traced for x in results) or not all(map(is_plain, operands[count:])):
        return found, None
    try:
        _key(trace, results, [])
        is_pure = before == _key(trace, given, [])
    except TypeError:  # there are views now
        return found, None
    if not is_pure or len(set(map(id, results)) - set(map(id, _flat(given)))) < len(results):
        return found, None
    described = [(x._step, x._shape, x._sharing) for x in results]
    beside = trace.searches > searches and _likeness(operands[:count])
    taken = trace.operations - operations
    return found, _Effect(container, described, operands[count:], taken, trace.read_sizes, beside)


def _key(trace: Trace, items: Any, sizes: list[int]) -> tuple[object, ...]:
    """All about `items` but the shapes of stand-ins, which it adds to `sizes`."""
    key: tuple[object, ...] = ()
    for x in items:
        kind = type(x)
        if kind is Traced and x._trace is trace and (x._sharing is None or x._sharing is ARGUMENT):
            key += (x._step, x._sharing)
            sizes += x._shape
        elif kind in _OWN_KEYS:
            key += (x,)
        elif kind is float or kind is bool:
            key += (key_of(x),)
        elif kind is tuple or kind is list:
            key += (kind, _key(trace, x, sizes))
        elif kind is slice:
            key += (kind, _key(trace, (x.start, x.stop, x.step), sizes))
        elif kind is type or "dtype" in kind.__name__.lower():
            key += (kind, x)
        else:
            raise TypeError("it cannot be a key")
    return key


def _resized(x: Any, trace: Trace, sizes: Iterator[int]) -> Any:
    """`x`, with stand-ins of another trace, whose shapes are taken from `sizes`."""
    if type(x) is Traced:
        return traced(trace, x._step, tuple(itertools.islice(sizes, len(x._shape))), x._sharing)
    return type(x)([_resized(item, trace, sizes) for item in x]) if type(x) in (tuple, list) else x


def _likeness(operands: list[Any]) -> list[object]:
    return [type(x) in LIBRARY_BY_TYPE and (type(x), x.shape, x.dtype) for x in operands]


def _flat(items: Any) -> list[object]:
    return [x for item in items for x in (_flat(item) if type(item) in (tuple, list) else [item])]
