"""The same xops calls on torch tensors. Apart, so that xops on NumPy runs without torch in its process."""

import xops
from benchmarks.jobs.with_torch import Trains
from benchmarks.jobs.with_xops import Xops
from benchmarks.peers.base import Unsupported


class XopsOnTorch(Trains, Xops):
    def coarsen(self, **options):
        raise Unsupported("a DataArray of tensors")

    moving = coarsen

    def sparse_bags(self, table, ids, offsets):
        return xops.gather_reduce(table, ids, "sum", offsets=offsets, sparse_grad=True)
