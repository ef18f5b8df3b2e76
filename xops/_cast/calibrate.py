"""`calibrate`: the QType that covers an array's range."""

from __future__ import annotations

import math
from typing import Any

from xops._cast import plan
from xops._cast.qtype import QType, checked_form, storage_dtype
from xops._cast.quantized import Form, scale_shape
from xops._core import arguments, dtypes, graph
from xops._core.dispatch import run
from xops._core.dtypes import DType, bool_, float32, float64, int32
from xops._core.graph import Along, Node
from xops._core.operands import library_for
from xops._core.plans import naming
from xops._pool.folds import Folding
from xops._pool.window import sliding


def calibrate(
    x: Any, storage: Any, *, symmetric: bool = False, axis: int | None = None, block: int | None = None
) -> QType:
    """The `QType` that covers the finite values of `x`, and zero.

    Parameters
    ----------
    x : array
    storage : dtype or str
        As for `QType`.
    symmetric : bool, default False
        Put zero in the middle of the codes: the zero point is 0, or half the range if unsigned.
        Float storage is always symmetric.
    axis, block : int, optional
        Calibrate each position along `axis`, or each `block` elements along it, separately.

    Returns
    -------
    QType
        Where there is no finite value but zero, the scale is 1.

    Examples
    --------
    >>> xops.calibrate(np.asarray([-1.0, 0.5, 126.5]), "uint8")
    QType('uint8', 0.5, 2)
    """
    with naming("calibrate"):
        library = library_for(x)
        form = checked_form(storage_dtype(storage), axis, block)
        symmetric = arguments.flag(symmetric, "symmetric")
    scale, zero = run(_covering, (x,), (form, symmetric))
    if axis is None and library.is_concrete(scale):
        scale, zero = library.elements([scale]).number(scale), int(zero)
    return QType._unchecked(form, scale, zero)


def _covering(x: Node, form: Form, symmetric: bool) -> tuple[Node, Node]:
    if x.dtype.kind == "c":
        raise TypeError(f"x must hold real numbers, not {x.dtype}")
    storage, shape = dtypes.named(form[0]), scale_shape(form, x.shape)
    x = plan.convert(x, float64 if x.dtype.bits >= 32 and x.dtype is not float32 else float32)
    if symmetric or storage.is_float:
        (size,) = _finite_extremes(graph.call("abs", x.dtype, x), ("max",), form, shape)
        scale = graph.apply(_scale, float32, size, options=(storage, storage.max - _middle(storage)))
        return scale, graph.broadcast(graph.constant(_middle(storage), int32), shape)
    low, high = _finite_extremes(x, ("min", "max"), form, shape)
    span = graph.apply(_span_with_zero, float64, low, high)
    scale = graph.apply(_scale, float32, span, options=(storage, storage.max - storage.min))
    return scale, graph.apply(_zero_point, int32, low, scale, options=(storage,))


_covering.__name__ = "calibrate"  # for messages


def _finite_extremes(x: Node, kinds: tuple[str, ...], form: Form, shape: graph.Shape) -> list[Node]:
    _, axis, block = form
    if 0 in x.shape:
        return [graph.broadcast(graph.constant(0.0, float64), shape)] * len(kinds)
    x = graph.where(graph.call("isfinite", bool_, x), x, graph.constant(0.0, x.dtype))
    along = None if axis is None else axis % x.ndim
    sizes = [(block or 1) if i == along else 1 if block else size for i, size in enumerate(x.shape)]
    windows = [sliding(n, min(size, n), min(size, n), 1, 0, 0, True) for n, size in zip(x.shape, sizes)]
    folded = Folding(kinds, (x.dtype,) * len(kinds)).over_windows([x] * len(kinds), windows)
    ends = [plan.convert(end, float64) for end in folded]
    if block:
        return ends
    return [graph.view(end, [Along(0 if i == along else None) for i in range(x.ndim)], shape) for end in ends]


def _middle(storage: DType) -> int:
    return (storage.max + 1) // 2 if storage.kind == "u" else 0


def _span_with_zero(xp: Any, low: Any, high: Any) -> Any:
    zero = xp.constant(0, float64)
    return xp.maximum(high, zero) - xp.minimum(low, zero)


def _scale(xp: Any, span: Any, storage: DType, steps: float) -> Any:
    limits = (xp.constant(end, float64) for end in (2.0**-126, float32.max))
    step = xp.divide(span, xp.constant(steps, float64))
    exact = xp.where(span == 0, xp.constant(1, float64), xp.clip(step, *limits))
    scale = xp.astype(exact, float32)
    if storage is not int32:
        return scale
    # With this many codes, rounding the scale down would leave the ends of the range uncovered.
    return xp.where(xp.astype(scale, float64) < exact, scale * (1 + math.ldexp(1, -23)), scale)


def _zero_point(xp: Any, low: Any, scale: Any, storage: DType) -> Any:
    steps = xp.round(-xp.minimum(low, xp.constant(0, float64)) / xp.astype(scale, float64))
    return xp.astype(xp.minimum(steps + storage.min, xp.constant(storage.max, float64)), int32)
