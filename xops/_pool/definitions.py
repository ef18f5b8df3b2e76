"""The pools. Max, min and mean of a QArray stay quantized where each window has a single scale."""

from __future__ import annotations

from xops import _forks
from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized
from xops._ir import arguments, boundaries, graph
from xops._ir.clamp import clamped, float_limits
from xops._ir.conversions import comparable, convert, likeness
from xops._ir.dtypes import DType, bool_, float32, float64, int16, int32, int64
from xops._ir.folds import Reduction
from xops._ir.functions import call, where
from xops._ir.graph import Node, Shape
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.ranks import count_behind
from xops._ir.reducers import REDUCTIONS, reduced
from xops._ir.rewriting import substituted
from xops._ir.sums import COUNT
from xops._ir.symbols import is_symbol, maybe
from xops._pool import stencils
from xops._pool.geometry import adaptive_windows, pooled_axes, sliding_windows
from xops._pool.graphs import Windows, counts_in, first_maxima, groups_of, steady_tap
from xops._pool.validity import Validity, has_fewer, held, spread_mask
from xops._pool.weighted import weighted


class _OverWindows(TakesQArray):
    def around(self, shape: Shape) -> Neighbourhoods:
        raise NotImplementedError

    def quantized_result(self, form: Form, shape: Shape) -> QuantizedResult | None:
        around = self.around(shape)
        keeps = _has_one_scale(form, around.windows) and not _may_be_empty(around)
        return QuantizedResult(form, around.result_shape(shape)) if keeps else None


class _Sliding(_OverWindows):
    window: object
    axes: object
    stride: object
    padding: object
    dilation: object
    ceil_mode: object

    sizes = ("window", "stride")

    def _windows(self, shape: Shape, window: object, has_values: bool = False) -> Windows:
        options = self.axes, self.stride, self.padding, self.dilation, self.ceil_mode
        return sliding_windows(shape, window, *options, has_values)


class _Adaptive(_OverWindows):
    size: object
    axes: object

    sizes = ("size",)

    def around(self, shape: Shape) -> Neighbourhoods:
        return Neighbourhoods(tuple(adaptive_windows(shape, self.size, self.axes)))


class _Op(_OverWindows):
    op: object
    dtype: DType | None
    skipna: object
    count_include_pad: object
    p: object
    clamp: object


class _Reducing(_Op):
    """Its own options come last and have defaults, so that a call that uses none need not pass them."""

    footprint: object = None
    weights: object = None
    pad_mode: object = None
    pad_value: object = 0
    nodata: object = None
    has_mask: bool = False  # whether a second operand is `where`
    min_count: object = None
    fill_value: object = None
    q: object = None
    ddof: object = 0

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[arguments.choice(self.op, "op", list(REDUCTIONS))]

    @_forks.cached_property
    def keeps_codes(self) -> bool:
        is_valid = isinstance(self.op, str) and self.op in REDUCTIONS
        unused = self.dtype, self.weights, self.nodata, self.min_count, self.fill_value
        adds_values = self.has_mask or (isinstance(self.pad_mode, str) and self.pad_mode == "constant")
        return (
            is_valid and self.reduction.stays_in_range and not adds_values and all(x is None for x in unused)
        )

    def define(self, x: Node, mask: Node | None = None) -> Node:
        if mask is None and self.reduction is COUNT:  # or it would not read `x`, and so lack its chunks
            mask = graph.constant(True, bool_)
        return self._reduced(x, mask and spread_mask(mask, x), self.dtype, self.clamp)

    def quantized_result(self, form: Form, shape: Shape) -> QuantizedResult | None:
        if form.has_offset and arguments.flag(self.count_include_pad, "count_include_pad"):
            return None  # padding is a real zero, which may lie far from every code
        return super().quantized_result(form, shape)

    def define_data(self, q: Quantized) -> Node:
        after = q.numbers.over(self.around(q.codes.shape).result_shape(q.codes.shape))
        x = q.scales.in_order(q.codes)
        if self.reduction.divides_by_count and x.dtype.is_integer:
            # Padding is a real zero, and a tie rounds as `cast` rounds it, so the zero point comes off first.
            wide = {1: int16, 2: int32, 4: int64}[x.dtype.itemsize]
            steps = call("subtract", wide, convert(q.codes, wide), convert(q.scales.zero, wide))
            mean = self._reduced(steps, None, wide, None)
            values = after.in_order(convert(call("add", wide, mean, convert(after.zero, wide)), x.dtype))
        else:
            values = self._reduced(x, None, None, None)
        if self.clamp is not None:
            ends = map(after.encode, float_limits(self.clamp, float32))
            values = call("clip", values.dtype, values, *map(after.in_order, ends))
        return q.data_for(after.from_order(values))

    def _reduced(self, x: Node, mask: Node | None, dtype: DType | None, clamp: object) -> Node:
        around, reduction, numbers = self._around_values(x, mask), self.reduction, self._numbers()
        include_pad = arguments.flag(self.count_include_pad, "count_include_pad")
        skipna = arguments.flag(self.skipna, "skipna")
        validity = Validity(skipna, self.nodata, mask, self.min_count, self.fill_value)
        is_plain = not (validity.is_asked_for or around.taps or around.pad_mode)
        if is_plain and reduction.handles_skipna:
            groups = groups_of(x, around, reduction, skipna and x.dtype.is_float, include_pad, None)
            return clamped(reduced(x, reduction, groups, dtype, skipna, *numbers), clamp)
        present, fewest = validity.present(x), validity.fewest(reduction)
        seen = None
        if around.taps and around.taps.are_weights:
            result, seen = weighted(x, around, present, reduction.divides_by_count, include_pad, dtype)
            around = around._replace(taps=None)  # every tap counts
        else:
            groups = groups_of(x, around, reduction, False, include_pad, present)
            result = reduced(x, reduction, groups, dtype, False, *numbers)
        if not fewest and result.dtype in (float32, float64):  # a sum of nothing would be -0.0
            result = call("add", result.dtype, result, graph.constant(0.0, result.dtype))
        result = clamped(result, clamp)
        if fewest > int(present is None and not _may_be_empty(around)):
            known = [seen] if seen and fewest == 1 else count_behind(result, [x, present or x])
            factors = known or counts_in(x.shape, around, present, False)
            return where(has_fewer(factors, fewest), validity.fill(result.dtype), result)
        if self.fill_value is not None:
            validity.fill(result.dtype)  # which checks it
        return result

    def _around_values(self, x: Node, mask: Node | None) -> Neighbourhoods:
        around = self.around(x.shape)
        if not (isinstance(self.pad_mode, str) and self.pad_mode == "constant"):
            if arguments.real(likeness(self.pad_value), "pad_value") != 0:
                raise ValueError(
                    f"pad_value {self.pad_value!r} needs pad_mode 'constant', not {self.pad_mode!r}"
                )
            return around
        comparable(x)  # which refuses what is not real
        values = {x: held(self.pad_value, x.dtype, "pad_value")}
        values |= {mask: graph.constant(True, bool_)} if mask else {}
        return around._replace(outside=lambda node: substituted(node, values)) if around.pad_mode else around

    def _numbers(self) -> tuple[float, float, float]:
        """`p`, `q` and `ddof`."""
        p, ddof = arguments.real(self.p, "p"), arguments.real(self.ddof, "ddof")
        given = {"weights": self.weights is not None, "q": self.q is not None, "ddof": ddof != 0}
        for name, is_given in given.items():
            if is_given and name not in self.reduction.takes:
                ops = " or ".join(repr(op) for op, other in REDUCTIONS.items() if name in other.takes)
                raise ValueError(f"{name} goes with op {ops}, not {self.op!r}")
        if "q" in self.reduction.takes and self.q is None:
            raise ValueError(f"op {self.op!r} needs q")
        q = 0.5 if self.q is None else arguments.real(self.q, "q")
        if not p > 0:
            raise ValueError(f"p must be positive, not {p!r}")
        if not 0 <= q <= 1:
            raise ValueError(f"q must be from 0 to 1, not {q!r}")
        if not 0 <= ddof < 2**53:
            raise ValueError(f"ddof must be finite and not negative, not {ddof!r}")
        return p, q, ddof


