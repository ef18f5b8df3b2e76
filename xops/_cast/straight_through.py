"""The gradient of quantized values: that of the values they were made from, where those were in range.

Codes are integers, which no library differentiates. So while gradients are recorded, a QArray also
carries its real values, and every op on it is repeated on those for the sake of their gradient.
"""

from __future__ import annotations

from typing import Any

from xops._cast.definitions import TO_FLOAT32
from xops._cast.qarray import QArray, flattened, operands_of, spare_codes, unflattened
from xops._cast.qtype import QType
from xops._cast.quantized import Form, Numbers, Quantized
from xops._ir import dtypes, graph, slopes
from xops._ir.conversions import convert, widened
from xops._ir.dtypes import DType, bool_, float32
from xops._ir.element import element, flat
from xops._ir.formats import Format
from xops._ir.functions import by_formulas, call, detached, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.symbolic import Symbolic


def is_differentiated(x: object) -> bool:
    library = LIBRARY_BY_TYPE.get(type(x))
    if library is None and x is not None and type(x) is not float:
        if isinstance(x, Symbolic):
            return any(is_differentiated(y) for y in x.sources() if type(y) in LIBRARY_BY_TYPE)
        library = library_of(x)  # the first array of its type
    return library is not None and library.is_differentiated(x)


def origin_of(x: object, qtype: QType) -> object:
    """The values that the gradient goes to when `x` is cast to `qtype`, or None if none is taken."""
    if type(x) is not QArray:
        return x if is_differentiated(x) or is_differentiated(qtype._scale) else None
    if x._real is not None:
        return origin_of(x._real, qtype)
    has_gradient = is_differentiated(qtype._scale) or is_differentiated(x._qtype._scale)
    return run(TO_FLOAT32, (x,)) if has_gradient else None


def made_from(q: QArray, x: object) -> QArray:
    """`q`, with the gradient of the values `x` that it approximates."""
    q._real = run(_RealValues.of(q._qtype._form, spare_codes(q)), (*operands_of(q), x))
    return q


def with_gradient_of(result: Any, real: Any, out: object) -> object:
    """`result` of an op on a QArray, with the gradient of that op's result `real` on its real values."""
    if type(result) is tuple:  # values and indices
        return with_gradient_of(result[0], real[0], None), *result[1:]
    if type(result) is QArray:
        values = run(TO_FLOAT32, (unflattened(*flattened(result)._replace(real=None)),))
        result._real = with_gradient_of(values, real, None)
        return result
    return run(_Borrow.of(), (result, real), out) if dtypes.resolve(result.dtype).is_float else result


class _Borrow(Op):
    name = "cast"

    def define(self, value: Node, source: Node) -> Node:
        wide = widened(value)
        result = graph.apply(
            _borrow, wide.dtype, detached(wide), convert(source, wide.dtype), options=(wide.dtype,)
        )
        return convert(result, value.dtype, overflow="ieee")


@element(by_formulas(slopes.zero, lambda g, y, value, source: g.where(source.test("isfinite"))))
def _borrow(xp: Namespace, value: Value, source: Value, dtype: DType) -> Value:
    """`value`, with the gradient of `source`."""
    if not xp.differentiated:
        return value
    source = xp.where(xp.isfinite(source), source, xp.constant(0, dtype))
    return xp.detach(value) - (xp.detach(source) - source)


class _RealValues(Op):
    name = "cast"
    form: Form
    spare: int

    sizes = ("spare",)

    def define(self, data: Node, *rest: Node) -> Node:
        codes, _, scales, _ = Quantized.opened(data, Numbers(self.form, rest[:-1]), self.spare)
        value = scales.decode(detached(codes))
        args = (value, scales.less_offset(convert(rest[-1], float32)), scales.scale, scales.zero)
        return graph.apply(_pass_through, float32, *args, options=(scales.format,))


def _straight_through(node: Node, number: int, gradient: Node) -> Node | None:
    if number not in (1, 2):
        return None if number else gradient
    _, x, scale, zero = node.args
    steps, nothing = detached(call("divide", float32, x, scale)), graph.constant(0.0, float32)
    inside = graph.apply(_covers, bool_, steps, zero, options=node.op.options)
    if number == 1:
        return where(inside, gradient, nothing)
    return call("multiply", float32, call("negative", float32, gradient), where(inside, steps, nothing))


@element(flat)
def _covers(xp: Namespace, steps: Value, zero: Value, storage: Format) -> Value:
    return storage.covers(xp, steps, zero)


@element(_straight_through)
def _pass_through(xp: Namespace, value: Value, x: Value, scale: Value, zero: Value, storage: Format) -> Value:
    """With rounding taken as the identity, the slope is 1 in `x`, and the rounding error in `scale`."""
    if not xp.differentiated:
        return value
    steps, nothing = xp.detach(xp.divide(x, scale)), xp.constant(0, float32)
    inside = storage.covers(xp, steps, zero)
    source = xp.where(inside, x, nothing) - xp.where(inside, steps, nothing) * scale
    return value - (xp.detach(source) - source)
