"""The pools, one window at a time."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.oracle.reductions import as_objects, finish, reduce


def each(value, count):
    return [value] * count if isinstance(value, int | str) else list(value)


def pooled_axes(ndim, sizes, axes):
    if axes is None:
        axes = range(ndim - len(each(sizes, 1)), ndim)
    return [axis % ndim for axis in each(axes, 1)]


def padding_pair(padding, size, span, stride):
    if padding == "valid":
        return 0, 0
    if padding in ("same", "same_lower"):
        needed = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        fewer, more = needed // 2, needed - needed // 2
        return (fewer, more) if padding == "same" else (more, fewer)
    return each(padding, 2)


def sliding_windows(size, window, stride, padding, dilation, ceil_mode):
    """For each window along one axis: the positions of its data, and how many cells it has with padding."""
    span = (window - 1) * dilation + 1
    before, after = padding_pair(padding, size, span, stride)
    starts = list(range(-before, size + after - span + 1, stride))
    if not starts:
        raise ValueError("the window is larger than the padded axis")
    if ceil_mode and starts[-1] + span < size + after and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    windows = []
    for start in starts:
        cells = [cell for cell in range(start, start + span, dilation) if cell < size + after]
        data = [cell for cell in cells if 0 <= cell < size]
        if not data:
            raise ValueError("a window holds no element")
        windows.append((data, len(cells)))
    return windows


def geometry(shape, window, axes=None, stride=None, padding=0, dilation=1, ceil_mode=False):
    """The windows along each pooled axis, by axis."""
    axes = pooled_axes(len(shape), window, axes)
    stride = window if stride is None else stride
    settings = zip(*(each(value, len(axes)) for value in (window, stride, padding, dilation)))
    return {axis: sliding_windows(shape[axis], *own, ceil_mode) for axis, own in zip(axes, settings)}


def map_windows(x, windows, function):
    """Calls `function(values, positions, padding)` on each window, whose cells come in row-major order."""
    cells = as_objects(x)
    per_axis = [windows.get(axis, [([i], 1) for i in range(size)]) for axis, size in enumerate(x.shape)]
    result = np.empty([len(along) for along in per_axis], object)
    for at, window in zip(np.ndindex(result.shape), itertools.product(*per_axis)):
        positions = list(itertools.product(*(data for data, _ in window)))
        padding = math.prod(count for _, count in window) - len(positions)
        result[at] = function([cells[position] for position in positions], positions, padding)
    return result


def pool(x, op, window, *, count_include_pad=False, skipna=False, p=2, clamp=None, dtype=None, **settings):
    def reduce_window(values, positions, padding):
        return reduce(op, values, padding=padding if count_include_pad else 0, skipna=skipna, p=p)

    cells = map_windows(x, geometry(x.shape, window, **settings), reduce_window)
    return finish(cells, op, x.dtype, dtype=dtype, clamp=clamp)


def argmax_pool(x, window, **settings):
    windows = geometry(x.shape, window, **settings)
    axes = sorted(windows)

    def winner(values, positions, padding):
        nans = [i for i, value in enumerate(values) if value != value]
        position = positions[nans[0] if nans else values.index(max(values))]
        return np.ravel_multi_index([position[axis] for axis in axes], [x.shape[axis] for axis in axes])

    return pool(x, "max", window, **settings), map_windows(x, windows, winner).astype("int64")


def unpool(values, indices, shape, *, axes):
    axes = sorted(pooled_axes(len(shape), None, axes))
    result = np.zeros(shape, values.dtype.name)
    for at in np.ndindex(values.shape):
        position = list(at)
        for axis, index in zip(axes, np.unravel_index(indices[at], [shape[axis] for axis in axes])):
            position[axis] = index
        result[tuple(position)] = values[at]
    return result


def adaptive_windows(size, count):
    bounds = [Fraction(i * size, count) for i in range(count + 1)]
    spans = [range(math.floor(start), math.ceil(stop)) for start, stop in itertools.pairwise(bounds)]
    return [(span, len(span)) for span in spans]


def adaptive_pool(x, op, size, *, axes=None, skipna=False, dtype=None):
    axes = pooled_axes(x.ndim, size, axes)
    windows = {axis: adaptive_windows(x.shape[axis], n) for axis, n in zip(axes, each(size, len(axes)))}
    cells = map_windows(x, windows, lambda values, *_: reduce(op, values, skipna=skipna))
    return finish(cells, op, x.dtype, dtype=dtype)
