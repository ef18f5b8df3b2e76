"""CuPy arrays. CuPy works on the current device, so whatever allocates or computes selects their own."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import array_api_compat.cupy
import cupy

from xops._ir import dtypes
from xops._ir.dtypes import DType, bfloat16, float32
from xops._ir.element import Unsupported
from xops._ir.functions import FUNCTIONS
from xops._ir.graph import Node
from xops._ir.program import Task
from xops._ir.promotion import Operand, computed
from xops._runtime.dialects import Dialect, Spelling
from xops._runtime.elements import Elements
from xops._runtime.library import Allocate, Launch, Sizes, Words
from xops_backends import cuda
from xops_backends.libraries.compiled import CompiledLibrary
from xops_backends.libraries.forms import ON_GPU

if TYPE_CHECKING:
    import numpy as np

    from xops._ir.program import Allocation
    from xops_backends.cuda.launch import Compiled


# CUDA's own, since a term of the portable polynomial is subnormal for the smallest normal numbers.
_erf = cupy.ElementwiseKernel("T x", "T result", "result = erf(x)", "xops_erf")

# CUDA's may be a last bit too large, which at the largest float is infinity.
_hypot = cupy.ElementwiseKernel(
    "T x, T y",
    "T result",
    """
    T longer = fmax(fabs(x), fabs(y)), shorter = fmin(fabs(x), fabs(y));
    result = hypot(x, y);
    if (isinf(result) && shorter < longer / (sizeof(T) == 4 ? 1 << 12 : 1 << 26)) result = longer;
    """,
    "xops_hypot",
)


@functools.cache
def _logarithm(name: str) -> cupy.ElementwiseKernel:
    """CUDA's tests half of a float64 as a float32, so flushing turns the smallest negative ones into zero."""
    return cupy.ElementwiseKernel("T x", "T result", f"result = {name}(x < 0 ? T(-1) : x)", f"xops_{name}")


def _is_capturing(ordinal: int) -> bool:
    return cupy.cuda.get_current_stream(ordinal).is_capturing()


@functools.cache
def _has_bfloat16() -> bool:
    """From CuPy 14 on, its functions take the bfloat16 of ml_dtypes, unless NumPy is too old."""
    return f"{bfloat16.numpy.char}->{bfloat16.numpy.char}" in cupy.negative.types


class CuPyElements(Elements[cupy.ndarray]):
    flushed_dtypes = (float32,)  # CuPy compiles every kernel with -ftz=true, and has no option against it
    forms = ON_GPU

    def __init__(self, ordinal: int) -> None:
        super().__init__(array_api_compat.cupy, None)
        self._ordinal = ordinal

    def has(self, dtype: DType) -> bool:
        return _has_bfloat16() if dtype is bfloat16 else super().has(dtype)

    def native(self, dtype: DType) -> object:
        return dtype.numpy if self.has(dtype) else super().native(dtype)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        with cupy.cuda.Device(self._ordinal), super().quietly():
            yield

    def checks_at_once(self) -> bool:
        return False

    def is_capturing(self) -> bool:
        return _is_capturing(self._ordinal)

    def operand(self, x: cupy.ndarray) -> cupy.ndarray:
        return self.bitcast(
            x, dtypes.resolve(x.dtype)
        )  # CuPy can hold small floats that it cannot compute on

    def result(self, x: cupy.ndarray, copy: bool) -> cupy.ndarray:
        with cupy.cuda.Device(self._ordinal):
            return x.copy("K") if copy else x

    def where(self, condition: cupy.ndarray, chosen: cupy.ndarray, otherwise: cupy.ndarray) -> cupy.ndarray:
        if dtypes.resolve(chosen.dtype) is not bfloat16:
            return cupy.where(condition, chosen, otherwise)
        bits = (x.view(cupy.uint16) for x in (chosen, otherwise))  # CuPy's would widen them to float32
        return cupy.where(condition, *bits).view(chosen.dtype)

    def round(self, x: cupy.ndarray) -> cupy.ndarray:
        return cupy.rint(x)

    def remainder(self, x: cupy.ndarray, divisor: cupy.ndarray) -> cupy.ndarray:
        """Of CuPy's two functions, each is exact for one kind of number."""
        return (cupy.fmod if x.dtype.kind == "f" else cupy.remainder)(x, divisor)

    def erf(self, x: cupy.ndarray) -> cupy.ndarray:
        return _erf(x)

    def hypot(self, x: cupy.ndarray, y: cupy.ndarray) -> cupy.ndarray:
        return _hypot(x, y)

    def log(self, x: cupy.ndarray) -> cupy.ndarray:
        return _logarithm("log")(x)

    def log2(self, x: cupy.ndarray) -> cupy.ndarray:
        return _logarithm("log2")(x)

    def log10(self, x: cupy.ndarray) -> cupy.ndarray:
        return _logarithm("log10")(x)


