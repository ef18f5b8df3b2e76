"""A record for each public function but `fuse`, which stands for `broadcast` too."""

import math

from benchmarks.cliffs.draw import FLOATS, NUMBERS, Array, Call, Draw, record, resized

WIDE_FLOATS = ("float32", "float32", "float64")
QUANTIZED = ("int8", "int8", "uint8", "int4", "uint4", "float8_e4m3fn")
NAMED = ("mxfp4", "mxfp8", "nvfp4", "nf4", "q8_0", "q4_0")
LONGEST_RESIZED = 4096  # beyond it, torch's float32 positions give other values


def along(d: Draw, x: Array) -> tuple[int, int]:
    """An axis, and a number of indices for it."""
    axis = d.axis(x)
    return axis, d.between(x.shape[axis] // 8 + 1, 2 * x.shape[axis])


@record
def gather(d: Draw) -> Call:
    axis, count = along(d, x := d.array())
    arrays = {"x": x, "i": d.indices((count,), x.shape[axis])}
    options = f"axis={axis}, mode={d.among('raise', 'raise', 'clip', 'wrap', 'fill')!r}"
    return Call(arrays, f"xops.gather(x, i, {options})", f"x.take(i, {axis})", f"x.index_select({axis}, i)")


@record
def gather_elements(d: Draw) -> Call:
    axis, count = along(d, x := d.array())
    arrays = {"x": x, "i": d.indices(resized(x.shape, axis, count), x.shape[axis])}
    ours = f"xops.gather_elements(x, i, axis={axis})"
    return Call(arrays, ours, f"xp.take_along_axis(x, i, {axis})", f"x.gather({axis}, i)")


def points(d: Draw, x: Array) -> Array:
    """Coordinates along the first two axes."""
    return d.indices((d.between(1, math.prod(x.shape[:2])), 2), min(x.shape[:2]))


@record
def gather_nd(d: Draw) -> Call:
    x, plain = d.array(shape=d.shape((2, 3, 4))), "x[i[:, 0], i[:, 1]]"
    return Call({"x": x, "i": points(d, x)}, "xops.gather_nd(x, i)", plain, plain)


@record
def gather_reduce(d: Draw) -> Call:
    x, op, bag = d.array(FLOATS, d.shape((2,))), d.among("sum", "mean", "max"), d.between(1, 100)
    arrays = {"x": x, "i": d.indices((x.shape[0] // bag + 1, bag), x.shape[0])}
    ours = f"xops.gather_reduce(x, i, {op!r})"
    return Call(arrays, ours, f"x[i].{op}(1)", f"F.embedding_bag(i, x, mode={op!r})")


@record
def scatter(d: Draw) -> Call:
    axis, count = along(d, x := d.array((*WIDE_FLOATS, "int32", "int64")))
    updates = d.array([x.dtype], resized(x.shape, axis, count))
    arrays = {"x": x, "i": d.indices((count,), x.shape[axis]), "u": updates}
    return Call(arrays, f"xops.scatter(x, i, u, 'sum', axis={axis})", None, f"x.index_add({axis}, i, u)")


@record
def scatter_elements(d: Draw) -> Call:
    axis, count = along(d, x := d.array((*WIDE_FLOATS, "int32", "int64")))
    shape, (op, theirs) = resized(x.shape, axis, count), d.among(("sum", "sum"), ("max", "amax"))
    arrays = {"x": x, "i": d.indices(shape, x.shape[axis]), "u": d.array([x.dtype], shape)}
    ours = f"xops.scatter_elements(x, i, u, {op!r}, axis={axis})"
    return Call(arrays, ours, None, f"x.scatter_reduce({axis}, i, u, {theirs!r})", has_gradient=op == "sum")


@record
def scatter_nd(d: Draw) -> Call:
    i = points(d, x := d.array(WIDE_FLOATS, d.shape((2, 3, 4))))
    arrays = {"x": x, "i": i, "u": Array((i.shape[0], *x.shape[2:]), x.dtype)}
    return Call(arrays, "xops.scatter_nd(x, i, u, 'sum')", None, "x.index_put((*i.T,), u, accumulate=True)")


def images(d: Draw, dtypes: tuple[str, ...] = NUMBERS) -> Array:
    batch, channels = d.among(1, 1, 2, 8), d.among(1, 3, 3, 4, 16, 35, 64, 256)
    d.elements = max(d.elements // (batch * channels), 1)
    return d.array(dtypes, (batch, channels, *d.shape((2,), least=7)))


def windows(d: Draw) -> tuple[tuple[int, int], int, int]:
    """A window, its stride and its padding."""
    window = d.among((2, 2), (2, 2), (3, 3), (3, 3), (5, 5), (7, 7), (1, 4), (3, 1))
    return window, d.among(1, 2, max(window)), d.among(0, min(window) // 2)


@record
def pool(d: Draw) -> Call:
    (window, stride, padding), (op, name) = windows(d), d.among(("max", "max"), ("mean", "avg"))
    x = images(d, NUMBERS if op == "max" else FLOATS)
    options = f"{window}, stride={stride}, padding={padding}"
    counting = ", count_include_pad=False" * (op == "mean")
    return Call(
        {"x": x}, f"xops.pool(x, {op!r}, {options})", None, f"F.{name}_pool2d(x, {options}{counting})"
    )


@record
def pool_along_axis(d: Draw) -> Call:
    op = d.among("sum", "mean", "max", "min", "var", "median")
    axis = d.axis(x := d.array(NUMBERS if op in ("max", "min", "sum") else WIDE_FLOATS))
    window = d.between(1, x.shape[axis])
    stride = d.among(window, window, window // 2 + 1, 1 if window < 16 else window)
    view = f"xp.lib.stride_tricks.sliding_window_view(x, {window}, {axis})[{':, ' * axis}::{stride}]"
    ours = f"xops.pool(x, {op!r}, {window}, axes={axis}, stride={stride})"
    return Call({"x": x}, ours, f"xp.{op}({view}, axis=-1)")


@record
def adaptive_pool(d: Draw) -> Call:
    x, (op, name) = images(d, FLOATS), d.among(("max", "max"), ("mean", "avg"))
    size = d.among((1, 1), (7, 7), (d.between(1, x.shape[2]), d.between(1, x.shape[3])))
    return Call(
        {"x": x}, f"xops.adaptive_pool(x, {op!r}, {size})", None, f"F.adaptive_{name}_pool2d(x, {size})"
    )


@record
def argmax_pool(d: Draw) -> Call:
    options = "{}, stride={}, padding={}".format(*windows(d))
    theirs = f"F.max_pool2d(x, {options}, return_indices=True)"
    return Call({"x": images(d, FLOATS)}, f"xops.argmax_pool(x, {options})", None, theirs, has_gradient=False)


@record
def unpool(d: Draw) -> Call:
    setup = "values, places = xops.argmax_pool(x, (2, 2))"
    theirs = "F.max_unpool2d(values, places, 2, output_size=x.shape[2:])"
    ours = "xops.unpool(values, places, x.shape, axes=(2, 3))"
    return Call({"x": images(d, WIDE_FLOATS)}, ours, None, theirs, setup, has_gradient=False)


@record
def resize(d: Draw) -> Call:
    x = images(d, WIDE_FLOATS)
    x = x._replace(shape=tuple(min(side, LONGEST_RESIZED) for side in x.shape))
    size = tuple(d.between(side // 4, 2 * side) for side in x.shape[2:])
    ours, theirs = d.among(
        ("method='nearest'", "mode='nearest-exact'"),
        ("method='linear'", "mode='bilinear'"),
        ("antialias=True", "mode='bilinear', antialias=True"),
    )
    return Call({"x": x}, f"xops.resize(x, {size}, {ours})", None, f"F.interpolate(x, {size}, {theirs})")


@record
def sample(d: Draw) -> Call:
    x = images(d, WIDE_FLOATS)
    at = Array((x.shape[0], *x.shape[2:], 2), x.dtype, below=min(x.shape[2:]))
    grid = "at.flip(-1) * (2 / (at.new_tensor(x.shape[:1:-1]) - 1)) - 1"
    theirs = f"F.grid_sample(x, {grid}, align_corners=True)"
    return Call({"x": x, "at": at}, "xops.sample(x, at, axis=2, batch_dims=1)", None, theirs)


@record
def cast(d: Draw) -> Call:
    x, dtype = d.array((*NUMBERS, "bool"))._replace(below=100), d.among(*NUMBERS, "bool")
    ours = f"xops.cast(x, {dtype!r})"
    return Call({"x": x}, ours, f"x.astype({dtype!r})", f"x.to(xp.{dtype}, copy=True)", has_gradient=False)


def calibration(d: Draw, x: Array) -> str:
    axis = d.axis(x)
    scales = d.among("", f", axis={axis}", f", axis={axis}, block={d.among(16, 32, 128)}")
    storage = d.choice(QUANTIZED)
    return f"xops.calibrate(x, {storage!r}, symmetric={not storage.startswith('u')}{scales})"


@record
def calibrate(d: Draw) -> Call:
    x = d.array(FLOATS)
    return Call({"x": x}, calibration(d, x), has_gradient=False)


@record
def quantize(d: Draw) -> Call:
    x = d.array(FLOATS)
    qtype = d.among(calibration(d, x), calibration(d, x), repr(d.choice(NAMED)))
    ours = d.among("cast(x, qtype)", "cast(q, 'float32')", "gather(q, i)", "gather_reduce(q, i[None], 'sum')")
    arrays = {"x": x} | ({"i": d.indices(x.shape[:1], x.shape[0])} if "gather" in ours else {})
    return Call(arrays, f"xops.{ours}", setup=f"qtype = {qtype}; q = xops.cast(x, qtype)", has_gradient=False)


@record
def erf_and_sigmoid(d: Draw) -> Call:
    name = d.among("erf", "sigmoid")
    return Call({"x": d.array(FLOATS)}, f"xops.{name}(x)", None, f"x.{name}()")


@record
def peek(d: Draw) -> Call:
    x = d.array(WIDE_FLOATS, d.shape((2,)))
    arrays = {"x": x, "i": d.indices((d.between(1, x.shape[0]),), x.shape[0])}
    cells = f"tensor<{'float' if x.dtype == 'float32' else 'double'}>(key{{}},cell[{x.shape[1]}])"
    setup = f"t = xops.Tensor.from_blocks({cells!r}, dict(key=np.arange(len(x))), x)"
    return Call(arrays, "xops.peek(t, dict(key=i))", "x[i]", "x[i]", setup, has_gradient=False)
