"""Narrow operands whose lanes no instruction can move together: quick to compile, and right in a loop."""

import time

import numpy as np
import pytest

import xops
from tests.safety.differential import Comparison
from tests.safety.processes import isolated, posix_only
from tests.safety.test_machines import runnable
from xops_backends.codegen import memory
from xops_backends.cpu import jit

every_processor = pytest.mark.parametrize("level", ["", *map(runnable, jit.LEVELS)])


def first_calls():
    def drawn(*shape):
        return np.random.default_rng(0).integers(0, 256, shape, "uint8")

    def bag(rows):
        return xops.gather_reduce(rows, np.arange(6).reshape(1, 6) % 3, "min")

    def pool(image):
        return xops.pool(image, "max", (13, 13), axes=(0, 1), stride=1, padding=6)

    xops.cast(np.ones(1), "int8")  # it loads LLVM
    for call, x, most_seconds in [
        (bag, drawn(3, 8333, 4)[..., 0], 0.3),
        (bag, drawn(3, 8333, 3)[:, ::-1, 0], 0.3),
        (pool, drawn(30, 133, 3, 3)[:, :, ::-1, 0], 1),
    ]:
        start = time.process_time()
        result = call(x)
        assert (seconds := time.process_time() - start) < most_seconds, (call, x.strides, seconds)
        with xops.route("portable"):
            np.testing.assert_array_equal(result, call(x))


@every_processor
def test_a_first_call_is_quick(level):
    isolated(first_calls, env={"XOPS_CPU": level, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"})


def compare_with_no_allowance(first_seed, count):
    memory._MOST_LANE_MOVES = 0
    comparison, directions, move_lanes = Comparison(), set(), memory.move_lanes

    def recorded(*args, to_array):
        directions.add(to_array)
        move_lanes(*args, to_array=to_array)

    memory.move_lanes = recorded
    for seed in range(first_seed, first_seed + count + 100):
        for family in ("maps", "gathers", "bags", "pools"):
            comparison.check(family, seed)
        if seed >= first_seed + count and len(directions) == 2:
            return
    raise AssertionError("no case both loaded and stored in a loop")


@posix_only
@every_processor
def test_lane_loops_between_guard_pages(level, seeds):
    count = len(seeds) // 8
    isolated(compare_with_no_allowance, seeds[0] + 2000, count, env={"XOPS_CPU": level}, seconds=60 * count)
