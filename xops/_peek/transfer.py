"""Moves labels, tables and cells between the host and an array library.

An array is *beside* another if it is of the same library and on the same device.
"""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from xops._peek.arrays import Indexable, Place
from xops._runtime.operands import library_for
from xops._runtime.typing import HasDType


@overload
def beside(x: Indexable, like: HasDType) -> Indexable: ...
@overload
def beside(x: Place, like: HasDType) -> Place: ...
def beside(x: Place, like: HasDType) -> Place:
    """`x` in the library and on the device of `like`, if it is a NumPy array."""
    if type(x) is not np.ndarray or type(like) is np.ndarray:
        return x
    library = library_for(like)
    x = library.from_host(x, like)
    return library.elements([like]).asarray(x) if type(x) is np.ndarray else x  # Dask leaves it as it is


def handed_over(x: Any, like: HasDType) -> Indexable:
    """`beside` for an array that nothing else will write to, so that it may share its memory."""
    if type(x) is not np.ndarray or type(like) is np.ndarray:
        return x
    shared = library_for(like).share_host(x, like)
    return beside(x, like) if shared is None else shared


def to_host(x: HasDType) -> NDArray[Any]:
    library = library_for(x)
    return library.to_host(library.admit(x))
