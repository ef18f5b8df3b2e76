"""The same xops calls on torch tensors. Apart, so that xops on NumPy runs without torch in its process."""

from benchmarks.jobs.with_xops import Xops
from benchmarks.peers.base import Unsupported
from benchmarks.peers.with_torch import OnTensors


class XopsOnTorch(OnTensors, Xops):
    def coarsen(self, **options):
        raise Unsupported("a DataArray of tensors")

    moving = coarsen
