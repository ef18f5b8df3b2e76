"""Threads, forks, signals and exit."""

import importlib.util

import pytest

from tests.safety import scenarios
from tests.safety.processes import isolated, linux_only, run_script

pytestmark = linux_only


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


def case(scenario, *args, marks=()):
    return pytest.param(scenario, args, id="-".join([scenario.__name__, *map(str, args)]), marks=marks)


@pytest.mark.parametrize(
    ("scenario", "args"),
    [
        case(scenarios.first_calls_from_eight_threads),
        case(scenarios.fork_after_threaded_calls),
        case(scenarios.fork_during_the_first_call, 0, "xops_backends.cpu"),
        case(scenarios.fork_during_the_first_call, 3, "xops._broadcast.spellings.table"),
        case(scenarios.first_uses_of_a_dtype_while_planning),
        case(scenarios.imports_on_demand_hold_up_a_fork),
        case(scenarios.fork_and_evict_during_threaded_calls, 4),
        case(scenarios.fork_while_another_thread_uses_llvmlite),
        case(scenarios.eviction_of_a_running_kernel),
        case(scenarios.multiprocessing_workers, "fork"),
        case(scenarios.multiprocessing_workers, "spawn", marks=pytest.mark.slow),
        case(scenarios.torch_threads_and_data_loaders, marks=needs("torch")),
        case(scenarios.interrupt_a_long_call),
        case(scenarios.interrupt_first_calls, 0),
        case(scenarios.restricted_affinity),
        case(scenarios.beside_numba, marks=needs("numba")),
    ],
)
def test_scenario(scenario, args):
    isolated(scenario, *args)


def test_idle_workers_use_no_cpu():
    isolated(scenarios.idle_workers, env={"OPENBLAS_NUM_THREADS": "1"})  # whose threads spin at first


def test_exit_is_clean_while_other_threads_call():
    assert isolated(scenarios.exit_during_calls) == ("", "")


@pytest.mark.parametrize(
    "prelude",
    [
        "import sys; finders = sys.meta_path[:]; import xops; assert sys.meta_path == finders",
        "import sys, xops; assert 'llvmlite' not in sys.modules",
        "import numpy, threadpoolctl; threadpoolctl.threadpool_info()",
    ],
    ids=["no import hook", "xops first", "threadpoolctl first"],
)
def test_threadpoolctl_limits_xops(prelude):
    run_script(f"{prelude}\nfrom tests.safety import scenarios\nscenarios.limited_by_threadpoolctl()")
