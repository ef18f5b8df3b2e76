"""`peek`."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from xops._peek import lookup
from xops._peek.cells import checked_default
from xops._peek.tensor import Tensor, tensor_of
from xops._runtime.adapters import library_of
from xops._runtime.control import current_route
from xops._runtime.naming import naming
from xops._runtime.operands import library_for
from xops._runtime.public import public
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped


@public()
def peek(t: object, address: Mapping[Any, object], *, default: Any = 0) -> Any:
    """Look cells up by label and index. The addressed dimensions disappear.

    Parameters
    ----------
    t : Tensor or array
    address : dict
        An entry for each of some dimensions, which for an array are axis numbers. Strings and ints are
        verbatim: an index out of range is an `IndexError`. Floats and arrays are dynamic: they
        truncate toward zero, never wrap, and miss when out of range. Lists, arrays and columns
        broadcast together into a batch, which must address every mapped dimension.
    default : number, list or array, default 0
        What a miss gives. An array broadcasts to the cells of one address.

    Returns
    -------
    array or Tensor
        An array with the batch's axes first. While a mapped dimension remains it is a `Tensor`,
        which is empty for a miss.

    Examples
    --------
    >>> t = xops.Tensor.parse("tensor(user{},x[2]):{ann:[1,2], bob:[3,4]}")
    >>> xops.peek(t, {"user": ["bob", "eve"]}, default=-1)
    array([[ 3.,  4.],
           [-1., -1.]])
    >>> xops.peek(t, {"x": 1})
    Tensor.parse('tensor(user{}):{ann:2.0, bob:4.0}')
    """
    if type(t) is not Tensor:
        if type(t) not in ARRAY_TYPES:
            return unwrapped(peek, {"t": t, "address": address, "default": default})
        with naming("peek"):
            if library_of(t) is None:
                raise TypeError(f"t must be a Tensor or an array, not {reprlib.repr(t)}")
            return lookup.peek_array(library_for(t).admit(t), address, default)
    # People put these two calls in loops, so they skip all that they do not need.
    blocks = t._blocks
    if type(address) is dict and len(address) == 1 and current_route.get() == "auto":
        entry = address.get(t._only_mapped)
        if type(entry) is list:
            if blocks.reader and (result := blocks.reader((entry,), default)) is not None:
                return result
        elif blocks.shortcut and type(default) is int and not default:
            (finders, copy), cells = blocks.shortcut, blocks.values
            block = finders[type(entry)](entry) if type(entry) in finders else -1
            if 0 <= block < blocks.shape[0] and cells.dtype is blocks.dtype and cells.shape == blocks.shape:
                return copy(cells[block, ...])
    with naming("peek"):
        pattern = t._pattern(address)
        if type(default) is not int:
            default = checked_default(default, blocks.cells(), (0, *pattern.axes))
        if pattern.remaining.mapped:
            return tensor_of(t._merged().part(pattern, address, default))
        return t._blocks_for(address).peek(pattern, address, default)
