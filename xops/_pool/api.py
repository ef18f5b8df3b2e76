"""`pool`, `argmax_pool`, `unpool` and `adaptive_pool`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from xops._cast.calls import real_values
from xops._cast.qarray import QArray
from xops._cast.varying import run_varying
from xops._ir import dtypes
from xops._ir.clamp import Clamp
from xops._ir.reducers import PoolOp
from xops._pool.definitions import AdaptivePool, ArgmaxPool, Pool
from xops._pool.unpool import Unpool
from xops._runtime.adapters import library_of
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import is_plain, library_for, unify
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import Array, DTypeLike, HasDType
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped

Sizes = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]] | Literal["valid", "same", "same_lower"]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Numbers = HasDType | Sequence[object]
_ZERO = 0  # a default, which is told by its identity since that is quickest


@public()
def pool(
    x: Array | QArray,
    op: PoolOp,
    window: Sizes | None = None,
    *,
    axes: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    skipna: bool = False,
    p: float = 2,
    clamp: Clamp | None = None,
    footprint: Numbers | None = None,
    weights: Numbers | None = None,
    pad_mode: PadMode | None = None,
    pad_value: float = 0,
    nodata: float | None = None,
    where: object = None,
    min_count: int | None = None,
    fill_value: float | None = None,
    q: float | None = None,
    ddof: float = 0,
    dtype: DTypeLike = None,
    out: object = None,
) -> Array:
    """Reduce each window that slides over some axes of `x`.

    Parameters
    ----------
    x : array or QArray
    op : str
        ``"max"``, ``"min"``, ``"sum"``, ``"prod"``, ``"mean"``, ``"var"``, ``"std"``, ``"count"``,
        ``"median"``, ``"quantile"``, ``"mode"``, or ``"lp"``, the `p`-norm.
    window : int or sequence of int, optional
        Its size along each pooled axis. One int needs `axes`, unless `x` is 1-D. Give just one of
        `window`, `footprint` and `weights`.
    axes : int or sequence of int, optional
        By default the last ``len(window)`` axes. NHWC is ``axes=(1, 2)``.
    stride : int or sequence of int, optional
        By default the window's size, so a filter needs ``stride=1``.
    padding : int, sequence or {"valid", "same", "same_lower"}, default 0
        An int, or for each axis an int or a ``(before, after)`` pair. ``"same"`` puts an odd cell
        after the data, ``"same_lower"`` before. With no `pad_mode`, padding has no value.
    dilation : int or sequence of int, default 1
        The distance between the elements of a window.
    ceil_mode : bool, default False
        Keep a last partial window, if it starts before the data's end, even if it is the only one.
    count_include_pad : bool, default False
        Let a mean count padding as zeros. The overhang of `ceil_mode` is never counted.
    skipna : bool, default False
        Ignore NaN. A window of NaN alone gives NaN, or 0 for ``"sum"``.
    p : float, default 2
        The power of ``"lp"``.
    clamp : (low, high), optional
        Applied last, but not to `fill_value`. Either may be None.
    footprint : boolean array or nested list, optional
        The window, of which only the true taps are read.
    weights : array, list or tuple, optional
        The window, with a number for each tap, or a tuple of one 1-D sequence for each axis. It is
        not flipped. ``"sum"`` gives the weighted sum of the valid taps, and ``"mean"`` divides that by
        the sum of their weights.
    pad_mode : {"constant", "edge", "reflect", "symmetric", "wrap"}, optional
        Fill the padding with values, as `numpy.pad` does.
    pad_value : number, default 0
        The value of ``"constant"`` padding.
    nodata : number, optional
        Elements that equal it are not valid. ``nodata=nan`` means `skipna`.
    where : boolean array, optional
        Elements are valid only where it is true. It broadcasts to `x`.
    min_count : int, optional
        A window with fewer valid elements gives `fill_value`. By default 1, but 0 for ``"count"``,
        and for a ``"sum"`` without `nodata`.
    fill_value : number, optional
        By default `nodata`, or else NaN (0 in an integer result).
    q : float, optional
        Which ``"quantile"``, from 0 to 1.
    ddof : float, default 0
        ``"var"`` and ``"std"`` divide by the number of valid elements less this.
    dtype : dtype or str, optional
        By default floats keep their dtype, integer sums are 64-bit, and integer means and norms
        are float32 (float64 from 32 and 64 bits). An integer dtype gives the exact result,
        rounded half to even and saturated.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array or QArray
        A QArray for the max, min and mean of one, unless a window would mix scales.

    Examples
    --------
    >>> x = np.arange(16, dtype=np.uint8).reshape(4, 4)
    >>> xops.pool(x, "max", (2, 2))
    array([[ 5,  7],
           [13, 15]], dtype=uint8)
    >>> xops.pool(np.asarray([3.0, 6, 9, 12]), "mean", 3, stride=1, padding="same")
    array([ 4.5,  6. ,  9. , 10.5])
    >>> xops.pool(np.asarray([4, 8, -1, -1, -1, 5]), "max", 2, nodata=-1)
    array([ 8, -1,  5])
    >>> xops.pool(np.asarray([1, 4, 9]), "sum", weights=[-1, 0, 1], stride=1, padding=1, pad_mode="edge")
    array([3, 8, 5])
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(pool, locals())
    dtype = None if dtype is None else dtypes.resolve(dtype, "pool: dtype")
    options = (
        op,
        dtype,
        skipna,
        count_include_pad,
        p,
        clamp,
        window,
        axes,
        stride,
        padding,
        dilation,
        ceil_mode,
    )
    if (
        footprint is weights is pad_mode is where is nodata is min_count is fill_value is q is None
        and pad_value is ddof is _ZERO
    ):
        return run(Pool.of(*options), (x,), out) if clamp is None else run_varying(Pool, options, (x,), out)
    stencil = _on_host(footprint, "footprint"), _on_host(weights, "weights"), pad_mode, pad_value
    rest = nodata, where is not None, min_count, fill_value, q, ddof
    operands = (x,) if where is None else (x, where)
    if clamp is None and nodata is fill_value is None and pad_value is _ZERO:
        return run(Pool.of(*options, *stencil, *rest), operands, out)
    return run_varying(Pool, (*options, *stencil, *rest), operands, out)


