"""The taps that `footprint` and `weights` describe."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xops._ir import arguments
from xops._ir.dtypes import DType
from xops._ir.taps import Factor, Taps
from xops._ir.windows import Window

# A product of lines that is this near to each weight, relatively, differs by no more than its rounding.
_ROUNDINGS = 3
_FEW_BITS = 16


class Given(NamedTuple):
    """Taps whose axes are the pooled ones, in the order in which `axes` lists them."""

    argument: str
    taps: Taps

    @property
    def window(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*[factor.shape for factor in self.taps.factors])

    def along(self, axes: Sequence[int], rank: int) -> Taps:
        """With an axis for each of an array of `rank`."""
        order = sorted(range(len(axes)), key=axes.__getitem__)
        others = tuple([axis for axis in range(rank) if axis not in axes])
        return Taps(np.expand_dims(factor.transpose(order), others) for factor in self.taps.factors)


def footprint_of(footprint: object) -> Given:
    marks = _array(footprint, "footprint")
    if not np.isin(marks, (0, 1)).all():
        raise ValueError("footprint must hold only True and False; other numbers go in weights")
    if not marks.any():
        raise ValueError("footprint has no true tap")
    return Given("footprint", Taps([marks.astype(bool)]))


def weights_of(weights: object) -> Given:
    if type(weights) is tuple and weights and all(map(arguments.is_sequence, weights)):
        lines = [_array(line, "weights") for line in weights]
        if any(line.ndim != 1 for line in lines):
            shapes = [line.shape for line in lines]
            raise ValueError(f"weights is a tuple, so it needs one 1-D sequence for each axis, not {shapes}")
        factors: Sequence[Factor] = np.meshgrid(*lines, indexing="ij", sparse=True)
    else:
        factors = [_array(weights, "weights")]
    if any(factor.dtype == np.uint64 and factor.max() >= 2**63 for factor in factors):
        raise OverflowError("weights must fit in int64")
    are_whole = all(factor.dtype.kind in "biu" for factor in factors)
    return Given("weights", Taps(factor.astype(np.int64 if are_whole else np.float64) for factor in factors))


def fitted(taps: Taps, windows: Sequence[Window | None]) -> Taps | None:
    """Without those that only the overhang of `ceil_mode` holds. None for a footprint with no gap."""
    kept = tuple([slice(window and window.size) for window in windows])
    taps = Taps(factor[kept] for factor in taps.factors)
    return taps if taps.are_weights or not taps.dense.all() else None


def _array(given: object, argument: str) -> Factor:
    if not arguments.is_sequence(given):
        raise TypeError(f"{argument} must be an array or a nested list, not {given!r}")
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(f"{argument} has rows that differ in length") from None
    if values.dtype.kind == "V" and np.can_cast(values.dtype, np.float32):  # the floats of ml_dtypes
        values = values.astype(np.float32)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}")
    if not values.size:
        raise ValueError(f"{argument} of shape {values.shape} has no tap")
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite")
    return values


@functools.lru_cache(64)
def separated(taps: Taps, working: DType) -> Taps:
    """As a line for each axis, if the weights are such a product within the rounding of `working`."""
    (weights, *others), unit = taps.factors, 1.0
    peak = np.unravel_index(np.abs(weights.astype(float)).argmax(), weights.shape)
    if others or sum(size > 1 for size in weights.shape) < 2 or not 1e-30 < abs(float(weights[peak])) < 2**53:
        return taps
    if weights.dtype.kind == "f":
        unit = 2.0 ** (math.frexp(weights[peak])[1] - _FEW_BITS)
    steps = weights / unit
    first, *lines = (
        steps[tuple([slice(None) if axis == own else slice(at, at + 1) for axis, at in enumerate(peak)])]
        for own in range(steps.ndim)
    )
    if (steps % 1 == 0).all():  # a sum of such weights may be exact, and must stay so
        lines, slack = [line / np.gcd.reduce(line.astype(np.int64), axis=None) for line in lines], 0.0
        first = np.round(first / np.prod([line.flat[at] for line, at in zip(lines, peak[1:])]))
    else:
        lines, slack = [line / steps[peak] for line in lines], _ROUNDINGS * float(np.finfo(working.numpy).eps)
    if not (np.abs(functools.reduce(np.multiply, lines, first) - steps) <= slack * np.abs(steps)).all():
        return taps
    return Taps(line.astype(weights.dtype) for line in (first * unit, *lines))
