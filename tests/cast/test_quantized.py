"""Quantizing, dequantizing and requantizing, per tensor, per axis and per block."""

import functools
import pickle

import numpy as np
import pytest

import xops
from tests import draw, flushing, oracle, webnn
from tests.calls import described, refused
from tests.cast.qarrays import (
    STORAGE,
    check_qarray,
    draw_codes,
    draw_quantization,
    make_qarray,
    make_qtype,
)
from tests.draw import LENGTHS
from tests.matrix import REAL
from tests.oracle import Quantization

NAN, INF = np.nan, np.inf


def check_cast(backend, x, source, target, **rules):
    """`source` and `target` are each a dtype's name or a Quantization."""
    is_quantized = isinstance(source, Quantization)
    array = make_qarray(backend, x, source) if is_quantized else backend.asarray(x)
    with described(f"{x.shape} {source} to {target} {rules}"):
        if isinstance(target, Quantization):
            codes = oracle.quantize(x, target, source=source if is_quantized else None, **rules)
            check_qarray(backend, xops.cast(array, make_qtype(backend, target), **rules), codes, target)
        elif is_quantized:
            backend.check(xops.cast(array, target, **rules), oracle.dequantize(x, source, target, **rules))
        else:
            backend.check(xops.cast(array, target, **rules), oracle.cast(x, target, **rules))


def storage_of(dtype):
    return dtype.storage if isinstance(dtype, Quantization) else dtype


def megengine_types(scale, asymmetric_scale):
    plain = ["float32", "float16", "int32", "int16", "int8", "uint8"]
    quantized = [("int8", scale), ("int32", scale), ("uint8", asymmetric_scale, 3)]
    return plain + [Quantization(*arguments) for arguments in quantized]


@pytest.mark.parametrize("source", range(9))
@pytest.mark.parametrize("scales", [(0.5, 2.0), (0.02, 7.0)], ids=str)
def test_megengine_pairs(backend, source, scales):
    types = megengine_types(*scales)
    dtype, rng = storage_of(types[source]), draw.generator(source)
    choices = np.concatenate([draw.edge_values(dtype), oracle.cast(np.arange(-20, 20) * 3.5, dtype)])
    for target in types:
        if backend.has(storage_of(target)):
            rules = {} if target in ("float32", "float16") else {"rounding": "half_away"}
            for size in (1, 7, 15, 33, 33):  # the repeat replays a cached plan on new values
                check_cast(backend, rng.choice(choices, size), types[source], target, **rules)


@pytest.mark.parametrize(
    ("x", "qtype", "rules", "expected"),
    [
        ([0.5, 1.5, 2.5], ("int8", 1, 1), {}, [1, 3, 3]),
        ([0.5, -1.5, 2.5], ("int8", 1, 1), {"rounding": "half_away"}, [2, -1, 4]),
        ([45.5], ("int8", 7), {}, [6]),
        ([NAN, INF, -INF], ("uint8", 2, 3), {}, [3, 255, 0]),
        ([NAN, 3e9, -3e9], ("int32", 1, -5), {}, [-5, 2**31 - 1, -(2**31)]),
    ],
)
def test_known_values(backend, x, qtype, rules, expected):
    for length in (len(x), *LENGTHS):
        result = xops.cast(backend.asarray(np.resize(x, length), "float32"), xops.QType(*qtype), **rules)
        backend.check(result.data, np.resize(expected, length).astype(qtype[0]))


@pytest.mark.parametrize("scale", [0.02, 0.1, 0.2, 3.0, 7.0, 1e-40, 2.0**-126, 3e-38, 3e37])
def test_division_is_exact_around_every_tie(backend, scale):
    with np.errstate(over="ignore"):
        ties = (np.arange(-130, 130, dtype="float32") + 0.5) * np.float32(scale)
    x = np.concatenate([np.nextafter(ties, -INF), ties, np.nextafter(ties, INF)])

    def codes(x, scale):
        return oracle.quantize(x, Quantization("int8", scale))

    def values(codes, scale):
        return oracle.dequantize(codes, Quantization("int8", scale))

    result, held = xops.cast(backend.asarray(x), xops.QType("int8", scale)), np.array(scale, "float32")
    backend.check_any(result.data, backend.answers(codes, x, held))
    backend.check_any(
        xops.cast(result, "float32"), backend.answers(values, backend.to_numpy(result.data), held)
    )


