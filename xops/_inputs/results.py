"""A function gives one array, or a tuple or list of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def arrays_in(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def in_form_of(result: object, arrays: list[Any]) -> Any:
    """`arrays` as one array, a list, or a tuple or named tuple, whichever `result` is."""
    if not isinstance(result, tuple | list):
        return arrays[0]
    return getattr(result, "_make", type(result))(arrays)
