"""The CUDA schedule of a median, quantile or mode. A thread has one window, for a network or for scans."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from xops._ir.element import Unsupported
from xops._ir.program import RankTask, outputs_of
from xops._ir.ranks import Tap
from xops._ir.sizes import is_short
from xops._ir.windows import Window
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.ranks import tasks
from xops_backends.codegen.ranks.keys import Keyed, Picks
from xops_backends.codegen.ranks.networks import Network
from xops_backends.codegen.ranks.scans import each_tap, picks_by_scans
from xops_backends.codegen.sites import Site
from xops_backends.cuda.grid import Grid, lay_out, own_tiles
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled

# These are estimates, not measurements.
_MOST_NETWORK_TAPS = 49  # whose keys fit a thread's registers
_MOST_SCANNED_TAPS = 1 << 12  # beyond them, the library's sort puts more threads to work
_MOST_SCANNED_ALONG_ONE_AXIS = 1 << 9  # there the portable route's time does not grow with the window
_MOST_SCANNED_FOR_MODE = 1 << 10  # its time may grow with their square


class RankSchedule(NamedTuple):
    keyed: Keyed
    grid: Grid
    windows: tuple[Window | None, ...]
    is_network: bool
    is_padded: bool


def schedule(task: RankTask, arguments: AlignedArguments) -> Scheduled[RankSchedule]:
    _, windows, ranking, load, store = task = tasks.simplified(task)
    pooled, most = [window for window in windows if window], ranking.most(windows)
    limit = _MOST_SCANNED_TAPS if len(pooled) > 1 else _MOST_SCANNED_ALONG_ONE_AXIS
    if most > (_MOST_SCANNED_FOR_MODE if ranking.q is None else limit):
        raise Unsupported("one thread of a GPU would take too long over so large a window")
    is_network = not any(window.adaptive for window in pooled) and is_short(most, _MOST_NETWORK_TAPS)
    grid, blocks = lay_out(arguments, outputs_of(task), [1] * len(windows))
    bound = RankSchedule(
        Keyed(ranking, arguments.bind(load), arguments.bind(store)),
        grid,
        tuple([tasks.as_arguments(window, arguments, is_network) for window in windows]),
        is_network,
        is_network and ranking.lacks_taps(windows),
    )
    return Scheduled(write, bound, blocks)


def write(k: Kernel, s: RankSchedule) -> None:
    windows = tasks.as_values(k, s.windows)
    with own_tiles(k, s.grid) as ((site, _),):
        s.keyed.write(k, site, (_by_network if s.is_network else _by_scans)(k, s, windows, site))


def _by_network(k: Kernel, s: RankSchedule, windows: Mapping[int, Window], site: Site) -> Picks:
    @functools.cache
    def read(tap: Tap) -> tuple[Vec, Vec | None]:
        at, inside = list(site.at), []
        for (axis, w), number in zip(windows.items(), tap):
            at[axis] = place = s.keyed.source(k, w, at[axis] * w.stride + number * w.dilation - w.before)
            if s.is_padded:
                inside.append(k.xp.below(place, w.length))
                at[axis] = k.xp.where(inside[-1], place, 0)
        return s.keyed.read(k, Site(tuple(at)), inside)

    def weight(tap: Tap) -> Vec:
        key, valid = read(tap)
        assert valid is not None
        return k.xp.astype(valid, key.dtype)

    ranking, is_ragged = s.keyed.ranking, s.is_padded or s.keyed.is_masked
    network = Network(k, ranking, lambda tap: read(tap)[0], weight if is_ragged else None)
    return next(network.picks([set(ranking.taps([w.size for w in windows.values()]))]))


def _by_scans(k: Kernel, s: RankSchedule, windows: Mapping[int, Window], site: Site) -> Picks:
    def scan(body: Callable[[Vec], None]) -> None:
        each_tap(k, s.keyed, windows, site.at, 1, lambda key, *_: body(key))

    count = Variable(k.b.constant(0))
    each_tap(k, s.keyed, windows, site.at, 1, lambda _, valid, lanes: count.set(count.get() + valid))
    return picks_by_scans(k, s.keyed, scan, 1, count.get())
