"""No kernel touches a byte that it should not, and each of a schedule's paths gives the portable result."""

import mmap

import numpy as np
import pytest

import xops
from tests.safety import guards
from tests.safety.differential import compare
from tests.safety.processes import isolated, posix_only
from tests.safety.races import race

pytestmark = posix_only

PASSES = ("taps", "shared", "accumulate", "running", "line", "within")
PATHS = {
    "maps": ["plain", "unrolled", "transposed", "lookup", "channels", "whole rows", "uncached"],
    "gathers": ["staged", "staged once", "unrolled", "whole rows"],
    "samples": ["lines", "lines of pixels", "lines of bags", "pairs", "pairs of pixels", "shared pairs"],
    "bags": ["offsets", "wide rows", "whole rows", "several vectors", "blocks"],
    "pools": [
        *("batched", "line by shuffles", "taps by shuffles"),
        *PASSES,
        *(f"{name} with padding" for name in PASSES),
        *(f"cut {axis}" for axis in ("batch", "rows", "line", "channels")),
        *("copy", "levels", "joint taps", "flat", "channels", "adaptive", "dilation"),
    ],
    "stencils": ["rows together", "planes or levels", "by line", "by flat", "by pixels", "by channels"],
    "peeks": [],
    "rows": ["along", "across", "saved", "several axes", "several registers"],
    "blocks": ["short rows"],
}
CASES = {
    "maps": 30,
    "gathers": 20,
    "samples": 10,
    "bags": 12,
    "pools": 45,
    "stencils": 8,
    "peeks": 3,
    "rows": 16,
    "blocks": 8,
}


@pytest.mark.parametrize("family", PATHS)
def test_large_arrays_between_guard_pages(family, seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    paths = [*PATHS[family], "tiles", "threads"]
    isolated(compare, family, seeds[0], CASES[family] * rounds, paths, seconds=120 * rounds)


def test_indices_that_change_during_a_call(seeds):
    for seed in seeds[::16]:
        isolated(race, seed)


def reversed_short_rows():
    """Its last, partial vector needs masks of under 16 bytes, in which LLVM once left stray bits."""
    x, a = (guards.guarded_input(np.ones((2631, 19), dtype), True) for dtype in ("int16", "uint8"))
    result = xops.broadcast(lambda x, a, b: (x * a + b)[..., ::-2], x, a, np.ones((1, 19), "uint8"))
    np.testing.assert_array_equal(result, np.full((2631, 10), 2))


def test_a_short_masked_load_stays_within_its_array():
    isolated(reversed_short_rows)


def long_windows_from_scratch():
    """Such a window is folded into several totals, so its last read is several vectors wide."""
    allocations = guards.Allocations()
    allocations.at_end = True
    for dtype, channels in (("int16", 8), ("uint8", 1), ("uint8", 2)):
        for length in range(36386, 36386 + 256, 15):
            x = np.zeros((2, 38970, channels), dtype)[:, :length]
            x[-1, -1, -1] = 7
            assert xops.adaptive_pool(x, "max", 1, axes=(0, 1, 2)).item() == 7


def test_a_long_window_stays_within_its_scratch():
    isolated(long_windows_from_scratch)


def test_a_warp_reaches_rows_that_lie_gigabytes_apart():
    """Its quick way finds offsets in 32 bits."""
    stride = 2**31 + 4096
    x = np.ndarray((2, 40), "uint8", mmap.mmap(-1, stride + 40), strides=(stride, 1))
    x[0], x[1] = np.arange(40), np.arange(40) + 100
    points = np.float32([[0.5, column] for column in range(32)])
    with xops.route("kernel"):
        np.testing.assert_array_equal(xops.sample(x, points), np.arange(32) + 50)
