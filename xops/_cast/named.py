"""Named formats, which take their scales from the data, in blocks along the last axis.

A block is a row of the graph, so a CPU finds its scale and its codes while it is in the cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from xops._cast.definitions import TakesQArray
from xops._cast.quantized import Form
from xops._cast.scales import narrowed
from xops._ir import cast_rules, dtypes, formats, graph, movement
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, int8, int32, uint8
from xops._ir.element import element, flat
from xops._ir.extremes import MAX
from xops._ir.folds import Folding
from xops._ir.functions import call, detached, where
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._ir.symbols import surely
from xops._ir.windows import dividing

FormatName = Literal["mxfp4", "mxfp8", "nvfp4", "nf4", "q8_0", "q4_0"]
_INFINITY = 0x7F800000


class Blocks(NamedTuple):
    """float32 `x`, in blocks. A column has an element for each byte of data, and a block on its last axis."""

    x: Node
    columns: Sequence[Node]
    storage: formats.Format

    def greatest(self, keys: Sequence[Node]) -> Node:
        """Of each block's int32 `keys`, which come in columns too."""
        key = functools.reduce(lambda a, b: call("maximum", int32, a, b), keys)
        return _greatest(key, [key.ndim - 1])

    def largest(self) -> Node:
        """The largest magnitude in each block, or NaN."""
        return formats.same_bits(self.greatest([*map(_magnitude, self.columns)]), float32)

    def nearest(self, operation: str, operand: Node) -> list[Node]:
        """The float codes of the columns, once they are multiplied or divided by each block's `operand`."""
        assert isinstance(self.storage, formats.FloatFormat)
        return [self.storage.nearest(call(operation, float32, x, operand)) for x in self.columns]


Found = tuple[list[Node], Node, *tuple[Node, ...]]  # each column's codes, the scale as held, any tensor scale


class NamedFormat(NamedTuple):
    form: Form
    quantize: Callable[[Blocks], Found]
    zero_point: int = 0


def _microscaling(blocks: Blocks) -> Found:
    """The OCP's rule: the power of two that puts the largest magnitude in the codes' top octave."""
    top = int(blocks.storage.dtype.max).bit_length() - 1
    exponent = graph.apply(_shared_exponent, int32, blocks.largest(), options=(top,))
    codes = blocks.nearest("multiply", graph.apply(_inverse_power, float32, exponent))
    return codes, convert(exponent, uint8, overflow="wrap")


def _nvfp4(blocks: Blocks) -> Found:
    """torchao's arithmetic, step for step, since every rounding shows at ties."""
    e4m3, x = dtypes.named("float8_e4m3fn"), blocks.x
    overall = formats.same_bits(_greatest(_magnitude(x), range(x.ndim)), float32)
    overall = _divided(graph.view(overall, [Along(None)] * x.ndim, ()), e4m3.max * dtypes.float4.max)
    overall = call("maximum", float32, overall, _float(2.0**-120))  # or zeros would come back as NaN
    wanted = call("divide", float32, _divided(blocks.largest(), dtypes.float4.max), overall)
    scale = convert(call("maximum", float32, wanted, _float(2.0**-6)), e4m3)
    factor = call("divide", float32, call("divide", float32, _float(1), overall), convert(scale, float32))
    return blocks.nearest("multiply", factor), formats.same_bits(scale, uint8), overall


def _nf4(blocks: Blocks) -> Found:
    scale = blocks.largest()
    return blocks.nearest("divide", scale), scale


def _q8_0(blocks: Blocks) -> Found:
    return _by_ggml(blocks, _divided(blocks.largest(), 127), int8)


def _q4_0(blocks: Blocks) -> Found:
    """The first value of the largest magnitude is -8 steps, so half the scales are negative."""
    largest, (first, *_) = blocks.largest(), blocks.columns
    place = graph.coordinate(first.shape, first.ndim - 1, int32)
    keys = [graph.apply(_claim, int32, x, largest, place, options=(n,)) for n, x in enumerate(blocks.columns)]
    extreme = graph.apply(_with_sign_of, float32, largest, blocks.greatest(keys))
    return _by_ggml(blocks, call("multiply", float32, extreme, _float(-1 / 8)), uint8)


def _by_ggml(blocks: Blocks, step: Node, carrier: DType) -> Found:
    """ggml finds the codes before it rounds the scale to float16."""
    is_zero = call("equal", bool_, step, _float(0))
    factor = where(is_zero, _float(0), call("divide", float32, _float(1), step))
    steps = [call("multiply", float32, x, factor) for x in blocks.columns]
    codes = [graph.apply(_ggml_code, carrier, x, options=(carrier,)) for x in steps]
    return codes, narrowed(step, dtypes.float16)


NAMED_FORMATS = {
    "mxfp4": NamedFormat(Form("float4_e2m1fn", -1, 32, "float8_e8m0fnu"), _microscaling),
    "mxfp8": NamedFormat(Form("float8_e4m3fn", -1, 32, "float8_e8m0fnu"), _microscaling),
    "nvfp4": NamedFormat(Form("float4_e2m1fn", -1, 16, "float8_e4m3fn", has_tensor_scale=True), _nvfp4),
    "nf4": NamedFormat(Form("nf4", -1, 64), _nf4),
    "q8_0": NamedFormat(Form("int8", -1, 32, "float16"), _q8_0),
    "q4_0": NamedFormat(Form("uint4", -1, 32, "float16"), _q4_0, zero_point=8),
}


