"""The pools against the oracle and torch, over random geometry, dtypes, layouts and strides."""

import functools

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, as_tuple, check_all, described
from tests.matrix import FLOATS, INTEGERS, REAL
from tests.oracle.pools import geometry
from tests.pool.torch_calls import torch_cases

OPS = ("max", "min", "sum", "prod", "mean", "lp")
NUMERIC = (*INTEGERS, *FLOATS, "float32", "float32", "uint8")


def draw_input(rng, dtypes):
    """An array and its pooled axes: channels first, channels last, or anywhere."""
    count = draw.pick(rng, (1, 2, 2, 3))
    plane = draw.sizes(rng, count, (70, 13, 6)[count - 1])
    batch, channels = draw.pick(rng, ((), (1,), (2,))), draw.pick(rng, ((), (1,), (3,), (4,), (17,)))
    rank = count + len(batch + channels)
    first = draw.pick(rng, (len(batch), rank - count))
    axes = range(first, first + count) if draw.chance(rng, 0.8) else sorted(rng.permutation(rank)[:count])
    pooled, others = iter(plane), iter(batch + channels)
    shape = [next(pooled if axis in axes else others) for axis in range(rank)]
    x = draw.values(rng, shape, draw.pick(rng, dtypes), special=draw.chance(rng))
    return draw.restride(rng, x), tuple(int(axis) - draw.pick(rng, (0, 0, rank)) for axis in axes)


def draw_any_geometry(rng, axes):
    count = len(axes)
    pairs = tuple(tuple(pair) for pair in rng.integers(0, 3, (count, 2)).tolist())
    return {
        "window": draw.sizes(rng, count, (9, 4, 3)[count - 1]),
        "axes": axes,
        "stride": draw.pick(rng, (None, 1, 2, draw.sizes(rng, count, 4))),
        "padding": draw.pick(rng, (0, 1, pairs, pairs, pairs, "valid", "same", "same_lower")),
        "dilation": draw.pick(rng, (1, 1, draw.sizes(rng, count, 3))),
        "ceil_mode": draw.chance(rng),
    }


def is_possible(shape, settings):
    try:
        geometry(shape, **settings)
    except ValueError:
        return False
    return True


def draw_geometry(rng, x, axes, possible=True):
    while True:
        settings = draw_any_geometry(rng, axes)
        if is_possible(x.shape, settings) == possible:
            return settings


def draw_result_dtype(rng, x, op):
    if op == "lp" or x.dtype.name not in INTEGERS or draw.chance(rng, 0.6):
        return None
    return draw.pick(rng, (x.dtype.name, "int8", "int32", "float64"))


@functools.cache
def random_pool(seed, op, dtypes):
    rng = draw.generator(seed, op, dtypes)
    x, axes = draw_input(rng, dtypes)
    options = {"skipna": draw.chance(rng, 0.3), "dtype": draw_result_dtype(rng, x, op)}
    if op == "mean":
        options["count_include_pad"] = draw.chance(rng)
    if op == "lp":
        options["p"] = draw.pick(rng, (1, 2, 2, 3, 1.5))
    if draw.chance(rng, 0.3):
        options["clamp"] = draw.pick(rng, ((1, None), (None, 6), (2, 5)))
    return Call("pool", x, op, **draw_geometry(rng, x, axes), **options)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtypes", [INTEGERS, (*FLOATS, "float32", "float32")], ids=["integers", "floats"])
def test_pool(backend, seeds, op, dtypes):
    check_all(backend, [random_pool(seed, op, dtypes) for seed in seeds])


@functools.cache
def random_argmax_and_unpool(seed):
    rng = draw.generator(seed, "argmax")
    x, axes = draw_input(rng, NUMERIC)
    argmax = Call("argmax_pool", x, **draw_geometry(rng, x, axes))
    values, indices = (draw.restride(rng, array) for array in argmax.expected)
    return argmax, Call("unpool", values, indices, x.shape, axes=axes)


def test_argmax_pool_and_unpool(backend, seeds):
    check_all(backend, [call for seed in seeds for call in random_argmax_and_unpool(seed)])


@functools.cache
def random_adaptive_pool(seed):
    rng = draw.generator(seed, "adaptive")
    (x, axes), op = draw_input(rng, NUMERIC), draw.pick(rng, OPS)
    size = draw.pick(rng, (1, draw.sizes(rng, len(axes), 7), draw.sizes(rng, len(axes), 3)))
    options = {"skipna": draw.chance(rng, 0.3), "dtype": draw_result_dtype(rng, x, op)}
    return Call("adaptive_pool", x, op, size, axes=axes, **options)


