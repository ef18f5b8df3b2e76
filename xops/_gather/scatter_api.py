"""`scatter`, `scatter_elements` and `scatter_nd`."""

from __future__ import annotations

from typing import Literal

from xops._gather.scatters import Scatter, ScatterElements, ScatterNd
from xops._runtime.dispatch import run
from xops._runtime.public import public
from xops._runtime.typing import Array
from xops._runtime.wrappers import ARRAY_TYPES, OPERAND_TYPES, unwrapped

ScatterOp = Literal["set", "sum", "prod", "max", "min"]
ScatterMode = Literal["raise", "clip", "wrap", "drop"]


@public()
def scatter(
    x: Array,
    indices: object,
    updates: object,
    op: ScatterOp = "set",
    *,
    axis: int = 0,
    mode: ScatterMode = "raise",
    wrap_negative: bool = True,
    out: object = None,
) -> Array:
    """Combine `updates` into a copy of `x`, at the slices that `gather` would read.

    The same call gives the same bits every time, on any number of threads.

    Parameters
    ----------
    x : array
    indices : array, list or int
        As for `gather`. They may repeat.
    updates : array, list or number
        They broadcast to ``x.shape[:axis] + indices.shape + x.shape[axis + 1:]``. Floats cannot go into
        integers, and an integer that does not fit is an `OverflowError`.
    op : {"set", "sum", "prod", "max", "min"}, default "set"
        How an element and its updates combine. Under ``"set"`` the last update wins.
    axis : int, default 0
    mode : {"raise", "clip", "wrap", "drop"}, default "raise"
        What an index out of range does: raise an `IndexError`, take the nearer end, count modulo the
        size of the axis, or nothing.
    wrap_negative : bool, default True
        If false, a negative index is out of range.
    out : array, optional
        Where to write the result. ``out=x`` changes `x` in place, in time that follows `updates`.

    Returns
    -------
    array
        Of the shape and dtype of `x`.

    Examples
    --------
    >>> xops.scatter(np.asarray([10, 20, 30]), [0, 2, 0], [1, 2, 3], "sum")
    array([14, 20, 32])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES or type(updates) not in OPERAND_TYPES:
        return unwrapped(scatter, locals())
    return run(Scatter.of(op, mode, wrap_negative, out is x, axis), (x, indices, updates), out)


@public()
def scatter_elements(
    x: Array,
    indices: object,
    updates: object,
    op: ScatterOp = "set",
    *,
    axis: int = 0,
    mode: ScatterMode = "raise",
    wrap_negative: bool = True,
    out: object = None,
) -> Array:
    """Combine `updates` into a copy of `x`, at the elements that `gather_elements` would read.

    Parameters
    ----------
    x, op, axis, mode, wrap_negative, out
        As for `scatter`.
    indices : array or list
        Of the rank of `x`, and no larger than it along the other axes.
    updates : array, list or number
        They broadcast to the shape of `indices`.

    Returns
    -------
    array
        Of the shape and dtype of `x`.

    Examples
    --------
    >>> xops.scatter_elements(np.zeros((2, 3), int), [[2], [0]], 1, axis=1)
    array([[0, 0, 1],
           [1, 0, 0]])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES or type(updates) not in OPERAND_TYPES:
        return unwrapped(scatter_elements, locals())
    return run(ScatterElements.of(op, mode, wrap_negative, out is x, axis), (x, indices, updates), out)


@public()
def scatter_nd(
    x: Array,
    indices: object,
    updates: object,
    op: ScatterOp = "set",
    *,
    mode: ScatterMode = "raise",
    wrap_negative: bool = True,
    out: object = None,
) -> Array:
    """Combine `updates` into a copy of `x`, at the slices that `gather_nd` would read.

    Parameters
    ----------
    x, op, mode, wrap_negative, out
        As for `scatter`.
    indices : array or list
        Its last axis, of size k, addresses the first k axes of `x`.
    updates : array, list or number
        They broadcast to ``indices.shape[:-1] + x.shape[k:]``.

    Returns
    -------
    array
        Of the shape and dtype of `x`.

    Examples
    --------
    >>> xops.scatter_nd(np.zeros((2, 2), int), [[0, 1], [1, 0], [0, 1]], 1, "sum")
    array([[0, 2],
           [1, 0]])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES or type(updates) not in OPERAND_TYPES:
        return unwrapped(scatter_nd, locals())
    return run(ScatterNd.of(op, mode, wrap_negative, out is x), (x, indices, updates), out)
