"""`gather`, `gather_elements`, `gather_nd` and `gather_reduce`."""

from __future__ import annotations

from typing import Any, Literal

from xops._cast.qarray import QArray
from xops._cast.varying import NO_FILL, run_varying
from xops._gather import words
from xops._gather.bags import GatherReduce
from xops._gather.definitions import AnyGather, Gather, GatherElements, GatherNd
from xops._gather.sparse import run_sparsely
from xops._ir.clamp import Clamp
from xops._ir.reducers import BagOp
from xops._runtime.blanks import blank
from xops._runtime.dispatch import run
from xops._runtime.public import public
from xops._runtime.typing import Array
from xops._runtime.wrappers import ARRAY_TYPES, OPERAND_TYPES, unwrapped

Mode = Literal["raise", "clip", "wrap", "fill"]


@public()
def gather(
    x: Array | QArray,
    indices: object,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    mode: Mode = "raise",
    fill_value: object = 0,
    wrap_negative: bool = True,
    sparse_grad: bool = False,
    out: object = None,
) -> Array:
    """Take the slices of `x` at `indices` along an axis.

    Parameters
    ----------
    x : array or QArray
        Of numbers, or of any NumPy dtype that has a fixed size, such as datetimes and strings.
    indices : array, list or int
        Of any integer dtype. Those in ``[-n, n)`` are valid; negative ones count from the end.
        Floats work under ``"raise"`` and ``"fill"``, where one that is not whole is out of range.
    axis : int, default 0
    batch_dims : int, default 0
        How many leading axes `x` and `indices` share, each batch having its own indices.
    mode : {"raise", "clip", "wrap", "fill"}, default "raise"
        What an index out of range does: raise an `IndexError`, take the nearer end, count modulo n, or
        give `fill_value`.
    fill_value : scalar, default 0
    wrap_negative : bool, default True
        If false, a negative index is out of range.
    sparse_grad : bool, default False
        Give a torch table a sparse gradient, as ``nn.Embedding(sparse=True)`` does. It needs axis 0.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array or QArray
        Of shape ``x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]``.

    Examples
    --------
    >>> xops.gather(np.asarray([10, 20, 30]), [[0, -1], [1, 7]], mode="fill")
    array([[10, 30],
           [20,  0]])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES:
        return unwrapped(gather, locals())
    options = (mode, fill_value, axis, batch_dims, wrap_negative)
    if sparse_grad is not False and type(getattr(x, "dtype", None)) not in words.DTYPE_CLASSES:
        return run_sparsely(Gather.of(*options), (x, indices), sparse_grad, out)
    return _gathered(Gather, options, x, indices, out)


@public()
def gather_elements(
    x: Array | QArray,
    indices: object,
    *,
    axis: int = 0,
    mode: Mode = "raise",
    fill_value: object = 0,
    wrap_negative: bool = True,
    out: object = None,
) -> Array:
    """Take one element of `x` for each of `indices`, which replaces its coordinate along `axis`.

    Parameters
    ----------
    x, axis, mode, fill_value, wrap_negative, out
        As for `gather`.
    indices : array or list
        Of the rank of `x`, and no larger than it along the other axes.

    Returns
    -------
    array or QArray
        Of the shape of `indices`.

    Examples
    --------
    >>> xops.gather_elements(np.asarray([[1, 2], [3, 4]]), [[0, 0], [1, 0]], axis=1)
    array([[1, 1],
           [4, 3]])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES:
        return unwrapped(gather_elements, locals())
    return _gathered(GatherElements, (mode, fill_value, axis, wrap_negative), x, indices, out)


@public()
def gather_nd(
    x: Array | QArray,
    indices: object,
    *,
    batch_dims: int = 0,
    mode: Mode = "raise",
    fill_value: object = 0,
    wrap_negative: bool = True,
    out: object = None,
) -> Array:
    """Take the slices of `x` at the coordinates that the last axis of `indices` holds.

    Parameters
    ----------
    x, batch_dims, mode, fill_value, wrap_negative, out
        As for `gather`.
    indices : array or list
        Its last axis, of size k, addresses the k axes of `x` that follow the batch axes.

    Returns
    -------
    array or QArray
        Of shape ``indices.shape[:-1] + x.shape[batch_dims + k:]``.

    Examples
    --------
    >>> xops.gather_nd(np.asarray([[1, 2], [3, 4]]), [[0, 1], [1, 0]])
    array([2, 3])
    """
    if type(x) not in ARRAY_TYPES or type(indices) not in OPERAND_TYPES:
        return unwrapped(gather_nd, locals())
    return _gathered(GatherNd, (mode, fill_value, batch_dims, wrap_negative), x, indices, out)


