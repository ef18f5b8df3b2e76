"""The rows of the test matrix: an array library on a device, run on one route.

To add a row, subclass `Backend` and add it to `BACKENDS`.
"""

import contextlib
from unittest import mock

import ml_dtypes  # noqa: F401  (registers bfloat16 and the 8-bit floats with NumPy by name)
import numpy as np
import pytest
from numpy.lib import NumpyVersion

from tests import flushing

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
FLOATS = ("float16", "bfloat16", "float32", "float64", *FLOAT8)
REAL = ("bool", *INTEGERS, *FLOATS)
COMPLEX = ("complex64", "complex128")

GAP_BYTE = 0xA5


class Backend:
    """Moves test data between NumPy and one library. Constructing it raises where the library cannot run."""

    name: str
    routes = ("portable", "kernel")
    missing_dtypes = ()
    flushed_dtypes = ()  # those whose subnormal numbers its arithmetic takes for zero
    inapplicable = ()  # pairs of a pattern of test ids, and why they mean nothing on this row
    is_slow = False  # whether --sample thins this row out

    def __init__(self, route):
        self.route = route
        self.load()

    def load(self):
        raise NotImplementedError

    def context(self):
        """The library's settings for the length of a test."""
        return contextlib.nullcontext()

    def owns(self, array):
        """Whether `array` is an array of this library, on this row's device."""
        raise NotImplementedError

    def upload(self, array):
        raise NotImplementedError

    def download(self, array):
        raise NotImplementedError

    def has(self, *dtypes):
        return not any(np.dtype(dtype).name in self.missing_dtypes for dtype in dtypes)

    def require(self, *dtypes):
        """Skips the test unless the library has all of `dtypes`."""
        for dtype in dtypes:
            if not self.has(dtype):
                pytest.skip(f"{self.name} has no {np.dtype(dtype).name}")

    def asarray(self, array, dtype=None):
        """A copy in this library, with the same dtype and, where the library can, the same strides."""
        array = np.asarray(array, dtype)
        self.require(array.dtype)
        return self.upload(array)

    def to_numpy(self, array):
        assert self.owns(array), f"expected a {self.name} array, got {type(array)}: {array!r}"
        return self.download(array)

    def check(self, result, expected, *, rtol=0, atol=0, signed_zeros=False):
        """Asserts library, device, dtype, shape and then values: exact by default, and NaN equals NaN."""
        assert_same(self.to_numpy(result), expected, rtol=rtol, atol=atol, signed_zeros=signed_zeros)

    def answers(self, reference, *inputs, result_dtype=None):
        """The exact answer of elementwise `reference`, and any other that this row's flushing explains."""
        return flushing.answers(reference, inputs, self.flushed_dtypes, result_dtype)

    def check_any(self, result, answers, **tolerances):
        """`check`, where each element may match any of `answers`. A failure shows the first."""
        actual, (expected, *others) = self.to_numpy(result), answers
        for other in others:
            expected = np.where(matches(actual, other, **tolerances), other, expected)
        assert_same(actual, expected, **tolerances)


def matches(actual, expected, *, rtol=0, atol=0, signed_zeros=False):
    """Where the values agree, once the dtype and the shape are asserted to."""
    assert actual.dtype == expected.dtype, f"dtype is {actual.dtype}, expected {expected.dtype}"
    assert actual.shape == expected.shape, f"shape is {actual.shape}, expected {expected.shape}"
    with np.errstate(all="ignore"):
        if expected.dtype.name in FLOATS:
            actual, expected = actual.astype("float64"), expected.astype("float64")
        same = actual == expected
        if signed_zeros and expected.dtype.kind == "f":
            same &= np.signbit(actual) == np.signbit(expected)
        if expected.dtype.kind in "fc":
            same |= np.isnan(actual) & np.isnan(expected)
        if np.any(rtol) or np.any(atol):
            error = np.abs(actual.astype("complex128") - expected)
            same |= np.isfinite(expected) & (error <= atol + rtol * np.abs(expected.astype("complex128")))
    return same


