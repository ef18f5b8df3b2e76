"""The forms for `torch.onnx.export`, which become a few standard nodes that ONNX Runtime has kernels for."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from xops._ir import graph
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int64
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._passes.forms import Forms, own
from xops._runtime.elements import Elements
from xops_backends.libraries import patterns
from xops_backends.libraries.forms import take_first
from xops_backends.libraries.torch import forms, pools

Xp = Elements[Tensor]


def gather(node: Node) -> Node | None:
    """ONNX's gathers count a negative index from the end and refuse one out of range, as xops does."""
    if type(node.op) is not graph.Take or not any(map(patterns.checked_indices, node.args[1:])):
        return None

    def raw(position: Node) -> Node:
        if not (found := patterns.checked_indices(position)):
            return position
        indices = convert(found.indices, int64)
        return where(found.wanted, indices, graph.constant(0)) if found.wanted else indices

    (source, *positions), axis = node.args, node.op.axis
    if (along := patterns.axis_of_elements(node)) is not None:
        return own(node, lambda xp, x, at: x.gather(along, at), source, raw(positions[along]))
    if len(positions) == 1 and (axis or source.ndim != 2):
        return graph.take(source, axis, [raw(positions[0])])
    if len(positions) == 1:
        return own(node, lambda xp, x, at: F.embedding(at, x), source, raw(positions[0]))
    return own(node, lambda xp, x, *at: x[(*[slice(None)] * axis, *at)], source, *map(raw, positions))


def _check(node: Node) -> Node | None:
    """Any other check is a gather, which is out of range if it fails."""
    if type(node.op) is not graph.Require:
        return None

    def checked(xp: Xp, value: Tensor, ok: Tensor) -> Tensor:
        return value[None].index_select(0, (~ok).sum().reshape(1)).squeeze(0)

    value, ok = node.args[:2]
    if starts := patterns.checked_offsets(node):
        total = patterns.total_of(node)
        value = own(value, lambda xp, x: torch.cat([x[1:], x.new_full((1,), total)]) - x, starts)
        ok = call("greater_equal", bool_, call("minimum", int64, starts, value), graph.constant(0))
    return own(node, checked, value, ok)


def _ragged_bags(node: Node) -> Node | None:
    """One ScatterElements. The offsets are checked where the empty bags are filled."""
    if not (found := patterns.ragged(node)):
        return None

    def bags(xp: Xp, x: Tensor, starts: Tensor) -> Tensor:
        # Bag 0 takes the entries before the first offset.
        bag = starts.new_zeros(x.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts)).cumsum(0)[:-1]
        bag = bag.reshape(-1, *[1] * (x.ndim - 1)).expand_as(x)
        wide = x.double() if found.drifts else x
        result = wide.new_full((starts.shape[0] + 1, *x.shape[1:]), found.identity)
        if found.name == "sum":
            return result.scatter_add(0, bag, wide)[1:].to(x.dtype)
        return result.scatter_reduce(0, bag, x, f"a{found.name}")[1:]

    return own(node, bags, found.elements, found.offsets)


def _sorted(node: Node) -> Node | None:
    """ONNX has no stable sort, so each key is made unique."""
    if type(node.op) is not graph.Sorted:
        return None

    def order_and_starts(xp: Xp, keys: Tensor) -> Tensor:
        order = (keys * keys.shape[0] + xp.arange(keys.shape[0])).sort().indices
        counts = keys.new_zeros(node.op.size + 1).scatter_add(0, keys + 1, torch.ones_like(keys))
        return torch.cat([order, counts.cumsum(0)])

    return own(node, order_and_starts, *node.args)


# ONNX Runtime pools no float64, and AveragePool has no option for a divisor.
FORMS: Forms = (take_first, gather, _check, _ragged_bags, _sorted, pools.narrow_mean)
FORMS += tuple(form for form in forms.TRACED if form is not pools.sums)
