"""What the schedules of windows and bags share: a thread's running result, and the loop that feeds it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from xops._ir.folds import Folding
from xops._ir.program import Program
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.sites import Site
from xops_backends.cuda.grid import Grid, lanes_along, own_tiles
from xops_backends.cuda.kernel import Kernel

_IN_FLIGHT = 4  # loads that a thread starts before it needs the first, to hide their latency
_MOST_TOTAL_BYTES = 32  # of one running result, which is then eight registers


def fold_lanes(load: Program, folding: Folding, axis: int) -> int:
    """Lanes for a wide load along `axis`, as long as their running results stay few registers."""
    return min(lanes_along(load, axis), _MOST_TOTAL_BYTES // max(dtype.itemsize for dtype in folding.dtypes))


def only_if(k: Kernel, folding: Folding, condition: Vec, values: Sequence[Vec]) -> list[Vec]:
    return [k.xp.where(condition, value, other) for value, other in zip(values, folding.identities(k.xp))]


class Totals:
    def __init__(self, k: Kernel, folding: Folding, site: Site) -> None:
        self._k, self._folding = k, folding
        self.variables = [Variable(identity.splat(site.width)) for identity in folding.identities(k.xp)]
        # The site without its axis of parts. Lanes that run along the parts are the caller's to place.
        parts = len(site.at) - 2
        self.part = k.b.constant(site.at[parts])
        deltas, multiples = (
            {min(axis, parts): item for axis, item in by_axis.items() if axis != parts}
            for by_axis in (site.deltas, site.multiples)
        )
        self.site = Site((*site.at[:parts], site.at[-1]), site.width, deltas, None, multiples)  # type: ignore[arg-type]

    def get(self) -> list[Vec]:
        return [variable.get() for variable in self.variables]

    def set(self, values: Sequence[Vec]) -> None:
        for variable, value in zip(self.variables, values):
            variable.set(value)

    def add(
        self, load: Program, site_at: Callable[[Vec], Site], start: Vec, stop: Vec, step: Scalar = 1
    ) -> None:
        """Fold in `load` at ``site_at(i)`` for each i of a range, several at a time."""
        k, folding = self._k, self._folding
        with k.b.loop(start, stop, step * _IN_FLIGHT) as first:
            later = [first + step * n for n in range(1, _IN_FLIGHT)]
            sites = [site_at(i) for i in (first, *[k.xp.where(i < stop, i, first) for i in later])]
            totals = self.get()
            for i, values in zip((None, *later), k.run_together(load, sites)):
                if i is not None and not folding.is_idempotent:
                    values = only_if(k, folding, i < stop, values)
                totals = folding.combine(k.xp, totals, values)
            self.set(totals)


@contextlib.contextmanager
def folded(k: Kernel, grid: Grid, folding: Folding, store: Program) -> Iterator[Totals]:
    """This thread's totals, which are stored at the end."""
    with own_tiles(k, grid) as [(site, _)]:
        totals = Totals(k, folding, site)
        yield totals
        k.run(store, site, totals.get())
