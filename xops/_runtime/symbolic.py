"""What the ops know of the stand-ins that a fused function runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xops._runtime.definitions import Definition
    from xops._runtime.typing import HasDType


class Symbolic:
    """A stand-in for an array, which records calls instead of running them."""

    __slots__ = ()

    def record(self, definition: Definition, operands: Sequence[object]) -> object:
        raise NotImplementedError

    def beside(self) -> HasDType:
        """A real array of the library and device that the call will run on."""
        raise NotImplementedError

    def blank(self, shape: tuple[int, ...]) -> HasDType | None:
        """`blanks.blank`, as a stand-in of the same function."""
        return None

    def sources(self) -> Sequence[object]:
        """The real arrays and numbers that this may be computed from."""
        raise NotImplementedError

    def concrete(self, argument: str) -> HasDType:
        """The real array that this stands for, or a `TypeError` if it is yet to be computed."""
        raise NotImplementedError
