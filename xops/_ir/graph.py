"""The graph that defines a call: typed nodes that hold no array.

Every op is a function from the nodes of its operands to the nodes of its results. Element logic enters
through `apply`; `namespace` says how it is written. Each kind of node is plain data here, and has
its rules in a file of `xops._passes.kinds`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, TypeVar

from xops._ir.dtypes import DType, int32, int64
from xops._ir.element import Element
from xops._ir.sizes import are_alike, is_one
from xops._ir.symbols import surely

if TYPE_CHECKING:
    from xops._ir.folds import Folding, Reducer
    from xops._ir.ranks import Ranking
    from xops._ir.taps import Taps
    from xops._ir.windows import Window

Shape = tuple[int, ...]


class Node:
    """An array that `op` computes from `args`. Nodes compare by identity."""

    __slots__ = ("args", "dtype", "op", "shape")

    def __init__(self, op: NodeOp, args: tuple[Node, ...], shape: Shape, dtype: DType) -> None:
        self.op: Any = op  # a kind's rules know which it is
        self.args = args
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def element(self) -> Element | None:
        """The element function that it applies, if it does."""
        return self.op.function if type(self.op) is Apply else None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Input(NamedTuple):
    """The array that is the call's operand number `slot`."""

    slot: int


class Number(NamedTuple):
    """The Python number that is the call's operand number `slot`."""

    slot: int


class Constant(NamedTuple):
    """A number fixed by the plan. Kernels receive it as an argument, so a new one compiles nothing."""

    value: complex


class Ramp(NamedTuple):
    """The sum of an element's coordinates, each times its step."""

    steps: tuple[int, ...]


class Apply(NamedTuple):
    """``function(xp, *args, *options)``, element by element. Each arg has the node's shape or is 0-d."""

    function: Element
    options: tuple[Hashable, ...]


class Require(NamedTuple):
    """The first arg, provided that the second is true everywhere.

    Otherwise the call raises ``error(position, *witnesses)``, with the values that the
    remaining args have at the first false position. `argument` is the option that asked for it.
    """

    error: Callable[..., Exception]
    argument: str


class Shortcut(NamedTuple):
    """The second arg, for which the first is a quicker way. `shortcuts` chooses between them.

    `holds` says when the quick way is as good: "always", given that the library has float64;
    "if checked", where a third arg is true everywhere; or "never". If it `is_linear`, its gradient
    is right even where its value is not.
    """

    holds: Literal["always", "if checked", "never"]
    is_linear: bool


class Along(NamedTuple):
    """A coordinate ``(i * step + start) // repeat``, where i runs along `axis` (or is 0 for None)."""

    axis: int | None
    step: int = 1
    start: int = 0
    repeat: int = 1


class View(NamedTuple):
    """The arg, read at one `Along` for each of its axes. Axes keep their order."""

    coordinates: tuple[Along, ...]


class Transpose(NamedTuple):
    """The arg, with its `axes` in that order."""

    axes: tuple[int, ...]


class Reshape(NamedTuple):
    """The elements of the arg, in row-major order."""


class Concat(NamedTuple):
    """The args, one after the other along `axis`."""

    axis: int


class Take(NamedTuple):
    """The first arg, with its axes from `axis` on read at the other args, one each.

    Those are int64, in range and all of one shape, which replaces the axes that they address.
    """

    axis: int


class Scatter(NamedTuple):
    """The first arg, with the second combined in at the places that a `Take` at the others would read.

    Those have at least one axis, and the updates come in row-major order. Without a `reducer` the last wins.
    A place's state has the dtype of the updates, and is rounded once. If it `drops`, a position may be out
    of range, and its updates are left out.

    `start` says how a kernel comes by the first arg. It may "copy" it; or change it "in place", if it is the
    call's `out`; or leave the result "unset" where nothing is written, if nothing reads that.
    """

    axis: int
    reducer: Reducer | None
    drops: bool = False
    start: Literal["copy", "in place", "unset"] = "copy"


class Sorted(NamedTuple):
    """The numbers of the arg's entries, stably sorted, and then how many are less than each of 0 to `size`.

    The arg is 1-D and int64, and lies in [-1, `size`).
    """

    size: int


class Stored(NamedTuple):
    """The arg, which kernels keep in memory rather than fuse into its reader."""


class Windows(NamedTuple):
    """The args, folded over a window along each axis that has one. `Folded` reads the results."""

    folding: Folding
    windows: tuple[Window | None, ...]

    @property
    def axes(self) -> list[int]:
        return [axis for axis, window in enumerate(self.windows) if window]

    @property
    def is_global(self) -> bool:
        """Whether it folds whole axes."""
        return all(window.is_global for window in self.windows if window)


class Stencil(NamedTuple):
    """As `Windows`, but only at the `taps`, or weighted by them. A `pad_mode` gives the padding values.

    Under "constant", a 0-d arg for each channel follows the channels.
    """

    folding: Folding
    windows: tuple[Window | None, ...]
    taps: Taps
    pad_mode: str | None

    @property
    def axes(self) -> list[int]:
        return [axis for axis, window in enumerate(self.windows) if window]


