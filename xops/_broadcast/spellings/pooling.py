"""torch's pools, as `pool` and `adaptive_pool`."""

from __future__ import annotations

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings.basics import Given, array, dtype_of, listed
from xops._broadcast.stand_in import Traced
from xops._ir.reducers import PoolOp
from xops._ir.symbols import surely
from xops._pool.api import adaptive_pool, pool


def _planes(x: Given, op: PoolOp, rank: int) -> Traced:
    """`x`, which must have channels, perhaps a batch, and `rank` axes to pool."""
    x = array(x)
    if x.ndim - rank not in (1, 2):
        raise ValueError(f"broadcast: a {rank}-D pool takes {rank + 1} or {rank + 2} axes, not {x.shape}")
    if op == "mean" and not dtype_of(x).is_float:
        raise NotTraceable("an average pool of integers", "call xops.pool, which takes a dtype")
    return x


def _for_each_axis(option: Given, rank: int) -> tuple[Given, ...]:
    return listed(option) * (rank if len(listed(option)) == 1 else 1)


def windows(
    x: Given,
    op: PoolOp,
    rank: int,
    kernel_size: Given,
    stride: Given = None,
    padding: Given = 0,
    dilation: Given = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Traced:
    size, stride, padding, dilation = (
        _for_each_axis(option, rank) for option in (kernel_size, stride or kernel_size, padding, dilation)
    )
    if any(width > taps // 2 for width, taps in zip(padding, size)):
        raise ValueError(f"broadcast: padding {padding} is more than half of the window {size}")
    x = _planes(x, op, rank)
    for n, taps, step, width, gap in zip(x._shape[-rank:], size, stride, padding, dilation):
        if surely(n + 2 * width + (step - 1) * ceil_mode <= gap * (taps - 1)):  # `pool` allows more overhang
            raise ValueError(f"broadcast: shape {x.shape} is too small for the window {size}")
    return pool(
        x,
        op,
        size,
        axes=tuple(range(-rank, 0)),
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad and op == "mean",
    )


def adaptive(x: Given, output_size: Given, op: PoolOp, rank: int) -> Traced:
    """A size of None keeps its axis."""
    x, sizes = _planes(x, op, rank), _for_each_axis(output_size, rank)
    cells = {axis: n for axis, n in zip(range(-rank, 0), sizes, strict=True) if n is not None} or {
        -1: x.shape[-1]
    }
    return adaptive_pool(x, op, tuple(cells.values()), axes=tuple(cells))
