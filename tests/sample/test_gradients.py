"""The kernels for the gradients of `resize` and `adaptive_pool` gather. The portable route scatters."""

import numpy as np
import pytest

import xops

torch = pytest.importorskip("torch")

CALLS = {
    "linear": xops.resize,
    "antialias": lambda x, size: xops.resize(x, size, antialias=True),
    "nearest": lambda x, size: xops.resize(x, size, method="nearest"),
    "area": lambda x, size: xops.resize(x, size, method="area"),
    "adaptive": lambda x, size: xops.adaptive_pool(x, "mean", size),
}


def gradient(name, x, seed, route):
    x = x.detach().requires_grad_()
    with xops.route(route):
        return torch.autograd.grad(CALLS[name](x, tuple(seed.shape[1:])), x, seed)[0]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("before", "after"),
    [((14, 23), (5, 7)), ((6, 14), (12, 21)), ((22, 3), (11, 58)), ((1, 30), (4, 1)), ((26, 10), (25, 3))],
)
def test_both_routes_agree(name, before, after):
    rng = np.random.default_rng(0)
    x, seed = (torch.tensor(rng.random((2, *shape))) for shape in (before, after))
    torch.testing.assert_close(gradient(name, x, seed, "auto"), gradient(name, x, seed, "portable"))


@pytest.mark.parametrize("name", CALLS)
def test_a_nan_reaches_only_the_elements_of_its_cell(name):
    x, seed = torch.ones(1, 14, 23), torch.ones(1, 5, 7)
    seed[0, 2, 3] = 2
    reached = gradient(name, x, seed - 1, "auto") != 0
    seed[0, 2, 3] = torch.nan
    assert torch.equal(gradient(name, x, seed, "auto").isnan(), reached)
