"""Transcendental functions within 4 ULP on JAX. XLA's own are up to hundreds off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def opaque(x: Any) -> Any:
    """`x`, hidden from XLA, which would fuse a product into a sum and regroup constants."""
    return jnp.where(jnp.isnan(x), jnp.copysign(jnp.nan, x), x)


def _half_exp(size: Any) -> Any:
    root = opaque(jnp.exp(size / 2))  # exp itself overflows a factor of two too soon
    return opaque(root / 2) * root


def _sinh(x: Any) -> Any:
    size = jnp.abs(x)
    grown = jnp.expm1(size)
    return jnp.copysign(jnp.where(size > 700, _half_exp(size), (grown + grown / (grown + 1)) / 2), x)


def _cosh(x: Any) -> Any:
    size = jnp.abs(x)
    grown = opaque(jnp.exp(size))
    return jnp.where(size > 700, _half_exp(size), (grown + 1 / grown) / 2)


def _tanh(x: Any) -> Any:
    grown = jnp.expm1(2 * jnp.minimum(jnp.abs(x), 20))
    return jnp.copysign(grown / (grown + 2), x)


def _log1p(x: Any) -> Any:
    total = opaque(1 + x)
    lost = jnp.where((total > 0) & (x < 2.0**53), (x - (total - 1)) / total, 0)
    return jnp.where(total == 1, x, jnp.log(total) + lost)


def _atanh(x: Any) -> Any:
    size = jnp.abs(x)
    return jnp.copysign(_log1p(2 * size / (1 - size)) / 2, x)


_AS_THEY_ARE = "exp expm1 log log2 log10 asinh acosh sin cos tan asin acos atan atan2 pow hypot logaddexp"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _AS_THEY_ARE.split()},
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "log1p": _log1p,
    "atanh": _atanh,
    "erf": jax.lax.erf,
}


def accurately(name: str, *args: Any) -> Any:
    return opaque(FUNCTIONS[name](*(x.astype(jnp.float64) for x in args))).astype(args[0].dtype)
