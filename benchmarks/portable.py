"""The portable route beside what the user of each library would otherwise write."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks import harness, report
from benchmarks.workload import Workload

# For each library, the way onto the portable route.
OURS = {"numpy": "xops-portable", "torch": "xops-torch-portable", "jax": "xops-jax"}
TARGET = 0.7


def speed(row: harness.Row, library: str) -> float | None:
    """Ours over the library's own."""
    own, ours = row.seconds.get(library), row.seconds.get(OURS[library])
    return own and ours and own / ours


def measure(workloads: list[Workload], libraries: Sequence[str]) -> tuple[str, list[harness.Row]]:
    rows = list(harness.measure(workloads, [*map(OURS.get, libraries), *libraries], "cpu"))
    columns = [[x for row in rows if (x := speed(row, library))] for library in libraries]
    lines = [
        *([row.name, *(report.figure(speed(row, library)) for library in libraries)] for row in rows),
        ["geometric mean", *(report.figure(geometric_mean(x) if x else None) for x in columns)],
        [f"at least {TARGET}", *(f"{sum(x >= TARGET for x in found)} of {len(found)}" for found in columns)],
    ]
    return report.table(["portable route", *(f"vs {library}" for library in libraries)], lines), rows
