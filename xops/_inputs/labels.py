"""A call on DataArrays: the names of its axes, and the coordinates, name and attributes of its result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import xarray as xr

from xops._cast.qarray import QArray
from xops._cast.qtype import QType
from xops._inputs import coordinates
from xops._inputs.axes import Axes, Dims
from xops._inputs.call import Call
from xops._inputs.results import arrays_in, in_form_of
from xops._runtime.symbolic import Symbolic
from xops._runtime.wrappers import loaded


def check_alike(arrays: Sequence[xr.DataArray], unlike: Sequence[Hashable] = ()) -> None:
    """Refuse arrays that differ in size or coordinates along a dim of the same name."""
    sizes, indexes = dict[Hashable, int](), dict[Hashable, xr.Index]()
    for x in arrays:  # `xr.align` would copy them
        for dim, size in x.sizes.items():
            if dim not in unlike and sizes.setdefault(dim, size) != size:
                raise ValueError(f"the arrays' coordinates along {dim!r} differ: {sizes[dim]} against {size}")
        for name, index in x.xindexes.items():
            first = indexes.setdefault(name, index)
            if first is not index and not first.equals(index) and set(x[name].dims).isdisjoint(unlike):
                raise ValueError(f"the arrays' coordinates {name!r} differ; align them first")


def data_of_out(out: object, dims: Dims) -> object:
    if not isinstance(out, xr.DataArray):
        return out
    if out.dims != dims:
        raise ValueError(f"out has dims {out.dims}, but the result has dims {dims}")
    return out.data if out.chunks else out.load().data  # else a file's variable would give a copy


class NamedCall(Call):
    """Its operands are their data. `dims` and `shape` are those of the first."""

    def __init__(self, function: Callable[..., Any], given: dict[str, Any], operands: Sequence[str]) -> None:
        super().__init__(function, given, operands[0])
        self._named = {name: given[name] for name in operands if isinstance(given[name], xr.DataArray)}
        self.update({name: x.data for name, x in self._named.items()})
        self.shape = tuple(getattr(self[self.first], "shape", ()))
        self.dims = self.dims_of(self.first) or tuple([object() for _ in self.shape])  # which are unnamed

    def dims_of(self, name: str) -> Dims:
        """Empty unless that operand is a DataArray."""
        return self._named[name].dims if name in self._named else ()

    def has_labels(self, dim: Hashable) -> bool:
        x = self._named.get(self.first)
        return x is not None and any(dim in labels.dims for labels in x.coords.variables.values())

    def number(self, axis: Any) -> Any:
        """An axis, or several, with numbers in place of names."""
        if isinstance(axis, list | tuple):
            return tuple(map(self.number, axis))
        if isinstance(axis, str) and axis not in self.dims:
            raise ValueError(f"{self.first} has no axis {axis!r}; its dims are {self.dims_of(self.first)}")
        return self.dims.index(axis) if isinstance(axis, str) else axis

    def align(self, name: str, dims: Dims, unlike: Dims = (), beside: str = "") -> None:
        """Make the operand `name` broadcast by position to an array of `dims`.

        It must have the labels of the operand that it goes `beside`, by default the first, except along
        the dims `unlike`. Unless both are DataArrays, they pair by position as they are.
        """
        x, other = self._named.get(name), self._named.get(beside or self.first)
        if x is not None and other is not None:
            if not set(x.dims) <= set(dims):
                raise ValueError(f"{name} has dims {x.dims}, which are not all among {dims}")
            check_alike([other, x], unlike)
            self[name] = x.variable.set_dims(dims).data

    def broadcast(self, values: Sequence[object]) -> tuple[Dims, list[Any]]:
        """The dims of the DataArrays among `values`, and the data of all, which broadcasts by position."""
        named = [x for x in values if isinstance(x, xr.DataArray)]
        check_alike(named)
        dims = tuple(dict.fromkeys(dim for x in named for dim in x.dims))
        return dims, [x.variable.set_dims(dims).data if isinstance(x, xr.DataArray) else x for x in values]

    def run(self, rule: Callable[[NamedCall], Axes]) -> object:
        axes, out = rule(self), self.get("out")
        dims = tuple([f"dim_{n}" if type(dim) is object else dim for n, dim in enumerate(axes.dims)])
        if len(set(dims)) < len(dims):
            raise ValueError(
                f"the result would have dims {dims}; rename the indices' dims, or pair them with "
                "those of x through batch_dims or gather_elements"
            )
        result = self(out=data_of_out(out, dims))
        if out is not None:
            return out
        arrays, (other, joining) = arrays_in(result), axes.joining or ("", ())
        if isinstance(arrays[0], QArray | QType) or not self._named.keys() & {self.first, other}:
            return result
        labels = coordinates.Labels({}, {})
        if self.first in self._named:
            labels = coordinates.moved(self._named[self.first], axes.moves())
        if other in self._named:
            spent = dict.fromkeys(dim for dim in self.dims_of(other) if dim not in joining)
            labels = labels.joined(coordinates.moved(self._named[other], spent))
        return in_form_of(
            result, [labelled(x, dims, labels, next(iter(self._named.values()))) for x in arrays]
        )


def labelled(data: object, dims: Dims, labels: coordinates.Labels, source: xr.DataArray) -> xr.DataArray:
    kind = loaded("named_stand_in").Named if isinstance(data, Symbolic) else xr.DataArray
    variable = xr.Variable(dims, data, source.attrs)
    return kind(variable, {**labels.variables}, name=source.name, indexes={**labels.indexes}, fastpath=True)
