"""Random pools that torch also computes, with torch's results."""

import functools

import pytest

from tests import draw
from tests.calls import Call


def torch_cases(seeds):
    """Pairs of a call and the tuple of arrays that torch gives for it."""
    pytest.importorskip("torch")
    return [case for seed in seeds for case in cases_for(seed)]


@functools.cache
def cases_for(seed):
    import torch

    rng = draw.generator(seed, "torch")
    rank = draw.pick(rng, (1, 2, 2, 3))
    window, stride, dilation = draw.sizes(rng, rank, 3), draw.sizes(rng, rank, 3), draw.sizes(rng, rank, 2)
    padding = tuple(int(rng.integers(size // 2 + 1)) for size in window)
    plane = tuple(4 + size for size in draw.sizes(rng, rank, 12 // rank))
    x = draw.values(rng, (*draw.sizes(rng, 2, 3), *plane), "float32")
    sliding = {"stride": stride, "padding": padding, "ceil_mode": draw.chance(rng)}
    counting = {"count_include_pad": draw.chance(rng)}
    size = draw.sizes(rng, rank, 6)

    def function(name):
        return getattr(torch.nn.functional, f"{name}{rank}d")

    tensor = torch.asarray(x)
    maxima, indices = function("max_pool")(tensor, window, dilation=dilation, return_indices=True, **sliding)
    argmax = Call("argmax_pool", x, window, dilation=dilation, **sliding)
    norms = function("lp_pool")(tensor, 2, window if rank > 1 else window[0], stride)
    axes = tuple(range(2, x.ndim))
    pairs = [
        (argmax, maxima, indices),
        (Call("pool", x, "max", window, dilation=dilation, **sliding), maxima),
        (
            Call("pool", x, "mean", window, **sliding, **counting),
            function("avg_pool")(tensor, window, **sliding, **counting),
        ),
        (Call("pool", x, "lp", window, stride=stride), norms),
        (Call("adaptive_pool", x, "mean", size), function("adaptive_avg_pool")(tensor, size)),
        (Call("adaptive_pool", x, "max", size), function("adaptive_max_pool")(tensor, size)),
        (
            Call("unpool", maxima.numpy(), indices.numpy(), x.shape, axes=axes),
            torch.zeros_like(tensor)
            .flatten(2)
            .scatter(2, indices.flatten(2), maxima.flatten(2))
            .view(x.shape),
        ),
    ]
    return [(call, tuple(result.numpy() for result in results)) for call, *results in pairs]
