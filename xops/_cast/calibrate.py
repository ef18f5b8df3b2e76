"""`calibrate`: the QType that covers an array's range."""

from __future__ import annotations

import math

from xops._cast.qtype import QType, assembled, checked_form
from xops._cast.quantized import Form
from xops._ir import arguments, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, float64, int32
from xops._ir.element import by_library, element
from xops._ir.extremes import MAX, MIN, Extreme
from xops._ir.folds import Folding
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._ir.symbols import is_symbol
from xops._ir.windows import Window, dividing, sliding
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import library_for
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped

_MARGIN = 2.0**-22  # more than the roundings of a scale, a code and their product in float32


@public()
def calibrate(
    x: object, storage: object, *, symmetric: bool = False, axis: int | None = None, block: int | None = None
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
        Where there is no finite value but zero, the scale is 1. Finite values of `x` come back finite
        in its dtype.

    Examples
    --------
    >>> xops.calibrate(np.asarray([-1.0, 0.5, 126.5]), "uint8")
    QType('uint8', 0.5, 2)
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(calibrate, locals())
    with naming("calibrate"):
        library = None if isinstance(x, Symbolic) else library_for(x)
        form = checked_form(storage, axis, block)
        symmetric = arguments.flag(symmetric, "symmetric")
    scale, zero = run(_Covering.of(form, symmetric), (x,))
    if axis is None and library and library.is_concrete(scale):
        scale, zero = library.elements([scale]).number(scale), int(zero)
    return assembled(form, scale, zero)


class _Covering(Op):
    """Gives the scale and the zero point."""

    name = "calibrate"
    form: Form
    symmetric: bool

    def define(self, x: Node) -> tuple[Node, Node]:
        if x.dtype.kind == "c":
            raise TypeError(f"x must hold real numbers, not {x.dtype}")
        storage, shape = self.form.format.dtype, self.form.scale_shape(x.shape)
        largest = x.dtype.max if x.dtype.is_float else math.inf  # casts to integers saturate
        x = convert(x, float64 if x.dtype.bits >= 32 and x.dtype is not float32 else float32)
        if self.symmetric or storage.is_float:
            (size,) = _finite_extremes(call("abs", x.dtype, x), (MAX,), self.form, shape)
            steps = storage.max - _middle(storage)
            scale = graph.apply(_symmetric_scale, float32, size, options=(storage, steps, largest))
            return scale, graph.broadcast(graph.constant(_middle(storage), int32), shape)
        ends = _finite_extremes(x, (MIN, MAX), self.form, shape)
        scale, zero = (
            graph.apply(_asymmetric, dtype, *ends, options=(storage, largest, part))
            for part, dtype in enumerate((float32, int32))
        )
        return scale, zero


def _finite_extremes(x: Node, extremes: tuple[Extreme, ...], form: Form, shape: graph.Shape) -> list[Node]:
    _, axis, block = form
    if 0 in x.shape:
        return [graph.broadcast(graph.constant(0.0, float64), shape)] * len(extremes)
    x = where(call("isfinite", bool_, x), x, graph.constant(0.0, x.dtype))
    along = None if axis is None else axis % x.ndim
    windows = [
        _blocks(n, block) if block and i == along else None if block or i == along else dividing(n, 1)
        for i, n in enumerate(x.shape)
    ]
    folded = Folding(extremes, (x.dtype,) * len(extremes)).over_windows([x] * len(extremes), windows)
    ends = [convert(end, float64) for end in folded]
    if block:
        return ends
    return [graph.view(end, [Along(0 if i == along else None) for i in range(x.ndim)], shape) for end in ends]


def _blocks(length: int, block: int) -> Window:
    if is_symbol(length):  # which may be less than one block
        return Window(length, (length + block - 1) // block, block, block)
    return sliding(length, min(block, length), min(block, length), 1, 0, 0, True)


def _middle(storage: DType) -> int:
    return (storage.max + 1) // 2 if storage.kind == "u" else 0


@element(by_library)
def _symmetric_scale(xp: Namespace, size: Value, storage: DType, steps: float, largest: float) -> Value:
    scale = _scale(xp, size, storage, steps)
    return xp.where(size * (1 + _MARGIN) > largest, _scale_within(xp, size / steps), scale)


@element(by_library)
def _asymmetric(xp: Namespace, low: Value, high: Value, storage: DType, largest: float, part: int) -> Value:
    """The scale (part 0) or the zero point (part 1) for values from `low` to `high`."""
    zero, steps = xp.constant(0, float64), float(storage.max - storage.min)
    below, above = -xp.minimum(low, zero), xp.maximum(high, zero)
    scale = _scale(xp, above + below, storage, steps)
    step = xp.astype(scale, float64)
    steps_below = xp.minimum(xp.round(below / step), xp.constant(steps, float64))

    # The code of the farthest value may stand for half a step more. Where the dtype does not reach
    # that far, slightly longer steps put the value on a code.
    farthest = xp.maximum(below, above)
    overflows = (farthest + step / 2) * (1 + _MARGIN) > largest
    whole_steps = xp.floor(
        xp.where(overflows, farthest, step) / xp.where(overflows, above + below, step) * steps
    )
    if part == 0:
        return xp.where(overflows, _scale_within(xp, farthest / whole_steps), scale)
    steps_below = xp.where(overflows, xp.where(below > above, whole_steps, steps - whole_steps), steps_below)
    return xp.astype(steps_below + storage.min, int32)


def _scale_within(xp: Namespace, step: Value) -> Value:
    """A scale whose multiples stay below those of `step`, however they are rounded."""
    return xp.astype(step * (1 - _MARGIN), float32)


def _scale(xp: Namespace, span: Value, storage: DType, steps: float) -> Value:
    limits = (xp.constant(end, float64) for end in (2.0**-126, float32.max))
    step = xp.divide(span, xp.constant(steps, float64))
    exact = xp.where(span == 0, xp.constant(1, float64), xp.clip(step, *limits))
    scale = xp.astype(exact, float32)
    if storage is not int32:
        return scale
    # With this many codes, rounding the scale down would leave the ends of the range uncovered.
    return xp.where(xp.astype(scale, float64) < exact, scale * (1 + math.ldexp(1, -23)), scale)
