"""Makes the `memos` of a fused function, by running it in a sandbox."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xops import _forks
from xops._broadcast.memos import UNKNOWN, History, Memo, Memos, Variant
from xops._broadcast.reads import ARRAY, BY_EQUALITY, BY_VALUE, Check, Read, arrays_found
from xops._broadcast.returns import Returned
from xops._broadcast.sandbox import Escapes, Sandbox, Sealed
from xops._broadcast.stand_in import Traced
from xops._broadcast.trace import Trace
from xops._cast.qarray import data_of
from xops._ir.graph import Shape
from xops._ir.sizes import plain
from xops._runtime.adapters import library_of_plain
from xops._runtime.cache import BoundedCache
from xops._runtime.dispatch import identify
from xops._runtime.library import Library, Words
from xops._runtime.operands import is_plain, unify
from xops._runtime.replays import has_all_sizes

_MOST_VARIANTS = 4
_MOST_TAPES = 12
# In traces: what a memo costs, how far a function may get into debt, and what each plain trace pays back.
_COST, _MOST_DEBT, _REPAYMENT = 8, 128, 0.25


class _Call(NamedTuple):
    library: Library
    fn: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    by_numpy: bool

    def arrays_found(self, reads: Sequence[Read]) -> list[Any] | None:
        return arrays_found(reads, [self.fn, self.args, self.kwargs])


class _Run(NamedTuple):
    reads: list[Read]
    arrays: list[Any]  # that it read
    trace: Trace
    returned: Returned


def learned_call(
    history: History,
    library: Library,
    fn: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    out: object,
    by_numpy: bool,
) -> Any:
    """The result of a call that has no memo, or `UNKNOWN`."""
    call = _Call(library, fn, args, kwargs, by_numpy)
    given = [x for x in map(data_of, (*args, *kwargs.values())) if library_of_plain(x) is library]
    # Work on captured arrays alone is fused here but not in a plain trace, which may round it otherwise.
    captures = any(sum(read[3] is ARRAY for read in known.reads) > len(given) for known in history.variants)
    if history.credit < -_MOST_DEBT and not captures:
        history.credit += _REPAYMENT
        return UNKNOWN
    history.credit -= _COST
    found = filter(None, [call.arrays_found(known.reads) for known in history.variants])
    expected = next(found, given)
    try:
        run = _sandboxed(call, expected)
        if list(map(id, run.arrays)) != list(map(id, expected)):  # they must be the first operands
            run = _sandboxed(call, run.arrays)
        library, operands, _ = unify(run.trace.operands, ())
    except Escapes:
        history.escapes = True
        return UNKNOWN
    except Exception:  # a plain trace gives the error, or needs no twin to do without it
        history.credit -= _COST
        return UNKNOWN
    result = run.returned.computed(operands, out)
    _remember(history, call, run, operands[len(run.arrays) :])
    return result


def _sandboxed(
    call: _Call, expected: Sequence[Any], shapes: Sequence[Shape] = (), pins: bool = False
) -> _Run:
    """The `expected` arrays get the first slots. They count as having a tape's `shapes`, if given.

    The function then gets the tape's sizes, or if it `pins` them, plain ones.
    """
    arrays: list[Any] = []

    def stand_in(x: Any) -> Traced:
        place = len(arrays)
        arrays.append(x)
        return ready[place] if place < len(ready) and expected[place] is x else trace.argument(x)

    sandbox = Sandbox(call.library, stand_in)
    trace = _SandboxedTrace(sandbox, shapes, pins)
    ready = list(map(trace.argument, expected))
    for x, shape in zip(ready, shapes):
        x._shape = shape
    with contextlib.closing(sandbox):
        twin, args, kwargs = sandbox.entered(call.fn, tuple(call.args), call.kwargs)
        returned = Returned.of(trace, trace.call(twin, args, kwargs, call.by_numpy))
        sandbox.check()
        if shapes and not pins and sandbox.asks_for_types:  # it might have seen that a size is no int
            raise Escapes
        return _Run(sandbox.reads, arrays, trace, returned)


class _SandboxedTrace(Trace):
    """It depends on no array's values, and on its `shapes`, if it has any, only as a tape can see."""

    def __init__(self, sandbox: Sandbox, shapes: Sequence[Shape], pins: bool) -> None:
        super().__init__()
        self._sandbox, self._shapes, self._pins = sandbox, shapes, pins

    def shown(self, shape: Shape) -> Any:
        self.read_sizes = True
        return _Pinning(self._sandbox, shape) if self._pins else shape

    def shape_in(self, slot: int) -> Shape:
        return self._shapes[slot] if slot < len(self._shapes) else super().shape_in(slot)

    def concrete(self, slot: int) -> Any:
        self._sandbox.escape()

    def _protect(self, library: Library, x: Any, nbytes: int) -> None:
        super()._protect(library, x, nbytes)
        if self.captured or library.is_differentiated(x):  # a memo would keep too much
            self._sandbox.escape()


