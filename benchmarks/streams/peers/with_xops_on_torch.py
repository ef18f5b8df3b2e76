"""The same xops calls on torch tensors. Apart, so that xops on NumPy runs without torch in its process."""

from benchmarks.streams.peers.with_torch import OnTensors
from benchmarks.streams.peers.with_xops import Xops


class XopsOnTorch(OnTensors, Xops):
    pass
