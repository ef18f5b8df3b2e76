"""Which elements a thread works on: it takes one or a few tiles, and neighbouring threads take neighbours."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xops._ir.dtypes import int64, uint32, uint64
from xops._ir.graph import Shape
from xops._ir.program import Access, Program
from xops._ir.sizes import greatest, is_open
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Argument, Arguments
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.sites import Site
from xops_backends.cuda.kernel import Kernel
from xops_backends.cuda.memory import WIDEST

BLOCK = 256  # threads: a few warps, so that several blocks fit one multiprocessor
MOST_NARROW = 1 << 31  # below this many tiles, their numbers take 32 bits and no division
USUAL_ITEMSIZE = 4  # assumed where a program moves nothing that could decide
_PATCH = (8, 32)  # the tiles of one block along the last axis and across it, in a transposition
_MOST_REPEAT = 2  # an element read more often than a byte of two codes, such as a scale, does not limit lanes


class Digit(NamedTuple):
    """A digit of a tile's number, which moves `scale` elements along `axis`.

    ``n // base`` is ``n * multiplier >> shift`` for any n below 2**31.
    """

    axis: int
    scale: int
    base: Argument
    multiplier: Argument
    shift: Argument


class Grid(NamedTuple):
    tile: Shape
    rounds: int  # tiles for each thread
    tiles: Argument
    digits: tuple[Digit, ...]  # the fastest first
    ends: tuple[tuple[int, Argument], ...]  # the axes that digits may overrun, with the last tile's start
    narrow: bool

    @property
    def lanes(self) -> int:
        return math.prod(self.tile)

    @property
    def spanned(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.tile) if extent > 1]


def lay_out(
    arguments: Arguments, shape: Shape, tile: Sequence[int], rounds: int = 1, across: int | None = None
) -> tuple[Grid, int]:
    """A grid over the whole tiles of `shape`, and its number of blocks.

    With `across`, a block covers a patch that also runs along that axis.
    """
    counts = [size // extent for size, extent in zip(shape, tile)]
    scales, digits, ends = list(tile), [], []
    for axis, side in () if across is None else zip((len(shape) - 1, across), _PATCH):
        digits.append((axis, tile[axis], side))
        ends.append((axis, arguments.integer(shape[axis] - tile[axis])))
        counts[axis], scales[axis] = -(-counts[axis] // side), tile[axis] * side
    digits += [
        (axis, scales[axis], counts[axis])
        for axis in reversed(range(len(shape)))
        if not axis or is_open(counts[axis]) or counts[axis] != 1 or scales[axis] != tile[axis]
    ]
    tiles = math.prod([base for *_, base in digits])
    digits[-1] = (*digits[-1][:2], 1)  # the slowest is what the others leave, so nothing divides by its base
    bound = [Digit(axis, scale, *map(arguments.integer, _divisor(base))) for axis, scale, base in digits]
    grid = Grid(tuple(tile), rounds, arguments.integer(tiles), tuple(bound), tuple(ends), tiles < MOST_NARROW)
    return grid, greatest(-(-tiles // (BLOCK * rounds)), 1)


def _divisor(base: int) -> tuple[int, int, int]:
    shift = 31 + (base - 1).bit_length()
    return base, -(-(1 << shift) // greatest(base, 1)), shift


def floor_power_of_two(n: int) -> int:
    return 1 << n.bit_length() - 1


def box(at: Sequence[Scalar], tile: Sequence[int], multiples: dict[int, int]) -> Site:
    """The site of a tile's elements, in row-major order."""
    deltas = zip(*itertools.product(*map(range, tile)))
    spanned = {axis: along for axis, along in enumerate(deltas) if tile[axis] > 1}
    return Site(tuple(at), math.prod(tile), spanned, None, multiples)


@contextlib.contextmanager
def own_tiles(k: Kernel, grid: Grid) -> Iterator[list[tuple[Site, Vec]]]:
    """A site for each round, and whether it is live. One that is not may be read: it repeats another."""
    xp, dtype = k.xp, uint32 if grid.narrow else uint64
    first = xp.astype(k.block, dtype) * (BLOCK * grid.rounds) + xp.astype(k.thread, dtype)
    tiles = k.number(grid.tiles.word, dtype)
    with k.b.when(first < tiles):
        numbers = [first + BLOCK * turn for turn in range(grid.rounds)]
        yield [_tile(k, grid, xp.where(n < tiles, n, first), n < tiles) for n in numbers]


def _tile(k: Kernel, grid: Grid, number: Vec, live: Vec) -> tuple[Site, Vec]:
    xp, dtype = k.xp, number.dtype
    at = [k.b.constant(0)] * len(grid.tile)
    multiples = dict.fromkeys(range(len(at)), 0)
    for digit in grid.digits:
        value = number
        if digit is not grid.digits[-1]:
            base = k.number(digit.base.word, dtype)
            number = _quotient(k, number, digit) if grid.narrow else number // base
            value = value - number * base
        at[digit.axis] += xp.astype(value, int64) * digit.scale
        multiples[digit.axis] = grid.tile[digit.axis]
    for axis, end in grid.ends:
        live &= at[axis] <= k.size(end)
        at[axis] = xp.minimum(at[axis], k.size(end))
    return box(at, grid.tile, multiples), live


def _quotient(k: Kernel, number: Vec, digit: Digit) -> Vec:
    product = k.xp.astype(number, uint64) * k.xp.astype(k.number(digit.multiplier.word, uint32), uint64)
    return k.xp.astype(product >> k.number(digit.shift.word, uint64), uint32)


def moved_along(program: Program, axis: int) -> list[int]:
    """The sizes of the elements in memory that change with every step along `axis`."""
    gathered = axis in axes.gathered_axes(program)
    return [
        step.dtype.itemsize
        for step, access in zip(program.instructions, program.data)
        if type(access) is Access
        and access.slot is not None
        and (
            (gathered and access.indexed)
            or any(term.axis == axis and term.repeat <= _MOST_REPEAT for term in access.terms)
        )
    ]


def lanes_along(program: Program, axis: int) -> int:
    """As many lanes as make the widest element's access 16 bytes, so that a warp's accesses leave no gaps."""
    return WIDEST // max(moved_along(program, axis), default=USUAL_ITEMSIZE)
