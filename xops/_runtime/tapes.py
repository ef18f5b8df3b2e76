"""What a function of sizes gives, found from the tapes of earlier calls on other sizes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from xops import _forks
from xops._ir import sizes, symbols
from xops._ir.element import Unsupported
from xops._ir.graph import Shape
from xops._runtime.cache import BoundedCache

Result = TypeVar("Result")
Subject = TypeVar("Subject", bound=Hashable)

_is_recording = sizes.is_recording.get

MOST_TAPES = 64  # then a tree starts afresh, since its sizes may have moved on
# The call is at fault, or the function does something that no tape can hold. Plain sizes then tell which.
_FAULTS = (TypeError, AttributeError, ValueError, IndexError, ArithmeticError, MemoryError, Unsupported)


class _Branch(NamedTuple):
    """A tape, and by the line of a guard the one to try if that fails. Up to it, the two are alike."""

    replay: sizes.Replay
    lines: Sequence[str]
    others: dict[int, _Branch]


class Tapes(Generic[Result]):
    """A tree of the tapes of one function. Any thread may read it, and one that holds the lock may add."""

    def __init__(self, free: Sequence[int], is_general: bool = False) -> None:
        self._free, self._is_general = free, is_general
        self.first: _Branch | None = None
        self._count = 0

    def find(self, numbers: Sequence[int]) -> tuple[Result, tuple[int, ...]] | None:
        """The function's result for these sizes and its tape's wishes, if a tape holds for them."""
        branch = self.first
        while branch:
            try:
                found = branch.replay(numbers)
            except _FAULTS:  # from a recorded function
                return None
            if type(found) is not int:
                return found
            branch = branch.others.get(found)
        return None

    def add(self, numbers: Sequence[int], function: Callable[[Sequence[int]], Result]) -> None:
        """Record `function` on these sizes, if that can be done."""
        if self._count >= MOST_TAPES:
            self.first, self._count = None, 0
        last, failed, branch = None, 0, self.first
        while branch:
            if type(failed := branch.replay(numbers)) is not int:
                return
            last, branch = branch, branch.others.get(failed)
        with sizes.Tape(numbers, self._free, self._is_general) as tape:
            try:
                result = function(tape.sizes), tuple(tape.wishes)
            except _FAULTS:
                return
            new = _Branch(tape.replay_for(result, last.lines[:failed] if last else []), tape.lines, {})
        self._count += 1
        if last:
            last.others[failed] = new
        else:
            self.first = new


class ForAnyShapes(Generic[Result]):
    """A pure `function` of shapes of certain ranks, whose result holds sizes only within tuples.

    Once it has met two sets of shapes, tapes serve the rest.
    """

    def __init__(self, function: Callable[[Sequence[Shape]], Result]) -> None:
        self._function = function
        self._exact: BoundedCache[tuple[Shape, ...], tuple[Result]] = BoundedCache(MOST_TAPES)
        self._tapes: Tapes[Result] | None = None
        self._attempts = 0

    def __call__(self, shapes: tuple[Shape, ...]) -> Result:
        if _is_recording():  # another tape's sizes, which a hash would pin
            return self._function(shapes)
        try:
            found: tuple[Result, *tuple[object, ...]] | None = self._exact.get(shapes)
        except TypeError:  # a tracer's symbols have no hash
            return self._function(shapes)
        if not found and self._tapes:
            found = self._tapes.find(sum(shapes, ()))
        return found[0] if found else self.learn(shapes, self._function(shapes))

    def learn(self, shapes: tuple[Shape, ...], result: Result) -> Result:
        numbers, ranks = sum(shapes, ()), list(map(len, shapes))
        if _is_recording() or any(map(symbols.is_symbol, numbers)):
            return result
        if self._exact and self._attempts < MOST_TAPES:  # beyond that many, its tapes serve few sizes
            self._attempts += 1
            with _forks.lock:
                self._tapes = self._tapes or Tapes(range(len(numbers)))
                self._tapes.add(numbers, lambda free: self._function(_split(free, ranks)))
        return self._exact.put(shapes, (result,))[0]


def for_any_shapes(
    function: Callable[[Subject, Sequence[Shape]], Result],
) -> Callable[[Subject, tuple[Shape, ...]], Result]:
    """`ForAnyShapes`, for each subject and any ranks."""
    known: BoundedCache[Hashable, ForAnyShapes[Result]] = BoundedCache(1024)

    def remembered(subject: Subject, shapes: tuple[Shape, ...]) -> Result:
        own = known.get(key := (subject, *map(len, shapes)))
        return (own or known.put(key, ForAnyShapes(functools.partial(function, subject))))(shapes)

    return remembered


def _split(numbers: Sequence[int], lengths: Sequence[int]) -> list[Shape]:
    rest = iter(numbers)
    return [tuple(itertools.islice(rest, length)) for length in lengths]
