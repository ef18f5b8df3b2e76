"""Transcendental functions on vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xops._core.dtypes import float32
from xops._core.program import Unsupported
from xops_backends.codegen.builder import Vec, concatenated, scalar_type

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors


def evaluate(xp: Vectors, name: str, *operands: Vec) -> Vec:
    """The array API's function `name`, from the platform's maths library, lane by lane."""
    b = xp.builder
    if b.machine.is_gpu or name == "logaddexp":
        raise Unsupported(f"there is no kernel for {name} of {operands[0].dtype}")
    like, *_ = values = b.matched(*operands)
    function, kind = name + "f" * (like.dtype is float32), scalar_type(like.dtype)
    lanes = [[x.shuffle([lane]) for x in values] for lane in range(like.lanes)]
    return concatenated([Vec(b, b.call(function, kind, *args), like.dtype) for args in lanes])
