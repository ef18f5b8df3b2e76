"""What a reducer is, and how windows and bags are folded with some."""

from __future__ import annotations

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

from xops._ir import graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, float32
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, NamespaceOf, Own, Value
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.windows import Window, pooled_shape

BLOCK_ENTRIES = 2048  # a run that `drifts` is folded this many at a time

State = Sequence[Value]


class Gradient(enum.Enum):
    """Where the gradient of a group's result goes."""

    TO_EVERY_ELEMENT = "unchanged"
    TO_THE_WINNER = "to the element whose position is the second value of the state"
    BY_LIBRARY = "wherever the library finds by differentiating `combine`; there is no kernel"


class Reducer(ABC):
    """Combines the states of two parts of a group into that of both. A state is `width` values.

    That must be associative and commutative, at least within rounding, so that a schedule may fold in
    any order. Reducers of one class with equal attributes are equal.
    """

    width = 1
    drifts = False  # whether a long run in float32 loses most of its digits
    gains_from_order = False  # whether `combine` is quicker given `in_order`

    @property
    @abstractmethod
    def is_idempotent(self) -> bool:
        """Whether folding an element in twice does no harm."""

    @property
    @abstractmethod
    def gradient(self) -> Gradient: ...

    @abstractmethod
    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        """The state that changes nothing, which is what padding is."""

    @abstractmethod
    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        """`in_order` promises that no element of `later` comes before one of `earlier`."""

    def differentiable(self, folded: Node) -> Node:
        """The value of `folded`, a result of this reducer, in a form whose gradient follows xops' rules."""
        return folded

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))


class Request(NamedTuple):
    """What a user asked of a `Reduction`."""

    source: DType  # of the elements, before they were widened
    target: DType
    chose_dtype: bool = False  # if so, an integer result is exact and saturates; else it wraps
    skipna: bool = False  # only for floats
    p: float = 2
    q: float = 0.5
    ddof: float = 0


class MinCounts(NamedTuple):
    """The default `min_count`: with at most `skipna`, with another option of validity, and with `nodata`."""

    plain: int = 1
    asked: int = 1
    with_nodata: int = 1


class Reduction(Reducer):
    """A reducer that users can name as an `op`."""

    works_on_bags = True
    divides_by_count = False
    needs_counts = False  # whether it reads `Groups.counts` even so
    takes: tuple[str, ...] = ()  # of the options "q", "ddof" and "weights"
    handles_skipna = False  # if not, a pool leaves NaN out of `Groups.present` and asks for no `skipna`
    has_empty_value = False  # whether it gives something for no elements
    min_counts = MinCounts()
    # Whether the result lies among the elements, so that codes with one scale can stay codes.
    stays_in_range = False

    @abstractmethod
    def result_dtype(self, source: DType) -> DType: ...

    @abstractmethod
    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        """Start a state from each element of `x`, fold the `groups`, and finish their states.

        `x` has a dtype with arithmetic. The caller converts the result to the target.
        """


class Folding(NamedTuple):
    """Reducers that fold side by side. Their states' values in a row are the channels, each with a dtype."""

    reducers: tuple[Reducer, ...]
    dtypes: tuple[DType, ...]

    def parts(self) -> Iterator[tuple[Reducer, slice]]:
        """Each reducer, with its channels."""
        first = 0
        for reducer in self.reducers:
            yield reducer, slice(first, first + reducer.width)
            first += reducer.width

    def reducer_of(self, channel: int) -> Reducer:
        return next(reducer for reducer, own in self.parts() if channel < own.stop)

    @property
    def is_idempotent(self) -> bool:
        return all(reducer.is_idempotent for reducer in self.reducers)

    @property
    def rounds(self) -> bool:
        """Whether the order of folding shows in the result's bits."""
        return any(
            not reducer.is_idempotent and self.dtypes[own][0].kind in "fc" for reducer, own in self.parts()
        )

    @property
    def drifts(self) -> bool:
        return any(reducer.drifts and float32 in self.dtypes[own] for reducer, own in self.parts())

    @property
    def identity(self) -> list[float]:
        """A number for each channel."""
        return [value for reducer, own in self.parts() for value in reducer.identity(self.dtypes[own])]

    def identities(self, xp: NamespaceOf[Own]) -> list[Own]:
        return [xp.constant(value, dtype) for value, dtype in zip(self.identity, self.dtypes)]

    def combine(
        self, xp: NamespaceOf[Own], earlier: Sequence[Own], later: Sequence[Own], in_order: bool = False
    ) -> list[Own]:
        namespace, a, b = cast("tuple[Namespace, State, State]", (xp, earlier, later))
        states = (r.combine(namespace, a[own], b[own], self.dtypes[own], in_order) for r, own in self.parts())
        return cast("list[Own]", [value for state in states for value in state])

    def over_windows(self, channels: Sequence[Node], windows: Sequence[Window | None]) -> list[Node]:
        moving = tuple(None if w is None or w.is_trivial else w for w in windows)
        if not any(moving):
            return list(channels)
        shape = pooled_shape(channels[0].shape, moving)
        return graph.fold(graph.Windows(self, moving), channels, shape)


class Groups(NamedTuple):
    """The windows or bags that a reduction runs over."""

    fold: Callable[[Folding, Sequence[Node]], list[Node]]
    counts: Sequence[Node]  # factors of the number of elements in each
    most: int  # a bound on that number
    typical: int  # the length of the longest run of additions
    depth: Node  # a bound on the additions that any one element goes through on a CPU
    present: Node | None = None  # which elements take part, if not all
    # Two elements of each group, far apart, where those are cheap to read.
    ends: Callable[[], Sequence[Node]] | None = None
    # Those of a pool, for a reduction that is no fold of states. Its caller replaces the result of any
    # window that has no element present.
    neighbourhoods: Neighbourhoods | None = None

    def of(self, *started: tuple[Reducer, *tuple[Node, ...]]) -> list[Node]:
        """The folded channels, given each reducer with the state that every element starts."""
        nodes = [x for _, *state in started for x in state]
        folding = Folding(tuple(reducer for reducer, *_ in started), tuple(x.dtype for x in nodes))
        if self.present is not None:
            nodes = [
                where(self.present, x, graph.constant(y, x.dtype)) for x, y in zip(nodes, folding.identity)
            ]
        return self.fold(folding, nodes)

    def size(self, dtype: DType) -> Node:
        factors = [convert(x, dtype) for x in self.counts]
        return functools.reduce(lambda a, b: call("multiply", dtype, a, b), factors)
