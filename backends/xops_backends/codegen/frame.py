"""A kernel being written: its arguments, and the code of lowered programs at a site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xops._ir.dtypes import DType, bool_, int64, uint8
from xops._ir.program import LOADS, Access, Instruction, Program, Term
from xops_backends.codegen.arguments import Argument, Size
from xops_backends.codegen.builder import Builder, Variable, Vec, scalar_type
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Site
from xops_backends.codegen.vectors import Vectors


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

    def size(self, size: Size) -> Any:
        """A Python int if it is known while compiling, or else an int64 scalar."""
        return self.number(size.word, int64) if type(size) is Argument else size

    def memory(self, access: Access, dtype: DType, is_input: bool) -> Memory:
        assert access.slot is not None
        return Memory(
            self.xp, self.word(access.slot, "ptr"), dtype, is_input=is_input, swapped=access.swapped
        )

    def locate(self, access: Access, site: Site, indices: Sequence[Vec]) -> Offsets:
        terms = [Term(axis, repeat, self.size(step)) for axis, repeat, step in access.terms]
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
            if instruction.kind != "Require":
                values[number] = self._execute(instruction, program.data[number], args, site)
            else:
                values[number] = self._require(args, site, instruction.detail)
        return values

    def _execute(self, instruction: Instruction, item: Any, args: list[Vec], site: Site) -> Vec:
        kind, dtype, _, detail = instruction
        if kind == "Apply":
            return detail.function.value(self.xp, *args, *detail.options)
        if kind in LOADS:
            # A BroadcastLoad's address does not vary along the last axis, so lanes there share one read.
            return self.memory(item, dtype, is_input=True).load(self.locate(item, site, args), site)
        if kind == "Store":
            self.memory(item, dtype, is_input=False).store(self.locate(item, site, args), site, args[-1])
            return args[-1]
        if kind == "Index":
            where = self.locate(item, site, args)
            return self.xp.astype(where.base, dtype) + where.beyond_base(self.xp, dtype)
        if kind == "BroadcastMove":
            return args[
                0
            ]  # a scalar is splat where it meets a vector, and work on it stays scalar until then
        return self.number(detail if kind == "Number" else item.word, dtype)

    def _require(self, args: list[Vec], site: Site, watch: str | None) -> Vec:
        for ok in args[1:]:
            live, flag = site.live() if ok.lanes > 1 else None, self.doubted if watch else self.failed
            flag.set(flag.get() | (~ok if live is None else ~ok & live).any())
        return args[0]
