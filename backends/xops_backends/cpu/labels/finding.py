"""The kernels that hash strings and find them in a table. A tile is one string.

A look-up reads a slot, a span, the label and its block, and each may miss the caches. So strings go through
those steps in groups, and each step asks for what the next will read. Every position and span is checked,
since a table may come from a damaged file.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from xops._ir.dtypes import DType, int32, int64, uint32, uint64
from xops._peek.hashing import term_of
from xops._peek.tables import MISS
from xops._peek.texts import INLINE_BYTES
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.cpu.labels.memory import Addressing, Cuckoo
from xops_backends.cpu.team import call_at

_GROUP = 64
_CACHED_LABELS = 4096  # whose slots need no prefetch
_OBJECTS_AHEAD = 12
_BYTES_AHEAD = 1024  # a column is read in bursts, which the processor's own prefetcher does not follow

String = tuple[Vec, Vec]  # an address and a length, which is -1 if it is missing
Source = Callable[[Addressing], Callable[[Vec], String]]  # takes its arguments, and gives strings by number


def _spans(dtype: DType) -> Source:
    def source(k: Addressing) -> Callable[[Vec], String]:
        data, size, spans, step = k.arguments(4)

        def string(i: Vec) -> String:
            start, stop = (k.load_wide(spans + i * step + at, dtype) for at in (0, dtype.itemsize))
            return data + start, k.xp.where((start >= 0) & (start <= stop) & (stop <= size), stop - start, -1)

        return string

    return source


SPANS = {dtype.itemsize: _spans(dtype) for dtype in (int32, int64)}


def views(k: Addressing) -> Callable[[Vec], String]:
    """`buffers` has the address and size of each, and then those of an empty one."""
    rows, buffers, count = k.arguments(3)

    def string(i: Vec) -> String:
        row = rows + i * 16
        k.prefetch(row + _BYTES_AHEAD)
        length, number, start = (k.load_wide(row + at, uint32) for at in (0, 8, 12))
        buffer = buffers + k.xp.minimum(number, count) * 16
        is_inline = length <= INLINE_BYTES
        is_there = is_inline | (start + length <= k.load(buffer + 8))
        return k.xp.where(is_inline, row + 4, k.load(buffer) + start), k.xp.where(is_there, length, -1)

    return string


def objects(k: Addressing) -> Callable[[Vec], String]:
    """A Python list, for a caller that keeps the GIL. It fails at anything but None or a string of UTF-8."""
    b, (items,), size = k.b, k.arguments(1), k.on_stack(1)

    def checked(function: str, *args: Vec) -> Vec:
        result = Vec(b, call_at(b, function, "i64", *args), int64)
        with b.when(result == 0):
            call_at(b, "PyErr_Clear", "void")
            b.do(f"ret i64 1\n{b.name('unreached')}:")
        return result

    def string(i: Vec) -> String:
        later = checked("PyList_GetItem", items, k.xp.minimum(i + _OBJECTS_AHEAD, k.stop - 1))
        k.prefetch(later)
        k.prefetch(later + 64)
        item, address = checked("PyList_GetItem", items, i), Variable(b.constant(0))
        k.store(size, b.constant(-1))
        with b.when(item != id(None)):
            address.set(checked("PyUnicode_AsUTF8AndSize", item, size))
        return address.get(), k.load(size)

    return string


def _key(k: Addressing, string: String, seed: Vec) -> Vec:
    """`xops._peek.hashing.keys_of` for one string."""
    b, xp, (address, length) = k.b, k.xp, string
    key, lanes = Variable(length * seed), b.constants(range(k.lanes))
    with b.loop(0, length, 8 * k.lanes) as at:
        k.prefetch(address + at + _BYTES_AHEAD)
        places = lanes + (at >> 3)
        terms = term_of(
            k.words(address + at, length - at), xp.astype(places, uint64), xp.astype(seed, uint64)
        )
        terms = xp.where(places * 8 < length, terms, 0)
        total = b.call(f"llvm.vector.reduce.add.v{k.lanes}i64", "i64", terms.as_vector())
        key.set(key.get() + Vec(b, total, int64))
    return key.get()


def _differ(k: Addressing, string: String, label: String) -> Vec:
    (address, length), (other, other_length), xp, step = string, label, k.xp, 8 * k.lanes
    # Gathered as bits: flags would live in byte registers, which chain each string to the one before.
    bits = Variable(xp.astype(length ^ other_length | length >> 63, uint64).splat(k.lanes))
    length = k.choose(length == other_length, length & ~(length >> 63), 0)

    def compare(at: Scalar) -> None:
        bits.set(bits.get() | k.words(address + at, length - at) ^ k.words(other + at, length - at))

    compare(0)  # so that a miss takes no branch
    with k.b.loop(step, length, step) as at:
        compare(at)
    return (bits.get() != 0).any()


def write_keys(k: Addressing, source: Source) -> None:
    (seed, keys), string = k.arguments(2), source(k)
    with k.b.loop(k.first, k.stop) as i:
        k.store(keys + i * 8, _key(k, string(i), seed))


def write_finding(k: Addressing, source: Source, label_source: Source, block_bytes: int | None) -> None:
    """With `block_bytes` None it writes positions, and otherwise blocks. 0 leaves their size to an argument.

    A miss gets the block at `default`, unless that address is 0. The table must not be empty.
    """
    b, xp, table, (seed, count) = k.b, k.xp, Cuckoo(k, int64), k.arguments(2)
    label_at = label_source(k)
    spans, step, cells, size, default, out = k.arguments(6)
    string_at, block = source(k), block_bytes or size
    addresses, lengths, label_addresses, label_lengths = (k.on_stack(_GROUP) for _ in range(4))
    keys, positions, *slots = (k.on_stack(_GROUP) for _ in range(6))

    with b.loop(k.first, k.stop, _GROUP) as first:

        @contextlib.contextmanager
        def each(lanes: int = 1) -> Iterator[tuple[Vec, Vec]]:
            """A string's number, and its offset in the arrays on the stack."""
            with b.loop(0, xp.minimum(k.stop - first, _GROUP), lanes) as n:
                yield first + n, n * 8

        with each() as (i, at):
            address, length = string_at(i)
            k.store(addresses + at, address)
            k.store(lengths + at, length)
            k.store(keys + at, _key(k, (address, length), seed))
        with each(8) as (_, at):
            (address, proof), (other, other_proof) = table.slots(k.load(keys + at, lanes=8))
            for array, value in zip(slots, (address, proof, other, other_proof)):
                k.store(array + at, value)
        with b.when(count > _CACHED_LABELS), each() as (_, at):
            for array in slots[::2]:
                k.prefetch(k.load(array + at))
        with each() as (i, at):
            saved = [k.load(array + at) for array in slots]
            position = table.position([saved[:2], saved[2:]])
            # Position 0 stands in for a miss, and the comparison will refuse it.
            position = k.choose(xp.below(position, count), position, 0)
            k.store(positions + at, position)
            k.prefetch(spans + position * step)
            if block_bytes is not None:
                k.prefetch(cells + position * block)
                k.prefetch(out + i * block)
        with each() as (_, at):
            address, length = label_at(k.load(positions + at))
            k.prefetch(address)
            k.prefetch(address + length)
            k.store(label_addresses + at, address)
            k.store(label_lengths + at, length)
        with each() as (i, at):
            position = k.load(positions + at)
            missed = _differ(
                k,
                (k.load(addresses + at), k.load(lengths + at)),
                (k.load(label_addresses + at), k.load(label_lengths + at)),
            )
            if block_bytes is None:
                k.store(out + i * 8, k.choose(missed, MISS, position))
            else:
                origin = k.choose(missed, default, cells + position * block)
                with b.when(origin != 0):
                    k.copy(out + i * block, origin, block)
