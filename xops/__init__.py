"""Gather, pool, peek, broadcast and cast, with the same answer on NumPy, CuPy and torch."""

from xops._broadcast.api import broadcast, erf, fuse, sigmoid
from xops._cast.api import cast
from xops._cast.calibrate import calibrate
from xops._cast.qarray import QArray
from xops._cast.qtype import QType
from xops._gather.api import gather, gather_elements, gather_nd, gather_reduce
from xops._gather.scatter_api import scatter, scatter_elements, scatter_nd
from xops._peek import Tensor, peek
from xops._pool.api import adaptive_pool, argmax_pool, pool, unpool
from xops._runtime.control import explain, get_num_threads, route, set_num_threads
from xops._sample.api import resize, sample

__version__ = "0.1.0"

__all__ = [
    "QArray",
    "QType",
    "Tensor",
    "adaptive_pool",
    "argmax_pool",
    "broadcast",
    "calibrate",
    "cast",
    "erf",
    "explain",
    "fuse",
    "gather",
    "gather_elements",
    "gather_nd",
    "gather_reduce",
    "get_num_threads",
    "peek",
    "pool",
    "resize",
    "route",
    "sample",
    "scatter",
    "scatter_elements",
    "scatter_nd",
    "set_num_threads",
    "sigmoid",
    "unpool",
]
