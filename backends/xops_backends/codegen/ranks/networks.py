"""Picks from small windows by minima and maxima alone, with one window in each lane.

Neighbouring windows sort what they have in common once, and keys are dropped as soon as they cannot
be of a wanted rank (Adams, "Fast median filters using separable sorting networks", 2021).
LLVM removes the comparisons whose results nothing uses.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence, Set

from xops._ir.ranks import Ranking, Tap
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.ranks.keys import Picks


class Network:
    """`key(place)` loads one. `weight(place)` is 1 where that is valid and else 0, unless all are."""

    def __init__(
        self, k: Frame, ranking: Ranking, key: Callable[[Tap], Vec], weight: Callable[[Tap], Vec] | None
    ) -> None:
        self._k, self._xp, self._ranking, self._key, self._weight = k, k.xp, ranking, key, weight
        self._sorted_row = functools.cache(lambda row: self._merge_all([[key(place)] for place in row]))
        self._row_count = functools.cache(lambda row: functools.reduce(operator.add, map(weight, row)))  # type: ignore[arg-type]

    def picks(self, windows: Sequence[Set[Tap]]) -> Iterator[Picks]:
        """For each of the `windows`, which have equally many places."""
        most, ranking = len(windows[0]), self._ranking
        low, high = (0, most - 1) if ranking.q is None else ranking.ranks(most)
        low = 0 if self._weight else low
        for window, keys in zip(windows, self._ranked(windows, [], low, high)):
            rows = _rows(window)
            count = functools.reduce(operator.add, map(self._row_count, rows)) if self._weight else None
            if ranking.q is None:
                lower = upper = self._mode(keys, count)
            elif count is None:
                lower, upper = keys[0], keys[-1]
            else:
                lower, upper = (self._by_count(keys, count, most, side) for side in (0, 1))
            picks = Picks(lower, upper, self._k.b.constant(most, lower.dtype) if count is None else count)
            if ranking.may_hold_nan:
                least = keys[0] if low == 0 else functools.reduce(self._xp.minimum, map(self._key, window))
                picks = picks.or_nan(self._k, least == least.dtype.min)
            yield picks

    def _ranked(
        self, windows: Sequence[Set[Tap]], keys: list[Vec], low: int, high: int
    ) -> Iterator[list[Vec]]:
        """For each of `windows`, the ranks from `low` to `high` among its keys and the sorted `keys`."""
        common = functools.reduce(operator.and_, windows)
        keys = self._merged(keys, self._merge_all([self._sorted_row(row) for row in _rows(common)]))
        rest = [window - common for window in windows]
        dropped = max(low - len(rest[0]), 0)  # these stay below `low` even if all the rest is less
        keys = keys[dropped : high + 1]
        if len(windows) == 1:
            yield keys
            return
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
            yield from self._ranked(half, keys, low - dropped, high - dropped)

    def _merge_all(self, runs: Sequence[list[Vec]]) -> list[Vec]:
        if len(runs) < 2:
            return runs[0] if runs else []
        return self._merged(self._merge_all(runs[: len(runs) // 2]), self._merge_all(runs[len(runs) // 2 :]))

    def _merged(self, a: list[Vec], b: list[Vec]) -> list[Vec]:
        """Batcher's odd-even merge, for runs of any lengths."""
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return [self._xp.minimum(*a, *b), self._xp.maximum(*a, *b)]
        (first, *even), odd = self._merged(a[::2], b[::2]), self._merged(a[1::2], b[1::2])
        pairs = [key for x, y in zip(odd, even) for key in self._merged([x], [y])]
        return [first, *pairs, *odd[len(even) :], *even[len(odd) :]]

    def _by_count(self, keys: Sequence[Vec], count: Vec, most: int, side: int) -> Vec:
        chosen, rank = keys[0], 0
        for fewest in range(1, most + 1):
            if (reached := self._ranking.ranks(fewest)[side]) > rank:
                chosen, rank = self._xp.where(count >= fewest, keys[reached], chosen), reached
        return chosen

    def _mode(self, keys: Sequence[Vec], count: Vec | None) -> Vec:
        xp, mode = self._xp, keys[0]
        run = longest = self._k.b.constant(0, mode.dtype)
        for rank, (before, key) in enumerate(itertools.pairwise(keys), 1):
            run = xp.where(key == before if count is None else (key == before) & (count > rank), run + 1, 0)
            mode, longest = xp.where(run > longest, key, mode), xp.maximum(run, longest)
        return mode


def _rows(places: Set[Tap]) -> list[tuple[Tap, ...]]:
    return [tuple(row) for _, row in itertools.groupby(sorted(places), lambda place: place[:-1])]
