"""Spares a fused function its trace, where it would only repeat an earlier one.

A function is first run in a `Sandbox`. If it stays inside, its trace depends only on what it read and on its
arrays' kinds and sizes, and is remembered by those. Once it has met two sets of sizes, it runs on a tape too,
which then serves other sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xops import _forks
from xops._broadcast.reads import Read, arrays_found
from xops._broadcast.returns import Returned
from xops._cast.qarray import data_of
from xops._runtime.adapters import library_of_plain
from xops._runtime.cache import BoundedCache
from xops._runtime.dispatch import identify, run_identified
from xops._runtime.library import Library, Sizes, Words
from xops._runtime.replays import Kinds
from xops._runtime.tapes import Tapes
from xops._runtime.wrappers import wrapper_of

UNKNOWN: Any = object()  # in place of a result: the function has to be traced


class Memo(NamedTuple):
    """A trace. Its operands are the arrays that were read, and then its own `constants`."""

    returned: Returned
    constants: list[Any]
    # What `identify` would add for those.
    kinds: Kinds
    sizes: Sizes
    words: Words


class Memos:
    """Those of calls that differ only in sizes."""

    def __init__(self, free: list[int]) -> None:
        self.exact: BoundedCache[Sizes, tuple[Memo]] = BoundedCache(64)
        self.tapes: Tapes[Memo] = Tapes(free)
        self.attempts = 0  # at a tape


class Variant(NamedTuple):
    """The calls of a function that read the same."""

    reads: list[Read]
    library: Library
    by_kinds: BoundedCache[tuple[object, Kinds | None], Memos]


class History:
    """What is known of one function's code, when it is called with certain arguments."""

    def __init__(self, code: object) -> None:
        self.code = code  # so that its id stays its own
        self.variants: list[Variant] = []
        self.escapes = False
        self.credit = 0.0  # what its memos have saved, less what they cost, in traces


_histories: BoundedCache[object, History] = BoundedCache(1024)
_known = _histories.get


def remembered_call(fn: Any, args: Sequence[Any], kwargs: dict[str, Any], out: object, by_numpy: bool) -> Any:
    """The call's result, or `UNKNOWN`."""
    code = getattr(fn, "__code__", None)
    key: tuple[object, ...] = (id(code), type(fn), len(args), by_numpy)
    if kwargs:
        key += tuple(kwargs)
    history = _known(key) or _histories.put(key, History(code))
    if history.escapes:
        return UNKNOWN
    for reads, library, by_kinds in history.variants:
        if operands := arrays_found(reads, [fn, args, kwargs]):
            words: Words = []
            kinds, sizes = identify(library, operands, (), words)
            memos = by_kinds.get((library.fused_context(operands[0]), kinds))
            if memos and kinds and (found := memos.exact.get(sizes) or memos.tapes.find(sizes)):
                history.credit += 1
                returned, constants, more_kinds, more_sizes, more_words = found[0]
                if constants:
                    operands += constants
                    kinds, sizes, words = kinds + more_kinds, sizes + more_sizes, words + more_words
                if out is not None:
                    return returned.computed(operands, out)
                return returned.result(run_identified(returned.definition, operands, kinds, sizes, words))
    for arg in map(data_of, (*args, *kwargs.values())):
        if own := library_of_plain(arg):
            if own.fused_context(arg) is None or not own.is_concrete(arg):
                break
            if any(map(wrapper_of, (*args, *kwargs.values()))):  # an attempt would end all later ones
                break
            learning = _forks.imported("xops._broadcast.learning")  # it would slow ``import xops``
            return learning.learned_call(history, own, fn, args, kwargs, out, by_numpy)
    return UNKNOWN
