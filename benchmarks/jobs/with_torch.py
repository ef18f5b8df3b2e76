"""Eager torch, on planes of floats."""

import torch
import torch.nn.functional as F

from benchmarks.jobs.sampling import scaled
from benchmarks.peers.base import Unsupported
from benchmarks.peers.with_torch import OnTensors


class Torch(OnTensors):
    def warp(self, axis, method):
        if axis != 2:
            raise Unsupported("channels last")
        grid = (self.array(self.operands[1]) / (torch.tensor(self.shape[2:]) - 1) * 2 - 1).flip(-1)[None]
        return lambda x, _: F.grid_sample(x, grid, align_corners=True)

    def resize(self, axes, scale, method):
        if axes != (2, 3):
            raise Unsupported("channels last")
        size = scaled(self.shape, axes, scale)
        return lambda x: F.interpolate(x, size, mode="bilinear", antialias=method == "antialias")