class Bags(NamedTuple):
    """The args, folded along `axis`, which disappears. `Folded` reads the results.

    If `ragged`, two more args follow: the start and the length of each run along that axis,
    which becomes the axis of the runs.
    """

    folding: Folding
    axis: int
    ragged: bool

    @property
    def axes(self) -> list[int]:
        return [self.axis]


class Ranks(NamedTuple):
    """Picks from the first arg's sorted elements in each window. A second arg says which are valid."""

    ranking: Ranking
    windows: tuple[Window | None, ...]


class Folded(NamedTuple):
    """One result of the `Windows`, `Bags` or `Ranks` that is its arg."""

    channel: int


NodeOp = (
    Input
    | Number
    | Constant
    | Ramp
    | Apply
    | Require
    | Shortcut
    | View
    | Transpose
    | Reshape
    | Concat
    | Take
    | Scatter
    | Sorted
    | Stored
    | Windows
    | Stencil
    | Bags
    | Ranks
    | Folded
)


def constant(value: complex, dtype: DType = int64) -> Node:
    return Node(Constant(value), (), (), dtype)


def ramp(shape: Shape, steps: Sequence[int], dtype: DType = int64) -> Node:
    return Node(Ramp(tuple(steps)), (), shape, dtype)


def coordinate(shape: Shape, axis: int, dtype: DType = int64) -> Node:
    """Each element's position along `axis`."""
    return spread(ramp((shape[axis],), (1,), dtype), (axis,), shape)


def positions_in(shape: Shape, axes: Iterable[int]) -> Node:
    """Each element's row-major position within `axes`."""
    steps, size = [0] * len(shape), 1
    for axis in sorted(axes, reverse=True):
        steps[axis] = size
        size *= shape[axis]
    return ramp(shape, steps, int32 if surely(size < int32.max) else int64)


def apply(function: Element, dtype: DType, *args: Node, options: tuple[Hashable, ...] = ()) -> Node:
    """Element logic over `args`, which broadcast together."""
    shape = broadcast_shapes(arg.shape for arg in args)
    args = tuple([broadcast(arg, shape) if arg.shape else arg for arg in args])
    return Node(Apply(function, options), args, shape, dtype)


def require(value: Node, ok: Node, error: Callable[..., Exception], argument: str, *witnesses: Node) -> Node:
    checked = tuple(broadcast(node, value.shape) for node in (ok, *witnesses))
    return Node(Require(error, argument), (value, *checked), value.shape, value.dtype)


def shortcut(op: Shortcut, quick: Node, careful: Node, *check: Node) -> Node:
    return Node(op, (quick, careful, *check), quick.shape, quick.dtype)


def view(x: Node, coordinates: Sequence[Along], shape: Shape) -> Node:
    axes = [along.axis for along in coordinates if along.axis is not None]
    assert axes == sorted(set(axes)), "a view keeps the order of axes"
    return Node(View(tuple(coordinates)), (x,), shape, x.dtype)


def spread(x: Node, axes: Iterable[int], shape: Shape) -> Node:
    """`x` with its axes placed at `axes` of `shape`, and repeated along all that it lacks."""
    if are_alike(x.shape, shape):
        return x
    along = [Along(to if are_alike([size], [shape[to]]) else None) for size, to in zip(x.shape, axes)]
    return view(x, along, shape)


def broadcast(x: Node, shape: Shape) -> Node:
    return spread(x, range(len(shape) - x.ndim, len(shape)), shape)


def take(x: Node, axis: int, positions: Sequence[Node]) -> Node:
    inner = broadcast_shapes(position.shape for position in positions)
    shape = x.shape[:axis] + inner + x.shape[axis + len(positions) :]
    return Node(Take(axis), (x, *[broadcast(position, inner) for position in positions]), shape, x.dtype)


def fold(op: Windows | Stencil | Bags, args: Sequence[Node], shape: Shape) -> list[Node]:
    node = Node(op, tuple(args), shape, args[0].dtype)
    return [Node(Folded(i), (node,), shape, dtype) for i, dtype in enumerate(op.folding.dtypes)]


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(a == b or a == 1 for a, b in zip(shape[::-1], target[::-1]))


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not shape or not result or are_alike(shape, result):
            result = result or shape
            continue
        left, right = (1,) * (len(shape) - len(result)) + result, (1,) * (len(result) - len(shape)) + shape
        joined = []
        for a, b in zip(left, right):
            # An open size is compared with 1 only where nothing else decides.
            keeps = not is_one(a) and (is_one(b) or a == b or b == 1)
            if not keeps and a != 1:
                raise ValueError(f"shapes {result} and {shape} do not broadcast together")
            joined.append(a if keeps else b)
        result = tuple(joined)
    return result


class HasArgs(Protocol):
    @property
    def args(self) -> Sequence[Self]: ...


Vertex = TypeVar("Vertex", bound=HasArgs)


def in_order(results: Iterable[Vertex], is_leaf: Callable[[Vertex], bool] | None = None) -> list[Vertex]:
    """Every node that `results` depend on, each after its args. It does not look behind a leaf."""
    ordered: list[Vertex] = []
    seen: set[Vertex] = set()
    pending = [(node, False) for node in results][::-1]
    while pending:
        node, ready = pending.pop()
        if ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if not (is_leaf and is_leaf(node)):
                pending += [(arg, False) for arg in reversed(node.args)]
    return ordered
