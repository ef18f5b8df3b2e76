"""Whether strided arrays share memory, from their layouts alone."""

from __future__ import annotations

import numpy as np

from xops._ir.sizes import greatest, least

# A shape, its strides in bytes, and the size of an element.
Layout = tuple[tuple[int, ...], tuple[int, ...], int]


def _extent(layout: Layout) -> tuple[int, int]:
    shape, strides, itemsize = layout
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(least(reach, 0) for reach in reaches), sum(greatest(reach, 0) for reach in reaches) + itemsize


def distances(a: Layout, b: Layout) -> tuple[int, int]:
    """`a` and `b` may overlap only if a's address minus b's lies strictly between these two."""
    (a_low, a_high), (b_low, b_high) = _extent(a), _extent(b)
    return b_low - a_high, b_high - a_low


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    axes = sorted((abs(stride), size) for size, stride in zip(shape, strides) if size > 1)
    covered, dense, nested = itemsize, itemsize, True
    for stride, size in axes:
        nested = nested and stride >= covered
        covered += stride * (size - 1)
        dense *= size
    if nested or dense > covered or axes[0][0] < itemsize:
        return not nested
    # Interleaved axes, which only hand-made strides give: look at every address.
    addresses = np.sort(sum(np.ix_(*(np.arange(size) * stride for stride, size in axes))), axis=None)
    return bool((np.diff(addresses) < itemsize).any())
