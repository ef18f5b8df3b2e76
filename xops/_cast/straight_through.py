"""The gradient of quantized values: that of the values they were made from, where those were in range.

Codes are integers, which no library differentiates. So while gradients are recorded, a QArray also
carries float values whose gradient it takes: its real values, or the *origin* that it was made from.
"""

from __future__ import annotations

from typing import Any

from xops._cast.definitions import TakesQArray
from xops._cast.quantized import Form, Numbers, Quantized
from xops._ir import graph, slopes
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32
from xops._ir.element import element, flat
from xops._ir.formats import Format
from xops._ir.functions import by_formulas, call, detached, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.definitions import Op, Results
from xops._runtime.symbolic import Symbolic


def is_differentiated(x: object) -> bool:
    library = LIBRARY_BY_TYPE.get(type(x))
    if library is None and x is not None and type(x) is not float:
        if isinstance(x, Symbolic):
            return any(is_differentiated(y) for y in x.sources() if type(y) in LIBRARY_BY_TYPE)
        library = library_of(x)  # the first array of its type
    return library is not None and library.is_differentiated(x)


class WithGradient(Op):
    """`op` on the real values of a QArray. The source of their gradient follows its data and numbers.

    If it `clips`, a value that saturated has none, and the scale has one.
    """

    op: TakesQArray
    form: Form
    spare: int
    clips: bool

    sizes = ("spare",)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    def define(self, data: Node, *rest: Any) -> Results:
        count, working = len(self.form.numbers), self.op.working_dtype
        codes, _, scales, _ = Quantized.opened(data, Numbers(self.form, rest[:count]), self.spare)
        codes, source, others = detached(codes), convert(rest[count], float32), rest[count + 1 :]
        if self.clips:
            args = (
                scales.decode(codes),
                convert(scales.less_offset(source), float32),
                scales.scale,
                scales.zero,
            )
            source = graph.apply(_pass_through, float32, *args, options=(scales.format,))
        if not self.clips or working is not float32:
            value = detached(scales.decode(codes, working))
            source = graph.apply(_borrow, working, value, convert(source, working), options=(working,))
        return self.op.define(source, *others)


@element(by_formulas(slopes.zero, lambda g, y, value, source: g.where(source.test("isfinite"))))
def _borrow(xp: Namespace, value: Value, source: Value, dtype: DType) -> Value:
    """`value`, with the gradient of `source`."""
    if not xp.differentiated:
        return value
    source = xp.where(xp.isfinite(source), source, xp.constant(0, dtype))
    return xp.detach(value) - (xp.detach(source) - source)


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
