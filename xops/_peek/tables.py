"""Tables from integer keys to their positions, which a graph can probe on any device.

Keys that lie close together get a direct table. Others get a cuckoo hash table, where a key is in
one of two slots. So a look-up is a fixed number of reads with no loop. Tables are built on the
host, in time linear in the number of keys.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from xops._ir import dtypes, graph
from xops._ir.dtypes import DType, bool_, int32, int64
from xops._ir.element import element, flat
from xops._ir.functions import where
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._peek import native
from xops._peek.arrays import Indexable
from xops._peek.hashing import hash_of, place_of, random_factors
from xops._peek.texts import Texts
from xops._peek.transfer import beside, handed_over
from xops._runtime.operands import library_for
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import HasDType

MISS = -1

Positions = NDArray[np.intp]
Integers = NDArray[np.signedinteger]

_DIRECT_SLOTS_PER_KEY = 6  # about where a direct table grows larger than a hash table
_SLOTS_PER_KEY = 1.15  # on each side; two-slot cuckoo hashing breaks down at 1
MOST_TURNS = 400
_CHUNK = 1 << 14


class Table(Protocol):
    """Of integers or of strings."""

    @property
    def owners(self) -> Positions | None: ...


Keys = TypeVar("Keys", Integers, Texts)
Built = TypeVar("Built", bound=Table)


class IntegerTable:
    """Finds the position of a key among signed `keys`, or among just those at `members`.

    Of equal keys one is kept. `owners` is then the position of the kept one for each, and None if
    all differ. `probe` is the graph of a look-up, over the nodes of the keys and of `operands`.
    """

    owners: Positions | None = None
    probe: Callable[..., Node]
    find_one: Callable[[int], int]

    def __init__(self, slots: Integers, *numbers: int) -> None:
        self.slots, self.numbers = slots, numbers
        self.low, self.high = numbers[:2]
        self._copies: dict[Hashable, Indexable] = {}

    def operands(self, like: HasDType) -> tuple[Indexable, *tuple[int, ...]]:
        """The slots beside `like`, moved there once, and the numbers that go with them."""
        like = like.beside() if isinstance(like, Symbolic) else like
        if type(like) is np.ndarray:
            return self.slots, *self.numbers
        library = library_for(like)
        place = None
        if library.is_concrete(like):
            place = (library.context(), library.device(like), library.stream(like))
        slots = self._copies.get(place)
        if slots is None:
            # JAX would silently cut 64-bit integers down to 32 bits.
            has_int64 = dtypes.resolve(beside(np.zeros(0, np.int64), like).dtype) is int64
            if not has_int64 and not int32.min <= self.low <= self.high <= int32.max:
                raise TypeError(f"these labels need int64, which {library.name} lacks; pass them on the host")
            slots = handed_over(self.slots, like)
            if place is not None:
                self._copies[place] = slots
        return slots, *self.numbers


def build_table(keys: Integers, members: Positions | None = None) -> IntegerTable:
    held = keys if members is None else keys[members]
    low, high = (int(held.min()), int(held.max())) if len(held) else (0, 0)
    if high - low <= _DIRECT_SLOTS_PER_KEY * len(held):
        return _DirectTable.of(held, members, len(keys), low, high)
    return CuckooTable.of(keys, members, low, high)


def restored_table(slots: Integers, numbers: Sequence[int]) -> IntegerTable:
    """The table that had `slots` and `numbers`. Its probes stay within the slots, whatever those hold."""
    word = dtypes.resolve(slots.dtype)
    if word in (int32, int64) and all(type(x) is int and int64.min <= x <= int64.max for x in numbers):
        match numbers:
            case [low, high] if slots.shape == (high - low + 1,) and low <= high:
                return _DirectTable(slots, low, high)
            case [_, _, bits, _, _, _, _] if 0 < bits < word.bits - 1 and slots.shape == (2, 1 << bits):
                return CuckooTable(slots, *numbers)
    raise ValueError(f"a table of shape {slots.shape} does not go with its parameters")


def distinct(keys: Keys, build: Callable[[Keys], Built]) -> tuple[Keys, Positions | None, Built]:
    """The distinct keys, each key's position among them (None if all differ), and their table."""
    table = build(keys)
    if table.owners is None:
        return keys, None, table
    kept = np.flatnonzero(table.owners == np.arange(len(keys)))
    ranks = np.empty(len(keys), np.intp)
    ranks[kept] = np.arange(len(kept))
    keys = keys[kept]
    return keys, ranks.take(table.owners), build(keys)


class _DirectTable(IntegerTable):
    def __init__(self, slots: Integers, low: int, high: int) -> None:
        super().__init__(slots, low, high)
        entries = slots.data
        self.find_one = lambda key: entries[key - low] if low <= key <= high else MISS

    @staticmethod
    def of(keys: Integers, members: Positions | None, count: int, low: int, high: int) -> _DirectTable:
        word: type[np.signedinteger] = np.int32 if count <= int32.max else np.int64
        places, slots = np.subtract(keys, low, dtype=np.intp), np.full(high - low + 1, MISS, word)
        slots[places] = np.arange(count, dtype=word) if members is None else members
        table = _DirectTable(slots, low, high)
        if np.count_nonzero(slots != MISS) < len(keys):
            table.owners = slots.take(places).astype(np.intp)
        return table

    @staticmethod
    def probe(key: Node, slots: Node, low: Node, high: Node) -> Node:
        inside = graph.apply(_between, bool_, key, low, high)
        found = graph.take(slots, 0, [graph.apply(_offset, int64, key, low, inside)])
        return where(inside, found, graph.constant(MISS, slots.dtype))


