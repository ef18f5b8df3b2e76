"""torch's activations. Each takes the side of a kink on which torch takes its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import indexing, shaping
from xops._broadcast.spellings.basics import Given, array, asked, call, dtype_of
from xops._broadcast.spellings.formulas import Real, apply, evaluated, where
from xops._broadcast.stand_in import Traced


def _activation(formula: Callable[..., Real], x: Given, *numbers: Given, typed_as: str = "tanh") -> Traced:
    x = array(x)
    return evaluated(formula, asked(typed_as, dtype_of(x)), [x, *numbers])


def threshold(x: Given, threshold: Given, value: Given) -> Traced:
    x = array(x)
    return call("where", x <= threshold, indexing.assigned(value, dtype_of(x)), x)


def hardtanh(x: Given, min_val: Given = -1.0, max_val: Given = 1.0) -> Traced:
    x = array(x)
    high = indexing.assigned(max_val, dtype_of(x))
    return call("where", x >= max_val, high, threshold(x, min_val, min_val))


def _leaky(x: Real, slope: Real) -> Real:
    return where(x > 0, x, x * slope)


def leaky_relu(x: Given, negative_slope: Given = 0.01) -> Traced:
    return _activation(_leaky, x, negative_slope)


def prelu(x: Given, weight: Given) -> Traced:
    x, weight = array(x), shaping.ravel(weight)
    return _activation(_leaky, x, weight[(..., *[None] * (x.ndim - 2))] if x.ndim > 1 else weight[0])


def _elu(x: Real, alpha: Real, scale: Real, rate: Real) -> Real:
    return where(x > 0, x * scale, apply("expm1", where(x > 0, 0, x) * rate) * (alpha * scale))


def elu(x: Given, alpha: Given = 1.0, scale: float = 1.0) -> Traced:
    return _activation(_elu, x, alpha, scale, 1.0)


def celu(x: Given, alpha: Given = 1.0) -> Traced:
    return _activation(_elu, x, alpha, 1.0, 1 / alpha)


def selu(x: Given) -> Traced:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


def _gelu(x: Real) -> Real:
    return x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


def _gelu_by_tanh(x: Real) -> Real:
    return 0.5 * x * (1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def gelu(x: Given, approximate: str = "none") -> Traced:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"broadcast: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _activation(_gelu if approximate == "none" else _gelu_by_tanh, x)


def _gated(x: Real, gate: Real | None) -> Real:
    return x * apply("sigmoid", gate or x)


def silu(x: Given) -> Traced:
    return _activation(_gated, x, None)


def glu(x: Given, axis: Given = -1) -> Traced:
    return _activation(_gated, *shaping.split_at(x, 2, axis, must_divide=True))


def _softplus(x: Real, beta: Real, limit: Real) -> Real:
    is_linear = x * beta > limit
    return where(is_linear, x, apply("log1p", apply("exp", where(is_linear, 0, x * beta))) / beta)


def softplus(x: Given, beta: Given = 1.0, threshold: Given = 20.0) -> Traced:
    return _activation(_softplus, x, beta, threshold, typed_as="exp")


def _mish(x: Real) -> Real:
    return x * apply("tanh", apply("log1p", apply("exp", where(x > 40, 40, x))))


def mish(x: Given) -> Traced:
    return _activation(_mish, x)


def _log_sigmoid(x: Real) -> Real:
    return where(x < 0, x, 0) - apply("log1p", apply("exp", where(x < 0, x, -x)))


def log_sigmoid(x: Given) -> Traced:
    return _activation(_log_sigmoid, x)


def _ramp(x: Real) -> Real:
    return where(x <= -3, 0, where(x >= 3, 6, x + 3))


def _hardsigmoid(x: Real) -> Real:
    return _ramp(x) / 6


def _hardswish(x: Real) -> Real:
    return x * _ramp(x) / 6


def hardsigmoid(x: Given) -> Traced:
    return _activation(_hardsigmoid, x)


def hardswish(x: Given) -> Traced:
    return _activation(_hardswish, x)


def hardshrink(x: Given, lambd: Given = 0.5) -> Traced:
    return call("where", abs(array(x)) <= lambd, 0, x)


def _softshrink(x: Real, width: Real) -> Real:
    return where(apply("abs", x) <= width, 0, where(x > 0, x - width, x + width))


def softshrink(x: Given, lambd: Given = 0.5) -> Traced:
    return _activation(_softshrink, x, lambd)


def softsign(x: Given) -> Traced:
    return array(x) / (abs(x) + 1)


def tanhshrink(x: Given) -> Traced:
    return array(x) - call("tanh", x)


def dropout(x: Given, p: Given = 0.5, training: bool = True) -> Traced:
    if training and p:
        raise NotTraceable("dropout in training", "apply it to the result, or pass in a mask")
    return array(x)
