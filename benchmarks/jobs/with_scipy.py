"""SciPy's ndimage, and the reference that results are checked against. Its "mirror" is NumPy's "reflect"."""

import numpy as np
from scipy import ndimage

from benchmarks.jobs.pyramids import repeated
from benchmarks.jobs.sampling import DEVIATION, MEAN, scaled, square
from benchmarks.peers.base import Peer


def _like(values, x):
    """ndimage would round integers down, after each axis."""
    return (np.rint(values) if x.dtype.kind == "u" else values).astype(x.dtype, copy=False)


class SciPy(Peer):
    working = np.float32

    def _box(self, x, size):
        return ndimage.uniform_filter(x, size, self.working, "mirror", axes=(0, 1))

    def median(self, size):
        return lambda x: ndimage.median_filter(x, size, mode="nearest", axes=(0, 1))

    def box(self, size):
        return lambda x: _like(self._box(x, size), x)

    def blur(self, weights):
        line = np.divide(weights, sum(weights))

        def along(x, axis):
            return ndimage.correlate1d(x, line, axis, self.working, "mirror")

        return lambda x: _like(along(along(x, 0), 1), x)

    def dilate(self, footprint):
        return lambda x: ndimage.maximum_filter(x, footprint=footprint, mode="nearest", axes=(0, 1))

    def deviation(self, size):
        return lambda x: _like(np.sqrt(abs(self._box(x * x, size) - self._box(x, size) ** 2)), x)


def _blocks(x, size):
    """Each block's elements, along a new first axis."""
    taps = np.ndindex((size,) * x.ndim)
    return np.stack([x[tuple(slice(start, None, size) for start in tap)] for tap in taps])


def _resized(x, axes, size, method):
    """By a matrix of weights for each axis."""
    for axis, m in zip(axes, size):
        step = x.shape[axis] / m
        distance = abs(np.arange(x.shape[axis]) + 0.5 - (np.arange(m)[:, None] + 0.5) * step)
        if method == "area":
            weights = ((step + 1) / 2 - distance).clip(0, min(step, 1))
        else:
            weights = (max(step * (method == "antialias"), 1) - distance).clip(0)
        x = np.moveaxis(np.tensordot(weights / weights.sum(1, keepdims=True), x, (1, axis)), 0, axis)
    return x


class Exact(SciPy):
    """It is never timed."""

    working = np.float64

    def label_pyramid(self, levels):
        """Most of each block of `catalog.regions` has one label, which is then its median too."""
        return repeated(lambda x: np.sort(_blocks(x, 2), 0)[2 ** (x.ndim - 1)], levels)

    def pyramid(self, levels):
        return repeated(lambda x: _like(_blocks(x, 2).mean(0), x), levels)

    def overview(self, size, nodata):
        def overview(x):
            blocks = np.ma.masked_equal(_blocks(x, size).astype(np.float64), nodata)
            return _like(blocks.mean(0).filled(nodata), x)

        return overview

    def warp(self, axis, method):
        def warp(x, points):
            planes, places = (
                x.reshape(-1, *x.shape[2:]) if axis else np.atleast_3d(x).transpose(2, 0, 1),
                points.transpose(2, 0, 1),
            )
            options = {"output": np.float64, "order": int(method == "linear"), "mode": "grid-constant"}
            warped = [ndimage.map_coordinates(plane, places, **options) for plane in planes]
            return _like(np.stack(warped, 0 if axis else -1).reshape(x.shape), x)

        return warp

    def resize(self, axes, scale, method):
        return lambda x: _like(_resized(x, axes, scaled(x.shape, axes, scale), method), x)

    def model_input(self, side):
        def prepare(frame):
            small = _resized(square(frame), (0, 1), (side, side), "linear")
            return np.float32((small / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)

        return prepare
