"""Types for the public signatures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar


class HasDType(Protocol):
    """Any library's array."""

    @property
    def dtype(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


if TYPE_CHECKING:
    import typing_extensions

    # The default is the result of an op on a QArray, which the scales decide.
    Array = typing_extensions.TypeVar("Array", bound=HasDType, default=Any)
else:
    Array = TypeVar("Array", bound=HasDType)
DTypeLike = Any
