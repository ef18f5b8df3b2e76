"""torch, eager and compiled, and the copy limit, which borrows torch's threads."""

import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.peers.base import (
    ArrayPeer,
    Peer,
    Spelling,
    Unsupported,
    channel_orders,
    has_channels_last,
    unpooled_shape,
)

# Quantized tensors are deprecated, but they are still eager torch's quickest way to quantize.
warnings.filterwarnings("ignore", message=".*quantize")


class OnTensors(Peer):
    # Through bytes, because torch and NumPy do not exchange bfloat16 or the 8-bit floats.
    def array(self, x):
        return torch.tensor(x.view(np.uint8), device=self.device).view(getattr(torch, x.dtype.name))

    def to_numpy(self, result):
        if result.is_quantized:
            result = result.int_repr()
        dtype = str(result.dtype).removeprefix("torch.")
        return result.cpu().reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(result.shape)

    def synchronize(self):
        torch.get_device_module(self.device).synchronize()


class CopyLimit(OnTensors):
    def copy(self, bytes_moved):
        """Reads half of the bytes and writes the other half, into a warm buffer."""
        source = torch.ones(bytes_moved // 8, dtype=torch.float32, device=self.device)
        return partial(torch.zeros_like(source).copy_, source)


class Torch(OnTensors, ArrayPeer):
    float32 = staticmethod(torch.Tensor.float)
    tanh = staticmethod(torch.tanh)
    sigmoid = staticmethod(torch.sigmoid)
    erf = staticmethod(torch.erf)
    gelu = staticmethod(F.gelu)

    def pool(self, op, axes, window, stride, padding, channels_last=False):
        name, options = ("max", {}) if op == "max" else ("avg", {"count_include_pad": False})
        function = getattr(F, f"{name}_pool{len(axes)}d")

        def pool(x):
            return function(x, window, stride, padding, **options)

        if not has_channels_last(axes):
            return Spelling(pool)
        there, back = channel_orders(axes)
        return Spelling(pool, lambda x: x.permute(there), lambda y: y.permute(back))

    def global_mean(self, axes):
        return lambda x: x.mean(axes, keepdim=True)

    def adaptive_mean(self, size):
        return lambda x: F.adaptive_avg_pool2d(x, size)

    def argmax_pool(self, window):
        return lambda x: F.max_pool2d(x, window, return_indices=True)

    def unpool(self, window):
        size = unpooled_shape(self.shape, window)[2:]
        return lambda values, indices: F.max_unpool2d(values, indices, window, output_size=size)

    def gather(self, axis):
        return lambda x, indices: x.index_select(axis, indices)

    def gather_elements(self, axis):
        return lambda x, indices: x.gather(axis, indices)

    def gather_nd(self):
        return lambda x, at: x.flatten(0, 1).index_select(0, at[:, 0] * x.shape[1] + at[:, 1])

    def bags(self, op):
        return lambda table, indices: F.embedding_bag(indices, table, mode=op)

    def ragged_bags(self):
        return lambda table, indices, offsets: F.embedding_bag(indices, table, offsets, mode="sum")

    def convert(self, dtype):
        dtype = getattr(torch, dtype)
        return lambda x: x.to(dtype)

    def divide_and_round(self, storage, scale, zero_point):
        dtype, low, high = getattr(torch, storage), int(np.iinfo(storage).min), int(np.iinfo(storage).max)

        def quantize(x):
            steps = (x / scale).round_()
            return (steps.add_(zero_point) if zero_point else steps).clamp_(low, high).to(dtype)

        return quantize

    def quantize_blocks(self, scale, block):
        quantize = self.divide_and_round("int8", self.array(scale)[..., None], 0)
        return lambda x: quantize(x.unflatten(1, (-1, block))).flatten(1)

    def calibrate_rows(self):
        return lambda x: x.abs().amax(1) / 127


class Eager(Torch):
    def pool(self, op, axes, **geometry):
        pool = super().pool(op, axes, **geometry)
        # torch refuses to pool 8-bit integers while their channels are last.
        return Spelling(lambda x: pool.run(x.contiguous() if x.itemsize == 1 else x), pool.before, pool.after)

    def gather(self, axis):
        # These two use every thread; index_select of single elements does not.
        if len(self.shape) == 1:
            return torch.take
        if axis == len(self.shape) - 1:
            return lambda x, indices: x.gather(axis, indices.expand(*x.shape[:-1], -1))
        return super().gather(axis)

    def quantized_bags(self, storage, scale):
        # torch's rows are unsigned, and end with their scale and offset.
        bags, sign_bits, zero_point, dtype = {
            "int8": (torch.ops.quantized.embedding_bag_byte_rowwise_offsets, 0x80, 128, np.float32),
            "int4": (torch.ops.quantized.embedding_bag_4bit_rowwise_offsets, 0x88, 8, np.float16),
        }[storage]
        ends = self.array(np.stack([scale, -zero_point * scale], 1).astype(dtype).view(np.uint8))
        return Spelling(bags, lambda table: torch.cat([table.view(torch.uint8) ^ sign_bits, ends], 1))

    def quantize(self, storage, scale, zero_point):
        dtype = getattr(torch, f"q{storage}")
        return lambda x: torch.quantize_per_tensor(x, scale, zero_point, dtype)

    def quantize_rows(self, scale):
        scale, zero_point = self.array(scale.astype(np.float64)), self.array(np.zeros(len(scale), np.int64))
        return lambda x: torch.quantize_per_channel(x, scale, zero_point, 0, torch.qint8)

    def dequantize(self, scale):
        return lambda q: q.float().mul_(scale)


class Compiled(Torch):
    quantize = Torch.divide_and_round

    def compile(self, function):
        torch.compiler.reset()  # workloads share code objects, and would reach the limit on recompiling
        return torch.compile(function, fullgraph=True, dynamic=False)

    def bags(self, op):
        reduce = {"sum": torch.sum, "max": torch.amax}[op]
        return lambda table, indices: reduce(table[indices], 1)

    def ragged_bags(self):
        raise Unsupported("compiles to a call of the eager kernel")

    def quantize_rows(self, scale):
        return self.quantize("int8", self.array(scale)[:, None], 0)

    def dequantize(self, scale):
        return lambda q: q.float() * scale