def assert_same(actual, expected, **tolerances):
    expected = np.asarray(expected)
    same = matches(actual, expected, **tolerances)
    wrong = [tuple(position) for position in np.argwhere(~same)[:5].tolist()]
    assert not wrong, f"{np.sum(~same)} of {same.size} values differ: " + "; ".join(
        f"{actual[at].item()!r} at {at}, expected {expected[at].item()!r}" for at in wrong
    )


def lay_out(array, strides):
    """Copies `array` into fresh bytes with the given strides. Returns the bytes and the view of them."""
    assert not array.dtype.hasobject, "the filler bytes would be read as pointers"
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides)] if array.size else []
    memory = np.full(sum(map(abs, reaches)) + array.itemsize, GAP_BYTE, "uint8")
    start = -sum(reach for reach in reaches if reach < 0)
    view = np.ndarray(array.shape, array.dtype, memory, start, strides)
    view[...] = array
    return memory, view


def lay_out_forwards(array):
    """`lay_out` for libraries that need native byte order and forward strides of whole elements."""
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.name, order="C")
    return lay_out(array, [abs(stride) for stride in array.strides])


class NumPy(Backend):
    name = "numpy"

    def load(self):
        self.xp = np

    def owns(self, array):
        return type(array) is np.ndarray

    def upload(self, array):
        return lay_out(array, array.strides)[1]

    def download(self, array):
        return array


class Strict(Backend):
    name = "array-api-strict"
    routes = ("portable",)
    missing_dtypes = ("float16", "bfloat16", *FLOAT8)

    def load(self):
        import array_api_strict

        self.xp = array_api_strict
        # Not the default device, so that an array made without `device=` is caught.
        self.device = array_api_strict.Device("device1")

    def owns(self, array):
        return isinstance(array, type(self.xp.asarray(0))) and array.device == self.device

    def upload(self, array):
        return self.xp.asarray(lay_out_forwards(array)[1], device=self.device)

    def download(self, array):
        return np.from_dlpack(array.to_device(self.xp.Device("CPU_DEVICE")))


