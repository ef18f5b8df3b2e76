"""Validity, borders, footprints and weights against the oracle, for every op."""

import functools
import math

import numpy as np
import pytest

from tests import draw
from tests.calls import Call, check_all, rounding_error
from tests.pool.test_random import draw_any_geometry, draw_input, is_possible

OPS = ("max", "min", "sum", "prod", "mean", "lp", "var", "std", "count")
DTYPES = ("float32", "float32", "float64", "float16", "uint8", "uint8", "int16", "uint16", "int32", "bool")
PAD_MODES = (None, "constant", "edge", "reflect", "symmetric", "wrap")


class Filter(Call):
    """Its weights may cancel, so an error is relative to the data."""

    def compare(self, backend, result):
        if "weights" not in self.options or self.expected.dtype.kind in "iu":
            return super().compare(backend, result)
        sizes = np.abs(self.arrays[0].astype("float64"))
        rtol = rounding_error(sizes, self.expected.dtype)["rtol"]
        return backend.check(result, self.expected, rtol=rtol, atol=rtol * sizes[np.isfinite(sizes)].sum())


def draw_validity(rng, x):
    options = {"skipna": draw.chance(rng, 0.3)}
    if draw.chance(rng, 0.4):
        options["nodata"] = draw.pick(rng, (0, 1, 1, math.nan))
    if draw.chance(rng, 0.4):
        shape = [draw.pick(rng, (size, size, 1)) for size in x.shape[draw.pick(rng, (0, 0, 1)) :]]
        options["where"] = np.asarray(rng.random(shape) < 0.6)
    if draw.chance(rng, 0.3):
        options["min_count"] = draw.pick(rng, (0, 1, 2, 4))
    if draw.chance(rng, 0.3):
        options["fill_value"] = draw.pick(rng, (0, 1))
    return options


def draw_weights(rng, op, window):
    """Few bits, so that an integer result is never near a tie without being on it."""
    least, unit = 1 if op == "mean" else -3, draw.pick(rng, (1, 0.25))
    lines = tuple((rng.integers(least, 5, size) * unit).tolist() for size in window)
    outer, any_ = (
        functools.reduce(np.multiply.outer, map(np.array, lines)),
        rng.integers(least, 5, window) * unit,
    )
    return draw.pick(rng, (lines, outer.tolist(), any_.tolist()))


@functools.cache
def random_filter(seed, op, taps, dtypes=DTYPES):
    rng = draw.generator(seed, op, taps, dtypes)
    x, axes = draw_input(rng, dtypes)
    while True:
        settings = {**draw_any_geometry(rng, axes), "pad_mode": draw.pick(rng, PAD_MODES)}
        if taps != "window" and draw.chance(rng, 0.6):
            settings["stride"] = 1
        if is_possible(x.shape, settings):
            break
    options = draw_validity(rng, x) if draw.chance(rng, 0.6) else {}
    if settings["pad_mode"] == "constant":
        options["pad_value"] = draw.pick(rng, (0, 1))
    if taps == "footprint":
        marks = rng.random(settings.pop("window")) < draw.pick(rng, (0.4, 0.9))
        marks.flat[rng.integers(marks.size)] = True
        options["footprint"] = marks.tolist()
    if taps == "weights":
        options["weights"] = draw_weights(rng, op, settings.pop("window"))
    if op == "mean":
        options["count_include_pad"] = draw.chance(rng, 0.3)
    if op in ("var", "std"):
        options["ddof"] = draw.pick(rng, (0, 1, 2.5))
    if op in ("sum", "mean") and x.dtype.kind in "iu" and draw.chance(rng, 0.3):
        options["dtype"] = x.dtype.name
    if draw.chance(rng, 0.2):
        options["clamp"] = (2, 5)
    return Filter("pool", x, op, **settings, **options)


@pytest.mark.parametrize("taps", ["window", "footprint"])
def test_every_op(backend, seeds, taps):
    check_all(
        backend,
        [random_filter(seed, draw.pick(draw.generator(seed, taps), OPS), taps) for seed in seeds[::4]],
    )


def test_weights(backend, seeds):
    check_all(backend, [random_filter(seed, ("sum", "mean")[seed % 2], "weights") for seed in seeds[::5]])


@pytest.mark.parametrize(("line", "dtype"), [((1, 4, 6, 4, 1), "uint8"), ((1, 2, 1), "int16")])
def test_a_binomial_blur_of_extremes(backend, line, dtype):
    """The sums of bytes fill 16 bits, and some of the means are ties."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = draw.generator(0, "extremes").choice(np.array([low, 127, high, high], dtype), (9, 23, 3))
    x[:5, :9] = high
    borders = {"pad_mode": "reflect"}, {"pad_mode": "constant", "pad_value": 255}, {}
    options = {"weights": (line, line), "axes": (0, 1), "stride": 1, "padding": "same", "dtype": dtype}
    check_all(backend, [Call("pool", x, "mean", **options, **border) for border in borders])


@pytest.mark.parametrize(("window", "stride"), [((9, 3), 1), ((8, 2), (3, 2)), ((8, 2), 11), ((2, 9, 2), 1)])
def test_tall_sums_of_integers(backend, window, stride):
    """The kernel takes the difference of two running totals, which wrap in so many rows."""
    x = draw.generator(0, "tall").integers(200, 256, (3, 90, 5)[-len(window) :], "uint8")
    check_all(backend, [Call("pool", x, "sum", window, stride=stride, padding="same", pad_mode="reflect")])


@functools.cache
def random_adaptive_pool(seed):
    rng = draw.generator(seed, "adaptive validity")
    (x, axes), op = draw_input(rng, DTYPES), draw.pick(rng, OPS)
    return Call("adaptive_pool", x, op, draw.sizes(rng, len(axes), 4), axes=axes, **draw_validity(rng, x))


def test_adaptive_pool(backend, seeds):
    check_all(backend, [random_adaptive_pool(seed) for seed in seeds[::8]])
