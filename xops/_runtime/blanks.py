"""Sizes as the shape of an operand. As an option each would need a plan, but one plan serves all shapes."""

from __future__ import annotations

import math

import array_api_compat
import numpy as np

from xops._ir.dtypes import bool_
from xops._ir.graph import Shape
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import BoundedCache
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import HasDType

_MOST_ELEMENTS, _MOST_AXES = 1 << 40, 32
_elements: BoundedCache[object, HasDType] = BoundedCache(16)  # by library


def blank(shape: Shape, like: object) -> HasDType | None:
    """An array beside `like` that takes no memory, and that nothing reads. None where it would not help."""
    if isinstance(like, Symbolic):
        return like.blank(shape)
    library = LIBRARY_BY_TYPE.get(type(like))
    if not library or not library.inspect(like)[2] or not library.is_concrete(like):
        return None
    if min(shape) <= 0 or math.prod(shape) >= _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        return None
    if str(library.device(like)) != "cpu":  # a GPU would wait for a copy from the host
        xp = library.elements([like])
        return xp.result(xp.broadcast_to(xp.zeros((), bool_), shape), copy=False)
    if (element := _elements.get(library)) is None:  # made this way, it serves under any mode of the library
        element = _elements.put(library, library.from_host(np.zeros((), bool), like))
    return array_api_compat.array_namespace(element).broadcast_to(element, shape)
