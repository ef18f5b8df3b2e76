"""Measures the suites, and makes the page, its data file and its chart."""

import sys
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.page import data, groups, tables
from benchmarks.page.suites import SUITES

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGE, DATA, CHART = "performance.md", "performance.csv", "pictures/speed.svg"


def measure(suites: list[str], seed: int, folder: Path) -> tuple[str, list[Row]]:
    """Any suite that is left out keeps the rows that `folder` has, or else the manual's."""
    (folder / CHART).parent.mkdir(parents=True, exist_ok=True)
    earlier = next(filter(Path.exists, (folder / DATA, DOCS / DATA)), None)
    measured, rows = dict.fromkeys(SUITES, ()) | (data.read(earlier) if earlier else {}), []
    for suite in suites:
        print(f"measuring {suite}", file=sys.stderr)
        measured[suite] = SUITES[suite](seed)
        rows += measured[suite]
        data.write(measured, folder / DATA)  # so that an interrupted run loses only one suite
    data.write(measured, folder / DATA)
    measured = data.read(folder / DATA)  # as rounded there
    (folder / PAGE).write_text(tables.filled_in((DOCS / PAGE).read_text("utf-8"), measured), "utf-8")

    from benchmarks.page import chart  # matplotlib is slow to import

    chart.save(groups.jobs(measured, groups.WHOLE_JOBS), folder / CHART)
    return f"{tables.fields(measured)}\n\nThe whole page is {folder / PAGE}.", rows
