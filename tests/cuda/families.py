"""One call for each kind of CUDA kernel, at shapes that let it use its widest accesses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

import xops
from tests import draw
from tests.calls import as_tuple, rounding_error
from xops._runtime import dispatch, replays

rng = draw.generator(0, "cuda")


class Family(NamedTuple):
    """`wide` says whether it loads ("l") and stores ("s") 16 bytes at once, and `launches` how often."""

    function: Callable
    arrays: tuple
    wide: str
    launches: int = 1


def data(*shape, dtype="float32"):
    return draw.values(rng, shape, dtype)


def positions(size, *shape):
    return rng.integers(0, size, shape)


def forget_plans():
    """So that the next call is planned for exactly its sizes."""
    dispatch._plans.clear()
    replays._families.clear()


def results_of(function, arrays):
    return [x.data if isinstance(x, xops.QArray) else x for x in as_tuple(function(*arrays))]


def check(backend, function, arrays, place=None):
    """Compares with NumPy's portable route, since the oracle, which checks that, is too slow for these."""
    with xops.route("portable"):
        expected = results_of(function, arrays)
    backend.require(*(x.dtype for x in (*arrays, *expected)))
    actual = results_of(function, [(place or backend.asarray)(x) for x in arrays])
    for result, right in zip(actual, expected, strict=True):
        backend.check(result, right, **rounding_error(arrays[0], right.dtype))


def pool(op, window, **options):
    return lambda x: xops.pool(x, op, window, **options)


def cast(dtype):
    return lambda x: xops.cast(x, dtype)


def bags(op, **options):
    return lambda x, indices: xops.gather_reduce(x, indices, op, **options)


def scatter(op):
    return lambda x, places, updates: xops.scatter(x, places, updates, op)


def ragged_bags(x, indices, offsets):
    return xops.gather_reduce(x, indices, "sum", offsets=offsets)


def quantized_bags(table, scale, indices):
    return xops.gather_reduce(xops.QArray(table, xops.QType("int4", scale, axis=0)), indices, "sum")


def by_blocks(x, scale):
    return xops.cast(x, xops.QType("int8", scale, axis=1, block=32))


def requantize(x):
    return xops.cast(xops.QArray(x, xops.QType("int8", 0.5)), xops.QType("int8", 0.2))


def peek(cells, labels):
    tensor = xops.Tensor.from_blocks("tensor<float>(id{},x[8])", {"id": np.arange(50) * 1001}, cells)
    return xops.peek(tensor, {"id": labels})


@xops.fuse(promotion="numpy")  # it is compared with NumPy on mixed dtypes
def affine(x, gain, bias):
    return (x - bias) * gain + bias


@xops.fuse
def gate(x, y):
    return array_namespace(x).tanh(x) * xops.sigmoid(y)


@xops.fuse
def ratio(x, y):
    return array_namespace(x).sqrt(abs(x)) / y


@xops.fuse
def wave(x, y):
    return abs(array_namespace(x).sin(x * 1e12)) ** (y % 3)


@xops.fuse
def chain(image, gain):
    pooled = xops.pool(xops.cast(image, "float32") * gain, "max", 2, axes=(0, 1))
    return xops.cast(pooled, xops.QType("int8", 4.0))


