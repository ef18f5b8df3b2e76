"""A record for each public function that takes arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from xops._inputs import axes, masks

if TYPE_CHECKING:
    from xops._inputs.labels import NamedCall


class Record(NamedTuple):
    values: tuple[str, ...]  # the operands whose elements reach the result, the function's first one first
    others: tuple[str, ...]  # its other operands
    axes: Callable[[NamedCall], axes.Axes]  # how they map to those of the result
    masks: Callable[[masks.MaskedCall], object]  # what becomes of masked elements


_X, _INDICES, _UPDATED = ("x",), ("indices",), ("x", "updates")

RECORDS = {
    "cast": Record(_X, (), axes.same, masks.cast),
    "erf": Record(_X, (), axes.same, masks.same),
    "sigmoid": Record(_X, (), axes.same, masks.same),
    "calibrate": Record(_X, (), axes.same, masks.calibrate),
    "pool": Record(_X, ("where", "footprint", "weights"), axes.pool, masks.pool),
    "adaptive_pool": Record(_X, ("where",), axes.pool, masks.pool),
    "argmax_pool": Record(_X, (), axes.pool, masks.argmax_pool),
    "unpool": Record(("values",), _INDICES, axes.unpool, masks.unpool),
    "gather": Record(_X, _INDICES, axes.gather, masks.gather),
    "gather_elements": Record(_X, _INDICES, axes.gather_elements, masks.gather),
    "gather_nd": Record(_X, _INDICES, axes.gather_nd, masks.gather),
    "gather_reduce": Record(
        ("x", "weights"), ("indices", "offsets", "segments"), axes.gather_reduce, masks.gather_reduce
    ),
    "scatter": Record(_UPDATED, _INDICES, axes.undoing(axes.gather), masks.scatter),
    "scatter_elements": Record(_UPDATED, _INDICES, axes.undoing(axes.gather_elements), masks.scatter),
    "scatter_nd": Record(_UPDATED, _INDICES, axes.undoing(axes.gather_nd), masks.scatter),
    "sample": Record(_X, ("coordinates",), axes.sample, masks.interpolate),
    "resize": Record(_X, (), axes.resize, masks.interpolate),
    "peek": Record(("t",), (), axes.peek, masks.peek),
}
