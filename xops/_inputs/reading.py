"""Reads whatever `np.asarray` takes. That gives NaN for a table's null, which must never become a number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xops._cast.qarray import QArray
from xops._inputs.results import arrays_in
from xops._ir import dtypes
from xops._runtime.wrappers import Wrapper, wrapper_of

_HAVE_NULLS = frozenset(["pandas", "polars", "pyarrow"])


class Columns:
    """Reads the operands of one call, and remembers those that may hold nulls."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._nullable: dict[str, np.ndarray] = {}

    def read(self, x: Any, argument: str, may_have_nulls: bool) -> np.ndarray:
        if isinstance(x, list | tuple) and any(wrapper_of(item) is Wrapper.MASKED for item in x):
            return np.ma.stack(x)
        array = np.asanyarray(memoryview(x) if isinstance(x, bytes) else x)  # netCDF4 gives a masked one
        libraries = {kind.__module__.partition(".")[0] for kind in type(x).__mro__}
        if "pyarrow" in libraries:  # which fills the nulls of a chunked dictionary with other values
            nulls = sum(getattr(column, "null_count", 0) for column in getattr(x, "columns", [x]))
            if nulls and nulls > np.count_nonzero(array != array):
                raise ValueError(f"{argument} has nulls that NumPy cannot read as NaN; fill them first")
        if libraries & _HAVE_NULLS and array.dtype.kind == "f":
            if may_have_nulls:
                self._nullable[argument] = array
            elif np.isnan(array).any():
                raise ValueError(f"{argument} has nulls; fill or drop them first")
        if array.dtype == object:
            raise TypeError(
                f"{argument} is not of one numeric dtype, so NumPy reads it as objects; "
                "keep only its numbers, and fill any None or null"
            )
        return array

    def checked(self, run: Callable[[], object], out: object) -> object:
        """``run()``, unless it would give a number for a null."""
        if out is not None:  # which may be an input, and so must not be written first
            self._check(out)
        result = run()
        self._check(result)
        return result

    def _check(self, result: object) -> None:
        values = (
            arrays_in(result) if self._op == "broadcast" else arrays_in(result)[:1]
        )  # an op's others are positions
        if self._nullable and not all(map(_keeps_nan, values)):
            for argument, array in self._nullable.items():
                if np.isnan(array).any():
                    skipping = "pass skipna=True, " if self._op in ("pool", "adaptive_pool") else ""
                    raise ValueError(
                        f"{self._op}: {argument} has nulls, and the result has no NaN to hold them; "
                        f"{skipping}fill them first, or pass np.ma.masked_invalid of it"
                    )


def _keeps_nan(result: Any) -> bool:
    if isinstance(result, QArray):
        return getattr(result.qtype, "nodata", None) is not None
    return not hasattr(result, "dtype") or dtypes.resolve(result.dtype).kind in "fc"
