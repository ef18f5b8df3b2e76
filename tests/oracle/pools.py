"""The pools, one window at a time."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np

from tests.oracle.casts import from_numbers, is_float
from tests.oracle.reductions import as_objects, finish, reduce, result_dtype, total

CONSTANT, NO_VALUE = "constant", "no value"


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


def source(cell, size, pad_mode):
    while not 0 <= cell < size:
        if pad_mode in (None, "constant") or not size:
            return CONSTANT if pad_mode else NO_VALUE
        if pad_mode == "edge" or size == 1:
            cell = 0 if cell < 0 else size - 1
        elif pad_mode == "wrap":
            cell += size if cell < 0 else -size
        elif pad_mode == "reflect":
            cell = -cell if cell < 0 else 2 * (size - 1) - cell
        else:
            cell = -1 - cell if cell < 0 else 2 * size - 1 - cell
    return cell


def sliding_windows(size, window, stride, padding, dilation, ceil_mode, pad_mode):
    """For each window along one axis, what its taps read: a position, CONSTANT or NO_VALUE."""
    span = (window - 1) * dilation + 1
    before, after = padding_pair(padding, size, span, stride)
    starts = list(range(-before, size + after - span + 1, stride))
    if not starts and ceil_mode and size:
        starts = [-before]
    if not starts:
        raise ValueError("the window is larger than the padded axis")
    if ceil_mode and starts[-1] + span < size + after and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    windows = []
    for start in starts:
        taps = [
            source(cell, size, pad_mode) for cell in range(start, min(start + span, size + after), dilation)
        ]
        if not size or all(tap is NO_VALUE for tap in taps):
            raise ValueError("a window holds no element")
        windows.append(taps)
    return windows


def geometry(shape, window, axes=None, stride=None, padding=0, dilation=1, ceil_mode=False, pad_mode=None):
    """The windows along each pooled axis, by axis."""
    axes = pooled_axes(len(shape), window, axes)
    stride = window if stride is None else stride
    settings = zip(*(each(value, len(axes)) for value in (window, stride, padding, dilation)))
    return {
        axis: sliding_windows(shape[axis], *own, ceil_mode, pad_mode) for axis, own in zip(axes, settings)
    }


def map_windows(shape, windows, function):
    """Calls `function` on each window's taps in row-major order, each with its number and what it reads."""
    per_axis = [windows.get(axis, [[i] for i in range(size)]) for axis, size in enumerate(shape)]
    result = np.empty([len(along) for along in per_axis], object)
    for at, window in zip(np.ndindex(result.shape), itertools.product(*per_axis)):
        taps = itertools.product(*map(enumerate, window))
        result[at] = function(
            [(tuple(tap[a][0] for a in windows), tuple(read for _, read in tap)) for tap in taps]
        )
    return result


def weighted(op, values, weights, padding):
    """`padding` is the weight of the cells without a value that a mean counts."""
    whole, divisor = (
        total([value * weight for value, weight in zip(values, weights)]),
        total(weights) + padding,
    )
    if op == "sum":
        return whole
    with np.errstate(all="ignore"):
        return (
            Fraction(whole) / Fraction(divisor)
            if divisor and math.isfinite(whole)
            else np.float64(whole) / divisor
        )


def reduce_windows(
    x,
    op,
    windows,
    *,
    footprint=None,
    weights=None,
    pad_value=0,
    count_include_pad=False,
    skipna=False,
    nodata=None,
    where=None,
    min_count=None,
    fill_value=None,
    clamp=None,
    dtype=None,
    **numbers,
):
    cells, mask = as_objects(x), np.broadcast_to(True if where is None else where, x.shape)
    pad_value, missing = (as_objects(np.array([n]).astype(x.dtype))[0] for n in (pad_value, nodata or 0))
    if nodata != nodata:
        skipna = True
    is_only_skipna = all(option is None for option in (nodata, where, min_count, fill_value))
    if min_count is None:
        min_count = int(
            not (op == "count" or (op == "sum" and nodata is None) or (op == "prod" and is_only_skipna))
        )
    if op not in ("sum", "prod", "count", "lp"):
        min_count = max(min_count, 1)

    def valid_taps(taps):
        found = []
        for number, read in taps:
            if NO_VALUE not in read and (footprint is None or footprint[number]):
                value, is_true = (pad_value, True) if CONSTANT in read else (cells[read], mask[read])
                is_nodata = nodata is not None and nodata == nodata and value == missing
                found += [(number, value)] * bool(
                    is_true and not is_nodata and (value == value or not skipna)
                )
        return found

    def reduce_window(taps):
        found = valid_taps(taps)
        padding = [number for number, read in taps if count_include_pad and NO_VALUE in read]
        if len(found) < min_count:
            return None
        values = [value for _, value in found] or [0] * (op == "lp")
        if weights is not None:
            own, padded = ([weights[n].item() for n in part] for part in ([n for n, _ in found], padding))
            return weighted(op, values, own, total(padded))
        return reduce(
            op, values, padding=sum(footprint is None or bool(footprint[n]) for n in padding), **numbers
        )

    results = map_windows(x.shape, windows, reduce_window)
    lacking = np.equal(results, None)
    results[lacking] = 0
    if dtype is None and weights is not None:
        is_whole = op == "sum" and weights.dtype.kind != "f" and not is_float(x.dtype)
        dtype = "int64" if is_whole else result_dtype("mean", x.dtype)
    result = finish(results, op, x.dtype, dtype=dtype, clamp=clamp)
    if lacking.any():
        fill = next(n for n in (fill_value, nodata, math.nan) if n is not None)
        fill = fill if fill == fill or is_float(result.dtype) else 0
        result[lacking] = from_numbers([fill], (), result.dtype.name)
    return result


def pool(
    x,
    op,
    window=None,
    *,
    axes=None,
    stride=None,
    padding=0,
    dilation=1,
    ceil_mode=False,
    pad_mode=None,
    **options,
):
    if isinstance(options.get("weights"), tuple):
        options["weights"] = functools.reduce(np.multiply.outer, map(np.asarray, options["weights"]))
    for name in ("footprint", "weights"):
        if options.get(name) is not None:
            options[name] = np.asarray(options[name])
            window = options[name].shape
    windows = geometry(x.shape, window, axes, stride, padding, dilation, ceil_mode, pad_mode)
    return reduce_windows(x, op, windows, **options)


def argmax_pool(x, window, **settings):
    windows = geometry(x.shape, window, **settings)
    axes = sorted(windows)

    cells = as_objects(x)

    def winner(taps):
        positions = [read for _, read in taps if NO_VALUE not in read]
        values = [cells[position] for position in positions]
        nans = [i for i, value in enumerate(values) if value != value]
        position = positions[nans[0] if nans else values.index(max(values))]
        return np.ravel_multi_index([position[axis] for axis in axes], [x.shape[axis] for axis in axes])

    return pool(x, "max", window, **settings), map_windows(x.shape, windows, winner).astype("int64")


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
    return [range(math.floor(start), math.ceil(stop)) for start, stop in itertools.pairwise(bounds)]


def adaptive_pool(x, op, size, *, axes=None, **options):
    axes = pooled_axes(x.ndim, size, axes)
    windows = {axis: adaptive_windows(x.shape[axis], n) for axis, n in zip(axes, each(size, len(axes)))}
    return reduce_windows(x, op, windows, **options)
