"""Lowered programs, and the tasks that a backend turns into kernels.

A program computes one element at given coordinates. Its instructions hold no size, stride or
number: those stand beside them, so that programs of one structure share a kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xops._ir.dtypes import DType
from xops._ir.graph import Shape
from xops._ir.windows import Window, pooled_shape

if TYPE_CHECKING:
    from xops._ir.folds import Folding
    from xops._ir.ranks import Ranking
    from xops._ir.taps import Taps

Opcode = Literal[
    "Load", "BroadcastLoad", "BroadcastMove", "Index", "Constant", "Number", "Fold", "Folded",
    "Apply", "Require", "Store", "StoreMaximum",
]  # fmt: skip
LOADS = ("Load", "BroadcastLoad")


class Term(NamedTuple):
    """``coordinate // repeat * step``, a part of an address."""

    axis: int
    repeat: int
    step: int


class Access(NamedTuple):
    """An address in bytes into the call's buffer number `slot`; with no slot, just that number.

    It is `start`, plus `terms` of the coordinates, plus `indexed` terms, whose `axis` is the
    number of an arg of the instruction.
    """

    slot: int | None
    start: int
    terms: tuple[Term, ...]
    indexed: tuple[Term, ...] = ()
    swapped: bool = False  # the other byte order

    def step(self, axis: int) -> int:
        return sum([term.step for term in self.terms if term.axis == axis])


class Instruction(NamedTuple):
    """One step. `args` are the numbers of earlier ones.

    ==============================  ==================================================
    kind                            detail
    ==============================  ==================================================
    Load, Index                     its `Access` in `Program.data`
    BroadcastLoad                   likewise. Once the loops are ordered, the detail is the inner
                                    loop's axis if one read serves all of it, and else None.
    Store                           like Load; the value is the last arg
    StoreMaximum                    like Store, but atomic; only a GPU's scatter has it
    Constant                        its value in `Program.data`
    Number                          the slot of the call's operand
    BroadcastMove                   whether the last axis grows from 1
    Apply                           the `graph.Apply`
    Require                         None; the args are a value and a condition.
                                    For a shortcut, "range": the condition counts only if a float
                                    overflowed or underflowed. Or "overflow", with no condition.
    Fold                            the `Folding` of its args along a row; only a `RowTask` has it
    Folded                          the channel of its arg, or with none of the task's fold
    ==============================  ==================================================
    """

    kind: Opcode
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = None


class Program(NamedTuple):
    instructions: tuple[Instruction, ...]
    data: tuple[Any, ...]  # an Access, a number or None for each instruction
    results: tuple[int, ...]  # the stores, or the values that the task consumes

    @property
    def accesses(self) -> list[Access]:
        return [item for item in self.data if type(item) is Access]

    @property
    def repeated_axes(self) -> list[int]:
        """Those along which neighbours share a read, as packed codes and the scales of blocks do."""
        return sorted({term.axis for access in self.accesses for term in access.terms if term.repeat > 1})

    def needed_by(self, results: Iterable[int], given: Container[int] = ()) -> list[int]:
        """The instructions that `results` depend on, in order, if the values of `given` are at hand."""
        needed = set(results)
        for number in range(max(needed, default=-1), -1, -1):
            if number in given:
                needed.discard(number)
            elif number in needed:
                needed.update(self.instructions[number].args)
        return sorted(needed)

    def only(self, results: Sequence[int]) -> Program:
        """The part that computes `results`."""
        kept = self.needed_by(results)
        if len(kept) == len(self.instructions):
            return self._replace(results=tuple(results))
        moved = {old: new for new, old in enumerate(kept)}
        instructions = [self.instructions[number] for number in kept]
        return Program(
            tuple([step._replace(args=tuple([moved[arg] for arg in step.args])) for step in instructions]),
            tuple([self.data[number] for number in kept]),
            tuple([moved[number] for number in results]),
        )

    def __str__(self) -> str:
        lines = []
        for number, ((kind, dtype, args, detail), item) in enumerate(zip(self.instructions, self.data)):
            words = [kind, *(f"%{arg}" for arg in args)]
            if kind == "Apply":
                words[0], options = str(detail.function), list(map(str, detail.options))
                words += [f"({', '.join(options)})"] if options else []
            elif type(item) is Access:
                words.append(_address_text(item, args))
            elif kind == "Fold":
                words.append(f"({', '.join(type(reducer).__name__ for reducer in detail.reducers)})")
            elif kind in ("Constant", "Number", "Folded"):
                words.append(repr(item) if kind == "Constant" else f"#{detail}")
            lines.append(("" if kind == "Store" else f"%{number} = ") + f"{' '.join(words)} : {dtype}")
        return "\n".join(lines)


