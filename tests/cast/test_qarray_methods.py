"""A QArray is sliced, joined, moved and saved with no change to any value."""

import io
import json
import pickle

import numpy as np
import pytest

import xops
from tests import draw, oracle
from tests.calls import described, refused
from tests.cast import test_qtypes
from tests.cast.qarrays import make_qarray
from tests.oracle import named
from xops import QArray, QType

pytestmark = pytest.mark.no_kernel  # views and copies need none

KINDS = [*test_qtypes.TYPES, "nvfp4", "mxfp8", "q4_0"]
s = np.s_
KEYS = [
    *(s[-1], s[1:3, None], s[:, 4:], s[..., 16:], s[..., 3:20], s[..., 20], s[1, 2, 3], s[::-1, 1::2, ::-3]),
    *(s[2, ..., None], s[:, 9:], s[..., 2:2], s[1:, [5, 0]], s[..., [[2], [-1]]]),
]


def sample(backend, kind, seed=0):
    """A QArray of shape (4, 6, 21), and its values."""
    if kind in named.RULES:
        x = draw.generator(seed).normal(0, 1 + seed, test_qtypes.SHAPE).astype("float32")
        return xops.cast(backend.asarray(x), kind), named.quantize(x, kind)[2]
    codes, quantization = test_qtypes.drawn(kind)
    return make_qarray(backend, codes, quantization), oracle.dequantize(codes, quantization)


def check(backend, q, values):
    assert q.shape == values.shape
    backend.check(xops.cast(q, "float32"), values)


def per_token(backend, x):
    x = backend.asarray(x)
    return xops.cast(x, xops.calibrate(x, "int4", axis=(0, 1), scale_dtype="float16"))


@pytest.mark.parametrize("kind", KINDS)
def test_indexing(backend, kind):
    q, values = sample(backend, kind)
    for key in KEYS[KINDS.index(kind) % 3 :: 3] if backend.is_slow or backend.route == "kernel" else KEYS:
        with described(key):
            check(backend, q[key], values[key])
    assert len(q) == 4
    np.testing.assert_array_equal([np.asarray(row) for row in q], values, strict=True)


def test_a_slice_is_a_view_where_the_packing_allows():
    q = xops.cast(np.linspace(-1, 1, 4 * 71).reshape(4, 71), "q4_0")
    for part in (q[1], q[::2, 32:], q[None, :, :40]):
        assert np.shares_memory(part.data, q.data)
        assert (part.qtype.axis, part.qtype.block) == (-1, 32)
    assert q[:, 8:].qtype.block == 8
    assert (q[:, :5].data[:, -1] >> 4).tolist() == [0] * 4  # the spare bits


def test_an_empty_slice_pickles():
    q = xops.cast(np.ones((2, 3)), QType("int8", [[1.0], [2.0]], axis=1, block=3))
    assert pickle.loads(pickle.dumps(q[:0])).shape == (0, 3)


def test_a_slice_as_out():
    qtype = QType("int8", [1.0, 0.5], axis=1)
    cache = QArray(np.zeros((3, 2), "int8"), qtype)
    xops.cast(np.ones((1, 2)), qtype, out=cache[1:2])
    assert cache.data.tolist() == [[0, 0], [1, 2], [0, 0]]


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (2, IndexError, [2]),
        (s[:, -4], IndexError, [-4, 3]),
        (s[0, 0, 0], IndexError, ["(2, 3)"]),
        (s[..., ...], IndexError, []),
        (s[[0], [0]], IndexError, ["gather_nd"]),
        ([5], IndexError, [5]),
        (0.5, TypeError, [0.5]),
        (True, TypeError, [True]),
        (s[::0], ValueError, ["zero"]),
    ],
)
def test_bad_keys(key, error, words):
    with refused(error, *words):
        xops.cast(np.ones((2, 3)), QType("int4", 1.0))[key]


@pytest.mark.parametrize("kind", KINDS)
def test_concat(backend, kind):
    (q, values), (other, others) = sample(backend, kind), sample(backend, kind, seed=1)
    for axis in [KINDS.index(kind) % 3] if backend.is_slow or backend.route == "kernel" else (0, 1, -1):
        with described(axis):
            joined = QArray.concat([q, other], axis)
            check(backend, joined, np.concatenate([values, others], axis))
            check(backend, QArray.concat((joined, q), axis), np.concatenate([values, others, values], axis))


def test_a_cache_grows_by_a_token(backend):
    x = draw.generator(0).normal(0, 1, (2, 4, 6)).astype("float32")
    whole = per_token(backend, x)
    cache = whole[:, :0]
    for token in range(4):
        cache = QArray.concat([cache, per_token(backend, x[:, token : token + 1])], axis=1)
    backend.check(cache.data, backend.to_numpy(whole.data))
    backend.check(cache.qtype.scale, backend.to_numpy(whole.qtype.scale))
    assert (cache.qtype.axis, cache.qtype.scale_dtype, cache.nbytes) == ((0, 1), "float16", 8 * (3 + 2 + 1))


