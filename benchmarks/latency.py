"""What a caller waits for besides the work: the import, each kernel's first call, and a tiny warm call."""

import subprocess
import sys
from dataclasses import replace

from benchmarks import catalog, harness, report
from benchmarks.peers import EAGER, OURS, PEERS

IMPORT_RUNS = 5
TIME_IMPORT = (
    "import numpy, time; start = time.perf_counter(); import xops; print(time.perf_counter() - start)"
)
# No two share a kernel, so that each first call compiles.
WORKLOADS = (
    "max 3x3/2 NHWC",
    "max 3x3/2 NCHW padded",
    "mean 3x3/1 NHWC",
    "argmax 2x2 NCHW",
    "rows",
    "gather_elements, last axis",
    "bags of 32, sum",
    "float32 to float16",
    "requantize int8 to int8",
    "quantize to int8",
    "affine",
    "GELU",
    "chain: normalise, max pool, int8",
)


def import_seconds() -> float:
    return min(
        float(subprocess.check_output([sys.executable, "-c", TIME_IMPORT])) for _ in range(IMPORT_RUNS)
    )


def measure(device: str) -> tuple[str, list[harness.Row]]:
    names = [name for name in (*OURS, *EAGER) if name in PEERS[device]]
    cold = list(harness.measure(catalog.named(WORKLOADS, "cache"), ["xops"], device, harness.Timing(0)))
    tiny = list(harness.measure(catalog.named(WORKLOADS, "tiny"), names, device))
    header = ["workload", "first call, ms", "tiny shapes", *(f"{name}, us" for name in names)]
    lines = (
        [
            row.name,
            "FAILED" if first.failures else report.figure(first.first_call["xops"] * 1e3),
            row.shapes,
            *(report.microseconds(row, name) for name in names),
        ]
        for first, row in zip(cold, tiny)
    )
    imported = harness.Row("import", "import xops", "", {"xops": import_seconds()})
    heading = (
        f"`import xops` takes {imported.seconds['xops'] * 1e3:.0f} ms beyond NumPy. First calls are at the "
        "cache size, in one process: the top one also loads the compiler."
    )
    rows = [imported, *cold, *(replace(row, family=f"tiny {row.family}") for row in tiny)]
    return f"{heading}\n\n{report.table(header, lines)}", rows
