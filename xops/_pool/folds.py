"""How the elements of a window or a bag combine, two at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xops._core import graph
from xops._core.dtypes import DType, float32
from xops._core.graph import Node
from xops._pool.window import Window

BLOCK_ENTRIES = 2048


class Folding(NamedTuple):
    """Channels that are folded side by side, each with a kind and a dtype.

    The kinds are sum, norm, max, min, nanmax and nanmin, and the pair (argmax, position). All are
    associative and commutative, sums and norms within rounding, so a schedule may fold in any order.
    """

    kinds: tuple[str, ...]
    dtypes: tuple[DType, ...]
    power: float = 2  # of a norm

    @property
    def is_idempotent(self) -> bool:
        """Whether folding an element in twice does no harm."""
        return "sum" not in self.kinds and "norm" not in self.kinds

    @property
    def drifts(self) -> bool:
        """Whether a long run loses most of its digits, unless it is folded `BLOCK_ENTRIES` at a time."""
        return ("sum", float32) in zip(self.kinds, self.dtypes)

    def identities(self, xp: Any) -> list[Any]:
        """The values that change nothing, which is what padding is."""
        return [xp.constant(identity(kind, dtype), dtype) for kind, dtype in zip(self.kinds, self.dtypes)]

    def combine(
        self, xp: Any, earlier: Sequence[Any], later: Sequence[Any], in_order: bool = False
    ) -> list[Any]:
        """`in_order` promises that no element of `later` comes before one of `earlier`."""
        if self.kinds[0] == "argmax":
            (a, i), (b, j) = earlier, later
            dtype = self.dtypes[0]
            wins = beats(xp, b, a, "max", dtype)
            if not in_order:
                wins = xp.where(j < i, ~beats(xp, a, b, "max", dtype), wins)
            return [xp.where(wins, b, a), xp.where(wins, j, i)]
        return [
            _combine(xp, *channel, self.power) for channel in zip(earlier, later, self.kinds, self.dtypes)
        ]

    def over_windows(self, channels: Sequence[Node], windows: Sequence[Window | None]) -> list[Node]:
        moving = tuple(None if w is None or (w.size == 1 and w.outputs == w.length) else w for w in windows)
        if not any(moving):
            return list(channels)
        shape = tuple(w.outputs if w else size for w, size in zip(moving, channels[0].shape))
        return graph.fold(graph.Windows(self, moving), channels, shape)


def identity(kind: str, dtype: DType) -> Any:
    if kind == "sum":
        return -0.0 if dtype.is_float else 0  # 0.0 would turn a lone -0.0 into 0.0
    if kind == "norm":
        return 0.0
    if kind.startswith("nan"):
        return math.nan
    low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
    return low if kind.endswith("max") else high


def beats(xp: Any, challenger: Any, holder: Any, kind: str, dtype: DType) -> Any:
    """Whether `challenger` is strictly better. NaN is the best, or for nanmax and nanmin the worst."""
    at_most = xp.less_equal if kind.endswith("max") else xp.greater_equal
    better = ~at_most(challenger, holder)
    if not dtype.is_float:
        return better
    return better & ~xp.isnan(challenger if kind.startswith("nan") else holder)


def _combine(xp: Any, a: Any, b: Any, kind: str, dtype: DType, power: float) -> Any:
    if kind == "sum":
        return a + b
    if kind == "norm":
        return _norm_of_two(xp, a, b, power, dtype)
    if kind.startswith("nan"):
        return xp.where(beats(xp, b, a, kind, dtype), b, a)
    # Kernels test the first operand for NaN, which a running result should not have to wait for.
    return xp.maximum(b, a) if kind == "max" else xp.minimum(b, a)


def _norm_of_two(xp: Any, a: Any, b: Any, power: float, dtype: DType) -> Any:
    """The norm of `a` and `b`, which are not negative. Only ratios to the larger are raised to the power."""
    larger, one = xp.maximum(a, b), xp.constant(1, dtype)
    is_usable = (larger > 0) & (larger < math.inf)
    unit = xp.where(is_usable, larger, one)
    if xp.differentiated:
        unit = xp.detach(unit)
        ratios = [xp.where(is_usable, x, one) / unit for x in (a, b)]
        return xp.where(is_usable, unit * (ratios[0] ** power + ratios[1] ** power) ** (1 / power), larger)
    ratio = xp.divide(xp.minimum(a, b), unit)
    growth = (
        xp.sqrt(ratio * ratio + 1) if power == 2 else xp.exp(xp.log1p(xp.exp(xp.log(ratio) * power)) / power)
    )
    return xp.where(is_usable, unit * growth, larger)
