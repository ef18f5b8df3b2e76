"""A chart of each workload's speed-up over its fastest peer."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness import Row
from benchmarks.peers import OURS
from benchmarks.report import LOSS, fastest_peer, ratios

WIN_COLOUR, LOSS_COLOUR = "#2a7ab0", "#d1495b"


def save(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    on_arrays, on_tensors = ([ratios(row, ours)[0] or float("nan") for row in rows] for ours in OURS)
    places = range(len(rows))
    colours = [LOSS_COLOUR if ratio < LOSS else WIN_COLOUR for ratio in on_arrays]
    axes.barh(places, [ratio - 1 for ratio in on_arrays], left=1, color=colours, label="on NumPy arrays")
    axes.plot(on_tensors, places, "o", color="black", markersize=3, label="on torch tensors")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, [f"{row.family}: {row.name} ({fastest_peer(row)})" for row in rows], fontsize=8)
    axes.set_ylim(len(rows), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("speed of xops over the fastest peer")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none"}):  # text stays text, which keeps the file small
        figure.savefig(path)
