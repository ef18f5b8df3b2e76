"""Dtypes and Python numbers follow the arguments' own library, or NumPy under promotion="numpy"."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import refused

on_torch = pytest.mark.rows("torch", "torch-cuda")


def check_unfused(backend, fn, *args):
    expected = backend.to_numpy(fn(*args))
    backend.check(xops.broadcast(fn, *args), expected, signed_zeros=True)
    return expected


@on_torch
@pytest.mark.parametrize(
    ("fn", "x", "expected"),
    [
        (lambda x: x / 65536, np.float16(1000), np.float16(0.01526)),
        (lambda x: 1e-6 * x, np.float16(60000), np.float16(0.06)),
        (lambda x: x / 256, np.uint8(64), np.float32(0.25)),
        (lambda x: x * np.float64(0.5), np.float32(3), np.float32(1.5)),
        (lambda x: np.float64(0.5) * x, np.float32(3), np.float32(1.5)),
        (lambda x: x + 300, np.uint8(1), np.uint8(45)),
        (lambda x: x % 2, np.float32(-4), np.float32(-0.0)),
        (lambda x: x ** (x - 2), np.int32(-1), np.int32(-1)),
        (lambda x: x**-0.5, np.float32(-0.0), np.float32(-np.inf)),
        (lambda x: array_namespace(x).sqrt(x), np.uint8(4), np.float32(2)),
        (lambda x: x * array_namespace(x).asarray([0.5]), np.float16(3), np.float32(1.5)),
        (lambda x: x * x.size(0), np.int8(2), np.int8(34)),
        (lambda x: x * x.dtype.is_floating_point, np.float32(2), np.float32(2)),
    ],
)
def test_torch(backend, fn, x, expected):
    np.testing.assert_equal(
        check_unfused(backend, fn, backend.asarray(np.full(17, x))), np.full(17, expected)
    )


@on_torch
def test_a_number_over_a_tensor_has_torch_s_rounding(backend):
    x = np.arange(1, 68, dtype="float32")
    assert (check_unfused(backend, lambda x: 7 / x, backend.asarray(x)) != 7 / x).any()


@on_torch
def test_torch_s_default_dtype(backend):
    torch, x = backend.xp, backend.asarray([1, 2], "uint8")
    try:
        for default in (torch.float64, torch.float32):
            torch.set_default_dtype(default)
            assert xops.broadcast(lambda x: x / 2, x).dtype == default
    finally:
        torch.set_default_dtype(torch.float32)


@on_torch
@pytest.mark.no_kernel
def test_switching_gradients_off_is_refused(backend):
    def fn(x):
        with backend.xp.no_grad():
            gain = x * 2
        return x * gain

    with refused(TypeError, "gradients", "no_grad"):
        xops.broadcast(fn, backend.asarray([1.0]).requires_grad_())


def test_a_function_can_ask_about_its_arguments(backend):
    x = backend.asarray([1, 2], "float32")

    def fn(y):
        xp = array_namespace(y)
        answers = [
            y.dtype == x.dtype,
            y.dtype == xp.float32,
            (y > 0).dtype == xp.bool,
            xp.isdtype(y.dtype, "real floating"),
            xp.result_type(y, xp.float64) == xp.float64,
            isinstance(y, type(x)),
            isinstance(y * 2, (float, type(x))),
            not isinstance(y, float),
        ]
        assert all(answers), answers
        return y * xp.finfo(y.dtype).eps

    check_unfused(backend, fn, x)


@on_torch
def test_torch_s_own_code_never_takes_a_stand_in_for_a_tensor(backend):
    torch, x = backend.xp, backend.asarray([1.0, 2.0])
    check_unfused(
        backend, lambda y: x * y if torch.is_tensor(y) and isinstance(x + y, torch.Tensor) else y, x
    )
    with refused(TypeError, "torch.kron"):
        xops.broadcast(lambda y: isinstance(torch.kron(x, y), torch.Tensor), x)


@pytest.mark.rows("jax")
def test_jax_in_32_bits_and_with_weak_types(backend):
    with backend.jax.enable_x64(False):
        x, half = backend.xp.arange(5), backend.xp.ones(5, "float16")
        assert check_unfused(backend, lambda x, half: (x * 0.5)[::-1] * half, x, half).dtype == "float16"
        assert check_unfused(backend, lambda a, half: a * half, x * 0.5, half).dtype == "float16"
        assert check_unfused(backend, lambda x: (x + 0.1) - x, x + 2**24).max() == 0
        check_unfused(backend, lambda x: xops.pool(x + 2**24, "mean", 2) - 2**24, x)


def test_promotion_numpy_is_the_same_on_every_library(backend):
    @xops.fuse(promotion="numpy")
    def fn(x, half):
        assert x.dtype == np.uint8
        return x / 255, half / 65536, x < 300, array_namespace(x).clip(x, 0.5, 9)

    x, half = np.array([0, 51], "uint8"), np.array([1000], "float32")
    results = fn(backend.asarray(x), backend.asarray(half))
    for result, expected in zip(results, (x / 255, half / 65536, x < 300, x.clip(0.5, 9)), strict=True):
        backend.check(result, expected)


@on_torch
def test_each_of_two_nested_functions_keeps_its_promotion(backend):
    own, by_numpy = xops.fuse(lambda x: x / 2), xops.fuse(lambda x: x / 2, promotion="numpy")
    for promotion in (None, "numpy"):
        results = xops.broadcast(lambda x: (own(x), by_numpy(x)), backend.asarray([3]), promotion=promotion)
        backend.check(results[0], np.float32([1.5]))
        backend.check(results[1], np.float64([1.5]))


def test_an_unknown_promotion_is_refused():
    with refused(ValueError, "fuse", "promotion", "torch"):
        xops.fuse(promotion="torch")
    with refused(ValueError, "broadcast", "promotion", "torch"):
        xops.broadcast(abs, np.ones(1), promotion="torch")


@pytest.mark.rows("torch-kernel")
def test_a_stand_in_is_a_tensor_under_torch_compile(backend):
    import torch

    def doubled(y, other):
        return y * 2 if torch.is_tensor(y) and not torch.is_tensor(other) else y

    x = torch.arange(4.0)
    assert torch.equal(torch.compile(xops.fuse(doubled), backend="eager", fullgraph=True)(x, 3), x * 2)
