"""What the portable route needs of an array library, besides the namespace of element logic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Protocol

from xops._ir.dtypes import DType
from xops._ir.graph import Require, Shape
from xops._ir.namespace import Namespace, Value

Key = tuple[slice | EllipsisType, ...]


class Shaped(Value, Protocol):
    """A value on the portable route, where it is an array of the library."""

    @property
    def shape(self) -> Shape: ...
    def __getitem__(self, key: slice | Key, /) -> Shaped: ...


class ArrayNamespace(Namespace, Protocol):
    overwrites: bool  # whether its arithmetic takes `out`, which may be one of the args

    def reshape(self, x: Value, shape: Shape) -> Shaped: ...
    def permute_dims(self, x: Value, axes: tuple[int, ...]) -> Shaped: ...
    def broadcast_to(self, x: Value, shape: Shape) -> Shaped: ...
    def concat(self, arrays: Sequence[Value], axis: int) -> Shaped: ...
    def zeros(self, shape: Shape, dtype: DType) -> Shaped: ...
    def arange(self, size: int) -> Shaped: ...

    def argsort(self, x: Value, /, *, stable: bool) -> Shaped: ...
    def cumulative_sum(self, x: Value, /, *, include_initial: bool) -> Shaped: ...
    def reduced(self, name: str, x: Value, axes: tuple[int, ...], keepdims: bool) -> Shaped: ...
    def integers(self, values: Sequence[int]) -> Shaped: ...

    def sorted_rows(self, x: Value) -> Shaped:
        """`x` sorted along its last axis, with NaN last."""

    def take(self, x: Value, positions: Value, axis: int) -> Shaped:
        """`x` at `positions`, which are 1-D and in range."""

    def padded(self, x: Value, axis: int, before: int, after: int, value: Value) -> Shaped:
        """`x`, with so many copies of 0-d `value` at each end of `axis`."""

    def scattered(self, x: Value, keys: Value, updates: Value, axis: int, name: str | None) -> Shaped | None:
        """By the library's own op, if that gives the same bits on every run. See `Elements.scattered`."""

    def last_writer(self, places: Value, size: int) -> Shaped:
        """For each place below `size`, the last position in `places` that names it, or -1."""

    def largest(self, counts: Value, bound: int) -> int:
        """The largest of `counts`, or `bound` where their values cannot be seen."""

    def require(self, requirement: Require, value: Value, ok: Value, *witnesses: Value) -> Value:
        """`value`, or the requirement's error for the first place where `ok` is false."""

    def operand(self, x: object) -> Shaped:
        """An input, ready to compute on."""

    def result(self, x: Value, copy: bool) -> Shaped:
        """A value as it is returned: an array, and with `copy` one that has memory of its own."""

    def quietly(self) -> AbstractContextManager[object]:
        """Overflow and NaN have defined results in xops, and the kernels do not warn either."""


def attached(xp: ArrayNamespace, result: Shaped, source: Shaped) -> Shaped:
    """A `result` that reads nothing of `source`, tied to it so that it has a gradient, of zero."""
    if not xp.differentiated:
        return result
    flat, unread = (xp.reshape(x, (math.prod(x.shape),)) for x in (result, source))
    return xp.reshape(xp.concat([flat, unread[:0]], axis=0), tuple(result.shape))
