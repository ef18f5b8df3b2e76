"""The CUDA schedule of a sort: merges in which each thread finds its element's new place by bisection.

An element is ``(key + 1) * entries + number``. No two are equal, and their order is the stable one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from xops._ir.dtypes import int64
from xops._ir.element import Unsupported
from xops._ir.program import Access, Allocation, SortTask, Term
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.partials import Temporaries
from xops_backends.codegen.sites import Site
from xops_backends.cuda.grid import Grid, lay_out, own_tiles
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled

_RUNS = 4  # that one pass merges
Role = Literal["start", "merge", "finish"]


class Step(NamedTuple):
    role: Role
    source: int  # a slot
    target: int
    threads: int
    entries: int
    run: int = 1  # the length of those that are sorted already


class SortSchedule(NamedTuple):
    role: Role
    source: Access
    target: Access
    grid: Grid
    entries: Argument
    run: Argument


def passes(task: SortTask, temporaries: Temporaries) -> Iterator[Step]:
    (entries,), size, source, result = task
    if (size + 2) * entries > int64.max:
        raise Unsupported(f"{entries} entries are too many to sort among {size} places")
    target, run = temporaries.slot_for(Allocation((entries,), int64, (0,))), 1
    yield Step("start", source, target, entries, entries)
    while run < entries:
        source, target = target, source
        yield Step("merge", source, target, entries, entries, run)
        run *= _RUNS
    yield Step("finish", target, result, entries + size + 1, entries)


def schedule(step: Step, arguments: AlignedArguments) -> Scheduled[SortSchedule]:
    source, target = (Access(slot, 0, (Term(0, 1, int64.itemsize),)) for slot in (step.source, step.target))
    arguments.alignments.update(dict.fromkeys((source, target), int64.itemsize))
    grid, blocks = lay_out(arguments, (step.threads,), [1])
    sizes = arguments.integer(step.entries), arguments.integer(step.run)
    return Scheduled(write, SortSchedule(step.role, source, target, grid, *sizes), blocks)


def write(k: Kernel, s: SortSchedule) -> None:
    b, xp, entries, run = k.b, k.xp, k.size(s.entries), k.size(s.run)

    def load(i: Vec) -> Vec:
        return k.memory(s.source, int64, True).load(k.locate(s.source, Site((i,)), []), Site((i,)))

    def store(i: Vec, value: Vec) -> None:
        k.memory(s.target, int64, False).store(k.locate(s.target, Site((i,)), []), Site((i,)), value)

    def count_below(value: Vec, start: Vec, stop: Vec) -> Vec:
        low, high = Variable(start), Variable(stop)
        with b.repeat() as leave_if:
            leave_if(low.get() >= high.get())
            middle = low.get() + high.get() >> 1
            is_below = load(middle) < value
            low.set(xp.where(is_below, middle + 1, low.get()))
            high.set(xp.where(is_below, high.get(), middle))
        return low.get() - start

    with own_tiles(k, s.grid) as [(site, _)]:
        i = b.constant(site.at[0])
        if s.role == "start":
            store(i, (load(i) + 1) * entries + i)
        elif s.role == "merge":
            value, first = load(i), i & -_RUNS * run
            place = Variable(first)
            with b.loop(first, xp.minimum(first + _RUNS * run, entries), run) as start:
                place.set(place.get() + count_below(value, start, xp.minimum(start + run, entries)))
            store(place.get(), value)
        else:
            with b.when(i < entries):
                store(i, load(i) % entries)
            with b.when(i >= entries):
                store(i, count_below((i - entries + 1) * entries, b.constant(0), entries))
