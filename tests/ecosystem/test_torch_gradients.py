"""Gradients in torch: against finite differences, torch's own ops, and between the routes."""

import math

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, described, refused
from tests.ecosystem.uses import INDICES, INT8, SMOOTH, USES, X
from tests.gather.test_random import draw_bags
from tests.pool.test_filters import random_filter
from tests.pool.test_random import OPS, draw_geometry, draw_input
from xops_backends import counters

torch = pytest.importorskip("torch")
functional = torch.nn.functional
x, indices = torch.asarray(X), torch.asarray(INDICES)
both_routes = pytest.mark.parametrize("route", ["auto", "portable"])


def gradient(function, x, route="auto"):
    """Of a sum with a different weight for each element of the result."""
    x = torch.as_tensor(x).detach().requires_grad_()
    with xops.route(route):
        y = function(x)
    seed = torch.arange(1, y.numel() + 1).reshape(y.shape) % 7 + 1
    return torch.autograd.grad(y, x, seed.to(y.dtype))[0]


@pytest.mark.parametrize("name", SMOOTH)
def test_against_finite_differences(name):
    def function(x):
        return SMOOTH[name](x, indices)

    leaf = x.double().requires_grad_()
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        function, leaf, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, leaf, fast_mode=True)


@pytest.mark.parametrize("name", USES)
def test_torch_func(name):
    def function(x, i=indices):
        return USES[name](x, i)

    images, batch = torch.stack([x, -x]), torch.stack([indices, indices.flip(1)])
    expected = torch.stack([function(*pair) for pair in zip(images, batch)])
    torch.testing.assert_close(torch.vmap(function)(images, batch), expected)
    if expected.is_floating_point():
        slopes = torch.vmap(torch.func.grad(lambda x: function(x).sum()))(images)
        torch.testing.assert_close(slopes[1], gradient(lambda x: function(x).sum(), -x) / 2)
        change = torch.func.jvp(function, (x,), (x.flip(0),))[1]
        torch.testing.assert_close(change.sum(), (slopes[0] * x.flip(0)).sum(), rtol=1e-4, atol=1e-4)


def test_a_bad_index_raises_under_vmap():
    with refused(IndexError, "gather", 9, "(1, 0)"):
        torch.vmap(xops.gather)(x, torch.tensor([[0], [9]]))


def kernels_agree_with_torch(call):
    """The backward kernels against torch's differentiation of the portable route."""
    found = []
    for route in ("kernel", "portable"):
        leaves = []

        def leaf(array, leaves=leaves):
            tensor = torch.asarray(array.copy("K") if min(array.strides, default=0) >= 0 else array.copy())
            if array is call.args[0] or array is call.options.get("weights"):
                leaves.append(tensor.requires_grad_())
            return tensor

        with described(call), xops.route(route):
            y = call.run(leaf)
            seed = torch.asarray(draw.values(draw.generator(0), y.shape, "float64"))
            found.append(torch.autograd.grad(y, leaves, seed))
    with described(call):
        torch.testing.assert_close(*found)


WITH_BACKWARD_KERNELS = tuple(op for op in OPS if op != "prod")


def test_random_pools(seeds):
    for seed in seeds:
        rng = draw.generator(seed, "gradients")
        data, axes = draw_input(rng, ("float64",))
        op, skipna = draw.pick(rng, WITH_BACKWARD_KERNELS), draw.chance(rng, 0.3)
        data = np.nan_to_num(data, nan=np.nan if skipna or op == "max" else 1, posinf=2, neginf=-2)
        if draw.chance(rng, 0.25):
            call = Call("adaptive_pool", data, op, draw.sizes(rng, len(axes), 6), axes=axes, skipna=skipna)
        else:
            clamp = draw.pick(rng, (None, (1, 5)))
            call = Call("pool", data, op, **draw_geometry(rng, data, axes), skipna=skipna, clamp=clamp)
        kernels_agree_with_torch(call)


