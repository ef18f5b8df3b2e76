"""`calibrate`: the QType that covers an array's range."""

from __future__ import annotations

import math

from xops import _forks
from xops._cast.qtype import QType, assembled, keeps_arrays
from xops._cast.quantized import Axes, Form, bits_dtype, checked_form
from xops._cast.scales import narrowed, zero_point_rule
from xops._ir import arguments, cast_rules, dtypes, formats, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, float64, int32
from xops._ir.element import element
from xops._ir.extremes import MAX, MIN, Extreme
from xops._ir.folds import Folding
from xops._ir.functions import call, detached, where
from xops._ir.graph import Node
from xops._ir.minifloat import widen
from xops._ir.namespace import Namespace, Value
from xops._ir.slopes import Term
from xops._ir.windows import dividing, in_blocks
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
    x: object,
    storage: object,
    *,
    symmetric: bool = False,
    axis: Axes = None,
    block: Axes = None,
    scale_dtype: object = "float32",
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
    axis, block : int or tuple of int, optional
        Calibrate each position along `axis`, or each `block` elements along it, separately.
    scale_dtype : dtype or str, default "float32"
        As for `QType`. A narrower scale is rounded up, so that it still covers the values, unless it
        would exceed the dtype.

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
        names = formats.resolve(storage).name, dtypes.resolve(scale_dtype, "scale_dtype").name
        op = _Covering.of(*names, axis, block, symmetric)
        form, is_symmetric = op.form, op.is_symmetric
    scale, *rest = run(op, (x,))
    zero = _middle(form.format.dtype) if is_symmetric else rest[0]
    if form.axis is None and library and library.is_concrete(scale) and not keeps_arrays.get():
        scale, zero = library.elements([scale]).number(scale), int(zero)
    return assembled(form, scale, zero)


class _Covering(Op):
    """Gives the scale, and the zero point unless it `is_symmetric`."""

    name = "calibrate"
    storage: str
    scale_dtype: str
    axis: object
    block: object
    symmetric: object

    @_forks.cached_property
    def form(self) -> Form:
        return checked_form(self.storage, self.axis, self.block, self.scale_dtype)

    @_forks.cached_property
    def is_symmetric(self) -> bool:
        dtype = self.form.format.dtype
        symmetric = arguments.flag(self.symmetric, "symmetric") or dtype.is_float
        if symmetric and dtype.bits == 1:
            raise ValueError(f"symmetric needs a code on each side of zero, which {self.storage} lacks")
        return symmetric

    def define(self, x: Node) -> tuple[Node, ...]:
        if x.dtype.kind == "c":
            raise TypeError(f"x must hold real numbers, not {x.dtype}")
        storage, scale_dtype = self.form.format.dtype, dtypes.named(self.form.scale_dtype)
        largest = x.dtype.max if x.dtype.is_float else math.inf  # casts to integers saturate
        x = convert(x, float64 if x.dtype.bits >= 32 and x.dtype is not float32 else float32)
        x, options = x if scale_dtype is float32 else detached(x), (storage, scale_dtype, largest)
        if self.is_symmetric:
            (size,) = _finite_extremes(call("abs", x.dtype, x), (MAX,), self.form)
            scale, zero = graph.apply(_symmetric_scale, float32, size, options=options), []
        else:
            low, high = _finite_extremes(x, (MIN, MAX), self.form)
            nothing = graph.constant(0.0, float64)
            ends = call("minimum", float64, nothing, low), call("maximum", float64, nothing, high)
            scale = graph.apply(_asymmetric, float32, *ends, options=(*options, 0))
            code = graph.apply(_asymmetric, int32, *ends, options=(*options, 1))
            zero = [convert(code, zero_point_rule(storage.name).dtype)]
        return scale if scale_dtype is float32 else narrowed(scale, scale_dtype), *zero


def _finite_extremes(x: Node, extremes: tuple[Extreme, ...], form: Form) -> list[Node]:
    shape, blocks = form.scale_shape(x.shape), form.blocks(x.ndim)
    if 0 in x.shape:
        return [graph.broadcast(graph.constant(0.0, float64), shape)] * len(extremes)
    x = where(call("isfinite", bool_, x), x, graph.constant(0.0, x.dtype))
    if form.block is None:
        windows = [None if i in blocks else dividing(n, 1) for i, n in enumerate(x.shape)]
    else:
        windows = [in_blocks(n, blocks[i]) if i in blocks else None for i, n in enumerate(x.shape)]
    folded = Folding(extremes, (x.dtype,) * len(extremes)).over_windows([x] * len(extremes), windows)
    ends = [convert(end, float64) for end in folded]
    return ends if form.block else list(map(form.compact, ends))


