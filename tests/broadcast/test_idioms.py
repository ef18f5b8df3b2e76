"""Everyday code gives the same fused and unfused, and what is refused says what to write instead."""

import contextlib
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests import draw
from tests.broadcast import idioms
from tests.calls import described, refused

on_numpy, on_torch = pytest.mark.rows("numpy"), pytest.mark.rows("torch")


def mostly_slow(cases, every, first):
    return [
        pytest.param(x, marks=() if n % every == first else pytest.mark.slow) for n, x in enumerate(cases)
    ]


def inputs(shape=(4, 6, 8), image=(5, 6, 3)):
    rng = np.random.default_rng(0)
    x, y, w = (rng.integers(-4, 5, own).astype("float32") / 2 for own in [shape, shape, shape[-1:]])
    return x, y, w, rng.integers(0, 5, shape), rng.integers(0, 256, image).astype("uint8")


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


@pytest.mark.rows("numpy-kernel", "torch-kernel")
@pytest.mark.no_kernel  # these rows have memos, but compiling for each size would be slow
def test_idioms_on_changing_sizes(backend, seeds):
    """A memo that serves new sizes must give their own answer, or their own error."""
    for seed in seeds:
        rng = draw.generator(seed, "idioms")
        idiom = draw.pick(rng, idioms.NUMPY if "numpy" in backend.name else idioms.TORCH)
        fn = function_of(idiom)
        for _ in range(12):
            sizes = [draw.pick(rng, (n, n, n, n, 1, n + 2, 2 * n, n + 1)) for n in (4, 6, 8, 5, 6)]
            arrays = list(map(backend.asarray, inputs(sizes[:3], (*sizes[3:], 3))))
            with described(f"{idiom} on {sizes}"), xops.route("portable"):
                try:
                    expected = results_of(fn, arrays)
                except (ValueError, IndexError, RuntimeError):
                    with pytest.raises((ValueError, IndexError, RuntimeError, TypeError)):
                        results_of(xops.fuse(fn), arrays)
                else:
                    check(backend, results_of(xops.fuse(fn), arrays), expected)


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize(
    "idiom", ['F.pad(x, (1, 0), mode="reflect")', 'F.pad(x, (0, 2), mode="circular")', "F.instance_norm(x)"]
)
def test_an_axis_that_is_too_short_for_torch(backend, idiom):
    with refused(ValueError, "4, 6, 1"):
        xops.broadcast(function_of(idiom), *map(backend.asarray, inputs((4, 6, 1))))


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize(
    "idiom",
    [
        "F.one_hot(n - 1, 5)",
        "F.embedding(n - 1, x[0])",
        "x.gather(2, n - 1)",
        "x.index_select(1, n.flatten() - 1)",
        "F.nll_loss(x, n[:, 0] - 1)",
    ],
)
def test_an_index_of_minus_one_is_refused_where_torch_refuses_it(backend, idiom):
    """It often marks a missing label, which must not become the last class."""
    fn, arrays = function_of(idiom), list(map(backend.asarray, inputs()))
    with pytest.raises((IndexError, RuntimeError)):
        fn(*arrays)
    with refused(IndexError, -1):
        xops.broadcast(fn, *arrays)


@on_numpy
@pytest.mark.parametrize("idiom", idioms.NUMPY)
def test_numpy_idioms(backend, idiom):
    check_idiom(backend, idiom)


@on_torch
@pytest.mark.parametrize("idiom", idioms.TORCH)
def test_torch_idioms(backend, idiom):
    check_idiom(backend, idiom)


@pytest.mark.rows("numpy", "torch", "jax", "dask", "cupy", "array-api-strict")
@pytest.mark.parametrize("idiom", idioms.ARRAY_API)
def test_array_api_idioms(backend, idiom):
    check_idiom(backend, idiom)


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize("idiom", mostly_slow(idioms.TORCH, every=5, first=4))
def test_gradients_are_those_of_eager_torch(backend, idiom):
    import torch

    fn, found = function_of(idiom), []
    route = "auto" if "prod" in idiom else backend.route  # a product has no backward kernel
    for each in (xops.fuse(fn), fn):
        arrays = list(map(backend.asarray, inputs()))
        leaves = [x.requires_grad_() for x in arrays[:3]]
        with xops.route(route if backend.route == "kernel" else "portable"):
            results = [x for x in results_of(each, arrays) if x.is_floating_point()]
        total = sum((x * (number + 1)).sum() for number, x in enumerate(results)) + sum(
            x.sum() for x in leaves
        )
        found.append(torch.autograd.grad(total, leaves))
    for actual, expected in zip(*found):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.rows("torch-kernel")
@pytest.mark.no_kernel
@pytest.mark.parametrize("idiom", mostly_slow([*idioms.TORCH, *idioms.ARRAY_API], every=16, first=1))
def test_idioms_under_torch_compile(backend, idiom):
    import torch

    torch.compiler.reset()
    fn, arrays = function_of(idiom), list(map(backend.asarray, inputs()))
    compiled = torch.compile(xops.fuse(fn), backend="eager", fullgraph="hardswish" not in idiom)
    check(backend, results_of(compiled, arrays), results_of(fn, arrays))