def test_many_parts():
    q = xops.cast(np.linspace(-1, 1, 70 * 3).reshape(70, 3), "q8_0")
    joined = QArray.concat([row[None] for row in q])
    assert (joined.qtype, joined.data.tolist()) == (q.qtype, q.data.tolist())


def test_scales_get_no_finer_than_the_parts_need():
    def joined(*qtypes, axis=0):
        parts = [xops.cast(np.arange(8.0).reshape(2, 4), qtype) for qtype in qtypes]
        result = QArray.concat(parts, axis)
        np.testing.assert_array_equal(result, np.concatenate(parts, axis))
        return result.qtype

    columns = QType("int8", [1, 2, 3, 4], axis=1)
    assert joined(columns, QType("int8", np.arange(1, 5), axis=-1)) == columns
    assert joined(QType("int8", 0.5), QType("int8", 0.5)) == QType("int8", 0.5)
    assert joined(QType("int8", 0.5, 1), QType("int8", 2, 1)) == QType("int8", [0.5, 0.5, 2, 2], 1, axis=0)
    assert joined(*[QType("int8", 3, z, scale_dtype="float16") for z in (1, 2)]).scale_dtype == "float16"
    assert joined(QType("int8", 3, scale_dtype="float16"), QType("int8", 0.1)).scale_dtype == "float32"
    assert joined(columns, QType("int8", 0.5)).axis == (0, 1)
    assert joined("mxfp4", "mxfp4").block == 32
    assert joined("mxfp4", "mxfp4", axis=1).block == 4
    assert joined("nvfp4", "nvfp4").scale_dtype == "float8_e4m3fn"


def test_what_cannot_be_joined():
    q = xops.cast(np.ones((2, 3)), QType("int8", 1.0))
    for qs, axis, error, words in [
        ([], 0, ValueError, ["empty"]),
        (q, 0, TypeError, ["list"]),
        ([q, q.data], 0, TypeError, ["ndarray"]),
        ([q, q], 2, ValueError, ["axis", 2]),
        ([q, q[:, 1:]], 0, ValueError, ["(2, 3)", "(2, 2)"]),
        ([q, xops.cast(q, QType("uint8", 1.0))], 0, ValueError, ["storage", "uint8"]),
        ([q, xops.cast(q, QType("int8", 1.0, nodata=5))], 0, ValueError, ["nodata"]),
    ]:
        with refused(error, "QArray.concat", *words):
            QArray.concat(qs, axis)


@pytest.mark.parametrize(("name", "bits"), [("mxfp4", 4.25), ("mxfp8", 8.25), ("nf4", 4.5), ("q8_0", 8.5)])
def test_nbytes(name, bits):
    assert xops.cast(np.ones((5, 128)), name).nbytes == 5 * 128 * bits / 8


def test_asarray():
    q = QArray(np.int32([2**24 + 1]), QType("int32", 1.0))
    assert np.asarray(q).dtype == "float32"
    assert np.asarray(q, "float64").tolist() == [2**24 + 1]
    with refused(TypeError, "0-d"):
        len(q[0])


def test_nan_as_a_code(backend):
    x = backend.asarray([1.0, np.nan, -1.0], "float32")
    backend.check(xops.cast(x, QType("int4", 0.5), nan=-8, overflow="raise").data, np.uint8([0x82, 0x0E]))
    for target, error in [
        (QType("int4", 0.5), OverflowError),
        (QType("nf4", 1), ValueError),
        ("q8_0", ValueError),
    ]:
        with refused(error, "cast", "nan"):
            xops.cast(x, target, nan=8)


@pytest.mark.parametrize("kind", KINDS)
def test_arrays(backend, kind):
    q, values = sample(backend, kind)
    arrays = q[::2].to_arrays()
    back = QArray.from_arrays(arrays)
    check(backend, back, values[::2])
    assert back.data.dtype == q.data.dtype
    file = io.BytesIO()
    np.savez(file, **{name: backend.to_numpy(x) for name, x in arrays.items()})
    np.testing.assert_array_equal(QArray.from_arrays(np.load(io.BytesIO(file.getvalue()))), values[::2])


@pytest.mark.rows("array-api-strict")
def test_to_device(backend):
    q, values = sample(backend, "tokens")
    device = backend.xp.Device("CPU_DEVICE")
    moved = q.to_device(device)
    assert moved.data.device == moved.qtype.scale.device == device != q.data.device
    np.testing.assert_array_equal(moved, values)


