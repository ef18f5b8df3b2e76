"""The portable route's namespace for JAX, which keeps XLA's optimiser from changing any rounding."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from xops._ir import dtypes, shortcuts
from xops._ir.dtypes import DType
from xops._runtime.elements import Elements
from xops_backends.libraries.jax import maths as jax_maths

if TYPE_CHECKING:
    from xops._ir.graph import Require


class Outcome(NamedTuple):
    """What a check found: whether it passed, and if not, where it first failed and the witnesses there."""

    passed: jax.Array
    position: list[jax.Array]
    witnesses: list[jax.Array]


def _index_dtype(size: int) -> jax.typing.DTypeLike:
    """`vmap` and `grad` make more indices of this dtype later, when 64 bits may be disabled again."""
    return jnp.int32 if size < 1 << 31 else jnp.int64


class JaxElements(Elements[jax.Array]):
    """Plans use 64-bit dtypes inside, so they run with those enabled.

    JAX transposes a gradient later, when float64 may be gone again. So `differentiated` code,
    which gives only the gradient, uses float32 in its place unless the user has enabled it.
    """

    flushed_dtypes = (dtypes.float32, dtypes.float64)  # by XLA on the CPU

    def __init__(self, differentiated: bool, has_float64: bool) -> None:
        super().__init__(jnp, None)
        self.differentiated = differentiated
        self._narrows = differentiated and not has_float64
        self.requirements: list[Require] = []
        self.outcomes: list[Outcome] = []
        self.shortcuts_held: jax.Array | bool = True

    def __getattr__(self, name: str) -> Callable[..., jax.Array]:
        if name in jax_maths.FUNCTIONS and not self.differentiated:
            return functools.partial(jax_maths.accurately, name)
        return getattr(jnp, name)

    def erf(self, x: jax.Array) -> jax.Array:
        return jax.lax.erf(x) if self.differentiated else jax_maths.accurately("erf", x)

    def sigmoid(self, x: jax.Array) -> jax.Array:
        if self.differentiated or x.dtype != jnp.float32:
            return super().sigmoid(x)
        return jax_maths.accurately("sigmoid", x)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        with super().quietly(), jax.enable_x64(True):  # NumPy narrows the constants
            yield

    def native(self, dtype: DType) -> object:
        return super().native(dtypes.float32 if self._narrows and dtype is dtypes.float64 else dtype)

    def converts(self, dtype: DType) -> bool:
        return self.differentiated and self.has(dtype)  # XLA drops a narrowing that is widened again

    def operand(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(x, self.native(dtypes.resolve(x.dtype)))  # no longer weakly typed

    def result(self, x: jax.Array, copy: bool) -> jax.Array:
        return x

    def detach(self, x: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(x)

    def rounded(self, x: jax.Array) -> jax.Array:
        return x if self.differentiated or x.dtype not in (jnp.float32, jnp.float64) else jax_maths.opaque(x)

    def divide(self, x: jax.Array, divisor: jax.Array) -> jax.Array:
        """XLA would multiply by the reciprocal of a divisor that is constant or broadcast."""
        return x / (divisor if self.differentiated else jnp.where(jnp.isnan(x), x, divisor))

    def remainder(self, x: jax.Array, divisor: jax.Array) -> jax.Array:
        rest = jnp.remainder(x, divisor)
        return jax_maths.zeroed(rest) if rest.dtype.kind == "f" and not self.differentiated else rest

    def abs(self, x: jax.Array) -> jax.Array:
        size = jnp.abs(x)
        return jnp.where(x == 0, self.detach(size), size) if self.differentiated else size  # torch's slope

    def bitcast(self, x: jax.Array, dtype: DType) -> jax.Array:
        return jax.lax.bitcast_convert_type(self.detach(x), self.native(dtype))

    def take(self, x: jax.Array, positions: jax.Array, axis: int) -> jax.Array:
        return jnp.take(x, positions.astype(_index_dtype(x.shape[axis])), axis=axis, mode="clip")

    def padded(self, x: jax.Array, axis: int, before: int, after: int, value: jax.Array) -> jax.Array:
        return jax.lax.pad(x, value, [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)])

    def largest(self, counts: jax.Array, bound: int) -> int:
        return bound

    def require(
        self, requirement: Require, value: jax.Array, ok: jax.Array, *witnesses: jax.Array
    ) -> jax.Array:
        if shortcuts.is_check(requirement):
            self.shortcuts_held &= ok.all()
        elif ok.size:
            places = jnp.arange(ok.size, dtype=_index_dtype(ok.size))
            first = jnp.where(ok.reshape(-1), ok.size - 1, places).min()  # `argmin` is several times slower
            self.requirements.append(requirement)
            passed, *found = (self.take(x.reshape(-1), first, 0) for x in (ok, *witnesses))
            position = [first // math.prod(ok.shape[axis + 1 :]) % size for axis, size in enumerate(ok.shape)]
            self.outcomes.append(Outcome(passed, position, found))
        return value

    def scattered(
        self, x: jax.Array, keys: jax.Array, updates: jax.Array, axis: int, name: str | None
    ) -> jax.Array | None:
        places = x.at[(*[slice(None)] * axis, keys.astype(_index_dtype(x.shape[axis])))]
        if name in ("max", "min"):
            return getattr(places, name)(updates)
        # Any other order is fixed only on a CPU, and a product's gradient is refused where places repeat.
        return places.add(updates) if name == "sum" and jax.default_backend() == "cpu" else None

    def last_writer(self, places: jax.Array, size: int) -> jax.Array:
        return jnp.full(size, -1).at[places.astype(_index_dtype(size))].max(self.arange(len(places)))
