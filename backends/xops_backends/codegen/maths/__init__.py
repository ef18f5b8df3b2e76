"""Transcendental functions on vectors, within 4 ULP, for every device.

They are polynomials, divisions and bit operations, because LLVM's own exp, log, sin and frem become
a call for each lane on a CPU, and fail or lose accuracy on a GPU. Where a step needs more bits, float32
works in float64, and float64 in sums of two floats.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xops._ir.element import Cost
from xops._ir.program import Program
from xops_backends.codegen.builder import Vec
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


def calls_in(program: Program) -> int:
    """How many steps of `program` are one of these functions."""
    applied = (step.detail for step in program.instructions if step.kind == "Apply" and step.dtype.is_float)
    return sum(apply.function.cost is Cost.POLYNOMIAL for apply in applied)


def evaluate(xp: Vectors, name: str, *operands: Vec) -> Vec:
    """C's function `name`, or sigmoid, of float32 or float64 operands."""
    return _FUNCTIONS[name](xp, *operands)