@xops.fuse
def softmax(x):
    xp = array_namespace(x)
    powers = xp.exp(x / 64 - xp.max(x / 64, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


@xops.fuse
def standardised(x):
    xp = array_namespace(x)
    return (x - xp.mean(x, axis=-1, keepdims=True)) / xp.std(x, axis=-1, keepdims=True)


@xops.fuse
def rotary(x, gain):
    return array_namespace(x).concat([-x[:, 16:], x[:, :16]], axis=-1) * gain + x


@xops.fuse
def double_maths(x):
    xp, y = array_namespace(x), x / 64
    return xp.exp(y), xp.log1p(abs(y)), xp.tan(y), xp.atan2(y, x + 1), xops.erf(y)


def stacked(x, y):
    return xops.broadcast(lambda x, y: array_namespace(x).stack([x, y, x - y], axis=-1), x, y)


def rolled(x):
    return xops.broadcast(lambda x: array_namespace(x).roll(x, 4, axis=1).T, x)


def there_and_back(name):
    return lambda x: xops.cast(xops.cast(x, name), "float32")


def segments(x, ids):
    return xops.gather_reduce(x, None, "mean", segments=ids, size=9)


def in_place(x, places, updates):
    copy = xops.cast(x, "float64")
    return xops.scatter(copy, places, updates, "sum", out=copy)


def resize(size, **options):
    return lambda x: xops.resize(x, size, axes=(0, 1), **options)


SAME = {"stride": 1, "padding": "same"}
DISK = np.hypot(*np.ogrid[-2:3, -2:3]) < 2.5
NHWC = {"axes": (1, 2)}
FAMILIES = {
    "stencil": Family(
        pool("sum", None, weights=[[1, 2], [4, 3]], padding=1, pad_mode="wrap"), (data(9, 16),), ""
    ),
    "cast to half": Family(cast("float16"), (data(5003),), "l"),
    "cast from bytes": Family(cast("float32"), (data(5003, dtype="uint8"),), "s"),
    "cast to float8": Family(cast("float8_e4m3fn"), (data(5003, dtype="bfloat16"),), "l"),
    "cast from double": Family(cast("int64"), (data(5003, dtype="float64"),), "ls"),
    "checked cast": Family(lambda x: xops.cast(x, "int32", overflow="raise"), (data(5003),), "ls"),
    "requantize": Family(requantize, (data(9001, dtype="int8"),), "ls"),
    "quantize to int4": Family(cast(xops.QType("int4", 1.5)), (data(40, 64),), "l"),
    "quantize by blocks": Family(by_blocks, (data(40, 96), abs(data(40, 3)) + 1), "l"),
    "quantize to nf4": Family(cast("nf4"), (data(40, 128),), "l", 3),
    "affine": Family(affine, (data(70, 40), data(40), data(70, 1)), "ls"),
    "pixels": Family(affine, (data(1303, 3), data(3), data(3)), "ls"),
    "transposed": Family(affine, (data(140, 44), data(44, 140).T, data(1)), "ls"),
    "gate": Family(gate, (data(3001), data(3001)), "ls"),
    "ratio": Family(ratio, (data(3001), data(3001)), "ls"),
    "wave": Family(wave, (data(300, dtype="float64"), data(300, dtype="float64")), "ls"),
    "long shift": Family(xops.fuse(lambda x, n: x << n), (positions(99, 64), positions(3, 64) << 31), "ls"),
    "rows": Family(xops.gather, (data(50, 24), positions(50, 300)), "ls"),
    "complex rows": Family(xops.gather, (data(50, 5, dtype="complex128"), positions(50, 300)), "ls"),
    "palette": Family(xops.gather, (data(50, 3, dtype="uint8"), positions(50, 1300)), ""),
    "flat gather": Family(lambda x, i: xops.gather(x, i, mode="wrap"), (data(50), positions(99, 1301)), "l"),
    "gather_elements": Family(xops.gather_elements, (data(9, 64), positions(9, 30, 64)), "l"),
    "gather_nd": Family(xops.gather_nd, (data(9, 9, 16), positions(9, 200, 2)), "ls"),
    "peek": Family(peek, (data(50, 8), positions(60, 400) * 1001), "ls"),
    "warp": Family(xops.sample, (data(9, 9, 16), data(200, 2)), "ls"),
    "resize": Family(lambda x: xops.resize(x, (18, 4), axes=(0, 1)), (data(9, 8, 16),), "ls"),
    "bags": Family(bags("mean", padding_index=3), (data(50, 32), positions(50, 40, 7)), "ls", 2),
    "ragged bags": Family(ragged_bags, (data(50, 32), positions(50, 90), np.array([0, 0, 7, 60])), "ls"),
    "quantized bags": Family(
        quantized_bags, (data(50, 16, dtype="uint8"), abs(data(50)) + 1, positions(50, 40, 7)), "s"
    ),
    "long bags": Family(bags("max"), (data(50, 8), positions(50, 2, 1001)), "ls", 2),
    "long ragged bags": Family(
        ragged_bags, (data(50, 8), positions(50, 3000), np.array([1, 4, 4, 2900])), "ls", 2
    ),
    "pool NHWC": Family(pool("max", 3, stride=2, padding=1, **NHWC), (data(2, 13, 14, 24),), "ls"),
    "pool NHWC bytes": Family(pool("min", 3, stride=2, **NHWC), (data(2, 13, 14, 32, dtype="uint8"),), "ls"),
    "pool NHWC half": Family(
        pool("mean", 3, padding=1, **NHWC), (data(2, 13, 14, 16, dtype="float16"),), "ls"
    ),
    "pool NCHW": Family(pool("max", (3, 3), stride=2, padding=1), (data(6, 20, 24),), "l"),
    "pool NCHW same": Family(pool("mean", (5, 5), stride=1, padding=2), (data(6, 20, 24),), "ls"),
    "pool RGB": Family(pool("max", 2, **NHWC), (data(1, 20, 64, 3, dtype="uint8"),), "l"),
    "pool volume": Family(pool("lp", (2, 2, 2)), (data(8, 8, 16, dtype="float64"),), "l"),
    "argmax": Family(lambda x: xops.argmax_pool(x, (2, 2)), (data(6, 20, 24),), "ls"),
    "adaptive": Family(lambda x: xops.adaptive_pool(x, "mean", 3, **NHWC), (data(2, 13, 14, 8),), "ls"),
    "separable": Family(pool("max", (13, 13), stride=1, padding=6), (data(2, 30, 40),), "ls", 2),
    "global NHWC": Family(pool("mean", 7, **NHWC), (data(3, 7, 7, 64),), "ls"),
    "global NCHW": Family(pool("mean", (7, 7)), (data(11000, 7, 7),), "l", 2),
    "signal": Family(pool("max", 4), (data(4000),), "l"),
    "global rows": Family(pool("sum", (56, 56)), (data(5, 56, 56),), "ls", 2),
    "global argmax": Family(lambda x: xops.argmax_pool(x, len(x)), (data(70001),), "ls", 3),
    "long sliding": Family(pool("sum", 700, stride=3, padding=350), (data(5001),), "l", 2),
    "median": Family(pool("median", (3, 3), stride=1, padding=1), (data(2, 9, 20),), ""),
    "mode by scans": Family(pool("mode", footprint=~np.eye(9, dtype=bool), window=None), (data(20, 30),), ""),
    "quantile by scans": Family(pool("quantile", (9, 9), q=0.25, skipna=True), (data(20, 30),), ""),
    "unpool": Family(
        lambda x, i: xops.unpool(x, i, (5, 10, 12), axes=(1, 2)),
        (data(5, 9, 20), positions(120, 5, 9, 20)),
        "s",
        4,
    ),
    "scatter": Family(scatter("sum"), (data(50, 8), positions(50, 60), data(60, 8)), "ls", 7),
    "scatter that sets": Family(scatter("set"), (data(50, 8), positions(50, 60), data(60, 8)), "ls", 4),
    "scatter in place": Family(in_place, (data(90, 8), positions(90, 9), data(9, 8)), "ls", 12),
    "scatter_elements": Family(
        lambda x, i, u: xops.scatter_elements(x, i, u, "max"),
        (data(9, 8), positions(9, 7, 8), data(7, 8)),
        "ls",
        8,
    ),
    "segments": Family(segments, (data(70, 8), positions(9, 70)), "ls", 16),
    "softmax": Family(softmax, (data(9, 64),), "ls", 3),
    "standardised": Family(standardised, (data(3, 1024),), "ls", 5),
    "argmax of columns": Family(xops.fuse(lambda x: x.argmax(0)), (data(50, 16),), "ls"),
    "rotary": Family(rotary, (data(9, 32), data(32)), "ls"),
    "stacked": Family(stacked, (data(100), data(100)), "l"),
    "rolled": Family(rolled, (data(12, 16),), "ls", 2),
    "double maths": Family(double_maths, (data(300, dtype="float64"),), "ls"),
    "dilation": Family(pool("max", None, footprint=DISK, **SAME), (data(9, 16, dtype="uint8"),), ""),
    "blur": Family(
        pool("mean", None, weights=(range(1, 8),) * 2, pad_mode="reflect", **SAME), (data(9, 16),), "", 2
    ),
    "nodata": Family(pool("mean", (2, 2), nodata=0, min_count=4), (data(8, 32, dtype="int16"),), "ls"),
    "variance": Family(pool("var", (3, 3), skipna=True, **SAME), (data(9, 16),), "ls"),
    "count": Family(pool("count", (2, 2), nodata=0), (data(8, 32),), "ls"),
    "mode": Family(pool("mode", (2, 2, 2)), (positions(3, 4, 6, 16).astype("uint64"),), ""),
    "largest network": Family(
        pool("median", (7, 7), skipna=True, **SAME), (data(9, 9, dtype="float64"),), ""
    ),
    "nearest warp": Family(
        lambda x, at: xops.sample(x, at, method="nearest", pad_mode="reflect"),
        (data(9, 9, 4), data(99, 2)),
        "ls",
    ),
    "antialias": Family(resize((4, 5), antialias=True), (data(19, 18, 4),), "ls", 2),
    "area": Family(resize((4, 5), method="area"), (data(19, 18, 3, dtype="uint8"),), "", 2),
    **{
        name: Family(there_and_back(name), (data(9, 64),), "ls", launches)
        for name, launches in {"mxfp4": 4, "mxfp8": 4, "nvfp4": 8, "q8_0": 4, "q4_0": 5}.items()
    },
    "two bits": Family(there_and_back(xops.QType("int2", 50.0)), (data(9, 64),), "s", 2),
    "one bit": Family(there_and_back(xops.QType("uint1", 50.0)), (data(9, 64),), "s", 2),
    "chain": Family(chain, (data(20, 64, 3, dtype="uint8"), data(3)), "l"),
}
