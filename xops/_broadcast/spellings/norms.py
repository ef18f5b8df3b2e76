"""Softmax and the normalising layers."""

from __future__ import annotations

from collections.abc import Callable

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, elementwise, reducing, shaping
from xops._broadcast.spellings.basics import Given, array, asked, cast, dtype_of
from xops._broadcast.spellings.formulas import Axes, Real, apply, evaluated
from xops._broadcast.stand_in import Traced
from xops._ir import symbols
from xops._ir.dtypes import float64


def _softmax(x: Real, axes: Axes) -> Real:
    powers = apply("exp", x - x.detached().extremum(axes))
    return powers * (1 / powers.sum(axes))


def _log_softmax(x: Real, axes: Axes) -> Real:
    shifted = x - x.detached().extremum(axes)
    return shifted - apply("log", apply("exp", shifted).sum(axes))


def softmax(x: Given, axis: Given = None, dtype: Given = None, is_log: bool = False) -> Traced:
    if axis is None:
        raise NotTraceable("softmax with no dim", "give one")
    x = array(x) if dtype is None else cast(x, basics.resolved(dtype))
    axes, result = basics.axes_of(axis, x.ndim), asked("exp", dtype_of(x)) if dtype is None else dtype_of(x)
    if any(x._shape[each] == 0 for each in axes):
        return basics.copy(cast(x, result))
    return evaluated(_log_softmax if is_log else _softmax, result, [x], axes)


def _affine(x: Real, weight: Real | None, bias: Real | None) -> Real:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _scaled(x: Real, variance: Real, weight: Real | None, bias: Real | None, eps: Real) -> Real:
    return _affine(x * (1 / apply("sqrt", variance + eps)), weight, bias)


def _rms_norm(x: Real, weight: Real | None, bias: Real | None, eps: Real, axes: Axes) -> Real:
    return _scaled(x, (x * x).mean(axes), weight, bias, eps)


def _layer_norm(x: Real, weight: Real | None, bias: Real | None, eps: Real, axes: Axes) -> Real:
    return _rms_norm(x - x.mean(axes), weight, bias, eps, axes)


def _over_last(formula: Callable[..., Real], x: Given, shape: Given, *others: Given) -> Traced:
    x, shape = array(x), basics.listed(shape)
    if not shape or x._shape[-len(shape) :] != shape:
        raise ValueError(f"broadcast: shape {x.shape} does not end in the normalized shape {shape}")
    return evaluated(formula, asked("exp", dtype_of(x)), [x, *others], tuple(range(x.ndim))[-len(shape) :])


def layer_norm(
    x: Given, normalized_shape: Given, weight: Given = None, bias: Given = None, eps: Given = 1e-5
) -> Traced:
    return _over_last(_layer_norm, x, normalized_shape, weight, bias, eps)


def rms_norm(x: Given, normalized_shape: Given, weight: Given = None, eps: Given = None) -> Traced:
    if eps is None:
        eps = 2.0**-52 if dtype_of(array(x)) is float64 else 2.0**-23
    return _over_last(_rms_norm, x, normalized_shape, weight, None, eps)


def _by_channel(values: Given, rank: int) -> Traced | None:
    return None if values is None else array(values)[(..., *[None] * (rank - 2))]


def group_norm(
    x: Given, num_groups: Given, weight: Given = None, bias: Given = None, eps: Given = 1e-5
) -> Traced:
    x = array(x)
    groups = shaping.unflatten(x, 1, (num_groups, -1))
    weight, bias = (
        None if y is None else shaping.unflatten(_by_channel(y, x.ndim), 0, (num_groups, -1))
        for y in (weight, bias)
    )
    result = asked("exp", dtype_of(x))
    found = evaluated(_layer_norm, result, [groups, weight, bias, eps], tuple(range(2, groups.ndim)))
    return basics.copy(shaping.flatten(found, 1, 2))


def _by_statistics(
    x: Real, mean: Real, variance: Real, weight: Real | None, bias: Real | None, eps: Real
) -> Real:
    return _scaled(x - mean, variance, weight, bias, eps)


def batch_norm(
    x: Given,
    running_mean: Given = None,
    running_var: Given = None,
    weight: Given = None,
    bias: Given = None,
    training: bool = False,
    momentum: Given = 0.1,
    eps: Given = 1e-5,
    spans_batch: bool = True,
) -> Traced:
    """Also `instance_norm`, which does not span the batch."""
    x = array(x)
    mean, variance, weight, bias = (_by_channel(y, x.ndim) for y in (running_mean, running_var, weight, bias))
    if not training:
        return evaluated(_by_statistics, dtype_of(x), [x, mean, variance, weight, bias, eps])
    if mean is not None:
        raise NotTraceable("updating running statistics", "call .eval(), or keep that layer outside")
    axes = (*[0] * spans_batch, *range(2, x.ndim))
    if all(symbols.surely(x._shape[axis] == 1) for axis in axes):
        raise ValueError(f"broadcast: shape {x.shape} has only one value for each channel to normalize")
    return evaluated(_layer_norm, dtype_of(x), [x, weight, bias, eps], axes)


def normalize(x: Given, order: Given = 2.0, axis: Given = 1, eps: Given = 1e-12) -> Traced:
    return array(x) / elementwise.clip(reducing.vector_norm(x, order, axis, True), eps)


def cosine_similarity(x: Given, other: Given, axis: Given = 1, eps: Given = 1e-8) -> Traced:
    x, other = shaping.broadcast_arrays((x, other))
    return reducing.total(normalize(x, 2, axis, eps) * normalize(other, 2, axis, eps), axis)
