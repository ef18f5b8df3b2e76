"""A kernel being written: its arguments, and the code of lowered programs at a site."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import assert_never, cast, overload

from xops._ir.dtypes import DType, bool_, int64, uint8
from xops._ir.graph import Apply
from xops._ir.program import Access, Instruction, Program
from xops_backends.codegen.arguments import Argument, Size
from xops_backends.codegen.builder import Builder, Scalar, Variable, Vec, concatenated, scalar_type
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Site
from xops_backends.codegen.vectors import Vectors

_LEAST_REPEATS = 8  # of a lane; with fewer, spreading a result costs more than computing it

Item = Access | Argument | None  # an instruction's entry in `Program.data`, once its numbers are arguments


class Frame:
    """The function must have a parameter ``ptr %arguments``, or override `read_word`."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder
        self.xp = Vectors(builder)
        self.failed = Variable(builder.constant(False, bool_))  # whether any Require was false
        # Whether a sum looked as if it had left its range. Missing data looks the same.
        self.doubted = Variable(builder.constant(False, bool_))
        self._words: dict[tuple[int, str], str] = {}

    def read_word(self, word: int, kind: str) -> str:
        """Read an argument at the function's entry."""
        address = self.b.at_entry(f"getelementptr i64, ptr %arguments, i64 {word}")
        return self.b.at_entry(f"load {kind}, ptr {address}, align 1")

    def word(self, word: int, kind: str) -> str:
        if (word, kind) not in self._words:
            self._words[word, kind] = self.read_word(word, kind)
        return self._words[word, kind]

    def number(self, word: int, dtype: DType) -> Vec:
        if dtype is bool_:
            return self.number(word, uint8) != 0
        return Vec(self.b, self.word(word, scalar_type(dtype)), dtype)

    def entry(self, table: Argument, number: Scalar, dtype: DType) -> Vec:
        """An element of a table among the arguments."""
        kind, first = scalar_type(dtype), table.word * 8 // dtype.itemsize
        address = self.b.emit(f"getelementptr {kind}, ptr %arguments, {self.b.constant(number + first)}")
        alignment = dtype.itemsize if self.b.machine.is_gpu else 1
        return self.b.value(f"load {kind}, ptr {address}, align {alignment}, !invariant.load !{{}}", dtype)

    @overload
    def size(self, size: Argument) -> Vec: ...
    @overload
    def size(self, size: Size) -> Scalar: ...
    def size(self, size: Size) -> Scalar:
        """A Python int if it is known while compiling, or else an int64 scalar."""
        return self.number(size.word, int64) if isinstance(size, Argument) else size

    def memory(self, access: Access, dtype: DType, is_input: bool) -> Memory:
        assert access.slot is not None
        return Memory(
            self.xp, self.word(access.slot, "ptr"), dtype, is_input=is_input, swapped=access.swapped
        )

    def locate(self, access: Access, site: Site, indices: Sequence[Vec]) -> Offsets:
        terms = [(axis, repeat, self.size(step)) for axis, repeat, step in access.terms]
        indexed = [(indices[arg], repeat, self.size(step)) for arg, repeat, step in access.indexed]
        return offsets(self.b, site, self.size(access.start), terms, indexed)

    def run(self, program: Program, site: Site, folded: Sequence[Vec] = ()) -> list[Vec]:
        """Write `program` for the lanes of `site`, and give its results."""
        given = {
            n: folded[step.detail] for n, step in enumerate(program.instructions) if step.kind == "Folded"
        }
        values = self.evaluate(program, program.results, site, given)
        return [values[number] for number in program.results]

    def evaluate(
        self,
        program: Program,
        wanted: Sequence[int],
        site: Site,
        given: Mapping[int, Vec] = {},
    ) -> dict[int, Vec]:
        """The values of the `wanted` instructions, and of those before them that they need."""
        values = dict(given)
        for number in program.needed_by(wanted, given):
            instruction = program.instructions[number]
            args = [values[arg] for arg in instruction.args]
            at = site.with_known_bits(program.repeated_axes) if instruction.kind == "Index" else site
            values[number] = self._execute(instruction, program.data[number], args, at)
        return values

    def store_interleaved(self, first: Access, values: Sequence[Vec], site: Site) -> None:
        """Store each lane of `values` in neighbouring elements, from that of `first` on."""
        where, dtype, each = self.locate(first, site, []), values[0].dtype, range(len(values))
        assert where.varying is None
        known = [offset + n * dtype.itemsize for offset in where.known for n in each]
        loose = [(tuple([delta for delta in deltas for _ in each]), step) for deltas, step in where.loose]
        memory = self.memory(first, dtype, is_input=False)
        joined = concatenated([self.xp.astype(value, memory.stored).splat(site.width) for value in values])
        memory.store(
            Offsets(where.base, known, loose, None),
            Site((), len(known), count=None if site.count is None else site.count * len(values)),
            joined.shuffle([n * site.width + lane for lane in range(site.width) for n in each]),
        )

    def _execute(self, instruction: Instruction, item: Item, args: list[Vec], site: Site) -> Vec:
        kind, dtype, _, detail = instruction
        match kind:
            case "Apply":
                return self._apply(detail, args)
            case "Load":
                return self._load(item, dtype, args, site)
            case "BroadcastLoad":
                # Lanes that differ only along its broadcast axis, the detail, share one scalar read.
                is_shared = site.deltas.keys() == {detail}
                return self._load(item, dtype, args, site.first_lane() if is_shared else site)
            case "BroadcastMove":
                # A scalar is splat where it meets a vector, and work on it stays scalar until then.
                return args[0]
            case "Store":
                assert isinstance(item, Access)
                self.memory(item, dtype, is_input=False).store(self.locate(item, site, args), site, args[-1])
                return args[-1]
            case "Index":
                assert isinstance(item, Access)
                where = self.locate(item, site, args)
                return self.xp.astype(where.base, dtype) + where.beyond_base(self.xp, dtype)
            case "Number":
                return self.number(detail, dtype)
            case "Constant":
                assert isinstance(item, Argument)
                return self.number(item.word, dtype)
            case "Require":
                return self._require(args, site, detail)
            case "Fold" | "Folded":
                raise ValueError("the results of a fold must be given by the schedule")
            case "StoreMaximum":
                raise NotImplementedError(f"this device has no {kind} instruction")
            case _:
                assert_never(kind)

    def _apply(self, op: Apply, args: Sequence[Vec]) -> Vec:
        """Where lanes repeat, as the scales of blocks do, it works on one of each."""
        vectors, function = [x for x in args if x.lanes > 1], cast("Callable[..., Vec]", op.function.value)
        if len({None if x.few is None else x.few.lanes for x in vectors}) != 1 or vectors[0].few is None:
            return function(self.xp, *args, *op.options)
        few = function(self.xp, *[x if x.few is None else x.few for x in args], *op.options)
        if few.lanes == 1:
            return few
        result = few.shuffle([lane * few.lanes // vectors[0].lanes for lane in range(vectors[0].lanes)])
        result.few = few
        return result

    def _load(self, item: Item, dtype: DType, indices: Sequence[Vec], site: Site) -> Vec:
        assert isinstance(item, Access)
        if (guess := self._likely_multiple(item, site)) is None:
            return self._load_lanes(item, dtype, indices, site)
        (axis, multiple), value = guess, Variable(self.b.constant(0, dtype).splat(site.width))
        is_aligned = self.b.constant(site.at[axis]) & multiple - 1 == 0
        with self.b.when(is_aligned):
            aligned = site._replace(multiples={**site.multiples, axis: multiple})
            value.set(self._load_lanes(item, dtype, indices, aligned))
        with self.b.when(~is_aligned):
            value.set(self._load_lanes(item, dtype, indices, site))
        return value.get()

    def _likely_multiple(self, access: Access, site: Site) -> tuple[int, int] | None:
        """An axis with repeats, and what its coordinate must be a multiple of to spare a gather."""
        for axis, repeat, _ in () if self.b.machine.is_gpu else access.terms:
            deltas = site.deltas.get(axis, (0,))
            if (
                repeat > 1
                and repeat.bit_count() == 1
                and axis not in site.multiples
                and min(deltas) == 0 < max(deltas)
            ):
                return axis, min(repeat, 1 << max(deltas).bit_length())
        return None

    def _load_lanes(self, item: Access, dtype: DType, indices: Sequence[Vec], site: Site) -> Vec:
        where = self.locate(item, site, indices)
        value = self.memory(item, dtype, is_input=True).load(where, site)
        if where.varying is None and not where.loose and not self.b.machine.is_gpu:
            repeats = math.gcd(*[len(list(run)) for _, run in itertools.groupby(where.known)])
            if _LEAST_REPEATS <= repeats < value.lanes:
                value.few = value.shuffle(range(0, value.lanes, repeats))
        return value

    def _require(self, args: list[Vec], site: Site, watch: str | None) -> Vec:
        for ok in args[1:]:
            live, flag = site.live() if ok.lanes > 1 else None, self.doubted if watch else self.failed
            flag.set(flag.get() | (~ok if live is None else ~ok & live).any())
        return args[0]