def altered(**changes):
    q = xops.cast(np.ones((2, 5)), QType("uint4", [1, 2], [3, 4], axis=0, scale_dtype="float16"))
    arrays = q.to_arrays()
    if type(header := changes.get("header")) is dict:
        text = json.dumps(json.loads(arrays["header"].tobytes()) | header)
        changes["header"] = np.frombuffer(text.encode(), "uint8")
    return {name: x for name, x in (arrays | changes).items() if x is not None}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        *[({name: None}, ["lacks", name]) for name in ("version", "header", "data", "scale", "zero_point")],
        ({"version": np.int32([2])}, ["version", 2]),
        ({"bias": np.ones(2)}, ["bias"]),
        ({"header": np.uint8([123])}, ["JSON"]),
        ({"header": np.uint8([49])}, ["header", "shape"]),
        ({"header": {"order": "F"}}, ["order"]),
        ({"header": {"storage": "int3"}}, ["int3"]),
        ({"header": {"shape": [2, 7]}}, ["(2, 7)", "(2, 3)"]),
        ({"header": {"axis": 2}}, ["axis", 2]),
        ({"header": {"scale": 1.0}}, ["scale"]),
        ({"header": {"offset": "1"}}, ["offset"]),
        ({"data": np.ones((2, 3), "int8")}, ["data", "int8"]),
        ({"data": [1]}, ["data", "list"]),
        ({"scale": np.ones(2, "float32")}, ["scale", "float32", "int16"]),
        ({"scale": np.ones(3, "int16")}, ["scale", "(3,)"]),
        ({"zero_point": np.uint8([3, 16])}, ["zero_point", 16]),
    ],
)
def test_arrays_that_do_not_fit(changes, words):
    with refused(ValueError, "QArray.from_arrays", *words):
        QArray.from_arrays(altered(**changes))


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "mxfp4"])
def test_gguf_blocks(backend, name):
    x = draw.generator(0).normal(0, 1, (2, 3, 96)).astype("float32")
    data, scales, values = named.quantize(x, name)
    codes = data.reshape(2, 3, 3, -1)
    if name != "q8_0":
        nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(2, 3, 3, 32)
        codes = nibbles[..., :16] | nibbles[..., 16:] << 4
    heads = scales[..., None].astype("float8_e8m0fnu" if name == "mxfp4" else "<f2").view("uint8")
    blocks = np.concatenate([heads, codes], -1).reshape(2, 3, -1)
    q = xops.cast(backend.asarray(x), name)
    backend.check(q.to_gguf(), blocks)
    backend.check(q[1, 2, 32:].to_gguf(), blocks[1, 2, blocks.shape[-1] // 3 :])
    backend.check(q[:, :0].to_gguf(), blocks[:, :0])
    check(backend, QArray.from_gguf(backend.asarray(blocks), name), values)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "mxfp4"])
def test_against_the_gguf_package(name):
    gguf = pytest.importorskip("gguf")
    x, kind = (
        draw.generator(0).normal(0, 1, (7, 64)).astype("float32"),
        gguf.GGMLQuantizationType[name.upper()],
    )
    blocks = gguf.quantize(x, kind)
    q = QArray.from_gguf(blocks, name)
    np.testing.assert_array_equal(q, gguf.dequantize(blocks, kind))
    np.testing.assert_array_equal(q.to_gguf(), blocks)
    if name != "mxfp4":  # where gguf has no negative zero, and its own rule for ties
        np.testing.assert_array_equal(xops.cast(x, name).to_gguf(), blocks)


def test_what_is_no_gguf():
    for call, words in [
        (xops.cast(np.ones(64), "nf4").to_gguf, ["to_gguf", "nf4"]),
        (xops.cast(np.ones(40), "q4_0").to_gguf, ["(40,)", 32]),
        (lambda: QArray.from_gguf(np.zeros(34, "uint8"), "q4_0"), ["from_gguf", "(34,)", 18]),
        (lambda: QArray.from_gguf(np.zeros(34, "int8"), "q8_0"), ["int8"]),
        (lambda: QArray.from_gguf(np.zeros(34, "uint8"), "q4_k"), ["q4_k"]),
    ]:
        with refused(ValueError, *words):
            call()


def test_inside_a_fused_function(backend):
    def grown(cache, x):
        return QArray.concat([cache[:, 1:], xops.cast(x, xops.calibrate(x, "int4", axis=(0, 1)))], 1)

    x = draw.generator(0).normal(0, 1, (2, 4, 6)).astype("float32")
    args = per_token(backend, x), backend.asarray(x[:, :1])
    check(backend, xops.broadcast(grown, *args), np.asarray(grown(*args)))


@pytest.mark.rows("torch")
@pytest.mark.parametrize("dtype", ["mxfp8", xops.QType("float8_e5m2", 0.5)], ids=str)
def test_codes_that_torch_cannot_unpickle_itself(backend, dtype):
    q = xops.cast(backend.asarray(np.float32([[1, -2, 6]])), dtype)
    restored = pickle.loads(pickle.dumps(q))
    assert restored.qtype == q.qtype and restored.data.dtype == q.data.dtype
    backend.check(xops.cast(restored, "float32"), np.float32([[1, -2, 6]]))
