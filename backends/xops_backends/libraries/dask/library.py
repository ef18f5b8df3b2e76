"""Dask arrays. A call stays lazy, and each task runs its part of the graph on the chunks' own library."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import array_api_compat.dask.array
import dask.array as da
import numpy as np

from xops._cast.definitions import Cast
from xops._runtime.elements import Elements
from xops._runtime.library import Library
from xops._runtime.plans import PortablePlan
from xops_backends.codegen import compiler
from xops_backends.libraries.dask.tasks import TaskBuilder
from xops_backends.libraries.numpy import NumPyElements


class DaskPlan(PortablePlan):
    is_final = True

    def __init__(self, portable: PortablePlan, route: str) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        self._route = route
        self.reason = "in each task of a lazy Dask array"
        if route != "portable" and (obstacle := compiler.why_missing()):
            self.fall_back(obstacle, route)  # tasks still choose, since a worker may have a compiler

    def compute(self, operands: Sequence[da.Array | float | None]) -> list[da.Array]:
        cast = self.definition if isinstance(self.definition, Cast) else None
        return TaskBuilder(self.op, self._route, operands, cast).arrays(self.results)

    def describe(self) -> str:
        has_kernels = self._route != "portable" and not compiler.why_missing()
        return super().describe().replace("portable", "kernel", 1) if has_kernels else super().describe()


class DaskElements(NumPyElements):
    """For what little happens outside a plan, such as the transposes of `unpool`."""

    def result(self, x: da.Array, copy: bool) -> da.Array:
        return x


class Dask(Library[da.Array]):
    takes_over_numpy = True

    def inspect(self, x: da.Array) -> tuple[Hashable, tuple[()], int]:
        return (x.shape, x.dtype, type(x._meta).__name__), (), 0

    def admit(self, x: da.Array) -> da.Array:
        if any(map(math.isnan, x.shape)):
            raise ValueError(f"a Dask array of shape {x.shape} needs compute_chunk_sizes() first")
        if isinstance(x._meta, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass dask.array.ma.filled(x) instead")
        return x

    def device(self, x: da.Array) -> None:
        return None

    def is_concrete(self, x: da.Array) -> bool:
        return False

    def own_plan(
        self,
        portable: PortablePlan,
        operands: Sequence[da.Array | float | None],
        outs: Sequence[da.Array],
        route: str,
    ) -> PortablePlan:
        return DaskPlan(portable, route)

    def elements(self, arrays: Sequence[da.Array]) -> Elements[da.Array]:
        return DaskElements(array_api_compat.dask.array, None)

    def copy(self, x: da.Array) -> da.Array:
        return x.copy()

    def stamp(self, x: da.Array) -> Hashable | None:
        return x.name

    def copies_at_once(self, x: da.Array) -> bool:
        return True

    def from_host(self, values: np.ndarray, like: da.Array) -> da.Array:
        return da.from_array(values, chunks=-1)

    def to_host(self, x: da.Array) -> np.ndarray:
        return np.asarray(x)

    def assign(self, out: da.Array, values: da.Array) -> None:
        out[...] = values


LIBRARY = Dask("dask")
