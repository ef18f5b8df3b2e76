"""Transcendental functions within 4 ULP on JAX. XLA's own are up to hundreds off."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from xops._ir.dtypes import float32
from xops._ir.polynomials import ERF, ERF_IS_ONE


def opaque(x: jax.Array) -> jax.Array:
    """`x`, hidden from XLA, which would fuse a product into a sum and regroup constants."""
    return jnp.where(jnp.isnan(x), jnp.copysign(jnp.nan, x), x)


def zeroed(x: jax.Array) -> jax.Array:
    """`x` with true zeros for its subnormals, for code that both compares them and reads their bits."""
    return jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).smallest_normal, jnp.copysign(0, x), x)


def _half_exp(size: jax.Array) -> jax.Array:
    root = opaque(jnp.exp(size / 2))  # exp itself overflows a factor of two too soon
    return opaque(root / 2) * root


def _expm1(x: jax.Array) -> jax.Array:
    half = _small_tanh(x / 2)
    series = 2 * half / (1 - half)
    return jnp.where(jnp.abs(x) < 2.0**-54, x, jnp.where(jnp.abs(x) < 0.7, series, opaque(jnp.exp(x)) - 1))


def _sinh(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    grown = _expm1(size)
    return jnp.copysign(jnp.where(size > 700, _half_exp(size), (grown + grown / (grown + 1)) / 2), x)


def _cosh(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    grown = opaque(jnp.exp(size))
    return jnp.where(size > 700, _half_exp(size), (grown + 1 / grown) / 2)


def _tanh(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    return jnp.copysign(jnp.where(size < 0.55, _small_tanh(size), 1 - 2 / (jnp.exp(2 * size) + 1)), x)


def _small_tanh(x: jax.Array) -> jax.Array:
    """Lambert's continued fraction, as a small correction to `x`."""
    last = 9 if x.dtype == jnp.float32 else 19
    square, fraction = x * x, float(last)
    for odd in range(last - 2, 1, -2):
        fraction = odd + square / fraction
    return x - x * square / (fraction + square)


def _log1p(x: jax.Array) -> jax.Array:
    total = opaque(1 + x)
    lost = jnp.where((total > 0) & (x < 2.0**53), (x - (total - 1)) / total, 0)
    return jnp.where(total == 1, x, jnp.log(total) + lost)


def _atanh(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    return jnp.copysign(_log1p(2 * size / (1 - size)) / 2, x)


def _asin(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(x) < 2.0**-54, x, jnp.asin(x))  # XLA's halves `x`, which may flush it


_AS_THEY_ARE = "exp log log2 log10 asinh acosh sin cos tan acos atan hypot logaddexp"
FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    **{name: getattr(jnp, name) for name in _AS_THEY_ARE.split()},
    "expm1": _expm1,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "log1p": _log1p,
    "atanh": _atanh,
    "asin": _asin,
    "atan2": lambda y, x: jnp.atan2(zeroed(y), zeroed(x)),
    "pow": lambda x, y: jnp.pow(zeroed(x), zeroed(y)),
    "erf": jax.lax.erf,
    "sigmoid": lambda x: 1 / (1 + jnp.exp(-x)),
}


def _float32_erf(x: jax.Array) -> jax.Array:
    size, exponent = jnp.minimum(jnp.abs(x), ERF_IS_ONE[float32]), 0.0
    for coefficient in reversed(ERF[float32]):
        exponent = (exponent + coefficient) * size
    return jnp.where(
        size < 0.9, x + x * _erf_over_x_less_one(x * x), jnp.copysign(1 - jnp.exp(-(exponent + size)), x)
    )


def _erf_over_x_less_one(square: jax.Array) -> jax.Array:
    """By Taylor's series."""
    total = 0.0
    for n in range(9, 0, -1):
        total = (total + 2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))) * square
    return total + (2 / math.sqrt(math.pi) - 1)


# These keep within 4 ULP in float32 itself, given the `exp` that XLA has on a CPU.
_IN_FLOAT32 = {"tanh": _tanh, "erf": _float32_erf, "sigmoid": FUNCTIONS["sigmoid"]}


def accurately(name: str, *args: jax.Array) -> jax.Array:
    if name in _IN_FLOAT32 and args[0].dtype == jnp.float32:
        return jax.lax.platform_dependent(*args, cpu=_IN_FLOAT32[name], default=partial(_in_float64, name))
    return _in_float64(name, *args)


def _in_float64(name: str, *args: jax.Array) -> jax.Array:
    return opaque(FUNCTIONS[name](*(x.astype(jnp.float64) for x in args))).astype(args[0].dtype)
