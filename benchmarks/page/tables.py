"""The page's tables. Each stands between the comments `<!-- NAME -->` and `<!-- end -->`."""

import re
from statistics import geometric_mean

from benchmarks import conditions, portable, report
from benchmarks.harness import Row
from benchmarks.page.data import Measured
from benchmarks.page.groups import OTHER_JOBS, SUITES, WHOLE_JOBS, Group, jobs, mean_speeds
from benchmarks.peers import OURS
from benchmarks.report import figure, pair, table


def _peers(rows: list[Row]) -> str:
    return ", ".join(sorted({report.fastest_peer(row) for row in rows} - {None}))


def _job_table(groups: list[Group]) -> str:
    lines = (
        [x.field, x.title, str(len(x.rows)), _peers(x.rows), pair(x.speeds), figure(x.worst)] for x in groups
    )
    return table(["Field", "Job", "Cases", "Fastest peers", "Speed", "Worst case"], lines)


def fields(measured: Measured) -> str:
    def line(title, groups):
        worst = min(min(filter(None, group.speeds)) for group in groups)
        return [title, str(len(groups)), pair(mean_speeds(groups)), figure(worst)]

    every = jobs(measured, WHOLE_JOBS)
    lines = [line(field, [x for x in every if x.field == field]) for field in WHOLE_JOBS]
    return table(["Field", "Jobs", "Speed", "Slowest job"], [*lines, line("**All**", every)])


def streams(measured: Measured) -> str:
    def line(row):
        peer = report.fastest_peer(row)
        ours = [pair(1e6 * figures[name] for name in OURS) for figures in (row.seconds, row.tail)]
        theirs = [figure(1e6 * figures[peer]) for figures in (row.seconds, row.tail)]
        return [row.name, *ours, peer, *theirs, f"{max(row.compiling.values()):.1%}"]

    header = ["Stream", "Mean", "99th percentile", "Fastest peer", "Its mean", "Its 99th", "Compiled"]
    return table(header, map(line, measured["streams"]))


def single_ops(measured: Measured) -> str:
    def line(title, rows):
        cells = report.ratio_cells([report.mean_ratios(rows, ours) for ours in OURS])
        return [title, str(len(rows)), *cells, str(sum(map(report.is_loss, rows)))]

    rows = measured["single"]
    groups = {row.family: [other for other in rows if other.family == row.family] for row in rows}
    groups["**All but peek**"] = ops = [row for row in rows if row.family != "peek"]
    groups["Those whose peer is within twice the limit"] = [row for row in ops if _peer_over_limit(row) < 2]
    groups["The others"] = [row for row in ops if _peer_over_limit(row) >= 2]
    groups["Inputs of 256 MB"] = measured["large"]
    header = ["Ops", "Cases", "Speed", "Over NumPy and eager torch", "Time over the limit", "Losses"]
    return table(header, (line(*group) for group in groups.items()))


def _peer_over_limit(row: Row) -> float:
    speed, _, over_the_limit = report.ratios(row, "xops")
    return speed * over_the_limit


def losses(measured: Measured) -> str:
    rows = [row for suite in (*SUITES, "single", "large") for row in measured[suite] if report.is_loss(row)]
    lines = ([row.name, row.shapes, report.fastest_peer(row), pair(report.speeds(row))] for row in rows)
    return table(["Case", "Shapes", "Fastest peer", "Speed"], lines)


def latency(measured: Measured) -> str:
    def span(values):
        return f"{figure(min(values))} to {figure(max(values))}"

    def tiny(fused):
        rows = [row for row in measured["latency"] if row.family.startswith("tiny")]
        chosen = [row for row in rows if (row.family == "tiny fuse") == fused]
        return " / ".join(span([1e6 * row.seconds[ours] for row in chosen]) for ours in OURS) + " µs"

    (imported,) = [row for row in measured["latency"] if row.family == "import"]
    first_calls = {
        suite: sorted(1e3 * row.first_call["xops"] for row in measured[suite] if "xops" in row.first_call)
        for suite in ("single", "jobs")
    }
    lines = [
        ["`import xops`, beyond NumPy", f"{figure(1e3 * imported.seconds['xops'])} ms"],
        *(
            [f"The first call of {title}", f"{figure(x[len(x) // 2])} ms (median), {figure(x[-1])} at most"]
            for title, x in zip(("a single op", "a job"), first_calls.values())
        ),
        ["A warm call on tiny arrays", tiny(False)],
        ["A warm fused call on tiny arrays", tiny(True)],
    ]
    return table(["What", "Time"], lines)


def casts(measured: Measured) -> str:
    over = [report.ratios(row, "xops")[2] for row in measured["casts"]]
    header = ["Pairs of dtypes", "Time over the limit", "Within 1.3 times", "Past twice", "Worst"]
    counts = [sum(x <= 1.3 for x in over), sum(x > 2 for x in over)]
    return table(
        header, [[str(len(over)), figure(geometric_mean(over)), *map(str, counts), figure(max(over))]]
    )


TABLES = {
    "fields": fields,
    "whole jobs": lambda measured: _job_table(jobs(measured, WHOLE_JOBS)),
    "other jobs": lambda measured: _job_table(jobs(measured, OTHER_JOBS)),
    "streams": streams,
    "single ops": single_ops,
    "casts": casts,
    "losses": losses,
    "latency": latency,
    "conditions": lambda measured: conditions.table(measured["conditions"]),
    "portable": lambda measured: portable.summary(measured["portable"], list(portable.OURS)),
}


def filled_in(page: str, measured: Measured) -> str:
    def replacement(found):
        text = re.sub(r"([ -])\1{3,}", r"\1\1\1", TABLES[found[1]](measured))  # no padding
        return f"<!-- {found[1]} -->\n{re.sub(' +', ' ', text)}\n<!-- end -->"

    return re.sub(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", replacement, page, flags=re.DOTALL)
