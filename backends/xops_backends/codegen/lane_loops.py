"""Loops that move a vector's lanes one at a time, between an array and the stack.

Each is a function of its own, so accesses of one pattern share it and it is compiled once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._ir.dtypes import int64
from xops_backends.codegen.builder import Builder, Scalar, Vec

if TYPE_CHECKING:
    from xops_backends.codegen.memory import Offsets


def move_lanes(
    b: Builder, element: str, base: str, where: Offsets, slot: str, count: Scalar, *, to_array: bool
) -> None:
    """Copy the first `count` lanes. `base` is the address of `where.base`, and `slot` holds the vector."""
    inner, arguments, parameters = Builder(b.machine), [], []

    def passed(value: Vec) -> Vec:
        arguments.append(value)
        parameters.append(Vec(inner, inner.name(), value.dtype, value.lanes))
        return parameters[-1]

    with inner.loop(0, passed(b.constant(count))) as lane:
        offset = entry(b, where.known, lane)
        for deltas, step in where.loose:
            offset = offset + entry(b, deltas, lane) * passed(step)
        if where.varying is not None:
            offset = offset + inner.value(f"extractelement {passed(where.varying)}, {lane}", int64)
        in_array = inner.emit(f"getelementptr i8, ptr %base, {offset}")
        in_slot = inner.emit(f"getelementptr {element}, ptr %slot, {lane}")
        source, target = (in_slot, in_array) if to_array else (in_array, in_slot)
        value = inner.emit(f"load {element}, ptr {source}, align 1")
        inner.do(f"store {element} {value}, ptr {target}, align 1")
    inner.do("ret void")
    signature = ", ".join(map(str, ["ptr %base", "ptr %slot", *parameters]))
    function = b.define(inner.function(f"internal void @NAME({signature}) noinline nounwind"))
    b.do(f"call void {function}({', '.join(map(str, [base, f'ptr {slot}', *arguments]))})")


def entry(b: Builder, values: Sequence[int], number: Vec) -> Vec:
    """``values[number]``, for a number that is known only at run time. `b` defines the table."""
    inner, step = number.builder, values[1] - values[0]
    if all(value == values[0] + i * step for i, value in enumerate(values)):
        return number * step + values[0]
    table = b.table(values, int64)
    return inner.value(f"load i64, ptr {inner.emit(f'getelementptr i64, ptr {table}, {number}')}", int64)