@pytest.mark.parametrize("rounding", ["floor", "ceil"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_subnormal_quotient_is_not_zero(backend, dtype, rounding):
    x = flushing.small_normals(draw.generator(0), 999, dtype)
    for scale in (3.0, 2.0 ** (np.finfo(dtype).nmant + 1), 1e20):  # the larger ones underflow to zero too
        check_cast(backend, x, dtype, Quantization("int8", scale), rounding=rounding)


@pytest.mark.parametrize("rounding", ["half_even", "half_away", "trunc", "floor", "ceil"])
@pytest.mark.parametrize("storage", ["int8", "uint8"])
def test_requantizing_every_byte(backend, storage, rounding):
    for old, new in [(0.5, 0.2), (0.02, 7.0), (7.0, 2.0), (0.1, 0.2)]:
        source, target = Quantization(storage, old, 5), Quantization("uint8", new, 131)
        check_cast(backend, draw.every_value(storage), source, target, rounding=rounding)


def test_the_zero_point_is_subtracted_without_overflow(backend):
    for storage in ("int8", "uint8", "int32"):
        for zero_point in (np.iinfo(storage).min, np.iinfo(storage).max):
            for target in ("float32", "float64"):
                check_cast(backend, draw.edge_values(storage), Quantization(storage, 0.5, zero_point), target)


def test_wide_types_use_float64(backend):
    odd = np.arange(2**24 + 1, 2**24 + 35, 2, dtype="int32")
    check_cast(backend, odd, "int32", Quantization("int32", 1.0))
    check_cast(backend, odd, Quantization("int32", 1.0), "int32")
    check_cast(backend, np.array([0.5 + 2**-40]), "float64", Quantization("int8", 1.0))
    check_cast(backend, np.array([2**24 + 1], "int32"), "int32", Quantization("int8", 2.0**25))


def test_raising_on_overflow(backend):
    target = Quantization("uint8", 2.0, 3)
    check_cast(backend, np.array([-6, 504], "float32"), "float32", target, overflow="raise")
    for value in (-8, 506, NAN):
        with refused(OverflowError, "cast"):
            xops.cast(backend.asarray([0, value], "float32"), make_qtype(backend, target), overflow="raise")


GRAINS = {
    "tensor": (),
    "first_axis": (0,),
    "last_axis": (-1,),
    "row_blocks": (0, 2),
    "column_blocks": (1, 16),
}


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("storage", STORAGE)
def test_every_storage_and_grain(backend, storage, grain):
    rng = draw.generator(0, storage, grain)
    x = rng.normal(0, 9, (3, 67)).astype("float32")
    check_cast(backend, x, "float32", draw_quantization(rng, storage, x.shape, *GRAINS[grain]))


@functools.cache
def random_cast(seed):
    rng = draw.generator(seed, "quantized")
    shape = (*draw.sizes(rng, rng.integers(3)), draw.pick(rng, (1, 2, 7, 32, 33)))

    def quantized():
        axis = draw.pick(rng, (None, int(rng.integers(-len(shape), len(shape)))))
        block = None if axis is None else draw.pick(rng, (None, 1, 3, 8, 40))
        return draw_quantization(rng, draw.pick(rng, STORAGE), shape, axis, block)

    plain = draw.pick(rng, REAL)
    source, target = draw.pick(rng, [(plain, quantized()), (quantized(), plain), (quantized(), quantized())])
    x = draw.values(rng, shape, source) if source is plain else draw_codes(rng, shape, source.storage)
    return draw.restride(rng, x), source, target


def test_random_casts(backend, seeds):
    for x, source, target in map(random_cast, seeds):
        if backend.has(*(dtype for dtype in (source, target) if isinstance(dtype, str))):
            check_cast(backend, x, source, target)


@pytest.mark.parametrize(
    ("storage", "x", "data"),
    [
        ("int4", [1, -2, 99], [0xE1, 0x07]),
        ("uint4", [-1, 15, 3, 4], [0xF0, 0x43]),
        ("float4_e2m1fn", [0.5, -6, 2.5, 99], [0xF1, 0x74]),
    ],
)
def test_the_low_nibble_comes_first(backend, storage, x, data):
    result = xops.cast(backend.asarray(x, "float32"), xops.QType(storage, 1))
    assert tuple(result.shape) == (len(x),)
    backend.check(result.data, np.array(data, "uint8"))
    assert tuple(xops.QArray(result.data, result.qtype).shape) == (4,)


def test_scales_may_be_lists(backend):
    qtype = xops.QType("int8", [0.5, 2], [0, 1], axis=0)
    result = xops.cast(backend.asarray([[1, 2], [4, 8]], "float32"), qtype)
    backend.check(result.data, np.array([[2, 4], [3, 5]], "int8"))


@pytest.mark.rows("numpy", "torch", "torch-cuda", "cupy")
@pytest.mark.parametrize("storage", ["int8", "int4"])
def test_pickling_and_repr(backend, storage):
    rng = draw.generator(0)
    codes, quantization = draw_codes(rng, (3, 5), storage), draw_quantization(rng, storage, (3, 5), 0)
    original = make_qarray(backend, codes, quantization)
    check_qarray(backend, pickle.loads(pickle.dumps(original)), codes, quantization)
    assert "QArray" in repr(original)
    assert storage in repr(original)


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("arguments", "options", "word"),
    [
        (("int8", 7e4), {"scale_dtype": "float16"}, "scale"),
        (("int8", 1e-8), {"scale_dtype": "float16"}, "scale"),
        (("int8", -1.0), {"scale_dtype": "float8_e8m0fnu"}, "scale"),
        (("int8", 1.0), {"scale_dtype": "float64"}, "scale_dtype"),
        (("int8", 1.0), {"offset": NAN}, "offset"),
        (("int8", 1.0), {"offset": [1.0, 2.0]}, "offset"),
        (("int8", 1.0), {"nodata": 128}, "nodata"),
        (("int8", 1.0), {"nodata": NAN}, "nodata"),
        (("nf4", 1.0), {"nodata": 0}, "nodata"),
        (("int8", [1.0, 2.0]), {"axis": 0, "tensor_scale": [1.0, 2.0]}, "tensor_scale"),
        (("int8", [1.0, 2.0]), {"axis": (0, 1)}, "scale"),
        (("int8", [[1.0]]), {"axis": (1, 0), "block": 9}, "axis"),
        (("int8", [[1.0]]), {"axis": (0, -2), "block": 9}, "axis"),
        (("int8", [[1.0]]), {"axis": 0, "block": (9, 9)}, "block"),
        (("int8", NAN), {}, "scale"),
        (("int8", INF), {}, "scale"),
        (("int8", 1e-50), {}, "scale"),  # zero as float32
        (("int8", 1e50), {}, "scale"),
        (("int8", [1.0, NAN]), {"axis": 0}, "scale"),
        (("int8", [1.0, 2.0]), {}, "scale"),
        (("int8", [1.0, 2.0, 3.0]), {"axis": 0}, "scale"),
        (("int8", [1.0, 2.0], [0, 0, 0]), {"axis": 0}, "zero_point"),
        (("int8", [1.0, 2.0]), {"axis": 2}, "axis"),
        (("int8", 1.0, 128), {}, "zero_point"),
        (("uint4", 1.0, -1), {}, "zero_point"),
        (("int8", 1.0, 0.5), {}, "zero_point"),
        (("int8", [[1.0], [1.0]]), {"block": 6}, "block"),
        (("int8", [[1.0], [1.0]]), {"axis": 1, "block": 0}, "block"),
        (("int8", [[1.0], [1.0]]), {"axis": 1, "block": 4}, "scale"),
        (("int64", 1.0), {}, "storage"),
    ],
    ids=str,
)
def test_a_bad_type_is_refused_by_the_time_it_meets_an_array(backend, arguments, options, word):
    with refused(ValueError, word):
        xops.cast(backend.asarray(np.zeros((2, 6), "float32")), xops.QType(*arguments, **options))


@pytest.mark.no_kernel
def test_data_that_does_not_fit_its_type_is_refused(backend):
    data = backend.asarray([1, 2], "uint8")
    with refused((TypeError, ValueError), "QArray", "int16"):
        xops.QArray(data, xops.QType("int16", 1))
    with refused(ValueError, "QArray", "shape"):
        xops.QArray(data, xops.QType("int4", 1), shape=(9,))


def webnn_operands(case, storage):
    """The input and a type with one scale for each element, since WebNN's blocks span several axes."""
    x = webnn.array(case["inputs"]["input"])

    def repeated(role, dtype):
        entries = np.array(webnn.array(case["inputs"][role], dtype), ndmin=x.ndim)
        for axis, size in enumerate(x.shape):
            entries = entries.repeat(size // entries.shape[axis], axis)
        return entries

    blocks = (0, 1) if x.ndim else ()
    return x, Quantization(storage, repeated("scale", "float32"), repeated("zeroPoint", "int32"), *blocks)


@webnn.cases("baseline-quantizeLinear")
def test_webnn_quantize(backend, case):
    x, target = webnn_operands(case, case["options"]["type"])
    result = xops.cast(backend.asarray(x), make_qtype(backend, target))
    backend.check(result.data, webnn.array(case["expected"]))


@webnn.cases("baseline-dequantizeLinear")
def test_webnn_dequantize(backend, case):
    codes, source = webnn_operands(case, "int32")
    result = xops.cast(make_qarray(backend, codes.astype("int32"), source), "float64")
    backend.check(result, webnn.array(case["expected"]))


@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("storage", ["int8", "uint16"])
@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_every_neighbour_of_a_tie_rounds_as_true_division_does(backend, storage, rounding):
    rng, limits = draw.generator(0), np.iinfo(storage)
    extremes = [1e-45, 1e-39, 2.0**-61, 2.0**-60, 2.0**60, 2.0**61, 3e38, np.nextafter(np.float32(2), 0)]
    for scale in np.float32([*extremes, *2.0 ** rng.uniform(-20, 20, 20)]):
        with np.errstate(over="ignore"):
            ties = np.float32(rng.integers(limits.min - 9, limits.max + 2, 300) + 0.5) * scale
        x = np.concatenate([ties, np.nextafter(ties, -INF), np.nextafter(ties, INF)])
        x[::97] = np.resize([NAN, INF, -INF, 3e38, -3e38, 1e-45], len(x[::97]))
        check_cast(backend, x, "float32", Quantization(storage, float(scale), 7), rounding=rounding)
