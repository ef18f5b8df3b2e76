"""The array API namespace that ``array_namespace(x)`` gives inside a fused function."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from xops import _forks
from xops._broadcast import refusals
from xops._broadcast.spellings import basics, making
from xops._broadcast.spellings.basics import current
from xops._broadcast.spellings.entries import Entry, Family
from xops._broadcast.spellings.table import TABLE
from xops._broadcast.stand_in import Traced
from xops._ir import dtypes
from xops._ir.functions import BY_ANY_NAME, CLIP
from xops._runtime.dialects import spelled

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None


def _elementwise(name: str, arity: int) -> Callable[..., Traced]:
    spelling = spelled(name, "function")

    def function(*args: object, **options: object) -> Traced:
        if len(args) != arity or options:
            raise refusals.NotTraceable(
                f"{name} with {len(args)} arguments and options {list(options)}", f"give it {arity} arguments"
            )
        return current().apply(spelling, *args)

    function.__name__ = name
    return function


def _moving(entry: Entry) -> Callable[..., Any]:
    """A view of a captured array must be a real one, which sees what the function writes to that array."""

    def function(x: Any, /, *args: object, **options: object) -> Any:
        is_real = basics.is_captured(x) and Traced not in map(type, (*args, *options.values()))
        return (getattr(current().dialect.xp, entry.name, entry) if is_real else entry)(x, *args, **options)

    return function


def finfo(x: object, /) -> object:
    xp, dtype = current().dialect.xp, making.native(x)
    return (_forks.imported("ml_dtypes") if xp is np and dtype.isbuiltin != 1 else xp).finfo(dtype)


def iinfo(x: object, /) -> object:
    return current().dialect.xp.iinfo(making.native(x))


def isdtype(dtype: object, kind: object) -> bool:
    return current().dialect.xp.isdtype(making.native(dtype), kind)


def __getattr__(name: str) -> object:
    if name in dtypes.BY_NAME:
        return getattr(current().dialect.xp, name, None) or dtypes.resolve(name).numpy
    if entry := TABLE.get(("np", name)):  # xarray asks for these too
        return entry
    raise refusals.unknown(f"the function {name!r}", name)


linalg = SimpleNamespace(vector_norm=TABLE["xp", "linalg.vector_norm"])
# Last, since they hide builtins such as `abs` and `sum`.
globals().update(
    {name: _elementwise(name, f.arity) for name, f in BY_ANY_NAME.items() if f is not CLIP}
    | {
        name: _moving(entry) if entry.family in (Family.MOVEMENT, Family.SPLITS) else entry
        for (place, name), entry in TABLE.items()
        if place == "xp" and "." not in name
    }
)
