"""The jobs' table, and a summary for each field."""

from statistics import geometric_mean

from benchmarks import report
from benchmarks.harness import Row
from benchmarks.peers import OURS


def _line(row: Row) -> list[str]:
    best, (speed,) = report.fastest_peer(row), report.ratio_cells([[x] for x in report.speeds(row)])
    times = [report.microseconds(row, name) for name in (*OURS, best)]
    first = report.pair(1e3 * row.first_call[ours] if ours in row.first_call else None for ours in OURS)
    return [row.name, row.shapes, *times, best or "-", speed, first]


def _summary(name: str, rows: list[Row]) -> list[str]:
    columns = [[speed for speed in column if speed] for column in zip(*map(report.speeds, rows))]
    return [
        name,
        str(len(rows)),
        report.pair(geometric_mean(column) if column else None for column in columns),
        report.pair(min(column, default=None) for column in columns),
        report.pair(1e3 * max(row.first_call.get(ours, 0) for row in rows) for ours in OURS),
        str(sum(any(ours in row.failures for ours in OURS) for row in rows)),
    ]


def markdown(rows: list[Row]) -> str:
    fields = {row.family: [other for other in rows if other.family == row.family] for row in rows}
    header = ["job", "shape", *OURS, "fastest peer", "which", "vs fastest peer", "first call (ms)"]
    totals = ["field", "jobs", "geometric mean", "worst", "longest first call (ms)", "failed, and left out"]
    parts = [
        "Times are in microseconds. Pairs are for xops on NumPy arrays / on torch tensors.",
        report.table(header, map(_line, rows)),
        report.table(totals, (_summary(*field) for field in (fields | {"all": rows}).items())),
    ]
    return "\n\n".join(parts)