class Torch(Backend):
    name = "torch"
    device = "cpu"

    def load(self):
        import torch

        self.xp = torch
        torch.empty(1, device=self.device)

    def owns(self, array):
        return type(array) is self.xp.Tensor and array.device.type == self.device

    def upload(self, array):
        memory, view = lay_out_forwards(array)
        cells = self.xp.from_numpy(memory).to(self.device).view(getattr(self.xp, view.dtype.name))
        return cells.as_strided(view.shape, [stride // view.itemsize for stride in view.strides])

    def download(self, array):
        tensor = array.detach().cpu().resolve_conj().resolve_neg()
        name = str(tensor.dtype).removeprefix("torch.")
        if "float" in name:  # torch hands bfloat16 and the 8-bit floats to NumPy only as bits
            tensor = tensor.view(getattr(self.xp, f"int{8 * tensor.itemsize}"))
        return tensor.numpy().view(name)


class OnGpu(Backend):
    """What the rows with CUDA kernels share."""

    is_slow = True

    @property
    def inapplicable(self):
        on_kernels = (("test_new_sizes_and_numbers", "rows of a multiple of 16 bytes have a wider kernel"),)
        return on_kernels if self.route == "kernel" else ()


class TorchCuda(OnGpu, Torch):
    name = "torch-cuda"
    device = "cuda"


class CuPy(OnGpu):
    name = "cupy"

    @staticmethod
    def has_bfloat16():
        import cupy

        return NumpyVersion(cupy.__version__).major >= 14 and NumpyVersion(np.__version__) >= "2.1.2"

    @property
    def missing_dtypes(self):
        return FLOAT8 if self.has_bfloat16() else ("bfloat16", *FLOAT8)

    @property
    def flushed_dtypes(self):
        return ("bfloat16", "float32") if self.route == "portable" else ()

    def load(self):
        import cupy

        self.xp = cupy
        cupy.empty(1)

    def owns(self, array):
        return type(array) is self.xp.ndarray

    def upload(self, array):
        memory, view = lay_out_forwards(array)
        return self.xp.ndarray(view.shape, view.dtype, self.xp.asarray(memory).data, view.strides)

    def download(self, array):
        return array.get()


class CudaHost(OnGpu):
    """The CUDA kernels on a simulated GPU: see tests/cuda/simulator.py."""

    name = "cuda-host"
    routes = ("kernel",)

    @property
    def inapplicable(self):
        unfused = "test_unfused|test_updates_of_local|ask_about_its_arguments"
        return *super().inapplicable, (unfused, "arrays have no arithmetic to compare with")

    def load(self):
        from tests.cuda import simulator
        from tests.cuda.ptx import runner

        runner.interpreter()
        self.xp, self.simulator = np, simulator

    @contextlib.contextmanager
    def context(self):
        with super().context(), self.simulator.installed():
            yield

    def owns(self, array):
        return type(array) is self.simulator.DeviceArray

    def upload(self, array):
        return self.simulator.upload(array)

    def download(self, array):
        return array.host


class Jax(Backend):
    name = "jax"
    routes = ("portable",)
    flushed_dtypes = ("bfloat16", "float32", "float64")
    is_slow = True
    inapplicable = (
        (r"test_out\.py::(?!test_inputs|test_a_second)", "arrays are immutable"),
        (r"::test\w*_(out_|out\[|in_place|swapped_into)|xnnpack", "arrays are immutable"),
    )

    def load(self):
        import jax

        self.jax, self.xp = jax, jax.numpy

    def context(self):
        return self.jax.enable_x64(True)

    def owns(self, array):
        return isinstance(array, self.jax.Array)

    def upload(self, array):
        return self.xp.array(array.astype(array.dtype.name))

    def download(self, array):
        return np.asarray(array)


class Dask(Backend):
    name = "dask"
    is_slow = True
    inapplicable = (
        ("around_it_is_written.*(inset|spaced)|xnnpack_max_pool", "a slice is no view"),
        ("out_overlapping|out_shifted|overlapping_out", "arrays share no memory"),
        ("a_new_size_compiles_nothing|new_sizes_and_numbers", "other chunks have other borders"),
        ("is_one_kernel", "each chunk has a kernel"),
        (r"test_refused.*gather_reduce.*\(2, 2\).*'sum'\)]", "either of two bad indices may be found first"),
    )

    def load(self):
        import dask.array

        self.dask, self.xp = dask, dask.array

    @contextlib.contextmanager
    def context(self):
        """Computes the chunks of each call at once, so that a bad index raises where the tests expect it."""
        from xops_backends.libraries.dask.library import DaskPlan

        def at_once(plan, operands, lazily=DaskPlan.compute):
            return [x.copy() for x in self.dask.persist(*lazily(plan, operands))]

        with self.dask.config.set(scheduler="synchronous"), mock.patch.object(DaskPlan, "compute", at_once):
            yield

    def owns(self, array):
        return type(array) is self.xp.Array

    def upload(self, array):
        """Up to three uneven chunks along each of up to three axes, drawn anew for each shape."""
        rng = np.random.default_rng([array.itemsize, *array.shape])
        chunks = [(size,) for size in array.shape]
        for axis in rng.permutation(array.ndim)[:3]:
            if size := array.shape[axis]:
                chunks[axis] = tuple(np.diff(np.unique([0, size, *rng.integers(0, size, 2)])).tolist())
        return self.xp.from_array(array.copy("K"), tuple(chunks), name=False)

    def download(self, array):
        """Chunk by chunk, since Dask would not notice one whose shape or dtype is not as declared."""
        blocks = self.dask.compute(*array.to_delayed().flat)
        result, slices = np.empty(array.shape, array.dtype), self.xp.core.slices_from_chunks(array.chunks)
        for block, place in zip(blocks, slices, strict=True):
            assert (block.shape, block.dtype) == (result[place].shape, array.dtype)
            result[place] = block
        return result


BACKENDS = (NumPy, Strict, Torch, TorchCuda, CuPy, CudaHost, Jax, Dask)