class CuPyDialect(Dialect):
    views_elements = True

    def _arithmetic(self, spelling: Spelling, operands: Sequence[Operand], dtype: DType) -> Node:
        if not (dtype.is_float and spelling.function.name == "floor_divide"):
            return super()._arithmetic(spelling, operands, dtype)
        # CuPy floors the rounded quotient, so 1.0 // 0.1 is 10, where NumPy's is 9.
        wide = float32 if dtype.is_small_float else dtype
        quotient = computed(FUNCTIONS["divide"], self._promoted(operands, dtype), wide)
        return computed(FUNCTIONS["floor"], [quotient], dtype)


class CuPy(CompiledLibrary[cupy.ndarray]):
    _dialect = CuPyDialect(array_api_compat.cupy)

    def inspect(self, x: cupy.ndarray) -> tuple[Hashable, Sizes, int]:
        data = x.data
        return (x.dtype, data.device_id), x.shape + x.strides, data.ptr

    def is_writable(self, x: cupy.ndarray) -> bool:
        return True

    def device(self, x: cupy.ndarray) -> str:
        return f"cuda:{x.data.device_id}"

    def stream(self, like: cupy.ndarray) -> Hashable:
        handle = cupy.cuda.get_current_stream(like.data.device_id).ptr
        return (handle, threading.get_ident()) if handle == cupy.cuda.runtime.streamPerThread else handle

    def is_concrete(self, x: cupy.ndarray) -> bool:
        return True

    def elements(self, arrays: Sequence[cupy.ndarray]) -> Elements[cupy.ndarray]:
        return CuPyElements(arrays[0].data.device_id)

    def from_host(self, values: np.ndarray, like: cupy.ndarray) -> cupy.ndarray:
        with like.device:
            cuda.check_copy(_is_capturing(like.data.device_id))
            return cupy.asarray(values)

    def to_host(self, x: cupy.ndarray) -> np.ndarray:
        return x.get()

    def assign(self, out: cupy.ndarray, values: cupy.ndarray) -> None:
        with out.device:
            out[...] = values

    def strides(self, x: cupy.ndarray) -> tuple[tuple[int, ...], bool]:
        return x.strides, False

    def copy(self, x: cupy.ndarray) -> cupy.ndarray:
        with x.device:
            return x.copy("K")

    def check_arrays(self, arrays: Sequence[cupy.ndarray], forced: bool) -> None:
        if cupy.cuda.runtime.is_hip:
            raise Unsupported("xops has no kernels for AMD GPUs")
        cuda.check_route(forced)

    def compile(
        self, tasks: Sequence[Task], slots: int, like: cupy.ndarray
    ) -> tuple[Compiled, list[Allocation]]:
        return cuda.launches().compiled(tasks, slots, like.data.device_id)

    def launcher(self, like: cupy.ndarray) -> Launch:
        ordinal, current = like.data.device_id, cupy.cuda.get_current_stream
        return cuda.launches().launcher(lambda: current(ordinal).ptr)

    def allocator(self, like: cupy.ndarray) -> Allocate[cupy.ndarray]:
        ordinal, current = like.data.device_id, cupy.cuda.runtime.getDevice

        def allocate(allocation: tuple[Any, ...], words: Words) -> cupy.ndarray:
            if current() != ordinal:
                with cupy.cuda.Device(ordinal):
                    return allocate(allocation, words)
            shape, dtype, strides, _, nbytes, _ = allocation
            memory = cupy.cuda.alloc(nbytes)
            words.append(memory.ptr)
            return cupy.ndarray(shape, dtype.numpy, memory, strides)

        return allocate


LIBRARY = CuPy("cupy")
