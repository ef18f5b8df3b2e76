"""Types for the public signatures."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar


class HasDType(Protocol):
    """Any library's array."""

    @property
    def dtype(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


Array = TypeVar("Array", bound=HasDType)
DTypeLike = Any
