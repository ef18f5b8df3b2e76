"""torch's losses."""

from __future__ import annotations

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import activations, indexing, norms, reducing
from xops._broadcast.spellings.basics import Given, array, call, cast, dtype_of, wide
from xops._broadcast.stand_in import Traced


def _reduced(errors: Traced, reduction: str) -> Traced:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"broadcast: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    if reduction == "none":
        return errors
    return reducing.mean(errors) if reduction == "mean" else reducing.total(errors)


def distance(x: Given, target: Given, reduction: str = "mean", name: str = "square") -> Traced:
    return _reduced(call(name, call("subtract", x, target)), reduction)


def smooth_distance(x: Given, target: Given, reduction: str = "mean", beta: float = 1.0) -> Traced:
    if not beta:
        return distance(x, target, reduction, "abs")
    return huber(x, target, reduction, beta) / beta


def huber(x: Given, target: Given, reduction: str = "mean", delta: float = 1.0) -> Traced:
    if delta <= 0:
        raise ValueError(f"broadcast: the loss must turn linear at a positive error, not at {delta}")
    size = abs(call("subtract", x, target))
    return _reduced(call("where", size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), reduction)


def divergence(x: Given, target: Given, reduction: str = "mean", log_target: bool = False) -> Traced:
    x, target = array(x), array(target)
    if log_target:
        errors = call("exp", target) * (target - x)
    else:
        errors = target * call("log", call("where", target == 0, 1, target)) - target * x
    if reduction == "batchmean":
        return reducing.total(errors) / (x.shape[0] if x.ndim else 1)
    return _reduced(errors, reduction)


def between_pairs(
    x: Given, other: Given, order: Given = 2.0, eps: Given = 1e-6, keepdims: bool = False
) -> Traced:
    return reducing.vector_norm(call("subtract", x, other) + eps, order, -1, keepdims)


def binary_with_logits(x: Given, target: Given, reduction: str = "mean") -> Traced:
    return _reduced((1 - array(target)) * x - activations.log_sigmoid(x), reduction)


def likelihood(x: Given, target: Given, ignore_index: Given = -100, reduction: str = "mean") -> Traced:
    x, target = array(x), array(target)
    if not dtype_of(target).is_integer or x.ndim < 2:
        raise NotTraceable("this loss without a batch of class numbers", "write it with log_softmax and sum")
    counts = target != ignore_index
    chosen = indexing.gather_along(x, 1, call("where", counts, target, 0)[:, None])[:, 0]
    errors = call("where", counts, -chosen, 0)
    return reducing.mean(errors, where=counts) if reduction == "mean" else _reduced(errors, reduction)


def cross_entropy(
    x: Given, target: Given, ignore_index: Given = -100, reduction: str = "mean", label_smoothing: float = 0.0
) -> Traced:
    x = array(x)
    scores = norms.softmax(cast(x, wide(dtype_of(x))), min(1, x.ndim - 1), is_log=True)
    if label_smoothing:
        scores = (1 - label_smoothing) * scores + label_smoothing * reducing.mean(scores, 1, keepdims=True)
    return cast(likelihood(scores, target, ignore_index, reduction), dtype_of(x))
