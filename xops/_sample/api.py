"""`sample` and `resize`."""

from __future__ import annotations

from typing import Literal

from xops._cast.qarray import QArray
from xops._cast.varying import NO_FILL, run_varying
from xops._ir import dtypes
from xops._pool.api import Sizes
from xops._runtime.blanks import blank
from xops._runtime.dispatch import run
from xops._runtime.public import public
from xops._runtime.typing import Array, DTypeLike
from xops._runtime.wrappers import ARRAY_TYPES, OPERAND_TYPES, unwrapped
from xops._sample.grids import Resize
from xops._sample.points import Sample

_MOST_USUAL_SIZES = 8
_usual_sizes: set[tuple[int, ...]] = set()


@public()
def sample(
    x: Array | QArray,
    coordinates: object,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    method: Literal["linear", "nearest"] = "linear",
    pad_mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    pad_value: float = 0,
    dtype: DTypeLike = None,
    out: object = None,
) -> Array:
    """Read `x` at fractional coordinates. Element i sits at coordinate i.

    Parameters
    ----------
    x : array or QArray
    coordinates : array or list
        Its last axis holds a point: one coordinate for each of k axes of `x`, from `axis` on.
    axis : int, default 0
    batch_dims : int, default 0
        How many leading axes `x` and `coordinates` share, each batch having its own points.
    method : {"linear", "nearest"}, default "linear"
        Blend the ``2**k`` elements around a point, or take the one at ``floor(c + 0.5)``.
    pad_mode : {"constant", "edge", "reflect", "symmetric", "wrap"}, default "constant"
        The values outside `x`, as in `numpy.pad`.
    pad_value : number, default 0
        The constant. In every mode, it is also what a point with a NaN coordinate gives.
    dtype : dtype, optional
        By default that of `x` for ``"nearest"``, and else that of its mean. An integer result is
        rounded half to even, and saturates.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array or QArray
        Of shape ``x.shape[:axis] + coordinates.shape[batch_dims:-1] + x.shape[axis + k:]``.

    Examples
    --------
    >>> xops.sample(np.asarray([[0.0, 10], [20, 30]]), [[0.5, 0.5], [1, 0.25], [0, 7]])
    array([15. , 22.5,  0. ])
    """
    if type(x) not in ARRAY_TYPES or type(coordinates) not in OPERAND_TYPES:
        return unwrapped(sample, locals())
    dtype = None if dtype is None else dtypes.resolve(dtype, "sample: dtype")
    options = axis, batch_dims, method, pad_mode, pad_value, dtype
    if pad_value is not NO_FILL:
        return run_varying(Sample, options, (x, coordinates), out)
    return run(Sample.of(*options), (x, coordinates), out)


@public()
def resize(
    x: Array | QArray,
    size: Sizes,
    *,
    axes: Sizes | None = None,
    method: Literal["linear", "nearest", "area"] = "linear",
    antialias: bool = False,
    dtype: DTypeLike = None,
    out: object = None,
) -> Array:
    """Stretch or shrink axes of `x`. Cell j of m is centred at ``(j + 0.5) * n / m - 0.5`` among n elements.

    Parameters
    ----------
    x : array or QArray
    size : int or sequence of int
        The new size of each of the `axes`.
    axes : int or sequence of int, optional
        By default the last ones.
    method : {"linear", "nearest", "area"}, default "linear"
        Blend the two elements around a cell's centre, take the one under it, or weigh each
        element by the share of it that the cell covers.
    antialias : bool, default False
        Whether ``"linear"`` widens its triangle along an axis that shrinks, so that every element counts.
    dtype, out
        As for `sample`.

    Returns
    -------
    array or QArray

    Examples
    --------
    >>> xops.resize(np.asarray([0.0, 4, 8]), 6)
    array([0., 1., 3., 5., 7., 8.])
    >>> xops.resize(np.asarray([0.0, 3, 6]), 2, method="area")
    array([1., 5.])
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(resize, locals())
    dtype = None if dtype is None else dtypes.resolve(dtype, "resize: dtype")
    if (like := _shaped_like(size, x)) is not None:
        return run(Resize.of(None, axes, method, antialias, dtype), (x, like), out)
    return run(Resize.of(size, axes, method, antialias, dtype), (x,), out)


def _shaped_like(size: object, x: object) -> object:
    """Once a program has asked for many sizes, an array of that shape. As options, each needs a plan."""
    if not isinstance(size, tuple) or set(map(type, size)) != {int} or size in _usual_sizes:
        return None
    if len(_usual_sizes) < _MOST_USUAL_SIZES:
        _usual_sizes.add(size)
        return None
    return blank(size, x)
