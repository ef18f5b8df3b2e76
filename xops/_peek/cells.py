"""Checks the arrays that become cells: a tensor's values, and the default of a look-up."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from xops._cast.api import cast
from xops._ir import dtypes, graph
from xops._ir.dtypes import DType
from xops._peek.address import check_beside
from xops._peek.arrays import Indexable
from xops._peek.tensor_type import TensorType
from xops._peek.transfer import beside
from xops._runtime.adapters import library_of
from xops._runtime.operands import HostData, library_for

Default = complex | Indexable


def checked_values(values: Any, type: TensorType) -> Indexable:
    if library_of(values) is None:
        values = HostData(values).array.copy()
    values = library_for(values).admit(values)
    shape = tuple(values.shape)
    if not type.mapped and shape == type.block_shape:
        values = values[None, ...]
    elif shape == (0,) and type.mapped and isinstance(values, np.ndarray):
        values = values.reshape(0, *type.block_shape)
    elif not shape or shape[1:] != type.block_shape or not (type.mapped or shape[0] == 1):
        wanted = ", ".join(map(str, ["blocks" if type.mapped else 1, *type.block_shape]))
        raise ValueError(f"values has shape {shape}, but {type} needs ({wanted})")
    return _converted(values, dtypes.named(type.dtype), "values", type.cell)


def checked_default(default: Any, x: Indexable, axes: Container[int]) -> Default:
    """`default` as an array beside `x`, which broadcasts to the axes of `x` that are not in `axes`.

    Anything that is no array or list is left for the op, which checks that it is a number.
    """
    if isinstance(default, list | tuple):
        default = HostData(default).array
    if (library := library_of(default)) is None:
        return default
    default, dtype = library.admit(default), dtypes.resolve(x.dtype, "the array dtype")
    if isinstance(default, np.ndarray) and not default.ndim:
        return default[()]
    shape, block = tuple(default.shape), tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if not graph.broadcasts_to(shape, block):
        raise ValueError(f"default has shape {shape}, which does not broadcast to the {block} of one address")
    return placed(_converted(default, dtype, "default", dtype.name), "default", x)


def placed(values: Indexable, what: str, cells: Indexable) -> Indexable:
    """`values` beside `cells`, where they must already be unless they are a NumPy array."""
    values = beside(values, cells)
    check_beside(values, what, cells)
    return values


def _converted(values: Indexable, dtype: DType, what: str, cell: str) -> Indexable:
    given = dtypes.resolve(values.dtype, f"the dtype of {what}")
    if given is dtype and getattr(values.dtype, "isnative", True):
        return values
    if dtype.kind != "c" and (given.kind == "c" or (given.is_float and not dtype.is_float)):
        raise TypeError(f"{what} has dtype {given}, which {cell} cells cannot hold; cast it first")
    return cast(values, dtype.name, overflow="raise" if dtype.is_integer else None)
