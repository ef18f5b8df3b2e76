"""Streams, threads, devices and graphs. On a GPU these run on both routes."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.cuda import families, streams
from tests.cuda.families import results_of

pytestmark = pytest.mark.rows(*streams.BY_ROW)
X, INDICES = families.data(40, 512), families.positions(60, 3, 200)
PER_ROW = xops.QType("int8", [1 + row / 40 for row in range(40)], axis=0)

UNCHECKED = {
    **{
        f"gather {mode}": lambda x, i, mode=mode: xops.gather(x, i, mode=mode)
        for mode in ("clip", "wrap", "fill")
    },
    "gather_reduce": lambda x, i: xops.gather_reduce(x, i, "max", mode="clip"),
    "pool": lambda x, i: xops.pool(x, "max", (3, 3), padding=1),
    "global pool": lambda x, i: xops.adaptive_pool(x, "sum", (1, 1)),
    "argmax_pool": lambda x, i: xops.argmax_pool(x, (2, 2)),
    "cast": lambda x, i: xops.cast(x, PER_ROW),
    "broadcast": lambda x, i: xops.broadcast(lambda x: x * 2 + 1, x),
    "peek": lambda x, i: xops.peek(x, {0: i}),
}
every_unchecked = pytest.mark.parametrize("function", UNCHECKED.values(), ids=UNCHECKED)


@pytest.fixture
def gpu(backend):
    return streams.BY_ROW[backend.name](backend)


def assert_right(backend, results, function, x):
    for result, right in zip(results, results_of(function, (x, INDICES)), strict=True):
        backend.check(result, right)


@every_unchecked
def test_work_waits_its_turn_on_a_side_stream(backend, gpu, function):
    x, later, indices = map(backend.asarray, (X, -X, INDICES))
    with gpu.on_side_stream():
        function(x, indices)  # loading a kernel may wait for the whole device
        gpu.keep_busy()
        x[...] = later
        results = results_of(function, (x, indices))
    assert_right(backend, results, function, -X)


@every_unchecked
@pytest.mark.rows("cupy", "torch-cuda")
def test_a_call_without_a_check_does_not_wait(backend, gpu, function):
    x, indices = map(backend.asarray, (X, INDICES))
    with gpu.on_side_stream():
        function(x, indices)
        xops.gather(x, [1, 2], mode="clip")
        gpu.keep_busy()
        function(x, indices)
        xops.gather(x, [3, 4], mode="clip")
        assert gpu.is_busy()


@every_unchecked
def test_a_captured_graph_replays_on_new_values(backend, gpu, function):
    x, later, indices = map(backend.asarray, (X, -X, INDICES))
    with gpu.on_side_stream():
        function(x, indices)
        results, replay = gpu.capture(lambda: results_of(function, (x, indices)))
        x[...] = later
        replay()
    assert_right(backend, results, function, -X)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, i: xops.gather(x, i), ("gather", "mode")),
        (lambda x, i: xops.cast(x, "int8", overflow="raise"), ("cast", "overflow")),
        (lambda x, i: xops.gather_reduce(x, i, "sum", offsets=i, mode="clip"), ("gather_reduce", "offsets")),
        (lambda x, i: xops.gather(x, [1, 2], mode="clip"), ("gather", "list")),
    ],
    ids=["mode", "overflow", "offsets", "list"],
)
def test_what_a_graph_cannot_hold_is_refused(backend, gpu, function, words):
    x, indices = backend.asarray(X), backend.asarray([0, 1, 2])
    with gpu.on_side_stream():
        function(x, indices)
        with refused(ValueError, "capture", *words):
            gpu.capture(lambda: function(x, indices))
    backend.check(xops.gather(x, indices), X[:3])


def test_the_device_is_usable_after_a_bad_index(backend):
    x = backend.asarray(X)
    with refused(IndexError, "gather", 2**40, "position 1"):
        xops.gather(x, backend.asarray([0, 2**40]))
    backend.check(xops.gather(x, backend.asarray([0, 39])), X[[0, 39]])


def test_new_threads_each_get_their_own_verdict(backend):
    x, good, bad = map(backend.asarray, (X, [0, 39], [0, 40]))

    def attempt(indices):
        try:
            return xops.gather(x, indices)
        except IndexError:
            return None

    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(contextvars.copy_context().run, attempt, indices) for indices in [good, bad] * 20
        ]
    assert all(call.result() is None for call in calls[1::2])
    for call in calls[::2]:
        backend.check(call.result(), X[[0, 39]])


@every_unchecked
def test_a_device_that_is_not_the_current_one(backend, gpu, function):
    results = results_of(function, [gpu.to_second_device(x) for x in (X, INDICES)])
    assert {gpu.ordinal(result) for result in results} == {1}
    assert_right(backend, results, function, X)


@pytest.mark.no_kernel
def test_two_devices_are_refused(backend, gpu):
    indices = gpu.to_second_device(INDICES)
    with refused(TypeError, "gather", "cuda:0", "cuda:1"):
        xops.gather(backend.asarray(X), indices)


@pytest.mark.slow
@pytest.mark.rows("cupy-kernel", "torch-cuda-kernel")
def test_more_than_2_to_the_32_elements(backend):
    x = backend.xp.tile(backend.asarray(np.zeros(1024, "uint8")), (2**22 + 1,))
    x[-3] = 9
    backend.check(xops.gather(x, [len(x) - 3, 0]), np.array([9, 0], "uint8"))
    backend.check(xops.argmax_pool(x, len(x))[1], [len(x) - 3])
    backend.check(xops.pool(x[1:], "max", 2, stride=1)[-4:], np.array([0, 9, 9, 0], "uint8"))
    backend.check(xops.cast(x, "int8")[-4:], np.array([0, 9, 0, 0], "int8"))
