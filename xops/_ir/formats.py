"""Storage formats: how the codes of a quantized array stand for steps of its scale, and how they are held."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from xops._ir import cast_rules, dtypes, graph, minifloat
from xops._ir.conversions import convert, require_fit
from xops._ir.dtypes import DType, bool_, float32, float64, int8, int32, int64, uint8
from xops._ir.element import by_library, element, flat
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.symbols import same_shape, surely


class Format(ABC):
    """*Codes* are one to an element, in the dtype `carrier`. *Data* is as a QArray holds it."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = dtype.name
        self.carrier = dtype.carrier
        self.is_packed = dtype.is_packed
        self.per_byte = max(8 // dtype.bits, 1)  # along the last axis, the first in the lowest bits

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name,)

    @property
    @abstractmethod
    def zero_points(self) -> tuple[int, int]:
        """The least and the greatest."""

    @abstractmethod
    def encode(self, x: Node, scale: Node, zero: Node, rounding: str | None, overflow: str | None) -> Node:
        """The codes of `x`."""

    @abstractmethod
    def decode(self, codes: Node, scale: Node, zero: Node) -> Node:
        """The values of `codes`, in the dtype of `scale`."""

    @abstractmethod
    def covers(self, xp: Namespace, steps: Value, zero: Value) -> Value:
        """Whether float32 `steps` of the scale get a code without saturating."""

    def check_data(self, dtype: DType, stored: Shape, shape: Shape) -> None:
        """Refuse data of `dtype` and shape `stored`, unless it holds codes for an array of `shape`."""
        if dtype is not self.dtype and not (dtype is uint8 and (self.dtype.is_float or self.is_packed)):
            raise TypeError(f"data has dtype {dtype}, which does not hold {self} codes")
        if self.is_packed and not stored:
            raise ValueError(f"{self} is packed along the last axis, which 0-d data lacks")
        if stored != self.data_shape(shape):
            raise ValueError(f"shape {shape} does not match {self} data of shape {stored}")

    def shape_held_by(self, stored: Shape) -> Shape:
        """That of the most codes that data of shape `stored` holds."""
        return (*stored[:-1], self.per_byte * stored[-1]) if self.is_packed and stored else stored

    def unpacked(self, data: Node, shape: Shape) -> Node:
        self.check_data(data.dtype, data.shape, shape)
        if not self.is_packed:
            return same_bits(data, self.dtype)
        if (codes := self._just_packed(data)) and same_shape(codes.shape, shape):
            return codes
        last = data.ndim - 1
        repeated = [Along(i, repeat=self.per_byte if i == last else 1) for i in range(data.ndim)]
        args = graph.view(data, repeated, shape), graph.coordinate(shape, last, int32)
        return graph.apply(_field, self.carrier, *args, options=(self.dtype,))

    def _just_packed(self, data: Node) -> Node | None:
        """The codes that `packed` made `data` of, if it did so in the same fused function."""
        if data.element is not _shifted_in or data.op.options != (self.dtype.bits,):
            return None
        column = data.args[1]
        return column.args[0] if type(column.op) is graph.View and column.dtype is self.carrier else None

    def packed(self, codes: Node, as_bits: bool) -> Node:
        """The data for `codes`. `as_bits` is for a library that lacks their dtype."""
        if not self.is_packed:
            return same_bits(codes, uint8) if as_bits else codes
        if not codes.shape:
            raise ValueError(f"{self} is packed along the last axis, which a 0-d array lacks")
        return self.bytes_of([self.column(codes, place) for place in range(self.per_byte)])

    def column(self, x: Node, place: int) -> Node:
        """For each byte of the data, the element of `x` that has this `place` in it, or else zero."""
        last, length, shape = x.ndim - 1, x.shape[-1], self.data_shape(x.shape)
        if not place or surely(length % self.per_byte == 0):
            return graph.view(x, [*map(Along, range(last)), Along(last, self.per_byte, place)], shape)
        position = call("add", int64, graph.ramp(shape[-1:], (self.per_byte,)), graph.constant(place))
        present = call("less", bool_, position, graph.constant(length))
        taken = graph.take(x, last, [where(present, position, graph.constant(0))])
        return where(present, taken, graph.constant(0, x.dtype))

    def bytes_of(self, columns: Sequence[Node]) -> Node:
        """Packed data, from the codes of each `column`."""
        byte = columns[-1]
        for low in reversed(columns[:-1]):
            byte = graph.apply(_shifted_in, uint8, byte, low, options=(self.dtype.bits,))
        return byte

    def data_shape(self, shape: Shape) -> Shape:
        return (
            (*shape[:-1], (shape[-1] + self.per_byte - 1) // self.per_byte)
            if self.is_packed and shape
            else shape
        )


class IntegerFormat(Format):
    @property
    def zero_points(self) -> tuple[int, int]:
        return self.dtype.min, self.dtype.max

    def encode(self, x: Node, scale: Node, zero: Node, rounding: str | None, overflow: str | None) -> Node:
        working, rounding = working_dtype(x.dtype, self.dtype), rounding or "half_even"
        fraction = convert(x, working), convert(scale, working)
        options = (working, self.dtype, rounding)
        codes = graph.apply(cast_rules.quantize, self.carrier, *fraction, zero, options=options)
        if overflow != "raise":
            return codes
        fits = graph.apply(
            cast_rules.quantize_fits, bool_, steps_of(x, scale, working), zero, options=options
        )
        return require_fit(codes, fits, x, self.dtype)

    def decode(self, codes: Node, scale: Node, zero: Node) -> Node:
        return graph.apply(integer_value, scale.dtype, codes, scale, zero, options=(self.dtype, scale.dtype))

    def covers(self, xp: Namespace, steps: Value, zero: Value) -> Value:
        return cast_rules.quantize_fits(xp, steps, zero, float32, self.dtype, "half_even")


class FloatFormat(Format):
    zero_points = (0, 0)

    def encode(self, x: Node, scale: Node, zero: Node, rounding: str | None, overflow: str | None) -> Node:
        return self.nearest(steps_of(x, scale, working_dtype(x.dtype)), overflow)

    def nearest(self, steps: Node, overflow: str | None = None) -> Node:
        """The codes for `steps` of the scale."""
        return convert(steps, self.dtype, None, overflow)

    def decode(self, codes: Node, scale: Node, zero: Node) -> Node:
        return graph.apply(_float_value, scale.dtype, codes, scale, options=(self, scale.dtype))

    def level(self, xp: Namespace, code: Value) -> Value:
        """The float32 that `code` stands for at a scale of 1."""
        return minifloat.widen(xp, code, self.dtype)

    def covers(self, xp: Namespace, steps: Value, zero: Value) -> Value:
        return xp.abs(steps) <= self.dtype.max


class TableFormat(FloatFormat):
    """A float with so few codes that their `levels` fit in a register."""

    def __init__(self, dtype: DType, levels: Sequence[float]) -> None:
        super().__init__(dtype)
        self.levels = tuple(np.array(levels, np.float32).tolist())

    def level(self, xp: Namespace, code: Value) -> Value:
        return xp.look_up(self.levels, xp.astype(code, int32))


class SortedTableFormat(TableFormat):
    """Its levels rise, and follow no formula. A tie takes the lower one, and NaN that of zero."""

    def nearest(self, steps: Node, overflow: str | None = None) -> Node:
        middles = np.array([(a + b) / 2 for a, b in itertools.pairwise(self.levels)])
        bounds = middles.astype(np.float32)
        bounds = np.where(bounds > middles, np.nextafter(bounds, -np.inf), bounds)
        codes = graph.apply(_rank, uint8, convert(steps, float32), options=(tuple(bounds.tolist()),))
        if overflow != "raise":
            return codes
        size, largest = call("abs", steps.dtype, steps), graph.constant(self.dtype.max, steps.dtype)
        return require_fit(codes, call("less_equal", bool_, size, largest), steps, self.dtype)


_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Dettmers, Pagnoni, Holtzman and Zettlemoyer, "QLoRA" (2023).
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941),
    *(0.7229568362236023, 1.0),
)
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int4", "uint4", "int2", "uint2", "uint1")
FORMATS: dict[str, Format] = {
    storage.name: storage
    for storage in (
        *[IntegerFormat(dtypes.named(name)) for name in _INTEGERS],
        *map(FloatFormat, dtypes.FLOAT8),
        TableFormat(dtypes.float4, (*_E2M1, *[-level for level in _E2M1])),
        SortedTableFormat(dtypes.nf4, _NF4),
    )
}


