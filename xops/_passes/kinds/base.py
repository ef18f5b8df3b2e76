"""`Kind`: all that the passes need to know about one kind of node."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.conversions import convert, widened
from xops._ir.dtypes import float64
from xops._ir.emitter import Emitter, Index
from xops._ir.folds import Folding
from xops._ir.graph import Node
from xops._ir.loops import Loops
from xops._ir.sums import LONGEST_FLOAT32_SUM, SUM
from xops._passes.kinds.arrays import ArrayNamespace, Shaped

Request = tuple[Node, Index]
# Yields each arg that it needs at an index, is sent that one's instruction, and returns its own.
Steps = Generator[Request, int, int]
Parts = Iterator[tuple[Node, Node]]  # nodes, each with a part of its gradient


class Lowerer(Protocol):
    """The program that a node is being lowered into."""

    emitter: Emitter
    fused: Node | None  # the fold, if any, whose results the program receives directly
    loops: Loops | None  # those that it runs in, if they can be changed

    def ask_for(self, finer: list[Loops]) -> None:
        """Begin again in the `finer` loops. It returns only if that is refused."""

    def load(self, node: Node, index: Index) -> int:
        """Read `node` from memory: it is an input, or an earlier task must compute it."""

    def folded(self, node: Node, index: Index) -> int | Steps:
        """The `Folded` `node`, from a fold of this task or else from memory."""


class Backward(NamedTuple):
    """What the rules of a backward pass know."""

    active: Container[Node]  # the nodes that need a gradient
    winners: Mapping[Node, Node]  # for each argmax, an operand that holds the positions that it found
    innermost: int  # the axis along which the input is densest in memory


class Kind(ABC):
    """No rule has a default, so `rules_of` refuses a kind that lacks one."""

    # Whether each element comes from the same place in the args, so that it can be a fold's store.
    is_elementwise = False

    def allocates(self, node: Node) -> bool:
        """Whether `evaluate` gives an array with memory of its own, unless it gives one of the args."""
        return False

    @abstractmethod
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        """The portable form: the value of `node`, given those of its args and the call's operands."""

    @abstractmethod
    def lower(self, program: Lowerer, node: Node, index: Index) -> int | Steps:
        """The instruction that gives `node` at `index`."""

    @abstractmethod
    def smooth_args(self, node: Node) -> Sequence[Node]:
        """The nodes that its gradient may go to."""

    @abstractmethod
    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        """Where its `gradient` goes, as graphs that kernels can run. It may raise `Unsupported`."""

    @abstractmethod
    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        """Its chunks, given those of its args."""

    @abstractmethod
    def reads(self, node: Node, box: Box) -> list[Box]:
        """What `box` of it reads of each of its args."""

    @abstractmethod
    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        """A node for just `box` of it, from `args` that hold just what it `read`."""

    @abstractmethod
    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        """Whether one of its chunks may need several chunks of an arg, which no one task should hold."""


KINDS: dict[type, Kind] = {}


def rules_of(op: type) -> Callable[[type[Kind]], type[Kind]]:
    def register(rules: type[Kind]) -> type[Kind]:
        KINDS[op] = rules()
        return rules

    return register


def kind_of(node: Node) -> Kind:
    return KINDS[type(node.op)]


def same_op(node: Node, box: Box, args: Sequence[Node], op: graph.NodeOp | None = None) -> Node:
    """A node of the shape of `box` with the op of `node`, or with `op` in its place."""
    return Node(op or node.op, tuple(args), boxes.shape_of(box), node.dtype)


class ChunksLikeItsArgs(Kind):
    """The chunk rules of a kind whose args each have its shape, or are 0-d."""

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        return boxes.merged([known[arg] for arg in node.args], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        return [box if arg.shape else () for arg in node.args]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return same_op(node, box, args)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False


class Fold(Kind):
    """A kind whose value is a list of channels, which only `Folded` nodes read. It is a task of its own."""

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        raise AssertionError("only its channels are read")

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        raise AssertionError("only its channels have gradients")

    @abstractmethod
    def to_every_element(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        """For each element, the sum of `gradient` over the groups that hold it."""

    @abstractmethod
    def to_the_winner(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        """For each element, the sum of `gradient` over the groups that it won."""


def added_up(x: Node, fold: Callable[[Folding, Node], list[Node]], terms: int = 0) -> Node:
    """A sum of the gradient `x` by `fold`, in a dtype that holds that many `terms` without drifting."""
    wide = convert(x, float64) if terms > LONGEST_FLOAT32_SUM else widened(x)
    return convert(fold(Folding((SUM,), (wide.dtype,)), wide)[0], x.dtype)
