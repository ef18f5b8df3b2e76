"""Named formats, which take their scales from the data, in blocks along the last axis.

Whole blocks are rows of the graph, so a CPU finds the scale and the codes of each while it is in the cache.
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
from xops._ir.windows import dividing, in_blocks

FormatName = Literal["mxfp4", "mxfp8", "nvfp4", "nf4", "q8_0", "q4_0"]
_INFINITY = 0x7F800000
_E4M3 = dtypes.named("float8_e4m3fn")


class Blocks(NamedTuple):
    """float32 values. A column has one for each byte of data, and blocks of `size` along its last axis."""

    columns: Sequence[Node]
    storage: formats.Format
    size: int

    def greatest(self, keys: Sequence[Node]) -> Node:
        """Of each block's int32 `keys`, which come in columns too."""
        key = functools.reduce(lambda a, b: call("maximum", int32, a, b), keys)
        return _greatest(key, [*[1] * (key.ndim - 1), self.size])

    def spread(self, x: Node) -> Node:
        """Each block's value of `x`, for all its places in a column."""
        return Form(self.storage.name, -1, self.size).laid(x, self.columns[0].shape)

    def largest(self) -> Node:
        """The largest magnitude in each block, or NaN."""
        return formats.same_bits(self.greatest([*map(_magnitude, self.columns)]), float32)

    def nearest(self, operation: str, operand: Node) -> list[Node]:
        """The float codes of the columns, once they are multiplied or divided by each block's `operand`."""
        assert isinstance(self.storage, formats.FloatFormat)
        return [self.storage.nearest(call(operation, float32, x, self.spread(operand))) for x in self.columns]


Found = tuple[list[Node], Node]  # the codes of each column, and the scale as it is held


class NamedFormat(NamedTuple):
    form: Form
    quantize: Callable[..., Found]  # of the `Blocks`, and of any tensor scale
    zero_point: int = 0
    tensor_scale: Callable[[Node], Node] | None = None


def _microscaling(blocks: Blocks) -> Found:
    """The OCP's rule: the power of two that puts the largest magnitude in the codes' top octave."""
    top = int(blocks.storage.dtype.max).bit_length() - 1
    exponent = graph.apply(_shared_exponent, int32, blocks.largest(), options=(top,))
    codes = blocks.nearest("multiply", graph.apply(_inverse_power, float32, exponent))
    return codes, convert(exponent, uint8, overflow="wrap")


def _nvfp4_overall(x: Node) -> Node:
    largest = formats.same_bits(_greatest(_magnitude(x), [None] * x.ndim), float32)
    scale = _divided(graph.view(largest, [Along(None)] * x.ndim, ()), _E4M3.max * dtypes.float4.max)
    return call("maximum", float32, scale, _float(2.0**-120))  # or zeros would come back as NaN


def _nvfp4(blocks: Blocks, overall: Node) -> Found:
    """torchao's arithmetic, step for step, since every rounding shows at ties."""
    wanted = call("divide", float32, _divided(blocks.largest(), dtypes.float4.max), overall)
    scale = convert(call("maximum", float32, wanted, _float(2.0**-6)), _E4M3)
    factor = call("divide", float32, call("divide", float32, _float(1), overall), convert(scale, float32))
    return blocks.nearest("multiply", factor), formats.same_bits(scale, uint8)


def _nf4(blocks: Blocks) -> Found:
    scale = blocks.largest()
    return blocks.nearest("divide", scale), scale


def _q8_0(blocks: Blocks) -> Found:
    return _by_ggml(blocks, _divided(blocks.largest(), 127), int8)


def _q4_0(blocks: Blocks) -> Found:
    """The first value of the largest magnitude is -8 steps, so half the scales are negative."""
    largest = blocks.largest()
    args = blocks.spread(largest), _places(blocks.columns[0])
    keys = [graph.apply(_claim, int32, x, *args, options=(n,)) for n, x in enumerate(blocks.columns)]
    extreme = graph.apply(_with_sign_of, float32, largest, blocks.greatest(keys))
    return _by_ggml(blocks, call("multiply", float32, extreme, _float(-1 / 8)), uint8)


def _by_ggml(blocks: Blocks, step: Node, carrier: DType) -> Found:
    """ggml finds the codes before it rounds the scale to float16."""
    is_zero = call("equal", bool_, step, _float(0))
    factor = where(is_zero, _float(0), call("divide", float32, _float(1), step))
    steps = [call("multiply", float32, x, blocks.spread(factor)) for x in blocks.columns]
    codes = [graph.apply(_ggml_code, carrier, x, options=(carrier,)) for x in steps]
    return codes, narrowed(step, dtypes.float16)


NAMED_FORMATS = {
    "mxfp4": NamedFormat(Form("float4_e2m1fn", -1, 32, "float8_e8m0fnu"), _microscaling),
    "mxfp8": NamedFormat(Form("float8_e4m3fn", -1, 32, "float8_e8m0fnu"), _microscaling),
    "nvfp4": NamedFormat(
        Form("float4_e2m1fn", -1, 16, "float8_e4m3fn", has_tensor_scale=True),
        _nvfp4,
        tensor_scale=_nvfp4_overall,
    ),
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
        named, length = NAMED_FORMATS[self.format_name], x.shape[-1]
        storage, (block,) = named.form.format, named.form.blocks(x.ndim).values()
        x, scale_shape = detached(convert(x, float32)), named.form.scale_shape(x.shape)
        more = [named.tensor_scale(x)] if named.tensor_scale else []
        rows = movement.reshaped(x, (*scale_shape, block)) if surely(length % block == 0) else x
        columns = [storage.column(rows, place) for place in range(storage.per_byte)]
        codes, scale = named.quantize(Blocks(columns, storage, block // storage.per_byte), *more)
        if storage.is_packed and not surely(length % 2 == 0):  # the spare bits of a row must be 0
            is_there = call("less", bool_, _places(codes[1]), graph.constant(length // 2, int32))
            codes[1] = where(is_there, codes[1], graph.constant(0, codes[1].dtype))
        data = storage.bytes_of(codes) if storage.is_packed else storage.packed(codes[0], self.as_bits)
        if rows is x:
            return data, scale, *more
        return (
            movement.reshaped(data, storage.data_shape(x.shape)),
            movement.reshaped(scale, scale_shape),
            *more,
        )


def _places(column: Node) -> Node:
    return graph.coordinate(column.shape, column.ndim - 1, int32)


def _float(value: float) -> Node:
    return graph.constant(float(value), float32)


def _divided(x: Node, divisor: float) -> Node:
    return call("divide", float32, x, _float(divisor))


def _greatest(keys: Node, blocks: Sequence[int | None]) -> Node:
    """For each axis, `blocks` has how many keys go together, or None for all."""
    if any(surely(size == 0) for size in keys.shape):
        shape = [1 if block is None else -(-size // block) for size, block in zip(keys.shape, blocks)]
        return graph.broadcast(graph.constant(0, int32), tuple(shape))
    windows = [
        None
        if block == 1
        else dividing(size, 1)
        if block is None or surely(size == block)
        else in_blocks(size, block)
        for size, block in zip(keys.shape, blocks)
    ]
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
    key = (1 << 8) - ((place & 15) << 2) - 2 * column - (bits >> 31)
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
