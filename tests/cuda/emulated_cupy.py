"""``pytest -p tests.cuda.emulated_cupy --backend=cupy`` runs the CuPy rows with no GPU.

CuPy and its compiler NVRTC are real. Their PTX goes to the runner, and their calls of CUDA to the stand-in.
"""

import atexit
import ctypes
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from cuda.bindings import cydriver, cyruntime

from tests.cuda.stand_in_for_cupy import CudaForCuPy
from xops_backends.cuda import driver

GPU = CudaForCuPy()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(GPU))  # arrays are still freed while Python shuts down


def _redirect_cuda():
    """CuPy calls CUDA through the function pointers of cuda.bindings, which it copies when it is imported."""
    assert "cupy" not in sys.modules
    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    for name, capsule in (cydriver.__pyx_capi__ | cyruntime.__pyx_capi__).items():
        if name in GPU.exports:
            set_pointer(("PyCapsule_SetPointer", ctypes.pythonapi))(capsule, getattr(GPU, name))


def _sort_with_numpy(thrust):
    """Thrust's sorts come as machine code for a GPU. They sort the last axis of a dense array."""

    def view(address, dtype, shape):
        nbytes = np.prod(shape) * np.dtype(dtype).itemsize
        return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype).reshape(shape)

    def sort(dtype, values, keys, shape, descending):
        assert not descending
        view(values, dtype, shape).sort(stable=True)

    def argsort(dtype, order, values, keys, shape, descending):
        assert not descending
        view(order, "int64", shape)[...] = view(values, dtype, shape).argsort(stable=True)

    thrust.sort, thrust.argsort = sort, argsort


def _precompile_headers(nvrtc):
    """That saves most of each compilation. CuPy's own option would leave the files in the current folder."""
    folder, compile_program = tempfile.TemporaryDirectory(), nvrtc.compileProgram
    atexit.register(folder.cleanup)
    added = "--pch", f"--pch-dir={folder.name}", "--pch-messages=false"
    nvrtc.compileProgram = lambda program, options: compile_program(program, (*options, *added))


def _install():
    _redirect_cuda()
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is machine code too; without it CuPy has kernels of its own
    os.environ.setdefault("CUPY_CACHE_DIR", str(Path(__file__).parents[2] / "build/cupy"))
    import cupy

    cupy.cuda.set_allocator(None)  # without a pool, the runner knows where each array ends
    _sort_with_numpy(cupy.cuda.thrust)
    _precompile_headers(cupy.cuda.compiler.nvrtc)
    own = driver.Driver(GPU)
    driver.system_driver = lambda: own


_install()
