"""xops, through its public calls and default settings."""

import contextlib
import itertools
from functools import partial

import numpy as np
from array_api_compat import array_namespace

import xops
from benchmarks.peers.base import ArrayPeer, Spelling, cell_labels, channel_orders, unpooled_shape

_for_this_process = contextlib.ExitStack()


class Xops(ArrayPeer):
    def prepare(self, op, params):
        if self.device == "cuda":  # time the kernels, whether or not they are the default
            _for_this_process.enter_context(xops.route("kernel"))
        call, read = super().prepare(op, params)
        return call, lambda result: read(result.data if isinstance(result, xops.QArray) else result)

    def fuse(self, function):
        return xops.fuse(function)

    def pool(self, op, axes, window, stride, padding, channels_last=False):
        if not channels_last:
            return lambda x: xops.pool(x, op, window, axes=axes, stride=stride, padding=padding)
        there, back = channel_orders(axes)
        return Spelling(
            self.pool(op, tuple(axis + 1 for axis in axes), window, stride, padding),
            lambda x: array_namespace(x).permute_dims(x, there),
            lambda y: array_namespace(y).permute_dims(y, back),
        )

    def global_mean(self, axes):
        return lambda x: xops.adaptive_pool(x, "mean", 1, axes=axes)

    def adaptive_mean(self, size):
        return lambda x: xops.adaptive_pool(x, "mean", size, axes=(2, 3))

    def argmax_pool(self, window):
        return lambda x: xops.argmax_pool(x, window, axes=(2, 3))

    def unpool(self, window):
        shape = unpooled_shape(self.shape, window)
        return lambda values, indices: xops.unpool(values, indices, shape, axes=(2, 3))

    def gather(self, axis):
        return lambda x, indices: xops.gather(x, indices, axis=axis)

    def gather_elements(self, axis):
        return lambda x, indices: xops.gather_elements(x, indices, axis=axis)

    def gather_nd(self):
        return xops.gather_nd

    def bags(self, op):
        return lambda table, indices: xops.gather_reduce(table, indices, op)

    def ragged_bags(self):
        return lambda table, indices, offsets: xops.gather_reduce(table, indices, "sum", offsets=offsets)

    def quantized_bags(self, storage, scale):
        qtype = xops.QType(storage, self.array(scale), axis=0)
        return Spelling(self.bags("sum"), partial(xops.QArray, qtype=qtype))

    def convert(self, dtype):
        return lambda x: xops.cast(x, dtype)

    def quantize(self, storage, scale, zero_point):
        return self.convert(xops.QType(storage, scale, zero_point))

    def quantize_rows(self, scale):
        return self.convert(xops.QType("int8", self.array(scale), axis=0))

    def quantize_blocks(self, scale, block):
        return self.convert(xops.QType("int8", self.array(scale), axis=1, block=block))

    def calibrate_rows(self):
        return lambda x: xops.calibrate(x, "int8", symmetric=True, axis=0).scale

    def dequantize(self, scale):
        qtype = xops.QType(self.operands[0].dtype.name, scale)
        return Spelling(self.convert("float32"), partial(xops.QArray, qtype=qtype))

    def requantize(self, source_scale, **target):
        return Spelling(self.quantize(**target), self.dequantize(source_scale).before)

    @staticmethod
    def float32(x):
        return xops.cast(x, "float32")

    @staticmethod
    def tanh(x):
        return array_namespace(x).tanh(x)

    @staticmethod
    def sigmoid(x):
        return xops.sigmoid(x)

    @staticmethod
    def erf(x):
        return xops.erf(x)

    @staticmethod
    def gelu(x):
        return 0.5 * x * (1 + xops.erf(x * 0.5**0.5))

    def peek_batch(self, labels, values):
        tensor = xops.Tensor.from_blocks("tensor<float>(id{},x[8])", {"id": labels}, self.array(values))
        return lambda queries: xops.peek(tensor, {"id": queries})

    def peek_cell(self, labels, values):
        tensor = xops.Tensor.from_blocks("tensor<float>(id{})", {"id": labels}, self.array(values))
        return partial(xops.peek, tensor, {"id": int(labels[-1])})

    def build(self, labels):
        # With a look-up, so that an index built lazily is paid for.
        address = {"id": int(labels[-1])}
        build = partial(xops.Tensor.from_blocks, "tensor<float>(id{})", {"id": labels})
        return lambda values: xops.peek(build(values), address)

    def peek_address(self, dimensions, values, address):
        levels = cell_labels(dimensions, values.shape)
        mapped = {name: labels for name, labels in levels.items() if isinstance(labels[0], str)}
        labels = dict(zip(mapped, map(list, zip(*itertools.product(*mapped.values())))))
        blocks = self.array(values.reshape(-1, *values.shape[len(mapped) :]))
        tensor = xops.Tensor.from_blocks(f"tensor<float>({dimensions})", labels, blocks)

        def sorted_cells(result):
            cells = result.values if isinstance(result, xops.Tensor) else result
            return self.array(np.sort(self.to_numpy(cells), None))

        return Spelling(partial(xops.peek, tensor, address), after=sorted_cells)


class PortableXops(Xops):
    def prepare(self, op, params):
        _for_this_process.enter_context(xops.route("portable"))
        return super().prepare(op, params)
