"""A function gives one array, or a tuple or list of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def flat(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def like(result: object, arrays: list[Any]) -> Any:
    """`arrays`, in the form of `result`."""
    if not isinstance(result, tuple | list):
        return arrays[0]
    return getattr(result, "_make", type(result))(arrays)
