"""Numbers the distinct rows that a call reads, in rising order, without a sort.

A row's number is how many bits are set before its own in a bitmap of the table. Where that bitmap would be
longer than the list of rows, a coarser one first numbers the words of it that have any bit.
"""

from __future__ import annotations

import functools
import struct

from xops._ir.dtypes import int64
from xops._runtime.library import Launch
from xops_backends.codegen import targets
from xops_backends.codegen.builder import Builder, Variable, Vec
from xops_backends.codegen.memory import Memory
from xops_backends.cpu import jit, launch
from xops_backends.cpu.kernel import Kernel

_WORD, _DIGIT_BITS = int64.itemsize, 6  # a digit picks one bit of a word
_WORK_PER_ROW = 64


def number(launcher: Launch, rows: int, numbers: int, distinct: int, count: int, size: int) -> None:
    """The first three are addresses of int64. There are `count` rows, in [-1, `size`), and as many numbers.

    No other thread may change the rows. Row -1 gets the number 0. `distinct` has room for one more: it gets
    how many others there are, and then those.
    """
    finer_levels = -(-(size // (count + 1) >> _DIGIT_BITS).bit_length() // _DIGIT_BITS)
    words = struct.pack("6q", rows, numbers, distinct, count, size, finer_levels)
    launcher([launch.ready(_kernel(), b"", 1, count * _WORK_PER_ROW)], words)


@functools.cache
def _kernel() -> launch.Loaded:
    with jit.lock:
        k = Kernel(Builder(jit.host()))
        _write(k)
        return launch.loaded(targets.module_text([k.finish()], k.b.declarations))


def _write(k: Kernel) -> None:
    b, xp = k.b, k.xp
    rows, numbers, distinct = (Memory(xp, k.word(word, "ptr"), int64) for word in range(3))
    count, size, finer_levels = (k.number(word, int64) for word in range(3, 6))
    pair = 2 * _WORD  # a word of the bitmap, and how many bits are set before it
    bitmap = Memory(xp, k.scratch((count + 1) * pair), int64)

    words = Variable((size >> finer_levels * _DIGIT_BITS >> _DIGIT_BITS) + 1)

    def refine(level: Vec, is_first: bool) -> None:
        """Number the rows by one more digit. Until now their numbers have said which word is theirs."""
        end = words.get() * pair

        def place(i: Vec) -> tuple[Vec, Vec, Vec]:
            """A row, the offset of its word, and its bit."""
            row = rows.load_run(i * _WORD, 1)
            digits = row + 1 >> (finer_levels - level) * _DIGIT_BITS
            word = digits >> _DIGIT_BITS if is_first else numbers.load_run(i * _WORD, 1)
            return row, word * pair, 1 << (digits & (1 << _DIGIT_BITS) - 1)

        with b.loop(0, end, pair) as word:
            bitmap.store_run(word, xp.astype(word == 0, int64))  # the bit of row -1
        with b.loop(0, count) as i:
            _, word, bit = place(i)
            bitmap.store_run(word, bitmap.load_run(word, 1) | bit)
        words.set(0)
        with b.loop(0, end, pair) as word:
            bitmap.store_run(word + _WORD, words.get())
            words.set(words.get() + b.intrinsic("ctpop", bitmap.load_run(word, 1)))
        with b.loop(0, count) as i:
            row, word, bit = place(i)
            own = bitmap.load_run(word + _WORD, 1) + b.intrinsic("ctpop", bitmap.load_run(word, 1) & bit - 1)
            distinct.store_run(own * _WORD, row)
            numbers.store_run(i * _WORD, own)

    refine(b.constant(0), is_first=True)
    with b.loop(1, finer_levels + 1) as level:
        refine(level, is_first=False)
    distinct.store_run(b.constant(0), words.get() - 1)
