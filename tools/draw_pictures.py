"""Draws the diagrams and the guides' pictures in docs/pictures. Run it from the repository's root.

The guides' pictures show what their own examples compute. They need matplotlib, scikit-image and torch.
"""

import doctest
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

CELL = 34
FILLS = {"data": "#f1f3f5", "hit": "#a5d8ff", "pad": "#ffffff", "miss": "#ffc9c9"}


def outline(column, row, cells=1):
    return f'x="{10 + column * CELL}" y="{10 + row * CELL}" width="{cells * CELL}" height="{CELL - 6}"'


def cell(column, row, label="", kind="data"):
    x, y = 10 + column * CELL, 10 + row * CELL
    dashes = ' stroke-dasharray="3"' * (kind == "pad")
    box = f'<rect {outline(column, row)} fill="{FILLS[kind]}" stroke="#495057"{dashes}/>'
    return box + f'<text x="{x + CELL / 2}" y="{y + 19}" text-anchor="middle">{label}</text>'


def note(column, row, text):
    return f'<text x="{10 + column * CELL}" y="{29 + row * CELL}">{text}</text>'


def save(name, columns, rows, parts):
    size = f'width="{20 + columns * CELL}" height="{14 + rows * CELL}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    background = '<rect width="100%" height="100%" fill="white"/>'
    Path("docs/pictures", name).write_text("\n".join([head, background, *parts, "</svg>\n"]))


def windows():
    parts = []
    for left, dilation in ((0, 1), (10, 2)):
        parts.append(note(left, 0, f"window=3, stride=2, dilation={dilation}"))
        for window in range(3):
            taps = [2 * window + tap * dilation for tap in range(3)]
            length = 5 + 2 * dilation
            parts += [cell(left + i, window + 1, i, "hit" if i in taps else "data") for i in range(length)]
    save("windows.svg", 19, 4, parts)


def padding():
    parts = [note(0, 0, "window=3, stride=2, padding=1, ceil_mode=True")]
    labels = ["pad", 3, 6, 9, 12, "pad"]
    remarks = ["mean 4.5, or 3 counting padding", "mean 9", "mean 12, or 6 counting padding"]
    for window, remark in enumerate(remarks):
        for i, label in enumerate(labels):
            kind = "pad" if label == "pad" else "hit" if 0 <= i - 2 * window < 3 else "data"
            parts.append(cell(i, window + 1, label, kind))
        frame = outline(2 * window, window + 1, 3)
        parts += [
            f'<rect {frame} fill="none" stroke="#1864ab" stroke-width="3"/>',
            note(7.5, window + 1, remark),
        ]
    save("padding.svg", 15, 4, parts)


def peek():
    parts = [note(0, 0, "tensor(user{},x[2])"), note(7, 0, 'peek(t, {"user": ["bob", "eve"]}, default=-1)')]
    for row, (user, values) in enumerate({"ann": (1, 2), "bob": (3, 4)}.items(), 1):
        parts.append(note(0, row, user))
        parts += [
            cell(1 + i, row, value, "hit" if user == "bob" else "data") for i, value in enumerate(values)
        ]
    for row, (user, values, kind) in enumerate([("bob", (3, 4), "hit"), ("eve", (-1, -1), "miss")], 1):
        parts += [note(7, row, user), *(cell(8 + i, row, value, kind) for i, value in enumerate(values))]
    save("peek.svg", 17, 3, [*parts, note(10.5, 2, "a miss")])