def _gathered(
    kind: type[AnyGather], options: tuple[object, ...], x: object, indices: object, out: object
) -> Any:
    if type(getattr(x, "dtype", None)) in words.DTYPE_CLASSES:
        return words.gathered(kind, options, x, indices, out)
    if options[1] is not NO_FILL:
        return run_varying(kind, options, (x, indices), out)
    return run(kind.of(*options), (x, indices), out)


@public()
def gather_reduce(
    x: Array | QArray,
    indices: object,
    op: BagOp,
    *,
    offsets: object = None,
    include_last_offset: bool = False,
    segments: object = None,
    size: int | None = None,
    weights: object = None,
    padding_index: int | None = None,
    mode: Mode = "raise",
    fill_value: float = 0,
    wrap_negative: bool = True,
    clamp: Clamp | None = None,
    sparse_grad: bool = False,
    out: object = None,
) -> Array:
    """Reduce bags of rows of `x` without materialising them: an embedding bag.

    Parameters
    ----------
    x : array or QArray
        The table, whose rows lie along axis 0. A QArray gives float32.
    indices : array, list or None
        Its last axis is a bag, unless there are `offsets` or `segments`. With those, None stands
        for every row in turn.
    op : {"sum", "prod", "mean", "max", "min"}
    offsets : array or list, optional
        Where each bag starts in 1-D `indices`. A bag ends where the next starts.
    include_last_offset : bool, default False
        Whether `offsets` has one more element, where the last bag ends.
    segments : array or list, optional
        The bag of each of 1-D `indices`, in any order. One outside ``[0, size)`` is an `IndexError`,
        or is left out under ``"fill"``.
    size : int, optional
        The number of bags, with `segments`.
    weights : array or list, optional
        A factor for each index, with ``"sum"``.
    padding_index : int, optional
        Entries equal to this are skipped. It need not be in range, so -1 skips the entries that
        are -1. torch's ``padding_idx=-1``, which skips the last row, is ``len(x) - 1`` here.
    mode : {"raise", "clip", "wrap", "fill"}, default "raise"
        As for `gather`.
    fill_value : number, default 0
        The result for an empty bag, and under ``"fill"`` the row at an index out of range.
    wrap_negative : bool, default True
        If false, a negative index is out of range.
    clamp : (low, high), optional
        Applied last. Either may be None.
    sparse_grad : bool, default False
        Give a torch table a sparse gradient, as ``nn.EmbeddingBag(sparse=True)`` does.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        One row for each bag, of the dtype that `pool` would give.

    Examples
    --------
    >>> table = np.asarray([[1.0, 10], [2, 20], [3, 30]])
    >>> xops.gather_reduce(table, [0, 2, 1], "sum", offsets=[0, 2])
    array([[ 4., 40.],
           [ 2., 20.]])
    >>> xops.gather_reduce(table, None, "mean", segments=[1, 0, 1], size=2)
    array([[ 2., 20.],
           [ 2., 20.]])
    """
    if (
        type(x) not in ARRAY_TYPES
        or type(indices) not in OPERAND_TYPES
        or type(segments) not in OPERAND_TYPES
    ):
        return unwrapped(gather_reduce, locals())
    operands: tuple[object, ...] = (x, indices, offsets, weights)
    if segments is not None:
        bags = blank((size,), x) if type(size) is int else None
        operands, size = (*operands, segments, bags), size if bags is None else None
    options = (op, padding_index, mode, fill_value, clamp, wrap_negative, include_last_offset, size)
    if sparse_grad is not False:
        return run_sparsely(GatherReduce.of(*options), operands, sparse_grad, out)
    if fill_value is not NO_FILL or clamp is not None:
        return run_varying(GatherReduce, options, operands, out)
    return run(GatherReduce.of(*options), operands, out)
