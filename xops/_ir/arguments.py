"""Checks of the plain arguments that several ops take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeGuard

import numpy as np

from xops._ir import symbols
from xops._ir.dtypes import DType, bool_
from xops._ir.sizes import Free

MOST_DIMENSIONS = 64  # NumPy's limit


def _has_index(value: object) -> TypeGuard[SupportsIndex]:
    return hasattr(value, "__index__")  # far quicker than `isinstance` with the protocol


def integer(value: object, argument: str, *, least: int | None = None) -> int:
    try:
        if isinstance(value, bool | np.bool_) or not _has_index(value):
            raise TypeError
        number: Any = value if type(value) is Free else operator.index(value)  # which would pin it
    except TypeError:
        raise TypeError(f"{argument} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{argument} must be at least {least}, not {number}")
    return number


def size(value: object, argument: str, *, least: int) -> int:
    """An `integer` that may stay a tracer's symbol."""
    number = symbols.read(value)
    is_symbol = symbols.TYPES.get(type(number)) is int
    return number if is_symbol and number >= least else integer(number, argument, least=least)


def axis(value: object, rank: int, argument: str = "axis") -> int:
    number = integer(value, argument)
    if not -rank <= number < rank:
        raise ValueError(f"{argument} {number} is out of range for an array of {rank} dimensions")
    return number % rank


def choice(value: object, argument: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[choices.index(value)]  # `str` would give an Enum's name


def flag(value: object, argument: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def shape(value: object, argument: str = "shape") -> tuple[int, ...]:
    sizes = value if is_sequence(value) else [value]
    if len(sizes) > MOST_DIMENSIONS:
        raise ValueError(f"{argument} has {len(sizes)} dimensions, past the limit of {MOST_DIMENSIONS}")
    return tuple(size(item, argument, least=0) for item in sizes)


def number(value: object, argument: str) -> complex:
    """A Python or NumPy scalar as a Python number."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | complex):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    return value


def real(value: object, argument: str) -> float:
    value = number(value, argument)
    if not isinstance(value, int | float):
        raise TypeError(f"{argument} must be a real number, not {value!r}")
    return value


def element(value: object, dtype: DType, argument: str) -> complex:
    """A number that is to be stored as `dtype`. Integers must hold it exactly."""
    if dtype.kind == "c":
        return complex(number(value, argument))
    value = real(value, argument)
    if dtype.is_float:
        return float(value)
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{argument} {value!r} cannot be held by {dtype}")
    if not dtype.min <= value <= dtype.max:
        raise OverflowError(f"{argument} {value!r} is out of range for {dtype}")
    return bool(value) if dtype is bool_ else int(value)
