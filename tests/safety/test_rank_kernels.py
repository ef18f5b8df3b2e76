"""The kernels of medians, quantiles and modes agree with the portable route, between guard pages."""

import pytest

from tests.safety import differential, large_cases, rank_cases, test_replays
from tests.safety.processes import isolated, posix_only
from tests.safety.test_machines import runnable

pytestmark = posix_only
METHODS = ("network", "histogram", "tree", "each")


def compare(first_seed, count, methods):
    large_cases.FAMILIES["ranks"] = rank_cases.ranks
    differential.paths_of = lambda scheduled: {scheduled.write.__module__.rpartition(".")[2]}
    differential.compare("ranks", first_seed, count, methods)


def replay(first_seed, count):
    large_cases.FAMILIES["ranks"] = rank_cases.ranks
    test_replays.compare_with_exact_plans("ranks", first_seed, count, count)


@pytest.mark.parametrize("level", ["", runnable("x86-64-v3"), runnable("x86-64")])
def test_every_method(seeds, level):
    count = len(seeds) // (10 if level else 2)
    isolated(
        compare, seeds[0] + 100 * len(level), count, METHODS, env={"XOPS_CPU": level}, seconds=100 + 5 * count
    )


def test_new_sizes_are_replayed(seeds):
    isolated(replay, seeds[0], len(seeds) // 8, seconds=20 * len(seeds))
