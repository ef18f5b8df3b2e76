"""Draws the shapes, and times xops beside eager torch and `torch.compile`."""

import contextlib
import random
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import harness, report

OURS = "xops-torch"
PEERS = ("torch", "torch.compile")  # the first gives the expected results
ELEMENTS = {"small": 30_000, "large": 4_000_000}  # of the first operand, roughly


class Case(NamedTuple):
    name: str
    function: str  # in `player`
    shapes: list[tuple[int, ...]]
    learned: int  # how many operands get gradients


def _jobs(rng: random.Random, elements: int) -> list[tuple[str, str, list[tuple[int, ...]], int]]:
    def rows(least: int, most: int) -> tuple[int, int]:
        width = rng.randint(least, most)
        return max(elements // width, 2), width

    scores, hidden, wide, normed = rows(100, 1500), rows(500, 4500), rows(1000, 12000), rows(300, 2000)
    heads, head = rng.randint(6, 32), rng.choice((64, 80, 96, 128))
    angles = (max(elements // (heads * head), 2), head)
    return [
        ("softmax", "softmax", [scores], 1),
        ("RMS norm", "rms_norm", [hidden, hidden[1:]], 2),
        ("rotary embedding", "rotary_embedding", [(1, heads, *angles), angles, angles], 1),
        ("SwiGLU", "swiglu", [wide, wide], 2),
        ("layer norm", "layer_norm", [normed, normed[1:], normed[1:]], 3),
    ]


def cases(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [
        Case(f"{title}, {size}, {passes}", function, shapes, count)
        for size, elements in ELEMENTS.items()
        for title, function, shapes, learned in _jobs(rng, elements)
        for passes, count in (("forward", 0), ("with backward", learned))
    ]


def _measure_one(case: Case, workers: dict[str, harness.Worker]) -> harness.Row:
    row, found = harness.Row("models", case.name, "x".join(map(str, case.shapes[0]))), []

    def prepare(name, worker):
        results, row.first_call[name] = worker.ask("prepare", *case[1:])
        found.append(results)
        harness.check(results, found[0], 0)

    return harness.race(row, dict(workers), prepare)


def _speeds(row: harness.Row) -> list[float | None]:
    ours, theirs = row.seconds.get(OURS), [row.seconds.get(peer) for peer in PEERS]
    return [ours and x and x / ours for x in (*theirs, min(filter(None, theirs), default=None))]


def measure(chosen: list[Case]) -> tuple[str, list[harness.Row]]:
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                contextlib.closing(harness.Worker(name, "cpu", {}, "benchmarks.models.player"))
            )
            for name in (*PEERS, OURS)
        }
        rows = [_measure_one(case, workers) for case in chosen]
    lines = [
        [row.name, row.shapes, *map(report.figure, [row.seconds.get(OURS, 0) * 1e6, *_speeds(row)])]
        for row in rows
    ]
    columns = [list(filter(None, column)) for column in zip(*map(_speeds, rows))]
    lines.append(
        ["geometric mean", "", "", *(report.figure(geometric_mean(x) if x else None) for x in columns)]
    )
    titles = ["job", "shape", "xops, us", "vs eager torch", "vs torch.compile", "vs the faster"]
    return report.table(titles, lines), rows
