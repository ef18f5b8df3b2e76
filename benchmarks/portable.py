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


def summary(rows: list[harness.Row], libraries: Sequence[str]) -> str:
    def line(library):
        speeds = [x for row in rows if (x := speed(row, library))]
        figures = [geometric_mean(speeds), min(speeds)] if speeds else [None, None]
        return [library, *map(report.figure, figures), f"{sum(x >= TARGET for x in speeds)} of {len(speeds)}"]

    return report.table(
        ["Library", "Speed", "Worst case", f"Cases at {TARGET} or more"], map(line, libraries)
    )


def measure(workloads: list[Workload], libraries: Sequence[str]) -> tuple[str, list[harness.Row]]:
    rows = list(harness.measure(workloads, [*map(OURS.get, libraries), *libraries], "cpu"))
    lines = ([row.name, *(report.figure(speed(row, library)) for library in libraries)] for row in rows)
    each = report.table(["portable route", *(f"vs {library}" for library in libraries)], lines)
    return f"{each}\n\n{summary(rows, libraries)}", rows
