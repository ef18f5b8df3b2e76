"""The kernel that enters keys in a cuckoo table, one after another."""

from __future__ import annotations

from xops._ir.dtypes import DType, int64
from xops._peek.tables import MOST_TURNS
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.cpu.labels.memory import Addressing, Cuckoo

_AHEAD = 24  # keys


def write_filling(k: Addressing, word: DType) -> None:
    """It fails if a key is left over.

    `waiting` gets two words for each key that found its first slot taken: its position, and that of an
    equal key or -1. Their number goes to `counted`.
    """
    b, xp, table, (keys, count, waiting, counted) = k.b, k.xp, Cuckoo(k, word), k.arguments(4)
    losers = Variable(b.constant(0))

    def key(i: Vec) -> Vec:
        return k.load(keys + i * word.itemsize, word)

    # Most keys find their first slot free, and never touch the other side.
    with b.loop(0, count) as i:
        k.prefetch(table.slot(key(xp.minimum(i + _AHEAD, count - 1)), 0)[0])
        slot, proof = table.slot(key(i), 0)
        entry = k.load(slot, word)
        k.store(slot, k.choose(entry == 0, proof | xp.astype(i + 1, word), entry))
        k.store(waiting + losers.get() * 16, i)
        losers.set(losers.get() + xp.astype(entry != 0, int64))
    k.store(counted, losers.get())
    with b.loop(0, losers.get()) as n:
        for slot, _ in table.slots(key(k.load(waiting + xp.minimum(n + _AHEAD, losers.get() - 1) * 16))):
            k.prefetch(slot)
        i = k.load(waiting + n * 16)
        _, (slot, proof) = slots = table.slots(key(i))
        owner = table.position(slots)
        k.store(waiting + n * 16 + 8, k.choose(is_repeat := xp.below(owner, count), owner, -1))
        with b.when(~is_repeat):
            pushed, turns = Variable(k.load(slot, word)), Variable(b.constant(0))
            k.store(slot, proof | xp.astype(i + 1, word))
            with b.repeat() as leave_if:
                for side in range(2):
                    leave_if(pushed.get() == 0)
                    mark = pushed.get() & (1 << table.bits) - 1
                    slot, proof = table.slot(key(xp.astype(mark - 1, int64)), side)
                    pushed.set(k.load(slot, word))
                    k.store(slot, proof | mark)
                turns.set(turns.get() + 2)
                k.failed.set(k.failed.get() | (turns.get() > MOST_TURNS))
                leave_if(k.failed.get())