def _on_host(taps: object, argument: str) -> object:
    """`taps`, with NumPy's arrays in place of any other library's. They are a part of the plan."""
    if taps is None or type(taps) is np.ndarray:
        return taps
    if type(taps) is tuple:
        return tuple([_on_host(line, argument) for line in taps])
    if isinstance(taps, Symbolic):
        taps = taps.concrete(f"pool: {argument}")
    if isinstance(taps, np.ndarray | np.generic) or (library := library_of(taps)) is None:
        return taps
    if library.is_differentiated(taps) or not library.is_concrete(taps):
        raise TypeError(
            f"pool: {argument} is a constant, so it cannot be traced or need a gradient; pass a list"
        )
    return library.to_host(taps)


@public(results=2)
def argmax_pool(
    x: Array | QArray,
    window: Sizes,
    *,
    axes: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    """The maximum of each window, and where it is.

    Parameters
    ----------
    x, window, axes, stride, padding, dilation, ceil_mode
        As for `pool`.

    Returns
    -------
    values : array or QArray
    indices : array
        int64 row-major positions within the pooled axes of `x`, as torch's are. The first maximum
        wins, and the first NaN.

    Examples
    --------
    >>> xops.argmax_pool(np.asarray([1, 4, 4, 2, 0, 7]), 3)
    (array([4, 7]), array([1, 5]))
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(argmax_pool, locals())
    return run(ArgmaxPool.of(window, axes, stride, padding, dilation, ceil_mode), (x,))


@public()
def adaptive_pool(
    x: Array | QArray,
    op: PoolOp,
    size: Sizes,
    *,
    axes: Sizes | None = None,
    skipna: bool = False,
    nodata: float | None = None,
    where: object = None,
    min_count: int | None = None,
    fill_value: float | None = None,
    q: float | None = None,
    ddof: float = 0,
    dtype: DTypeLike = None,
    out: object = None,
) -> Array:
    """Pool to a given size. Cell i of m covers ``floor(i * n / m)`` up to ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    x, op, axes, skipna, nodata, where, min_count, fill_value, q, ddof, dtype, out
        As for `pool`. ``"lp"`` is the 2-norm.
    size : int or sequence of int
        The result's size along each pooled axis; 1 is global pooling.

    Returns
    -------
    array or QArray

    Examples
    --------
    >>> xops.adaptive_pool(np.asarray([1.0, 2, 3, 4, 5]), "mean", 2)
    array([2., 4.])
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(adaptive_pool, locals())
    dtype = None if dtype is None else dtypes.resolve(dtype, "adaptive_pool: dtype")
    if nodata is where is min_count is fill_value is q is None and ddof is _ZERO:
        return run(AdaptivePool.of(op, dtype, skipna, False, 2, None, size, axes), (x,), out)
    options = op, dtype, skipna, False, 2, None, size, axes, None, None, None, 0
    rest = nodata, where is not None, min_count, fill_value, q, ddof
    return run_varying(AdaptivePool, (*options, *rest), (x,) if where is None else (x, where), out)


@public()
def unpool(values: Array | QArray, indices: object, shape: Sequence[int], *, axes: Sizes) -> Array:
    """Undo `argmax_pool`: zeros, with `values` written at `indices`.

    Parameters
    ----------
    values : array
        A QArray gives float32.
    indices : array
        Of the shape of `values`: row-major positions within `axes`. Where one repeats, the last
        value is kept.
    shape : sequence of int
        The full shape of the result.
    axes : int or sequence of int
        The axes that were pooled.

    Returns
    -------
    array

    Examples
    --------
    >>> xops.unpool(np.asarray([4, 7]), np.asarray([1, 5]), (6,), axes=0)
    array([0, 4, 0, 0, 0, 7])
    """
    if type(values) not in ARRAY_TYPES:
        return unwrapped(unpool, locals())
    definition, x = Unpool.of(shape, axes), real_values(values)
    with naming("unpool"):
        library_for(x, argument="values")
        library, (x, places), _ = unify((x, [indices] if is_plain(indices) else indices), ())
        definition.check_shapes(tuple(x.shape), tuple(places.shape))
    xp, (order, arranged, *_) = library.elements([x]), definition.arrangement
    if order is None:
        return xp.reshape(run(definition, (x, places)), arranged)
    result = run(definition, (xp.permute_dims(x, order), xp.permute_dims(places, order)))
    return xp.permute_dims(xp.reshape(result, arranged), tuple(map(order.index, range(len(order)))))
