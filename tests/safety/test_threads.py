"""Many threads at once in the caches, the replays, the memos and the team, on every system."""

import concurrent.futures
import contextlib
import gc
import sys
import sysconfig
import threading

import numpy as np
import pytest

import xops
from tests.matrix import assert_same
from tests.safety import scenarios
from tests.safety.processes import isolated
from xops._runtime import replays
from xops._runtime.cache import BoundedCache

HAS_NO_GIL = sysconfig.get_config_var("Py_GIL_DISABLED")
THREADS = 6
LABELS = [f"label {number}" for number in range(300)]
BIAS = np.arange(8, dtype="float32")


def pure(x, scale):
    return (x + BIAS).reshape(-1, 2, 4).max(axis=1) * scale


def impure(x, scale):
    with contextlib.nullcontext():  # which no memo serves, so it is traced at each call
        return np.where(x > 3, x, scale)


def calls(rng, table):
    """Pairs of a result and the right one, at a new size. Sums of such small integers are exact."""
    count = 2 * int(rng.integers(1, 6 if rng.random() < 0.5 else 150))
    x, rows = rng.integers(0, 9, (count, 8)).astype("float32"), rng.integers(0, count, count)
    for function in (pure, impure):
        yield xops.broadcast(function, x, count), function(x, count)
    yield xops.gather(x, rows), x[rows]
    yield xops.gather_reduce(x, rows.reshape(-1, 2), "sum"), x[rows].reshape(-1, 2, 8).sum(axis=1)
    yield xops.pool(x, "max", 2, axes=0), x.reshape(-1, 2, 8).max(axis=1)
    yield xops.cast(xops.cast(x, xops.QType("int8", 0.5)), "float32"), x
    yield xops.peek(table, {"a": [LABELS[row] for row in rows]}), rows.astype("float32")
    with pytest.raises(IndexError, match=str(count)):
        xops.gather(x, rows * 0 + count)
    call, expected = scenarios.CALLS[count % 3]
    yield call(scenarios.X), expected


def shrink_every_cache(capacity):
    for cache in gc.get_objects():
        if isinstance(cache, BoundedCache):
            cache.capacity = capacity


def call_from_many_threads(seed, rounds, capacity=None):
    sys.setswitchinterval(1e-5)
    xops.set_num_threads(3)
    replays.SECONDS_TO_SPECIALISE = 0.005
    table = xops.Tensor.from_blocks("tensor<float>(a{})", {"a": LABELS}, np.arange(300, dtype="float32"))
    barrier = threading.Barrier(THREADS, capacity and (lambda: shrink_every_cache(capacity)), timeout=600)

    def work(number):
        rng = np.random.default_rng([seed, number])
        barrier.wait()
        for _ in range(rounds):
            for result, expected in calls(rng, table):
                assert_same(result, expected)

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    if HAS_NO_GIL:
        assert not sys._is_gil_enabled(), "an import has switched the GIL on"


def test_new_sizes_from_many_threads(seeds):
    isolated(call_from_many_threads, seeds[0], len(seeds) // 2, seconds=600)


@pytest.mark.slow
def test_evictions_from_many_threads(seeds):
    isolated(call_from_many_threads, seeds[0], len(seeds), 8, seconds=600)


def wait_for_slow_workers():
    """With more threads than cores, the caller often has to sleep until a worker is done."""
    x = np.broadcast_to(np.arange(1024, dtype="int32")[:, None], (16, 1024, 256))
    xops.set_num_threads(16)
    for _ in range(12):
        assert (xops.pool(x, "max", 1024, axes=1) == 1023).all()


@pytest.mark.system
def test_a_call_returns_only_once_every_worker_is_done():
    isolated(wait_for_slow_workers)


def replace_labels_while_they_are_found():
    """Only the list refers to its strings, so each is freed as it is replaced."""
    labels = [f"label {number} " * 20 for number in range(2000)]
    table = xops.Tensor.from_blocks("tensor<float>(a{})", {"a": labels}, np.arange(2000, dtype="float32"))
    changing = labels.copy()

    def replace():
        changing[:] = [f"label {number} " * 20 for number in range(2000)]
        [f"other {number} " * 20 for number in range(2000)]  # to overwrite them

    with scenarios.in_background(replace):
        for _ in range(1000):
            assert_same(xops.peek(table, {"a": changing}), np.arange(2000, dtype="float32"))


@pytest.mark.skipif(not HAS_NO_GIL, reason="a kernel reads a list with the GIL held")
def test_a_list_of_labels_may_change_during_a_call():
    isolated(replace_labels_while_they_are_found)
