"""The code of a pool's passes over one tile. `windows` chooses among them.

==========  ==========================================================================================
taps        A short window, unrolled, across vectors that run along other axes.
accumulate  A long window: rows are added into scratch, a few at a time.
running     Long windows that overlap: each is a suffix and a prefix around a shared row (van Herk,
            Gil and Werman). Nothing is subtracted, so a NaN or a huge value stays in its own windows.
line        The last pooled axis, from padded scratch. A long window is pieced from runs of 4, 16, ...
within      The last pooled axis, with vectors along a single window.
copy        No fold: it brings the input into scratch, or scratch to the result.
==========  ==========================================================================================
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from xops._core.program import Program, Term
from xops._pool.folds import Folding
from xops._pool.window import Window, bounds
from xops_backends.codegen.arguments import Size
from xops_backends.codegen.builder import Variable, Vec, concatenated
from xops_backends.codegen.memory import Memory, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, loops, point, rounds, sweep
from xops_backends.cpu.kernel import Kernel, Tiling

Values = Sequence[Vec]
_ROWS_AT_ONCE = 8


class Stash(NamedTuple):
    """Where a pass leaves its results in scratch, in elements. Later `starts` hold a line's runs."""

    starts: tuple[Size, ...]
    strides: tuple[Size, ...]
    size: Size


class Pass(NamedTuple):
    method: str
    axes: tuple[int, ...] = ()
    whole: bool = True  # no window is cut short
    levels: int = 0  # line: runs go up to 4**levels taps
    stride: int = 1  # line
    width: int = 0  # within: the lanes of a vector
    in_order: bool = False  # taps: their positions in the pooled axes ascend
    stash: Stash | None = None  # the last pass has none


class PoolSchedule(NamedTuple):
    folding: Folding
    load: Program
    store: Program
    windows: tuple[Window | None, ...]
    passes: tuple[Pass, ...]
    tiled: Tiling
    lanes: Lanes
    pixel: int  # the channels, if they are compiled in and make one short vector
    flat_scratch: bool  # the last two axes are one run in scratch,
    flat_input: bool  # and in the input too
    scratch: Size


class Scratch:
    """Partial results, one array for each channel of the fold, whose first element is at `origin`."""

    def __init__(
        self, k: Kernel, arrays: list[Memory], start: Any, strides: Sequence[Any], origin: Sequence[Any]
    ) -> None:
        self._k, self._arrays, self._strides = k, arrays, strides
        self._start = start - sum([at * stride for at, stride in zip(origin, strides)])

    def _places(self, site: Site) -> Iterable[tuple[Memory, Any]]:
        for array in self._arrays:
            size = array.dtype.itemsize
            terms = [Term(axis, 1, stride * size) for axis, stride in enumerate(self._strides)]
            yield array, offsets(self._k.b, site, self._start * size, terms)

    def read(self, site: Site, masked: bool = False) -> Values:
        site = site if masked else site._replace(count=None)  # scratch ends with slack
        return [array.load(where, site) for array, where in self._places(site)]

    def write(self, site: Site, values: Values) -> None:
        for (array, where), value in zip(self._places(site), values):
            array.store(where, site, value)


def write(k: Kernel, s: PoolSchedule) -> None:
    arrays: list[Memory] = []
    if len(s.passes) > 1:
        elements = k.size(s.scratch)
        pointer = k.scratch(elements * sum(dtype.itemsize for dtype in s.folding.dtypes))
        for dtype in s.folding.dtypes:
            arrays.append(Memory(k.xp, pointer, dtype))
            pointer = k.b.emit(f"getelementptr i8, ptr {pointer}, {elements * dtype.itemsize}")
    if s.lanes.channels:
        k.stream(s.load, {len(s.windows) - 2})
    padded_for = Variable(k.b.constant(-1))
    with k.tiles(s.tiled) as outputs:
        _Tile(k, s, arrays, outputs, padded_for).write()


