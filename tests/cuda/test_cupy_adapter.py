"""Real CuPy arrays over the stand-in's memory. CuPy can build and slice them with no GPU."""

import contextlib
import types
from unittest import mock

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.cuda import families, stand_in
from tests.cuda.simulator import GPU
from tests.matrix import CuPy, assert_same
from xops._runtime import replays

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.rows("cuda-host"), pytest.mark.usefixtures("backend")]
X = families.data(12, 16)
_memory = {}  # by address; CuPy has no way back to an array's owner


def allocate(nbytes, device):
    memory = GPU.allocate(nbytes, device)
    _memory[memory.ctypes.data] = memory
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.ctypes.data, nbytes, memory, device), 0)


def upload(array, device=0):
    result = cupy.ndarray(array.shape, array.dtype, allocate(array.nbytes, device))
    download(result)[...] = array
    return result


def download(x):
    start = x.data.mem.ptr
    return np.ndarray(x.shape, x.dtype, _memory[start], x.data.ptr - start, x.strides)


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """Stands in for the four functions of CuPy that need the CUDA runtime."""
    current = [0]

    @contextlib.contextmanager
    def device(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    def stream(ordinal):
        return types.SimpleNamespace(ptr=stand_in.stream_on(ordinal, 5))

    monkeypatch.setattr(cupy.cuda, "Device", device)
    monkeypatch.setattr(cupy.cuda, "alloc", lambda nbytes: allocate(nbytes, current[-1]))
    monkeypatch.setattr(cupy.cuda, "get_current_stream", stream)
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: current[-1])


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.T, lambda x: x[::-1, ::-2], lambda x: x[1:, 1:], lambda x: x[3, 4, ...]],
    ids=["dense", "transposed", "reversed", "offset", "0-d"],
)
def test_views(view):
    result = xops.cast(view(upload(X)), "float16")
    assert type(result) is cupy.ndarray
    assert_same(download(result), view(X).astype("float16"))


@pytest.mark.parametrize("name", ["rows", "long bags", "argmax", "separable", "affine"])
def test_results_and_temporaries_are_on_the_arrays_device_and_stream(name):
    function, arrays, *_ = families.FAMILIES[name]
    results = families.results_of(function, [upload(x, device=1) for x in arrays])
    assert GPU.launched[-1][:2] == (1, stand_in.stream_on(1, 5))
    for result, right in zip(results, families.results_of(function, arrays), strict=True):
        assert result.device.id == 1
        assert_same(download(result), right)


def test_new_sizes_are_replayed_on_their_own_device():
    families.forget_plans()
    with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
        for rows in range(2, 12):
            result = xops.cast(upload(X[:rows], device=rows % 2), "float16")
            assert result.device.id == GPU.launched[-1].device == rows % 2
            assert_same(download(result), X[:rows].astype("float16"))
    assert planned.call_count == 4  # for each device an exact plan and a tape


@pytest.mark.skipif(not CuPy.has_bfloat16(), reason="this CuPy has no bfloat16")
def test_bfloat16_as_input_and_result():
    rounded = xops.cast(upload(X), "bfloat16")
    assert_same(download(rounded), X.astype("bfloat16"))
    assert_same(download(xops.pool(rounded, "max", (2, 2))), xops.pool(X.astype("bfloat16"), "max", (2, 2)))
    assert_same(download(xops.cast(rounded, "float32")), X.astype("bfloat16").astype("float32"))


@pytest.mark.no_kernel
@pytest.mark.parametrize("dtype", ["float8_e5m2", *([] if CuPy.has_bfloat16() else ["bfloat16"])])
def test_a_result_that_cupy_has_no_dtype_for_is_refused(dtype):
    with refused(TypeError, "cupy", dtype):
        xops.cast(upload(X), dtype)


def test_out_and_channels_last():
    image = upload(X.reshape(1, 6, 8, 4)).transpose(0, 3, 1, 2)
    pooled = xops.pool(image, "max", (2, 2))
    assert pooled.transpose(0, 2, 3, 1).flags.c_contiguous
    out = upload(np.zeros((1, 4, 3, 8), "float32"))[..., ::2]
    assert xops.pool(image, "max", (2, 2), out=out) is out
    assert_same(download(out), download(pooled))


@pytest.mark.no_kernel
def test_mixed_devices_and_libraries_are_refused():
    indices = np.array([1])
    with refused(TypeError, "cuda:0", "cuda:1"):
        xops.gather(upload(X), upload(indices, device=1))
    with refused(TypeError, "cupy", "numpy"):
        xops.gather(X, upload(indices))