def _address_text(access: Access, args: tuple[int, ...]) -> str:
    named = [(f"i{term.axis}", term) for term in access.terms]
    named += [(f"%{args[term.axis]}", term) for term in access.indexed]
    parts = [f"{name}{f'//{term.repeat}' * (term.repeat != 1)}*{term.step}" for name, term in named]
    address = " + ".join(parts + [str(access.start)] * (access.start != 0 or not parts))
    return f"[{address}]" if access.slot is None else f"#{access.slot}[{address}]"


def fuse_broadcast_loads(program: Program) -> Program:
    """Make one BroadcastLoad of each Load whose only user broadcasts it along the last axis."""
    instructions, data = list(program.instructions), list(program.data)
    users = Counter(arg for instruction in instructions for arg in instruction.args)
    for number, move in enumerate(instructions):
        if move.kind == "BroadcastMove" and move.detail:
            (source,) = move.args
            if instructions[source].kind == "Load" and users[source] == 1:
                instructions[number] = instructions[source]._replace(kind="BroadcastLoad")
                data[number] = data[source]
    return Program(tuple(instructions), tuple(data), program.results).only(program.results)


class Allocation(NamedTuple):
    """A dense array to allocate. `order` lists its axes from the outermost in memory."""

    shape: Shape
    dtype: DType
    order: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        strides, stride = [0] * len(self.shape), self.dtype.itemsize
        for axis in reversed(self.order):
            strides[axis] = stride
            stride *= self.shape[axis]
        return tuple(strides)


class MapTask(NamedTuple):
    """Run `program` at every coordinate of `shape`."""

    shape: Shape
    program: Program


class ScatterTask(NamedTuple):
    """`program` has two results: a store at a computed place, and whether that lies in the array.

    The store runs at every coordinate of `shape` where it does, and may load the place first. Stores that
    differ only along the `ordered` axes may meet. A CPU runs those in row-major order.
    """

    shape: Shape
    program: Program
    ordered: tuple[int, ...]
    addressed: Shape  # the size of the axis that each of the store's positions points into
    is_in_place: bool  # then it must not run once a check has failed


class SortTask(NamedTuple):
    """A `graph.Sorted` of keys of `shape`. These are the slots of dense arrays that only kernels write."""

    shape: Shape
    size: int
    keys: int
    result: int


class WindowTask(NamedTuple):
    """Fold the results of `load`, which runs over `shape`, and run `store` once for each window."""

    shape: Shape
    windows: tuple[Window | None, ...]
    folding: Folding
    load: Program
    store: Program


class StencilTask(NamedTuple):
    """A `WindowTask` for a `graph.Stencil`. The results of `load` are its args."""

    shape: Shape
    windows: tuple[Window | None, ...]
    folding: Folding
    load: Program
    store: Program
    taps: Taps
    pad_mode: str | None


class RankTask(NamedTuple):
    """A `WindowTask` for a `graph.Ranks`. The results of `load` are its args."""

    shape: Shape
    windows: tuple[Window | None, ...]
    ranking: Ranking
    load: Program
    store: Program


def outputs_of(task: WindowTask | StencilTask | RankTask) -> Shape:
    """The shape that its `store` runs over."""
    return pooled_shape(task.shape, task.windows)


class BagTask(NamedTuple):
    """At every coordinate of `shape`, fold the results of `load` over a bag, and run `store`.

    The first `bag_rank` axes say which bag. `load` has one more axis, the last, for the entry,
    below `entries`. `bounds` gives a bag's first entry and their number; without it a bag has all.
    """

    shape: Shape
    bag_rank: int
    entries: int
    folding: Folding
    bounds: Program | None
    load: Program
    store: Program


class RowTask(NamedTuple):
    """Run `program` at every coordinate of `shape`. Its folds take in all of the `axes`, a row.

    What does not change along a row, such as the store of a fold's result, runs once for each.
    """

    shape: Shape
    axes: tuple[int, ...]
    program: Program


Task = MapTask | ScatterTask | SortTask | WindowTask | StencilTask | RankTask | BagTask | RowTask
