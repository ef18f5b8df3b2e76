"""NumPy, which is also the reference that the others are checked against. JAX reuses what is on `xp`."""

import math

import numpy as np

from benchmarks.peers.base import ArrayPeer, unpooled_shape


def along(axis, *bounds):
    return (slice(None),) * axis + (slice(*bounds),)


def lowest_of(dtype):
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def slide(combine, x, fill, axes, window, stride, padding):
    """Folds shifted slices, one axis at a time: far quicker than reducing a `sliding_window_view`."""
    for axis in axes:
        if padding:
            widths = [(padding, padding) if a == axis else (0, 0) for a in range(x.ndim)]
            x = np.pad(x, widths, constant_values=fill)
        starts = x.shape[axis] - window + 1
        first, second, *rest = (x[along(axis, k, k + starts, stride)] for k in range(window))
        x = combine(first, second)
        for shifted in rest:
            combine(x, shifted, out=x)
    return x


class NumPy(ArrayPeer):
    xp = np
    tanh = staticmethod(np.tanh)

    def window_sum(self, x, **geometry):
        return slide(np.add, x, 0, **geometry)

    def window_max(self, x, lowest, **geometry):
        return slide(np.maximum, x, lowest, **geometry)

    def pool(self, op, channels_last=False, **geometry):
        if op == "max":
            return lambda x: self.window_max(x, lowest_of(x.dtype), **geometry)
        plane = [length if axis in geometry["axes"] else 1 for axis, length in enumerate(self.shape)]
        counts = self.array(slide(np.add, np.ones(plane, np.float32), 0, **geometry))
        return lambda x: self.window_sum(x, **geometry) / counts

    def global_mean(self, axes):
        return lambda x: x.mean(axes, keepdims=True)

    def adaptive_mean(self, size):
        def mean(x):
            for axis in (2, 3):
                n = x.shape[axis]
                cells = [along(axis, i * n // size, math.ceil((i + 1) * n / size)) for i in range(size)]
                x = self.xp.stack([x[cell].mean(axis) for cell in cells], axis)
            return x

        return mean

    def argmax_pool(self, window):
        height, width = self.shape[2:]
        rows, columns = (n - window + 1 for n in (height, width))
        corners = self.array(np.arange(0, rows, window)[:, None] * width + np.arange(0, columns, window))

        def argmax(x):
            best, offset = x[..., :rows:window, :columns:window], 0
            for i, j in list(np.ndindex(window, window))[1:]:
                candidate = x[..., i : i + rows : window, j : j + columns : window]
                offset = self.xp.where(candidate > best, i * width + j, offset)
                best = self.xp.maximum(best, candidate)
            return best, corners + offset

        return argmax

    def scatter(self, planes, indices, values):
        np.put_along_axis(planes, indices, values, axis=2)
        return planes

    def unpool(self, window):
        shape, flat = unpooled_shape(self.shape, window), (*self.shape[:2], -1)

        def unpool(values, indices):
            planes = self.xp.zeros(shape, values.dtype).reshape(flat)
            return self.scatter(planes, indices.reshape(flat), values.reshape(flat)).reshape(shape)

        return unpool

    def gather(self, axis):
        return lambda x, indices: x.take(indices, axis)

    def gather_elements(self, axis):
        return lambda x, indices: self.xp.take_along_axis(x, indices, axis)

    def gather_nd(self):
        gather = self.gather(0)
        return lambda x, at: gather(x.reshape(-1, x.shape[2]), at[:, 0] * x.shape[1] + at[:, 1])

    def bags(self, op):
        gather, reduce = self.gather(0), getattr(self.xp, op)
        return lambda table, indices: reduce(gather(table, indices), axis=1)

    def ragged_bags(self):
        return lambda table, indices, offsets: np.add.reduceat(table.take(indices, 0), offsets)

    def quantized_bags(self, storage, scale):
        gather, scale = self.gather(0), self.array(scale)

        def bags(table, indices):
            rows = gather(table, indices)
            if storage == "int4":
                nibbles = self.xp.stack([rows << 4, rows], -1).view(np.int8) >> 4
                rows = nibbles.reshape(*indices.shape, -1)
            return (rows * gather(scale, indices)[..., None]).sum(1)

        return bags

    def convert(self, dtype):
        dtype = np.dtype(dtype)
        return lambda x: x.astype(dtype)

    def quantize(self, storage, scale, zero_point):
        low, high = np.iinfo(storage).min, np.iinfo(storage).max

        def quantize(x):
            steps = self.xp.rint(x / scale)
            return (steps + zero_point if zero_point else steps).clip(low, high).astype(storage)

        return quantize

    def calibrate_rows(self):
        return lambda x: abs(x).max(axis=1) / 127

    def quantize_rows(self, scale):
        return self.quantize("int8", scale[:, None], 0)

    def quantize_blocks(self, scale, block):
        quantize = self.quantize("int8", scale[..., None], 0)
        return lambda x: quantize(x.reshape(len(x), -1, block)).reshape(x.shape)

    def dequantize(self, scale):
        return lambda q: self.float32(q) * scale

    def float32(self, x):
        return x.astype(np.float32)

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def erf(self, x):
        from scipy.special import erf  # slow to import, and few workloads need it

        return erf(x)

    def gelu(self, x):
        return 0.5 * x * (1 + self.erf(x * 0.5**0.5))