class CuckooTable(IntegerTable):
    """Each side hashes keys one to one. The hash's top bits choose the slot, which holds its other
    bits and the position plus one. So one read both finds a key and proves that it is the key.
    """

    def __init__(self, slots: Integers, *numbers: int) -> None:
        """The numbers are the least and the greatest key, the bits that choose a slot, and four factors."""
        super().__init__(slots, *numbers)
        self.find_one = _scalar_probe(slots, *numbers)

    @staticmethod
    def of(keys: Integers, members: Positions | None, low: int, high: int) -> CuckooTable:
        bits = int(len(keys) * _SLOTS_PER_KEY + 4).bit_length()
        word = int32 if int32.min <= low and high <= int32.max and bits < 31 else int64
        keys, kernels = keys.astype(word.numpy, copy=False), native.kernels()
        while True:
            # Not `zeros`, whose pages would fault twice: when first read, and again when first written.
            slots = np.full((2, 1 << bits), 0, keys.dtype)
            table = CuckooTable(slots, low, high, bits, *random_factors(4, word))
            if kernels.fill(table, keys) if kernels and members is None else table._fill(keys, members):
                return table

    def _fill(self, keys: Integers, members: Positions | None) -> bool:
        """Keys try the two sides in turn, many at once, until none is left without a slot."""
        bits, *factors = self.numbers[2:]
        waiting = (np.arange(len(keys)) if members is None else members).astype(keys.dtype, copy=False)
        for turn in range(MOST_TURNS):
            # Equal keys move together until one gets a slot, where all the others meet it. That holds
            # across chunks, which stay in the cache, only while nothing is pushed out.
            evicts = turn > 1
            chunks = [waiting] if evicts else np.split(waiting, range(_CHUNK, len(waiting), _CHUNK))
            side = (self.slots[turn % 2], bits, factors[turn % 2 :: 2])
            waiting = np.concatenate([self._settle(keys, chunk, *side, evicts) for chunk in chunks])
            if not len(waiting):
                return True
        return False

    def _settle(
        self, keys: Integers, positions: Integers, side: Integers, bits: int, factors: list[int], evicts: bool
    ) -> Integers:
        """Put the keys at `positions` in `side`. Returns the positions that lost or were pushed out."""
        word, mask = dtypes.resolve(keys.dtype), (1 << bits) - 1
        hashed = hash_of(keys.take(positions), factors[0], factors[1], word)
        places = place_of(hashed, bits, word).astype(np.intp, copy=False)
        entries, before = hashed << bits | positions + 1, side.take(places)
        side[places] = entries if evicts else entries * (before == 0) | before
        winners = side.take(places)
        won = winners == entries
        settled = (winners ^ entries) >> bits == 0
        if (repeats := settled & ~won).any():
            self.owners = np.arange(len(keys)) if self.owners is None else self.owners
            self.owners[positions[repeats]] = (winners[repeats] & mask) - 1
        losers = positions.compress(~settled)
        return np.append(losers, (before[won & (before != 0)] & mask) - 1) if evicts else losers

    @staticmethod
    def probe(key: Node, slots: Node, low: Node, high: Node, bits: Node, *factors: Node) -> Node:
        word = slots.dtype
        inside = graph.apply(_between, bool_, key, low, high)
        key, bits, *rest = (graph.apply(_astype, word, x, options=(word,)) for x in (key, bits, *factors))
        marks = []
        for side in range(2):
            hashed = graph.apply(_hash_element, word, key, rest[side], rest[side + 2], options=(word,))
            row = graph.view(slots, [Along(None, start=side), Along(0)], slots.shape[1:])
            entry = graph.take(row, 0, [graph.apply(_place_element, int64, hashed, bits, options=(word,))])
            marks.append(graph.apply(_mark, word, entry, hashed, bits, options=(word,)))
        return graph.apply(_position, word, inside, *marks, options=(word,))


def _scalar_probe(slots: Integers, low: int, high: int, bits: int, *factors: int) -> Callable[[int], int]:
    """`CuckooTable.probe` for one key in Python's integers, which takes far less than a launch."""
    word = dtypes.resolve(slots.dtype)
    everything, size = (1 << word.bits) - 1, 1 << bits
    sides = [(slots[at].data, factors[at], factors[at + 2]) for at in range(2)]

    def find_one(key: int) -> int:
        if low <= key <= high:
            for side, first, second in sides:
                hashed = hash_of(key, first, second, word)  # unbounded, but right in the word's bits
                mark = (side[place_of(hashed, bits, word)] ^ hashed << bits) & everything
                if 0 < mark < size:
                    return mark - 1
        return MISS

    return find_one


@element(flat)
def _between(xp: Namespace, key: Value, low: Value, high: Value) -> Value:
    return (key >= low) & (key <= high)


@element(flat)
def _offset(xp: Namespace, key: Value, low: Value, inside: Value) -> Value:
    return xp.where(inside, key, low) - low


@element(flat)
def _astype(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.astype(x, dtype)


@element(flat)
def _hash_element(xp: Namespace, key: Value, first: Value, second: Value, word: DType) -> Value:
    return hash_of(key, first, second, word)


@element(flat)
def _place_element(xp: Namespace, hashed: Value, bits: Value, word: DType) -> Value:
    return xp.astype(place_of(hashed, bits, word), int64)


@element(flat)
def _mark(xp: Namespace, entry: Value, hashed: Value, bits: Value, word: DType) -> Value:
    """The position plus one if `entry` is this key's, and otherwise 0."""
    mark = entry ^ (hashed << bits)
    return xp.where(mark >> bits == 0, mark, xp.constant(0, word))


@element(flat)
def _position(xp: Namespace, inside: Value, first: Value, second: Value, word: DType) -> Value:
    return xp.where(inside, first | second, xp.constant(0, word)) - 1
