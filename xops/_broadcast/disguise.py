"""Lets ``isinstance(x, torch.Tensor)`` in a fused function take the branch that it would unfused.

A stand-in answers through its `__class__`, but only to the user's own `isinstance`. torch's C++ asks
the same way, and would then read the stand-in's memory as a tensor's.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType

# Their operators and helpers must see the truth, or they would not leave the work to the stand-in.
_LIBRARIES = frozenset(
    ["xops", "xops_backends", "numpy", "cupy", "jax", "dask", "array_api_compat", "array_api_strict"]
)


def is_isinstance_of_user() -> bool:
    """Whether the caller was itself called by an `isinstance` that stands outside the array libraries."""
    frame = sys._getframe(2)
    if "isinstance" not in frame.f_code.co_names:
        return False
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in _LIBRARIES and frame.f_lasti in _calls_of_isinstance(frame.f_code)


@functools.lru_cache(maxsize=256)
def _calls_of_isinstance(code: CodeType) -> frozenset[int]:
    """The offsets of the call instructions whose source starts with the name `isinstance`."""
    starts, offsets = set(), set()
    for instruction in dis.get_instructions(code):
        place = instruction.positions
        if place is None or place.col_offset is None:
            continue
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval == "isinstance":
            starts.add((place.lineno, place.col_offset))
        elif instruction.opname in ("PRECALL", "CALL") and (place.lineno, place.col_offset) in starts:
            offsets.add(instruction.offset)
    return frozenset(offsets)
