"""Types for arrays, in the public signatures and in the adapters."""

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar


class HasDType(Protocol):
    """Any library's array."""

    @property
    def dtype(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


class Computable(HasDType, Protocol):
    """An array, with the operators that the runtime uses. Unlike a `Value`'s, they keep its type."""

    def __neg__(self) -> Self: ...
    def __add__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self, /) -> Self: ...
    def __truediv__(self, other: Self | float, /) -> Self: ...
    def __and__(self, other: Self | int, /) -> Self: ...
    def __lt__(self, other: Self | float, /) -> Self: ...
    def __gt__(self, other: float, /) -> Self: ...
    def __ge__(self, other: float, /) -> Self: ...
    def __getitem__(self, position: tuple[int, ...], /) -> Self: ...
    def __setitem__(self, key: EllipsisType, values: Self, /) -> None: ...


if TYPE_CHECKING:
    import typing_extensions

    # The default is the result of an op on a QArray, which the scales decide.
    Array = typing_extensions.TypeVar("Array", bound=HasDType, default=Any)
    # The arrays of one library. The default is for a library that is found at run time.
    Native = typing_extensions.TypeVar("Native", bound=Computable, default=Any)
else:
    Array = TypeVar("Array", bound=HasDType)
    Native = TypeVar("Native", bound=Computable)
DTypeLike = Any
