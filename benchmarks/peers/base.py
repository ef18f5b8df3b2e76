"""What every peer provides, and the ops that are spelled in terms of others."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Unsupported(Exception):
    """The library has no way to say this. Unlike a failure, it is not reported."""


def unchanged(x):
    return x


@dataclass(frozen=True)
class Spelling:
    """A call with untimed steps around it: a view or wrapper of the first operand, and one of the result.

    Libraries without views call the whole of it inside their graph.
    """

    run: Callable
    before: Callable = unchanged
    after: Callable = unchanged

    def __call__(self, x, *rest):
        return self.after(self.run(self.before(x), *rest))


def spelling(function: Callable) -> Spelling:
    return function if isinstance(function, Spelling) else Spelling(function)


class Peer:
    """One library, set up for one workload.

    Each op is a method that takes the workload's parameters and returns a function of the operands, so that
    nothing but the library's own call is timed. An op without a method is Unsupported.
    """

    keeps_buffers = False  # true where an arena hides the memory that a warm call uses

    def __init__(self, device: str, operands: list):
        self.device = device
        self.operands = operands

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operands[0].shape

    def array(self, x: np.ndarray):
        """A copy in memory that the library allocated, on its device."""
        return x.copy()

    def to_numpy(self, result) -> np.ndarray:
        return np.asarray(result)

    def synchronize(self) -> None:
        """Waits for the calls made so far, on a device that queues them."""

    def compile(self, function: Callable) -> Callable:
        return function

    def bind(self, spelled: Spelling) -> tuple[Callable, Callable]:
        """The call to time, and the function that turns its result into the workload's."""
        operands = [self.array(x) if isinstance(x, np.ndarray) else x for x in self.operands]
        operands[:1] = map(spelled.before, operands[:1])
        return partial(self.compile(spelled.run), *operands), spelled.after

    def prepare(self, op: str, params: dict) -> tuple[Callable, Callable]:
        """The call to time, and the function that reads its result as a list of NumPy arrays."""
        if not hasattr(self, op):
            raise Unsupported(op)
        call, after = self.bind(spelling(getattr(self, op)(**params)))

        def read(result):
            result = after(result)
            return [self.to_numpy(x) for x in (result if isinstance(result, tuple | list) else [result])]

        return call, read


class ArrayPeer(Peer):
    """A peer with arithmetic operators, `float32`, `tanh`, `sigmoid` and `gelu`: it gets the formulas.

    The formulas capture functions, not the peer, so that a tracer sees what it would in a user's code.
    """

    def fuse(self, function: Callable) -> Callable:
        return function

    def requantize(self, source_scale, **target):
        dequantize, quantize = spelling(self.dequantize(source_scale)), self.quantize(**target)
        return Spelling(lambda q: quantize(dequantize.run(q)), dequantize.before)

    def affine(self):
        return self.fuse(lambda x, gain, bias: x * gain + bias)

    def normalise(self):
        float32 = self.float32
        return self.fuse(lambda image, mean, gain: (float32(image) - mean) * gain)

    def gate(self):
        tanh, sigmoid = self.tanh, self.sigmoid
        return self.fuse(lambda x, y: tanh(x) * sigmoid(y))

    def biased_gelu(self):
        gelu = self.gelu
        return self.fuse(lambda x, bias: gelu(x + bias))

    def logistic(self):
        return self.sigmoid

    def error_function(self):
        if not hasattr(self, "erf"):
            raise Unsupported("erf")
        return self.erf

    def transposed_sum(self):
        return Spelling(self.fuse(lambda x, y: x + y), before=lambda x: x.T)

    def image_chain(self):
        float32, pool = self.float32, self.pool("max", axes=(1, 2), window=2, stride=2, padding=0)
        quantize = self.quantize("int8", scale=0.1, zero_point=0)
        return self.fuse(lambda image, mean, gain: quantize(pool((float32(image) - mean) * gain)))

    def lookup_chain(self):
        quantized = spelling(self.dequantize(0.02))
        gather, dequantize = self.gather(axis=0), quantized.run
        chain = self.fuse(lambda table, indices, gain: dequantize(gather(table, indices)) * gain)
        return Spelling(chain, quantized.before)


def channel_orders(axes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The permutations that put the channels of an array pooled over `axes` second, and back last."""
    return (0, len(axes) + 1, *axes), (0, *(axis + 1 for axis in axes), 1)


def has_channels_last(axes: tuple[int, ...]) -> bool:
    return axes[0] == 1


def unpooled_shape(shape: tuple[int, ...], window: int) -> tuple[int, ...]:
    return (*shape[:2], shape[2] * window, shape[3] * window)


def cell_labels(dimensions: str, shape: tuple[int, ...]) -> dict[str, list]:
    """For dimensions such as "a{},c[8]": strings along each mapped one, and integers along the others."""
    return {
        dimension[0]: [str(i) if dimension.endswith("{}") else i for i in range(length)]
        for dimension, length in zip(dimensions.split(","), shape)
    }
