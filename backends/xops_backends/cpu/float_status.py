"""The processor's own record of whether any float has overflowed or underflowed.

It tells a sum that left its range from one that met a NaN or an infinity, at no cost in a loop.
"""

from __future__ import annotations

from xops._ir.dtypes import bool_, int32, int64
from xops_backends.codegen.builder import Builder, Vec

# The bits for an overflow and an underflow, in x86's MXCSR and in Arm's FPSR.
_X86_OVERFLOW, _X86_UNDERFLOW = 1 << 3, 1 << 4
_ARM_OVERFLOW, _ARM_UNDERFLOW = 1 << 2, 1 << 3


def clear(b: Builder) -> None:
    if b.machine.is_x86:
        (status, slot), both = _x86_status(b), _X86_OVERFLOW | _X86_UNDERFLOW
        with b.when(status & both != 0):  # writing it is slow
            b.do(f"store {status & ~both}, ptr {slot}")
            b.call("llvm.x86.sse.ldmxcsr", "void", f"ptr {slot}")
    elif b.machine.is_arm:
        b.call("llvm.aarch64.set.fpsr", "void", _arm_status(b) & ~(_ARM_OVERFLOW | _ARM_UNDERFLOW))


def read(b: Builder) -> tuple[Vec, Vec]:
    """Whether a float has overflowed, and underflowed, in this thread since `clear`. If in doubt, it has."""
    if b.machine.is_x86:
        status, _ = _x86_status(b)
        return status & _X86_OVERFLOW != 0, status & _X86_UNDERFLOW != 0
    if b.machine.is_arm:
        status = _arm_status(b)
        return status & _ARM_OVERFLOW != 0, status & _ARM_UNDERFLOW != 0
    return b.constant(True, bool_), b.constant(True, bool_)


def _x86_status(b: Builder) -> tuple[Vec, str]:
    slot = b.stack_slot("i32")
    b.call("llvm.x86.sse.stmxcsr", "void", f"ptr {slot}")
    return b.value(f"load i32, ptr {slot}", int32), slot


def _arm_status(b: Builder) -> Vec:
    return Vec(b, b.call("llvm.aarch64.get.fpsr", "i64"), int64)
