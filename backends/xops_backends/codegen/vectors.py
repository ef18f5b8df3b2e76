"""The namespace that element logic sees on the kernel route: each function writes LLVM IR."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, float16, float32, int64, uint8, uint64
from xops_backends.codegen import maths
from xops_backends.codegen.builder import (
    Builder,
    Operand,
    Scalar,
    Variable,
    Vec,
    concatenated,
    fenced,
    from_table,
    mangled,
    scalar_type,
    vector_type,
)
from xops_backends.codegen.maths import division

# By the lanes of a register, the instruction that picks any of them for each.
_PERMUTES = {8: "llvm.x86.avx2.permps", 16: "llvm.x86.avx512.permvar.sf.512"}


class Vectors:
    differentiated = False

    add, subtract, multiply, divide = operator.add, operator.sub, operator.mul, operator.truediv
    negative = operator.neg
    equal, not_equal, less, less_equal = operator.eq, operator.ne, operator.lt, operator.le
    greater, greater_equal = operator.gt, operator.ge
    bitwise_and = logical_and = operator.and_
    bitwise_or = logical_or = operator.or_
    bitwise_xor = logical_xor = operator.xor
    bitwise_invert = logical_not = operator.invert

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.constant = builder.constant

    def __getattr__(self, name: str) -> Callable[..., Vec]:
        return functools.partial(maths.evaluate, self, name)

    def converts(self, dtype: DType) -> bool:
        return dtype is float16 and self.builder.machine.converts_float16

    def flushes(self, dtype: DType) -> bool:
        return False

    def rounded(self, x: Vec) -> Vec:
        """LLVM merges no floats. But a shift that it merges hides a 16-bit product's upper half."""
        return x if x.is_float or x.lanes % 4 or self.builder.machine.is_gpu else fenced(x)

    def bitcast(self, x: Vec, dtype: DType) -> Vec:
        return self._cast("bitcast", x, dtype)

    def astype(self, x: Vec, dtype: DType) -> Vec:
        b, source = self.builder, x.dtype
        if source is dtype:
            return x
        if x.as_int32 is not None and dtype.bits >= 32:
            return self.astype(x.as_int32, dtype)
        if float16 in (source, dtype):
            halves = vector_type("half", x.lanes)
            if source is float16:
                ref = b.emit(f"bitcast {x} to {halves}")
                return b.value(f"fpext {halves} {ref} to {vector_type('float', x.lanes)}", float32, x.lanes)
            ref = b.emit(f"fptrunc {x} to {halves}")
            return b.value(f"bitcast {halves} {ref} to {vector_type('i16', x.lanes)}", float16, x.lanes)
        grows = dtype.bits > source.bits or source is bool_
        if source.is_float and dtype.is_float:
            return self._cast("fpext" if grows else "fptrunc", x, dtype)
        if source.is_float or dtype.is_float:
            # Through int32 where that holds the value: it is the one conversion that every CPU has.
            if (source if dtype.is_float else dtype).bits < 32:
                wide = self.astype(x, dtypes.int32)
                if dtype.is_float and x.lanes > 4 and b.machine.is_arm:
                    wide = fenced(
                        wide
                    )  # or LLVM converts from the narrow lanes, which takes more instructions
                return self.astype(wide, dtype)
            if dtype.is_float:
                return self._cast("sitofp" if source.kind == "i" else "uitofp", x, dtype)
            return self._cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
        result = self._cast(("sext" if source.kind == "i" else "zext") if grows else "trunc", x, dtype)
        result.as_int32 = x if source is dtypes.int32 and dtype is int64 else None
        return result

    def as_integer(self, x: Vec, dtype: DType) -> Vec:
        b = self.builder
        if b.machine.is_arm:  # its conversion gives 0 for NaN, and takes lanes of one width
            whole = dtypes.integer(dtype.kind if dtype.bits >= 32 else "i", max(dtype.bits, x.dtype.bits))
            kinds = ".".join([mangled(scalar_type(each), x.lanes) for each in (whole, x.dtype)])
            name = f"llvm.fpto{'s' if whole.kind == 'i' else 'u'}i.sat.{kinds}"
            ref = b.call(name, vector_type(scalar_type(whole), x.lanes), x)
            return self.astype(Vec(b, ref, whole, x.lanes), dtype)
        wide = self.astype(x, dtype if dtype.bits >= 32 else dtypes.int32)
        if dtype.bits >= 32 or not b.machine.is_x86:
            return self.astype(self.where(self.isnan(x), 0, wide), dtype)
        # x86 gives -2**31 for NaN, whose low bits are 0. Without `freeze` LLVM could assume there is no NaN.
        return self.astype(b.value(f"freeze {wide}", wide.dtype, x.lanes), dtype)

    def _cast(self, instruction: str, x: Vec, dtype: DType) -> Vec:
        kind = vector_type(scalar_type(dtype), x.lanes)
        ref = x.ref if kind == x.type else self.builder.emit(f"{instruction} {x} to {kind}")
        return Vec(self.builder, ref, dtype, x.lanes)

    def bitwise_left_shift(self, x: Vec, count: Vec) -> Vec:
        return self._shift(operator.lshift, x, count)

    def bitwise_right_shift(self, x: Vec, count: Vec) -> Vec:
        return self._shift(operator.rshift, x, count)

    def _shift(self, shift: Callable[[Vec, Vec], Vec], x: Vec, count: Vec) -> Vec:
        if self.builder.machine.is_gpu and x.dtype.bits == 64:
            # LLVM 22 turns `count < 64 ? x << count : 0` into PTX that reads only 32 bits of the count.
            half = count >> 1
            return shift(shift(x, half), count - half)
        return shift(x, count)

    def where(self, condition: Vec, chosen: Operand, otherwise: Operand) -> Vec:
        a, b = self.builder.matched(chosen, otherwise)
        if condition.lanes > a.lanes:
            a, b = a.splat(condition.lanes), b.splat(condition.lanes)
        return self.builder.value(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def where_rare(self, condition: Vec, compute: Callable[[], Vec], otherwise: Vec) -> Vec:
        result = Variable(otherwise.splat(max(condition.lanes, otherwise.lanes)))
        with self.builder.when(condition.any()):
            result.set(self.where(condition, compute(), otherwise))
        return result.get()

    def look_up(self, table: tuple[float, ...], index: Vec) -> Vec:
        b, lanes = self.builder, self.builder.machine.vector_bytes // 4
        if len(table) == 1:
            return self.constant(table[0], float32)
        if index.lanes > 1 and len(table) > 2 and b.machine.is_arm:
            registers = b.constants(table, float32).split(16)
            numbers = (index & len(table) - 1) * 0x04040404 + 0x03020100  # of each entry's four bytes
            found = [from_table(registers, part.recast(uint8)).recast(float32) for part in numbers.split(16)]
            return concatenated(found)._shuffled(range(index.lanes))
        if index.lanes == 1 or len(table) > lanes or lanes not in _PERMUTES:
            half = len(table) // 2
            low, high = self.look_up(table[:half], index), self.look_up(table[half:], index)
            return self.where(index & half == 0, low, high)
        entries = b.constants(table * (lanes // len(table)), float32)
        parts = [b.call(_PERMUTES[lanes], entries.type, entries, part) for part in index.split(4 * lanes)]
        return concatenated([Vec(b, part, float32, lanes) for part in parts])._shuffled(range(index.lanes))

    def below(self, x: Vec, limit: Scalar) -> Vec:
        return self.bitcast(x, uint64) < self.bitcast(self.constant(limit, int64), uint64)

    def maximum(self, a: Operand, b: Operand) -> Vec:
        return self._extreme("max", operator.gt, a, b)

    def minimum(self, a: Operand, b: Operand) -> Vec:
        return self._extreme("min", operator.lt, a, b)

    def _extreme(self, name: str, beats: Callable[[Vec, Vec], Vec], *operands: Operand) -> Vec:
        a, b = self.builder.matched(*operands)
        if not a.is_float:
            return self.builder.intrinsic(("s" if a.dtype.kind == "i" else "u") + name, a, b)
        if not self.builder.machine.is_x86:
            return self.builder.intrinsic(f"{name}imum", a, b)
        # x86's own instruction gives b if either is NaN, which leaves only a to check.
        if self.builder.machine.vector_bytes == 64 and a.lanes * a.dtype.itemsize % 64 == 0:
            return concatenated([self._masked_extreme(name, *pair) for pair in zip(a.split(64), b.split(64))])
        # The fence stops LLVM from merging the two choices into one that has no instruction.
        plain = self.builder.intrinsic("arithmetic.fence", self.where(beats(a, b), a, b))
        return self.where(self.isnan(a), a, plain)

    def _masked_extreme(self, name: str, a: Vec, b: Vec) -> Vec:
        """Two AVX-512 instructions. Given a plain comparison, LLVM inverts it and needs three."""
        call, kind = self.builder.call, f"p{'s' if a.dtype is float32 else 'd'}.512"
        every = self.constant(True, bool_).splat(a.lanes)
        ordered = call(f"llvm.x86.avx512.mask.cmp.{kind}", every.type, a, a, "i32 7", every, "i32 4")
        plain = call(f"llvm.x86.avx512.{name}.{kind}", a.type, a, b, "i32 4")
        return self.builder.value(f"select {every.type} {ordered}, {a.type} {plain}, {a}", a.dtype, a.lanes)

    def clip(self, x: Vec, low: Operand, high: Operand) -> Vec:
        if not x.is_float or self.builder.machine.is_arm:
            return self.minimum(self.maximum(x, low), high)
        low, high = self.constant(low, x.dtype), self.constant(high, x.dtype)
        x = self.where(low > x, low, x)
        return self.where(high < x, high, x)

    def divide_for_rounding(self, x: Vec, scale: Vec, low: Vec, high: Vec) -> Vec:
        b = self.builder

        def divided() -> Vec:
            return self.clip(x / scale, low, high)

        if x.lanes == 1 or scale.lanes > 1 or not b.machine.fuses_multiply_add:
            return divided()
        # One correction by the exact remainder gives the bits of the division (Brisebarre, Muller
        # and Raina, 2004) more quickly, if nothing overflows or vanishes.
        inside, reciprocal = self.clip(x, low * scale, high * scale), 1 / scale
        estimate = inside * reciprocal
        steps = b.intrinsic("fma", b.intrinsic("fma", estimate, -scale, inside), reciprocal, estimate)
        return self.where_rare((scale < 2.0**-60) | (scale > 2.0**60), divided, steps)

    def abs(self, x: Vec) -> Vec:
        return (
            self.builder.intrinsic("fabs", x)
            if x.is_float
            else self.builder.intrinsic("abs", x, flags=["i1 false"])
        )

    def floor_divide(self, a: Vec, b: Operand) -> Vec:
        return division.quotient(self, a, self.constant(b, a.dtype))

    def remainder(self, a: Vec, b: Vec) -> Vec:
        return maths.evaluate(self, "fmod", a, b) if a.is_float else a - self.floor_divide(a, b) * b

    def copysign(self, a: Vec, b: Vec) -> Vec:
        return self.builder.intrinsic("copysign", a, b)

    def sqrt(self, x: Vec) -> Vec:
        return self.builder.intrinsic("sqrt", x)

    def isnan(self, x: Vec) -> Vec:
        return x != x

    def isinf(self, x: Vec) -> Vec:
        return self.abs(x) == float("inf")

    def isfinite(self, x: Vec) -> Vec:
        return self.abs(x) < float("inf")

    def signbit(self, x: Vec) -> Vec:
        return self.bitcast(x, dtypes.integer("i", x.dtype.bits)) < 0

    def round(self, x: Vec) -> Vec:
        return self._whole("rint", x)

    def floor(self, x: Vec) -> Vec:
        return self._whole("floor", x)

    def ceil(self, x: Vec) -> Vec:
        return self._whole("ceil", x)

    def trunc(self, x: Vec) -> Vec:
        return self._whole("trunc", x)

    def _whole(self, how: str, x: Vec) -> Vec:
        if self.builder.machine.rounds_floats:
            # Without the fence, LLVM rounds a widened float16 as it was, one lane at a time.
            is_x86 = self.builder.machine.is_x86
            return self.builder.intrinsic(how, self.builder.intrinsic("arithmetic.fence", x) if is_x86 else x)
        # From this size on every float is whole, so adding it rounds to nearest even.
        size, whole_from = self.abs(x), 2.0 ** (23 if x.dtype is float32 else 52)
        rounded = self.where(size < whole_from, size + whole_from - whole_from, size)
        if how != "rint":
            down = self.where(rounded > size, rounded - 1, rounded)
            up = self.where(rounded < size, rounded + 1, rounded)
            rounded = down if how == "trunc" else self.where(x < 0 if how == "floor" else x > 0, up, down)
        return self.copysign(rounded, x)
