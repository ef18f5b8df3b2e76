"""Arrays in scratch memory."""

from __future__ import annotations

from xops._ir.dtypes import DType, int64
from xops_backends.codegen.builder import Operand, Scalar, Vec
from xops_backends.codegen.memory import Memory
from xops_backends.cpu.kernel import Kernel

_SLACK = 4096  # bytes, since vectors that start within an array may end past it


class Array(Memory):
    def get(self, index: Scalar, lanes: int = 1) -> Vec:
        return self.load_run(self._offset(index), lanes)

    def put(self, index: Scalar, value: Operand) -> None:
        self.store_run(self._offset(index), self.xp.astype(self.b.constant(value, self.dtype), self.dtype))

    def number(self, index: Scalar) -> Vec:
        return self.xp.astype(self.get(index), int64)

    def starting_at(self, index: Scalar) -> Array:
        return Array(self.xp, self.address(self._offset(index)).removeprefix("ptr "), self.dtype)

    def fill(self, count: Scalar, value: Scalar) -> None:
        """It may write up to a vector more."""
        lanes = self.b.machine.vector_bytes // self.dtype.itemsize
        with self.b.loop(0, count, lanes) as i:
            self.put(i, self.xp.astype(self.b.constant(value, self.dtype), self.dtype).splat(lanes))

    def _offset(self, index: Scalar) -> Vec:
        return self.b.constant(index * self.dtype.itemsize)


def allocated(k: Kernel, *wanted: tuple[DType, Scalar]) -> list[Array]:
    """All of a kernel's arrays, from their dtypes and lengths."""
    # An odd number of lines apart, or equal places in them would compete for one set of the cache.
    sizes = [(k.b.constant(length * dtype.itemsize + _SLACK) | 127) + 65 for dtype, length in wanted]
    return [Array(k.xp, pointer, dtype) for (dtype, _), pointer in zip(wanted, k.scratch_parts(sizes))]
