"""Gather, pool, peek, broadcast and cast, with the same answer on NumPy, CuPy and torch."""

from xops._broadcast.api import broadcast, erf, fuse, sigmoid
from xops._broadcast.calls import fused_call as _fused_call
from xops._cast.api import cast
from xops._cast.calibrate import calibrate
from xops._cast.qarray import QArray
from xops._cast.qtype import QType
from xops._core.compilers import stand_in_under_compile as _stand_in_under_compile
from xops._core.control import explain, get_num_threads, route, set_num_threads
from xops._core.dispatch import run as _run
from xops._gather.api import gather, gather_elements, gather_nd, gather_reduce
from xops._peek import Tensor, peek
from xops._pool.api import adaptive_pool, argmax_pool, pool, unpool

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
    "route",
    "set_num_threads",
    "sigmoid",
    "unpool",
]

for _function in (
    *(adaptive_pool, argmax_pool, calibrate, cast, erf, gather, gather_elements, gather_nd, gather_reduce),
    *(peek, pool, sigmoid, unpool, _run),
):
    _stand_in_under_compile(_function)
_stand_in_under_compile(_fused_call, "fused_call")
_stand_in_under_compile(QArray.__init__, "construct")
_stand_in_under_compile(QType.__init__, "construct")
