"""What all CUDA kernels share. Each takes one block of words by value, and no thread waits for another."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from xops import _forks
from xops._ir.dtypes import DType, uint32
from xops._ir.program import LOADS, Access, Instruction, Program, Term
from xops._ir.sizes import gcd, is_open, may_specialise, plain
from xops_backends.codegen import targets
from xops_backends.codegen.arguments import Argument, Arguments
from xops_backends.codegen.builder import Builder, Vec
from xops_backends.codegen.frame import Frame, Item
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Site
from xops_backends.cuda.memory import POINTER, WIDEST, GlobalMemory

MOST_CHANNELS = 8  # a last axis of up to this many elements can lie within one thread
_TARGETS = (75, 80, 90)  # the compute capabilities that PTX is written for

Schedule = TypeVar("Schedule", bound=Hashable)


class Scheduled(NamedTuple, Generic[Schedule]):
    """``write(kernel, schedule)`` gives the code, which `blocks` blocks of threads must run."""

    write: Callable[[Kernel, Schedule], None]
    schedule: Schedule
    blocks: int


def dividing(most: int, *sizes: int, otherwise: int = 1) -> int:
    """The greatest divisor of `most` and all `sizes`. Open ones get just two kernels: it, or `otherwise`."""
    most = plain(gcd(most, *[size for size in sizes if not is_open(size)]))
    if most == 1 or (found := gcd(most, *sizes)) == most:
        return most
    return plain(found) if may_specialise(found) else plain(gcd(otherwise, found))


class AlignedArguments(Arguments):
    """Also notes, for each access, the alignment that its arguments will have."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.alignments: dict[Access, int] = {}

    def bind(self, program: Program, spanned: Container[int] = (), lanes: int = 1) -> Program:
        """`program` for `lanes` along the `spanned` axes, where short steps are compiled in."""

        def is_fixed(term: Term, itemsize: int) -> bool:
            step = term.step
            if term.axis not in spanned:
                return not is_open(step) and step == itemsize
            return step == itemsize or (
                abs(step) <= MOST_CHANNELS * itemsize and step % itemsize == 0 and may_specialise(step)
            )

        bound = self.program(program, is_fixed)
        for step, access, key in zip(program.instructions, program.data, bound.data):
            if type(access) is Access and access.slot is not None:
                size, terms = step.dtype.itemsize, list(zip(access.terms, key.terms))
                loose = [term.step for term, given in terms if type(given.step) is Argument]
                wide = any(t.axis in spanned and type(given.step) is not Argument for t, given in terms)
                parts = (access.start, *[term.step for term in access.indexed], *loose)
                most = WIDEST if wide else size
                if any(map(is_open, parts)):  # an alignment beyond the lanes' own would only split kernels
                    most = gcd(most, size * lanes)
                self.alignments[key] = dividing(most, self.alignments.get(key, 0), *parts, otherwise=size)
        return bound


class Kernel(Frame):
    """Besides the usual instructions it has StoreMaximum, an atomic maximum of a single lane."""

    def __init__(self, builder: Builder, alignments: Mapping[Access, int]) -> None:
        super().__init__(builder)
        self._alignments = alignments
        self.thread, self.block = (
            Vec(builder, builder.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32"), uint32)
            for name in ("tid", "ctaid")
        )

    def read_word(self, word: int, kind: str) -> str:
        address = self.b.at_entry(f"getelementptr i64, ptr %arguments, i64 {word}")
        return self.b.at_entry(f"load {kind}, ptr {address}, align 8")

    def memory(self, access: Access, dtype: DType, is_input: bool) -> GlobalMemory:
        assert access.slot is not None
        return GlobalMemory(self.xp, self.word(access.slot, POINTER), dtype, access, self._alignments[access])

    def evaluate_together(
        self, program: Program, wanted: Sequence[int], sites: Sequence[Site]
    ) -> list[dict[int, Vec]]:
        """`evaluate` at each site, with the loads of all sites first, so that they are in flight at once."""
        loads = [n for n in program.needed_by(wanted) if program.instructions[n].kind in LOADS]
        direct = [n for n in loads if not program.instructions[n].args]
        values: list[dict[int, Vec]] = [{} for _ in sites]
        for stage in (direct, *([n] for n in loads if program.instructions[n].args), wanted):
            values = [self.evaluate(program, stage, site, given) for site, given in zip(sites, values)]
        return values

    def run_together(self, program: Program, sites: Sequence[Site]) -> list[list[Vec]]:
        values = self.evaluate_together(program, program.results, sites)
        return [[found[n].splat(site.width) for n in program.results] for site, found in zip(sites, values)]

    def _execute(self, instruction: Instruction, item: Item, args: list[Vec], site: Site) -> Vec:
        if instruction.kind != "StoreMaximum":
            return super()._execute(instruction, item, args, site)
        assert isinstance(item, Access)
        self.memory(item, instruction.dtype, False).store_maximum(self.locate(item, site, args), args[-1])
        return args[-1]


class Variant(NamedTuple):
    """All that a kernel's code depends on. The word `status` points to the flag of a failed check."""

    write: Callable[[Kernel, Any], None]
    schedule: Hashable
    alignments: tuple[tuple[Access, int], ...]
    words: int
    status: int | None
    machine: Machine

    def source(self) -> str:
        """The LLVM IR."""
        k = Kernel(Builder(self.machine), dict(self.alignments))
        self.write(k, self.schedule)
        if self.status is not None:
            with k.b.when(k.failed.get()):
                k.b.do(f"store i32 1, {POINTER} {k.word(self.status, POINTER)}, align 4")
        k.b.do("ret void")
        # noimplicitfloat keeps LLVM from merging loads, for which it would read a few bytes past an array.
        parameter = f"ptr byval([{self.words} x i64]) align 8 %arguments"
        header = f"ptx_kernel void @kernel({parameter}) nounwind noimplicitfloat"
        return targets.module_text([k.b.function(header)], k.b.declarations)


def machine_for(capability: int) -> Machine:
    """The driver compiles PTX for any later GPU, so a few targets serve. PTX 8.1 allows long arguments."""
    target = max(known for known in _TARGETS if known <= capability)
    return Machine("nvptx64-nvidia-cuda", f"sm_{target}", frozenset({"ptx81"}))


def ptx(source: str, machine: Machine) -> str:
    with _forks.lock:
        return targets.target_machine(machine).emit_assembly(targets.optimised(source, machine))
