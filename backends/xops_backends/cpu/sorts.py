"""The CPU schedule of a sort: count each key, add the counts up, and deal the entries out."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir.dtypes import int64
from xops._ir.program import SortTask
from xops_backends.codegen.arguments import Argument, Arguments
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.memory import Memory
from xops_backends.cpu.kernel import Kernel, Scheduled

_WORD = int64.itemsize


class SortSchedule(NamedTuple):
    keys: int
    result: int
    entries: Argument
    size: Argument


def schedule(task: SortTask, arguments: Arguments) -> Scheduled[SortSchedule]:
    (entries,), size, keys, result = task
    bound = SortSchedule(keys, result, arguments.integer(entries), arguments.integer(size))
    return Scheduled(write, bound, 1, 64 * entries + _WORD * size)


def write(k: Kernel, s: SortSchedule) -> None:
    b, entries, size = k.b, k.size(s.entries), k.size(s.size)
    keys, result = (Memory(k.xp, k.word(slot, "ptr"), int64) for slot in (s.keys, s.result))

    def cursor(i: Vec) -> Vec:
        """Where the next entry with the key of entry `i` goes. In the end the next key starts there."""
        return (entries + k.xp.clip(keys.load_run(i * _WORD, 1) + 1, 0, size)) * _WORD

    with b.loop(entries, entries + size + 1) as i:
        result.store_run(i * _WORD, b.constant(0))
    with b.loop(0, entries) as i:
        at = cursor(i)
        result.store_run(at, result.load_run(at, 1) + 1)
    total = Variable(b.constant(0))
    with b.loop(entries, entries + size + 1) as i:
        count = result.load_run(i * _WORD, 1)
        result.store_run(i * _WORD, total.get())
        total.set(total.get() + count)
    with b.loop(0, entries) as i:
        at = cursor(i)
        place = result.load_run(at, 1)
        result.store_run(at, place + 1)
        result.store_run(place * _WORD, i)
