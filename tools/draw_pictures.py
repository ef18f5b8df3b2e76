"""Draws the diagrams in docs/pictures. Run it from the repository's root."""

from pathlib import Path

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


if __name__ == "__main__":
    windows()
    padding()
    peek()
