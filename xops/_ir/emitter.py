"""Writes a program, instruction by instruction, and turns indices into addresses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xops._ir import sizes
from xops._ir.dtypes import DType
from xops._ir.program import Access, Instruction, Opcode, Program, Term, fuse_broadcast_loads


class Buffer(NamedTuple):
    """An array in memory: its number among the call's buffers, and its strides in bytes."""

    slot: int
    strides: tuple[int, ...]
    swapped: bool = False
    start: int = 0  # of its first element, if it is a view of that buffer


class Coordinate(NamedTuple):
    """``i * step + start`` or ``i // repeat``. i is a loop's `axis`, an instruction's `value`, or 0.

    The first form may add `more` loops, each an axis and its step, where one axis has been split.
    """

    axis: int | None = None
    value: int | None = None
    step: int = 1
    start: int = 0
    repeat: int = 1
    skips: bool = False  # whether some positions along the axis may never be read
    more: tuple[tuple[int, int], ...] = ()

    @property
    def is_linear(self) -> bool:
        return self.value is None and self.repeat == 1

    @property
    def terms(self) -> list[tuple[int, int]]:
        """Each loop that it follows, with its step."""
        return [] if self.axis is None else [(self.axis, self.step), *self.more]

    def scaled(self, step: int, start: int = 0) -> Coordinate:
        """``self * step + start``. It must not repeat."""
        more = tuple([(axis, own * step) for axis, own in self.more])
        return self._replace(step=self.step * step, start=self.start * step + start, more=more)


def linear(terms: Sequence[tuple[int, int]], start: int, skips: bool = False) -> Coordinate:
    if not terms:
        return Coordinate(start=start, skips=skips)
    (axis, step), *more = terms
    return Coordinate(axis, None, step, start, 1, skips, tuple(more))


Index = tuple[Coordinate, ...]


def loop_index(axes: Sequence[int]) -> Index:
    return tuple([Coordinate(axis) for axis in axes])


class Emitter:
    """An instruction that is emitted twice is kept once. Each is known by its number."""

    def __init__(self) -> None:
        self._instructions: list[Instruction] = []
        self._data: list[Access | complex | None] = []
        self._numbers: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._instructions)

    def emit(
        self, instruction: Instruction, item: Access | complex | None = None, identity: Hashable = None
    ) -> int:
        """`identity` stands for `item` in telling instructions apart."""
        key = (instruction, identity or sizes.key_of(item))
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self._instructions)
            self._instructions.append(instruction)
            self._data.append(item)
        return number

    def load(self, dtype: DType, buffer: Buffer, index: Index) -> int:
        access, args = _access(buffer, index)
        return self.emit(Instruction("Load", dtype, args), access)

    def store(self, value: int, buffer: Buffer, index: Index, kind: Opcode = "Store") -> int:
        access, args = _access(buffer, index)
        return self.emit(Instruction(kind, self._instructions[value].dtype, (*args, value)), access)

    def weighted_sum(self, dtype: DType, steps: tuple[int, ...], index: Index) -> int:
        """Of the coordinates of `index`, each times its step."""
        access, args = _access(Buffer(0, steps), index)
        return self.emit(Instruction("Index", dtype, args), access._replace(slot=None))

    def loads(self, value: int) -> list[Access]:
        """The memory that `value` is computed from."""
        program = Program(tuple(self._instructions), tuple(self._data), ())
        found = (program.data[number] for number in program.needed_by([value]))
        return [item for item in found if type(item) is Access and item.slot is not None]

    def unread(self, others: Sequence[int], value: int) -> list[int]:
        """Those of `others` that `value` is not computed from."""
        needed = Program(tuple(self._instructions), tuple(self._data), ()).needed_by([value])
        return [other for other in others if other not in needed]

    def finish(self, results: Sequence[int]) -> Program:
        return fuse_broadcast_loads(Program(tuple(self._instructions), tuple(self._data), tuple(results)))


def _access(buffer: Buffer, index: Index) -> tuple[Access, tuple[int, ...]]:
    start = buffer.start
    terms: list[Term] = []
    indexed: list[Term] = []
    args: list[int] = []
    for at, stride in zip(index, buffer.strides):
        start += at.start * stride
        if at.value is not None:  # even with stride 0: the value may carry a check
            indexed.append(Term(len(args), at.repeat, at.step * stride))
            args.append(at.value)
        elif at.axis is not None and stride:
            terms += [Term(axis, at.repeat, step * stride) for axis, step in at.terms]
    return Access(buffer.slot, start, tuple(terms), tuple(indexed), buffer.swapped), tuple(args)
