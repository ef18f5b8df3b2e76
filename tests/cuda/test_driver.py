"""What xops asks of the driver, and what it makes of the answers."""

import struct
from unittest import mock

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.cuda import families, simulator, stand_in
from tests.cuda.simulator import GPU, upload
from xops_backends import cuda

pytestmark = [pytest.mark.rows("cuda-host"), pytest.mark.usefixtures("backend")]
X = np.arange(6000, dtype="float32").reshape(600, 10)


@pytest.fixture
def no_plans():
    """Plans hold on to the driver and the route that they were made for."""
    families.forget_plans()
    yield
    families.forget_plans()


def calls_made(function):
    function()
    before = GPU.calls.copy()
    function()
    return dict(GPU.calls - before)


def test_arguments_are_one_block_that_starts_with_the_operands():
    x = upload(X)
    result = xops.broadcast(lambda x, gain: x * gain, x, 2.5)
    launch = GPU.launched[-1]
    assert struct.unpack_from("QdQ", launch.arguments) == (x.pointer, 2.5, result.pointer)
    assert (launch.blocks, launch.threads) == (3, 256)  # each thread has two tiles of four


def test_only_a_check_waits_for_the_device(monkeypatch):
    monkeypatch.setattr(GPU.thread, "contexts", [0xC0])
    x, indices, plain = upload(X), upload(np.array([1, 2])), {"cuCtxGetCurrent": 1, "cuLaunchKernelEx": 1}
    assert calls_made(lambda: xops.gather(x, indices, mode="clip")) == plain
    assert calls_made(lambda: xops.gather(x, indices)) == plain | {
        "cuStreamIsCapturing": 1,
        "cuStreamSynchronize": 1,
    }


@pytest.mark.parametrize("current", [[], [0xC0], [0xC1], [0xBAD]], ids=["none", "first", "second", "foreign"])
@pytest.mark.parametrize("side", [False, True])
def test_the_launch_goes_to_the_arrays_device_and_stream(monkeypatch, current, side):
    monkeypatch.setattr(GPU.thread, "contexts", list(current))
    stream = stand_in.stream_on(1, 7) * side
    with simulator.on_stream(stream, device=1):
        xops.gather(upload(X, device=1), [3])
    assert GPU.launched[-1][:2] == (1, stream)
    assert GPU.thread.contexts == current


def test_host_data_is_copied_once_for_each_stream():
    x, qtype, copies = upload(X), xops.QType("int8", [64.0] * 10, axis=1), []
    for stream in (0, 0, stand_in.stream_on(0, 1)):
        with simulator.on_stream(stream), mock.patch.object(simulator, "upload", wraps=upload) as copy:
            xops.cast(x, qtype)
        copies.append(copy.call_count)
    assert copies == [1, 0, 1]


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    "function",
    [name for name, method in vars(stand_in.LibCuda).items() if hasattr(method, "prototype")][2:],
)
def test_every_status_is_checked(no_plans, function):
    driver = stand_in.StandInDriver()
    driver.libcuda._arrays = GPU._arrays
    driver.libcuda.failing[function] = stand_in.Error.INVALID_VALUE
    with simulator.installed(driver), refused(RuntimeError, function, "CUDA_ERROR_INVALID_VALUE"):
        if function == "cuDriverGetVersion":
            stand_in.Driver(driver.libcuda)
        xops.gather(upload(X), [3])
    assert not driver.libcuda.thread.contexts or function == "cuCtxPopCurrent_v2"


@pytest.mark.no_kernel
@pytest.mark.parametrize(("options", "why"), [({"capability": (7, 0)}, "7.0"), ({"version": 12000}, "12.0")])
def test_an_old_gpu_or_driver_takes_the_portable_route(backend, no_plans, monkeypatch, options, why):
    monkeypatch.setattr(cuda, "KERNELS_BY_DEFAULT", True)
    with mock.patch.object(simulator.driver, "system_driver", lambda: stand_in.StandInDriver(**options)):
        with refused(TypeError, "kernel", why):
            xops.cast(upload(X), "int32")
        with xops.route("auto"):
            backend.check(xops.cast(upload(X), "int32"), X.astype("int32"))


@pytest.mark.no_kernel
@pytest.mark.parametrize(("switch", "route"), [(False, "portable"), (True, "kernel")])
def test_one_switch_decides_the_default_route(no_plans, monkeypatch, switch, route):
    monkeypatch.setattr(cuda, "KERNELS_BY_DEFAULT", switch)
    with xops.route("auto"):
        assert xops.explain(xops.cast, upload(X), "int32").startswith(f"route: {route}")


def test_the_simulator_catches_a_misaligned_or_stray_access():
    x = upload(X)
    result = xops.cast(x, "int32")
    launch = GPU.launched[-1]
    start, rest = x.pointer, launch.arguments[8:]
    assert result.pointer in struct.unpack_from("4Q", launch.arguments)
    for shift, status in [
        (0, 0),
        (4, stand_in.Error.MISALIGNED_ADDRESS),
        (16, stand_in.Error.ILLEGAL_ADDRESS),
    ]:
        assert GPU._run(launch._replace(arguments=struct.pack("Q", start + shift) + rest)) == status
