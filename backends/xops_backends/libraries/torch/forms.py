"""torch's own forms of gathers, bags and checks, and which forms serve each kind of call."""

from __future__ import annotations

import functools

import torch.nn.functional as F
from torch import Tensor

from xops._ir import cast_rules, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import float32, float64
from xops._ir.extremes import ARGMAX
from xops._ir.folds import BLOCK_ENTRIES
from xops._ir.functions import FUNCTIONS, WHERE
from xops._ir.graph import Node
from xops._passes.forms import Forms, own
from xops._passes.kinds import symbolic_folds
from xops._runtime.elements import Elements
from xops_backends.libraries import forms, patterns
from xops_backends.libraries.cast_forms import CASTS
from xops_backends.libraries.torch import pools

Xp = Elements[Tensor]


def _moves(node: Node) -> bool:
    """Whether `gather` and indexing take its dtype."""
    return not (node.dtype.kind == "u" and node.dtype.bits > 8) and not (
        node.dtype.is_float and node.dtype.bits < 16
    )


def _gather_elements(node: Node) -> Node | None:
    if (axis := patterns.axis_of_elements(node)) is None or not _moves(node):
        return None
    return own(node, lambda xp, x, positions: x.gather(axis, positions), node.args[0], node.args[1 + axis])


def _embedding_bag(node: Node) -> Node | None:
    """Sums of rows, which are never stored."""
    found = patterns.channel(node, graph.Bags)
    if not found or found.name != "sum" or node.dtype not in (float32, float64):
        return None
    rows, weights, (_, axis, ragged) = found.elements, [], found.fold.op
    if rows.element is FUNCTIONS["multiply"]:
        rows, factor = rows.args
        factor = factor.args[0] if factor.element is cast_rules.convert else factor
        if patterns.spread_axes(factor) != list(range(axis + 1)):
            return None
        weights = [convert(factor.args[0], node.dtype)]
    if type(rows.op) is not graph.Take or rows.op.axis or len(rows.args) > 2 or rows.args[1].ndim != axis + 1:
        return None
    if rows.args[0].element:  # the table would be computed whole
        return None

    def summed(table: Tensor, positions: Tensor, offsets: Tensor | None, *weights: Tensor) -> Tensor:
        shape = (-1,) if ragged else (-1, positions.shape[-1])
        return F.embedding_bag(
            positions.reshape(shape),
            table.detach().reshape(len(table), -1),
            offsets,
            mode="sum",
            per_sample_weights=weights[0].reshape(shape) if weights else None,
        ).reshape(node.shape)

    def of_ragged(
        xp: Xp, table: Tensor, at: Tensor, starts: Tensor, counts: Tensor, *weights: Tensor
    ) -> object:
        if starts[0].item() or counts.max().item() > BLOCK_ENTRIES:
            return None
        return summed(
            table, at, starts.clamp(0, len(at)), *weights
        )  # a copy, which no other thread can change

    if not ragged:
        return own(
            node, lambda xp, table, at, *weights: summed(table, at, None, *weights), *rows.args, *weights
        )
    counts = found.fold.args[-1]
    offsets = patterns.starts_of(counts)
    return offsets and own(node, of_ragged, *rows.args, offsets, counts, *weights)


def _no_empty_bag(node: Node) -> Node | None:
    """The result as it is, where no bag needs `fill_value`."""
    if node.element is not WHERE or not node.shape or not node.args[2].shape:
        return None
    empty = node.args[0].args[0] if patterns.spread_axes(node.args[0]) else node.args[0]
    if empty.element is not FUNCTIONS["equal"] or not patterns.checked_offsets(empty.args[0]):
        return None
    return own(node, lambda xp, empty, x: None if empty.any() else x, empty, node.args[2], allocates=False)


def _scattered_bags(node: Node) -> Node | None:
    """Ragged bags in a number of ops that does not depend on their lengths, which a tracer cannot see."""
    if type(node.op) is not graph.Bags or not node.op.ragged:
        return None
    folding, axis, _ = node.op
    if folding.drifts or not symbolic_folds.library_reduces(folding):
        return None

    def bags(xp: Xp, *args: Tensor) -> object:
        return symbolic_folds.fold_runs(xp, folding, args[:-2], axis, *args[-2:])

    return own(node, bags, *node.args, allocates=False)


def _first_maximum(node: Node) -> Node | None:
    """Of bags of one length and global pools. torch's `argmax` gives the first maximum, or first NaN."""
    if type(node.op) not in (graph.Bags, graph.Windows) or node.op.folding.reducers != (ARGMAX,):
        return None
    is_bag = type(node.op) is graph.Bags
    if node.op.ragged if is_bag else not all(patterns.is_global(w) for w in node.op.windows if w):
        return None
    if type(node.args[1].op) is not graph.Ramp or not node.dtype.is_float:
        return None

    def first(xp: Xp, *channels: Tensor) -> list[Tensor]:
        for axis in reversed(node.op.axes):
            at = channels[0].argmax(axis, keepdim=True)
            channels = tuple(x.gather(axis, at) for x in channels)
        return [x.squeeze(node.op.axis) if is_bag else x for x in channels]

    return own(node, first, *node.args, allocates=False)


@functools.cache
def for_eager(device: str, differentiated: bool) -> Forms:
    """Each form has xops' gradient, or is left out where that is needed."""
    found: Forms = (*forms.CHECKS, _gather_elements)
    if differentiated:
        on_cpu = (pools.first_maxima_if_finite, _first_maximum) if device == "cpu" else ()
        return (*found, forms.whole_axes, *on_cpu, *([] if on_cpu else [pools.sums]))
    found += (_embedding_bag, *forms.EAGER)
    if device != "cpu":
        return (*found, pools.narrow_mean if device == "mps" else pools.wide_mean, pools.extremes, pools.sums)
    looking = (_no_empty_bag, pools.first_maxima_if_finite)
    return (
        *forms.ON_CPU,
        *found,
        *looking,
        _first_maximum,
        forms.argmax_in_order,
        pools.wide_mean,
        pools.extremes,
    )


def _implicit_broadcast(node: Node) -> Node | None:
    """torch's operators broadcast by themselves, where `expand` would be more nodes."""
    if not node.element or all(
        small is arg for small, arg in zip(map(patterns.unspread, node.args), node.args)
    ):
        return None

    def applied(xp: Xp, *args: Tensor) -> Tensor:
        value = node.op.function(xp, *args, *node.op.options)
        return value if patterns.has_shape(node, value.shape) else value.expand(node.shape).clone()

    return own(node, applied, *map(patterns.unspread, node.args), allocates=False)


# For torch.export and torch.compile.
TRACED_WITH_GRADIENTS: Forms = (
    *(_gather_elements, forms.whole_axes, _scattered_bags, _first_maximum, *CASTS, _implicit_broadcast),
    *(pools.first_maxima, pools.sums, pools.by_taps),
)
TRACED: Forms = (forms.take_first, pools.extremes, *TRACED_WITH_GRADIENTS)
