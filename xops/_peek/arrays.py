"""What a look-up asks of the arrays of any library."""

from __future__ import annotations

from typing import Any, Protocol

from xops._runtime.typing import HasDType


class Indexable(HasDType, Protocol):
    """Cells, codes or indexes, on the host or on a device."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Indexable: ...


# A code, block or index: one, or an array of them for a batch.
Place = int | Indexable
