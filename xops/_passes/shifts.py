"""Finds a maximum that is subtracted only to keep `exp` in range, as in softmax. Its gradient cancels.

If such a value grew by c, every other node would stay as it is, grow by a multiple of c, or be scaled by
a power of exp(c). Where all the results stay as they are, it needs no gradient.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xops._ir import cast_rules, graph
from xops._ir.functions import detach
from xops._ir.graph import Along, Node
from xops._ir.sizes import is_one
from xops._ir.sums import SUM
from xops._ir.symbols import surely


class _Change(NamedTuple):
    """A node gains ``times * c``, or if it `is_scaled`, the factor ``exp(times * c)``."""

    times: int
    is_scaled: bool
    axes: tuple[int, ...]  # of the node, along which c varies


class _Unknown(Exception):
    pass


def cancels(shift: Node, nodes: Sequence[Node], results: Sequence[Node]) -> bool:
    """Whether `results` are the same for any value of `shift`. `nodes` are all of theirs, in order."""
    axes = tuple([axis for axis, size in enumerate(shift.shape) if not surely(is_one(size))])
    changes = {shift: _Change(1, False, axes)}
    try:
        for node in nodes:
            if any(arg in changes for arg in node.args) and (change := _change(node, changes)).times:
                changes[node] = change
    except _Unknown:
        return False
    return changes.keys().isdisjoint(results)


def _change(node: Node, changes: Mapping[Node, _Change]) -> _Change:
    found = [changes.get(arg) for arg in node.args]
    first, *others = filter(None, found)
    if any(other[1:] != first[1:] for other in others):
        raise _Unknown
    if type(node.op) is graph.View:
        return first._replace(axes=tuple([_moved(node, axis) for axis in first.axes]))
    if type(node.op) is graph.Windows:
        if first.is_scaled and node.op.folding.reducers == (SUM,) and not set(node.op.axes) & set(first.axes):
            return first
        raise _Unknown
    if type(node.op) is graph.Folded:
        return first
    if node.element is cast_rules.convert and node.dtype.is_float and node.op.options[-1] == "ieee":
        return first
    if node.element is None or node.element is detach:  # what is detached has another gradient than its value
        raise _Unknown
    times = [change.times if change else 0 for change in found]
    match node.element.name, first.is_scaled:
        case ("add", False) | ("multiply", True):
            return first._replace(times=times[0] + times[1])
        case ("subtract", False) | ("divide", True):
            return first._replace(times=times[0] - times[1])
        case ("negative", False) | ("reciprocal", True):
            return first._replace(times=-first.times)
        case ("exp", False) | ("log", True):
            return first._replace(is_scaled=not first.is_scaled)
    raise _Unknown


def _moved(view: Node, axis: int) -> int:
    along: Along = view.op.coordinates[axis]
    if along.axis is None or not all(surely(a == b) for a, b in zip(along[1:], Along(None)[1:])):
        raise _Unknown
    return along.axis
