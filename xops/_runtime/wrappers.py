"""Tells the arrays that the ops take from the *wrappers* that `xops._inputs` first takes apart.

A public function looks the types of its operands up in two sets, and on a miss returns `unwrapped`.
"""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from xops import _forks
from xops._runtime.adapters import library_of
from xops._runtime.symbolic import Symbolic

# Types that reach an op as they are, to be computed on or refused. `wrapper_of` adds those that it meets.
ARRAY_TYPES: set[type] = {np.ndarray}
OPERAND_TYPES: set[type] = {np.ndarray}  # those, and literals


class Wrapper(enum.Enum):
    NAMED = "xarray's DataArray"
    MASKED = "NumPy's masked array"
    READABLE = "anything else that NumPy reads, but a literal"


class WrappedSymbolic(Symbolic):
    """What a fused function gets in place of a wrapper. A plain stand-in leaves operations to it."""

    __slots__ = ()
    wrapper: Wrapper


def wrapper_of(x: object) -> Wrapper | None:
    kind = type(x)
    if kind in OPERAND_TYPES:
        return None
    if issubclass(kind, WrappedSymbolic):
        return kind.wrapper
    if issubclass(kind, getattr(sys.modules.get("xarray"), "DataArray", ())):
        return Wrapper.NAMED
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        return Wrapper.MASKED
    if not is_literal(x):
        is_ours = any(str(base.__module__).startswith("xops.") for base in kind.__mro__)
        if not (is_ours or issubclass(kind, np.generic) or library_of(x)) and _is_readable(x):
            return Wrapper.READABLE
        ARRAY_TYPES.add(kind)
    OPERAND_TYPES.add(kind)
    return None


def is_literal(x: object) -> bool:
    """It counts as a NumPy array only where the call has no other."""
    return issubclass(type(x), list | tuple | range | bytes)


def holds_numbers(x: object) -> bool:
    """Whether it is a list, or a list of lists, that starts with a number."""
    if type(x) is not list or not x:
        return False
    return isinstance(x[0], int | float | np.number) or holds_numbers(x[0])


def _is_readable(x: Any) -> bool:
    if hasattr(type(x), "__array__") or hasattr(type(x), "__array_interface__"):
        return True
    try:
        memoryview(x).release()
    except TypeError:
        return False
    return True


def unwrapped(function: Callable[..., object], arguments: dict[str, Any]) -> Any:
    """``function(**arguments)``, on the arrays within any wrappers, and with a result that suits them."""
    return loaded("calls").call(function, arguments)


def _called_again(function: Callable[..., object], arguments: dict[str, Any]) -> object:
    return function(arguments.pop(next(iter(arguments))), **arguments)


# ``torch.compile(xops.pool)`` traces the function's own code. Calling it again leads to its stand-in.
vars(unwrapped)["_torchdynamo_inline"] = _called_again


@functools.cache
def loaded(name: str) -> ModuleType:
    """A module of `xops._inputs`, which would slow ``import xops``."""
    return _forks.imported(f"xops._inputs.{name}")
