"""JAX's transformations, with its default 32-bit dtypes. The matrix has the values, with 64 bits enabled."""

import math

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.ecosystem.uses import INDICES, INT8, PER_CHANNEL, SMOOTH, USES, X
from tests.matrix import assert_same

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # JAX only warns when it drops to 32 bits


@pytest.mark.parametrize("name", USES)
def test_jit_of_vmap(name):
    images, indices = np.stack([X, -X]), np.stack([INDICES, INDICES[:, ::-1]])
    result = jax.vmap(jax.jit(USES[name]))(images, indices)
    assert_same(np.asarray(result), np.stack(list(map(USES[name], images, indices))), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", SMOOTH)
def test_grad_of_jit_against_finite_differences(name):
    def loss(x, indices):
        return (SMOOTH[name](x, indices) ** 2).sum()

    slopes = jax.jit(jax.grad(jax.jit(loss)))(X, INDICES)
    step = 1e-7 * np.random.default_rng(1).standard_normal(X.shape)
    change = (loss(X + step, INDICES) - loss(X - step, INDICES)) / 2
    assert slopes.dtype == "float32"
    assert math.isclose(np.sum(np.asarray(slopes) * step), change, rel_tol=1e-4)


def test_second_derivatives():
    hessian = jax.hessian(lambda x: xops.pool(x, "lp", 2, p=3).sum() ** 3)(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(hessian, [[6, 0], [0, 12]], atol=1e-4)


@pytest.mark.parametrize("value", [1.0, -math.inf])
def test_a_tie_goes_to_the_first_element_and_never_to_padding(value):
    slopes = jax.grad(lambda x: xops.pool(x, "max", (4, 5), padding=1).sum())(jnp.full((2, 3), value))
    assert slopes.tolist() == [[1, 0, 0], [0, 0, 0]]


def test_straight_through():
    def there_and_back(x):
        return xops.cast(xops.cast(x, INT8), "float32").sum()

    assert jax.jit(jax.grad(there_and_back))(jnp.array([0.013, -2.6, 2.6])).tolist() == [1, 1, 0]


def test_a_bad_index_raises_when_its_value_is_known():
    x, good, bad = jnp.arange(3.0), jnp.array([0, 2]), jnp.array([0, 77])
    with refused(IndexError, "gather", 77):
        xops.gather(x, bad)
    for function in (xops.gather, jax.grad(lambda x, i: xops.gather(x, i).sum())):
        jax.jit(function)(x, good).block_until_ready()
        with refused(RuntimeError, "IndexError: gather: index 77 at position 1"):
            jax.jit(function)(x, bad).block_until_ready()


def test_xla_changes_no_rounding():
    a = jnp.full(67, 1 + 2**-12)
    assert not jax.jit(xops.fuse(lambda a, c: a * a - c))(a, a * a).any()
    assert (
        jax.jit(lambda x: xops.cast(x, xops.QType("int8", 7)).data)(jnp.full(67, 45.5)).tolist() == [6] * 67
    )
    assert (jax.jit(lambda x: xops.cast(xops.cast(x, "bfloat16"), "float32"))(a) == 1).all()


def test_results_have_32_bits_but_the_work_has_64():
    assert xops.argmax_pool(jnp.arange(4.0), 2)[1].dtype == "int32"
    large = jnp.array([2**31 - 1, 2**31 - 3])
    assert jax.jit(lambda x: xops.pool(x, "mean", 2, dtype="int32"))(large).tolist() == [2**31 - 2]
    assert xops.gather(large, [2**32 + 1], mode="fill").tolist() == [0]
    with refused(OverflowError, "pool", 2**32 - 4, "int32"):
        xops.pool(large, "sum", 2)


def test_a_qarray_is_a_pytree():
    q = jax.jit(lambda x: xops.cast(x, PER_CHANNEL))(X)
    assert (q.qtype, q.shape) == (PER_CHANNEL, X.shape)
    values = jax.jit(lambda q: xops.cast(q, "float32"))(q)
    assert_same(np.asarray(values), xops.cast(xops.cast(X, PER_CHANNEL), "float32"))
