"""Each of torch's sets of forms gives the generic values and gradients, even those that a CPU passes over."""

import itertools
from unittest import mock

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described
from tests.matrix import assert_same

torch = pytest.importorskip("torch")

from xops_backends.libraries.torch import forms, onnx_forms  # noqa: E402
from xops_backends.libraries.torch.checks import HiddenElements  # noqa: E402
from xops_backends.libraries.torch.library import Torch  # noqa: E402

SETS = {
    "cpu": forms.for_eager("cpu", False),
    "cuda": forms.for_eager("cuda", False),
    "mps": forms.for_eager("mps", False),
    "traced": forms.TRACED,
    # That of gathers needs ONNX's rule for negative indices.
    "onnx": tuple(form for form in onnx_forms.FORMS if form is not onnx_forms.gather),
}
SETS_WITH_GRADIENTS = {
    "cpu": forms.for_eager("cpu", True),
    "cuda": forms.for_eager("cuda", True),
    "traced": forms.TRACED_WITH_GRADIENTS,
}


def with_forms(chosen, call, *args):
    """A tracer's namespace declines no form for its speed."""

    class Forced(HiddenElements):
        forms = chosen

    def elements(self, arrays):
        return Forced(arrays[0].device, any(x.requires_grad for x in arrays))

    with mock.patch.object(Torch, "elements", elements), xops.route("portable"):
        return call(*args)


def draw_values(rng, shape, dtype):
    """Small whole numbers, whose sums are exact, with many ties and some values that are not finite."""
    x = rng.integers(0, 4, shape).astype(dtype)
    if x.dtype.kind == "f" and draw.chance(rng):
        special = rng.choice([np.nan, -np.inf, np.inf], rng.integers(1, 3))
        x = np.where(rng.random(shape) < draw.pick(rng, (0.1, 0.9)), rng.choice(special, shape), x)
    return torch.asarray(x.astype(dtype))


def draw_pool(rng, dtype):
    rank = int(rng.integers(1, 6))
    axes = tuple(sorted(rng.permutation(rank)[: rng.integers(1, 4)].tolist()))
    x = draw_values(rng, rng.integers(3, 8 if rank < 5 else 5, rank), dtype)
    op, window = (
        draw.pick(rng, ("max", "min", "sum", "mean", "argmax")),
        rng.integers(1, 4, len(axes)).tolist(),
    )
    if op != "argmax" and draw.chance(rng, 0.25):
        return (lambda x: xops.adaptive_pool(x, op, window, axes=axes)), x
    options = {
        "axes": axes,
        "stride": draw.pick(rng, (None, 1, 2, 5)),
        "padding": draw.pick(
            rng, (0, "same", [size // 2 for size in window], [(size - 1, 0) for size in window])
        ),
        "ceil_mode": draw.chance(rng, 0.3),
        "dilation": 2 if max(window) < 3 and draw.chance(rng, 0.2) else 1,
    }
    if op == "argmax":
        return (lambda x: torch.stack([y.double() for y in xops.argmax_pool(x, window, **options)])), x
    options["count_include_pad"] = draw.chance(rng)
    return (lambda x: xops.pool(x, op, window, **options)), x


def draw_bags(rng, dtype):
    x, op = (
        draw_values(rng, (6, 3, 2)[: rng.integers(1, 4)], dtype),
        draw.pick(rng, ("sum", "mean", "max", "min")),
    )
    indices = torch.asarray(rng.integers(draw.pick(rng, (0, -6)), 6, (3, 4)))
    options = {"padding_index": draw.pick(rng, (None, None, 2)), "fill_value": draw.pick(rng, (0, 5))}
    if draw.chance(rng):
        indices, options["offsets"] = indices.flatten(), torch.asarray(np.sort(rng.integers(0, 13, 4)))
        options["offsets"][0] *= draw.chance(rng)
    if op == "sum" and draw.chance(rng):
        options["weights"] = torch.asarray(rng.integers(1, 4, indices.shape).astype(dtype))
    return (lambda x: xops.gather_reduce(x, indices, op, **options)), x


@pytest.mark.parametrize("name", SETS)
@pytest.mark.rows("torch-portable")
def test_values(backend, seeds, name):
    for seed, drawn in itertools.product(seeds, (draw_pool, draw_bags)):
        rng = draw.generator(seed, name)
        call, x = drawn(rng, draw.pick(rng, ("float32", "float32", "float64", "float16", "uint8", "int32")))
        with described((seed, drawn)):
            assert_same(with_forms(SETS[name], call, x).numpy(), with_forms((), call, x).numpy(), rtol=1e-6)


@pytest.mark.parametrize("name", SETS_WITH_GRADIENTS)
@pytest.mark.rows("torch-portable")
def test_gradients(backend, seeds, name):
    for seed, drawn in itertools.product(seeds, (draw_pool, draw_bags)):
        rng = draw.generator(seed, name)
        call, x = drawn(rng, "float32")
        found, expected = (
            with_forms(chosen, call, x.requires_grad_()) for chosen in (SETS_WITH_GRADIENTS[name], ())
        )
        seed_gradient = torch.asarray(rng.integers(1, 9, found.shape), dtype=found.dtype)
        with described((seed, drawn)):
            assert_same(found.detach().numpy(), expected.detach().numpy(), rtol=1e-6)
            gradients = (torch.autograd.grad(y, x, seed_gradient)[0].numpy() for y in (found, expected))
            assert_same(*gradients, rtol=1e-6)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.rows("torch-portable")
def test_a_mean_is_finite_and_that_of_a_constant_is_exact(backend, name):
    levels = torch.tensor([3.4e38, -3.4e38, 0.1, 1e-45, -9999.9, 1 / 3])
    x = levels.reshape(1, -1, 1, 1).repeat(2, 1, 7, 9)
    for window, padding in itertools.product((2, 3, 5), (0, 1)):
        found = with_forms(SETS[name], lambda x: xops.pool(x, "mean", (window,) * 2, padding=padding), x)  # noqa: B023
        assert torch.equal(found, x[..., : found.shape[2], : found.shape[3]])
