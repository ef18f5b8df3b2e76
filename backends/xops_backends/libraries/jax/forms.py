"""JAX's own forms. XLA fuses the generic ones well, so they are few."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from xops._ir import graph
from xops._ir.graph import Node
from xops._passes.forms import Forms, own
from xops._runtime.elements import Elements
from xops_backends.libraries import forms, patterns

_SEGMENTS = {"sum": jax.ops.segment_sum, "max": jax.ops.segment_max, "min": jax.ops.segment_min}


def _ragged_bags(node: Node) -> Node | None:
    if not (found := patterns.ragged(node)):
        return None

    def bags(xp: Elements[jax.Array], x: jax.Array, starts: jax.Array, counts: jax.Array) -> jax.Array:
        # Entries before the first bag get -1, and are dropped.
        bag = jnp.zeros(len(x), jnp.int64).at[starts].add(1, mode="drop").cumsum() - 1
        wide = x.astype(jnp.float64) if found.drifts else x
        return _SEGMENTS[found.name](wide, bag, len(starts), mode="drop").astype(x.dtype)

    return own(node, bags, found.elements, found.offsets, found.counts)


def _global_pool(node: Node) -> Node | None:
    """Bags stay slices, into which XLA fuses the gather."""
    return forms.whole_axes(node) if patterns.channel(node, graph.Windows) else None


FORMS: Forms = (_ragged_bags, _global_pool, forms.argmax_in_order)
