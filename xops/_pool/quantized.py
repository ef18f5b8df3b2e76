"""Pools over a QArray. Max, min and mean stay quantized where each window has a single scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xops._cast import minifloat, quantized
from xops._cast.plan import constant, convert
from xops._cast.qarray import QArray, data_of_out, finished, operands_of
from xops._cast.quantized import Form, Scales
from xops._core import graph
from xops._core.dispatch import remembered, run
from xops._core.dtypes import DType, float32, int16, int32, int64
from xops._core.graph import Node, Shape
from xops._pool import plan, reductions
from xops._pool.window import adaptive_windows, sliding_windows

_GEOMETRY: dict[str, Callable[..., plan.Windows]] = {
    "pool": sliding_windows,
    "argmax_pool": sliding_windows,
    "adaptive_pool": adaptive_windows,
}


def pool(name: str, q: QArray, op: Any, geometry: Any, options: tuple[Any, ...], clamp: Any, out: Any) -> Any:
    """Run the pool `name`. `options` are those of `plan.reduced` from `dtype` on."""
    qtype, length, has_one_scale = q._qtype, q._length, True
    if qtype._form[1] is not None or length is not None:
        # Plain ints, or `jit.trace` would refuse another batch size.
        shape, has_one_scale = remembered(name, _result, name, qtype._form, (*map(int, q.shape),), geometry)
        length = length and shape[-1]
    stays = isinstance(op, str) and op in ("max", "min", "mean") and options[0] is None and has_one_scale
    described = (qtype._form, q._length, op, geometry, options, clamp, stays)
    result = run(
        _DEFINITIONS[name], operands_of(q), described, data_of_out(name, out, qtype, length) if stays else out
    )
    if not stays:
        return result
    if name == "argmax_pool":
        return finished(result[0], qtype, length, None), result[1]
    return finished(result, qtype, length, out)


def _result(name: str, form: Form, shape: Shape, geometry: Any) -> tuple[Shape, bool]:
    windows = _GEOMETRY[name](shape, *geometry)
    return plan.pooled_shape(shape, windows), _has_one_scale(form, windows)


def _has_one_scale(form: Form, windows: plan.Windows) -> bool:
    _, axis, block = form
    if axis is None:
        return True
    moving = {i: w for i, w in enumerate(windows) if w and (w.size > 1 or w.outputs != w.length)}
    if block is None:
        return axis % len(windows) not in moving
    return all(i == axis % len(windows) and max(w.length, w.outputs) <= block for i, w in moving.items())


def _definition(name: str) -> Callable[..., Any]:
    def define(data: Node, scale: Node, zero: Node, form: Form, length: int | None, *described: Any) -> Any:
        op, geometry, options, clamp, stays = described
        codes, scales = quantized.opened(data, scale, zero, form, length)
        storage, windows = scales.storage, _GEOMETRY[name](codes.shape, *geometry)
        if not stays:
            values = quantized.real(codes, scales)
            if name == "argmax_pool":
                return plan.first_maxima(values, windows)
            return reductions.clamped(plan.reduced(values, op, windows, *options), clamp)
        as_bits = data.dtype is not codes.dtype
        if name == "argmax_pool":
            values, positions = plan.first_maxima(_as_numbers(codes, storage), windows)
            return quantized.closed(_as_codes(values, storage), storage, as_bits), positions
        after = quantized.scales_over(plan.pooled_shape(codes.shape, windows), scale, zero, form)
        values = _pooled_numbers(_as_numbers(codes, storage), scales, after, op, windows, options[1:])
        if clamp is not None:
            ends = [
                quantized.quantize(constant(float(end), float32), after)
                for end in reductions.clamp_limits(clamp)
            ]
            values = graph.call("clip", values.dtype, values, *(_as_numbers(end, storage) for end in ends))
        return quantized.closed(_as_codes(values, storage), storage, as_bits)

    define.__name__ = name
    return define


_DEFINITIONS = {name: _definition(name) for name in _GEOMETRY}


def _pooled_numbers(
    x: Node, scales: Scales, after: Scales, op: str, windows: plan.Windows, options: Any
) -> Node:
    if op != "mean" or x.dtype.is_float:
        return plan.reduced(x, op, windows, None, *options)
    # Padding is a real zero, and a tie rounds as `cast` rounds it, so the zero point comes off first.
    wide = {1: int16, 2: int32, 4: int64}[x.dtype.itemsize]
    steps = graph.call("subtract", wide, convert(x, wide), convert(scales.zero, wide))
    mean = plan.reduced(steps, op, windows, wide.name, *options)
    return convert(graph.call("add", wide, mean, convert(after.zero, wide)), x.dtype)


def _as_numbers(codes: Node, storage: DType) -> Node:
    return graph.apply(minifloat.widen, float32, codes, options=(storage,)) if storage.is_float else codes


def _as_codes(numbers: Node, storage: DType) -> Node:
    return convert(numbers, storage, overflow="ieee") if storage.is_float else numbers
