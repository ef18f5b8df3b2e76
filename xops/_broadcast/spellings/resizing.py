"""torch's `interpolate`, wherever `resize` or `adaptive_pool` gives its values."""

from __future__ import annotations

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings.basics import Given, array, dtype_of
from xops._broadcast.stand_in import Traced
from xops._ir.arguments import is_sequence
from xops._pool.api import adaptive_pool
from xops._sample.api import resize

_RANKS = {"linear": 3, "bilinear": 4, "trilinear": 5}
_INSTEAD = "call xops.resize or xops.sample"


def interpolate(
    x: Given,
    size: Given = None,
    scale_factor: Given = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Traced:
    x = array(x)
    lengths, given = x._shape[2:], scale_factor if size is None else size
    each: list[Given] = list(given) if is_sequence(given) else [given] * len(lengths)
    if (size is None) == (scale_factor is None) or not 0 < len(each) == len(lengths):
        raise ValueError(
            "broadcast: interpolate takes a size or a scale_factor for each axis after the first two"
        )
    if x.ndim != _RANKS.get(mode, x.ndim) or (antialias and mode not in ("bilinear", "bicubic")):
        raise ValueError(
            f"broadcast: mode {mode!r} does not suit {x.ndim} dimensions and antialias={antialias}"
        )
    cells = tuple(each if size is not None else [int(n * factor) for n, factor in zip(lengths, each)])
    # torch places the cells by the factor itself, which gives other places unless the size is whole.
    is_even = (
        size is not None or recompute_scale_factor or all(n * f == m for n, f, m in zip(lengths, each, cells))
    )
    if align_corners or not is_even:
        raise NotTraceable(
            "F.interpolate with align_corners, or a scale_factor that gives no whole size", _INSTEAD
        )
    if mode == "nearest-exact" or (mode == "nearest" and all(m % n == 0 for n, m in zip(lengths, cells))):
        return resize(x, cells, method="nearest")
    if mode not in (*_RANKS, "area") or not dtype_of(x).is_float:
        raise NotTraceable(f"F.interpolate with mode {mode!r} for this dtype and these sizes", _INSTEAD)
    return adaptive_pool(x, "mean", cells) if mode == "area" else resize(x, cells, antialias=antialias)
