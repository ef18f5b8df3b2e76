"""The passes that fold the last pooled axis, the line, whose windows may cut across a vector's lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xops._ir.dtypes import int64
from xops_backends.codegen.builder import Variable, Vec, concatenated
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Lanes, Range, Site, loops, rounds, sweep
from xops_backends.cpu.pool.tile import Pass, Scratch, Tile, Values


def pieced(t: Tile, step: Pass) -> None:
    line, k, window = t.line, t.k, t.windows[t.line]
    if step.shuffles:
        t.sweep(t.ranges, lambda site: t.keep(site, shuffled_windows(t, site, t.read, padded=True)))
        return
    if not step.levels:
        _fold_pieces(t, t.ranges, [(t.read, tap) for tap in range(window.size)])
        return
    strides, starts = list(map(k.size, t.source.strides)), list(map(k.size, t.source.starts))
    origin = [first for first, _ in t.ranges]
    with loops(t.b, t.ranges[:line]) as outer:
        starts[0] += sum([(i - first) * stride for i, first, stride in zip(outer, origin, strides)])
        origin[: line + 1] = [*outer, t.line_origin]
        first, stop = t.ranges[line]
        reach = (stop - 1 - first) * window.stride + window.span
        for level in range(step.levels):
            gap = 4**level * window.dilation
            reach -= 3 * gap
            _quadruple(t, starts[level], starts[level + 1], gap * strides[line], reach * strides[line])
        pieces, covered = [], 0
        for level in reversed(range(step.levels + 1)):
            read = Scratch(k, t.arrays, starts[level], strides, origin).read
            while covered + 4**level <= window.size:
                pieces.append((read, covered))
                covered += 4**level
            if t.s.folding.is_idempotent and covered < window.size:  # then pieces may overlap
                pieces.append((read, window.size - 4**level))
                break
        _fold_pieces(t, t.box(outer), pieces)


def _fold_pieces(
    t: Tile, ranges: Sequence[Range], pieces: Sequence[tuple[Callable[..., Values], int]]
) -> None:
    """Each piece is a way to read a run of a line's taps, and the tap where it starts."""
    line, window = t.line, t.windows[t.line]

    def body(site: Site) -> None:
        at = site.at[line] * window.stride - window.before
        parts = [read(site.moved(line, at + tap * window.dilation, window.stride)) for read, tap in pieces]
        t.keep(site, t.fold(parts))

    t.sweep(ranges, body)


def _quadruple(t: Tile, source: Any, target: Any, gap: Any, size: Any) -> None:
    """Runs of four times the taps, over a whole line at once."""
    short, long = t.run_at(source), t.run_at(target)

    def body(site: Site) -> None:
        long.write(site, t.fold(short.read(site.moved(0, site.at[0] + gap * tap)) for tap in range(4)))

    sweep(t.b, [(0, size)], Lanes(t.s.lanes.width, ragged=False), body)


def shuffled_windows(t: Tile, site: Site, read: Callable[[Site], Values], padded: bool) -> Values:
    """The windows of a round along the line, from one read of all that they cover."""
    line, window, lanes = t.line, t.windows[t.line], t.s.lanes
    size, stride, channels = window.size, window.stride, lanes.channels
    pixels = (lanes.step - 1) * stride + window.span
    pixels += -pixels % lanes.step
    along, within = zip(*[divmod(lane, channels) for lane in range(pixels * channels)])
    at = site.moved(line, site.at[line] * stride - (window.before if padded else 0)).at
    count = None if padded or site.count is None else site.count * stride
    run = Site(at, len(along), {line: along, line + 1: within}, count, {line + 1: 0})
    values: Values = [value.splat(run.width) for value in read(run)]

    def picked(starts: Iterable[int], channel: Iterable[int], tap: int) -> Values:
        picks = [(start + tap) * channels + c for start, c in zip(starts, channel)]
        return [value.shuffle(picks) for value in values]

    while size % 2 == stride % 2 == 0 and window.dilation == 1 and size > 2:  # neighbours first
        size, stride = size // 2, stride // 2
        values = _paired(t, values)
    starts = [pixel * stride for pixel in site.deltas[line]]
    return t.fold(picked(starts, site.deltas[line + 1], tap * window.dilation) for tap in range(size))


