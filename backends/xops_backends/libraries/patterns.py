"""What the ops' graphs look like, for the forms that put a library's own op in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from xops._ir import graph, windows
from xops._ir.dtypes import float32
from xops._ir.extremes import MAX, MIN
from xops._ir.folds import Reducer
from xops._ir.functions import FUNCTIONS, WHERE, below
from xops._ir.graph import Along, Node, Shape
from xops._ir.means import snapped_quotient
from xops._ir.scatters import followed_axis
from xops._ir.sums import SUM
from xops._ir.symbols import surely
from xops._ir.windows import Window
from xops._runtime.elements import Elements

Array: TypeAlias = Any  # of the library that a shared form runs on
Xp: TypeAlias = Elements[Array]
Name = Literal["sum", "max", "min"]
_NAMES: dict[Reducer, Name] = {SUM: "sum", MAX: "max", MIN: "min"}
_MOST_STEPS = 3  # of element logic, through which `unspread` looks for a broadcast


class Channel(NamedTuple):
    """The sum, max or min of the `elements` in each group of `fold`."""

    name: Name
    elements: Node
    fold: Node


def channel(node: Node, kind: type) -> Channel | None:
    """`kind` is `Windows` or `Bags`. torch has no arithmetic on wide unsigned integers, so they stay out."""
    if type(node.op) is not graph.Folded or type(node.args[0].op) is not kind:
        return None
    fold, number = node.args[0], node.op.channel
    name = _NAMES.get(fold.op.folding.reducer_of(number))
    is_wide_unsigned = node.dtype.kind == "u" and node.dtype.bits > 8
    return Channel(name, fold.args[number], fold) if name and not is_wide_unsigned else None


def is_global(window: Window) -> bool:
    """Whether it is one window, which holds every element."""
    is_one = surely(window.outputs == 1) and window.dilation == 1 and surely(window.before >= 0)
    return is_one and surely(window.size - window.before >= window.length)


class PooledMean(NamedTuple):
    """The mean of each window of float32 `x`."""

    x: Node
    windows: Sequence[Window | None]
    counts_padding: bool


def pooled_mean(node: Node) -> PooledMean | None:
    if type(node.op) is not graph.Shortcut or node.dtype is not float32:
        return None
    if node.args[0].element not in (snapped_quotient, FUNCTIONS["divide"]):
        return None
    total, count, *_ = node.args[0].args
    found = channel(total, graph.Windows)
    if not found or len(found.fold.args) > 1:
        return None
    for counts_padding in (False, True):
        if _constants([count]) == _constants(
            windows.counts(found.fold.op.windows, node.shape, counts_padding)
        ):
            return PooledMean(found.elements, found.fold.op.windows, counts_padding)
    return None


def _constants(results: Sequence[Node]) -> list[str]:
    """As text, since to compare a tracer's sizes would put a guard on them."""
    return [str(node.op.value) for node in graph.in_order(results) if type(node.op) is graph.Constant]


class CheckedIndices(NamedTuple):
    """Signed integer `indices` into an axis of `size`. Only those that are `wanted` may raise."""

    indices: Node
    size: int
    wanted: Node | None


def checked_indices(position: Node, argument: str = "mode") -> CheckedIndices | None:
    """What `position` was made from, if it has the check that `argument` asks for."""
    if type(position.op) is not graph.Require or position.op.argument != argument:
        return None
    _, ok, indices, *_ = position.args
    found, wanted = (ok, None) if ok.element is below or len(ok.args) != 2 else ok.args
    if found.element is not below or indices.dtype.kind != "i":
        return None
    return CheckedIndices(indices, found.args[1].op.value, wanted)


def checked_offsets(counts: Node) -> Node | None:
    """The int64 offsets of the ragged bags that have these `counts`, unless they are a chunk of the bags."""
    if type(counts.op) is not graph.Require or counts.op.argument != "offsets":
        return None
    _, ok, starts, ends, *_ = counts.args
    if not (ok.element and ends.element is WHERE and type(ends.args[1].op) is graph.Take):
        return None
    return starts if ends.args[1].args[0] is starts else None  # a chunk's last bag ends at the next chunk


def starts_of(counts: Node) -> Node | None:
    """Where the ragged bags with these `counts` start, if they run without a gap to the last entry."""
    if counts.element is FUNCTIONS["subtract"] and type((starts := counts.args[1]).op) is graph.View:
        is_whole = type(starts.args[0].op) is graph.Sorted and surely(
            starts.args[0].op.size == counts.shape[0]
        )
        return starts if is_whole else None
    return checked_offsets(counts)


def total_of(counts: Node) -> int:
    """How many entries the ragged bags with these `counts` may hold."""
    return counts.args[1].args[-1].op.value


class Ragged(NamedTuple):
    """The sum, max or min of runs of `elements` along the first axis, each of which ends at the next."""

    name: Name
    elements: Node
    offsets: Node
    counts: Node  # which holds the check of the offsets
    identity: float

    @property
    def drifts(self) -> bool:
        """Whether a long run needs more than its own dtype."""
        return self.name == "sum" and self.elements.dtype is float32


def ragged(node: Node) -> Ragged | None:
    found = channel(node, graph.Bags)
    if not found or not found.fold.op.ragged or found.fold.op.axis:
        return None
    counts, identity = found.fold.args[-1], found.fold.op.folding.identity[node.op.channel]
    offsets = starts_of(counts)
    return Ragged(found.name, found.elements, offsets, counts, identity) if offsets else None


def axis_of_elements(node: Node) -> int | None:
    """The axis of a `Take` whose other positions are each element's own, as in `gather_elements`."""
    if type(node.op) is not graph.Take or not 1 < node.ndim == node.args[0].ndim == len(node.args) - 1:
        return None
    read = [axis for axis, position in enumerate(node.args[1:]) if followed_axis(position) != axis]
    return read[0] if len(read) == 1 else None


def is_plain(along: Along) -> bool:
    return surely(along.step == 1) and surely(along.start == 0) and surely(along.repeat == 1)


def spread_axes(node: Node) -> list[int | None] | None:
    """For a view that only broadcasts, where each axis of its arg goes."""
    if type(node.op) is not graph.View:
        return None
    for along, size in zip(node.op.coordinates, node.args[0].shape):
        if not (is_plain(along) and surely(size == (1 if along.axis is None else node.shape[along.axis]))):
            return None
    return [along.axis for along in node.op.coordinates]


def unspread(node: Node, depth: int = _MOST_STEPS) -> Node:
    """`node` with size 1 along the axes that it only repeats, or `node` itself if there are none."""
    if (axes := spread_axes(node)) is not None:
        shape = tuple(size if axis in axes else 1 for axis, size in enumerate(node.shape))
        return node if has_shape(node, shape) else Node(node.op, node.args, shape, node.dtype)
    if not (node.element and node.shape and depth):
        return node
    args = []
    for arg in node.args:
        args.append(unspread(arg, depth - 1))
        if arg.shape and args[-1] is arg:
            return node
    if has_shape(node, graph.broadcast_shapes(arg.shape for arg in args)):
        return node
    return graph.apply(node.op.function, node.dtype, *args, options=node.op.options)


def has_shape(node: Node, shape: Shape) -> bool:
    return node.ndim == len(shape) and all(surely(a == b) for a, b in zip(node.shape, shape))
