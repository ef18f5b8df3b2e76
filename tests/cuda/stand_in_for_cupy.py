"""The functions of libcudart and libcuda that CuPy calls, on the stand-in's GPUs."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

from tests.cuda.ptx.runner import Kernel
from tests.cuda.stand_in import FIRST_CONTEXT, Error, LibCuda, exported, stream_on

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)  # answers
_DEVICE_TO_HOST = 2
_MOST_THREADS, _MULTIPROCESSORS, _MAJOR, _MINOR, _HOST_MEMORY_IS_COHERENT = 1, 16, 75, 76, 100


class _Properties(ctypes.Structure):
    """The start of a cudaDeviceProp."""

    _fields_ = (("name", ctypes.c_char * 256), ("others", ctypes.c_char * 52), ("warp_size", c_int))


def _without_effect(*parameters):
    """Work runs as soon as it is launched, so there is nothing to order, and handles cost nothing to keep."""
    return exported(*parameters)(lambda *args: 0)


class CudaForCuPy(LibCuda):
    """A stream counts as busy from the launch of a kernel named `spin` until something waits for it."""

    def __init__(self):
        super().__init__(capability=(9, 0))  # the cuda-host row has the oldest, whose PTX differs
        self._objects, self._allocations, self._busy = {}, {}, set()
        self.cuInit(0)

    def _new(self, answer, thing=None):
        answer[0] = handle = next(self._handles)
        self._objects[handle] = thing

    def _current(self):
        """The runtime makes the first device's context current if a thread has none."""
        self.thread.contexts = self.thread.contexts or [FIRST_CONTEXT]
        return self.thread.contexts[-1] - FIRST_CONTEXT

    def _wait(self, stream):
        self._current()
        self._busy.discard(stream)
        return super()._wait(stream)

    def _arrays_of(self, launch):
        if "concatenate" in launch.kernel.name:  # it reads the addresses of its arrays from memory
            return [(start, stop) for start, (stop, _) in self._arrays.copy().items()]
        return super()._arrays_of(launch)

    def _allocate(self, answer, nbytes, device):
        memory = self.allocate(nbytes, device)
        answer[0] = address = memory.ctypes.data
        self._allocations[address] = memory

    # Devices

    @exported(_INT)
    def cudaDriverGetVersion(self, version):
        version[0] = self.version

    cudaRuntimeGetVersion = cudaDriverGetVersion

    @exported(_INT)
    def cudaGetDeviceCount(self, count):
        count[0] = 2

    @exported(_INT)
    def cudaGetDevice(self, device):
        device[0] = self._current()

    @exported(c_int)
    def cudaSetDevice(self, device):
        self.thread.contexts[-1:] = [FIRST_CONTEXT + device]

    @exported(_INT, c_int, c_int)
    def cudaDeviceGetAttribute(self, value, attribute, device):
        known = {_MOST_THREADS: 1024, _MULTIPROCESSORS: 4, _HOST_MEMORY_IS_COHERENT: 0}
        value[0] = (known | dict(zip((_MAJOR, _MINOR), self.capability)))[attribute]

    @exported(POINTER(_Properties), c_int)
    def cudaGetDeviceProperties(self, properties, device):
        properties[0] = _Properties(name=b"a stand-in", warp_size=32)

    @exported(_INT, c_int, c_int)
    def cudaDeviceCanAccessPeer(self, answer, device, peer):
        answer[0] = 0

    @exported()
    def cudaDeviceSynchronize(self):
        self._busy.clear()

    # Memory

    @exported(_HANDLE, c_size_t)
    def cudaMalloc(self, answer, nbytes):
        self._allocate(answer, nbytes, self._current())

    @exported(_HANDLE, c_size_t, c_uint)
    def cudaHostAlloc(self, answer, nbytes, flags):
        self._allocate(answer, nbytes, None)

    @exported(c_void_p)
    def cudaFree(self, address):
        self._allocations.pop(address, None)

    cudaFreeHost = cudaFree

    @exported(POINTER(c_size_t), POINTER(c_size_t))
    def cudaMemGetInfo(self, free, total):
        free[0] = total[0] = 1 << 33

    @exported(_INT, c_void_p)
    def cudaPointerGetAttributes(self, fields, address):
        """CuPy asks only whether a NumPy array's memory is pinned. All zeros say that it is not."""
        ctypes.memset(fields, 0, 24)

    @exported(c_void_p, c_void_p, c_size_t, c_int, c_void_p)
    def cudaMemcpyAsync(self, target, source, nbytes, direction, stream):
        if direction == _DEVICE_TO_HOST and (status := self._wait(stream)):
            return status
        return self._enqueue(stream, lambda: ctypes.memmove(target, source, nbytes) and 0)

    @exported(c_void_p, c_void_p, c_size_t, c_int)
    def cudaMemcpy(self, *args):
        return self.cudaMemcpyAsync(*args, None)

    @exported(c_void_p, c_int, c_size_t, c_void_p)
    def cudaMemsetAsync(self, target, byte, nbytes, stream):
        return self._enqueue(stream, lambda: ctypes.memset(target, byte, nbytes) and 0)

    # Streams, events and graphs

    @exported(_HANDLE, c_uint)
    def cudaStreamCreateWithFlags(self, answer, flags):
        answer[0] = stream_on(self._current(), next(self._handles))

    @exported(_HANDLE, c_uint, c_int)
    def cudaStreamCreateWithPriority(self, answer, flags, priority):
        return self.cudaStreamCreateWithFlags(answer, flags)

    @exported(c_void_p)
    def cudaStreamSynchronize(self, stream):
        return self._wait(stream)

    @exported(c_void_p)
    def cudaStreamQuery(self, stream):
        return stream in self._busy and Error.NOT_READY

    @exported(c_void_p, _INT)
    def cudaStreamIsCapturing(self, stream, status):
        status[0] = stream in self.graphs

    @exported(c_void_p, c_int)
    def cudaStreamBeginCapture(self, stream, mode):
        self.graphs[stream] = []

    @exported(c_void_p, _HANDLE)
    def cudaStreamEndCapture(self, stream, graph):
        self._new(graph, self.graphs.pop(stream))

    @exported(_HANDLE, c_void_p)
    def cudaGraphInstantiate(self, executable, graph):
        executable[0] = graph

    @exported(c_void_p, c_void_p)
    def cudaGraphLaunch(self, graph, stream):
        self.replay(self._objects[graph])

    @exported(_HANDLE, c_uint)
    def cudaEventCreateWithFlags(self, event, flags):
        self._new(event)

    cudaEventRecord = _without_effect(c_void_p, c_void_p)
    cudaEventQuery = cudaEventDestroy = cudaStreamDestroy = _without_effect(c_void_p)
    cudaGraphDestroy = cudaGraphExecDestroy = cuModuleUnload = _without_effect(c_void_p)

    # CuPy's own kernels

    cuGetErrorString = LibCuda.cuGetErrorName

    @exported(_HANDLE, c_char_p)
    def cuModuleLoadData(self, module, ptx):
        self._new(module, functools.partial(Kernel, ptx.decode()))

    @exported(_HANDLE, c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        self._new(function, self._objects[module](name.decode()))

    @exported(c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, c_void_p)
    def cuLaunchKernel(self, function, *args):
        *sizes, _, stream, parameters, _ = args
        if (kernel := self._objects[function]).name == "spin":
            self._busy.add(stream)
        return self._launch(kernel, sizes[:3], sizes[3:], stream, parameters)
