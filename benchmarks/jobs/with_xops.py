"""xops, through its public calls and default settings."""

from functools import partial

import xops
from benchmarks.jobs.labelled import on_data_array
from benchmarks.jobs.pyramids import repeated
from benchmarks.jobs.quantization import Quantizer
from benchmarks.jobs.sampling import DEVIATION, MEAN, scaled, square
from benchmarks.jobs.tables import XopsTables

_centred = partial(xops.pool, axes=(0, 1), stride=1, padding="same")


class Xops(Quantizer, XopsTables):
    def codec(self, name):
        return lambda x: xops.cast(x, name), lambda q: xops.cast(q, "float32")

    def label_pyramid(self, levels):
        block = (2,) * len(self.shape)
        return repeated(lambda x: xops.pool(x, "mode", block), levels)

    def pyramid(self, levels):
        block = (2,) * len(self.shape)
        return repeated(lambda x: xops.pool(x, "mean", block, dtype=x.dtype), levels)

    def median(self, size):
        return lambda x: _centred(x, "median", size, pad_mode="edge", dtype=x.dtype)

    def box(self, size):
        return lambda x: _centred(x, "mean", size, pad_mode="reflect", dtype=x.dtype)

    def blur(self, weights):
        return lambda x: _centred(x, "mean", weights=(weights, weights), pad_mode="reflect", dtype=x.dtype)

    def dilate(self, footprint):
        return lambda x: _centred(x, "max", footprint=footprint)

    def deviation(self, size):
        return lambda x: _centred(x, "std", size, pad_mode="reflect")

    def overview(self, size, nodata):
        return lambda x: xops.pool(x, "mean", (size, size), nodata=nodata, dtype=x.dtype)

    def coarsen(self, statistic, dims, window):
        return on_data_array(lambda x: xops.pool(x, statistic, window, skipna=True), dims)

    def moving(self, statistic, dims, window):
        options = {
            "stride": 1,
            "padding": {dim: (size - 1, 0) for dim, size in window.items()},
            "skipna": True,
        }
        return on_data_array(lambda x: xops.pool(x, statistic, window, **options), dims)

    def rolling(self, statistic, window, axis=0):
        padding = ((window - 1, 0),)
        return lambda x: xops.pool(x, statistic, window, axes=axis, stride=1, padding=padding, skipna=True)

    def warp(self, axis, method):
        return lambda x, points: xops.sample(x, points, axis=axis, method=method, dtype=x.dtype)

    def resize(self, axes, scale, method):
        options = {"antialias": True} if method == "antialias" else {"method": method}
        size = scaled(self.shape, axes, scale)
        return lambda x: xops.resize(x, size, axes=axes, dtype=x.dtype, **options)

    def model_input(self, side):
        @xops.fuse
        def prepare(frame, mean, deviation):
            small = xops.resize(square(frame), (side, side), axes=(0, 1))
            return ((small / 255 - mean) / deviation).swapaxes(0, 2).swapaxes(1, 2)

        return partial(prepare, mean=self.array(MEAN), deviation=self.array(DEVIATION))

    def scatter(self, op, in_place=False):
        return lambda x, places, updates: xops.scatter(x, places, updates, op, out=x if in_place else None)

    def scatter_elements(self):
        return lambda x, places, updates: xops.scatter_elements(x, places, updates, "sum", axis=1)

    def messages(self, op):
        return lambda x, source, target: xops.gather_reduce(x, source, op, segments=target, size=len(x))
