"""The array libraries. An adapter is imported only once an array of its library has been seen."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from xops._core.symbolic import Symbolic
from xops_backends import forks
from xops_backends.libraries.base import Library
from xops_backends.libraries.numpy import NumPy

__all__ = ["LIBRARY_BY_TYPE", "Library", "library_of"]

# The module and class of each library's arrays, and the module here that holds its `LIBRARY`.
_ADAPTERS = (
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax"),
    ("dask.array", "Array", "dask"),
)

# The types that need no `admit`, for one look-up on the hot path.
LIBRARY_BY_TYPE: dict[type, Library] = {np.ndarray: NumPy()}

_foreign: dict[str, Library] = {}


def library_of(x: Any) -> Library | None:
    """The library that `x` belongs to, or None if it is no array."""
    library = LIBRARY_BY_TYPE.get(type(x))
    if library is not None or isinstance(x, np.generic | int | float | list | Symbolic | None):
        return library
    if isinstance(x, np.ndarray):
        return LIBRARY_BY_TYPE[np.ndarray]
    for module, array_class, adapter in _ADAPTERS:
        if isinstance(x, getattr(sys.modules.get(module), array_class, ())):
            with forks.lock:
                library = importlib.import_module(f"{__name__}.{adapter}").LIBRARY
            break
    else:
        if not hasattr(type(x), "__array_namespace__"):
            return None
        name = x.__array_namespace__().__name__
        library = _foreign.setdefault(name, Library(name))
    LIBRARY_BY_TYPE[type(x)] = library
    return library