class _SlidingOp(_Sliding, _Op):
    """Puts the options in the order of `_Op`, and then `_Sliding`."""


class _AdaptiveOp(_Adaptive, _Op):
    pass


class Pool(_Reducing, _SlidingOp):
    name = "pool"

    @_forks.cached_property
    def _given(self) -> stencils.Given | None:
        options = {"window": self.window, "footprint": self.footprint, "weights": self.weights}
        named = [name for name, option in options.items() if option is not None]
        if not named:
            raise TypeError("one of window, footprint and weights is needed")
        if len(named) > 1:
            raise ValueError(f"{' and '.join(named)} each give the window, so only one may be given")
        if self.footprint is not None:
            return stencils.footprint_of(self.footprint)
        return None if self.weights is None else stencils.weights_of(self.weights)

    def around(self, shape: Shape) -> Neighbourhoods:
        mode, given, taps = None, self._given, None
        if self.pad_mode is not None:
            mode = arguments.choice(self.pad_mode, "pad_mode", ("constant", *boundaries.MODES))
        if given is None:
            windows = self._windows(shape, self.window, mode is not None)
        else:
            axes = pooled_axes(len(shape), given.window, self.axes, f"{given.argument} of shape")
            if len(axes) != len(given.window):
                raise ValueError(f"{given.argument} of shape {given.window} does not suit axes {self.axes!r}")
            windows = self._windows(shape, given.window, mode is not None)
            taps = stencils.fitted(given.along(axes, len(shape)), windows)
        is_padded = mode and any(maybe(w.before + w.after != 0) for w in windows if w)
        return Neighbourhoods(tuple(windows), taps, mode if is_padded else None)


class AdaptivePool(_Reducing, _AdaptiveOp):
    name = "adaptive_pool"


class ArgmaxPool(_Sliding):
    name = "argmax_pool"
    keeps_codes = True

    def around(self, shape: Shape) -> Neighbourhoods:
        return Neighbourhoods(tuple(self._windows(shape, self.window)))

    def define(self, x: Node) -> tuple[Node, Node]:
        return first_maxima(x, self.around(x.shape).windows)

    def define_data(self, q: Quantized) -> tuple[Node, Node]:
        values, positions = self.define(q.scales.in_order(q.codes, keeps_ties=True))
        return q.data_for(q.numbers.over(values.shape).from_order(values)), positions


def _may_be_empty(around: Neighbourhoods) -> bool:
    """Whether a window may have none of its taps on an element or on padding with a value."""
    if around.taps is None or around.taps.are_weights:
        return False
    windows = around.over_padded
    has_symbols = any(is_symbol(w.before) or is_symbol(w.overhang) for w in windows if w)
    return has_symbols or steady_tap(around, windows) is None


def _has_one_scale(form: Form, windows: Windows) -> bool:
    blocks = form.blocks(len(windows))
    moving = {i: w for i, w in enumerate(windows) if w and not w.is_trivial}
    if form.block is None:
        return blocks.keys().isdisjoint(moving)
    return all(i in blocks and max(w.length, w.outputs) <= blocks[i] for i, w in moving.items())
