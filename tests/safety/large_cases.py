"""Random calls on arrays large enough to reach the CPU schedules' specialised paths."""

import math

import numpy as np
from array_api_compat import array_namespace

import xops
from tests import draw
from tests.calls import Call
from tests.draw import chance, pick
from tests.matrix import FLOATS, lay_out
from tests.oracle import named
from tests.oracle.quantized import PACKED
from tests.sample.cases import PAD_MODES, coordinates

COMMON = ("float32", "float32", "float32", "uint8", "uint8", "int8", "int16", "int32", "float16", "float64")
RARE = ("bool", "uint16", "uint32", "int64", "uint64", "bfloat16", "float8_e4m3fn", "float8_e5m2")
INDEX_DTYPES = ("int64", "int64", "int32", "int32", "int16", "uint16", "uint32", "uint64")
SHORT_ROWS = (1, 2, 3, 3, 4, 5, 6, 7, 8, 12, 15, 16)


class Case(Call):
    """A call of any function. Sums of the data drawn here are exact, so only `rounds` allows a difference."""

    def __init__(self, function, *args, rounds=False, takes_out=True, **options):
        super().__init__(function.__name__, *args, **options)
        self.function, self.rounds, self.takes_out = function, rounds, takes_out

    def run(self, convert, **more):
        def place(value):
            return convert(value) if isinstance(value, np.ndarray) else value

        options = {key: place(value) for key, value in self.options.items()}
        return self.function(*map(place, self.args), **options, **more)


def spread(rng, low, high):
    """A size between the two, as likely in one octave as in another."""
    return int(math.exp(rng.uniform(math.log(low), math.log(max(high, low) + 1))))


def near_a_width(rng):
    return pick(rng, (8, 16, 32, 64, 128, 256, 512, 1024)) + pick(rng, (-1, 0, 0, 1))


def row_length(rng):
    return pick(rng, (pick(rng, SHORT_ROWS), near_a_width(rng), spread(rng, 17, 1500)))


def shape_of(rng, rank, total):
    shares = rng.dirichlet(np.ones(rank)) if rank else ()
    return tuple(max(round(max(total, 1) ** share), 1) for share in shares)


def elements(rng):
    return spread(rng, 4096, 150_000) if chance(rng, 0.85) else spread(rng, 16, 4096)


def any_dtype(rng):
    return pick(rng, RARE if chance(rng, 0.15) else COMMON)


def strides_for(rng, shape, itemsize):
    """Dense half the time; else permuted, spaced out, reversed or unaligned."""
    style = pick(rng, ("dense", "dense", "dense", "permuted", "permuted", "odd"))
    order = range(len(shape))[::-1] if style == "dense" or chance(rng, 0.2) else rng.permutation(len(shape))
    strides, stride = [0] * len(shape), itemsize + (style == "odd" and chance(rng, 0.1))
    for axis in order:
        odd = style == "odd" and chance(rng)
        stride *= pick(rng, (1, 1, 2, 3)) if odd else 1
        strides[axis] = -stride if odd and chance(rng) else stride
        stride *= shape[axis] + (odd and chance(rng))
    return strides


def laid_out(rng, array):
    if array.dtype.kind in "iufc" and array.dtype.itemsize > 1 and chance(rng, 0.03):
        array = array.astype(array.dtype.newbyteorder())
    return lay_out(array, strides_for(rng, array.shape, array.itemsize))[1]


def data(rng, shape, dtype):
    """Often mostly zeros, or the maximum of every long window would be the same."""
    x = draw.values(rng, shape, dtype)
    if chance(rng, 0.4):
        x[rng.random(shape) > 1 / spread(rng, 2, 300)] = 0
    if dtype in FLOATS and x.itemsize > 1 and chance(rng, 0.3):
        x[rng.random(shape) < 1 / spread(rng, 5, 3000)] = pick(rng, (np.nan, np.nan, np.inf, -np.inf))
    return x


def operand(rng, shape, dtype):
    return laid_out(rng, data(rng, shape, dtype))


