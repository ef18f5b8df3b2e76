"""Memory stays flat however long a program runs, and cost follows the size of the input."""

import gc
import itertools
import mmap
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import xops
from tests.safety import scenarios
from tests.safety.processes import isolated, linux_only
from xops_backends import counters

MEGABYTE = 1 << 20
SMALL = np.ones((4, 6), "float32")
OPS = {
    "cast": lambda x: xops.cast(x, "int8"),
    "broadcast": lambda x: xops.broadcast(lambda x: x * 2 + 1, x),
    "gather": lambda x: xops.gather(x, np.arange(len(x))),
    "gather_reduce": lambda x: xops.gather_reduce(x, np.arange(len(x)), "max", offsets=[0, 1]),
    "pool": lambda x: xops.pool(x, "mean", (3, 3), stride=1, padding=1),
    "long pool": lambda x: xops.pool(x, "max", len(x) // 2, axes=0, stride=1),
    "peek": lambda x: xops.peek(x, {0: np.arange(len(x))}),
}


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def growth(step, warm_up, count):
    numbers = itertools.count()
    for number in itertools.islice(numbers, warm_up):
        step(number)
    before = resident_bytes()
    for number in itertools.islice(numbers, count):
        step(number)
    return resident_bytes() - before


def repeated_calls(count):
    calls = list(OPS.values())

    def step(number):
        calls[number % len(calls)](SMALL)
        if number % 100 == 0:
            with pytest.raises(IndexError):
                xops.gather(SMALL, [number + 4])

    assert growth(step, 1000, count) < MEGABYTE / 2


def distinct_shapes(count):
    calls, rows = [OPS[name] for name in OPS if name != "long pool"], np.ones((40_000, 2), "float32")
    # The caches fill first. They drop half their entries at a time, so that much comes and goes.
    assert growth(lambda number: calls[number % len(calls)](rows[: number + 4]), 10_000, count) < 8 * MEGABYTE


def distinct_kernels(count):
    scenarios.shrink_caches()
    dtypes = ("int16", "int32", "int64", "float64")
    grown = growth(lambda number: xops.cast(SMALL[0] > 0, dtypes[number % 4]), 36, count)
    assert counters.compilations == 36 + count
    assert grown < MEGABYTE / 2 + count * 3000  # llvmlite's pass builder never frees 1.6 kB


@linux_only
@pytest.mark.parametrize(
    ("scenario", "count"),
    [
        (repeated_calls, 15_000),
        (distinct_kernels, 32),
        pytest.param(repeated_calls, 1_000_000, marks=pytest.mark.slow),
        pytest.param(distinct_shapes, 10_000, marks=pytest.mark.slow),
        pytest.param(distinct_kernels, 1024, marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(scenario, count):
    isolated(scenario, count, seconds=600)


def peak_bytes(call, x):
    call(x)
    tracemalloc.start()
    try:
        call(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def least_seconds(call, x):
    def once():
        start = time.process_time()
        call(x)
        return time.process_time() - start

    return min(once() for _ in range(2))


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("cost", "rows", "most"),
    # Both timed inputs overflow the caches. A quadratic cost would give 100.
    [(peak_bytes, 400, 12), pytest.param(least_seconds, 140_000, 30, marks=pytest.mark.slow)],
)
def test_ten_times_the_input_costs_about_ten_times_as_much(backend, name, cost, rows, most):
    usual, large = (cost(OPS[name], np.ones((count, 64), "float32")) for count in (rows, 10 * rows))
    assert large < most * usual
