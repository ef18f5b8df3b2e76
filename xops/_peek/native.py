"""The CPU's kernels for the index. They loop over bytes and slots, which a graph cannot express."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from xops import _forks
from xops._ir.element import Unsupported
from xops._runtime.control import current_route
from xops._runtime.operands import library_for

if TYPE_CHECKING:
    from xops._peek.arrays import Indexable
    from xops._peek.tables import CuckooTable, Integers, Positions
    from xops._peek.text_tables import TextTable
    from xops._peek.texts import Strings, Texts

# The blocks of some strings, and a default for the rest. None if the call has to go the general way.
Reader = Callable[[Sequence["Strings"], complex], "Indexable | None"]


class Kernels(Protocol):
    def fill(self, table: CuckooTable, keys: Integers) -> bool:
        """Enter `keys` in an empty table, and set its `owners`. Gives whether they all fit."""

    def keys_of(self, texts: Texts, seed: int) -> NDArray[np.int64]: ...

    def finder(self, table: TextTable) -> Callable[[Strings], Positions | None]:
        """What finds strings in `table`. It gives None for a list that holds anything but UTF-8 and None."""

    def reader(self, layers: Sequence[tuple[TextTable, Indexable]]) -> Reader | None:
        """For cells with a block for each string of their table, if it can read them. Later layers win."""


def kernels() -> Kernels | None:
    """None on the portable route."""
    route = current_route.get()
    return None if getattr(route, "route", route) == "portable" else _loaded()


@functools.cache
def _loaded() -> Kernels | None:
    host = np.zeros(0)
    try:
        library_for(host).kernels_for([host], forced=False)
    except Unsupported:
        return None
    return _forks.imported("xops_backends.cpu.labels.calls")
