"""`Element`: the record of a function of single elements."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING

from xops._ir.namespace import Namespace, Value

if TYPE_CHECKING:
    from xops._ir.graph import Node

# Given a node, the number of one of its args and the node's gradient, the part of it that goes to that arg.
Slope = Callable[["Node", int, "Node"], "Node | None"]


class Unsupported(Exception):
    """There is no kernel for this call. The message says why."""


class Cost(enum.Enum):
    """About how long a function takes in a kernel."""

    STEP = "a few instructions"
    POLYNOMIAL = "one long chain of instructions"
    LONG = "several such chains"


def by_library(node: Node, number: int, gradient: Node) -> Node:
    """The slope that has no kernel. The library finds it, by differentiating the portable route."""
    raise Unsupported(f"there is no kernel for the gradient of {node.element}")


def flat(node: Node, number: int, gradient: Node) -> None:
    """The slope of a function that gives integers or booleans, or that stops the gradient."""


class Element:
    """``value(xp, *args, *options)`` is its logic. Each exists once, as a global, so compare with ``is``."""

    def __init__(self, name: str, value: Callable[..., Value], slope: Slope, cost: Cost) -> None:
        self.name = name
        self.value = value
        self.slope = slope
        self.cost = cost

    def __call__(self, xp: Namespace, *args: object) -> Value:
        return self.value(xp, *args)

    def __repr__(self) -> str:
        return self.name.lstrip("_")

    def __reduce__(self) -> str | tuple[object, ...]:
        return self.name  # which pickle looks up in `__module__`


def element(slope: Slope, cost: Cost = Cost.STEP) -> Callable[[Callable[..., Value]], Element]:
    """Makes a function of a module an `Element`. There is no default slope, so that none is forgotten."""

    def record(value: Callable[..., Value]) -> Element:
        made = Element(value.__qualname__, value, slope, cost)
        made.__module__ = value.__module__
        return made

    return record
