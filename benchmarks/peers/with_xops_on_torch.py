"""The same xops calls on torch tensors. Apart, so that xops on NumPy runs without torch in its process."""

from benchmarks.peers.with_torch import OnTensors
from benchmarks.peers.with_xops import PortableXops, Xops


class XopsOnTorch(OnTensors, Xops):
    pass


class PortableXopsOnTorch(OnTensors, PortableXops):
    pass
