"""The graphs of quantized values: packing, scales, quantize and dequantize."""

from __future__ import annotations

from typing import Any, NamedTuple

from xops._cast import plan, rules
from xops._core import arguments, dtypes, graph
from xops._core.dtypes import DType, bool_, float32, float64, int8, int32, uint8
from xops._core.graph import Along, Node, Shape

# The part of a QType that a plan depends on: storage, axis, block. A plain tuple pickles fastest.
Form = tuple[str, int | None, int | None]


class Scales(NamedTuple):
    """A QType's numbers, laid over an array."""

    storage: DType
    scale: Node
    zero: Node


def scale_shape(form: Form, shape: Shape) -> Shape:
    """The shape that the scale of this form has for an array of `shape`."""
    _, axis, block = form
    if axis is None:
        return ()
    axis = arguments.axis(axis, len(shape), "the QType's axis")
    if block is None:
        return (shape[axis],)
    return (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def check_fit(form: Form, given: Shape, shape: Shape) -> None:
    if given != (wanted := scale_shape(form, shape)):
        raise ValueError(f"the QType's scale has shape {given}, but an array of shape {shape} needs {wanted}")


def check_codes(storage: DType, dtype: DType, stored: Shape, shape: Shape) -> None:
    """Refuse data of `dtype` and shape `stored`, unless it holds codes for an array of `shape`."""
    packed = storage.bits == 4
    if dtype is not storage and not (dtype is uint8 and (storage.is_float or packed)):
        raise TypeError(f"data has dtype {dtype}, which does not hold {storage} codes")
    if packed and not stored:
        raise ValueError(f"{storage} is packed along the last axis, which 0-d data lacks")
    if stored != ((*shape[:-1], (shape[-1] + 1) // 2) if packed and shape else shape):
        raise ValueError(f"shape {shape} does not match {storage} data of shape {stored}")


def scales_over(shape: Shape, scale: Node, zero: Node, form: Form) -> Scales:
    check_fit(form, scale.shape, shape)
    if zero.shape not in ((), scale.shape):
        raise ValueError(f"the QType's zero_point has shape {zero.shape}, but its scale has {scale.shape}")
    storage, axis, block = form

    def laid(node: Node) -> Node:
        if axis is None or not node.shape:
            return node
        along = axis % len(shape)
        if block is None or block >= shape[along]:
            return graph.spread(node, range(len(shape)) if block else (along,), shape)
        return graph.view(
            node, [Along(i, repeat=block if i == along else 1) for i in range(len(shape))], shape
        )

    return Scales(dtypes.named(storage), laid(plan.convert(scale, float32)), laid(plan.convert(zero, int32)))


def opened(data: Node, scale: Node, zero: Node, form: Form, length: int | None) -> tuple[Node, Scales]:
    """A QArray's codes, one to an element, and its scales. `length` is the last axis of packed data."""
    storage = dtypes.named(form[0])
    shape = data.shape if length is None else (*data.shape[:-1], length)
    check_codes(storage, data.dtype, data.shape, shape)  # the data may have changed since it was wrapped
    if length is not None:
        last = data.ndim - 1
        pairs = graph.view(data, [Along(i, repeat=2 if i == last else 1) for i in range(data.ndim)], shape)
        data = graph.apply(
            _nibble, plan.carrier(storage), pairs, graph.coordinate(shape, last, int32), options=(storage,)
        )
    elif data.dtype is not storage:
        data = graph.apply(_same_bits, storage, data, options=(storage,))
    return data, scales_over(data.shape, scale, zero, form)


def closed(codes: Node, storage: DType, as_bits: bool) -> Node:
    """`codes` as a QArray holds them. `as_bits` is for a library that lacks the storage dtype."""
    if storage.bits != 4:
        return graph.apply(_same_bits, uint8, codes, options=(uint8,)) if as_bits else codes
    if not codes.shape:
        raise ValueError(f"{storage} is packed along the last axis, which a 0-d array lacks")
    last, length = codes.ndim - 1, codes.shape[-1]
    shape = (*codes.shape[:-1], (length + 1) // 2)
    kept = [Along(i) for i in range(last)]
    low = graph.view(codes, [*kept, Along(last, 2)], shape)
    if length % 2 == 0:
        return graph.apply(_byte, uint8, low, graph.view(codes, [*kept, Along(last, 2, 1)], shape))
    second = graph.call("add", dtypes.int64, graph.ramp(shape[-1:], (2,)), graph.constant(1))
    present = graph.call("less", bool_, second, graph.constant(length))
    high = graph.take(codes, last, [graph.where(present, second, graph.constant(0))])
    return graph.apply(_byte, uint8, low, graph.where(present, high, graph.constant(0, codes.dtype)))


def real(codes: Node, scales: Scales, working: DType = float32) -> Node:
    scale = plan.convert(scales.scale, working)
    return graph.apply(
        rules.dequantize, working, codes, scale, scales.zero, options=(scales.storage, working)
    )


def quantize(x: Node, scales: Scales, rounding: str | None = None, overflow: str | None = None) -> Node:
    """The codes of `x`, one to an element."""
    storage = scales.storage
    working = _working(x.dtype, storage)
    fraction = plan.convert(x, working), plan.convert(scales.scale, working)
    steps = graph.call("divide", working, *fraction)
    if storage.is_float:
        return plan.convert(steps, storage, None, overflow)
    rounding, carrier = rounding or "half_even", plan.carrier(storage)
    codes = graph.apply(
        rules.quantize, carrier, *fraction, scales.zero, options=(working, storage, carrier, rounding)
    )
    if overflow != "raise":
        return codes
    fits = graph.apply(rules.quantize_fits, bool_, steps, scales.zero, options=(working, storage, rounding))
    return plan.require_fit(codes, fits, x, storage)


def cast(
    x: Node,
    source_scale: Any,
    source_zero: Any,
    scale: Any,
    zero: Any,
    source: Form | None,
    length: int | None,
    target: Form,
    as_bits: bool,
    rounding: Any,
    overflow: Any,
) -> Node:
    """A cast from a QArray (if `source`), to a QType (if `scale`), or both."""
    dtype = dtypes.named(target[0])
    if source is not None:
        x = real(*opened(x, source_scale, source_zero, source, length), _working(float32, dtype))
    rounding, overflow = plan.checked_rules(
        x.dtype if x.dtype.kind == "c" else float32, dtype, rounding, overflow
    )
    if scale is None:
        return plan.convert(x, dtype, rounding, overflow)
    return closed(quantize(x, scales_over(x.shape, scale, zero, target), rounding, overflow), dtype, as_bits)


def _working(*involved: DType) -> DType:
    return float64 if any(d is float64 or (d.is_integer and d.bits >= 32) for d in involved) else float32


def _same_bits(xp: Any, x: Any, dtype: DType) -> Any:
    return xp.bitcast(x, dtype)


def _nibble(xp: Any, pair: Any, position: Any, storage: DType) -> Any:
    # To the top of an int32 and back, which extends the sign and suits every device's vectors.
    code = (xp.astype(pair, int32) << (28 - ((position & 1) << 2))) >> 28
    return xp.astype(code, int8) if storage.kind == "i" else xp.astype(code & 15, uint8)


def _byte(xp: Any, low: Any, high: Any) -> Any:
    return (xp.astype(low, uint8) & 15) | (xp.astype(high, uint8) << 4)
