"""A program from one byte to one or two has only 256 inputs, so it becomes tables held in registers."""

from __future__ import annotations

from collections.abc import Callable

from xops._ir.dtypes import bool_, uint8
from xops._ir.element import Cost
from xops._ir.program import Access, Instruction, Program
from xops_backends.codegen import permutes
from xops_backends.codegen.builder import concatenated
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Site


def _varying(program: Program) -> list[int]:
    return [n for n, item in enumerate(program.data) if type(item) is Access and item.terms]


def _is_costly(step: Instruction, program: Program) -> bool:
    dtypes = [step.dtype, *(program.instructions[arg].dtype for arg in step.args)]
    return any(dtype.is_float for dtype in dtypes) or step.dtype.bits >= 32


def width(machine: Machine) -> int:
    return 64 if permutes.span_registers(machine, uint8) else 32


def applies(program: Program, machine: Machine) -> bool:
    ends = [program.instructions[number] for number in _varying(program)]
    return (
        permutes.span_blocks(machine, uint8)
        and [(step.kind, len(step.args)) for step in ends] == [("Load", 0), ("Store", 1)]
        and all(step.dtype.itemsize <= most and step.dtype is not bool_ for step, most in zip(ends, (1, 2)))
        and all(step.kind != "Require" for step in program.instructions)
        # Byte arithmetic is as cheap as the table.
        and any(step.kind == "Apply" and _is_costly(step, program) for step in program.instructions)
        and (permutes.span_registers(machine, uint8) or ends[1].dtype.itemsize == 1 or _is_slow(program))
    )


def _is_slow(program: Program) -> bool:
    """Whether it repays two tables where each takes many instructions."""
    gathers = any(type(item) is Access and item.indexed for item in program.data)
    return gathers or any(
        x.kind == "Apply" and x.detail.function.cost is not Cost.STEP for x in program.instructions
    )


def tabulated(k: Frame, program: Program) -> Callable[[Site], None]:
    """Write the code that fills the table, and give the loop body that uses it."""
    b = k.b
    load, store = _varying(program)
    result = program.instructions[store].args[-1]
    source, target = (program.instructions[number].dtype for number in (load, store))
    size, lanes = target.itemsize, width(b.machine)
    slots = [b.stack_slot("[256 x i8]") for _ in range(size)]  # a table for each byte of the result
    with b.loop(0, 256, 16) as first:
        codes = k.xp.bitcast(k.xp.astype(first, uint8) + b.constants(range(16), uint8), source)
        values = k.evaluate(program, [result], Site((), 16), given={load: codes})[result].splat(16)
        parts = values.recast(uint8)
        for byte, slot in enumerate(slots):
            place = b.emit(f"getelementptr i8, ptr {slot}, {first}")
            b.do(f"store {parts.shuffle(range(byte, 16 * size, size))}, ptr {place}, align 1")

    def look_up(site: Site) -> None:
        codes = k.xp.bitcast(k.evaluate(program, [load], site)[load], uint8).splat(lanes)
        parts = concatenated([found(codes) for found in tables])
        joined = parts.shuffle([lanes * byte + lane for lane in range(lanes) for byte in range(size)])
        k.evaluate(program, [store], site, given={result: joined.recast(target)})

    tables = [
        permutes.byte_table(k.xp, b.value(f"load <256 x i8>, ptr {slot}, align 1", uint8, 256))
        for slot in slots
    ]
    return look_up
