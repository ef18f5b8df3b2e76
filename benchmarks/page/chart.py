"""A chart of each whole job's speed over its fastest peer."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.page.groups import Group
from benchmarks.report import LOSS

WIN_COLOUR, LOSS_COLOUR = "#2a7ab0", "#d1495b"


def save(groups: list[Group], path: Path) -> None:
    figure = Figure(figsize=(8, 1.1 + 0.2 * len(groups)), layout="constrained")
    axes, places = figure.subplots(), range(len(groups))
    speeds = [next(filter(None, group.speeds)) for group in groups]
    colours = [LOSS_COLOUR if speed < LOSS else WIN_COLOUR for speed in speeds]
    axes.barh(places, [speed - 1 for speed in speeds], left=1, color=colours, label="geometric mean")
    cases = [(x, place) for place, group in enumerate(groups) for x in next(filter(None, group.cases))]
    axes.plot(*zip(*cases), "o", color="black", markersize=2.5, label="each case")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, [f"{group.field}: {group.title}" for group in groups], fontsize=8)
    axes.set_ylim(len(groups), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("speed of xops over the fastest peer")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    # Text stays text, which keeps the file small, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xops"}):
        figure.savefig(path, metadata={"Date": None})
