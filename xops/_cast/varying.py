"""Options such as `fill_value` and `clamp` travel as operands, so that a new value needs no new plan.

The record keeps only a *likeness* of each number: another one that passes and fails the same checks.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xops._cast.definitions import TakesQArray
from xops._ir.conversions import Varying
from xops._ir.graph import Node
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import Results
from xops._runtime.dispatch import run

NO_FILL = 0  # the default
# The ends of each integer dtype. Integers between the same two of these fit the same dtypes.
_LEAST = [-(2**63), -(2**31), -(2**15), -(2**7)]
_GREATEST = [1, 2**7 - 1, 2**8 - 1, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, 2**63 - 1]

_LARGE_FRACTION = 2**32  # too large for float16, and small enough to have a half
_refused: BoundedCache[TakesQArray, bool] = BoundedCache(256)  # they failed where the plain options did not


def run_varying(
    kind: type[TakesQArray], options: Sequence[object], operands: Sequence[object], out: object
) -> Any:
    """``run(kind.of(*options), operands, out)``."""
    likenesses, numbers, places = list(options), list[object](), list[int]()
    for place, likeness_of in _varying_fields(kind):
        if place < len(options) and (likeness := likeness_of(option := options[place])) is not None:
            likenesses[place] = likeness
            numbers += option if isinstance(option, tuple | list) else [option]
            places.append(place)
    record = _with_numbers(kind.of(*likenesses), tuple(places), len(numbers))
    if not places or record in _refused:
        return run(kind.of(*options), operands, out)
    try:
        return run(record, (*operands, *numbers), out)
    except (TypeError, ValueError, OverflowError):
        pass  # the plain options give the message with the true values
    result = run(kind.of(*options), operands, out)
    _refused.put(record, True)
    return result


def _is_ordinary(x: Any) -> bool:
    return (type(x) is int or type(x) is float) and -(2**53) <= x <= 2**53


def _like_element(value: Any) -> float | None:
    if value is NO_FILL or not _is_ordinary(value):
        return None
    is_whole = not value % 1
    if value < 0:
        end = _LEAST[bisect.bisect(_LEAST, value) - 1]
    else:
        end = _GREATEST[bisect.bisect_left(_GREATEST, value)]
    # A fraction suits no integer dtype, but may still be too large for a small float.
    return end if is_whole else math.copysign(min(abs(end), _LARGE_FRACTION) - 0.5, end)


def _like_limits(limits: Any) -> tuple[float | None, float | None] | None:
    if type(limits) not in (tuple, list) or len(limits) != 2:
        return None
    low, high = limits
    if low is None or high is None:
        return (
            (low if low is None else 0, high if high is None else 1)
            if _is_ordinary(high if low is None else low)
            else None
        )
    if not (_is_ordinary(low) and _is_ordinary(high) and low <= high):
        return None
    return (0, 1) if math.ceil(low) <= high else (0.25, 0.75)


_LIKENESSES: dict[str, Callable[[Any], object]] = {
    "fill_value": _like_element,
    "nodata": _like_element,
    "pad_value": _like_element,
    "clamp": _like_limits,
}
_fields: dict[type[TakesQArray], list[tuple[int, Callable[[Any], object]]]] = {}
_records: BoundedCache[object, _WithNumbers] = BoundedCache(2048)


def _varying_fields(kind: type[TakesQArray]) -> list[tuple[int, Callable[[Any], object]]]:
    if kind not in _fields:
        named = enumerate(map(str, kind.__match_args__))
        _fields[kind] = [(place, _LIKENESSES[field]) for place, field in named if field in _LIKENESSES]
    return _fields[kind]


def _with_numbers(like: TakesQArray, places: tuple[int, ...], count: int) -> _WithNumbers:
    return _records.get((like, places)) or _records.put((like, places), _WithNumbers(like, places, count))


class _WithNumbers(TakesQArray):
    """The op `like`, whose options at `places` take their numbers from the last `count` operands."""

    like: TakesQArray
    places: tuple[int, ...]
    count: int

    def _rule(self, name: str, *args: Any) -> Any:
        options, nodes = self.like.options, iter(args[-self.count :])
        for place in self.places:
            options[place] = _filled(options[place], nodes)
        return getattr(type(self.like)(*options), name)(*args[: -self.count])

    def define(self, *operands: Node | None) -> Results:
        return self._rule("define", *operands)

    def define_data(self, *args: object) -> Results:
        return self._rule("define_data", *args)

    def quantized_result(self, *args: object) -> Any:
        return self.like.quantized_result(*args[: -self.count])

    @property
    def define_numbers(self) -> Any:  # type: ignore[override]
        return self.like.define_numbers and functools.partial(self._rule, "define_numbers")

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.like.name

    @property
    def keeps_codes(self) -> bool:
        return self.like.keeps_codes


def _filled(likeness: Any, nodes: Iterator[Node | None]) -> object:
    if type(likeness) is tuple:
        return tuple([_filled(end, nodes) for end in likeness])
    node = next(nodes)
    return node and Varying(likeness, node)
