"""NumPy's own forms."""

from __future__ import annotations

import math

import numpy as np

from xops._ir import graph
from xops._ir.folds import BLOCK_ENTRIES
from xops._ir.graph import Node
from xops._passes.forms import Forms, own
from xops._runtime.elements import Elements
from xops_backends.libraries import forms, patterns

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _ragged_bags(node: Node) -> Node | None:
    if not (found := patterns.ragged(node)):
        return None
    ufunc = _UFUNCS[found.name]

    def bags(xp: Elements[np.ndarray], x: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> object:
        if found.drifts and counts.max() > BLOCK_ENTRIES:
            return None
        if counts.all():
            return ufunc.reduceat(x, starts, dtype=x.dtype)
        result, filled = np.full(node.shape, found.identity, x.dtype), counts > 0
        result[filled] = ufunc.reduceat(x, starts[filled], dtype=x.dtype)
        return result

    return own(node, bags, found.elements, found.offsets, found.counts)


def _unpool(node: Node) -> Node | None:
    """An assignment at 1-D indices keeps the last value of a repeated one."""
    if type(node.op) is not graph.Scatter:
        return None
    axis = node.op.axis
    outer, size, inner = math.prod(node.shape[:axis]), node.shape[axis], math.prod(node.shape[axis + 1 :])

    def scattered(xp: Elements[np.ndarray], values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        places = positions.reshape(outer, -1, inner) + np.arange(0, outer * size, size).reshape(-1, 1, 1)
        result = np.zeros(node.shape, values.dtype)
        result.reshape(-1)[(places * inner + np.arange(inner) if inner > 1 else places).ravel()] = (
            values.ravel()
        )
        return result

    return own(node, scattered, *node.args)


FORMS: Forms = (*forms.CHECKS, *forms.ON_CPU, *forms.EAGER, forms.argmax_in_order, _ragged_bags, _unpool)
