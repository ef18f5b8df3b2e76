"""The gradient of quantized values: that of the values they were made from, where those were in range.

Codes are integers, which no library differentiates. So while gradients are recorded, a QArray also
carries its real values, and every op on it is repeated on those for the sake of their gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xops._cast import quantized, rules
from xops._cast.plan import convert, widened
from xops._cast.qarray import QArray, operands_of
from xops._cast.quantized import Form
from xops._core import dtypes, graph
from xops._core.dispatch import run
from xops._core.dtypes import DType, float32
from xops._core.graph import Node
from xops._core.symbolic import Symbolic
from xops_backends.libraries import LIBRARY_BY_TYPE, library_of


def is_differentiated(x: Any) -> bool:
    library = LIBRARY_BY_TYPE.get(type(x))
    if library is None and x is not None:
        if isinstance(x, Symbolic):
            return any(is_differentiated(y) for y in x.sources() if type(y) in LIBRARY_BY_TYPE)
        library = library_of(x)  # the first array of its type
    return library is not None and library.is_differentiated(x)


def made_from(q: QArray, x: Any) -> QArray:
    """`q`, with the gradient of the values `x` that it approximates."""
    q._real = run(_real_values, (*operands_of(q), x), (q._qtype._form, q._length))
    return q


def following(result: Any, source: Any, define: Any, others: Sequence[Any], options: Any, out: Any) -> Any:
    """`result` of an op on a QArray, with the gradient of the op `define` on its real values `source`.

    Read `source` before the op runs, since `out` may be that QArray.
    """
    if source is None:
        return result
    real = run(define, (source, *others), options)
    if type(result) is tuple:  # values and indices
        return _with_gradient_of(result[0], real[0], None), result[1]
    return _with_gradient_of(result, real, out)


def _with_gradient_of(result: Any, real: Any, out: Any) -> Any:
    if type(result) is QArray:
        form = result._qtype._form
        values = run(quantized.cast, (*operands_of(result), None, None), (form, result._length, *_FLOAT32))
        result._real = _with_gradient_of(values, real, None)
        return result
    return run(_borrowed, (result, real), (), out) if dtypes.resolve(result.dtype).is_float else result


_FLOAT32 = (("float32", None, None), False, None, None)


def _borrowed(value: Node, source: Node) -> Node:
    wide = widened(value)
    result = graph.apply(_borrow, wide.dtype, wide, convert(source, wide.dtype), options=(wide.dtype,))
    return convert(result, value.dtype, overflow="ieee")


def _borrow(xp: Any, value: Any, source: Any, dtype: DType) -> Any:
    """`value`, with the gradient of `source`."""
    if not xp.differentiated:
        return value
    source = xp.where(xp.isfinite(source), source, xp.constant(0, dtype))
    return xp.detach(value) - (xp.detach(source) - source)


def _real_values(data: Node, scale: Node, zero: Node, x: Node, form: Form, length: int | None) -> Node:
    codes, scales = quantized.opened(data, scale, zero, form, length)
    value = quantized.real(graph.apply(_detached, codes.dtype, codes), scales)
    args = (value, convert(x, float32), scales.scale, scales.zero)
    return graph.apply(_pass_through, float32, *args, options=(scales.storage,))


def _detached(xp: Any, x: Any) -> Any:
    return xp.detach(x) if xp.differentiated else x


def _pass_through(xp: Any, value: Any, x: Any, scale: Any, zero: Any, storage: DType) -> Any:
    """With rounding taken as the identity, the slope is 1 in `x`, and the rounding error in `scale`."""
    if not xp.differentiated:
        return value
    steps, nothing = xp.detach(xp.divide(x, scale)), xp.constant(0, float32)
    if storage.is_float:
        inside = xp.abs(steps) <= storage.max
    else:
        inside = rules.quantize_fits(xp, steps, zero, float32, storage, "half_even")
    source = xp.where(inside, x, nothing) - xp.where(inside, steps, nothing) * scale
    return value - (xp.detach(source) - source)


_real_values.__name__ = _borrowed.__name__ = "cast"  # for messages
