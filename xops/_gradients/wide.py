"""Adds up the gradients of 16-bit floats in float32.

An element that is read many times gets the sum of many gradients, and in bfloat16 a sum of ones stops
at 256. So such reads are made from a float32 copy, which changes no value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._cast import rules
from xops._cast.plan import convert
from xops._core import graph
from xops._core.dtypes import float32
from xops._core.graph import Node
from xops._core.rewriting import called, rewritten


def rereads_halves(node: Node) -> bool:
    """Whether `node` may read one 16-bit float many times."""
    if not _is_half(node):
        return False
    if type(node.op) is graph.View:
        return math.prod(node.shape) > math.prod(node.args[0].shape)
    return type(node.op) is graph.Take


def with_wide_reads(results: Sequence[Node]) -> list[Node]:
    """The same values, with those reads in float32."""
    wide: dict[Node, Node] = {}  # for a 16-bit node, the float32 one that it was narrowed from

    def widened(node: Node) -> Node:
        return wide.get(node) or convert(node, float32) if _is_half(node) else node

    def changed(node: Node) -> Node:
        follows = any(arg in wide for arg in node.args)
        only_moves = type(node.op) is graph.View or called(node) == "where"
        if rereads_halves(node) or (follows and only_moves):
            moved = Node(node.op, tuple(map(widened, node.args)), node.shape, float32)
            narrow = convert(moved, node.dtype)
            wide[narrow] = moved
            return narrow
        if follows and type(node.op) is graph.Apply and node.op.function is rules.convert:
            _, target, rounding, overflow = node.op.options
            if overflow == "ieee":  # by way of 16 bits, each gradient would be rounded before the sum
                return convert(wide[node.args[0]], target, rounding, overflow)
        return node

    return rewritten(results, changed)


def _is_half(node: Node) -> bool:
    return node.dtype.is_float and node.dtype.bits == 16
