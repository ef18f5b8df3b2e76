"""The array libraries. An adapter is imported only once an array of its library has been seen."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from xops import _forks
from xops._runtime.library import Library
from xops._runtime.symbolic import Symbolic


class Adapter(NamedTuple):
    module: str  # that defines the class of the library's arrays
    array_class: str
    backend: str  # the module of `xops_backends.libraries` that holds its `LIBRARY`

    def load(self) -> Library:
        return _forks.imported(f"xops_backends.libraries.{self.backend}").LIBRARY


_NUMPY = Adapter("numpy", "ndarray", "numpy")
_OTHERS = (
    Adapter("torch", "Tensor", "torch.library"),
    Adapter("cupy", "ndarray", "cupy"),
    Adapter("jax", "Array", "jax.library"),
    Adapter("dask.array", "Array", "dask.library"),
)

# The types that have been seen and need no `admit`, for one look-up on the hot path.
LIBRARY_BY_TYPE: dict[type, Library] = {}

_foreign: dict[str, Library] = {}


def library_of_plain(x: object) -> Library | None:
    """`library_of`, but None too for an array that needs `admit`."""
    return LIBRARY_BY_TYPE.get(type(x)) or (library_of(x) and LIBRARY_BY_TYPE.get(type(x)))


def library_of(x: Any) -> Library | None:
    """The library that `x` belongs to, or None if it is no array."""
    library = LIBRARY_BY_TYPE.get(type(x))
    if library is not None or isinstance(x, np.generic | int | float | list | Symbolic | None):
        return library
    if isinstance(x, np.ndarray):  # a subclass needs `admit`
        return LIBRARY_BY_TYPE.get(np.ndarray) or LIBRARY_BY_TYPE.setdefault(np.ndarray, _NUMPY.load())
    for adapter in _OTHERS:
        if isinstance(x, getattr(sys.modules.get(adapter.module), adapter.array_class, ())):
            library = adapter.load()
            break
    else:
        if not hasattr(type(x), "__array_namespace__"):
            return None
        name = x.__array_namespace__().__name__
        library = _foreign.setdefault(name, Library(name))
    LIBRARY_BY_TYPE[type(x)] = library
    return library
