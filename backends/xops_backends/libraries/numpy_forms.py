"""NumPy's own forms."""

from __future__ import annotations

import numpy as np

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
        starts = starts.copy()  # `reduceat` trusts that no other thread changes them
        if counts.all():
            return ufunc.reduceat(x, starts, dtype=x.dtype)
        result, filled = np.full(node.shape, found.identity, x.dtype), counts > 0
        result[filled] = ufunc.reduceat(x, starts[filled], dtype=x.dtype)
        return result

    return own(node, bags, found.elements, found.offsets, found.counts)


FORMS: Forms = (*forms.CHECKS, *forms.ON_CPU, *forms.EAGER, forms.argmax_in_order, _ragged_bags)
