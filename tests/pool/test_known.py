"""Pools whose answers are known, many of them where another library gives a different one."""

import numpy as np
import pytest

import xops
from tests import webnn
from tests.calls import described
from tests.draw import LENGTHS

NAN, INF = np.nan, np.inf


def f32(*values):
    return np.array(values, "float32")


def i8(*values):
    return np.array(values, "int8")


def signals(*arrays):
    """1-D arrays repeated over 1, 17 and 67 channels, channels first and last. Yields the pooled axis too."""
    for channels in LENGTHS:
        yield 1, *(np.tile(array, (channels, 1)) for array in arrays)
        yield 0, *(np.tile(array[:, None], (1, channels)) for array in arrays)


ONE_TO_FIVE, THREES = f32(1, 2, 3, 4, 5), f32(3, 6, 9, 12)
CEIL = {"stride": 2, "padding": 1, "ceil_mode": True}
BIGGEST = 2**63 - 1

SIGNALS = {
    "ceil_drops_a_window_of_padding": (ONE_TO_FIVE, "max", 2, CEIL, f32(1, 3, 5)),
    "ceil_mean": (THREES, "mean", 3, CEIL, f32(4.5, 9, 12)),
    "overhang_is_not_counted": (THREES, "mean", 3, {**CEIL, "count_include_pad": True}, f32(3, 9, 6)),
    "dilated": (ONE_TO_FIVE, "max", 3, {"stride": 1, "padding": 2, "dilation": 2}, f32(3, 4, 5, 4, 5)),
    "overhang_never_wins": (i8(-5, -3, -7), "max", 2, {"ceil_mode": True}, i8(-3, -7)),
    "padding_never_wins": (f32(-INF, -INF), "max", 2, {"padding": 1}, f32(-INF, -INF)),
    "same": (THREES, "sum", 2, {"stride": 1, "padding": "same"}, f32(9, 15, 21, 12)),
    "same_lower": (THREES, "sum", 2, {"stride": 1, "padding": "same_lower"}, f32(3, 9, 15, 21)),
    "float16_mean": (np.full(4, 60000, "float16"), "mean", 4, {}, np.full(1, 60000, "float16")),
    "bfloat16_mean": (np.ones(512, "bfloat16"), "mean", 512, {}, np.ones(1, "bfloat16")),
    "integer_mean_ties": (i8(1, 2, 2, 3, -1, -2), "mean", 2, {"dtype": "int8"}, i8(2, 2, -2)),
    "integer_sum_saturates": (i8(100, 100, -100, -100), "sum", 2, {"dtype": "int8"}, i8(127, -128)),
    "int64_sum_wraps": (np.array([BIGGEST, 1]), "sum", 2, {}, np.array([-BIGGEST - 1])),
    "int64_sum_saturates": (np.array([BIGGEST, 1]), "sum", 2, {"dtype": "int64"}, np.array([BIGGEST])),
    "int64_mean_is_exact": (
        np.array([BIGGEST, BIGGEST - 2]),
        "mean",
        2,
        {"dtype": "int64"},
        np.array([BIGGEST - 1]),
    ),
    "nan_propagates": (f32(NAN, 1, 1, NAN, 1, 2), "min", 2, {}, f32(NAN, NAN, 1)),
    "skipna_max": (f32(NAN, -1, NAN, NAN), "max", 2, {"skipna": True}, f32(-1, NAN)),
    "skipna_mean": (f32(NAN, 3, NAN, NAN), "mean", 2, {"skipna": True}, f32(3, NAN)),
    "skipna_sum": (f32(NAN, 3, NAN, NAN), "sum", 2, {"skipna": True}, f32(3, 0)),
    "clamp_keeps_nan": (f32(NAN, 0, 9, 0, -9, -8), "max", 2, {"clamp": (-1, 1)}, f32(NAN, 1, -1)),
    "one_norm": (i8(-128, -128, 3, -4), "lp", 2, {"p": 1}, f32(256, 7)),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_signals(backend, name):
    signal, op, window, options, pooled = SIGNALS[name]
    backend.check(xops.pool(backend.asarray(signal), op, window, **options), pooled)
    for axis, x, expected in signals(signal, pooled):
        with described(f"{x.shape=} {axis=}"):
            backend.check(xops.pool(backend.asarray(x), op, window, axes=(axis,), **options), expected)


@pytest.mark.parametrize(
    ("signal", "maximum", "position"),
    [(f32(1, NAN, 3, NAN), NAN, 1), (f32(1, 3, 3, 2), 3, 1), (f32(-INF, -INF, -INF, -INF), -INF, 0)],
    ids=["first_nan", "first_maximum", "all_lowest"],
)
def test_argmax(backend, signal, maximum, position):
    for axis, x, maxima, positions in signals(signal, f32(maximum), np.array([position])):
        values, indices = xops.argmax_pool(backend.asarray(x), 4, axes=(axis,))
        backend.check(values, maxima)
        backend.check(indices, positions)


def test_argmax_never_points_at_padding(backend):
    values, indices = xops.argmax_pool(backend.asarray(np.zeros((2, 2), "uint8")), (2, 2), padding=1)
    backend.check(values, np.zeros((2, 2), "uint8"))
    backend.check(indices, [[0, 1], [2, 3]])


def test_argmax_ties_go_to_the_first_in_row_major_order(backend):
    x = np.array([[0, 5], [5, 0]], "float32")
    for layout in (x, np.asfortranarray(x)):
        backend.check(xops.argmax_pool(backend.asarray(layout), (2, 2))[1], [[1]])


def test_unpool_assigns_a_repeated_position(backend):
    values, indices = xops.argmax_pool(backend.asarray(f32(1, 9, 2, 3)), 2, stride=1)
    backend.check(xops.unpool(values, indices, (4,), axes=(0,)), f32(0, 9, 0, 3))


@pytest.mark.parametrize("channels", [3, *LENGTHS])
def test_a_channels_last_uint8_image(backend, channels):
    image = (
        (np.arange(256 * channels) % 251).astype("uint8").reshape(1, 16, 16, channels).transpose(0, 3, 1, 2)
    )
    expected = image.reshape(1, channels, 8, 2, 8, 2).max(axis=(3, 5))
    backend.check(xops.pool(backend.asarray(image), "max", (2, 2)), expected)


@pytest.mark.parametrize("window", [3, 64])
@pytest.mark.parametrize("outlier", [NAN, INF, 1e30])
def test_an_outlier_affects_only_the_windows_that_hold_it(backend, window, outlier):
    signal, sums = np.ones(300, "float32"), np.full(301 - window, window, "float32")
    signal[100] = sums[101 - window : 101] = outlier
    for axis, x, expected in signals(signal, sums):
        backend.check(xops.pool(backend.asarray(x), "sum", window, axes=(axis,), stride=1), expected)


@webnn.cases("baseline-maxPool2d", "baseline-averagePool2d", "baseline-l2Pool2d")
def test_webnn(backend, case):
    op = {"maxPool2d": "max", "averagePool2d": "mean", "l2Pool2d": "lp"}[case["op"]]
    x, options = webnn.array(case["inputs"]["input"]), case["options"]
    axes = (1, 2) if options.get("layout") == "nhwc" else (2, 3)
    plane = np.take(x.shape, axes)
    window, stride = options.get("windowDimensions", plane.tolist()), options.get("strides", [1, 1])
    padding, dilation = np.reshape(options.get("padding", [0] * 4), (2, 2)), options.get("dilations", [1, 1])
    floor_sizes = (plane + padding.sum(axis=1) - np.subtract(window, 1) * dilation - 1) // stride + 1
    ceil_mode = options.get("roundingType") == "ceil" or bool(
        any(options.get("outputSizes", 0) > floor_sizes)
    )
    geometry = {"stride": stride, "padding": padding.tolist(), "dilation": dilation, "ceil_mode": ceil_mode}
    result = xops.pool(backend.asarray(x), op, window, axes=axes, **geometry)
    backend.check(result, webnn.array(case["expected"]), rtol=1e-12)


@pytest.mark.parametrize("clamp", [None, (0, None)])
def test_a_selected_infinity_stays_one(backend, clamp):
    x = np.array([np.inf, 1, 2, 3]).astype("float8_e5m2")
    backend.check(xops.pool(backend.asarray(x), "max", 2, clamp=clamp), x[[0, 3]])


@pytest.mark.parametrize("unit", [2.0**100, 2.0**-100])
def test_a_norm_whose_squares_leave_float32(backend, unit):
    backend.require("float64")
    x = np.array([3, 4], "float32") * np.float32(unit)
    backend.check(xops.pool(backend.asarray(x), "lp", 2), np.array([5 * unit], "float32"))


@pytest.mark.parametrize(
    ("dtype", "count"), [("uint8", 2), ("uint8", 4), ("int8", 16), ("uint8", 64), ("int16", 8)]
)
def test_an_integer_mean_of_a_power_of_two_rounds_half_to_even(backend, dtype, count):
    """Every total near either end of the range, and near zero."""
    info, steps = np.iinfo(dtype), np.arange(3 * count + 1)
    totals = np.concatenate(
        [info.min * count + steps, info.max * count - steps, steps + max(info.min, -count)]
    )
    x = ((totals[:, None] + np.arange(count)) // count).astype(dtype)
    mean = xops.pool(backend.asarray(x), "mean", count, axes=1, dtype=dtype)
    backend.check(mean, np.rint(totals[:, None] / count).astype(dtype))
