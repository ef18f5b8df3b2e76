"""What a fused function read besides its arrays' values, and whether another call would read the same."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Check(enum.Enum):
    """What a later call must find."""

    ARRAY = "an array of this type"
    BY_TYPE = "something of this type"
    BY_IDENTITY = "this object"
    BY_EQUALITY = "something equal to this, which is a `Form` or a length"
    BY_VALUE = "this object, or one that has this `repr`"


ARRAY, BY_TYPE, BY_IDENTITY, BY_EQUALITY, BY_VALUE = Check


class _Roots(NamedTuple):
    fn: int = 0
    args: int = 1
    kwargs: int = 2


# Values are numbered: first these, and then what each read gave.
ROOTS = _Roots()
# The value with this number, the function that reads from it, and the name that that takes. Then the check,
# and what it expects. A read keeps none of the user's objects alive, and serves any that are alike.
Read = tuple[int, Callable[[Any, Any], Any], Any, Check, Any]


def arrays_found(reads: Sequence[Read], values: list[Any]) -> list[Any] | None:
    """The arrays that `reads` give, starting from the roots in `values`, or None if a check fails."""
    arrays = []
    try:
        for holder, get, name, check, expected in reads:
            value = get(values[holder], name)
            if check is ARRAY:
                if type(value) is not expected:
                    return None
                arrays.append(value)
            elif check is BY_TYPE:
                if type(value) is not expected:
                    return None
            elif check is BY_IDENTITY:
                if value is not expected:
                    return None
            elif check is BY_EQUALITY:
                if value != expected:
                    return None
            elif value is not expected[0] and (
                type(value) is not type(expected[0]) or repr(value) != expected[1]
            ):
                return None
            values.append(value)
    except (AttributeError, LookupError, TypeError, ValueError):  # it is no longer there
        return None
    return arrays
