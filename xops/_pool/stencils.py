"""The taps that `footprint` and `weights` describe."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xops._ir import arguments
from xops._ir.taps import Factor, Taps
from xops._ir.windows import Window

# A product of lines that is this near to each weight, relatively, differs by no more than its rounding.
_ROUNDINGS = 4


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
        factors = _separated(_array(weights, "weights"))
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


def _separated(weights: Factor) -> Sequence[Factor]:
    """A line for each axis if `weights` is their product, and else just `weights`."""
    wide = weights.astype(np.float64)
    peak = np.unravel_index(np.abs(wide).argmax(), wide.shape)
    is_whole = weights.dtype.kind != "f"
    if sum(size > 1 for size in wide.shape) < 2 or not 0 < abs(wide[peak]) < (2**53 if is_whole else np.inf):
        return [weights]
    first, *others = (
        wide[tuple([slice(None) if axis == own else slice(at, at + 1) for axis, at in enumerate(peak)])]
        for own in range(wide.ndim)
    )
    if is_whole:
        others = [line / np.gcd.reduce(line.astype(np.int64), axis=None) for line in others]
        first = np.round(first / np.prod([line.flat[at] for line, at in zip(others, peak[1:])]))
    else:
        others = [line / wide[peak] for line in others]
    slack = 0 if is_whole else _ROUNDINGS * float(np.finfo(np.float64).eps) * np.abs(wide)
    if not (np.abs(functools.reduce(np.multiply, others, first) - wide) <= slack).all():
        return [weights]
    return [line.astype(np.int64) if is_whole else line for line in (first, *others)]