def named(name: str) -> Format:
    return FORMATS[name]


def resolve(storage: object) -> Format:
    """The format for a user's `storage` argument."""
    dtype = dtypes.resolve(storage, "storage", packed=True)
    if dtype.name not in FORMATS:
        raise ValueError(f"storage must be one of {', '.join(FORMATS)}, not {dtype}")
    return FORMATS[dtype.name]


def working_dtype(*involved: DType) -> DType:
    """The float that quantizing computes in."""
    return float64 if any(d is float64 or (d.is_integer and d.bits >= 32) for d in involved) else float32


def same_bits(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else graph.apply(_same_bits, dtype, x, options=(dtype,))


@element(by_library)
def _same_bits(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.bitcast(x, dtype)


def steps_of(x: Node, scale: Node, working: DType) -> Node:
    """``x / scale``, and 0 under a zero scale."""
    x, scale, zero = convert(x, working), convert(scale, working), graph.constant(0.0, working)
    return where(call("equal", bool_, scale, zero), zero, call("divide", working, x, scale))


@element(flat)
def _field(xp: Namespace, byte: Value, position: Value, storage: DType) -> Value:
    # To the top of an int32 and back, which extends the sign and suits every device's vectors.
    bits = storage.bits
    code = (xp.astype(byte, int32) << (32 - bits - (position & 8 // bits - 1) * bits)) >> 32 - bits
    return xp.astype(code, int8) if storage.kind == "i" else xp.astype(code & (1 << bits) - 1, uint8)


@element(flat)
def _shifted_in(xp: Namespace, high: Value, low: Value, bits: int) -> Value:
    return (xp.astype(low, uint8) & (1 << bits) - 1) | (xp.astype(high, uint8) << bits)


@element(flat)
def _rank(xp: Namespace, x: Value, bounds: tuple[float, ...]) -> Value:
    """How many of the rising `bounds` are below `x`, by bisection. NaN counts as zero."""
    x, rank, step = xp.where(xp.isnan(x), xp.constant(0, float32), x), xp.constant(0, int32), len(bounds) + 1
    while step := step // 2:
        bound = xp.look_up(bounds[step - 1 :: 2 * step], rank)
        rank = xp.where(x > bound, rank + rank + 1, rank + rank)
    return xp.astype(rank, uint8)


def _in_the_scale(node: Node, number: int, gradient: Node) -> Node:
    """The slope of a code's value in its scale is its value at a scale of 1."""
    if number != 1:
        return by_library(node, number, gradient)
    code, scale, *zero = node.args
    args = (code, graph.constant(1.0, scale.dtype), *zero)
    steps = graph.apply(node.op.function, node.dtype, *args, options=node.op.options)
    return call("multiply", node.dtype, gradient, steps)


@element(_in_the_scale)
def _float_value(xp: Namespace, code: Value, scale: Value, storage: FloatFormat, working: DType) -> Value:
    return xp.astype(storage.level(xp, code), working) * scale


@element(_in_the_scale)
def integer_value(
    xp: Namespace, code: Value, scale: Value, zero: Value, storage: DType, working: DType
) -> Value:
    def difference(exact: DType) -> Value:
        return xp.astype(xp.astype(code, exact) - xp.astype(zero, exact), working)

    if storage is not int32 or working is float64:
        return difference(working) * scale
    # int32 codes are accumulators, which seldom have a zero point.
    return xp.where_rare(zero != 0, lambda: difference(float64), xp.astype(code, working)) * scale
