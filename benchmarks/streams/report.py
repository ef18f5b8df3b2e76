"""The Markdown table of the streams."""

from statistics import geometric_mean

from benchmarks.harness import ROUNDS, Row
from benchmarks.peers import OURS
from benchmarks.report import LOSS, fastest_peer, figure, microseconds, table
from benchmarks.streams import peers
from benchmarks.streams.harness import PER_ROUND, WARM_UP

HEADER = ["stream", "served by", "mean", "99th percentile", "vs fastest peer", "requests that compiled"]


def speed_up(row: Row, name: str) -> float | None:
    best = fastest_peer(row)
    return row.seconds[best] / row.seconds[name] if best and name in row.seconds else None


def line(row: Row, name: str) -> list[str]:
    if name in row.failures:
        return [row.name, name, "FAILED", "-", "-", "-"]
    ratio, ours = speed_up(row, name), name in OURS
    return [
        row.name,
        name,
        microseconds(row, name),
        figure(row.tail[name] * 1e6),
        figure(ratio) + (" **loss**" if ours and ratio and ratio < LOSS else ""),
        f"{row.compiling[name]:.1%}" if ours else "-",
    ]


def summary(rows: list[Row], name: str) -> list[str]:
    ratios = [ratio for row in rows if (ratio := speed_up(row, name))]
    mean = geometric_mean(ratios) if ratios else None
    return [f"geometric mean of {len(ratios)}", name, "-", "-", figure(mean), "-"]


def markdown(rows: list[Row]) -> str:
    lines = [line(row, name) for row in rows for name in (*row.seconds, *row.failures)]
    absent = [name for name in peers.PEERS if not peers.is_installed(name)]
    parts = [
        f"Times are in microseconds, over {ROUNDS * (PER_ROUND - 1)} requests of distinct sizes that follow "
        f"{WARM_UP} of warm-up. A ratio is the fastest peer's mean over this one.",
        table(HEADER, [*lines, *(summary(rows, name) for name in OURS)]),
        f"Not installed, and skipped: {', '.join(absent)}." if absent else "",
    ]
    return "\n\n".join(filter(None, parts))
