"""Narrow scales, scales over several axes, offsets, no-data codes, NF4 and e8m0."""

import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.calls import refused
from tests.cast.qarrays import check_qarray, draw_codes, draw_quantization, make_qarray, make_qtype
from tests.cast.test_qarray_ops import real
from tests.oracle.named import NF4

NAN, INF = np.nan, np.inf
SHAPE = (4, 6, 21)
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu"]
TYPES = {
    "tokens": ("int8", (0, 1), None, {"scale_dtype": "float16"}),
    "tiles": ("float8_e4m3fn", (1, 2), (4, 8), {"scale_dtype": "bfloat16"}),
    "two bits": ("int2", (0, -1), 3, {"scale_dtype": "float8_e4m3fn"}),
    "raster": ("int16", None, None, {"scale": 0.01, "offset": 273.15, "nodata": -32768}),
    "bands": ("uint8", 0, None, {"offset": np.float32([1, -2, 0.5, 9]), "nodata": 3}),
    "falling": ("uint4", 0, None, {"scale": np.float32([-0.5, 0, 2, -3]), "offset": 1.5}),
}


def drawn(name):
    storage, axis, block, options = TYPES[name]
    rng = draw.generator(0, name)
    codes = draw_codes(rng, SHAPE, storage)
    if "nodata" in options:
        codes[rng.random(SHAPE) < 0.1] = options["nodata"]
    return codes, dataclasses.replace(draw_quantization(rng, storage, SHAPE, axis, block), **options)


@pytest.mark.parametrize("name", TYPES)
def test_there_and_back(backend, name):
    x, (_, quantization) = draw.generator(0).normal(0, 9, SHAPE).astype("float32"), drawn(name)
    x[:, 0, :4] = NAN, INF, -INF, 0
    q = xops.cast(backend.asarray(x), make_qtype(backend, quantization))
    check_qarray(backend, q, oracle.quantize(x, quantization), quantization)


@pytest.mark.rows("numpy", "torch-portable", "cuda-host", "cupy-kernel")
@pytest.mark.parametrize("name", TYPES)
def test_gathers_and_pools_give_what_the_real_values_do(backend, name):
    codes, quantization = drawn(name)
    q, values = make_qarray(backend, codes, quantization), oracle.dequantize(codes, quantization)
    for axis in (0, 1):
        result = xops.gather(q, backend.asarray([3, 0, 3]), axis=axis)
        assert isinstance(result, xops.QArray)
        backend.check(real(result), values.take([3, 0, 3], axis))
    backend.check(real(xops.pool(q, "max", (3,))), oracle.pool(values, "max", (3,)))
    (maxima, places), expected = xops.argmax_pool(q, (3,)), oracle.argmax_pool(values, (3,))
    backend.check(real(maxima), expected[0])
    backend.check(places, expected[1])


def test_pools_keep_to_nodata_and_negative_scales(backend):
    q = xops.QArray(
        backend.asarray([9, 1, 4, 9, 9, 9], "uint8"), xops.QType("uint8", -2, offset=10, nodata=9)
    )
    backend.check(xops.pool(q, "mean", 3, skipna=True).data, np.uint8([2, 9]))
    backend.check(xops.pool(q, "min", 3, skipna=True, clamp=(4, 99)).data, np.uint8([3, 9]))
    backend.check(xops.gather(q, backend.asarray([1, 7]), mode="fill", fill_value=NAN).data, np.uint8([1, 9]))
    q = xops.QArray(backend.asarray([1, 4, 9, 9], "int8"), xops.QType("int8", -2, offset=1000))
    backend.check(xops.pool(q, "mean", 2, clamp=(990, 2000)).data, np.int8([2, 5]))
    backend.check(xops.pool(q, "mean", 2, padding=1, count_include_pad=True), np.float32([499, 987, 491]))


@pytest.mark.parametrize(
    ("nodata", "codes"), [(0, [0, 1, 1, 7, 7, 255]), (255, [255, 0, 0, 7, 7, 254]), (7, [7, 0, 0, 6, 8, 255])]
)
def test_only_nan_gets_the_nodata_code(backend, nodata, codes):
    x, qtype = np.float32([NAN, -5, 0, 6.9, 7.1, 300]), xops.QType("uint8", 1, nodata=nodata)
    backend.check(xops.cast(backend.asarray(x), qtype).data, np.uint8(codes))
    backend.check(xops.cast(backend.asarray(x[:1]), qtype, overflow="raise").data, np.uint8(codes[:1]))
    with refused(OverflowError, "cast"):
        xops.cast(backend.asarray([nodata], "float32"), qtype, overflow="raise")


