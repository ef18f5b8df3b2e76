"""What a method writes its code with: the `Tile` that all passes share, and its own `Pass` over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from xops._ir.dtypes import DType
from xops._ir.folds import Folding
from xops._ir.program import Program
from xops._ir.windows import bounds
from xops_backends.codegen.arguments import Argument, Size
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Lanes, Range, Site, point, single, sweep
from xops_backends.cpu.kernel import Kernel
from xops_backends.cpu.pool.scratch import Scratch, Values

Count = TypeVar("Count", int, Scalar)


class WindowArguments(NamedTuple):
    """A `Window` in a schedule. Its `size` and `stride` are compiled in if its method unrolls it."""

    length: Argument
    outputs: Argument
    size: Size
    stride: Size
    dilation: int
    before: Argument
    adaptive: bool


@dataclass(frozen=True)
class WindowValues(Generic[Count]):
    """The same in generated code."""

    length: Vec
    outputs: Vec
    size: Count
    stride: Count
    dilation: int
    before: Vec
    adaptive: bool

    @property
    def span(self) -> Count:
        return (self.size - 1) * self.dilation + 1

    def start(self, i: Scalar) -> Vec:
        """Where window `i` starts, which may be in the padding."""
        return i * self.stride - self.before


class Pool(NamedTuple):
    """The part of a schedule that is the same for every pass."""

    folding: Folding
    load: Program
    store: Program
    windows: tuple[WindowArguments | None, ...]
    lanes: Lanes
    pixel: int  # the channels, if they are compiled in and make one short vector; else 0
    ahead: Argument  # the bytes to prefetch along rows that are long
    blocks: Program | None  # loads the folds of blocks along the first pooled axis, for a `Sliding` method


class Tile:
    """The `outputs` that one turn of the kernel's loop computes. `arrays` are its scratch."""

    def __init__(self, k: Kernel, pool: Pool, arrays: Sequence[Memory], outputs: Sequence[Range]) -> None:
        self.k, self.b, self.xp = k, k.b, k.xp
        self.pool, self.arrays, self.outputs = pool, arrays, outputs
        self.windows = {axis: _values(k, window) for axis, window in enumerate(pool.windows) if window}
        self.line = max(self.windows)
        self.identities: Values = pool.folding.identities(k.xp)

    def unrolled(self, axis: int) -> WindowValues[int]:
        """The window of a method that `unrolls`."""
        w = self.windows[axis]
        assert isinstance(w.size, int) and isinstance(w.stride, int)
        return WindowValues(w.length, w.outputs, w.size, w.stride, w.dilation, w.before, w.adaptive)

    def inputs(self, axis: int) -> Range:
        """The elements along `axis` that the tile's windows lie within."""
        if axis not in self.windows:
            return self.outputs[axis]
        window, (start, stop) = self.windows[axis], self.outputs[axis]
        if window.adaptive:
            return self.bounds(axis, start)[0], sum(self.bounds(axis, stop - 1))
        end = window.start(stop - 1) + window.span
        return self.xp.maximum(window.start(start), 0), self.xp.minimum(end, window.length)

    def bounds(self, axis: int, i: Scalar, whole: bool = False) -> tuple[Vec, Scalar]:
        """The first element of window `i`, and how many it has. `whole` promises that none is cut off."""
        window, i = self.windows[axis], self.b.constant(i)
        if whole:
            return i * window.stride, window.size
        return bounds(self.xp, i, window)  # type: ignore[arg-type]  # it takes values for fields

    def read_blocks(self, site: Site) -> Values:
        assert self.pool.blocks is not None
        return self.k.run(self.pool.blocks, site)

    def fold(self, parts: Iterable[Values], in_order: bool = False) -> Values:
        """Combine in a tree, so that no step waits for all before it."""
        parts = list(parts)
        if len(parts) == 1:
            return parts[0]
        half = (len(parts) + 1) // 2
        earlier, later = self.fold(parts[:half], in_order), self.fold(parts[half:], in_order)
        return self.pool.folding.combine(self.xp, earlier, later, in_order)

    def as_dtype(self, values: Values, dtype: DType) -> Values:
        """LLVM drops a narrowing together with the widening that came before it."""
        return [self.xp.astype(value, dtype) for value in values]

    def only_if(self, condition: Vec | None, values: Values) -> Values:
        """`values`, or the fold's identity where `condition` is false."""
        if condition is None:
            return values
        # A mask, or LLVM would branch for every vector.
        condition = condition.splat(max(condition.lanes, values[0].lanes))
        return [self.xp.where(condition, value, identity) for value, identity in zip(values, self.identities)]

    def fetching_rows(self, axis: int, rows: int) -> AbstractContextManager[None]:
        """For rows that are read side by side, of which the processor's own prefetcher loses track."""
        return self.k.fetching_rows(self.pool.load, axis, rows, self.pool.ahead)

    def sweep_scratch(self, size: Scalar, body: Callable[[Site], None]) -> None:
        """Loop over `size` elements of scratch in whole vectors. The last may reach into the slack."""
        sweep(self.b, [(0, size)], Lanes(self.pool.lanes.width, ragged=False), body)


def _values(k: Kernel, window: WindowArguments) -> WindowValues[Scalar]:
    length, outputs = k.size(window.length), k.size(window.outputs)
    size, stride, before = k.size(window.size), k.size(window.stride), k.size(window.before)
    return WindowValues(length, outputs, size, stride, window.dilation, before, window.adaptive)


class Pass(NamedTuple):
    """One pass over a tile: the box that it writes, where it reads, and where it writes."""

    tile: Tile
    ranges: Sequence[Range]  # of outputs along the axes folded by its end, and of inputs along the others
    source: Scratch | None  # None is the input
    target: Scratch | None  # None is the result
    is_flat: bool  # whether the line and the channels are one run in both

    def read(self, site: Site, masked: bool = False) -> Values:
        """With `masked`, dead lanes touch no memory even in scratch."""
        if self.source is None:
            return self.tile.k.run(self.tile.pool.load, site)
        return self.source.read(site, masked)

    def keep(self, site: Site, values: Values) -> None:
        if self.target is None:
            self.tile.k.run(self.tile.pool.store, site, values)
        else:
            self.target.write(site, values)

    def kept(self, site: Site) -> Values:
        """What `keep` was given, for a method that `reads_own_results`."""
        assert self.target is not None
        return self.target.read(site)

    def box(self, at: Sequence[Scalar]) -> list[Range]:
        """The part of `ranges` at these coordinates of the leading axes."""
        return [*map(single, at), *self.ranges[len(at) :]]

    def sweep(self, ranges: Sequence[Range], body: Callable[[Site], None], repeatable: bool = True) -> None:
        """Loop over a box in vectors. If `body` is `repeatable`, the last may overlap the one before."""
        b, pool = self.tile.b, self.tile.pool
        lanes = pool.lanes._replace(overlaps=pool.lanes.overlaps and repeatable)
        if not self.is_flat:
            sweep(b, ranges, Lanes(pool.pixel, ragged=False) if pool.pixel else lanes, body)
            return
        (start, stop), (_, channels) = ranges[-2:]
        flat = [*point(ranges, self.tile.line, start)[:-1], (0, (stop - start) * channels)]
        sweep(b, flat, lanes._replace(channels=0), body)