def _paired(t: Tile, values: Values) -> Values:
    """Each even pixel of a run, folded with the next."""
    channels = t.s.lanes.channels
    even = [lane for lane in range(values[0].lanes) if lane // channels % 2 == 0]
    return t.fold([x.shuffle([lane + step for lane in even]) for x in values] for step in (0, channels))


def within(t: Tile, step: Pass) -> None:
    line, channels = t.line, t.s.lanes.channels
    # Adaptive bounds take two divisions, so there the windows' own loop is the outermost.
    order = [line, *range(line)] if t.windows[line].adaptive else list(range(line + 1))
    with loops(t.b, [t.ranges[axis] for axis in order]) as coordinates:
        at = [coordinates[order.index(axis)] for axis in range(line + 1)]
        values = _across_window(t, step, at, *t.bounds(step, line, at[line]))
        while (half := values[0].lanes // 2) >= channels:
            values = t.fold([x.shuffle(range(start, start + half)) for x in values] for start in (0, half))
        t.keep(Site((*at, 0), channels, {line + 1: tuple(range(channels))}, None, {line + 1: 0}), values)


def batched(t: Tile, step: Pass) -> None:
    b, line, axis, size = t.b, t.line, step.batch_axis, step.together
    partials = [_Buffer(t, x.splat(size * step.width)) for x in t.identities]
    adaptive = t.windows[line].adaptive
    bounds = [_Buffer(t, b.constant(0).splat(size)) for _ in range(2 * adaptive)]
    others = [other for other in range(line + 1) if other != axis]
    outside, inside = ([], others) if adaptive else (others, [])
    with loops(b, [t.ranges[a] for a in outside]) as outer, b.loop(*t.ranges[axis], size) as leader:
        count = t.xp.minimum(t.ranges[axis][1] - leader, size)
        if adaptive:  # the bounds take two divisions, so they are found once for all rows
            for buffer, value in zip(bounds, t.bounds(step, line, leader + b.constants(range(size), int64))):
                buffer.put(0, value)
        with loops(b, [t.ranges[a] for a in inside]) as inner:
            rest = [*outer, *inner]
            with b.loop(0, count) as number:
                at = [*rest[:axis], leader + number, *rest[axis:]]
                extent = [x.get(number, 1) for x in bounds] or t.bounds(step, line, at[line])
                for buffer, value in zip(partials, _across_window(t, step, at, *extent)):
                    buffer.put(number, value)
            values: Values = [buffer.get(0, size * step.width) for buffer in partials]
            while values[0].lanes > size:
                values = _paired(t, values)
            first = (*rest[:axis], leader, *rest[axis:], 0)
            t.keep(Site(first, size, {axis: tuple(range(size))}, count), values)


class _Buffer:
    """A long vector on the stack, whose parts can be reached by a number that changes."""

    def __init__(self, t: Tile, initial: Vec) -> None:
        self._memory = Memory(t.xp, t.b.stack_slot(f"{initial.type}, align 64"), initial.dtype)
        self.put(0, initial)

    def put(self, number: Any, part: Vec) -> None:
        self._memory.store_run(self._offset(number, part.lanes), part)

    def get(self, number: Any, lanes: int) -> Vec:
        return self._memory.load_run(self._offset(number, lanes), lanes)

    def _offset(self, number: Any, lanes: int) -> Vec:
        return self._memory.b.constant(number * (lanes * self._memory.dtype.itemsize))


def _across_window(t: Tile, step: Pass, at: Sequence[Any], first: Any, count: Any) -> Values:
    """One window, folded as far as vectors along it go."""
    line, window, lanes = t.line, t.windows[t.line], Lanes(step.width, t.s.lanes.channels)
    phases = range(lanes.step * lanes.channels // lanes.width)
    totals = [[Variable(identity.splat(lanes.width)) for identity in t.identities] for _ in phases]

    def body(sites: list[Site]) -> None:
        for site, variables in zip(sites, totals):
            tap = site.moved(line, first + site.at[line] * window.dilation, window.dilation)
            values = t.only_if(site.live(), t.read(tap, masked=window.dilation > 1))
            for variable, value in zip(variables, t.fold([[v.get() for v in variables], values])):
                variable.set(value)

    rounds(t.b, [*t.box(at[:line])[:line], (0, count), (0, lanes.channels)], lanes, body)
    return [concatenated([variable.get() for variable in channel]) for channel in zip(*totals)]