def _middle(storage: DType) -> int:
    return (storage.max + 1) // 2 if storage.kind == "u" else 0


def _in_proportion(node: Node, number: int, gradient: Node) -> Node:
    """The slope of a scale, which grows with the span of its args unless it is at a limit of float32."""
    *low, high, scale, g = (Term(convert(x, float64), call) for x in (*node.args, node, gradient))
    span = high - low[0] if low else high
    slope = (g * scale / span).where((span > 0) & (scale > 2.0**-126) & (scale < float32.max))
    return (-slope if number < len(low) else slope).node


@element(_in_proportion)
def _symmetric_scale(xp: Namespace, size: Value, storage: DType, scale_dtype: DType, largest: float) -> Value:
    steps = storage.max - _middle(storage)
    scale = _scale(xp, size, storage, scale_dtype, steps)
    if scale_dtype is float32:
        return xp.where(size * (1 + _MARGIN) > largest, _scale_within(xp, size / steps, float32), scale)
    step = xp.astype(scale, float64)
    reach = size * 1.25 if storage.is_float else size + step / 2  # of the code that `size` rounds to
    within = _scale_within(xp, size / (steps + storage.is_integer), scale_dtype)
    return xp.where((reach > largest) & (step * steps * (1 + _MARGIN) > largest), within, scale)


@element(_in_proportion)
def _asymmetric(
    xp: Namespace, low: Value, high: Value, storage: DType, scale_dtype: DType, largest: float, part: int
) -> Value:
    """The scale (part 0) or the zero point (part 1) for values from `low` to `high`, which span zero."""
    below, above, steps = -low, high, float(storage.max - storage.min)
    scale = _scale(xp, above + below, storage, scale_dtype, steps)
    step = xp.astype(scale, float64)
    steps_below = xp.minimum(xp.round(below / step), xp.constant(steps, float64))

    # The code of the farthest value may stand for half a step more. Where the dtype does not reach
    # that far, slightly longer steps put the value on a code.
    farthest = xp.maximum(below, above)
    overflows = (farthest + step / 2) * (1 + _MARGIN) > largest
    whole_steps = xp.floor(
        xp.where(overflows, farthest, step) / xp.where(overflows, above + below, step) * steps
    )
    if scale_dtype is not float32 or storage.bits == 1:  # the other end may then reach its last code too
        whole_steps = xp.maximum(whole_steps, steps - whole_steps)
    if part == 0:
        return xp.where(overflows, _scale_within(xp, farthest / whole_steps, scale_dtype), scale)
    steps_below = xp.where(overflows, xp.where(below > above, whole_steps, steps - whole_steps), steps_below)
    return xp.astype(steps_below + storage.min, int32)


def _scale_within(xp: Namespace, step: Value, scale_dtype: DType) -> Value:
    """A scale whose multiples stay below those of `step`, however they are rounded."""
    return _rounded(xp, xp.astype(step * (1 - _MARGIN), float32), scale_dtype, up=False)


def _scale(xp: Namespace, span: Value, storage: DType, scale_dtype: DType, steps: float) -> Value:
    limits = (xp.constant(end, float64) for end in (2.0**-126, scale_dtype.max))
    step = xp.divide(span, xp.constant(steps, float64))
    exact = xp.where(span == 0, xp.constant(1, float64), xp.clip(step, *limits))
    scale = xp.astype(exact, float32)
    if storage is int32:  # with this many codes, rounding the scale down would leave the ends uncovered
        scale = xp.where(xp.astype(scale, float64) < exact, scale * (1 + math.ldexp(1, -23)), scale)
    return _rounded(xp, scale, scale_dtype, up=True)


def _rounded(xp: Namespace, scale: Value, dtype: DType, up: bool) -> Value:
    """The float32 of the first number of `dtype` from positive `scale` on, upwards or downwards."""
    if dtype is float32:
        return scale
    nearest = cast_rules.convert(xp, scale, float32, dtype, "trunc", "saturate")
    value, carrier = widen(xp, nearest, dtype), bits_dtype(dtype)
    code = xp.astype(xp.bitcast(nearest, carrier), int32)
    code = xp.where(value < scale, code + 1, code) if up else xp.where(value > scale, code - 1, code)
    return widen(xp, xp.bitcast(xp.astype(code, carrier), dtype), dtype)
