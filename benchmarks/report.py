"""Ratios, Markdown tables, and the JSON file of measurements."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Row
from benchmarks.peers import EAGER, LIMIT, OURS

LOSS = 0.95  # a ratio to the fastest peer below this is a loss; closer to 1 is noise
RATIOS = ["vs fastest peer", "vs NumPy, eager torch", "over the limit"]


def load(path: Path) -> dict[tuple[str, str], Row]:
    return {(row["name"], row["shapes"]): Row(**row) for row in json.loads(path.read_text())}


def save(rows: list[Row], path: Path) -> None:
    """Keeps the file's other rows, so that families can be run one at a time."""
    kept = load(path) if path.exists() else {}
    merged = kept | {(row.name, row.shapes): row for row in rows}
    path.write_text(json.dumps([asdict(row) for row in merged.values()], indent=1))


def borrow(row: Row, saved: Row, timed: Iterable[str]) -> None:
    """Gives `row` the saved figures of the peers that were not timed."""
    for figures in ("seconds", "peak_bytes", "failures"):
        others = {name: x for name, x in getattr(saved, figures).items() if name not in (*timed, *OURS)}
        getattr(row, figures).update(others)


def fastest_peer(row: Row) -> str | None:
    return min(
        (name for name in row.seconds if name not in (*OURS, LIMIT)), key=row.seconds.get, default=None
    )


def ratios(row: Row, ours: str) -> list[float | None]:
    """The RATIOS of one of OURS: two speed-ups, then a slow-down. None where a time is missing."""

    def divide(a, b):
        return a / b if a and b else None

    time = row.seconds.get(ours)
    eager = min((row.seconds[name] for name in EAGER if name in row.seconds), default=None)
    best = row.seconds.get(fastest_peer(row))
    return [divide(best, time), divide(eager, time), divide(time, row.seconds.get(LIMIT))]


def speeds(row: Row) -> list[float | None]:
    """Over the fastest peer, for each of OURS."""
    return [ratios(row, ours)[0] for ours in OURS]


def is_loss(row: Row) -> bool:
    return any(speed and speed < LOSS for speed in speeds(row))


def mean_ratios(rows: list[Row], ours: str) -> list[float | None]:
    columns = ([x for x in column if x] for column in zip(*(ratios(row, ours) for row in rows)))
    return [geometric_mean(column) if column else None for column in columns]


def table(header: list[str], lines: Iterable[list[str]]) -> str:
    lines = [header, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def pair(values: Iterable[float | None]) -> str:
    return " / ".join(map(figure, values))


def microseconds(row: Row, name: str | None) -> str:
    return (
        "FAILED" if name in row.failures else figure(row.seconds[name] * 1e6 if name in row.seconds else None)
    )


def ratio_cells(by_ours: list[list[float | None]]) -> list[str]:
    """One cell for each of RATIOS, holding the figure on NumPy arrays and the one on torch tensors."""
    cells = [pair(values) for values in zip(*by_ours)]
    if any(values[0] is not None and values[0] < LOSS for values in by_ours):
        cells[0] += " **loss**"
    return cells


def workload_table(rows: list[Row]) -> str:
    def line(row):
        best = fastest_peer(row)
        times = [microseconds(row, name) for name in (*OURS, best)]
        return [row.name, row.shapes, *times, best or "-", *ratio_cells([ratios(row, ours) for ours in OURS])]

    return table(["workload", "shapes", *OURS, "fastest peer", "which", *RATIOS], map(line, rows))


def summary_table(rows: list[Row]) -> str:
    def line(name, group):
        losses = sum(map(is_loss, group))
        failures = sum(any(ours in row.failures for ours in OURS) for row in group)
        cells = ratio_cells([mean_ratios(group, ours) for ours in OURS])
        return [name, str(len(group)), *cells, str(losses), str(failures)]

    groups = {row.family: [other for other in rows if other.family == row.family] for row in rows}
    header = ["geometric mean", "workloads", *RATIOS, "losses", "failed, and left out"]
    if len(groups.keys() - {"peek"}) > 1:  # peek has targets of its own
        groups["all but peek"] = [row for row in rows if row.family != "peek"]
    return table(header, (line(*group) for group in groups.items()))


def peer_table(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in (*row.seconds, *row.failures)))
    return table(["workload", *names], ([row.name, *(microseconds(row, n) for n in names)] for row in rows))


def memory_table(rows: list[Row]) -> str:
    weighed = [row for row in rows if row.peak_bytes]
    names = list(dict.fromkeys(name for row in weighed for name in row.peak_bytes))

    def line(row):
        return [
            row.name,
            *(figure(row.peak_bytes[n] / 2**20 if n in row.peak_bytes else None) for n in names),
        ]

    return table(["peak MB of a warm call, result included", *names], map(line, weighed)) if weighed else ""


def failure_list(rows: list[Row]) -> str:
    return "\n".join(
        f"- {name} FAILED {row.name}: {why}" for row in rows for name, why in row.failures.items()
    )


def markdown(rows: list[Row], every_peer: bool) -> str:
    parts = [
        "Times are in microseconds. Ratios are for xops on NumPy arrays / on torch tensors.",
        peer_table(rows) if every_peer else "",
        workload_table(rows),
        summary_table(rows),
        memory_table(rows),
    ]
    return "\n\n".join(filter(None, parts))