def broadcasting(rng, shape, dtype):
    """An operand that varies along one axis, as a channel's does, or along any few."""
    kept = [rng.integers(len(shape))] if chance(rng) else np.flatnonzero(rng.random(len(shape)) < 0.5)
    return operand(rng, [size if axis in kept else 1 for axis, size in enumerate(shape)], dtype)


def map_shape(rng):
    row = row_length(rng)
    return (*shape_of(rng, rng.integers(1, 4), elements(rng) // row), row)


STORAGES = ("int8", "uint8", "int4", "uint4", "int16", "float4_e2m1fn", "uint2", "uint1")


def quantization(rng, shape, storages=STORAGES):
    """The arguments of a QType for `shape`. Scales are powers of two, which keeps sums exact."""
    storage, axis = pick(rng, storages), pick(rng, (None, 0, len(shape) - 1, len(shape) - 1))
    block = pick(rng, (None, 2, 3, 16, 32, 48, 128)) if axis is not None else None
    sizes = () if axis is None else (shape[axis],)
    if block:
        sizes = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
    scale = np.asarray(2.0 ** rng.integers(-3, 2, sizes), "float32")
    zero = np.asarray(
        rng.integers(0, 1 if "float" in storage else min(8, 2 ** PACKED.get(storage, 8)), sizes), "int32"
    )
    return (
        storage,
        scale.tolist() if axis is None else scale,
        zero.tolist() if axis is None else zero,
        axis,
        block,
    )


def quantized(rng, shape, **choices):
    """The arguments of `as_qarray`."""
    storage, *rest = quantization(rng, shape, **choices)
    if storage in PACKED:
        return (
            operand(rng, (*shape[:-1], -(-shape[-1] * PACKED[storage] // 8)), "uint8"),
            shape,
            storage,
            *rest,
        )
    codes = rng.integers(0 if storage == "uint8" else -128, 128, shape).astype(storage)
    return laid_out(rng, codes), shape, storage, *rest


def as_qarray(codes, shape, storage, scale, zero, axis, block):
    return xops.QArray(codes, xops.QType(storage, scale, zero, axis=axis, block=block), shape=shape)


def quantize(x, storage, scale, zero, axis, block):
    return xops.cast(x, xops.QType(storage, scale, zero, axis=axis, block=block)).data


def dequantize(*source, out=None):
    return xops.cast(as_qarray(*source), "float32", out=out)


def requantize(*source, scale):
    return xops.cast(as_qarray(*source), xops.QType("int8", scale, 3)).data


def affine(x, a, b):
    return x * a + b


def two_results(x, a, b):
    return array_namespace(x).where(x > a, x, b), a * b


def sliced(x, a, b):
    return (x * a + b)[..., ::-2]


def tone_curve(x):
    return xops.cast(xops.cast(x, "float32") * 0.75 + 3, x.dtype, rounding="half_even")


def maps(rng):
    shape, kind = map_shape(rng), rng.integers(8)
    if kind < 2:
        return Case(xops.cast, operand(rng, shape, any_dtype(rng)), any_dtype(rng))
    if kind == 2:
        return Case(quantize, operand(rng, shape, "float32"), *quantization(rng, shape), takes_out=False)
    if kind == 3:
        if chance(rng):
            return Case(dequantize, *quantized(rng, shape))
        return Case(requantize, *quantized(rng, shape), scale=0.3, takes_out=False)
    if kind == 4:
        return Case(xops.broadcast, tone_curve, operand(rng, shape, pick(rng, ("uint8", "int8"))))
    x, dtype = operand(rng, shape, pick(rng, COMMON)), pick(rng, COMMON)
    others = [(operand if chance(rng, 0.2) else broadcasting)(rng, shape, dtype) for _ in range(2)]
    return Case(xops.broadcast, pick(rng, (affine, affine, two_results, sliced)), x, *others)


def indices_into(rng, size, shape, mode):
    dtype = pick(rng, INDEX_DTYPES)
    reach = min(size if mode == "raise" else size + size // 4 + 2, np.iinfo(dtype).max)
    indices = rng.integers(0 if dtype[0] == "u" else -reach, reach, shape).astype(dtype)
    indices.flat[:1], indices.flat[-1:] = 0, min(size, reach) - 1  # the rows that touch the guards
    if mode != "raise":
        indices[rng.random(shape) < 0.01] = pick(rng, (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return laid_out(rng, indices)


def any_mode(rng):
    return pick(rng, ("raise", "raise", "clip", "wrap", "fill"))


def scaled_gather(x, indices, axis, mode):
    return xops.cast(xops.gather(x, indices, axis=axis, mode=mode), "float32") * 2 + 1


def dequantized_gather(*source, indices, along, mode, out=None):
    def fused(table, indices):
        return xops.cast(xops.gather(table, indices, axis=along, mode=mode), "float32")

    return xops.broadcast(fused, as_qarray(*source), indices, out=out)


def gathers(rng):
    mode, kind = any_mode(rng), rng.integers(8)
    dtype = pick(rng, ("complex64", "complex128")) if kind < 5 and chance(rng, 0.08) else any_dtype(rng)
    outer = shape_of(rng, rng.integers(0, 3), spread(rng, 1, 30))
    inner = (row_length(rng),) if chance(rng, 0.6) else ()
    size, around = spread(rng, 1, 400 if inner else 5000), math.prod(outer + inner)
    if chance(rng, 0.15):  # the channels of an image
        outer, inner, size = shape_of(rng, 2, elements(rng) // 4), (), pick(rng, (2, 3, 3, 4))
        around = math.prod(outer)
    shape, axis = (*outer, min(size, 300_000 // around + 1), *inner), len(outer)
    x, wanted = operand(rng, shape, dtype), shape_of(rng, rng.integers(1, 3), elements(rng) // around + 2)
    if kind < 3:
        batch = int(rng.integers(axis + 1)) if kind == 2 else 0
        indices = indices_into(rng, shape[axis], outer[:batch] + wanted, mode)
        return Case(xops.gather, x, indices, axis=axis, batch_dims=batch, mode=mode, fill_value=1)
    if kind == 3:
        indices = indices_into(rng, shape[axis], (*outer, math.prod(wanted), *inner), mode)
        return Case(xops.gather_elements, x, indices, axis=axis, mode=mode)
    if kind == 4:
        indices = indices_into(rng, min(shape[: axis + 1]), (*wanted, axis + 1), mode)
        return Case(xops.gather_nd, x, indices, mode=mode)
    if kind == 5:
        pooled = (*outer, math.prod(wanted), *inner)
        positions = laid_out(rng, rng.integers(0, shape[axis], pooled))
        return Case(xops.unpool, operand(rng, pooled, dtype), positions, shape, axes=axis, takes_out=False)
    indices = indices_into(rng, shape[axis], wanted, mode)
    if kind == 6:
        return Case(xops.broadcast, scaled_gather, x, indices, axis, mode)
    return Case(dequantized_gather, *quantized(rng, shape), indices=indices, along=axis, mode=mode)


def window_along(rng, length, like):
    """Size, stride, dilation and padding, such that every window holds an element."""
    if like and like[0] <= length + 8 and chance(rng, 0.6):
        size, stride, dilation = like[:3]
    else:
        size = pick(rng, (2, 2, 3, 3, spread(rng, 1, 9), spread(rng, 8, 70), spread(rng, 1, length), length))
        stride = pick(rng, (1, 1, 2, 2, size, size, spread(rng, 1, size + 3)))
        dilation = pick(rng, (1, 1, 1, 1, 1, 2, 3))
    dilation = min(dilation, length)
    span = (size - 1) * dilation + 1
    padding = pick(rng, ((0, 0), (0, 0), (span // 2, span // 2), tuple(rng.integers(0, span, 2).tolist())))
    if span > length + sum(padding):
        return min(size, length), stride, 1, (0, 0)
    return size, stride, dilation, padding


def fused_pool(x, a, b, op, window, geometry, costly):
    x = xops.cast(x, "float32") * a
    xp = array_namespace(x)
    x = xp.abs(xp.clip(x, -64, 64) - a) + xp.floor(a) if costly else x
    return xops.cast(xops.pool(x, op, window, **geometry) + b, "int16")


def quantized_pool(*source, op, window, **geometry):
    return xops.cast(xops.pool(as_qarray(*source), op, window, **geometry), "float32")


def pools(rng):
    count = pick(rng, (1, 2, 2, 2, 3))
    batch = shape_of(rng, rng.integers(0, 2), spread(rng, 1, 12))
    channels = pick(rng, ((), (), (pick(rng, SHORT_ROWS),), (min(row_length(rng), 300),)))
    lengths = shape_of(rng, count, max(2 * elements(rng) // math.prod(batch + channels), 4**count))
    shape, axes = batch + lengths + channels, tuple(range(len(batch), len(batch) + count))
    dtype, kind = any_dtype(rng), rng.integers(10)
    x, op = operand(rng, shape, dtype), pick(rng, ("max", "max", "min", "sum", "sum", "mean", "mean", "lp"))
    options = {"skipna": chance(rng, 0.15), "rounds": op in ("mean", "lp")}
    if kind == 0:
        sizes = [pick(rng, (1, spread(rng, 1, 9), spread(rng, 1, length + 3))) for length in lengths]
        return Case(xops.adaptive_pool, x, op, sizes, axes=axes, **options)
    windows = []
    for length in lengths:
        windows.append(window_along(rng, length, windows and windows[-1]))
    window, stride, dilation, padding = zip(*windows)
    geometry = {"axes": axes, "stride": stride, "dilation": dilation, "padding": padding}
    geometry["ceil_mode"] = chance(rng, 0.25)
    if kind == 1:
        return Case(xops.argmax_pool, x, window, **geometry, takes_out=False)
    if kind == 2:
        source, op = quantized(rng, shape, storages=("int8", "uint8", "int4")), pick(rng, ("max", "min"))
        return Case(quantized_pool, *source, op=op, window=window, **geometry, takes_out=False)
    if kind < 5:
        per_channel = [1 if axis in axes else size for axis, size in enumerate(shape)]
        a, b = (
            broadcasting(rng, sizes, "float32") for sizes in (pick(rng, (shape, per_channel)), per_channel)
        )
        x, op = laid_out(rng, rng.integers(0, 4, shape).astype(dtype)), pick(rng, ("max", "min", "sum"))
        return Case(xops.broadcast, fused_pool, x, a, b, op, window, geometry, chance(rng))
    if op == "mean" and dtype in ("uint8", "int8") and chance(rng):
        options["dtype"] = dtype
    options |= {"count_include_pad": chance(rng, 0.3), "clamp": (0, 1) if chance(rng, 0.05) else None}
    return Case(xops.pool, x, op, window, **geometry, **options)


def stencils(rng):
    count = pick(rng, (1, 2, 2, 2, 2, 3))
    batch = shape_of(rng, rng.integers(0, 2), spread(rng, 1, 6))
    channels = pick(rng, ((), (), (3,), (pick(rng, SHORT_ROWS),), (min(row_length(rng), 300),)))
    lengths = shape_of(rng, count, max(2 * elements(rng) // math.prod(batch + channels), 4**count))
    shape, window = batch + lengths + channels, [spread(rng, 2, (60, 24, 5)[count - 1]) for _ in lengths]
    x = laid_out(rng, rng.integers(0, 9, shape).astype(any_dtype(rng)))
    options = {
        "axes": tuple(range(len(batch), len(batch) + count)),
        "stride": pick(rng, (1, 1, 1, 2, [spread(rng, 1, 4) for _ in lengths])),
        "dilation": pick(rng, (1, 1, 1, 1, 2)),
        "padding": "same",
        "pad_mode": pick(rng, ("constant", "edge", "reflect", "symmetric", "wrap")),
        "nodata": pick(rng, (None, None, None, 1)),
    }
    if chance(rng, 0.15):
        options["where"] = laid_out(rng, rng.random(lengths + (1,) * len(channels)) < 0.8)
    op, kind = pick(rng, ("max", "max", "min", "sum", "mean", "std")), rng.integers(6)
    if kind == 0:
        options["window"] = window
    elif kind < 3:
        radii = sum(line**2 for line in np.ix_(*[np.linspace(-1, 1, size + 2)[1:-1] for size in window]))
        marks = (radii if kind == 1 else rng.random(window)) < 0.7
        marks.flat[marks.size // 2] = True
        options["footprint"] = marks.tolist()
    else:
        op, unit = pick(rng, ("sum", "sum", "mean")), pick(rng, (1, 0.5))
        lines = tuple((rng.integers(1, 4, size) * unit).tolist() for size in window)
        options["weights"] = (rng.integers(1, 4, window) * unit).tolist() if kind == 3 else lines
    return Case(xops.pool, x, op, **options, rounds=op in ("mean", "std"))


def quantized_bags(*source, indices, op, **options):
    return xops.gather_reduce(as_qarray(*source), indices, op, **options)


def bags(rng):
    row = pick(
        rng, ((row_length(rng),), (row_length(rng),), (spread(rng, 100, 6000),), (3, row_length(rng)), ())
    )
    shape, entries = (
        (spread(rng, 1, 200_000 // math.prod(row)), *row),
        2 * elements(rng) // math.prod(row) + 2,
    )
    mode, op = any_mode(rng), pick(rng, ("sum", "sum", "mean", "max", "min"))
    options = {"mode": mode, "fill_value": 1, "rounds": op == "mean"}
    if chance(rng):
        indices = indices_into(rng, shape[0], (entries,), mode)
        options["offsets"] = laid_out(rng, np.sort(rng.integers(0, entries + 1, spread(rng, 1, entries))))
    else:
        indices = indices_into(rng, shape[0], shape_of(rng, rng.integers(1, 4), entries), mode)
    if op == "sum" and chance(rng):
        options["weights"] = laid_out(rng, rng.integers(-2, 3, indices.shape).astype("float32"))
        options["rounds"] = True
    if chance(rng, 0.25):
        options["padding_index"] = int(indices.flat[-1])
    if chance(rng, 0.4):
        return Case(quantized_bags, *quantized(rng, shape), indices=indices, op=op, **options)
    return Case(xops.gather_reduce, operand(rng, shape, any_dtype(rng)), indices, op, **options)


def peek_labels(values, labels, wanted, index):
    cells = f"c[{values.shape[1]}]"
    t = xops.Tensor.from_blocks(f"tensor<float>(a{{}},{cells})", {"a": labels}, values)
    return xops.peek(t, {"a": wanted} if index is None else {"a": wanted, "c": index}, default=7)


def peeks(rng):
    row, reach = min(row_length(rng), 70), pick(rng, (10, 3000, 2**31, 2**62))
    labels = rng.permutation(np.unique(rng.integers(-reach, reach, spread(rng, 1, 3000))))
    wanted = rng.choice(labels, elements(rng) // row + 1)
    wanted += rng.random(wanted.shape) < 0.2
    index = laid_out(rng, rng.integers(-2, row + 2, wanted.shape)) if chance(rng) else None
    if chance(rng, 0.3):
        labels, wanted = (np.char.add("k", numbers.astype("U")) for numbers in (labels, wanted))
    values = operand(rng, (len(labels), row), "float32")
    return Case(peek_labels, values, labels, laid_out(rng, wanted), index, takes_out=False)


def over_rows(x, a, axes, kind):
    """Every value is a small multiple of 1/16, so that sums are exact in any order."""

    def whole(x, op):
        return xops.adaptive_pool(x, op, 1, axes=axes)

    x = xops.cast(x, "float32")
    xp, highest = array_namespace(x), whole(x, "max")
    steps = xp.clip(x - highest, -4, 0)
    if kind == "siblings":
        return whole(x * a, "sum"), whole(x, "min")
    if kind == "one for each row":
        return whole(steps * a, "sum") + highest
    weights = xp.round(xp.exp2(steps) * 16) if kind == "costly" else steps
    centred = weights * a - whole(weights, "sum")
    return (centred, highest, xops.adaptive_pool(centred, "min", 1, axes=0)) if kind == "kept" else centred


def rows(rng):
    if chance(rng, 0.2):  # so long that it is folded in blocks
        shape = (*shape_of(rng, rng.integers(0, 2), 2), spread(rng, 300, 300_000))
        shape += (300_000 // shape[-1] + 1,) * (shape[-1] < 270_000)
        x, op = operand(rng, shape, pick(rng, ("uint8", "int16"))), pick(rng, ("max", "sum"))
        axes = pick(rng, (tuple(range(len(shape))), int(np.argmax(shape))))
        return Case(xops.adaptive_pool, x, op, 1, axes=axes)
    shape = map_shape(rng)
    axes = pick(rng, ((-1,), (-1,), (-1,), (-2,), (-2, -1), (0, -1)))
    x = laid_out(rng, rng.integers(0, 9, shape).astype(pick(rng, COMMON)))
    a = laid_out(rng, rng.integers(-2, 3, pick(rng, (shape, shape[-1:]))).astype("float32"))
    kind = pick(rng, ("plain", "costly", "costly", "kept", "siblings", "one for each row"))
    return Case(xops.broadcast, over_rows, x, a, axes, kind, takes_out=kind not in ("kept", "siblings"))


def through_format(x, name):
    return xops.cast(xops.cast(x, name), "float32")


def block_sums(*source):
    return xops.adaptive_pool(as_qarray(*source), "sum", 1, axes=-1)


def by_extremes(x, a):
    xp = array_namespace(x)
    low, high = xp.min(x, axis=-1, keepdims=True), xp.max(x * a, axis=-1, keepdims=True)
    return xp.where(low < high, x - low, a), xp.argmax(x - low, axis=-1), high


def blocks(rng):
    kind, outer = rng.integers(4), shape_of(rng, rng.integers(1, 3), spread(rng, 8, 3000))
    if kind == 0:
        return Case(block_sums, *quantized(rng, map_shape(rng), storages=("int4", "uint2")), takes_out=False)
    if kind == 1:
        shape, dtype = (
            (*outer, pick(rng, (8, 16, 32, 64))),
            pick(rng, ("uint8", "int32", "float32", "float64")),
        )
        x, a = (laid_out(rng, rng.integers(1, 99, size).astype(dtype)) for size in (shape, (*outer, 1)))
        return Case(xops.broadcast, by_extremes, x, a, takes_out=False)
    x = operand(rng, (*outer, pick(rng, (64, 64, 128, 192, 70, 101))), pick(rng, ("float32", "float16")))
    return Case(through_format, x, pick(rng, list(named.RULES)), takes_out=False)


def samples(rng):
    """Blends give the same bits on both routes, and so do means of small integers."""
    channels, batch = pick(rng, ((), (), (2,), (3,), (3,), (4,), (9,))), pick(rng, ((), (), (3,)))
    lengths, size = ((spread(rng, 1, 200), spread(rng, 1, 900)) for _ in range(2))
    method, axis = pick(rng, ("linear", "linear", "linear", "nearest", "area")), len(batch)
    is_mean = method == "area" or (method == "linear" and chance(rng, 0.2))
    dtype = pick(rng, ("uint8", "int16") if is_mean else (*COMMON, "bool"))
    x = operand(rng, (*batch, *lengths, *channels), dtype)
    if is_mean and chance(rng, 0.3):  # so that the first kernel, which a preview sees, is the last axis'
        size = lengths[0], size[1]
    if is_mean or chance(rng, 0.4):
        return Case(xops.resize, x, size, axes=(axis, axis + 1), method=method, antialias=is_mean)
    smooth = np.indices(size).transpose(1, 2, 0) @ rng.normal(0, 0.4, (2, 2)) + rng.uniform(0, lengths)
    points = pick(rng, (smooth, coordinates(rng, smooth.shape, lengths))).astype("float32")
    return Case(
        xops.sample, x, laid_out(rng, points), axis=axis, method=method, pad_mode=pick(rng, PAD_MODES)
    )


FAMILIES = {
    family.__name__: family for family in (maps, gathers, samples, pools, stencils, bags, peeks, rows, blocks)
}
