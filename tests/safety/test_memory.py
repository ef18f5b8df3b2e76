"""No kernel touches a byte that it should not, and each of a schedule's paths gives the portable result."""

import pytest

from tests.safety.differential import compare
from tests.safety.processes import isolated, posix_only
from tests.safety.races import race

pytestmark = posix_only

PASSES = ("taps", "accumulate", "running", "line", "within")
PATHS = {
    "maps": ["plain", "unrolled", "transposed", "lookup", "channels", "whole rows"],
    "gathers": ["staged", "staged once", "unrolled", "whole rows"],
    "bags": ["offsets", "wide rows", "whole rows", "blocks"],
    "pools": [
        *PASSES,
        *(f"{name} with padding" for name in PASSES),
        *(f"cut {axis}" for axis in ("batch", "rows", "line", "channels")),
        *("copy", "levels", "joint taps", "flat", "channels", "adaptive", "dilation"),
    ],
    "peeks": [],
}
CASES = {"maps": 30, "gathers": 20, "bags": 12, "pools": 45, "peeks": 3}


@pytest.mark.parametrize("family", PATHS)
def test_large_arrays_between_guard_pages(family, seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    paths = [*PATHS[family], "tiles", "threads"]
    isolated(compare, family, seeds[0], CASES[family] * rounds, paths, seconds=120 * rounds)


def test_indices_that_change_during_a_call(seeds):
    for seed in seeds[::16]:
        isolated(race, seed)
