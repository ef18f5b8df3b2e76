"""CuPy arrays. CuPy works on the current device, so whatever allocates or computes selects their own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import array_api_compat.cupy
import cupy

from xops._broadcast.dialects import Dialect
from xops._core import dtypes
from xops._core.program import Task, Unsupported
from xops_backends import cuda
from xops_backends.libraries.base import Launch, Library
from xops_backends.libraries.elements import Elements

if TYPE_CHECKING:
    from xops._core.stages import Allocation


def _is_capturing(ordinal: int) -> bool:
    return cupy.cuda.get_current_stream(ordinal).is_capturing()


class CuPyElements(Elements):
    def __init__(self, ordinal: int) -> None:
        super().__init__(array_api_compat.cupy, None)
        self._ordinal = ordinal

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        with cupy.cuda.Device(self._ordinal), super().quietly():
            yield

    def is_capturing(self) -> bool:
        return _is_capturing(self._ordinal)

    def operand(self, x: Any) -> Any:
        return self.bitcast(
            x, dtypes.resolve(x.dtype)
        )  # CuPy can hold small floats that it cannot compute on

    def result(self, x: Any, copy: bool) -> Any:
        with cupy.cuda.Device(self._ordinal):
            return x.copy("K") if copy else x

    def round(self, x: Any) -> Any:
        return cupy.rint(x)

    def remainder(self, x: Any, divisor: Any) -> Any:
        """Of CuPy's two functions, each is exact for one kind of number."""
        return (cupy.fmod if x.dtype.kind == "f" else cupy.remainder)(x, divisor)


class CuPyDialect(Dialect):
    views_elements = True


class CuPy(Library):
    _dialect = CuPyDialect(array_api_compat.cupy)

    def inspect(self, x: Any) -> tuple[Hashable, int]:
        data = x.data
        return (x.shape, x.strides, x.dtype, data.device_id), data.ptr

    def is_writable(self, x: Any) -> bool:
        return True

    def device(self, x: Any) -> Any:
        return f"cuda:{x.data.device_id}"

    def stream(self, like: Any) -> Hashable:
        handle = cupy.cuda.get_current_stream(like.data.device_id).ptr
        return (handle, threading.get_ident()) if handle == cupy.cuda.runtime.streamPerThread else handle

    def is_concrete(self, x: Any) -> bool:
        return True

    def elements(self, arrays: Sequence[Any]) -> Elements:
        return CuPyElements(arrays[0].data.device_id)

    def from_host(self, values: Any, like: Any) -> Any:
        with like.device:
            cuda.check_copy(_is_capturing(like.data.device_id))
            return cupy.asarray(values)

    def to_host(self, x: Any) -> Any:
        return x.get()

    def assign(self, out: Any, values: Any) -> None:
        with out.device:
            out[...] = values

    def strides(self, x: Any) -> tuple[tuple[int, ...], bool]:
        return x.strides, False

    def copy(self, x: Any) -> Any:
        with x.device:
            return x.copy("K")

    def check_kernel(self, arrays: Sequence[Any], forced: bool) -> None:
        if cupy.cuda.runtime.is_hip:
            raise Unsupported("xops has no kernels for AMD GPUs")
        cuda.check_route(forced)

    def compile(self, tasks: Sequence[Task], slots: int, like: Any) -> Launch:
        from xops_backends.cuda import launch

        ordinal, current = like.data.device_id, cupy.cuda.get_current_stream
        return launch.prepare(tasks, slots, self, like, ordinal, lambda: current(ordinal).ptr)

    def allocator(self, allocation: Allocation, like: Any) -> Callable[[], Any]:
        shape, dtype, strides, nbytes = (
            allocation.shape,
            allocation.dtype,
            allocation.strides,
            allocation.nbytes,
        )
        ordinal, current = like.data.device_id, cupy.cuda.runtime.getDevice

        def allocate() -> Any:
            if current() == ordinal:
                return cupy.ndarray(shape, dtype.numpy, cupy.cuda.alloc(nbytes), strides)
            with cupy.cuda.Device(ordinal):
                return allocate()

        return allocate

    def pointer(self, x: Any) -> int:
        return x.data.ptr


LIBRARY = CuPy("cupy")