REFUSED = {
    "np.sort(x)": "outside",
    "x @ w": "each side",
    "np.cumsum(x)": "scan",
    "x[x > 0]": "where(mask, a, b)",
    "x[x > 0].argmax()": "where(mask, a, b)",
    "z = x * 1; v = z[w.argmax() % 4]; v += 1; z": "copy it before",
    "x[x > 0] + y[y > 0]": "same mask",
    "z = x * 2; z[z > 0] = y[y > 1]; z": "same mask",
    "np.where(x > 0)": "where(condition, a, b)",
    "np.abs([x, y])": "np.stack",
    "np.median([x, y], axis=0)": "sorting",
    "np.arange(9)[n]": "xops.gather(lut, x)",
    "z = np.zeros(x.shape); z[0] = x[0]; z": "zeros_like",
    "z = np.zeros(x.shape); z += x; z": "zeros_like",
    "x[0] = 1; x": "copy",
    "x / x.max().item()": "keep it an array",
    "x.ravel('K')": "'C' or 'F'",
    "np.pad(x, 1, 'mean')": "use one of",
    "np.linalg.norm(x[0], 2)": "vector_norm",
    "x.view(np.uint8)": "keep the width",
    "x.float()": "outside",
    "z = x * 2; z.shape = (-1,); z": "reshape",
    "z = x * 2; z.real = y; z": "make a new array",
    "np.std(x, mean=0.0)": "mean=",
    "np.prod(x, initial=0.0)": "initial=",
    "np.clip(x, 0, 1, out=x * 1, where=False)": "where=",
}


@on_numpy
@pytest.mark.no_kernel
@pytest.mark.parametrize("idiom", REFUSED)
def test_a_refusal_says_what_to_write(backend, idiom):
    with refused(TypeError, REFUSED[idiom]):
        xops.broadcast(function_of(idiom), *inputs())


@on_torch
@pytest.mark.no_kernel
def test_a_list_of_tensors_is_not_one_tensor(backend):
    with refused(TypeError, "stack"):
        xops.broadcast(function_of("x[..., :2] * [x.min(), x.max()]"), *map(backend.asarray, inputs()))


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize("option", ["reduce", "size_average"])
def test_an_old_option_of_a_loss_is_not_ignored(backend, option):
    with refused(TypeError, f"{option}="):
        xops.broadcast(function_of(f"F.mse_loss(x, y, {option}=False)"), *map(backend.asarray, inputs()))


@on_torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_once(backend, dtype):
    import torch

    fn = function_of("F.gelu(x), F.silu(x), x.softmax(-1), F.layer_norm(x, (8,), w, w), x.var(1), x.mean(0)")
    halves = [backend.asarray(x).to(getattr(torch, dtype)) for x in inputs()]
    for actual, exact in zip(xops.broadcast(fn, *halves), fn(*[x.double() for x in halves])):
        assert actual.dtype == halves[0].dtype
        torch.testing.assert_close(
            actual.double(), exact, rtol=0.51 * torch.finfo(actual.dtype).eps, atol=1e-6
        )


@on_torch
def test_a_fused_forward_method_calls_modules_and_trains_their_parameters(backend):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.RMSNorm(8), nn.ReLU(True)
            )
            self.gain = nn.Parameter(torch.linspace(1, 2, 8))

        def plain(self, x):
            return x + self.gain * self.layers(x)

        forward = xops.fuse(plain)

    block, x = Block().eval(), backend.asarray(inputs()[0])
    results = block(x), block.plain(x)
    gradients = [torch.autograd.grad(y.square().sum(), list(block.parameters())) for y in results]
    torch.testing.assert_close(*zip(results, gradients), rtol=1e-4, atol=1e-4)


@pytest.mark.rows("torch-kernel")
def test_sizes_that_users_write_make_no_new_steps(backend):
    from xops._broadcast import trace

    @xops.fuse
    def heads(x, table):
        b, t, c = x.shape
        y = x.reshape(b * t, c).softmax(-1).view(b, t, 2, c // 2) * table[:t, None] / x.shape[-1]
        return y.transpose(1, 2)[:, :, None].expand(b, 2, 3, t, c // 2).flatten(1, 2)

    counts, table = [], backend.xp.rand(99, 4)
    for b, t in zip(range(9, 20), range(30, 60, 3)):
        x = backend.xp.rand(b, t, 8)
        check(backend, [heads(x, table)], [heads.__wrapped__(x, table)])
        counts.append(len(trace._steps))
    assert counts[0] == counts[-1]


@pytest.mark.rows("numpy-portable")
def test_the_manual_lists_the_table(backend):
    root = Path(__file__).parents[2]
    listing = runpy.run_path(str(root / "tools" / "list_spellings.py"))["listing"]()
    assert listing in (root / "docs" / "broadcast.md").read_text("utf-8"), "run tools/list_spellings.py"