class QuantizeNamed(TakesQArray):
    """Gives the data of a QArray, its scale, and any tensor scale."""

    name = "cast"
    format_name: str
    as_bits: bool

    passes_gradient = False

    def define(self, x: Node) -> tuple[Node, ...]:
        if x.dtype.kind == "c":
            raise TypeError(f"x must hold real numbers, not {x.dtype}")
        if not x.shape:
            raise ValueError(f"{self.format_name} has blocks along the last axis, which a 0-d array lacks")
        named = NAMED_FORMATS[self.format_name]
        storage, (*_, block) = named.form.format, named.form.blocks(x.ndim).values()
        (*outer, length), last, scale_shape = x.shape, x.ndim - 1, named.form.scale_shape(x.shape)
        x, room = detached(convert(x, float32)), scale_shape[-1] * block
        is_whole = surely(length % block == 0)
        padded = (
            x if is_whole else movement.joined([x, graph.broadcast(_float(0), (*outer, room - length))], last)
        )
        split = movement.reshaped(padded, (*scale_shape, block))
        columns = [storage.column(split, place) for place in range(storage.per_byte)]
        codes, scale, *more = named.quantize(Blocks(x, columns, storage))
        if storage.is_packed and not surely(length % storage.per_byte == 0):
            codes[1] = _cleared(codes[1], length // 2)
        data = storage.bytes_of(codes) if storage.is_packed else storage.packed(codes[0], self.as_bits)
        data = movement.reshaped(data, (*outer, room // storage.per_byte))
        data = data if is_whole else movement.sliced(data, last, 0, storage.data_shape(x.shape)[-1])
        return data, movement.reshaped(scale, scale_shape), *more


def _cleared(column: Node, count: int) -> Node:
    """With 0 after the first `count` codes of each row, as the spare bits of packed data must be."""
    position = graph.positions_in(column.shape, range(column.ndim)[-2:])
    is_kept = call("less", bool_, position, graph.constant(count, position.dtype))
    return where(is_kept, column, graph.constant(0, column.dtype))


def _float(value: float) -> Node:
    return graph.constant(float(value), float32)


def _divided(x: Node, divisor: float) -> Node:
    return call("divide", float32, x, _float(divisor))


def _greatest(keys: Node, axes: Sequence[int]) -> Node:
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(keys.shape)])
    if any(surely(size == 0) for size in keys.shape):
        return graph.broadcast(graph.constant(0, int32), shape)
    windows = [dividing(size, 1) if axis in axes else None for axis, size in enumerate(keys.shape)]
    return Folding((MAX,), (int32,)).over_windows([keys], windows)[0]


def _magnitude(x: Node) -> Node:
    return graph.apply(_magnitude_bits, int32, x)


@element(flat)
def _magnitude_bits(xp: Namespace, x: Value) -> Value:
    """They are in the order of the magnitudes, with NaN on top, and their maximum needs no test for it."""
    return xp.bitcast(x, int32) & 0x7FFFFFFF


@element(flat)
def _shared_exponent(xp: Namespace, largest: Value, top: int) -> Value:
    bits = xp.bitcast(largest, int32)
    exponent = xp.maximum((bits >> 23) - top, xp.constant(0, int32))
    return xp.where(bits > _INFINITY, xp.constant(0xFF, int32), exponent)


@element(flat)
def _inverse_power(xp: Namespace, exponent: Value) -> Value:
    """Of an e8m0 code; 0 for NaN. As in torchao, the one subnormal power counts as the next."""
    inverse = 254 - xp.clip(exponent, xp.constant(1, int32), xp.constant(254, int32))
    return xp.bitcast(inverse << 23, float32)


@element(flat)
def _claim(xp: Namespace, x: Value, largest: Value, place: Value, column: int) -> Value:
    """A key that is greatest for the first `x` of the `largest` magnitude. Its lowest bit is the sign."""
    bits = xp.bitcast(x, int32)
    key = (1 << 8) - (place << 2) - 2 * column - (bits >> 31)
    return xp.where(bits & 0x7FFFFFFF == xp.bitcast(largest, int32), key, xp.constant(0, int32))


@element(flat)
def _with_sign_of(xp: Namespace, largest: Value, claim: Value) -> Value:
    return xp.where(claim & 1 == 1, -largest, largest)


@element(flat)
def _ggml_code(xp: Namespace, steps: Value, carrier: DType) -> Value:
    """Where the steps are not finite C leaves the code undefined, and the gguf package gives 0."""
    if carrier is int8:
        code = cast_rules.whole(xp, steps, float32, "half_away")
    else:
        code = xp.clip(steps + 8.5, xp.constant(0, float32), xp.constant(15, float32))
    return xp.astype(xp.astype(xp.where(xp.isfinite(steps), code, xp.constant(0, float32)), int32), carrier)
