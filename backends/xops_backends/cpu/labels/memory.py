"""Memory by its address, and a cuckoo table there, for generated code."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import dtypes
from xops._ir.dtypes import DType, int64, uint8, uint32, uint64
from xops._peek.hashing import hash_of, place_of
from xops_backends.codegen.builder import Builder, Scalar, Variable, Vec, scalar_type, vector_type
from xops_backends.codegen.machine import Machine
from xops_backends.cpu.kernel import Kernel


class Addressing(Kernel):
    def __init__(self, machine: Machine) -> None:
        super().__init__(Builder(machine))
        self.first, self.stop = (Vec(self.b, name, int64) for name in ("%first", "%stop"))
        self.lanes = 4 if machine.masks(1) else 1  # the words of a string that are read at once
        self._taken = 0

    def arguments(self, count: int) -> list[Vec]:
        """The next of the kernel's arguments."""
        self._taken += count
        return [self.number(word, int64) for word in range(self._taken - count, self._taken)]

    def pointer(self, address: Vec) -> str:
        return f"ptr {self.b.emit(f'inttoptr {address} to ptr')}"

    def load(self, address: Vec, dtype: DType = int64, lanes: int = 1) -> Vec:
        kind = vector_type(scalar_type(dtype), lanes)
        return self.b.value(f"load {kind}, {self.pointer(address)}, align 1", dtype, lanes)

    def load_wide(self, address: Vec, dtype: DType) -> Vec:
        return self.xp.astype(self.load(address, dtype), int64)

    def store(self, address: Vec, value: Vec) -> None:
        self.b.do(f"store {value}, {self.pointer(address)}, align 1")

    def prefetch(self, address: Vec) -> None:
        self.b.call("llvm.prefetch.p0", "void", self.pointer(address), "i32 0", "i32 3", "i32 1")

    def copy(self, target: Vec, source: Vec, nbytes: Scalar) -> None:
        pointers = map(self.pointer, (target, source))
        self.b.call("llvm.memcpy.p0.p0.i64", "void", *pointers, self.b.constant(nbytes), "i1 false")

    def on_stack(self, words: int) -> Vec:
        return self.b.value(f"ptrtoint ptr {self.b.stack_slot(f'[{words} x i64]')} to i64", int64)

    def choose(self, condition: Vec, chosen: Scalar, otherwise: Scalar) -> Vec:
        """`where` for a condition that cannot be predicted, of which LLVM would otherwise make a branch."""
        a, b = self.b.matched(chosen, otherwise)
        return self.b.value(f"select {condition}, {a}, {b}, !unpredictable !{{}}", a.dtype)

    def words(self, address: Vec, left: Vec) -> Vec:
        """The next `lanes` words of a string that has `left` bytes more. Zeros follow, and are not read."""
        b, xp, size = self.b, self.xp, 8 * self.lanes
        if self.lanes > 1:
            mask = b.constants(range(size), uint8) < xp.astype(xp.minimum(left, size), uint8)
            zeros = b.constant(0, uint8).splat(size)
            name = f"llvm.masked.load.v{size}i8.p0"
            loaded = b.call(name, zeros.type, self.pointer(address), "i32 1", mask, zeros)
            return b.value(f"bitcast {zeros.type} {loaded} to <{self.lanes} x i64>", uint64, self.lanes)
        word = Variable(b.constant(0))
        cases: list[tuple[Vec, DType, list[Scalar]]] = [
            (left >= 8, int64, [0]),
            ((left >= 4) & (left < 8), uint32, [0, left - 4]),
            ((left > 0) & (left < 4), uint8, [0, left >> 1, left - 1]),
        ]
        for applies, dtype, places in cases:
            with b.when(applies):
                for place in places:  # they may overlap
                    word.set(word.get() | self.load_wide(address + place, dtype) << place * 8)
        return xp.astype(word.get(), uint64)


class Cuckoo:
    """The table that `xops._peek.tables.CuckooTable` describes. It takes the next six arguments."""

    def __init__(self, k: Addressing, word: DType) -> None:
        self._k, self._word = k, word
        self._slots, *numbers = k.arguments(6)
        self.bits, *self._factors = (k.xp.astype(number, word) for number in numbers)

    def slot(self, key: Vec, side: int) -> tuple[Vec, Vec]:
        """The address of the slot of `key`, and the bits that prove an entry there to be that key's."""
        hashed = hash_of(key, self._factors[side], self._factors[side + 2], self._word)
        place = self._k.xp.astype(place_of(hashed, self.bits, self._word) + (side << self.bits), int64)
        return self._slots + place * self._word.itemsize, hashed << self.bits

    def slots(self, key: Vec) -> list[tuple[Vec, Vec]]:
        return [self.slot(key, side) for side in range(2)]

    def position(self, slots: Sequence[Sequence[Vec]]) -> Vec:
        """That of the key with these `slots`. If neither holds it, a number past any position, unsigned."""
        k, unsigned = self._k, dtypes.integer("u", self._word.bits)
        first, second = (k.xp.astype(k.load(at, self._word) ^ proof, unsigned) - 1 for at, proof in slots)
        return k.xp.astype(k.choose(first < second, first, second), int64)
