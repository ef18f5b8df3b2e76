"""The data file: a line for each row, in which a cell such as "xops=3.1 numpy=12" has each peer's figure."""

import csv
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Row

Measured = dict[str, list[Row]]  # by suite

# A column's title, the field of a row that it holds, and its units in one of that field's.
FIGURES = [
    ("microseconds", "seconds", 1e6),
    ("99th percentile", "tail", 1e6),
    ("first call, ms", "first_call", 1e3),
    ("share of calls that compiled", "compiling", 1),
    ("peak MB", "peak_bytes", 2**-20),
]
NAMES = ["suite", "family", "workload", "shapes"]
DERIVED = ["fastest peer", "speed on NumPy arrays", "speed on torch tensors"]  # only for a person to read


def _line(suite: str, row: Row) -> list[str]:
    speeds = [f"{speed:.3g}" if speed else "" for speed in report.speeds(row)]
    cells = [
        " ".join(f"{peer}={float(f'{x * unit:.4g}'):g}" for peer, x in getattr(row, field).items())
        for _, field, unit in FIGURES
    ]
    peer = report.fastest_peer(row) if any(speeds) else ""
    return [suite, row.family, row.name, row.shapes, peer, *speeds, *cells, " ".join(row.failures)]


def write(measured: Measured, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*NAMES, *DERIVED, *(title for title, *_ in FIGURES), "failed"])
        writer.writerows(_line(suite, row) for suite, rows in measured.items() for row in rows)


def read(path: Path) -> Measured:
    measured: Measured = {}
    with path.open(newline="", encoding="utf-8") as file:
        for line in csv.DictReader(file):
            suite, *names = map(line.get, NAMES)
            row = Row(*names, failures=dict.fromkeys(line["failed"].split(), "it failed"))
            for title, field, unit in FIGURES:
                pairs = (pair.split("=") for pair in line[title].split())
                setattr(row, field, {peer: float(x) / unit for peer, x in pairs})
            measured.setdefault(suite, []).append(row)
    return measured
