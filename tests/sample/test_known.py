"""`sample` and `resize`: values worked out by hand, QArrays, errors, fusion and new sizes."""

import tracemalloc

import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.calls import refused
from xops._sample import api
from xops_backends import counters

LINE = np.float32([10, 20, 40])
IMAGE = draw.values(draw.generator(0, "image"), (12, 20, 3), "uint8")


@pytest.mark.parametrize(
    ("pad_mode", "expected"),
    [
        ("constant", [1, 5.5, 15, 20.5, 1, 1, 1]),
        ("edge", [10, 10, 15, 40, 40, 40, 1]),
        ("reflect", [30, 15, 15, 30, 10, 1, 1]),
        ("symmetric", [15, 10, 15, 40, 20, 1, 1]),
        ("wrap", [30, 25, 15, 25, 20, 1, 1]),
    ],
)
def test_the_padding_is_blended_in(backend, pad_mode, expected):
    points = backend.asarray([[-1.5], [-0.5], [0.5], [2.5], [4], [np.inf], [np.nan]], "float32")
    result = xops.sample(backend.asarray(LINE), points, pad_mode=pad_mode, pad_value=1)
    backend.check(result, np.float32(expected))


def test_nearest_rounds_a_half_up_and_nothing_less(backend):
    points = backend.asarray([[-0.5], [np.nextafter(np.float32(0.5), 0)], [0.5], [1.5], [2.5]], "float32")
    backend.check(
        xops.sample(backend.asarray(LINE), points, method="nearest"), np.float32([10, 10, 20, 40, 0])
    )


def test_an_element_without_weight_leaks_nothing(backend):
    x = np.float32([1, np.nan, np.inf, np.inf, 3e38, -3e38])
    result = xops.sample(backend.asarray(x), [[0], [2], [2.5], [4.5], [5]], pad_value=np.nan)
    backend.check(result, np.float32([1, np.inf, np.inf, 0, -3e38]))
    y = backend.asarray([4, 4, np.nan, 8, 8], "float32")
    backend.check(xops.resize(y, 3, method="area"), np.float32([4, np.nan, 8]))


@pytest.mark.parametrize("options", [{}, {"antialias": True}, {"method": "area"}], ids=str)
def test_a_constant_stays_that_constant(backend, options):
    for value in (np.float32(0.1), np.uint8(255)):
        result = xops.resize(backend.asarray(np.full((23, 41), value)), (9, 13), **options)
        backend.check(result, np.full((9, 13), value, "float32"))


def test_integers_round_half_to_even(backend):
    x = backend.asarray([0, 1, 1, 2, 254, 255], "uint8")
    backend.check(xops.sample(x, [[0.5], [2.5], [4.5]], dtype="int8"), np.int8([0, 2, 127]))
    backend.check(xops.resize(x, 3, dtype="uint8"), np.uint8([0, 2, 254]))
    y = backend.asarray([0, 1, 0, 0, 3, 0, 1, 1, 0], "uint8")  # its cells are 4.5 long
    backend.check(xops.resize(y, 2, method="area", dtype="float64"), np.array([5, 7]) / 9)


