"""Everyday code gives the same fused and unfused, and what is refused says what to write instead."""

import contextlib
import warnings

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.broadcast import idioms
from tests.calls import described, refused

on_numpy, on_torch = pytest.mark.rows("numpy"), pytest.mark.rows("torch")


def inputs():
    rng = np.random.default_rng(0)
    x, y, w = (rng.integers(-4, 5, shape).astype("float32") / 2 for shape in [(4, 6, 8), (4, 6, 8), (8,)])
    return x, y, w, rng.integers(0, 5, (4, 6, 8)), rng.integers(0, 256, (5, 6, 3)).astype("uint8")


def function_of(idiom):
    *statements, last = idiom.split("; ")
    scope = {"np": np, "xops": xops, "array_namespace": array_namespace}
    with contextlib.suppress(ImportError):
        import torch

        scope |= {"torch": torch, "F": torch.nn.functional}
    start = ["xp = array_namespace(x)"] * ("xp." in idiom)
    exec("\n ".join(["def fn(x, y, w, n, img):", *start, *statements, f"return ({last})"]), scope)
    return scope["fn"]


def results_of(fn, arrays):
    with warnings.catch_warnings(action="ignore"):
        results = fn(*arrays)
    return results if isinstance(results, tuple) else (results,)


def host(backend, x):
    return np.asarray(x if isinstance(x, np.generic) else backend.to_numpy(x))


def check(backend, actual, expected):
    for number, pair in enumerate(zip(actual, expected, strict=True)):
        with described(f"result {number}"):
            a, b = (host(backend, x) for x in pair)
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            tolerance = 0 if a.dtype.kind in "biu" else 3e-6
            np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=tolerance, atol=tolerance)


def check_idiom(backend, idiom):
    fn, arrays = function_of(idiom), list(map(backend.asarray, inputs()))
    check(backend, results_of(xops.fuse(fn), arrays), results_of(fn, arrays))


@on_numpy
@pytest.mark.parametrize("idiom", idioms.NUMPY)
def test_numpy_idioms(backend, idiom):
    check_idiom(backend, idiom)


@on_torch
@pytest.mark.parametrize("idiom", idioms.TORCH)
def test_torch_idioms(backend, idiom):
    check_idiom(backend, idiom)


@pytest.mark.parametrize("idiom", idioms.ARRAY_API)
def test_array_api_idioms(backend, idiom):
    check_idiom(backend, idiom)


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize("idiom", idioms.TORCH)
def test_gradients_are_those_of_eager_torch(backend, idiom):
    import torch

    fn, found = function_of(idiom), []
    for each in (xops.fuse(fn), fn):
        arrays = list(map(backend.asarray, inputs()))
        leaves = [x.requires_grad_() for x in arrays[:3]]
        results = [x for x in results_of(each, arrays) if x.is_floating_point()]
        total = sum((x * (number + 1)).sum() for number, x in enumerate(results)) + sum(x.sum() for x in leaves)
        found.append(torch.autograd.grad(total, leaves))
    for actual, expected in zip(*found):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.rows("torch-kernel")
@pytest.mark.no_kernel
@pytest.mark.parametrize("idiom", [*idioms.TORCH, *idioms.ARRAY_API])
def test_idioms_under_torch_compile(backend, idiom):
    import torch

    torch.compiler.reset()
    fn, arrays = function_of(idiom), list(map(backend.asarray, inputs()))
    compiled = torch.compile(xops.fuse(fn), backend="eager", fullgraph=True)
    check(backend, results_of(compiled, arrays), results_of(fn, arrays))
