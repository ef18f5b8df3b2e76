"""An array library for the stand-in's GPUs. All between its arrays and the driver is xops' real code."""

import contextlib
import threading
from unittest import mock

import numpy as np

from tests.cuda.stand_in import StandInDriver
from tests.matrix import lay_out
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops_backends import cuda
from xops_backends.cuda import driver, launch
from xops_backends.libraries.compiled import CompiledLibrary
from xops_backends.libraries.forms import ON_GPU
from xops_backends.libraries.numpy import NumPyElements

DRIVER = StandInDriver()
GPU = DRIVER.libcuda


class _Streams(threading.local):
    def __init__(self):
        self.by_device = {0: 0, 1: 0}


_current = _Streams()


def installed(stand_in=DRIVER):
    """Puts the stand-in in the place of the system's driver."""
    return mock.patch.object(driver, "system_driver", lambda: stand_in)


@contextlib.contextmanager
def on_stream(stream, device=0):
    with mock.patch.dict(_current.by_device, {device: stream}):
        yield


@contextlib.contextmanager
def capturing(stream):
    """Gives the graph: a list of the launches on `stream`, none of which has run."""
    with on_stream(stream), mock.patch.dict(GPU.graphs, {stream: []}):
        yield GPU.graphs[stream]


class DeviceArray:
    """It has views and nothing else, so that NumPy cannot read it unnoticed. `host` is the way in."""

    def __init__(self, host, ordinal):
        self.host, self.ordinal, self.device = host, ordinal, f"cuda:{ordinal}"
        self.shape, self.ndim, self.dtype, self.pointer = host.shape, host.ndim, host.dtype, host.ctypes.data

    def __array__(self, *args, **options):
        raise TypeError("a device array cannot be read from the host")

    def __reduce__(self):
        return upload, (self.host, self.ordinal)

    def __int__(self):
        return int(self.host)

    def __len__(self):
        return len(self.host)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return self._view(self.host[index if ... in index else (*index, ...)])

    def __setitem__(self, index, values):
        self.host[index] = getattr(values, "host", values)

    def reshape(self, shape, **options):
        return self._view(self.host.reshape(shape))

    def transpose(self, axes):
        return self._view(self.host.transpose(axes))

    def view(self, dtype):
        return self._view(self.host.view(dtype))

    def _view(self, host):
        is_view = np.may_share_memory(host, self.host)
        return DeviceArray(host, self.ordinal) if is_view else upload(host, self.ordinal)


def _on_device(shape, dtype, memory, start, strides, device):
    return DeviceArray(np.ndarray(shape, dtype, memory, start, strides), device)


def upload(array, device=0):
    """A copy with the same strides, in an allocation of just the bytes that it spans."""
    array = array if array.dtype.isnative else array.astype(array.dtype.name)
    laid_out, view = lay_out(array, array.strides)
    memory = GPU.allocate(laid_out.size, device)
    memory[:] = laid_out
    start = view.ctypes.data - laid_out.ctypes.data
    return _on_device(view.shape, view.dtype, memory, start, view.strides, device)


class _Elements(NumPyElements):
    forms = ON_GPU

    def __init__(self, ordinal):
        super().__init__(np, "cpu")
        self._ordinal = ordinal

    def checks_at_once(self):
        return False

    def is_capturing(self):
        return _current.by_device[self._ordinal] in GPU.graphs

    def operand(self, x):
        return x.host

    def result(self, x, copy):
        return upload(np.array(x), self._ordinal)

    def number(self, x):
        return getattr(x, "host", x).item()


class Simulated(CompiledLibrary):
    def dialect(self, like):
        return library_of(like.host).dialect(like.host)

    def copy(self, x):
        return upload(x.host, x.ordinal)

    def inspect(self, x):
        return (x.dtype, x.ndim, x.ordinal), x.shape + x.host.strides, x.pointer

    def is_writable(self, x):
        return True

    def device(self, x):
        return x.device

    def is_concrete(self, x):
        return True

    def strides(self, x):
        return x.host.strides, False

    def stream(self, like):
        return _current.by_device[like.ordinal]

    def elements(self, arrays):
        return _Elements(arrays[0].ordinal)

    def from_host(self, values, like):
        cuda.check_copy(self.elements([like]).is_capturing())
        return upload(np.array(values), like.ordinal)

    def to_host(self, x):
        return x.host

    def check_arrays(self, arrays, forced):
        cuda.check_route(forced)

    def compile(self, tasks, slots, like):
        return launch.compiled(tasks, slots, like.ordinal)

    def launcher(self, like):
        ordinal = like.ordinal
        return launch.launcher(lambda: _current.by_device[ordinal])

    def allocator(self, like):
        device = like.ordinal

        def allocate(allocation, words):
            shape, dtype, strides, _, nbytes, _ = allocation
            array = _on_device(shape, dtype.numpy, GPU.allocate(nbytes, device), 0, strides, device)
            words.append(array.pointer)
            return array

        return allocate


LIBRARY_BY_TYPE[DeviceArray] = Simulated("cuda-host")