class _Pinning(Sealed):
    """A tape's shape, as the function sees it. Each size that it reads is pinned, and no other."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(self._subject_)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self._subject_)

    def __getitem__(self, key: int | slice) -> Any:
        return plain(self._subject_[key])

    def __iter__(self) -> Iterator[int]:  # type: ignore[override]
        return iter(plain(self._subject_))


def _remember(history: History, call: _Call, run: _Run, constants: Sequence[Any]) -> None:
    library, arrays = call.library, run.arrays
    run.trace.operands = []  # a QArray's parts still refer to the trace
    kinds, sizes = identify(library, arrays, (), [])
    # A copy that is made this way serves under any mode of the library.
    constants = [
        x if is_plain(x) or _is_blank(library, x) else library.from_host(library.to_host(x), x)
        for x in constants
    ]
    words: Words = []
    all_kinds, all_sizes = identify(library, [*arrays, *constants], (), words)
    if kinds is None or all_kinds is None or not has_all_sizes(sizes, arrays):
        return
    memo = Memo(
        run.returned, constants, all_kinds[len(kinds) :], all_sizes[len(sizes) :], words[len(arrays) :]
    )
    variant = next((known for known in history.variants if _are_same(known.reads, run.reads)), None)
    if variant is None:
        variant = Variant(run.reads, library, BoundedCache(16))
        history.variants = [variant, *history.variants[: _MOST_VARIANTS - 1]]
    starts = itertools.accumulate([2 * x.ndim for x in arrays], initial=0)
    spans = [range(start, start + x.ndim) for start, x in zip(starts, arrays)]  # of the shapes in the sizes
    key = (library.fused_context(arrays[0]), kinds)
    memos = variant.by_kinds.get(key) or variant.by_kinds.put(key, Memos([n for span in spans for n in span]))

    def on_tape(free: Sequence[int]) -> Memo:
        shapes = [tuple(free[span.start : span.stop]) for span in spans]
        for pins in (False, True):  # much that takes an int does not take a tape's size
            with contextlib.suppress(Escapes, Exception):
                other = _sandboxed(call, arrays, shapes, pins)
                if _outline(other.returned) == _outline(run.returned) and _are_same(other.reads, run.reads):
                    return memo
        raise TypeError("its steps depend on the sizes")

    if memos.exact and memos.attempts < _MOST_TAPES:
        memos.attempts += 1
        with _forks.lock:
            memos.tapes.add(sizes, on_tape)
    memos.exact.put(sizes, (memo,))


def _is_blank(library: Library, x: object) -> bool:
    return set(library.strides(x)[0]) == {0}


def _outline(returned: Returned) -> object:
    return returned.definition, [q and q.length for q in returned.parts or ()]


def _are_same(first: list[Read], second: list[Read]) -> bool:
    return len(first) == len(second) and all(
        a[:4] == b[:4] and _expect_the_same(a[3], a[4], b[4]) for a, b in zip(first, second)
    )


def _expect_the_same(check: Check, a: Any, b: Any) -> bool:
    return a[1] == b[1] if check is BY_VALUE else a == b if check is BY_EQUALITY else a is b
