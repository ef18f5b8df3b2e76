"""Transcendental functions on vectors, within 4 ULP, for every device.

They are polynomials, divisions and bit operations, because LLVM's own exp, log, sin and frem become
a call for each lane on a CPU, and fail or lose accuracy on a GPU. A few of the float32 functions work
in float64 inside. Nothing is wider than that, so their float64 forms come from the platform's maths
library, on CPUs only.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32
from xops._ir.element import Cost, Unsupported
from xops._ir.program import Program
from xops_backends.codegen.builder import Vec, scalar_type
from xops_backends.codegen.maths import angles, arithmetic, exponentials, logarithms

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

_FUNCTIONS: dict[str, Callable[..., Vec]] = {
    name: getattr(module, name)
    for module, names in (
        (exponentials, "exp expm1 sinh cosh tanh sigmoid erf"),
        (logarithms, "log log2 log10 log1p asinh acosh atanh pow"),
        (angles, "sin cos tan asin acos atan atan2"),
        (arithmetic, "hypot nextafter fmod"),
    )
    for name in names.split()
}
_FLOAT32_ONLY = {"sin", "cos", "tan", "pow", "fmod"}


def calls_in(program: Program) -> int:
    """How many steps of `program` are one of these functions."""
    applied = (step.detail for step in program.instructions if step.kind == "Apply")
    return sum(apply.function.cost is Cost.POLYNOMIAL for apply in applied)


def evaluate(xp: Vectors, name: str, *operands: Vec) -> Vec:
    """C's function `name`, or sigmoid, of float32 or float64 operands."""
    if operands[0].dtype is float32 or name not in _FLOAT32_ONLY:
        return _FUNCTIONS[name](xp, *operands)
    if xp.builder.machine.is_gpu:
        raise Unsupported(f"there is no GPU kernel for {name} of {operands[0].dtype}")
    return _from_platform(xp, name, *operands)


def _from_platform(xp: Vectors, name: str, *operands: Vec) -> Vec:
    b = xp.builder
    b.platform_functions.add(name)
    like, *_ = values = b.matched(*operands)
    kind, slots = scalar_type(like.dtype), [b.stack_slot(like.type) for _ in values]
    for value, slot in zip(values, slots):
        b.do(f"store {value}, ptr {slot}")
    with b.loop(0, like.lanes) as lane:
        places = [b.emit(f"getelementptr {kind}, ptr {slot}, {lane}") for slot in slots]
        args = [b.value(f"load {kind}, ptr {place}", like.dtype) for place in places]
        b.do(f"store {kind} {b.call(name, kind, *args)}, ptr {places[0]}")
    return b.value(f"load {like.type}, ptr {slots[0]}", like.dtype, like.lanes)
