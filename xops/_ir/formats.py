"""Storage formats: how the codes of a quantized array stand for steps of its scale, and how they are held."""

from __future__ import annotations

from abc import ABC, abstractmethod

from xops._ir import cast_rules, dtypes, graph, minifloat
from xops._ir.conversions import convert, require_fit
from xops._ir.dtypes import DType, bool_, float32, float64, int8, int32, int64, uint8
from xops._ir.element import by_library, element, flat
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.symbols import surely


class Format(ABC):
    """*Codes* are one to an element, in the dtype `carrier`. *Data* is as a QArray holds it."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = dtype.name
        self.carrier = dtype.carrier
        self.is_packed = dtype.is_packed  # two codes to a byte along the last axis, the first in the low half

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

    @abstractmethod
    def as_numbers(self, codes: Node) -> Node:
        """`codes` in a dtype that has arithmetic, and is ordered as their values are."""

    @abstractmethod
    def from_numbers(self, numbers: Node) -> Node:
        """The reverse of `as_numbers`."""

    def check_data(self, dtype: DType, stored: Shape, shape: Shape) -> None:
        """Refuse data of `dtype` and shape `stored`, unless it holds codes for an array of `shape`."""
        if dtype is not self.dtype and not (dtype is uint8 and (self.dtype.is_float or self.is_packed)):
            raise TypeError(f"data has dtype {dtype}, which does not hold {self} codes")
        if self.is_packed and not stored:
            raise ValueError(f"{self} is packed along the last axis, which 0-d data lacks")
        if stored != self._data_shape(shape):
            raise ValueError(f"shape {shape} does not match {self} data of shape {stored}")

    def shape_held_by(self, stored: Shape) -> Shape:
        """That of the most codes that data of shape `stored` holds."""
        return (*stored[:-1], 2 * stored[-1]) if self.is_packed and stored else stored

    def unpacked(self, data: Node, shape: Shape) -> Node:
        self.check_data(data.dtype, data.shape, shape)
        if not self.is_packed:
            return _as_bits_of(data, self.dtype)
        last = data.ndim - 1
        pairs = graph.view(data, [Along(i, repeat=2 if i == last else 1) for i in range(data.ndim)], shape)
        return graph.apply(
            _nibble, self.carrier, pairs, graph.coordinate(shape, last, int32), options=(self.dtype,)
        )

    def packed(self, codes: Node, as_bits: bool) -> Node:
        """The data for `codes`. `as_bits` is for a library that lacks their dtype."""
        if not self.is_packed:
            return _as_bits_of(codes, uint8) if as_bits else codes
        if not codes.shape:
            raise ValueError(f"{self} is packed along the last axis, which a 0-d array lacks")
        last, length, shape = codes.ndim - 1, codes.shape[-1], self._data_shape(codes.shape)
        kept = [Along(i) for i in range(last)]
        low = graph.view(codes, [*kept, Along(last, 2)], shape)
        if surely(length % 2 == 0):
            return graph.apply(_byte, uint8, low, graph.view(codes, [*kept, Along(last, 2, 1)], shape))
        second = call("add", int64, graph.ramp(shape[-1:], (2,)), graph.constant(1))
        present = call("less", bool_, second, graph.constant(length))
        high = graph.take(codes, last, [where(present, second, graph.constant(0))])
        return graph.apply(_byte, uint8, low, where(present, high, graph.constant(0, codes.dtype)))

    def _data_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], (shape[-1] + 1) // 2) if self.is_packed and shape else shape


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
            cast_rules.quantize_fits, bool_, call("divide", working, *fraction), zero, options=options
        )
        return require_fit(codes, fits, x, self.dtype)

    def decode(self, codes: Node, scale: Node, zero: Node) -> Node:
        return graph.apply(integer_value, scale.dtype, codes, scale, zero, options=(self.dtype, scale.dtype))

    def covers(self, xp: Namespace, steps: Value, zero: Value) -> Value:
        return cast_rules.quantize_fits(xp, steps, zero, float32, self.dtype, "half_even")

    def as_numbers(self, codes: Node) -> Node:
        return codes

    def from_numbers(self, numbers: Node) -> Node:
        return numbers


class FloatFormat(Format):
    zero_points = (0, 0)

    def encode(self, x: Node, scale: Node, zero: Node, rounding: str | None, overflow: str | None) -> Node:
        working = working_dtype(x.dtype)
        return convert(
            call("divide", working, convert(x, working), convert(scale, working)), self.dtype, None, overflow
        )

    def decode(self, codes: Node, scale: Node, zero: Node) -> Node:
        return graph.apply(_float_value, scale.dtype, codes, scale, options=(self.dtype, scale.dtype))

    def covers(self, xp: Namespace, steps: Value, zero: Value) -> Value:
        return xp.abs(steps) <= self.dtype.max

    def as_numbers(self, codes: Node) -> Node:
        return graph.apply(_widened, float32, codes, options=(self.dtype,))

    def from_numbers(self, numbers: Node) -> Node:
        return convert(numbers, self.dtype, overflow="ieee")


_INTEGERS = (int8, uint8, dtypes.int16, dtypes.uint16, int32, dtypes.int4, dtypes.uint4)
FORMATS: dict[str, Format] = {
    **{dtype.name: IntegerFormat(dtype) for dtype in _INTEGERS},
    **{dtype.name: FloatFormat(dtype) for dtype in (dtypes.float4, *dtypes.FLOAT8)},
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


def _as_bits_of(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else graph.apply(_same_bits, dtype, x, options=(dtype,))


@element(by_library)
def _same_bits(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.bitcast(x, dtype)


@element(flat)
def _nibble(xp: Namespace, pair: Value, position: Value, storage: DType) -> Value:
    # To the top of an int32 and back, which extends the sign and suits every device's vectors.
    code = (xp.astype(pair, int32) << (28 - ((position & 1) << 2))) >> 28
    return xp.astype(code, int8) if storage.kind == "i" else xp.astype(code & 15, uint8)


@element(flat)
def _byte(xp: Namespace, low: Value, high: Value) -> Value:
    return (xp.astype(low, uint8) & 15) | (xp.astype(high, uint8) << 4)


@element(by_library)
def _widened(xp: Namespace, code: Value, storage: DType) -> Value:
    return minifloat.widen(xp, code, storage)


def _in_the_scale(node: Node, number: int, gradient: Node) -> Node:
    """The slope of a code's value in its scale is its value at a scale of 1."""
    if number != 1:
        return by_library(node, number, gradient)
    code, scale, *zero = node.args
    args = (code, graph.constant(1.0, scale.dtype), *zero)
    steps = graph.apply(node.op.function, node.dtype, *args, options=node.op.options)
    return call("multiply", node.dtype, gradient, steps)


@element(_in_the_scale)
def _float_value(xp: Namespace, code: Value, scale: Value, storage: DType, working: DType) -> Value:
    return xp.astype(minifloat.widen(xp, code, storage), working) * scale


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
