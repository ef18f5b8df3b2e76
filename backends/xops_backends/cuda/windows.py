"""The CUDA schedule of a pool. Short windows are unrolled by `taps`; here a thread loops over its window."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import Program, WindowTask, outputs_of
from xops._ir.windows import Window, bounds
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.sites import Site
from xops_backends.cuda import taps
from xops_backends.cuda.folds import Totals, fold_lanes, folded
from xops_backends.cuda.grid import Grid, box, lay_out
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled, dividing
from xops_backends.cuda.passes import Fold, with_parts


class LoopWindow(NamedTuple):
    """A `Window` whose sizes are known only at run time."""

    length: Argument
    outputs: Argument
    size: Argument
    stride: Argument
    before: Argument
    dilation: int
    adaptive: bool


class LoopSchedule(NamedTuple):
    folding: Folding
    load: Program
    store: Program
    grid: Grid
    windows: tuple[tuple[int, LoopWindow], ...]  # by axis
    parts: Argument
    chunks: Program | None
    chunk_bits: Argument


def schedule(
    fold: Fold, arguments: AlignedArguments
) -> Scheduled[LoopSchedule] | Scheduled[taps.TapSchedule]:
    assert isinstance(fold.task, WindowTask)
    shape, windows, folding, load, store = task = fold.task
    if fold.parts == 1 and not fold.chunks and taps.applies(task):
        return taps.schedule(task, arguments)
    pooled = [(axis, window) for axis, window in enumerate(windows) if window]
    last, (line, window) = len(shape) - 1, pooled[-1]
    lanes, along_line = dividing(fold_lanes(load, folding, last), shape[last]), 1
    # Lanes can be neighbouring parts.
    if fold.parts > 1 and shape[last] == 1 and window.is_whole and window.dilation == 1:
        starts = window.stride if window.outputs > 1 else 0
        along_line = dividing(fold_lanes(load, folding, line), fold.parts, window.size, starts)
    tile = [*[1] * last, along_line, lanes]
    grid, blocks = lay_out(arguments, with_parts(outputs_of(task), fold.parts), tile)
    spanned = [line] * (along_line > 1) + [last] * (lanes > 1)
    bound = LoopSchedule(
        folding,
        arguments.bind(load, spanned, grid.lanes),
        arguments.bind(store, grid.spanned, grid.lanes),
        grid,
        tuple([(axis, _bound(window, arguments)) for axis, window in pooled]),
        arguments.integer(fold.parts),
        fold.chunks and arguments.bind(fold.chunks, spanned, grid.lanes),
        arguments.integer(fold.chunk.bit_length() - 1),
    )
    return Scheduled(write, bound, blocks)


def _bound(w: Window, arguments: AlignedArguments) -> LoopWindow:
    length, outputs, size, stride, before = map(
        arguments.integer, (w.length, w.outputs, w.size, w.stride, w.before)
    )
    return LoopWindow(length, outputs, size, stride, before, w.dilation, w.adaptive)


def _read(k: Kernel, w: LoopWindow) -> Window:
    """`w` as `bounds` takes it, with values of the kernel in place of ints."""
    length, outputs, size, stride, before = map(k.size, (w.length, w.outputs, w.size, w.stride, w.before))
    return Window(length, outputs, size, stride, w.dilation, before, 0, w.adaptive)  # type: ignore[arg-type]


def write(k: Kernel, s: LoopSchedule) -> None:
    *outer, (line, window) = [(axis, _read(k, window)) for axis, window in s.windows]
    with folded(k, s.grid, s.folding, s.store) as totals, contextlib.ExitStack() as nest:
        at, multiples = list(totals.site.at), dict(totals.site.multiples)
        first, count = bounds(k.xp, k.b.constant(at[line]), window)
        spans = [(axis, w.dilation, *bounds(k.xp, k.b.constant(at[axis]), w)) for axis, w in outer]
        for axis, dilation, start, rows in spans:
            at[axis] = nest.enter_context(k.b.loop(start, start + rows * dilation, dilation))
            multiples[axis] = 1
        tile = [*[1] * (len(at) - 1), s.grid.tile[-1]]
        tile[line] = multiples[line] = s.grid.tile[-2]

        def site_at(i: Vec) -> Site:
            return box((*at[:line], i, *at[line + 1 :]), tile, multiples)

        if s.chunks and window.dilation > 1:
            bits, apart = k.size(s.chunk_bits), window.dilation
            rest = first + (count >> bits << bits) * apart
            totals.add(s.chunks, site_at, first, rest, (1 << bits) * apart)
            totals.add(s.load, site_at, rest, first + count * apart, apart)
        elif s.chunks:
            _add_by_chunks(k, s, totals, site_at, first, first + count)
        else:
            start, stop = (first + taps * window.dilation for taps in (totals.part, count))
            totals.add(s.load, site_at, start, stop, k.size(s.parts) * window.dilation)


def _add_by_chunks(
    k: Kernel, s: LoopSchedule, totals: Totals, site_at: Callable[[Vec], Site], start: Vec, stop: Vec
) -> None:
    """The whole chunks within a window, and the single elements on either side."""
    assert s.chunks
    bits = k.size(s.chunk_bits)
    low = k.xp.minimum((start + (1 << bits) - 1) >> bits << bits, stop)
    high = k.xp.maximum(stop >> bits << bits, low)
    totals.add(s.load, site_at, start, low)
    totals.add(s.chunks, site_at, low >> bits, high >> bits)
    totals.add(s.load, site_at, high, stop)