class _Tile:
    def __init__(
        self, k: Kernel, s: PoolSchedule, arrays: list[Memory], outputs: list[Range], padded_for: Variable
    ) -> None:
        self.k, self.b, self.xp, self.s = k, k.b, k.xp, s
        self.arrays, self.outputs, self.padded_for = arrays, outputs, padded_for
        self.windows: list[Any] = [window and Window._make(map(k.size, window)) for window in s.windows]
        self.line = max(axis for axis, window in enumerate(s.windows) if window)
        self.identities = s.folding.identities(k.xp)
        # What the current pass covers, where it reads, and where it writes.
        self.ranges = [self._inputs(w, *span) if w else span for w, span in zip(self.windows, outputs)]
        self.read: Callable[..., Values] = lambda site, masked=True: k.run(s.load, site)
        self.keep: Callable[[Site, Values], Any]
        self.is_flat = False

    def write(self) -> None:
        k, s = self.k, self.s
        for number, step in enumerate(s.passes):
            for axis in step.axes:
                self.ranges[axis] = self.outputs[axis]
            if step.stash is None:
                self.keep, self.is_flat = lambda site, values: k.run(s.store, site, values), False
            else:
                self.kept = self._open(step.stash, s.passes[number + 1])
                self.keep = self.kept.write
                self.is_flat = (s.flat_scratch if number else s.flat_input) and self.line not in step.axes
            getattr(self, f"_{step.method}")(step)
            if step.stash is not None:
                self.read, self.source = self.kept.read, step.stash

    def _inputs(self, window: Any, start: Any, stop: Any) -> Range:
        """The elements that the windows from `start` to `stop` lie within."""
        if window.adaptive:
            return bounds(self.xp, start, window)[0], sum(bounds(self.xp, stop - 1, window))
        end = (stop - 1) * window.stride - window.before + window.span
        return self.xp.maximum(start * window.stride - window.before, 0), self.xp.minimum(end, window.length)

    def _open(self, stash: Stash, following: Pass) -> Scratch:
        start, origin = self.k.size(stash.starts[0]), [first for first, _ in self.ranges]
        if following.method == "line":
            window, (first, stop) = self.windows[self.line], self.outputs[self.line]
            origin[self.line] = self.line_origin = first * window.stride - window.before
            if not following.whole:
                # Passes write only within the data, so padding lasts while tiles stay in one column.
                cut = (origin[self.line] < 0) | (
                    (stop - 1) * window.stride - window.before + window.span > window.length
                )
                with self.b.when(cut & (self.padded_for.get() != first)):
                    self._fill(start, self.k.size(stash.size))
                self.padded_for.set(first)
        return Scratch(self.k, self.arrays, start, list(map(self.k.size, stash.strides)), origin)

    def _run_at(self, start: Any) -> Scratch:
        return Scratch(self.k, self.arrays, start, [1], [0])

    def _fill(self, start: Any, size: Any) -> None:
        run = self._run_at(start)
        sweep(
            self.b,
            [(0, size)],
            Lanes(self.s.lanes.width, ragged=False),
            lambda site: run.write(site, self.identities),
        )

    def _sweep(self, ranges: Sequence[Range], body: Callable[[Site], Any], repeatable: bool = True) -> None:
        lanes = self.s.lanes._replace(overlaps=self.s.lanes.overlaps and repeatable)
        if not self.is_flat:
            sweep(self.b, ranges, Lanes(self.s.pixel, ragged=False) if self.s.pixel else lanes, body)
            return
        (start, stop), (_, channels) = ranges[-2:]
        flat = [*point(ranges, self.line, start)[:-1], (0, (stop - start) * channels)]
        sweep(self.b, flat, lanes._replace(channels=0), body)

    def _fold(self, parts: Iterable[Values], in_order: bool = False) -> Values:
        """Combine in a tree, so that no step waits for all before it."""
        parts = list(parts)
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        return self.s.folding.combine(
            self.xp, self._fold(parts[:half], in_order), self._fold(parts[half:], in_order), in_order
        )

    def _only_if(self, condition: Vec | None, values: Values) -> Values:
        if condition is None:
            return values
        condition = condition.splat(values[0].lanes)  # a mask, or LLVM would branch for every vector
        return [self.xp.where(condition, value, identity) for value, identity in zip(values, self.identities)]

    def _bounds(self, step: Pass, axis: int, i: Any) -> tuple[Any, Any]:
        window = self.windows[axis]
        return (i * window.stride, window.size) if step.whole else bounds(self.xp, i, window)

    def _copy(self, step: Pass) -> None:
        self._sweep(self.ranges, lambda site: self.keep(site, self.read(site)))

    def _taps(self, step: Pass) -> None:
        def taps_along(axis: int, i: Any) -> list[tuple[int, Any, Vec | None]]:
            window, (first, count) = self.windows[axis], self._bounds(step, axis, i)
            if step.whole:
                return [(axis, first + tap * window.dilation, None) for tap in range(window.size)]
            # A tap that is cut off reads the last real one again, which only a sum must then discard.
            counts = not self.s.folding.is_idempotent
            return [
                (
                    axis,
                    first + self.xp.minimum(count - 1, tap) * window.dilation,
                    count > tap if counts else None,
                )
                if tap
                else (axis, first, None)
                for tap in range(window.size)
            ]

        def read_tap(site: Site, tap: Sequence[tuple[int, Any, Vec | None]]) -> Values:
            for axis, coordinate, _ in tap:
                site = site.moved(axis, coordinate, self.windows[axis].stride)
            return functools.reduce(lambda values, part: self._only_if(part[2], values), tap, self.read(site))

        def body(site: Site) -> None:
            taps = itertools.product(*[taps_along(axis, site.at[axis]) for axis in step.axes])
            self.keep(site, self._fold([read_tap(site, tap) for tap in taps], step.in_order))

        self._sweep(self.ranges, body)

    def _with_rows(self, site: Site, axis: int, start: Any, stop: Any, seed: Values) -> Values:
        """`seed`, folded with the rows from `start` to `stop` along `axis`."""
        totals = [Variable(value.splat(site.width)) for value in seed]
        with self.b.loop(start, stop, self.windows[axis].dilation) as row:
            folded = self._fold([[total.get() for total in totals], self.read(site.moved(axis, row))])
            for total, value in zip(totals, folded):
                total.set(value)
        return [total.get() for total in totals]

    def _box(self, at: Sequence[Any]) -> list[Range]:
        return [*((i, i + 1) for i in at), *self.ranges[len(at) :]]

    def _accumulate(self, step: Pass) -> None:
        (axis,) = step.axes
        dilation = self.windows[axis].dilation
        with loops(self.b, self.ranges[: axis + 1]) as at:
            first, count = self._bounds(step, axis, at[-1])
            end = first + count * dilation
            with self.b.loop(first, end, _ROWS_AT_ONCE * dilation) as start:
                stop = self.xp.minimum(start + _ROWS_AT_ONCE * dilation, end)

                def body(site: Site) -> None:
                    seed = self._only_if(start > first, self.kept.read(site))
                    self.keep(site, self._with_rows(site, axis, start, stop, seed))

                self._sweep(self._box(at), body, repeatable=False)

    def _running(self, step: Pass) -> None:
        (axis,), b, xp = step.axes, self.b, self.xp
        window, (top, bottom) = self.windows[axis], self.ranges[axis]
        group = window.size // window.stride + 1  # this many neighbours all reach one row, the pivot
        with loops(b, self.ranges[:axis]) as outer, b.loop(top, bottom, group) as leader:
            end = xp.minimum(leader + group, bottom)
            pivot = self._bounds(step, axis, end - 1)[0]
            reached = Variable(pivot)
            with b.loop(1, end - leader + 1) as back:
                i = end - back
                start, stop = self._bounds(step, axis, i)[0], reached.get()
                reached.set(start)

                def suffix(site: Site) -> None:
                    seed = self._only_if(back > 1, self.kept.read(site.moved(axis, i + 1)))
                    self.keep(site, self._with_rows(site, axis, start, stop, seed))

                self._sweep(self._box([*outer, i]), suffix)
            reached.set(pivot)
            with b.loop(leader, end) as i:
                first, count = self._bounds(step, axis, i)
                start, stop = reached.get(), first + count
                reached.set(stop)

                def prefix(site: Site) -> None:
                    spare = site.moved(axis, bottom)
                    so_far = self._with_rows(
                        site, axis, start, stop, self._only_if(i > leader, self.kept.read(spare))
                    )
                    self.keep(spare, so_far)
                    self.keep(site, self._fold([self.kept.read(site), so_far]))

                self._sweep(self._box([*outer, i]), prefix, repeatable=False)

    def _line(self, step: Pass) -> None:
        line, k, window = self.line, self.k, self.windows[self.line]
        if not step.levels:
            self._fold_pieces(self.ranges, [(self.read, tap) for tap in range(window.size)])
            return
        strides, starts = list(map(k.size, self.source.strides)), list(map(k.size, self.source.starts))
        origin = [first for first, _ in self.ranges]
        with loops(self.b, self.ranges[:line]) as outer:
            starts[0] += sum([(i - first) * stride for i, first, stride in zip(outer, origin, strides)])
            origin[: line + 1] = [*outer, self.line_origin]
            first, stop = self.ranges[line]
            reach = (stop - 1 - first) * window.stride + window.span
            for level in range(step.levels):
                gap = 4**level * window.dilation
                reach -= 3 * gap
                self._quadruple(starts[level], starts[level + 1], gap * strides[line], reach * strides[line])
            pieces, covered = [], 0
            for level in reversed(range(step.levels + 1)):
                read = Scratch(k, self.arrays, starts[level], strides, origin).read
                while covered + 4**level <= window.size:
                    pieces.append((read, covered))
                    covered += 4**level
                if self.s.folding.is_idempotent and covered < window.size:  # then pieces may overlap
                    pieces.append((read, window.size - 4**level))
                    break
            self._fold_pieces(self._box(outer), pieces)

    def _fold_pieces(
        self, ranges: Sequence[Range], pieces: Sequence[tuple[Callable[..., Values], int]]
    ) -> None:
        """Each piece is a way to read a run of a line's taps, and the tap where it starts."""
        line, window = self.line, self.windows[self.line]

        def body(site: Site) -> None:
            at = site.at[line] * window.stride - window.before
            parts = [
                read(site.moved(line, at + tap * window.dilation, window.stride)) for read, tap in pieces
            ]
            self.keep(site, self._fold(parts))

        self._sweep(ranges, body)

    def _quadruple(self, source: Any, target: Any, gap: Any, size: Any) -> None:
        """Runs of four times the taps, over a whole line at once."""
        short, long = self._run_at(source), self._run_at(target)

        def body(site: Site) -> None:
            long.write(
                site, self._fold(short.read(site.moved(0, site.at[0] + gap * tap)) for tap in range(4))
            )

        sweep(self.b, [(0, size)], Lanes(self.s.lanes.width, ragged=False), body)

    def _within(self, step: Pass) -> None:
        line, window, channels = self.line, self.windows[self.line], self.s.lanes.channels
        lanes = Lanes(step.width, channels)
        # Adaptive bounds take two divisions, so there the windows' own loop is the outermost.
        order = [line, *range(line)] if window.adaptive else list(range(line + 1))
        with loops(self.b, [self.ranges[axis] for axis in order]) as coordinates:
            at = [coordinates[order.index(axis)] for axis in range(line + 1)]
            first, count = self._bounds(step, line, at[line])
            phases = range(lanes.step * channels // lanes.width)
            totals = [[Variable(identity.splat(lanes.width)) for identity in self.identities] for _ in phases]

            def body(sites: list[Site]) -> None:
                for site, variables in zip(sites, totals):
                    tap = site.moved(line, first + site.at[line] * window.dilation, window.dilation)
                    values = self._only_if(site.live(), self.read(tap, masked=window.dilation > 1))
                    for variable, value in zip(variables, self._fold([[v.get() for v in variables], values])):
                        variable.set(value)

            rounds(self.b, [*self._box(at[:line])[:line], (0, count), (0, channels)], lanes, body)
            values: Values = [
                concatenated([variable.get() for variable in channel]) for channel in zip(*totals)
            ]
            while (half := values[0].lanes // 2) >= channels:
                values = self._fold(
                    [x.shuffle(range(start, start + half)) for x in values] for start in (0, half)
                )
            self.keep(
                Site((*at, 0), channels, {line + 1: tuple(range(channels))}, None, {line + 1: 0}), values
            )