def test_one_offset_keeps_its_digits_in_float64(backend):
    qtype, x = xops.QType("int32", 2.0**-10, offset=4_500_000.123), np.array([4_500_001.123])
    q = xops.cast(backend.asarray(x), qtype)
    backend.check(q.data, np.int32([1024]))
    backend.check(xops.cast(q, "float64"), x)


def test_nf4_takes_the_nearest_level(backend):
    middles = ((NF4[1:].astype("float64") + NF4[:-1]) / 2).astype("float32")
    x = np.concatenate(
        [np.nextafter(middles, -INF), middles, np.nextafter(middles, INF), np.float32([-9, 9])]
    )
    nearest = NF4[abs(x.astype("float64")[:, None] - NF4).argmin(1)]
    backend.check(real(xops.cast(backend.asarray(x * 4), xops.QType("nf4", 4))), nearest * 4)


@pytest.mark.parametrize(("scale_dtype", "symmetric"), list(zip(NARROW, (False, True, True, False))))
def test_a_narrow_scale_still_covers_the_values(backend, scale_dtype, symmetric):
    x = draw.generator(0).normal(1, 2, (6, 20)).astype("float32") * np.float32(
        [[1e-9], [1], [0], [9], [1], [99]]
    )
    array = backend.asarray(x)
    qtype = xops.calibrate(array, "int4", symmetric=symmetric, block=(2, 8), scale_dtype=scale_dtype)
    scale = backend.to_numpy(qtype.scale)
    assert (scale.dtype, scale.shape, qtype.scale_dtype) == ("float32", (3, 3), scale_dtype)
    assert (scale.astype(scale_dtype) == scale).all()
    wide = backend.to_numpy(xops.calibrate(array, "int4", symmetric=symmetric, block=(2, 8)).scale)
    assert (scale < wide * (1 + float(ml_dtypes.finfo(scale_dtype).eps))).all()
    backend.check(real(xops.cast(array, qtype)), x, atol=0.5001 * scale.repeat(2, 0).repeat(8, 1)[:, :20])


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("scale_dtype", ["bfloat16", "float8_e8m0fnu"])
@pytest.mark.parametrize(
    ("storage", "symmetric"), [("int8", True), ("uint2", False), ("float4_e2m1fn", True)]
)
def test_a_narrow_scale_keeps_the_ends_of_a_dtype_finite(backend, scale_dtype, storage, symmetric):
    x = (np.array([(-1, 0.04), (1, -0.3), (-1, 1), (0.99, -0.6), (0.8, 0)]) * 65504).astype("float16")
    qtype = xops.calibrate(x, storage, symmetric=symmetric, axis=0, scale_dtype=scale_dtype)
    assert np.isfinite(xops.cast(xops.cast(x, qtype), "float16")).all()


@pytest.mark.rows("numpy", "torch")
def test_numbers_are_held_narrow(backend):
    x = backend.asarray(draw.generator(0).normal(size=(256, 1024)), "float32")
    qtype = xops.calibrate(x, "uint4", axis=1, block=32, scale_dtype="float16")
    assert len(pickle.dumps(qtype)) < 256 * 32 * 3 + 2000
    assert backend.to_numpy(qtype.zero_point).dtype == "int32"
    listed = xops.QType("int8", [0.1, -2], [1, 2], axis=0, scale_dtype="bfloat16", offset=[0, 1], nodata=5)
    assert listed.scale.tolist() == [0.10009765625, -2]
    for original in (qtype, listed):
        assert pickle.loads(pickle.dumps(original)) == original
    assert repr(listed).endswith("axis=0, scale_dtype='bfloat16', nodata=5, offset=[0., 1.])")


@pytest.mark.rows("numpy", "torch", "jax")
def test_e8m0(backend):
    every = np.arange(bool(backend.flushed_dtypes), 256, dtype="uint8").view(ml_dtypes.float8_e8m0fnu)
    backend.check(xops.cast(backend.asarray(every), "float32"), every.astype("float32"))

    def codes(x, **rules):
        result = xops.cast(backend.asarray(x, "float32"), "float8_e8m0fnu", **rules)
        return backend.to_numpy(result).view("uint8").tolist()

    assert codes(every.astype("float32")) == every.view("uint8").tolist()
    x = [1.49, 1.5, 3, 0, -1, 3e38, INF, NAN]
    assert codes(x) == [127, 128, 129, 0, 0, 254, 254, 255]
    assert codes(x, overflow="ieee") == [127, 128, 129, 0, 255, 255, 255, 255]


def test_only_a_float32_scale_is_learned():
    torch = pytest.importorskip("torch")
    number = torch.nn.Parameter(torch.tensor(0.5))
    with refused(TypeError, "QType", "float16", "detach"):
        xops.QType("int8", number, scale_dtype="float16")
    with refused(TypeError, "QType", "offset", "detach"):
        xops.QType("int8", 1.0, offset=number)