def test_nearest_along_a_long_axis_is_exact(backend):
    n, m = 3_000_001, 1999
    result = xops.resize(backend.asarray(np.arange(n, dtype="int32")), m, method="nearest")
    backend.check(result, ((2 * np.arange(m) + 1) * n // (2 * m)).astype("int32"))


@pytest.mark.no_kernel
def test_empty_arrays(backend):
    x = backend.asarray(np.zeros((0, 3), "float32"))
    backend.check(xops.sample(x, [[0.0], [0.5]], pad_value=7), np.full((2, 3), 7, "float32"))
    backend.check(xops.resize(x, 2, axes=1, method="area"), np.zeros((0, 2), "float32"))


@pytest.mark.parametrize("qtype", [xops.QType("uint4", 20.0, 2), xops.QType("int8", [2.0, 4, 8], axis=2)])
def test_a_qarray_stays_quantized_under_nearest(backend, qtype):
    q, points = xops.cast(backend.asarray(IMAGE), qtype), [[0.2, 3.5], [-4, 1], [11, 19]]
    real = backend.to_numpy(xops.cast(q, "float32"))
    for name, second, options in (
        ("sample", points, {"pad_value": 40}),
        ("resize", (6, 40), {"axes": (0, 1)}),
    ):
        nearest = getattr(xops, name)(q, second, method="nearest", **options)
        assert isinstance(nearest, xops.QArray)
        backend.check(
            xops.cast(nearest, "float32"), getattr(oracle, name)(real, second, method="nearest", **options)
        )
        backend.check(
            getattr(xops, name)(q, second, **options),
            getattr(oracle, name)(real, second, **options),
            rtol=1e-6,
        )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xops.sample(LINE, [[0, 1]]), ValueError, ["sample", "coordinates", 2]),
        (lambda: xops.sample(LINE, 0.5), ValueError, ["coordinates"]),
        (lambda: xops.sample(LINE, None), TypeError, ["coordinates", "None"]),
        (lambda: xops.sample(LINE, [[True]]), TypeError, ["coordinates", "bool"]),
        (lambda: xops.sample(LINE * 1j, [[0]]), TypeError, ["complex64"]),
        (lambda: xops.sample(LINE, [[0]], method="area"), ValueError, ["method", "area"]),
        (lambda: xops.sample(LINE, [[0]], pad_mode="zeros"), ValueError, ["pad_mode", "zeros"]),
        (lambda: xops.sample(LINE[:0], [[0]], pad_mode="edge"), ValueError, ["pad_mode", "(0,)"]),
        (lambda: xops.sample(IMAGE, [[0]], method="nearest", pad_value=-1), OverflowError, ["pad_value", -1]),
        (lambda: xops.sample(IMAGE, [[0]], batch_dims=1), ValueError, ["batch_dims", 1]),
        (lambda: xops.sample(np.zeros((1,) * 11), [0] * 11), ValueError, ["linear", 11]),
        (lambda: xops.resize(IMAGE, 4), ValueError, ["resize", "axes"]),
        (lambda: xops.resize(IMAGE, (4, 0)), ValueError, ["size", 0]),
        (lambda: xops.resize(IMAGE, (4, 2.0)), TypeError, ["size", 2.0]),
        (lambda: xops.resize(IMAGE, (4, 5), axes=(0, 1, 2)), ValueError, ["size", "(4, 5)"]),
        (lambda: xops.resize(LINE[:0], 4), ValueError, ["empty"]),
        (lambda: xops.resize(LINE, 4, method="cubic"), ValueError, ["method", "cubic"]),
        (lambda: xops.resize(LINE, 4, method="nearest", antialias=True), ValueError, ["antialias"]),
    ],
)
def test_errors(call, error, words):
    with refused(error, *words):
        call()


@xops.fuse
def model_input(frame, mean, deviation):
    small = xops.resize(frame[:, 30:-30], (24, 24), axes=(0, 1))
    return ((small / 255 - mean) / deviation).transpose(2, 0, 1)


def test_a_frame_becomes_a_models_input_in_one_pass():
    frame = draw.values(draw.generator(0, "frame"), (300, 400, 3), "uint8")
    args = frame, np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.25])
    expected = (oracle.resize(frame[:, 30:-30], (24, 24), axes=(0, 1)) / 255 - args[1]) / args[2]
    np.testing.assert_allclose(model_input(*args), expected.transpose(2, 0, 1), atol=1e-5)
    assert xops.explain(model_input, *args).count("program:") == 1
    tracemalloc.start()
    model_input(*args)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * expected.nbytes


@pytest.mark.rows("numpy-kernel", "torch-kernel")
def test_new_sizes_compile_nothing(backend, only_general_kernels, monkeypatch):
    monkeypatch.setattr(api, "_usual_sizes", set())
    rng = draw.generator(0, "new sizes")
    for count in range(30):
        before, (*lengths, height, width) = counters.compilations, rng.integers(20, 90, 4).tolist()
        x = draw.values(rng, (*lengths, 3), "uint8")
        result = xops.resize(backend.asarray(x), (height, width), axes=(0, 1))
        backend.check(result, oracle.resize(x, (height, width), axes=(0, 1)), atol=1e-4)
        assert count < 15 or counters.compilations == before


def test_columns_of_a_fortran_array_stay_columns():
    x = np.asfortranarray(IMAGE[..., 0])
    result = xops.gather(x, [3, 0, 19], axis=1)
    np.testing.assert_array_equal(result, x[:, [3, 0, 19]])
    assert result.flags.f_contiguous
    outer = xops.broadcast(lambda x, y: xops.gather(x, [1, 0])[..., None] * y, IMAGE[0], LINE)
    assert outer.flags.c_contiguous
