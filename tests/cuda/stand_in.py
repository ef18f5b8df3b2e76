"""A stand-in for libcuda, called through C like the real one. It is as strict as NVIDIA's documentation."""

import bisect
import collections
import ctypes
import enum
import functools
import itertools
import sys
import threading
import traceback
import weakref
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

import numpy as np

from tests.cuda.ptx.opcodes import Fault
from tests.cuda.ptx.runner import Kernel
from tests.matrix import GAP_BYTE
from xops_backends.cuda.driver import Driver


class Error(enum.IntEnum):
    INVALID_VALUE = 1
    NOT_INITIALIZED = 3
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_HANDLE = 400
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILED = 719
    STREAM_CAPTURE_UNSUPPORTED = 900
    UNKNOWN = 999


FIRST_CONTEXT = 0xC0  # the handle of the first device's; the second's follows
NAMES = {error: f"CUDA_ERROR_{error.name}".encode() for error in Error}
_ERROR_OF = {
    Fault.NONE: 0,
    Fault.MISALIGNED: Error.MISALIGNED_ADDRESS,
    Fault.OUTSIDE: Error.ILLEGAL_ADDRESS,
    Fault.RACE: Error.LAUNCH_FAILED,  # a real GPU would say nothing
    Fault.TRAPPED: Error.LAUNCH_FAILED,
}
Launched = collections.namedtuple("Launched", "device stream kernel blocks threads arguments")


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


def exported(*parameters):
    def mark(method):
        method.prototype = ctypes.CFUNCTYPE(c_int, *parameters)
        return method

    return mark


def stream_on(device, number):
    """The handle of a side stream. The null stream, 0, belongs to whichever context is current."""
    return (number + 1 << 16) + (device << 8)


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []


