"""What a fused function cannot do, and what to write instead."""

from __future__ import annotations

OUT_OF_PLACE = "write y = y + z in place of y += z"
OUTSIDE = "compute it outside the fused function, and pass the result in"
MAKE_A_LOCAL = "make the array with zeros_like(x), empty_like(x) or a copy of x, and not from a shape"

_ADVICE = {
    "matmul dot vdot inner tensordot einsum mm bmm mv addmm baddbmm linear bilinear vecdot "
    "scaled_dot_product_attention": "fuse the code on each side of it, or write (a * b).sum(-1)",
    "conv1d conv2d conv3d": "fuse the code on each side of it",
    "convolve correlate": "use xops.pool with weights, or fuse the code on each side of it",
    "sort argsort msort topk kthvalue partition argpartition median nanmedian percentile nanpercentile "
    "quantile nanquantile mode": f"it needs sorting, so {OUTSIDE}",
    "nonzero flatnonzero argwhere unique masked_select extract compress bincount histogram": "its shape "
    "depends on values, so use where(mask, a, b) or assign to y[mask]",
    "item tolist numpy tobytes cpu get": "keep it an array, and convert what the fused function returns",
    "cumsum cumprod cumulative_sum cumulative_prod accumulate cummax cummin": f"it is a scan, so {OUTSIDE}",
    "sliding_window_view unfold lp_pool1d lp_pool2d": "use xops.pool",
    "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices": "use xops.argmax_pool",
    "index_add index_add_ scatter scatter_ scatter_add scatter_add_ scatter_reduce": "use xops.scatter",
    "grid_sample": "use xops.sample",
    "embedding_bag": "use xops.gather_reduce",
    "rand_like randn_like randint_like bernoulli uniform_ normal_": "pass in the random numbers",
    "strides stride is_contiguous flags base data_ptr": "an array here has no memory yet, so ask outside",
    "requires_grad requires_grad_ grad grad_fn backward": "do that outside the fused function",
    "allclose array_equal equal": "use isclose(a, b).all() or (a == b).all(), which stay arrays",
}
_ADVICE_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


class NotTraceable(TypeError, AttributeError):
    """An unsupported name: a TypeError to users, and an AttributeError to `hasattr`."""

    def __init__(self, what: str, instead: str = OUTSIDE) -> None:
        super().__init__(f"broadcast: {what} is not supported in a fused function; {instead}")


def unknown(what: str, name: str) -> NotTraceable:
    """For a function or an attribute that the table lacks."""
    return NotTraceable(what, _ADVICE_BY_NAME.get(name, OUTSIDE))
