"""Turns nodes into the instructions that compute one of their elements.

Lowering a node at an index lowers its args at the indices that they are read at. So views and
gathers cost no pass of their own: they end up in the addresses of the loads.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from xops._core import graph, shortcuts
from xops._core.dtypes import int64
from xops._core.graph import Node
from xops._core.program import Access, Instruction, Program, Term, Unsupported, fuse_broadcast_loads

# A value is computed anew for each index that it is read at, which in a chain grows exponentially.
_MOST_VALUES = 20_000


class Buffer(NamedTuple):
    """An array in memory: its number among the call's buffers, and its strides in bytes."""

    slot: int
    strides: tuple[int, ...]
    swapped: bool = False


class Coordinate(NamedTuple):
    """``i * step + start`` or ``i // repeat``. i is a loop's `axis`, an instruction's `value`, or 0."""

    axis: int | None = None
    value: int | None = None
    step: int = 1
    start: int = 0
    repeat: int = 1
    skips: bool = False  # whether some positions along the axis may never be read


Index = tuple[Coordinate, ...]
Request = tuple[Node, Index]
Steps = Generator[Request, int, Any]


def loop_index(axes: Sequence[int]) -> Index:
    return tuple([Coordinate(axis) for axis in axes])


def _has_few_channels(source: Node, axis: int) -> bool:
    return type(source.op) is graph.Input and 0 < axis == source.ndim - 1 and 1 < source.shape[axis] <= 4


def _if_at(xp: Any, position: Any, chosen: Any, otherwise: Any, channel: int) -> Any:
    return xp.where(position == channel, chosen, otherwise)


