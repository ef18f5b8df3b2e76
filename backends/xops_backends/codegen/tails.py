"""The first bytes of a vector, moved without masks: one move for each set bit of their number.

A call to `memcpy` would be shorter, but it spills every register, and a vector that is read back from
the pieces that it wrote stalls the processor.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from xops._ir import dtypes
from xops._ir.dtypes import uint64
from xops_backends.codegen.builder import Variable, Vec, concatenated

if TYPE_CHECKING:
    from xops_backends.codegen.memory import Memory


def load(array: Memory, offset: Vec, count: Vec, lanes: int) -> Vec:
    """`count` elements, and then zeros up to `lanes` or a few more."""
    b, xp, itemsize = array.b, array.xp, array.stored.itemsize
    nbytes, words = count * itemsize, -(-lanes * itemsize // 8)
    zero = b.constant(0, uint64)
    value = zero.splat(max(itemsize // 8, 1))
    for size in _piece_sizes(itemsize, lanes):  # from the last piece to the first
        kept = range(min(max(size // 4, 1), words))
        result = Variable(concatenated([value, zero.splat(value.lanes)]).shuffle(kept))
        with b.when(nbytes & size != 0):
            piece = _pieces_of(array, size).load_run(offset + (nbytes & -2 * size), max(size // 8, 1))
            if size < 8:
                result.set(value << 8 * size | xp.astype(piece, uint64))
            else:
                result.set(concatenated([piece, value]).shuffle(kept))
        value = result.get()
    return value.recast(array.stored)


def store(array: Memory, offset: Vec, count: Vec, value: Vec) -> None:
    """Its first `count` elements."""
    b, itemsize = array.b, array.stored.itemsize
    nbytes, padding = count * itemsize, -value.lanes * itemsize % 8 // itemsize
    words = value.shuffle([*range(value.lanes), *[0] * padding]).recast(uint64)
    for size in reversed(_piece_sizes(itemsize, value.lanes)):
        first, pieces = range(max(size // 8, 1)), _pieces_of(array, size)
        rest = Variable(words.shuffle(first))
        with b.when(nbytes & size != 0):
            pieces.store_run(offset + (nbytes & -2 * size), array.xp.astype(rest.get(), pieces.dtype))
            following = [min(word + len(first), words.lanes - 1) for word in first]
            rest.set(words >> 8 * size if size < 8 else words.shuffle(following))
        words = rest.get()


def _piece_sizes(itemsize: int, lanes: int) -> list[int]:
    """In bytes, from the smallest."""
    return [itemsize << bit for bit in range(lanes.bit_length())]


def _pieces_of(array: Memory, size: int) -> Memory:
    return array.viewed_as(dtypes.integer("u", 8 * min(size, 8)))
