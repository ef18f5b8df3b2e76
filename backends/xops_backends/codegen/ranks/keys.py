"""From the program before a ranking to keys, and from those picked to the program after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir import boundaries, dtypes
from xops._ir.dtypes import DType
from xops._ir.program import Program
from xops._ir.ranks import COUNT, LOWER, UPPER, Ranking
from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.sites import Site


class Picks(NamedTuple):
    """What a method finds in each lane's window. `count` has any integer dtype."""

    lower: Vec
    upper: Vec
    count: Vec  # type: ignore[assignment]

    def or_nan(self, k: Frame, has_nan: Vec) -> Picks:
        lower, upper = (k.xp.where(has_nan, key.dtype.min, key) for key in self[:2])
        return Picks(lower, upper, self.count)


class Keyed(NamedTuple):
    """The part of a schedule that every method needs."""

    ranking: Ranking
    load: Program
    store: Program

    @property
    def element(self) -> DType:
        return self.load.instructions[self.load.results[0]].dtype

    @property
    def dtype(self) -> DType:
        """That of the keys."""
        return dtypes.integer("i", self.element.bits) if self.element.is_float else self.element

    @property
    def is_masked(self) -> bool:
        return len(self.load.results) > 1

    @property
    def channels(self) -> dict[int, DType]:
        """Those that `store` uses."""
        return {step.detail: step.dtype for step in self.store.instructions if step.kind == "Folded"}

    def read(self, k: Frame, site: Site, conditions: Sequence[Vec] = ()) -> tuple[Vec, Vec | None]:
        """The keys at `site`, and which are valid if not all. They must also meet the `conditions`."""
        x, *masks = (value.splat(site.width) for value in k.run(self.load, site))
        key, valid = self._key(k, x), None
        for mask in (*masks, *conditions):
            valid = mask.splat(site.width) if valid is None else valid & mask
        return key if valid is None else k.xp.where(valid, key, self.dtype.max), valid

    def source(self, k: Frame, window: Window, place: Scalar) -> Vec:
        """The coordinate of the element at `place`, which may be in padding that has values."""
        place, mode = k.b.constant(place), self.ranking.pad_mode
        return boundaries.source(k.xp, place, window.length, mode) if mode else place  # type: ignore[arg-type, return-value]

    def write(self, k: Frame, site: Site, picks: Sequence[Vec]) -> None:
        values = [self._element(k, picks[LOWER]), self._element(k, picks[UPPER])]
        k.run(self.store, site, [*values, k.xp.astype(picks[COUNT], self.channels.get(COUNT, dtypes.int64))])

    def _key(self, k: Frame, x: Vec) -> Vec:
        if not x.is_float:
            return x
        bits = k.xp.bitcast(x, self.dtype)
        key = k.xp.where(bits < 0, self.dtype.min - bits, bits)  # the negative of its magnitude
        return k.xp.where(k.xp.isnan(x), self.dtype.min, key) if self.ranking.may_hold_nan else key

    def _element(self, k: Frame, key: Vec) -> Vec:
        if not self.element.is_float:
            return key
        x = k.xp.bitcast(k.xp.where(key < 0, self.dtype.min - key, key), self.element)
        return k.xp.where(key == self.dtype.min, math.nan, x) if self.ranking.may_hold_nan else x