class Lowering:
    """One program in the making.

    `stored(node)` gives the buffer of an input, or of a node that an earlier task must compute.
    `fused` is the fold, if any, whose results this program receives directly.
    """

    def __init__(self, stored: Callable[[Node], Buffer], fused: Node | None = None) -> None:
        self._stored = stored
        self._fused = fused
        self._fused_at = loop_index(range(fused.ndim)) if fused else None
        self._instructions: list[Instruction] = []
        self._data: list[Any] = []
        self._numbers: dict[Any, int] = {}

    def value(self, node: Node, index: Index) -> int:
        """The instruction that gives `node` at `index`."""
        # Generators stand in for recursion, which a long chain of operations would exhaust.
        request = (node, index)
        stack = [(request, self._lower(*request))]
        answer: Any = None
        while stack:
            try:
                request = stack[-1][1].send(answer)
            except StopIteration as finished:
                answer = self._numbers[stack.pop()[0]] = finished.value
            else:
                answer = self._numbers.get(request)
                if answer is None:
                    if len(self._numbers) > _MOST_VALUES:
                        raise Unsupported("slices or gathers of computed values would repeat too much work")
                    stack.append((request, self._lower(*request)))
        return answer

    def store(self, value: int, buffer: Buffer, index: Index) -> int:
        access, args = self._access(buffer, index)
        return self._emit(Instruction("Store", self._instructions[value].dtype, (*args, value)), access)

    def loads(self, value: int) -> list[Access]:
        """The memory that `value` is computed from."""
        program = Program(tuple(self._instructions), tuple(self._data), ())
        found = (program.data[number] for number in program.needed_by([value]))
        return [item for item in found if type(item) is Access and item.slot is not None]

    def finish(self, results: Sequence[int]) -> Program:
        return fuse_broadcast_loads(Program(tuple(self._instructions), tuple(self._data), tuple(results)))

    def _emit(self, instruction: Instruction, item: Any = None, identity: Any = None) -> int:
        key = (instruction, identity or item)
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self._instructions)
            self._instructions.append(instruction)
            self._data.append(item)
        return number

    def _lower(self, node: Node, index: Index) -> Steps:
        op, kind = node.op, type(node.op)
        if kind is graph.Apply:
            args = []
            for arg in node.args:
                args.append((yield arg, index if arg.shape else ()))
            return self._emit(Instruction("Apply", node.dtype, tuple(args), op))
        if kind is graph.Constant:
            # Equal constants stay apart, or a coincidence of sizes would change the structure.
            return self._emit(Instruction("Constant", node.dtype), op.value, identity=node)
        if kind is graph.Number:
            return self._emit(Instruction("Number", node.dtype, (), op.slot))
        if kind is graph.Ramp:
            return self._index(node.dtype, op.steps, index)
        if kind is graph.View:
            return (yield from self._view(node, index))
        if kind is graph.Take:
            return (yield from self._take(node, index))
        # A check that this loop would not see in full gets a pass of its own.
        if kind is graph.Require and not any(at.skips for at in index):
            value, watch = (yield node.args[0], index), self._watch(node)
            if watch == "overflow":  # the processor notes that by itself
                return self._emit(Instruction("Require", node.dtype, (value,), watch))
            return self._emit(Instruction("Require", node.dtype, (value, (yield node.args[1], index)), watch))
        if kind is graph.Folded and node.args[0] is self._fused and index == self._fused_at:
            return self._emit(Instruction("Folded", node.dtype, (), op.channel))
        access, indices = self._access(self._stored(node), index)
        return self._emit(Instruction("Load", node.dtype, indices), access)

    def _watch(self, check: Node) -> str | None:
        """What would fail `check`, if it is that of a shortcut whose sums this very kernel adds up."""
        if not shortcuts.is_check(check.op):
            return None
        source = check.args[1]
        while type(source.op) is graph.Apply:
            source = source.args[0]
        return check.op.argument if source.args[:1] == (self._fused,) else None

    def _view(self, node: Node, index: Index) -> Steps:
        value = yield node.args[0], self._viewed(node, index)
        used = {along.axis for along in node.op.coordinates}
        grown = [axis for axis, size in enumerate(node.shape) if size != 1 and axis not in used]
        if not grown:
            return value
        return self._emit(Instruction("BroadcastMove", node.dtype, (value,), node.ndim - 1 in grown))

    def _viewed(self, node: Node, index: Index) -> Index:
        viewed = []
        for along, size in zip(node.op.coordinates, node.args[0].shape):
            read = 1 if along.axis is None else -(-node.shape[along.axis] // along.repeat)
            at = self._compose(along, index)
            viewed.append(at._replace(skips=True) if read < size else at)
        return tuple(viewed)

    def _compose(self, along: graph.Along, index: Index) -> Coordinate:
        axis, step, start, repeat = along
        if axis is None:
            return Coordinate(start=start // repeat)
        at = index[axis]
        if (step, start) != (1, 0):
            at = self._computed(at) if at.repeat != 1 else at
            at = at._replace(step=at.step * step, start=at.start * step + start)
        if repeat == 1:
            return at
        if repeat % at.step or not 0 <= at.start < at.step:
            at = self._computed(at)
        return at._replace(step=1, start=0, repeat=at.repeat * repeat // at.step)

    def _computed(self, at: Coordinate) -> Coordinate:
        return Coordinate(value=self._index(int64, (1,), (at,)), skips=at.skips)

    def _take(self, node: Node, index: Index) -> Steps:
        source, *positions = node.args
        first = node.op.axis
        last = first + positions[0].ndim
        taken = []
        for position, size in zip(positions, source.shape[first:]):
            plain, at = position, index[first:last]
            while type(plain.op) is graph.View:
                plain, at = plain.args[0], self._viewed(plain, at)
            if type(plain.op) is graph.Ramp and plain.op.steps == (1,):
                taken.append(at[0]._replace(skips=at[0].skips or plain.shape != (size,)))  # a batch axis
            else:
                taken.append(Coordinate(value=(yield position, index[first:last]), skips=True))
        if taken[0].value is not None and _has_few_channels(source, first):
            return (yield from self._selected(source, index[:first], taken[0].value))
        return (yield source, (*index[:first], *taken, *index[last:]))

    def _selected(self, source: Node, outer: Index, position: int) -> Steps:
        """Every channel, and a choice among them. Unlike a computed address, that works on whole vectors."""
        value = yield source, (*outer, Coordinate())
        for channel in range(1, source.shape[-1]):
            args = (position, (yield source, (*outer, Coordinate(start=channel))), value)
            value = self._emit(Instruction("Apply", source.dtype, args, graph.Apply(_if_at, (channel,))))
        return value

    def _index(self, dtype: Any, steps: tuple[int, ...], index: Index) -> int:
        access, args = self._access(Buffer(0, steps), index)
        return self._emit(Instruction("Index", dtype, args), access._replace(slot=None))

    def _access(self, buffer: Buffer, index: Index) -> tuple[Access, tuple[int, ...]]:
        start = 0
        terms: list[Term] = []
        indexed: list[Term] = []
        args: list[int] = []
        for at, stride in zip(index, buffer.strides):
            start += at.start * stride
            if at.value is not None:  # even with stride 0: the value may carry a check
                indexed.append(Term(len(args), at.repeat, at.step * stride))
                args.append(at.value)
            elif at.axis is not None and stride:
                terms.append(Term(at.axis, at.repeat, at.step * stride))
        return Access(buffer.slot, start, tuple(terms), tuple(indexed), buffer.swapped), tuple(args)
