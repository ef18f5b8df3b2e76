"""Which elements of a pool count, and what a window with too few of them gives. It serves every op."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir import arguments, graph
from xops._ir.conversions import comparable, constant, convert, likeness, stored
from xops._ir.dtypes import DType, bool_, int64
from xops._ir.element import element, flat
from xops._ir.folds import Reduction
from xops._ir.functions import call
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value


class Validity(NamedTuple):
    """The options of these names, as the user gave them."""

    skipna: bool
    nodata: object
    mask: Node | None  # `where`
    min_count: object
    fill_value: object

    @property
    def is_asked_for(self) -> bool:
        """Whether anything but `skipna` was."""
        return any(option is not None for option in self[1:])

    def present(self, x: Node) -> Node | None:
        """Which elements of `x` are valid, or None if all are."""
        tests, values = [] if self.mask is None else [self.mask], comparable(x)
        if x.dtype.is_float and (self.skipna or _is_nan(self.nodata)):
            tests.append(call("logical_not", bool_, call("isnan", bool_, values)))
        if self.nodata is not None and not _is_nan(self.nodata):
            tests.append(call("not_equal", bool_, values, comparable(held(self.nodata, x.dtype, "nodata"))))
        return functools.reduce(functools.partial(call, "logical_and", bool_), tests) if tests else None

    def fewest(self, reduction: Reduction) -> int:
        """The valid elements that a window needs."""
        if self.min_count is None:
            plain, asked, with_nodata = reduction.min_counts
            return with_nodata if self.nodata is not None else asked if self.is_asked_for else plain
        return max(
            arguments.integer(self.min_count, "min_count", least=0), int(not reduction.has_empty_value)
        )

    def fill(self, dtype: DType) -> Node:
        if self.fill_value is not None:
            return held(self.fill_value, dtype, "fill_value")
        if self.nodata is None or _is_nan(self.nodata):
            return constant(math.nan if dtype.is_float else 0, dtype)
        return held(self.nodata, dtype, "with no fill_value, nodata")


def spread_mask(mask: Node, x: Node) -> Node:
    """`where`, with an element for each of `x`."""
    if mask.dtype is not bool_:
        raise TypeError(f"where must be boolean, not {mask.dtype}")
    if not graph.broadcasts_to(mask.shape, x.shape):
        raise ValueError(f"where has shape {mask.shape}, which does not broadcast to that of x, {x.shape}")
    return graph.apply(_beside, bool_, graph.broadcast(mask, x.shape), x)


@element(flat)
def _beside(xp: Namespace, mask: Value, x: Value) -> Value:
    """`mask`, as a node that has the chunks of `x`, and a value of its own in constant padding."""
    return mask


def held(option: object, dtype: DType, argument: str) -> Node:
    """A number as `dtype`, which may round it but must have room for it."""
    value = arguments.real(likeness(option), argument)
    fits = dtype.min <= value <= dtype.max or (dtype.is_float and _rounds_into(value, dtype))
    if not fits:
        raise ValueError(f"{argument} {value!r} cannot be held by {dtype}")
    return stored(option, dtype, argument)


def _rounds_into(value: float, dtype: DType) -> bool:
    """The lowest float32 is a common `nodata`, and is often printed a little too low."""
    return value != value or abs(value) == math.inf or abs(value) < dtype.max * (1 + 2.0**-25)


def _is_nan(option: object) -> bool:
    return option is not None and (value := arguments.real(likeness(option), "nodata")) != value


def has_fewer(factors: Sequence[Node], fewest: int) -> Node:
    """Whether the product of `factors` is below `fewest`. Against 1, any measure of the elements will do."""
    count, *others = factors
    if fewest == 1 and not others:
        return call("equal", bool_, count, graph.constant(0, count.dtype))
    if others or fewest > count.dtype.max:
        count = functools.reduce(
            functools.partial(call, "multiply", int64), [convert(x, int64) for x in factors]
        )
    return call("less", bool_, count, graph.constant(min(fewest, int64.max), count.dtype))
