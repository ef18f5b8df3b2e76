"""Moves a row's own values out of the sums of a backward pass, where that saves a pass over the row.

``sum(a * s + b / t)`` must wait for the folds behind `s` and `t`; ``s * sum(a) + sum(b) / t`` need not.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import NamedTuple

from xops._ir import cast_rules, graph
from xops._ir.conversions import convert
from xops._ir.functions import call
from xops._ir.graph import Along, Node
from xops._ir.rewriting import is_fold, rewritten
from xops._ir.sizes import are_alike
from xops._ir.sums import SUM

_MOST_SUMS, _MOST_TERMS, _MOST_FACTORS = 4, 8, 4


class _Term(NamedTuple):
    """The product of `factors`, which vary along a row, and then some `steps` with the row's own values.

    Those are taken in turn, since a product such as ``1 / t / t`` may leave the range of floats.
    """

    factors: tuple[Node, ...]
    steps: tuple[tuple[str, *tuple[Node, ...]], ...] = ()  # a function's name and its further args

    def then(self, name: str, *args: Node) -> _Term:
        return _Term(self.factors, (*self.steps, (name, *args)))


class _NotLinear(Exception):
    pass


def factored(results: Sequence[Node], forward: Container[Node]) -> list[Node]:
    """The sums and differences of the `forward` pass stay whole, since their terms may nearly cancel."""
    depths: dict[Node, int] = {}  # the most folds on any way to a node

    def changed(node: Node) -> Node:
        if node not in forward and _is_total(node):
            node = _Sum(node, depths, forward).factored()
        for new in graph.in_order([node]) if not all(arg in depths for arg in node.args) else [node]:
            depths[new] = max([depths[arg] for arg in new.args], default=0) + is_fold(new)
        return node

    return rewritten(results, changed)


def _is_total(node: Node) -> bool:
    op = node.args[0].op if type(node.op) is graph.Folded else None
    return type(op) is graph.Windows and op.is_global and op.folding.reducers == (SUM,)


class _Sum:
    def __init__(self, total: Node, depths: dict[Node, int], forward: Container[Node]) -> None:
        self._total, self._depths, self._forward = total, depths, forward
        self._op, (x,) = total.args[0].op, total.args[0].args
        is_widened = x.element is cast_rules.convert and x.args[0].dtype.is_float
        self._elements = x.args[0] if is_widened and not x.args[0].dtype.is_small_float else x
        self._of_row = functools.cache(self._find_of_row)
        self._terms = functools.cache(self._find_terms)

    def factored(self) -> Node:
        try:
            terms = self._terms(self._elements) if self._depths[self._elements] else []
        except (_NotLinear, RecursionError):
            return self._total
        totals = {factors: self._total_of(factors) for factors, _ in terms}
        if not 0 < len(totals) <= _MOST_SUMS:
            return self._total
        parts = []
        for factors, steps in terms:
            part = totals[factors]
            for name, *args in steps:
                part = _call(name, part, *[convert(arg, part.dtype) for arg in args])
            parts.append(part)
        return functools.reduce(functools.partial(_call, "add"), parts)

    def _total_of(self, factors: Sequence[Node]) -> Node:
        product = functools.reduce(functools.partial(_call, "multiply"), factors)
        product = graph.broadcast(product, self._elements.shape)  # its factors may all be numbers
        return graph.fold(self._op, [convert(product, self._total.dtype)], self._total.shape)[0]

    def _find_of_row(self, node: Node) -> Node | None:
        """`node` with one value for each row, if it has no more."""
        if not node.shape:
            return node
        if type(node.op) is graph.View:
            (source,), coordinates = node.args, node.op.coordinates
            if any(along.axis in self._op.axes for along in coordinates):
                return None
            kept = tuple([Along(None if axis in self._op.axes else axis) for axis in range(node.ndim)])
            is_same = are_alike(source.shape, self._total.shape) and coordinates == kept
            return source if is_same else graph.view(source, coordinates, self._total.shape)
        args = [self._of_row(arg) for arg in node.args] if node.element else [None]
        if None in args:
            return None
        return graph.apply(node.op.function, node.dtype, *filter(None, args), options=node.op.options)

    def _find_terms(self, node: Node) -> list[_Term]:
        if self._depths[node] < self._depths[self._elements]:
            return [_Term((node,))]
        name, args = node.element and node.element.name, node.args
        if name == "negative":
            terms = [term.then(name) for term in self._terms(args[0])]
        elif name in ("add", "subtract") and node not in self._forward:
            second = [x if name == "add" else x.then("negative") for x in self._terms(args[1])]
            terms = [*self._terms(args[0]), *second]
        elif name in ("multiply", "divide") and (scale := self._of_row(args[1])):
            terms = [term.then(name, scale) for term in self._terms(args[0])]
        elif name == "multiply" and (scale := self._of_row(args[0])):
            terms = [term.then(name, scale) for term in self._terms(args[1])]
        elif name == "multiply":
            left, right = map(self._terms, args)
            terms = [_Term(a.factors + b.factors, b.steps + a.steps) for a in left for b in right]
        else:
            raise _NotLinear
        if len(terms) > _MOST_TERMS or any(len(term.factors) > _MOST_FACTORS for term in terms):
            raise _NotLinear
        return terms


def _call(name: str, *args: Node) -> Node:
    return call(name, args[0].dtype, *args)
