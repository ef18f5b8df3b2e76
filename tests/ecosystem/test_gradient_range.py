"""Gradients that are finite come out right, in torch and in JAX, however their sums are made."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops

pytestmark = pytest.mark.rows("torch", "jax")
COUNT = 4096  # ones stop adding up at 256 in bfloat16, and at 2,048 in float16


def gradient(backend, function, x):
    """Of the sum of the result. JAX runs in 32 bits where `x` allows, as it does by default."""
    if backend.name == "jax":
        with backend.jax.enable_x64(x.dtype == "float64"):
            y, pull = backend.jax.vjp(function, backend.asarray(x))
            return pull(backend.xp.ones_like(y))[0]
    leaf = backend.asarray(x).requires_grad_()
    with xops.route("portable" if backend.route == "portable" else "auto"):
        y = function(leaf)
    return backend.xp.autograd.grad(y, leaf, backend.xp.ones_like(y))[0]


ZEROS = [0] * COUNT
READS = {
    "gather": lambda t: xops.gather(t, ZEROS),
    "flat": lambda t: xops.gather(t[:, 0], ZEROS),
    "filled": lambda t: xops.gather(t, [*ZEROS, 9], mode="fill"),
    "elements": lambda t: xops.gather_elements(t, [[0]] * COUNT),
    "nd": lambda t: xops.gather_nd(t, [[0, 0]] * COUNT),
    "bags": lambda t: xops.gather_reduce(t[:, 0], [[0, 0]] * (COUNT // 2), "sum"),
    "means": lambda t: xops.gather_reduce(t, [[0] * 3] * COUNT, "mean"),
    "peek": lambda t: xops.peek(t, {0: ZEROS}),
    "broadcast": lambda t: xops.broadcast(lambda t: array_namespace(t).broadcast_to(t[0], (COUNT, 1)), t),
}


@pytest.mark.no_kernel
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", READS)
def test_an_element_that_is_read_many_times(backend, dtype, name):
    backend.check(gradient(backend, READS[name], np.ones((2, 1), dtype)), np.array([[COUNT], [0]], dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("value", [0.1, -np.inf])
def test_the_gradient_of_a_mean_ignores_how_it_was_mended(backend, dtype, skipna, value):
    x = np.full(6, max(value, np.finfo(dtype).min), dtype)
    found = gradient(backend, lambda x: xops.pool(x, "mean", 3, skipna=skipna), x)
    backend.check(found, np.full(6, 1 / 3, dtype), rtol=1e-6)


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("dtype", "p", "size"),
    [("float32", 2, 1e30), ("float32", 6, 1e-9), ("float32", 200, 200), ("float64", 2, 1e-200)],
)
def test_the_gradient_of_a_norm_whose_powers_leave_the_range(backend, dtype, p, size):
    x = (np.array([1, -1, 0, 0, 0, 0]) * size).astype(dtype)
    expected = np.array([1, -1, 0, 0, 0, 0], dtype) * 2 ** (1 / p - 1)
    backend.check(gradient(backend, lambda x: xops.pool(x, "lp", 3, p=p), x), expected, rtol=1e-4)


@pytest.mark.rows("torch-kernel")
def test_a_long_sum_of_gradients_does_not_drift(backend):
    gain, x = backend.asarray(np.ones(16, "float32")).requires_grad_(), np.full((200_000, 16), 0.1, "float32")
    xops.broadcast(
        lambda x, gain: xops.pool(x * gain, "sum", 2, axes=0), backend.asarray(x), gain
    ).sum().backward()
    backend.check(gain.grad, np.full(16, 20_000, "float32"), rtol=1e-6)


@pytest.mark.rows("torch")
def test_a_fused_cast_into_out_has_its_gradient(backend):
    qtype = xops.QType("int8", 0.5)
    out = xops.cast(backend.asarray(np.zeros(2, "float32")), qtype)

    def through_out(x):
        assert xops.broadcast(lambda x: xops.cast(x * 3, qtype), x, out=out) is out
        return xops.cast(out, "float32")

    backend.check(gradient(backend, through_out, np.float32([1, 99])), np.float32([3, 0]))
    xops.broadcast(lambda x: xops.cast(x, qtype), backend.asarray(np.ones(2, "float32")), out=out)
    assert not xops.cast(out, "float32").requires_grad
