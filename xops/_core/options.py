"""The key under which a call's options find their plan: equal options get one key, and no others do."""

from __future__ import annotations

import contextlib
import operator
import struct
from collections.abc import Hashable
from pickle import dumps
from typing import Any

import numpy as np

from xops_backends.cache import BoundedCache
from xops_backends.libraries import library_of

_key_by_value: BoundedCache[Hashable, object] = BoundedCache(2048)
# A short cut, since pickling is quicker than reading options in Python. Equal options may have several
# pickles, or none. Only those that spell out their values are entered.
_key_by_pickle: BoundedCache[bytes, object] = BoundedCache(2048)


def options_key(options: tuple[Any, ...]) -> Hashable:
    """A key that tells 2 from 2.0 and 0.0 from -0.0, and takes lists, as a tuple would not."""
    pickled = None
    try:
        return options and _key_by_pickle[pickled := dumps(options)]
    except Exception:  # new options, or an instance of a local class
        pass
    kinds: set[type] = set()
    try:
        value = _value_of(options, kinds)
    except Exception:  # no valid option is unreadable, so planning will name the fault
        return object()
    key = _key_by_value.get(value) or _key_by_value.put(value, object())
    if pickled and all(map(_pickles_its_value, kinds)):
        _key_by_pickle.put(pickled, key)
    return key


def _value_of(option: Any, kinds: set[type]) -> Any:
    """What the ops read of `option`, whatever subclass holds it. The types met are added to `kinds`."""
    kinds.add(type(option))
    if isinstance(option, np.generic) and option.dtype.kind in "biuf":
        option = option.item()
    if option is None:
        return None
    if isinstance(option, int):
        return type(option) is bool, operator.index(option)
    if isinstance(option, str):
        return str.__str__(option), str(option)  # an Enum prints as its name
    if isinstance(option, float):
        return struct.pack("d", option)
    if isinstance(option, tuple | list):
        return tuple if isinstance(option, tuple) else list, *[_value_of(item, kinds) for item in option]
    if isinstance(option, slice):
        return slice, _value_of((option.start, option.stop, option.step), kinds)
    if hasattr(type(option), "__index__") and not isinstance(option, np.ndarray):
        with contextlib.suppress(TypeError):
            library = library_of(option)
            return operator.index, library.fixed_integer(option) if library else operator.index(option)
    return type(option), dumps(option)


def _pickles_its_value(kind: type) -> bool:
    """Other classes may not: an Enum pickles as a name, which a class that is defined again reuses."""
    package = kind.__module__.partition(".")[0]
    is_record = issubclass(kind, tuple) and (package == "torch" or "_fields" in vars(kind))
    return is_record or package in ("builtins", "numpy", "xops")