def serving():
    parts = [note(0, 0, "history"), note(4, 0, "find"), note(7, 0, "8-bit table")]
    parts += [note(12, 0, "gather_reduce"), note(12, 3, "peek(candidates)"), note(17, 0, "similarity")]
    for row, (label, found) in enumerate({"item-2": 2, "withdrawn": -1, "item-0": 0}.items(), 1):
        parts += [note(0, row, label), cell(4, row, found, "miss" if found < 0 else "hit")]
    for row in range(4):
        parts += [note(6.5, row + 1, row)]
        parts += [cell(7 + i, row + 1, kind="hit" if row in (0, 2) else "data") for i in range(3)]
    parts += [cell(12 + i, 1, kind="hit") for i in range(3)]
    parts += [cell(12 + i, row, kind="data") for i in range(3) for row in (4, 5)]
    parts += [cell(17, row, kind="hit") for row in (1, 2)]
    arrows = [(2.8, 2, "→"), (5.5, 2, "→"), (10.8, 1, "→"), (15.8, 1, "→"), (15.8, 3.5, "↗")]
    save("serving.svg", 19, 6, [*parts, *(note(*arrow) for arrow in arrows)])


def results_of(guide):
    """The names that a guide's examples define."""
    blocks = re.findall(r"```pycon\n(.*?)```", Path("docs", guide).read_text("utf-8"), re.DOTALL)
    names = {}
    exec(doctest.script_from_examples("\n".join(blocks)), names)
    return SimpleNamespace(**names)


def save_figure(name, figure):
    """A PNG gets a palette, which makes it a few times smaller."""
    figure.savefig(path := Path("docs/pictures", name))
    if path.suffix == ".png":
        Image.open(path).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(path, optimize=True)


def save_panels(name, panels):
    figure = Figure(figsize=(8.4, 2.35), layout="constrained")
    for axes, (title, (image, colours)) in zip(figure.subplots(1, len(panels)), panels.items()):
        axes.imshow(image, colours)
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    save_figure(name, figure)


def images():
    g = results_of("images.md")
    filters = {"speckled": g.speckled, "clean": g.clean, "texture": g.texture, "rotated": g.rotated}
    save_panels("filters.jpg", {title: (image, "gray") for title, image in filters.items()})
    rasters = {
        "heights": (np.ma.masked_equal(g.heights, -9999), "viridis"),
        "overview": (np.ma.masked_equal(g.overview, -9999), "viridis"),
        "degrees": (g.degrees, "cividis"),
        "pyramid[3]": (np.ma.masked_equal(g.pyramid[3], 0), "Dark2"),
    }
    save_panels("rasters.png", rasters)


def series():
    g = results_of("series.md")
    figure, days = Figure(figsize=(8.4, 4.6), layout="constrained"), g.minutes / 1440
    top, middle, bottom = figure.subplots(3, sharex=True)
    is_spike = np.isnan(g.clean) & ~np.isnan(g.raw)
    top.plot(days, g.raw, color="#868e96", linewidth=0.5)
    top.plot(days[is_spike], g.raw[is_spike], ".", color="#e03131")
    middle.plot(days, g.mean, color="#1864ab")
    middle.fill_between(days, g.mean - g.deviation, g.mean + g.deviation, color=FILLS["hit"])
    bottom.bar(days[30::60], g.high - g.low, 1 / 24, g.low, color="#1864ab")
    titles = ["raw, and what despike drops", "mean ± deviation of the last day", "low and high of each hour"]
    for axes, title in zip((top, middle, bottom), titles):
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_ylabel("°C")
    bottom.set_xlabel("days")
    save_figure("series.png", figure)


def formats():
    g = results_of("models.md")
    figure = Figure(figsize=(6, 2.2), layout="constrained")
    axes, names = figure.subplots(), sorted(g.errors, key=g.errors.get, reverse=True)
    labels = [f"{name}, {8 * g.quantized[name].nbytes / g.weights.numel():.3g} bits" for name in names]
    axes.bar_label(axes.barh(labels, [100 * g.errors[name] for name in names], color="#1864ab"), fmt=" %.1f")
    axes.set_xlabel("root mean square error, in % of the weights' deviation")
    axes.spines[["top", "right"]].set_visible(False)
    save_figure("formats.png", figure)


if __name__ == "__main__":
    windows()
    padding()
    peek()
    serving()
    images()
    series()
    formats()
