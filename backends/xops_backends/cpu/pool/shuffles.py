"""Folds along the line by moving lanes, where a read for each tap would load the same bytes again."""

from __future__ import annotations

from collections.abc import Callable

from xops_backends.codegen.sites import Site
from xops_backends.cpu.pool.scratch import Values
from xops_backends.cpu.pool.tile import Tile


def shuffled_windows(tile: Tile, site: Site, read: Callable[[Site], Values], padded: bool) -> Values:
    """The windows at `site`, from one `read` of all that they cover. It may run on if that is `padded`."""
    line, window, lanes = tile.line, tile.unrolled(tile.line), tile.pool.lanes
    size, stride, channels = window.size, window.stride, lanes.channels
    pixels = (lanes.step - 1) * stride + window.span
    pixels += -pixels % lanes.step
    along, within = zip(*[divmod(lane, channels) for lane in range(pixels * channels)])
    at = site.moved(line, site.at[line] * stride - (window.before if padded else 0)).at
    count = None if padded or site.count is None else site.count * stride
    run = Site(at, len(along), {line: along, line + 1: within}, count, {line + 1: 0})
    values: Values = [value.splat(run.width) for value in read(run)]

    # Even windows at an even stride never part a pair of neighbours, so one fold serves all of them.
    while size % 2 == stride % 2 == 0 and window.dilation == 1 and size > 2:
        size, stride = size // 2, stride // 2
        values = paired(tile, values)
    firsts = [pixel * stride * channels + c for pixel, c in zip(site.deltas[line], site.deltas[line + 1])]
    return _fold_shifted(tile, values, firsts, [tap * window.dilation * channels for tap in range(size)])


def paired(tile: Tile, values: Values) -> Values:
    """Each even pixel of a run, folded with the next."""
    channels = tile.pool.lanes.channels
    even = [lane for lane in range(values[0].lanes) if lane // channels % 2 == 0]
    return _fold_shifted(tile, values, even, [0, channels])


def halved(tile: Tile, values: Values, runs: int = 1) -> Values:
    """The first half of each of the `runs` that lie end to end, folded with the second."""
    half = values[0].lanes // runs // 2
    firsts = [lane for lane in range(values[0].lanes) if lane // half % 2 == 0]
    return _fold_shifted(tile, values, firsts, [0, half])


def _fold_shifted(tile: Tile, values: Values, lanes: list[int], shifts: list[int]) -> Values:
    return tile.fold([x.shuffle([lane + shift for lane in lanes]) for x in values] for shift in shifts)
