"""How large a pool's tiles are, and how much scratch their passes need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xops._ir.graph import Shape
from xops._ir.program import WindowTask
from xops._ir.sizes import greatest, is_one, least
from xops_backends.codegen.sites import Lanes
from xops_backends.cpu.pool.lines import FromPaddedLine
from xops_backends.cpu.pool.method import Method
from xops_backends.cpu.pool.rows import Running
from xops_backends.cpu.pool.scans import Scanned
from xops_backends.cpu.pool.within import AlongWindow

TILE_WORK = 128 << 10  # bytes moved; tiles of about this much give threads enough pieces to share
_SCRATCH_BYTES = 12 << 10  # it stays in the first-level cache, beside the input that streams through
_RUNNING_SCRATCH_BYTES = 256 << 10  # a whole group of long windows needs the second-level cache
# Neighbouring tiles both fold the rows that they share, so a tile is this many times as long as those.
_LEAST_LENGTH_PER_OVERLAP = 8
_LEAST_VECTORS = 16  # along a tile, to repay the set-up of the inner loop
_MOST_TILES_BY_CHANNELS = 8  # cutting the channels breaks up runs of memory, so it only serves a few threads


class StashShape:
    """What a `writer` leaves in scratch for its `reader`, once the axes in `folded` are done."""

    def __init__(
        self, task: WindowTask, line: int, lanes: Lanes, folded: Sequence[int], writer: Method, reader: Method
    ) -> None:
        self.reader = reader
        self._unfolded = [None if axis in folded else window for axis, window in enumerate(task.windows)]
        self._line, self._width = line, lanes.width
        self._padded_axes = reader.axes if isinstance(reader, FromPaddedLine) else ()
        self._spare_row_axes = writer.axes if type(writer) is Running else ()

    def layout(self, extents: Sequence[int]) -> tuple[list[int], int]:
        """Its strides and size, in elements, for a tile with `extents` outputs."""
        strides, size = [0] * len(extents), 1
        for axis in reversed(range(len(extents))):
            window, extent = self._unfolded[axis], extents[axis]
            if window:
                if window.adaptive:  # each end may be rounded outward
                    reach = extent * window.length // window.outputs + 2
                else:
                    reach = (extent - 1) * window.stride + window.span
                extent = reach if axis in self._padded_axes else least(reach, window.length)
            elif axis in self._spare_row_axes:
                extent += 1
            strides[axis] = size
            size *= extent
            if axis == self._line:
                size = rounded_up(size, self._width)
        return strides, size


def stash_shapes(task: WindowTask, line: int, lanes: Lanes, methods: Sequence[Method]) -> list[StashShape]:
    """One for each pass but the last."""
    shapes: list[StashShape] = []
    folded: tuple[int, ...] = ()
    for writer, reader in itertools.pairwise(methods):
        folded += writer.axes
        shapes.append(StashShape(task, line, lanes, folded, writer, reader))
    return shapes


def choose_extents(
    task: WindowTask,
    lanes: Lanes,
    methods: Sequence[Method],
    stashes: Sequence[StashShape],
    outputs: Shape,
    work: int,
) -> list[int]:
    """Halve a tile's axes, outermost first, until its scratch fits the cache and threads can share.

    It has no loop or branch on a size, which would split the sizes that one replay serves.
    """
    running = [method.axes[0] for method in methods if type(method) is Running]
    element = sum(dtype.itemsize for dtype in task.folding.dtypes)
    budget = (_RUNNING_SCRATCH_BYTES if running else _SCRATCH_BYTES) // element
    if lanes.innermost is not None:  # more planes in a tile share each row's set-up
        budget *= 2
    extents, tiles = list(outputs), 1

    def scratch(axis: int, extent: int) -> int:
        return sum([stash.layout([*extents[:axis], extent, *extents[axis + 1 :]])[1] for stash in stashes])

    vector_axis = len(outputs) - (2 if lanes.channels else 1)
    for axis, window in enumerate(task.windows[: vector_axis + 1]):
        if is_one(outputs[axis]):
            continue
        # Every method's groups stay whole, so the order of a sum does not depend on the tiles.
        size, multiple = outputs[axis], math.lcm(*[method.group(axis, window) for method in methods])
        shortest, wanted_tiles = 1, work // TILE_WORK
        if window and axis not in methods[0].axes and axis not in running:
            shortest = greatest(_LEAST_LENGTH_PER_OVERLAP * (window.span - window.stride) // window.stride, 1)
        if axis == vector_axis and not isinstance(methods[-1], AlongWindow):
            multiple = multiple if lanes.channels and type(methods[-1]) is Scanned else lanes.width
            is_cut = least(tiles - 1, 1)  # along an outer axis
            shortest = greatest(shortest, _LEAST_VECTORS * lanes.width * is_cut)
            if not lanes.channels:
                wanted_tiles = least(wanted_tiles, _MOST_TILES_BY_CHANNELS)
        parts = -(-wanted_tiles // tiles)
        if stashes:  # scratch grows about in step with the extent
            smallest, whole = scratch(axis, 1), scratch(axis, size)
            fitting = 1 + greatest(budget - smallest, 0) * (size - 1) // greatest(whole - smallest, 1)
            fitting = greatest(fitting - fitting % multiple, 1)
            parts = greatest(parts, -(-size // fitting) * least(greatest(whole - budget, 0), 1))
        # A part may be halved while it is twice the shortest, once rounded up.
        most_halvings = ((size - 1) // (2 * shortest - 1)).bit_length()
        halvings = least((greatest(parts, 1) - 1).bit_length(), most_halvings)
        extents[axis] = least(size, rounded_up(-(-size >> halvings), multiple))
        tiles *= -(-size // extents[axis])
    return extents


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
