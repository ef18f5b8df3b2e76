"""When two options are the same: 2 is not 2.0, nor 0.0 -0.0, but a subclass of int is its value."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import struct
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xops._ir import symbols
from xops._runtime.adapters import library_of

_OWN_KEYS = frozenset([type(None), int, str, types.EllipsisType, types.FunctionType])
_NUMBERS = (bool, int, float, complex)


def key_of(option: object) -> object:
    """Equal for options that every op reads alike, and for no others."""
    if key := _KEYS.get(type(option)):
        return key(option)
    return option if type(option) in _OWN_KEYS or _is_ours(option) else _key_of_other(option)


def key_of_all(kind: type, options: Iterable[object]) -> tuple[object, ...]:
    key: list[object] = [kind]
    for option in options:  # `key_of`, without a call for the usual ones
        own = type(option)
        key.append(option if own in _OWN_KEYS else _KEYS.get(own, key_of)(option))
    return tuple(key)


def _key_of_other(option: object) -> object:
    value = snapshot(option)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return type(value), value.dtype, value.shape, value.tobytes()
    # What has no snapshot is no valid option. It matches nothing, and planning names the fault.
    return object() if value is option or isinstance(value, np.ndarray) else key_of(value)


_KEYS: dict[type, Callable[[Any], object]] = {
    bool: {False: (bool, False), True: (bool, True)}.__getitem__,
    float: struct.Struct("d").pack,
    complex: lambda x: (complex, repr(x)),
    range: lambda x: (range, x.start, x.stop, x.step),
    slice: lambda x: key_of_all(slice, (x.start, x.stop, x.step)),
    tuple: functools.partial(key_of_all, tuple),
    list: functools.partial(key_of_all, list),
    np.ndarray: lambda x: object() if x.dtype.hasobject else (np.ndarray, x.dtype, x.shape, x.tobytes()),
}


def snapshot(option: object) -> object:
    """What the ops read of `option`, in a form that the caller cannot change later."""
    if type(option) in _OWN_KEYS or type(option) in symbols.TYPES or _is_ours(option):
        return option
    if isinstance(option, np.generic):
        return option.item() if option.dtype.kind in "biuf" else option
    if isinstance(option, np.ndarray):
        return option.copy()
    if isinstance(option, str):
        return str.__str__(option)  # `str` would give an Enum's name
    if isinstance(option, tuple | list):
        return (tuple if isinstance(option, tuple) else list)(map(snapshot, option))
    if isinstance(option, slice):
        return slice(*map(snapshot, (option.start, option.stop, option.step)))
    if isinstance(option, int):
        return option if type(option) is bool else int(option)
    if isinstance(option, float | complex):
        return float(option) if isinstance(option, float) else complex(option)
    with contextlib.suppress(TypeError):
        library = library_of(option)
        return _Index(library.fixed_integer(option) if library else operator.index(option))  # type: ignore[arg-type]
    return option


def holds_symbol(option: Any) -> bool:
    kind = type(option)
    if kind is slice:
        return holds_symbol((option.start, option.stop, option.step))
    return any(map(holds_symbol, option)) if isinstance(option, tuple | list) else kind in symbols.TYPES


def equality_suffices(option: object) -> bool:
    """Whether any equal value of its very type is the same option."""
    kind = type(option)
    return kind in _OWN_KEYS or kind is bool or (kind is float and option != 0) or _is_ours(option)


def is_immutable(option: object) -> bool:
    if type(option) is tuple:
        return all(map(is_immutable, option))
    return type(option) in _NUMBERS or isinstance(option, np.number) or equality_suffices(option)


def _is_ours(option: object) -> bool:
    """Dtypes and other records, which are immutable and hold checked values."""
    return type(option).__module__.startswith("xops.") and not hasattr(type(option), "shape")


@dataclasses.dataclass(frozen=True)
class _Index:
    """The integer that an array or another object stood for."""

    value: int

    def __index__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"<index {self.value}>"
