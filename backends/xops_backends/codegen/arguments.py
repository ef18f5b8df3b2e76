"""Separates what a kernel is compiled for from what it is told when it runs.

A kernel receives one block of 64-bit words: first the call's operands, then the plan's sizes,
strides and constants. A schedule refers to the latter by `Argument`, so it is equal, and shares a
kernel, for every plan of the same structure.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xops._ir.dtypes import DType, int64
from xops._ir.program import Access, Program, Term
from xops._ir.sizes import is_open, recorded


class Argument(NamedTuple):
    """The word with this number."""

    word: int


Size = int | Argument


@recorded
def _bytes_of(value: complex, dtype: DType) -> bytes:
    return np.asarray(value, dtype.numpy).tobytes()


class Arguments:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._formats: list[str] = []  # for `struct`, one to a word
        self._values: list[int | bytes] = []

    def packed(self) -> bytes:
        """The words that follow the operands."""
        return recorded(struct.Struct("".join(self._formats)).pack)(*self._values)

    def __len__(self) -> int:
        return self._slots + len(self._formats)

    def integer(self, value: int) -> Argument:
        self._formats.append("q")
        self._values.append(value)
        return Argument(len(self) - 1)

    def number(self, value: complex, dtype: DType) -> Argument:
        if dtype is int64:  # most often a size, which a replay need not convert
            return self.integer(value)  # type: ignore[arg-type]
        first, words = Argument(len(self)), -(-dtype.itemsize // 8)
        self._formats += [f"{8 * words}s", *[""] * (words - 1)]
        self._values.append(_bytes_of(value, dtype))
        return first

    def table(self, values: np.ndarray) -> Argument:
        """The first of the words that hold `values`, which `Frame.entry` reads."""
        first, words = Argument(len(self)), -(-values.nbytes // 8)
        self._formats += [f"{8 * words}s", *[""] * (words - 1)]
        self._values.append(values.tobytes())
        return first

    def program(self, program: Program, is_fixed: Callable[[Term, int], bool]) -> Program:
        """`program` with arguments for its numbers, and for each step unless ``is_fixed(term, itemsize)``.

        The starts and steps of its accesses are then `Size`s, which `Frame.size` reads.
        """
        data = []
        for instruction, item in zip(program.instructions, program.data):
            if type(item) is Access:
                itemsize = 1 if item.slot is None else instruction.dtype.itemsize
                terms = [term if is_fixed(term, itemsize) else self._loosened(term) for term in item.terms]
                indexed = [
                    self._loosened(term) if is_open(term.step) or term.step != itemsize else term
                    for term in item.indexed
                ]
                is_near = not is_open(item.start) and 0 <= item.start <= 4 * itemsize
                start = item.start if is_near else self.integer(item.start)
                item = Access(item.slot, start, tuple(terms), tuple(indexed), item.swapped)  # type: ignore[arg-type]
            elif instruction.kind == "Constant":
                item = self.number(item, instruction.dtype)
            data.append(item)
        return program._replace(data=tuple(data))

    def _loosened(self, term: Term) -> Term:
        return Term(term.axis, term.repeat, self.integer(term.step))  # type: ignore[arg-type]
