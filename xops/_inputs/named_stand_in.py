"""What a fused function gets for a DataArray: a DataArray whose data is a stand-in.

So xarray itself broadcasts by name and labels the results, just as it does unfused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from xops._broadcast.calls import fused_call
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings.entries import Family
from xops._broadcast.spellings.overrides import entries_of
from xops._inputs.coordinates import moved
from xops._inputs.labels import check_alike, data_of_out, labelled
from xops._inputs.results import arrays_in, in_form_of
from xops._runtime.naming import naming
from xops._runtime.symbolic import Symbolic
from xops._runtime.wrappers import WrappedSymbolic, Wrapper

Function = Callable[..., Any]

# These leave the work to a DataArray's method, and so keep its labels.
_CALL_METHODS = {np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.amax, np.amin, np.any, np.all}
_CALL_METHODS |= {np.argmax, np.argmin, np.transpose, np.squeeze}
_LOOK_UP = {np.isin, np.digitize, np.interp}  # each element of their first argument


def fused(fn: Function, values: Sequence[Any], out: object, by_numpy: bool) -> object:
    """``fused_call(fn, values, ...)``, on the data of the DataArrays among `values`."""
    outs, returned = None if out is None else list(arrays_in(out)), list[Any]()
    with naming("broadcast"):
        check_alike([x for x in values if isinstance(x, xr.DataArray)])

    def on_data(*given: object) -> list[object]:
        args = [_holding(x, y) if isinstance(x, xr.DataArray) else y for x, y in zip(values, given)]
        returned.append(fn(*args))
        for target, x in zip(outs or (), arrays_in(returned[0])):
            with naming("broadcast"):
                data_of_out(target, getattr(x, "dims", getattr(target, "dims", ())))
        return _data(list(arrays_in(returned[0])))

    data = [x.data if isinstance(x, xr.DataArray) else x for x in values]
    targets = outs and [data_of_out(x, getattr(x, "dims", ())) for x in outs]
    computed = fused_call(on_data, data, {}, targets, by_numpy)
    if out is not None:
        return out
    pairs = zip(arrays_in(returned[0]), computed)
    return in_form_of(returned[0], [_holding(x, y) if isinstance(x, xr.DataArray) else y for x, y in pairs])


def _holding(x: xr.DataArray, data: object) -> xr.DataArray:
    return labelled(data, x.dims, moved(x, {}), x)


def _named(x: Any) -> Any:
    """`x`, as a `Named` if it is a new DataArray."""
    if type(x) is xr.DataArray:
        x.__class__ = Named
    return x


def _data(x: Any, data: Iterator[object] | None = None) -> Any:
    """`x` with each DataArray's own data in its place, or else the next of `data`."""
    if type(x) in (list, tuple):
        return type(x)([_data(each, data) for each in x])
    if isinstance(x, xr.DataArray):
        return x.data if data is None else next(data)
    return x


class Named(xr.DataArray, WrappedSymbolic):  # type: ignore[misc]
    """It also takes the functions of NumPy, such as `where`, that would read a DataArray's values."""

    __slots__ = ()
    wrapper = Wrapper.NAMED

    @property
    def refusal(self) -> NotTraceable:
        return NotTraceable("this use of a DataArray", "write x.data")

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: dict[str, Any]) -> object:
        entry = entries_of("numpy").get(function)
        if function in _LOOK_UP or (entry and entry.family is Family.ELEMENTWISE):
            given = [*args, *kwargs.values()]
            arrays = [x for each in given for x in arrays_in(each) if isinstance(x, xr.DataArray)]

            def on_data(*data: object) -> object:
                values = _data(given, iter(data))
                return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

            if function not in _LOOK_UP or (len(arrays) == 1 and arrays[0] is given[0]):
                options = {"join": "exact", "keep_attrs": "drop_conflicts", "dask": "allowed"}
                return _named(xr.apply_ufunc(on_data, *arrays, **options))
        if function in _CALL_METHODS:
            return function.__wrapped__(*args, **kwargs)  # NumPy's own code
        return function(*_data(args), **{name: _data(x) for name, x in kwargs.items()})

    def __array__(self, *args: object, **kwargs: object) -> np.ndarray:
        if isinstance(self.data, Symbolic):  # a coordinate's is not
            raise NotTraceable("reading a DataArray's values", "write x.astype(dtype), or x.data")
        return super().__array__(*args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return np


def _keeping_class(method: Function) -> Function:
    return functools.wraps(method)(lambda *args, **kwargs: _named(method(*args, **kwargs)))


for _name in ("__array_ufunc__", "astype", "clip", "fillna", "isin", "isnull", "notnull", "round", "where"):
    setattr(Named, _name, _keeping_class(getattr(xr.DataArray, _name)))  # these give a plain DataArray
