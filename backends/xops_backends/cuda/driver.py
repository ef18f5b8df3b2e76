"""The CUDA driver API, through ctypes. It comes with the GPU's driver, so no toolkit is needed."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import TYPE_CHECKING, TypeVar

from xops._ir.element import Unsupported
from xops_backends import counters
from xops_backends.cuda.grid import BLOCK
from xops_backends.cuda.kernel import Variant, machine_for, ptx

if TYPE_CHECKING:
    _CArgument = int | bytes | ctypes._CArgObject | None

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")

_ANSWER = c_void_p  # ctypes takes longer to check a typed pointer
_PARAMETERS: dict[str, tuple[type[c_int | c_uint | c_size_t | c_void_p | c_char_p], ...]] = {
    "cuGetErrorName": (c_int, _ANSWER),
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_ANSWER,),
    "cuDeviceGet": (_ANSWER, c_int),
    "cuDeviceGetAttribute": (_ANSWER, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_ANSWER, c_int),
    "cuCtxGetCurrent": (_ANSWER,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_ANSWER,),
    "cuLibraryLoadData": (_ANSWER, c_char_p, c_void_p, c_void_p, c_uint, c_void_p, c_void_p, c_uint),
    "cuLibraryGetKernel": (_ANSWER, c_void_p, c_char_p),
    "cuLaunchKernelEx": (c_char_p, c_void_p, c_void_p, c_void_p),
    "cuStreamIsCapturing": (c_void_p, _ANSWER),
    "cuStreamSynchronize": (c_void_p,),
    "cuMemHostAlloc": (_ANSWER, c_size_t, c_uint),
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_PORTABLE_AND_MAPPED = 0x01 | 0x02
_LEAST_VERSION, _LEAST_CAPABILITY = 12010, 75  # the first to load PTX 8.1, and the oldest target
# CUlaunchConfig: the grid, the block, shared memory, the stream, and no attributes.
_launch_config = struct.Struct("7IPPI0P").pack


class Driver:
    """Every call raises a `RuntimeError` with the driver's name for what went wrong."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._functions = {
            name: ctypes.cast(getattr(library, name), ctypes.CFUNCTYPE(c_int, *parameters))
            for name, parameters in _PARAMETERS.items()
        }
        # A kernel is never unloaded, since a captured graph may hold it for as long as it likes.
        self._kernels: dict[Variant, int] = {}
        self.device = functools.cache(functools.partial(Device, self))
        self.call("cuInit", 0)
        if (version := self.ask("cuDriverGetVersion", c_int)) < _LEAST_VERSION:
            raise Unsupported(f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}, before 12.1")

    def call(self, name: str, *args: _CArgument) -> None:
        if status := self._functions[name](*args):
            raise self._failure(name, status)

    def _failure(self, name: str, status: int) -> Exception:
        text = c_char_p()
        unknown = self._functions["cuGetErrorName"](status, byref(text))
        return RuntimeError(f"{name} failed: {status if unknown else (text.value or b'').decode()}")

    def ask(self, name: str, kind: type[c_int | c_void_p], *args: _CArgument) -> int:
        """Call a function that writes its answer to its first argument."""
        answer = kind()
        self.call(name, byref(answer), *args)
        return answer.value or 0  # ctypes gives None for a null pointer

    def kernel(self, variant: Variant) -> int:
        """A handle that serves every context."""
        if variant not in self._kernels:
            image = ptx(variant.source(), variant.machine).encode()
            counters.compilations += 1
            library = self.ask("cuLibraryLoadData", c_void_p, image, None, None, 0, None, None, 0)
            self._kernels[variant] = self.ask("cuLibraryGetKernel", c_void_p, library, b"kernel")
        return self._kernels[variant]

    # Every call makes the next two, so they skip the layers of `call` and `ask`.

    def current_context(self) -> int | None:
        context = c_void_p()
        if status := self._functions["cuCtxGetCurrent"](byref(context)):
            raise self._failure("cuCtxGetCurrent", status)
        return context.value

    def launch(self, kernel: int, blocks: int, stream: int, arguments: bytes) -> None:
        counters.launches += 1
        config = _launch_config(blocks, 1, 1, BLOCK, 1, 1, 0, stream, 0, 0)
        if status := self._functions["cuLaunchKernelEx"](config, kernel, byref(c_char_p(arguments)), None):
            raise self._failure("cuLaunchKernelEx", status)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self.call("cuStreamIsCapturing", stream, byref(status))
        return status.value != 0


class Device:
    """One GPU, in its primary context: the one that the CUDA runtime, and so CuPy and torch, use."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver = driver
        device = driver.ask("cuDeviceGet", c_int, ordinal)
        major, minor = (
            driver.ask("cuDeviceGetAttribute", c_int, part, device)
            for part in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        if 10 * major + minor < _LEAST_CAPABILITY:
            raise Unsupported(f"the GPU has compute capability {major}.{minor}, below 7.5")
        self.machine = machine_for(10 * major + minor)
        self._context = driver.ask("cuDevicePrimaryCtxRetain", c_void_p, device)
        self._idle_flags: list[c_int] = []

    def within(self, function: Callable[[_Argument], _Result], argument: _Argument) -> _Result:
        """Call `function` with this device's context current. A new thread has none."""
        if self.driver.current_context() == self._context:
            return function(argument)
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            return function(argument)
        finally:
            self.driver.ask("cuCtxPopCurrent_v2", c_void_p)

    def take_flag(self) -> c_int:
        """A zero in pinned host memory, which kernels can write at the same address."""
        try:
            flag = self._idle_flags.pop()
        except IndexError:
            flag = c_int.from_address(self.driver.ask("cuMemHostAlloc", c_void_p, 4, _PORTABLE_AND_MAPPED))
        flag.value = 0
        return flag

    def read_flag(self, flag: c_int, stream: int) -> int:
        """Wait for `stream`, and give the flag back. If the wait is cut short, it is never used again."""
        self.driver.call("cuStreamSynchronize", stream)
        value = flag.value
        self._idle_flags.append(flag)
        return value


@functools.cache
def system_driver() -> Driver:
    try:
        return Driver(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    except (OSError, AttributeError) as missing:
        raise Unsupported(f"there is no driver for CUDA 12.1 or later: {missing}") from None


def device(ordinal: int) -> Device:
    return system_driver().device(ordinal)
