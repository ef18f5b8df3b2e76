"""Processors other than this one."""

import re

import numpy as np
import pytest

import xops
from tests import draw
from tests.rules.ops import unchanged
from tests.safety.differential import Comparison
from tests.safety.large_cases import FAMILIES
from tests.safety.processes import isolated, posix_only, run_script
from xops._peek import native
from xops_backends.codegen import targets
from xops_backends.codegen.machine import Machine
from xops_backends.cpu import jit, launch, team

ARM = Machine("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
C_LIBRARY = {"calloc", "malloc", "free", "memcpy", "memset", "sched_yield"}
SUITES = ("broadcast", "cast", "gather", "peek", "pool", "rules")


def runnable(level):
    return pytest.param(
        level,
        marks=pytest.mark.skipif(
            not jit.LEVELS[level] | {"sse2"} <= jit.host().features, reason=f"cannot run {level}"
        ),
    )


every_level = pytest.mark.parametrize("level", [runnable(level) for level in jit.LEVELS])


def compare_families(first_seed, count):
    comparison = Comparison()
    for family in FAMILIES:
        for seed in range(first_seed, first_seed + count):
            comparison.check(family, seed)
    assert jit.host().cpu in jit.LEVELS


@posix_only
@every_level
def test_large_arrays_on_older_processors(level, seeds):
    count = len(seeds) // 5
    isolated(compare_families, seeds[0] + 1000, count, env={"XOPS_CPU": level}, seconds=40 * count)


@pytest.mark.slow
@every_level
def test_the_kernel_row_on_older_processors(level):
    arguments = ["-q", "--backend=numpy-kernel", *(f"tests/{name}" for name in SUITES)]
    run_script(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", env={"XOPS_CPU": level}, seconds=3000
    )


def test_an_unknown_processor_is_refused():
    script = "import numpy, xops; xops.cast(numpy.ones(1), 'int8')"
    assert "ValueError: cast: XOPS_CPU" in run_script(script, env={"XOPS_CPU": "z80"}, status=1)[1]


def called_on_arm(text):
    """The functions that the code calls and does not define."""
    with jit.lock:
        assembly = targets.target_machine(ARM).emit_assembly(targets.optimised(text, ARM))
    assert "ret" in assembly
    return set(re.findall(r"^\s+bl?\s+(\w+)$", assembly, re.M)) - set(re.findall(r"^(\w+):", assembly, re.M))


def compile_for_arm(first_seed, count):
    called, kinds = set(), set()

    def compiled(task, slots):
        scheduled = launch.schedule(task, launch.Arguments(slots), ARM)
        kinds.add(type(task).__name__)
        called.update(called_on_arm(launch.source(scheduled, ARM)))

    assert native.kernels()  # which build an index, and so have to run
    launch._compiled = compiled
    launch.launcher = lambda team: lambda *_: 1  # "a check failed", so the portable form gives the result
    for family, make in FAMILIES.items():
        for seed in range(first_seed, first_seed + count):
            case = make(draw.generator(seed, family))
            print(case, flush=True)
            with xops.route("kernel"):
                case.run(unchanged)
    assert kinds >= {"MapTask", "WindowTask", "StencilTask", "BagTask", "RowTask"}

    def load_runtime(text, exports, **options):
        called.update(called_on_arm(text))
        return dict.fromkeys(exports, 0)

    jit.host, jit.load = lambda: ARM, load_runtime
    team._runtime()
    assert called <= C_LIBRARY, called - C_LIBRARY


def test_every_family_compiles_for_aarch64(seeds):
    isolated(compile_for_arm, seeds[0], len(seeds) // 5, seconds=8 * len(seeds))


@pytest.mark.system
@pytest.mark.rows("numpy-kernel")
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_pixels_of_three_bytes_from_wide_values(backend, dtype):
    """LLVM's back end for Arm has a fault of its own for this one store."""
    colours, numbers = np.asarray([[-5, 7, 300], [1, 2, 3]], dtype), np.arange(5000) % 2
    pixels = xops.broadcast(lambda table, at: xops.cast(table[at], "uint8"), colours, numbers)
    assert pixels.tolist() == [[0, 7, 255], [1, 2, 3]] * 2500