class LibCuda:
    """Two GPUs whose memory is the host's. A launch runs at once, unless its stream is being captured."""

    def __init__(self, capability=(7, 5), version=12080):
        self.capability, self.version = capability, version
        self.calls = collections.Counter()
        self.launched = collections.deque(maxlen=64)
        self.wide_loads = self.wide_stores = 0
        self.graphs = {}  # the work captured so far, by stream
        self.failing = {}  # a status to return, by function
        self.thread = _Thread()
        self._kernels, self._kept, self._arrays = {}, [], {}
        self._handles = itertools.count(1)
        self.exports = [name for name in dir(type(self)) if hasattr(getattr(self, name), "prototype")]
        for name in self.exports:
            method = getattr(type(self), name)
            setattr(self, name, method.prototype(self._guarded(name, method)))

    def _guarded(self, name, method):
        def function(*args):
            self.calls[name] += 1
            if name != "cuGetErrorName" and not self.calls["cuInit"]:
                return Error.NOT_INITIALIZED
            try:
                return self.failing.get(name) or method(self, *args) or 0
            except Exception:  # ctypes would print it, and return any value
                traceback.print_exc()
                return Error.UNKNOWN

        return function

    def allocate(self, nbytes, device=0):
        """Bytes at a multiple of 256, as CUDA's allocators give them, and with nothing useful in them."""
        memory = np.full(nbytes + 256, GAP_BYTE, "uint8")
        skipped = -memory.ctypes.data % 256
        self.register(memory, memory.ctypes.data + skipped, nbytes, device)
        if self.graphs:  # as torch keeps a graph's memory apart
            self._kept.append(memory)
        return memory[skipped : skipped + nbytes]

    def register(self, owner, start, nbytes, device=0):
        """Makes host memory an array of `device`, or of all if it is None, for as long as `owner` lives."""
        self._arrays[start] = (start + nbytes, device)
        weakref.finalize(owner, self._arrays.pop, start, None)

    def replay(self, graph):
        assert not any(work() for work in graph)

    def _device_of(self, stream):
        """The current device, or None if there is none or `stream` is another's."""
        device = self.thread.contexts[-1] - FIRST_CONTEXT if self.thread.contexts else None
        return device if not stream or stream >> 8 & 0xFF == device else None

    def _arrays_of(self, launch):
        """The start and the end of each array that the arguments point into."""
        arrays = self._arrays.copy()
        starts, words = sorted(arrays), np.frombuffer(launch.arguments, "uint64", len(launch.arguments) // 8)
        nearest = [(starts[bisect.bisect(starts, word) - 1], word) for word in words.tolist()]
        named = {start for start, word in nearest if start <= word < arrays[start][0]}
        return [(start, arrays[start][0]) for start in named if arrays[start][1] in (None, launch.device)]

    def _enqueue(self, stream, work):
        return self.graphs[stream].append(work) if stream in self.graphs else work()

    def _wait(self, stream):
        if self._device_of(stream) is None:
            return Error.INVALID_CONTEXT
        return stream in self.graphs and Error.STREAM_CAPTURE_UNSUPPORTED

    def _launch(self, kernel, grid, block, stream, parameters):
        (blocks, *more), (threads, *others) = grid, block
        if {*more, *others} != {1}:
            return Error.INVALID_VALUE
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and kernel.argument_bytes <= 32764):
            return Error.INVALID_VALUE
        if (device := self._device_of(stream)) is None:
            return Error.INVALID_HANDLE if self.thread.contexts else Error.INVALID_CONTEXT
        launch = Launched(device, stream or 0, kernel, blocks, threads, kernel.arguments(parameters))
        self.launched.append(launch)
        return self._enqueue(stream, functools.partial(self._run, launch))

    def _run(self, launch):
        outcome = launch.kernel.run(launch.arguments, launch.blocks, launch.threads, self._arrays_of(launch))
        self.wide_loads += outcome.wide_loads
        self.wide_stores += outcome.wide_stores
        if outcome.fault:
            print(f"{outcome.fault.name} in {outcome.instruction}", file=sys.stderr)
        return _ERROR_OF[outcome.fault]

    @exported(c_int, POINTER(c_char_p))
    def cuGetErrorName(self, status, name):
        name[0] = NAMES.get(status)
        return 0 if status in NAMES else Error.INVALID_VALUE

    @exported(c_uint)
    def cuInit(self, flags):
        return flags and Error.INVALID_VALUE

    @exported(POINTER(c_int))
    def cuDriverGetVersion(self, version):
        version[0] = self.version

    @exported(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return 0 if ordinal in (0, 1) else Error.INVALID_DEVICE

    @exported(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = dict(zip((75, 76), self.capability))[attribute]

    @exported(POINTER(c_void_p), c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = FIRST_CONTEXT + device

    @exported(POINTER(c_void_p))
    def cuCtxGetCurrent(self, context):
        context[0] = self.thread.contexts[-1] if self.thread.contexts else None

    @exported(c_void_p)
    def cuCtxPushCurrent_v2(self, context):
        self.thread.contexts.append(context)

    @exported(POINTER(c_void_p))
    def cuCtxPopCurrent_v2(self, context):
        context[0] = self.thread.contexts.pop()

    @exported(POINTER(c_void_p), c_char_p, c_void_p, c_void_p, c_uint, c_void_p, c_void_p, c_uint)
    def cuLibraryLoadData(self, library, code, *options):
        library[0] = handle = next(self._handles)
        self._kernels[handle << 32] = Kernel(code.decode(), "kernel")
        return any(options) and Error.INVALID_VALUE

    @exported(POINTER(c_void_p), c_void_p, c_char_p)
    def cuLibraryGetKernel(self, kernel, library, name):
        kernel[0] = library << 32
        return name != b"kernel" and Error.INVALID_VALUE

    @exported(POINTER(LaunchConfig), c_void_p, POINTER(c_void_p), c_void_p)
    def cuLaunchKernelEx(self, config, handle, parameters, extra):
        config = config[0]
        if extra or config.attribute_count or config.shared_bytes:
            return Error.INVALID_VALUE
        return self._launch(self._kernels[handle], config.grid, config.block, config.stream, parameters)

    @exported(c_void_p, POINTER(c_int))
    def cuStreamIsCapturing(self, stream, status):
        status[0] = stream in self.graphs
        return self._device_of(stream) is None and Error.INVALID_CONTEXT

    @exported(c_void_p)
    def cuStreamSynchronize(self, stream):
        return self._wait(stream)

    @exported(POINTER(c_void_p), c_size_t, c_uint)
    def cuMemHostAlloc(self, address, nbytes, flags):
        self._kept.append(self.allocate(nbytes, device=None))
        address[0] = self._kept[-1].ctypes.data
        return Error.INVALID_CONTEXT if not self.thread.contexts else flags != 3 and Error.INVALID_VALUE


class StandInDriver(Driver):
    """xops' own `Driver`, on a stand-in of its own."""

    def __init__(self, **options):
        self.libcuda = LibCuda(**options)
        super().__init__(self.libcuda)