def test_adaptive_pool(backend, seeds):
    check_all(backend, [random_adaptive_pool(seed) for seed in seeds])


@pytest.mark.no_kernel
def test_impossible_geometry_is_refused(backend, seeds):
    for seed in seeds:
        rng = draw.generator(seed, "impossible")
        x = np.zeros(draw.sizes(rng, 2, 5), "float32")
        call = Call("pool", x, draw.pick(rng, OPS), **draw_geometry(rng, x, (0, 1), possible=False))
        with described(call), pytest.raises(ValueError, match="pool"):
            call.run(backend.asarray)


def test_against_torch(backend, seeds):
    for call, expected in torch_cases(seeds):
        with described(call):
            for actual, theirs in zip(as_tuple(call.run(backend.asarray)), expected, strict=True):
                backend.check(actual, theirs, rtol=2e-6)


@functools.cache
def sample(shape, dtype, op, window, **options):
    return Call("pool", draw.values(draw.generator(0), shape, dtype), op, window, **options)


@pytest.mark.parametrize("dtype", REAL)
def test_every_dtype(backend, dtype):
    for op in ("max", "min") if dtype == "bool" else ("max", "sum", "mean"):
        sample((7, 17), dtype, op, 3, axes=(0,), stride=2, padding=1).check(backend)


SHAPES = {
    "nhwc": ((2, 9, 11, 19), "float32", (3, 3), {"axes": (1, 2), "stride": 2, "padding": 1}),
    "nhwc_uint8": ((1, 7, 5, 67), "uint8", (3, 3), {"axes": (1, 2), "stride": 2}),
    "nchw": ((2, 2, 9, 71), "float32", (3, 3), {"stride": 2, "padding": 1}),
    "nchw_int8": ((1, 2, 5, 263), "int8", (3, 3), {"stride": 2}),
    "rgb": ((7, 141, 3), "uint8", (2, 2), {"axes": (0, 1)}),
    "rgb_sliding": ((5, 37, 3), "float32", (3, 3), {"axes": (0, 1), "stride": 1, "padding": "same"}),
    "signal": ((3001,), "float32", 5, {"stride": 3}),
    "volume": ((5, 6, 71), "uint16", (2, 2, 2), {"ceil_mode": True}),
    "four_axes": ((4, 5, 4, 5), "float64", (2, 3, 1, 2), {"stride": 1}),
    "axes_out_of_order": ((9, 3, 8), "float32", (2, 3), {"axes": (2, 0)}),
    "large_window": ((20, 37), "float32", (15, 17), {"stride": 1, "padding": "same"}),
    "large_window_nhwc": ((17, 19, 5), "uint8", (13, 13), {"axes": (0, 1), "stride": 1, "padding": 2}),
    "large_window_signal": ((700,), "float32", 301, {"stride": 1}),
    "large_dilated_window": ((400,), "int16", 41, {"stride": 2, "dilation": 3, "padding": 30}),
    "global_nchw": ((2, 5, 13, 29), "float32", (13, 29), {}),
    "global_nhwc": ((2, 7, 7, 67), "float32", (7, 7), {"axes": (1, 2)}),
}


@pytest.mark.parametrize("op", ["max", "mean"])
@pytest.mark.parametrize("name", SHAPES)
def test_common_shapes(backend, name, op):
    shape, dtype, window, options = SHAPES[name]
    sample(shape, dtype, op, window, **options).check(backend)


@pytest.mark.parametrize(("op", "reduce"), [("max", np.max), ("mean", np.mean)])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 113, 111, 19), (1, 2)), ((1, 7, 301, 299), (2, 3)), ((500_001,), (0,))],
    ids=["nhwc", "nchw", "signal"],
)
def test_sizes_that_use_several_threads(backend, op, reduce, shape, axes):
    x = draw.generator(0).random(shape, "float32")
    windows = np.lib.stride_tricks.sliding_window_view(x, (3,) * len(axes), axes)
    windows = windows[tuple(slice(None, None, 2 if axis in axes else 1) for axis in range(x.ndim))]
    cells = np.stack([windows[..., *cell] for cell in np.ndindex((3,) * len(axes))])
    result = xops.pool(backend.asarray(x), op, 3, axes=axes, stride=2)
    backend.check(result, reduce(cells, axis=0), rtol=1e-6 if op == "mean" else 0)


def test_a_long_mean_does_not_drift(backend):
    x = np.full((1024, 1024), 0.1, "float32")
    backend.check(xops.adaptive_pool(backend.asarray(x), "mean", (1, 1)), x[:1, :1], rtol=1e-4)
