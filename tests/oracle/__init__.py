"""A third implementation of xops, on NumPy: one element at a time, sharing no code with either route."""

from tests.oracle.casts import cast
from tests.oracle.gathers import gather, gather_elements, gather_nd, gather_reduce
from tests.oracle.pools import adaptive_pool, argmax_pool, pool, unpool
from tests.oracle.quantized import Quantization, dequantize, quantize
from tests.oracle.samples import resize, sample
from tests.oracle.scatters import scatter, scatter_elements, scatter_nd

__all__ = [
    "Quantization",
    "adaptive_pool",
    "argmax_pool",
    "broadcast",
    "cast",
    "dequantize",
    "gather",
    "gather_elements",
    "gather_nd",
    "gather_reduce",
    "pool",
    "quantize",
    "resize",
    "sample",
    "scatter",
    "scatter_elements",
    "scatter_nd",
    "unpool",
]


def broadcast(fn, *args):
    """NumPy, step by step, is the definition of a fused function."""
    return fn(*args)
