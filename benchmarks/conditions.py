"""Calls outside a quiet loop on idle cores."""

import contextlib
import subprocess
import sys
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import catalog, harness, report
from benchmarks.peers import EAGER, OURS, PEERS

WORKLOADS = (
    "max 3x3/2 NHWC",
    "max 3x3/2 NCHW padded",
    "mean 3x3/1 NHWC",
    "rows",
    "last axis",
    "bags of 32, sum",
    "float32 to float16",
    "quantize to int8",
    "affine",
    "tanh gate",
)


class Condition(NamedTuple):
    before: str = "nothing"  # what happens before each call: see `worker.BEFORE`
    environment: dict[str, str] | None = None
    busy: bool = False


CONDITIONS = {
    "call after call": Condition(),
    "after 0.5 ms of Python": Condition("python"),
    "after 5 ms of sleep": Condition("sleep"),
    "after a torch op": Condition("torch"),
    "another process holds a core": Condition(busy=True),
    "one core": Condition(environment={"BENCHMARK_CORES": "1"}),
    "AVX2 only": Condition(
        environment={
            "XOPS_CPU": "x86-64-v3",
            "ATEN_CPU_CAPABILITY": "avx2",
            "ONEDNN_MAX_CPU_ISA": "AVX2",
            "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        }
    ),
}


@contextlib.contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def under(condition: Condition) -> list[harness.Row]:
    workloads = catalog.named(WORKLOADS, "cache")
    with busy_core() if condition.busy else contextlib.nullcontext():
        timing = harness.Timing(before=condition.before, environment=condition.environment or {})
        return list(
            harness.measure(
                workloads, [name for name in (*OURS, *EAGER) if name in PEERS["cpu"]], "cpu", timing
            )
        )


def condition_line(name: str, rows: list[harness.Row]) -> list[str]:
    rows = [row for row in rows if not row.failures]
    times = [geometric_mean(row.seconds[ours] * 1e6 for row in rows) for ours in OURS]
    speedups = [geometric_mean(report.ratios(row, ours)[1] for row in rows) for ours in OURS]
    return [name, report.pair(times), report.pair(speedups)]


def table(rows: list[harness.Row]) -> str:
    lines = (condition_line(name, [row for row in rows if row.family == name]) for name in CONDITIONS)
    return report.table([f"Mean of {len(WORKLOADS)} ops", "Time", "Over NumPy and eager torch"], lines)


def measure() -> tuple[str, list[harness.Row]]:
    rows = [replace(row, family=name) for name, condition in CONDITIONS.items() for row in under(condition)]
    return table(rows), rows