def test_random_filters(seeds):
    for seed in seeds[: len(seeds) // 4]:
        op, taps = [("max", "footprint"), ("mean", "weights"), ("sum", "footprint"), ("min", "window")][
            seed % 4
        ]
        call = random_filter(seed, op, taps, ("float64",))
        data = np.nan_to_num(call.args[0], nan=1, posinf=2, neginf=-2)
        kernels_agree_with_torch(Call("pool", data, op, **call.options))


@pytest.mark.parametrize("pad_mode", [None, "wrap"])
def test_windows_that_meet_only_through_their_padding(pad_mode):
    x = draw.generator(0).random((4, 3, 4))
    x[0, :, 0] = 2
    options = {"pad_mode": pad_mode} if pad_mode else {}
    kernels_agree_with_torch(Call("pool", x, "max", (3, 3), axes=(0, 2), padding=1, **options))


def test_a_mean_that_skips_nan_shares_the_gradient_among_the_rest():
    slopes = gradient(lambda x: xops.pool(x, "mean", 3, skipna=True), [1, math.nan, 5], "kernel")
    assert slopes.tolist() == [1, 0, 1]


def test_random_bags(seeds):
    for seed in seeds:
        rng = draw.generator(seed, "gradients")
        call = draw_bags(rng, draw.pick(rng, ("raise", "fill", "wrap")), draw.chance(rng))
        table, entries, op = call.args
        weights = draw.values(rng, entries.shape, "float64") if op == "sum" and draw.chance(rng) else None
        table, options = draw.values(rng, table.shape, "float64"), {**call.options, "weights": weights}
        kernels_agree_with_torch(Call("gather_reduce", table, entries, op, **options))


PEERS = {
    "overlapping_mean": (
        lambda x, _: xops.pool(x, "mean", (3, 4), stride=(2, 3), padding=1, count_include_pad=True),
        lambda x: functional.avg_pool2d(x, (3, 4), (2, 3), 1),
    ),
    "max": (SMOOTH["max"], lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "mean": (lambda x, _: xops.pool(x, "mean", (2, 2)), lambda x: functional.avg_pool2d(x, 2)),
    "adaptive": (SMOOTH["adaptive"], lambda x: functional.adaptive_avg_pool2d(x, (4, 3))),
}


@both_routes
@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_channels_last_training_matches_torch(route, name, dtype):
    (ours, theirs), images = PEERS[name], x.round().to(dtype, memory_format=torch.channels_last)
    launches = counters.launches
    slopes = gradient(lambda x: ours(x, None), images, route)
    assert (counters.launches > launches) == (route == "auto")
    torch.testing.assert_close(slopes, gradient(theirs, images.float()).to(dtype))
    with xops.route(route):
        assert ours(images.requires_grad_(), None).is_contiguous(memory_format=torch.channels_last)
    assert route == "portable" or slopes.is_contiguous(memory_format=torch.channels_last)


@both_routes
@pytest.mark.parametrize("value", [1.0, -math.inf, math.nan])
@pytest.mark.parametrize("op", ["max", "min"])
def test_a_tie_goes_to_the_first_element_and_never_to_padding(route, value, op):
    ties = torch.full((2, 5), -value if op == "min" else value)
    first = [[2.0, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
    assert gradient(lambda x: xops.pool(x, op, (4, 7), padding=1), ties, route).tolist() == first
    assert gradient(lambda x: xops.adaptive_pool(x, op, (1, 1)), ties, route).tolist() == first
    bags = gradient(lambda x: xops.gather_reduce(x, [0, 3, 1], op, padding_index=0), ties[0], route)
    assert bags.tolist() == [0, 0, 0, 2, 0]


@both_routes
def test_the_norm_of_zeros_has_a_zero_gradient(route):
    assert gradient(lambda x: xops.pool(x, "lp", 2), [0.0, 0, 0, 4], route).tolist() == [0, 0, 0, 3]


@pytest.mark.parametrize("fused", [False, True])
def test_straight_through_matches_fake_quantize(fused):
    def there_and_back(x):
        return xops.cast(xops.cast(x, INT8), "float32")

    ours = xops.fuse(there_and_back) if fused else there_and_back
    expected = gradient(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -128, 127), 2 * x)
    assert 0 < (expected == 0).sum() < x.numel()
    assert torch.equal(gradient(ours, 2 * x), expected)
    assert torch.equal(ours((2 * x).requires_grad_()), ours(2 * x))


def test_straight_through_to_a_learned_scale():
    def function(scale):
        return xops.cast(xops.cast(torch.tensor([1.25, 900.0]), xops.QType("int8", scale)), "float32")

    # Weights 2 and 3, on the rounding error 2 - 2.5 and on the saturated code 127.
    assert gradient(function, 0.5).item() == 2 * -0.5 + 3 * 127


@pytest.mark.parametrize("storage", ["int4", "float8_e4m3fn"])
def test_ops_on_a_qarray_pass_the_gradient_on(storage):
    def function(x):
        q = xops.gather(xops.cast(x, xops.QType(storage, 1.0)), [3, 2, 1, 1])
        return xops.gather_reduce(xops.pool(q, "max", 2), [[0, 1], [1, 1]], "sum") * 1.1

    torch.testing.assert_close(gradient(function, [0.2, 1.1, 2.9, 2.2]), torch.tensor([0, 8.8, 2.2, 0]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_float_cast_has_slope_one(dtype):
    assert gradient(lambda x: xops.cast(x, dtype), torch.tensor([0.1, 1e-3], dtype=float)).tolist() == [2, 3]
