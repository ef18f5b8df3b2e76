"""The namespace of the portable route: a library's own, with what `xops._ir.namespace` asks on top."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from xops._ir import dtypes
from xops._ir.dtypes import DType
from xops._runtime import maths
from xops._runtime.typing import Native

if TYPE_CHECKING:
    from xops._ir.graph import Require, Shape
    from xops._passes.forms import Forms


class Elements(Generic[Native]):
    differentiated = False  # whether gradients may be taken
    flushed_dtypes: tuple[DType, ...] = ()
    forms: Forms = ()  # the library's own ways to compute some nodes
    overwrites = False  # whether its arithmetic takes `out`, which may be one of the args
    is_traced = False  # whether its arrays are a tracer's, which have no values

    def __init__(self, xp: ModuleType, device: Hashable) -> None:
        self.xp = xp
        self.device = device

    def __getattr__(self, name: str) -> Callable[..., Native]:
        return getattr(self.xp, name)

    def has(self, dtype: DType) -> bool:
        return not dtype.is_packed and hasattr(self.xp, dtype.name)

    def converts(self, dtype: DType) -> bool:
        return self.has(dtype)

    def flushes(self, dtype: DType) -> bool:
        # The ways round it are bit operations, which have no gradient.
        return dtype in self.flushed_dtypes and not self.differentiated

    def native(self, dtype: DType) -> object:
        """The library's dtype. A small float that it lacks is carried as its bits."""
        if dtype.is_small_float and not self.has(dtype):
            dtype = dtypes.integer("u", 8 * dtype.itemsize)
        return getattr(self.xp, dtype.name)

    def operand(self, x: Native) -> Native:
        """An input, ready to compute on."""
        return x

    def result(self, x: Native, copy: bool) -> Native:
        """A value as it is returned: an array, and with `copy` one that has memory of its own."""
        return self.xp.asarray(x, copy=True) if copy else x

    def rounded(self, x: Native) -> Native:
        """The value of a node, which a library that compiles must not merge with the next operation."""
        return x

    def quietly(self) -> AbstractContextManager[object]:
        """Overflow and NaN have defined results in xops, and the kernels do not warn either."""
        return np.errstate(all="ignore")

    def constant(self, value: float, dtype: DType) -> Native:
        return self.xp.full((), value, dtype=self.native(dtype), device=self.device)

    def zeros(self, shape: Shape, dtype: DType) -> Native:
        return self.xp.zeros(shape, dtype=self.native(dtype), device=self.device)

    def arange(self, size: int) -> Native:
        return self.xp.arange(size, dtype=self.native(dtypes.int64), device=self.device)

    def integers(self, values: Sequence[int]) -> Native:
        return self.xp.asarray(values, dtype=self.native(dtypes.int64), device=self.device)

    def sorted_rows(self, x: Native) -> Native:
        return self.xp.sort(x, axis=-1, stable=False)

    def astype(self, x: Native, dtype: DType) -> Native:
        return self.xp.astype(x, self.native(dtype), copy=False)

    def bitcast(self, x: Native, dtype: DType) -> Native:
        if x.dtype == self.native(dtype):
            return x
        if hasattr(x, "view"):
            return x.view(self.native(dtype))
        if dtype is dtypes.float32:
            return self._float32_from_bits(x)
        return self._bits_of_float32(x) if x.dtype == self.xp.float32 else self.astype(x, dtype)

    def take(self, x: Native, positions: Native, axis: int) -> Native:
        """`x` at `positions`, which are 1-D and in range."""
        return self.xp.take(x, positions, axis=axis)

    def padded(self, x: Native, axis: int, before: int, after: int, value: Native) -> Native:
        """`x`, with so many copies of 0-d `value` at each end of `axis`."""
        first, last = (
            self.broadcast_to(value, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in (before, after)
        )
        return self.concat([first, x, last], axis=axis)

    def clip(self, x: Native, low: Native, high: Native) -> Native:
        if self.differentiated:  # `maximum` would halve the gradient of a value on a bound
            x = self.where(self.less(x, low), low, x)
            return self.where(self.greater(x, high), high, x)
        return self.minimum(self.maximum(x, low), high)

    def as_integer(self, x: Native, dtype: DType) -> Native:
        wide = dtype if dtype.bits >= 32 else dtypes.int32
        return self.astype(self.where(self.isnan(x), self.constant(0, wide), self.astype(x, wide)), dtype)

    def divide_for_rounding(self, x: Native, scale: Native, low: Native, high: Native) -> Native:
        return self.clip(self.divide(x, scale), low, high)

    def erf(self, x: Native) -> Native:
        return maths.erf(self, x)

    def sigmoid(self, x: Native) -> Native:
        return maths.sigmoid(self, x)

    def below(self, x: Native, limit: Native) -> Native:
        return (x >= 0) & (x < limit)

    def look_up(self, table: tuple[float, ...], index: Native) -> Native:
        entries = self.xp.asarray(table, dtype=self.native(dtypes.float32), device=self.device)
        positions = self.astype(self.xp.reshape(index & len(table) - 1, (-1,)), dtypes.int64)
        return self.xp.reshape(self.take(entries, positions, 0), index.shape)

    def where_rare(self, condition: Native, compute: Callable[[], Native], otherwise: Native) -> Native:
        return self.where(condition, compute(), otherwise)

    # For forms.

    def reduced(self, name: str, x: Native, axes: tuple[int, ...], keepdims: bool) -> Native:
        """The "sum", "max" or "min" of `x`, in its own dtype."""
        options = {"dtype": x.dtype} if name == "sum" else {}
        return getattr(self.xp, name)(x, axis=axes, keepdims=keepdims, **options)

    def all_below(self, x: Native, limit: int) -> bool:
        """Whether all of int64 `x` is in [0, limit)."""
        return bool(self.xp.max(self.bitcast(x, dtypes.uint64)) < limit)

    def may_be_nonzero(self, x: Native) -> bool:
        return not self.checks_at_once() or bool(self.xp.any(x))

    def all_finite(self, x: Native) -> bool:
        """True only if every element is finite, and then nearly always."""
        return bool(self.xp.all(self.xp.isfinite(x)))

    def without_nan(self, x: Native) -> Native:
        """`x` with 0 for NaN. It may overwrite `x`, and make an infinity finite."""
        self.xp.copyto(x, 0, where=self.xp.isnan(x))
        return x

    def clipped(self, x: Native, low: float, high: float) -> Native:
        """It may overwrite `x`."""
        return self.xp.clip(x, low, high, out=x)

    # Checks.

    def checks_at_once(self) -> bool:
        """Whether `require` can look at values, with no wait for a device."""
        return True

    def is_capturing(self) -> bool:
        """Whether a CUDA graph is recording the calls, so that none of them runs yet."""
        return False

    def largest(self, counts: Native, bound: int) -> int:
        """The largest of `counts`, or `bound` where their values cannot be seen."""
        return bound if self.is_capturing() else int(self.xp.max(counts))

    def require(self, requirement: Require, value: Native, ok: Native, *witnesses: Native) -> Native:
        """`value`, or the requirement's error for the first place where `ok` is false."""
        if self.is_capturing():
            raise ValueError(
                f"the check that {requirement.argument} asks for must wait for the GPU, "
                "which is not possible during graph capture"
            )
        if bool(self.xp.all(ok)):
            return value
        position, values = self.first_failure(ok, *witnesses)
        raise requirement.error(position, *values)

    def first_failure(self, ok: Native, *witnesses: Native) -> tuple[tuple[int, ...], list[float]]:
        """The first position where `ok` is false, and the witnesses' values there."""
        first = int(self.xp.argmin(self.astype(self.xp.reshape(ok, (-1,)), dtypes.int8)))
        position = tuple(int(i) for i in np.unravel_index(first, ok.shape))
        return position, [self.number(witness[position]) for witness in witnesses]

    def number(self, x: Any) -> float:
        """A 0-d array as a Python number."""
        if hasattr(x, "item"):
            return x.item()
        return float(x) if dtypes.resolve(x.dtype).is_float else int(x)

    def put(self, x: Any, places: tuple[object, ...], values: Native) -> None:
        x[places] = values

    def scattered(
        self, x: Native, keys: Native, updates: Native, axis: int, name: str | None
    ) -> Native | None:
        """A copy of `x`, with `updates` combined in at 1-D `keys` along `axis` by the reducer `name`.

        With no name the last wins. It gives None unless the library has an op for that which is repeatable.
        """
        return None

    def last_writer(self, places: Native, size: int) -> Native:
        """For each place below `size`, the last position in `places` that names it, or -1."""
        xp, every = self.xp, self.arange(size)
        order = xp.argsort(places, stable=True)
        last = xp.searchsorted(xp.take(places, order), every, side="right") - 1
        writer = xp.take(order, xp.maximum(last, 0))
        return xp.where(xp.take(places, writer) == every, writer, -1)

    # The array API has no bitcast, so for a library with no `view` it is arithmetic, exact in float64.

    def _bits_of_float32(self, x: Native) -> Native:
        xp = self.xp
        size = xp.where(xp.isfinite(x), xp.abs(self.astype(x, dtypes.float64)), 2.0**128)
        exponent = xp.floor(xp.log2(xp.maximum(size, 2.0**-126)) + 1e-10)
        bits = (exponent + 126 + size / 2.0**exponent) * 2**23
        bits = xp.where(xp.isnan(x), bits + 2**22, bits)
        return self.astype(xp.where(xp.signbit(x), bits - 2**31, bits), dtypes.int32)

    def _float32_from_bits(self, bits: Native) -> Native:
        xp = self.xp
        code = self.astype(bits & 0x7FFFFFFF, dtypes.float64) / 2**23
        exponent = xp.maximum(xp.floor(code), 1.0)
        size = xp.where(code > 255, math.nan, (code - exponent + 1) * 2.0 ** (exponent - 127))
        return self.astype(xp.where(bits < 0, -size, size), dtypes.float32)
