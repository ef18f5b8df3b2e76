"""A radix sort of keys in scratch. Its time is in proportion to their number, whatever their order."""

from __future__ import annotations

from xops._ir import dtypes
from xops._ir.dtypes import DType, int64, uint32
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.ranks.arrays import Array

MOST_KEYS = uint32.max
_DIGIT_BITS = 8  # so that the places being written fit the first cache
_DIGITS = 1 << _DIGIT_BITS


def tallies_for(dtype: DType) -> tuple[DType, int]:
    return uint32, _DIGITS * dtype.bits // _DIGIT_BITS


def sort(k: Kernel, count: Scalar, spare: Scalar, tallies: Array, keys: Array, *others: Array) -> Vec:
    """Sort `count` keys, and `others` with them. Each array has room for as many more, from `spare` on.

    Gives where the sorted ones start: there, or at 0.
    """
    b, xp, dtype = k.b, k.xp, keys.dtype
    passes = dtype.bits // _DIGIT_BITS

    def digit(key: Vec, number: Scalar) -> Vec:
        unsigned = xp.astype(xp.bitcast(key ^ dtype.min, dtypes.integer("u", dtype.bits)), int64)
        return (unsigned >> number * _DIGIT_BITS) & _DIGITS - 1

    tallies.fill(passes * _DIGITS, 0)
    with b.loop(0, count) as i:
        key = keys.get(i)
        for place in [digit(key, number) + number * _DIGITS for number in range(passes)]:
            tallies.put(place, tallies.get(place) + 1)
    start = Variable(b.constant(0))
    with b.loop(0, passes) as number:
        places, source = tallies.starting_at(number * _DIGITS), start.get()
        with b.when(places.number(digit(keys.get(source), number)) < count):  # or all have one digit
            total = Variable(b.constant(0, uint32))
            with b.loop(0, _DIGITS) as value:
                tally = places.get(value)
                places.put(value, total.get())
                total.set(total.get() + tally)
            moves = [(x.starting_at(source), x.starting_at(spare - source)) for x in (keys, *others)]
            with b.loop(0, count) as i:
                items = [old.get(i) for old, _ in moves]
                value = digit(items[0], number)
                to = places.number(value)
                places.put(value, to + 1)
                for (_, new), item in zip(moves, items):
                    new.put(to, item)
            start.set(spare - source)
    return start.get()
