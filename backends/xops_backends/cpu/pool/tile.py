"""A pool's schedule, and the state of one tile as its passes are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import Program, Term
from xops._ir.windows import Window, bounds
from xops_backends.codegen.arguments import Size
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.memory import Memory, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, point, single, sweep
from xops_backends.cpu.kernel import Kernel, Tiling

Values = Sequence[Vec]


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
    width: int = 0  # within, batched: the lanes of a vector
    shuffles: bool = False  # taps, line: the line's taps come from one read
    together: int = 1  # shared, batched: how many windows
    batch_axis: int = 0  # batched: along which they lie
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


class Tile:
    def __init__(
        self, k: Kernel, s: PoolSchedule, arrays: list[Memory], outputs: list[Range], padded_for: Variable
    ) -> None:
        self.k, self.b, self.xp, self.s = k, k.b, k.xp, s
        self.arrays, self.outputs, self.padded_for = arrays, outputs, padded_for
        self.windows: list[Any] = [window and Window._make(map(k.size, window)) for window in s.windows]
        self.line = max(axis for axis, window in enumerate(s.windows) if window)
        self.identities = s.folding.identities(k.xp)
        # What the current pass covers, where it reads, and where it writes.
        self.ranges = [self.inputs(w, *span) if w else span for w, span in zip(self.windows, outputs)]
        self.read: Callable[..., Values] = lambda site, masked=True: k.run(s.load, site)
        self.keep: Callable[[Site, Values], Any]
        self.is_flat = False

    def passes(self) -> Iterator[Pass]:
        """Each pass, with `ranges`, `read` and `keep` set for it."""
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
            yield step
            if step.stash is not None:
                self.read, self.source = self.kept.read, step.stash

    def inputs(self, window: Any, start: Any, stop: Any) -> Range:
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

    def run_at(self, start: Any) -> Scratch:
        return Scratch(self.k, self.arrays, start, [1], [0])

    def _fill(self, start: Any, size: Any) -> None:
        run = self.run_at(start)
        sweep(
            self.b,
            [(0, size)],
            Lanes(self.s.lanes.width, ragged=False),
            lambda site: run.write(site, self.identities),
        )

    def sweep(self, ranges: Sequence[Range], body: Callable[[Site], Any], repeatable: bool = True) -> None:
        lanes = self.s.lanes._replace(overlaps=self.s.lanes.overlaps and repeatable)
        if not self.is_flat:
            sweep(self.b, ranges, Lanes(self.s.pixel, ragged=False) if self.s.pixel else lanes, body)
            return
        (start, stop), (_, channels) = ranges[-2:]
        flat = [*point(ranges, self.line, start)[:-1], (0, (stop - start) * channels)]
        sweep(self.b, flat, lanes._replace(channels=0), body)

    def fold(self, parts: Iterable[Values], in_order: bool = False) -> Values:
        """Combine in a tree, so that no step waits for all before it."""
        parts = list(parts)
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        return self.s.folding.combine(
            self.xp, self.fold(parts[:half], in_order), self.fold(parts[half:], in_order), in_order
        )

    def only_if(self, condition: Vec | None, values: Values) -> Values:
        if condition is None:
            return values
        # A mask, or LLVM would branch for every vector.
        condition = condition.splat(max(condition.lanes, values[0].lanes))
        return [self.xp.where(condition, value, identity) for value, identity in zip(values, self.identities)]

    def bounds(self, step: Pass, axis: int, i: Any) -> tuple[Any, Any]:
        window = self.windows[axis]
        return (i * window.stride, window.size) if step.whole else bounds(self.xp, i, window)

    def box(self, at: Sequence[Any]) -> list[Range]:
        return [*map(single, at), *self.ranges[len(at) :]]
