"""A program from one byte to one byte has only 256 inputs, so it becomes a table held in registers."""

from __future__ import annotations

from collections.abc import Callable

from xops._ir.dtypes import bool_, uint8
from xops._ir.program import Access, Instruction, Program
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Site


def _varying(program: Program) -> list[int]:
    return [n for n, item in enumerate(program.data) if type(item) is Access and item.terms]


def _is_costly(step: Instruction, program: Program) -> bool:
    dtypes = [step.dtype, *(program.instructions[arg].dtype for arg in step.args)]
    return any(dtype.is_float for dtype in dtypes) or step.dtype.bits >= 32


def applies(program: Program, machine: Machine) -> bool:
    ends = [program.instructions[number] for number in _varying(program)]
    return (
        "avx512vbmi" in machine.features
        and [(step.kind, len(step.args)) for step in ends] == [("Load", 0), ("Store", 1)]
        and all(step.dtype.itemsize == 1 and step.dtype is not bool_ for step in ends)
        and all(step.kind != "Require" for step in program.instructions)
        # Byte arithmetic is as cheap as the table.
        and any(step.kind == "Apply" and _is_costly(step, program) for step in program.instructions)
    )


def tabulated(k: Frame, program: Program) -> Callable[[Site], None]:
    """Write the code that fills the table, and give the loop body that uses it."""
    b = k.b
    load, store = _varying(program)
    result = program.instructions[store].args[-1]
    source, target = (program.instructions[number].dtype for number in (load, store))
    slot = b.stack_slot("[256 x i8]")
    with b.loop(0, 256, 16) as first:
        codes = k.xp.bitcast(k.xp.astype(first, uint8) + b.constants(range(16), uint8), source)
        values = k.evaluate(program, [result], Site((), 16), given={load: codes})[result]
        b.do(f"store {values.splat(16)}, ptr {b.emit(f'getelementptr i8, ptr {slot}, {first}')}, align 1")
    table = b.value(f"load <256 x i8>, ptr {slot}, align 1", uint8, 256)
    quarters = table.split(64)

    def look_up(site: Site) -> None:
        codes = k.xp.bitcast(k.evaluate(program, [load], site)[load], uint8).splat(64)
        low, high = (
            Vec(b, b.call("llvm.x86.avx512.vpermi2var.qi.512", codes.type, first, codes, second), target, 64)
            for first, second in (quarters[:2], quarters[2:])
        )
        k.evaluate(program, [store], site, given={result: k.xp.where(codes < 128, low, high)})

    return look_up
