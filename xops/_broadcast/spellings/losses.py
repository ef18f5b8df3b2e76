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


def binary_with_logits(x: Given, target: Given, reduction: str = "mean") -> Traced:
    return _reduced((1 - array(target)) * x - activations.log_sigmoid(x), reduction)


def likelihood(x: Given, target: Given, ignore_index: Given = -100, reduction: str = "mean") -> Traced:
    x, target = array(x), array(target)
    if not dtype_of(target).is_integer or x.ndim < 2:
        raise NotTraceable("this loss without a batch of class numbers", "write it with log_softmax and sum")
    counts = target != ignore_index
    classes = call("where", target < 0, x.shape[1], target)  # out of range, rather than from the end
    chosen = indexing.gather_along(x, 1, call("where", counts, classes, 0)[:, None])[:, 0]
    errors = call("where", counts, -chosen, 0)
    return reducing.mean(errors, where=counts) if reduction == "mean" else _reduced(errors, reduction)


def cross_entropy(x: Given, target: Given, ignore_index: Given = -100, reduction: str = "mean") -> Traced:
    x = array(x)
    scores = norms.softmax(cast(x, wide(dtype_of(x))), min(1, x.ndim - 1), is_log=True)
    return cast(likelihood(scores, target, ignore_index, reduction), dtype_of(x))
