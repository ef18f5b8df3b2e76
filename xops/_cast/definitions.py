"""How an op is defined on a QArray, and the definitions of `cast`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

from xops._cast.quantized import Form, Numbers, Quantized
from xops._ir import formats
from xops._ir.conversions import checked_rules, convert, default_overflow, with_nan_as
from xops._ir.dtypes import DType, float32
from xops._ir.functions import detached
from xops._ir.graph import Node, Shape
from xops._runtime.definitions import Op, Results


class QuantizedResult(NamedTuple):
    form: Form
    shape: Shape


class TakesQArray(Op):
    """An op whose first operand may be a QArray. By default `define` then gets its real values.

    One that can work on the codes says so in `keeps_codes`, and gives the three rules below it.
    """

    # The rules take the QArray as a `Quantized` or as its form and shape, and then the other operands.
    quantized_result: ClassVar[Callable[..., QuantizedResult | None]]  # None if no QType can describe it
    define_data: ClassVar[Callable[..., Results]]  # the result's data, followed by any other results
    # Those of the result's numbers that vary in the QArray, if the op moves them.
    define_numbers: ClassVar[Callable[..., tuple[Node, ...]] | None] = None

    passes_gradient: ClassVar[bool] = True  # whether its result gets that of the real values

    @property
    def keeps_codes(self) -> bool:
        return False

    @property
    def working_dtype(self) -> DType:
        """That of the real values."""
        return float32


class OnQArray(Op):
    """A `part` of the op on a QArray, whose data and `Form.numbers` are the first operands."""

    op: TakesQArray
    form: Form
    spare: int  # how many more codes the data's last axis has room for
    part: Literal["real", "data"] | Form  # a form asks for the numbers of a result that has it

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    def define(self, data: Node, *rest: Any) -> Results:
        op, count = self.op, len(self.form.numbers)
        q, others = Quantized.opened(data, Numbers(self.form, rest[:count]), self.spare), rest[count:]
        if self.part == "real":
            return op.define(q.real(op.working_dtype), *others)
        if self.part == "data":
            return op.define_data(q, *others)
        assert op.define_numbers is not None
        return op.define_numbers(q, self.part, *others)


class Cast(TakesQArray):
    name = "cast"
    dtype: DType
    rounding: object
    overflow: object
    nan: object = None

    def define(self, x: Node) -> Node:
        rounding, overflow = checked_rules(x.dtype, self.dtype, self.rounding, self.overflow)
        rules = rounding, overflow or default_overflow(self.dtype)
        return with_nan_as(self.nan, self.dtype, x, lambda x: convert(x, self.dtype, *rules))

    @property
    def working_dtype(self) -> DType:
        return formats.working_dtype(self.dtype)


TO_FLOAT32 = Cast.of(float32, None, None)


class Quantize(TakesQArray):
    """Gives the data of a QArray."""

    name = "cast"
    form: Form
    as_bits: bool
    rounding: object
    overflow: object
    nan: object = None

    passes_gradient = False

    def define(self, x: Node, *numbers: Node) -> Node:
        source = x.dtype if x.dtype.kind == "c" else float32  # integers are quantized as real numbers too
        rules = checked_rules(source, self.form.format.dtype, self.rounding, self.overflow)
        scales = Numbers(self.form, numbers).over(x.shape)
        codes = with_nan_as(self.nan, scales.format.dtype, x, lambda x: scales.encode(x, *rules))
        return scales.format.packed(detached(codes), self.as_bits)

    @property
    def working_dtype(self) -> DType:
        return formats.working_dtype(self.form.format.dtype)
