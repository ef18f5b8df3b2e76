"""The one place where a QArray is taken apart for an op, and where a result is put together."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xops._cast.definitions import TO_FLOAT32, OnQArray, Quantize, QuantizedResult, TakesQArray
from xops._cast.named import NAMED_FORMATS, QuantizeNamed
from xops._cast.qarray import (
    QArray,
    data_of,
    data_of_out,
    finished,
    gradient_source,
    operands_of,
    spare_codes,
    with_gradient,
)
from xops._cast.qtype import QType, assembled, numbers_of
from xops._cast.quantized import Form
from xops._cast.straight_through import is_differentiated
from xops._ir import symbols
from xops._ir.dtypes import FLOAT8
from xops._ir.graph import Node, Shape
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.definitions import Definition, Op
from xops._runtime.dispatch import COMPOUND_VALUES, run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, is_plain, library_for, shape_of
from xops._runtime.symbolic import Symbolic
from xops._runtime.tapes import for_any_shapes
from xops._runtime.typing import HasDType

# Its options are checked, so `of` would waste time.
_on_qarray = symbols.cached_by(functools.lru_cache(2048))(OnQArray)


def _run_on_qarray(op: Definition, operands: tuple[QArray, *tuple[object, ...]], out: object) -> object:
    q, others = operands[0], operands[1:]
    if not isinstance(op, TakesQArray):
        raise TypeError(f"{op.name}: x must be an array, not a QArray")
    has_gradient = q._real is not None and op.passes_gradient and is_differentiated(gradient_source(q)[0])
    if op.keeps_codes:
        real = with_gradient(op, q, others) if has_gradient else None  # first, since `out` may be `q`
        result: Any = _on_codes(op, q, others, out)
        if result is not None:
            if real is not None:
                made, values = (result[0], real[0]) if type(result) is tuple else (result, real)
                _made_from(made, values, clips=False)
            return result
        if real is not None and out is None:
            return real
    if has_gradient:
        return with_gradient(op, q, others, out)
    return run(_on_qarray(op, q._qtype._form, spare_codes(q), "real"), (*operands_of(q), *others), out)


COMPOUND_VALUES[QArray] = _run_on_qarray


def _on_codes(op: TakesQArray, q: QArray, others: Sequence[object], out: object) -> object:
    """The quantized result, or None if no QType can describe it."""
    qtype, length = q._qtype, q._length
    form = qtype._form
    if form.axis is not None or length is not None or form.has_offset:  # else the result has this QType
        with naming(op.name):
            others = [
                x if isinstance(x, Symbolic | HostData) or library_of(x) or is_plain(x) else HostData(x)
                for x in others
            ]
            # Plain ints, or `jit.trace` would refuse another batch size.
            shapes = tuple([(*map(symbols.plain, shape),) for shape in (q.shape, *map(shape_of, others))])
            result = _quantized_result((op, form), shapes)
        if result is None:
            return None
        if form.axis is not None and op.define_numbers is not None:
            moved = iter(run(_on_qarray(op, form, spare_codes(q), result.form), (*operands_of(q), *others)))
            qtype = assembled(result.form, *[next(moved) if shape_of(x) else x for x in numbers_of(qtype)])
        length = None if length is None else result.shape[-1]
    written = out if out is None else data_of_out(op.name, out, qtype, length)
    data = run(_on_qarray(op, form, spare_codes(q), "data"), (*operands_of(q), *others), written)
    if type(data) is tuple:
        return finished(out, data[0], qtype, length), *data[1:]
    return finished(out, data, qtype, length)


@for_any_shapes
def _quantized_result(call: tuple[TakesQArray, Form], shapes: Sequence[Shape]) -> QuantizedResult | None:
    op, form = call
    return op.quantized_result(form, *shapes)


def quantize(x: object, qtype: QType, rounding: object, overflow: object, nan: object, out: object) -> QArray:
    form = qtype._form
    storage = form.format
    length = symbols.plain(shape[-1]) if storage.is_packed and (shape := shape_of(x)) else None
    written = out if out is None else data_of_out("cast", out, qtype, length)
    qtype = qtype._settled("cast")
    origin = _origin_of(x, qtype)  # read first, since `out` may be `x`
    as_bits = storage.dtype in FLOAT8 and _lacks(data_of(x), form)
    operands = (x, qtype._scale, qtype._zero, *qtype._more)
    op = Quantize.of(form, as_bits, rounding, overflow, nan)
    data = run(op, operands if origin is None else [*map(_detached, operands)], written)
    q = finished(out, data, qtype, length)
    return q if origin is None else _made_from(q, origin, clips=True)


def quantize_named(x: object, name: str, rounding: object, overflow: object, out: object) -> QArray:
    if rounding is not None or overflow is not None:
        raise ValueError(f"cast: {name} has its own rules, and takes neither rounding nor overflow")
    form, zero = NAMED_FORMATS[name].form, NAMED_FORMATS[name].zero_point
    storage = form.format
    length = symbols.plain(shape[-1]) if storage.is_packed and (shape := shape_of(x)) else None
    as_bits = storage.dtype in FLOAT8 and _lacks(data_of(x), form)
    data, scale, *more = run(QuantizeNamed.of(name, as_bits), (_detached(x),))
    qtype = assembled(form, scale, zero, *more)
    origin = _origin_of(x, qtype)
    if out is not None:
        data = run(_Copy.of(), (data,), data_of_out("cast", out, qtype, length, takes_numbers=True))
    q = finished(out, data, qtype, length)
    return q if origin is None else _made_from(q, origin, clips=False)  # its scales follow the values


def _origin_of(x: object, qtype: QType) -> object:
    """The values that the gradient goes to when `x` is cast to `qtype`, or None if none is taken."""
    if type(x) is not QArray:
        return x if is_differentiated(x) or is_differentiated(qtype._scale) else None
    has_gradient = x._real is not None or is_differentiated(x._qtype._scale)
    return (
        _origin_of(run(TO_FLOAT32, (x,)), qtype) if has_gradient or is_differentiated(qtype._scale) else None
    )


def _made_from(q: QArray, origin: object, clips: bool) -> QArray:
    """`q`, with the gradient of the values that it approximates."""
    library = LIBRARY_BY_TYPE.get(type(origin))
    watched = library.watched(origin) if library else None
    q._real = origin if watched is None else watched, clips
    if watched is None:  # it might change unnoticed
        q._real = with_gradient(TO_FLOAT32, q)
    return q


def _detached(x: Any) -> object:
    """Codes have no gradient, so a tensor's cast need not go by way of autograd."""
    return x.detach() if type(x) in LIBRARY_BY_TYPE and getattr(x, "requires_grad", False) else x


class _Copy(Op):
    name = "cast"

    def define(self, x: Node) -> Node:
        return x


def real_values(x: HasDType | QArray) -> HasDType:
    """For a function that does more with its argument than to `run` an op on it."""
    return run(TO_FLOAT32, (x,)) if isinstance(x, QArray) else x


def _lacks(like: object, form: Form) -> bool:
    """Whether the library of `like` lacks the dtype that `form` stores."""
    like = like.beside() if isinstance(like, Symbolic) else like
    return not library_for(like).has(form.format.dtype, like)
