"""Every pair of dtypes against the copy limit, worst first."""

import math

from benchmarks import catalog, draws, harness, report
from benchmarks.peers import LIMIT
from benchmarks.workload import Workload

ROUND_SECONDS = 0.003
DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")),
]


def workloads(size: str, fresh: int | None) -> list[Workload]:
    pairs = (
        catalog.convert(source, target, draw=draws.percentages) for source in DTYPES for target in DTYPES
    )
    return [workload.resized(size, fresh) for workload in pairs]


def measure(chosen: list[Workload], device: str) -> tuple[str, list[harness.Row]]:
    def over_the_limit(row):
        return report.ratios(row, "xops")[2]

    rows = list(harness.measure(chosen, ["xops", LIMIT], device, harness.Timing(ROUND_SECONDS)))
    rows.sort(key=lambda row: over_the_limit(row) or math.inf, reverse=True)
    lines = (
        [
            row.name,
            *(report.microseconds(row, name) for name in ("xops", LIMIT)),
            report.figure(over_the_limit(row)),
        ]
        for row in rows
    )
    return report.table(["cast", "xops, us", "limit, us", "over the limit"], lines), rows
