"""Sizes that are a tracer's symbols, such as those of `torch.compile` and `torch.export`.

A graph that is built on them has to serve every size. Testing a comparison of symbols makes the tracer
guard on its answer. That suits a check of the arguments, but a choice of method asks `surely` or `maybe`,
and takes the general way for a symbol. A `sizes.Free` is no symbol: its comparisons have plain answers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, SupportsIndex, TypeVar

Result = TypeVar("Result")

# The types of symbols, each with that of the number it stands for. A library's adapter enters its own.
TYPES: dict[type, type] = {}
# For the type of a comparison of symbols, whether it holds for all their values.
PROVERS: dict[type, Callable[[Any], bool]] = {}
# How many elements a window or a bag is taken to have at most, where that is a symbol.
MOST_ASSUMED = (1 << 30) - 1

_reader: ContextVar[Callable[[Any], int] | None] = ContextVar("xops.symbols", default=None)


def is_symbol(x: object) -> bool:
    return type(x) in TYPES


def surely(condition: object) -> bool:
    """Whether `condition` is true, whatever any symbols in it stand for."""
    return PROVERS.get(type(condition), bool)(condition)


def maybe(condition: object) -> bool:
    """Whether `condition` is true or a comparison of symbols."""
    return type(condition) in PROVERS or bool(condition)


def assumed(count: int) -> int:
    """A bound on `count` that is no symbol."""
    return MOST_ASSUMED if type(count) in TYPES else count


def plain(size: SupportsIndex) -> Any:
    """An int or a symbol. Under `jit.trace` a size is a tensor."""
    return size if type(size) in TYPES else int(size)


def pinned(x: Any) -> Any:
    """`x` with numbers in place of its symbols, which the tracer then guards on."""
    if type(x) in TYPES:
        return TYPES[type(x)](x)
    if type(x) is list:
        return list(map(pinned, x))
    return tuple(map(pinned, x)) if isinstance(x, tuple) and not hasattr(x, "_fields") else x


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and a == b  # tuples compare their sizes before their lengths


def cached_by(cache: Callable[[Any], Any]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """The decorator `cache`, except for arguments with symbols, which have no hash."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        remembered = cache(function)

        def call(*args: object) -> Result:
            try:
                return remembered(*args)
            except TypeError:
                pass
            return function(*args)

        return call

    return decorate


def read(option: Any) -> Any:
    """An option that may be a symbol. Every definition reads those here, so that `read_by` can set them."""
    return reader(option) if type(option) in TYPES and (reader := _reader.get()) else option


@contextlib.contextmanager
def read_by(reader: Callable[[Any], int]) -> Iterator[None]:
    """Within this block, ``reader(symbol)`` stands for each symbol among the options of a definition."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)
