"""The named formats: against the oracle, known answers, and torchao and gguf where they are installed."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused
from tests.oracle import named

NAN, INF = np.nan, np.inf
each_format = pytest.mark.parametrize("name", named.RULES)


def weights(shape, seed=0):
    """Rows of very different sizes, with so few digits that many values tie."""
    rng = draw.generator(seed, "named")
    x = rng.normal(0, 1, shape) * 10.0 ** rng.uniform(-3, 2, (*shape[:-1], 1))
    return x.astype(ml_dtypes.float8_e5m2 if seed % 2 else "bfloat16").astype("float32")


def awkward(tiny):
    x = weights((8, 64))
    x[0], x[1], x[2, 40], x[3, 5], x[4, :32] = 0, -0.0, NAN, -INF, x[4, :32] / abs(x[4]).max() * 3e38
    x[5, :32], x[6, 3:5], x[7, 3:5] = x[5, :32] * tiny, (1e3, -1e3), (-1e3, 1e3)
    return x


def data_bytes(backend, q):
    return backend.to_numpy(q.data).view("uint8")


def check(backend, q, x, name):
    data, scales, values = named.quantize(x, name)
    assert q.shape == x.shape
    backend.check(q.qtype.scale, scales)
    backend.check(xops.cast(q, "float32"), values)
    if not np.isnan(scales).any():  # the sign of a NaN is not defined
        np.testing.assert_array_equal(data_bytes(backend, q), data)


@each_format
@pytest.mark.parametrize("shape", [(19, 128), (2, 3, 71)], ids=str)
def test_whole_and_short_blocks(backend, name, shape):
    for seed in (0, 1):
        x = weights(shape, seed)
        check(backend, xops.cast(backend.asarray(x), name), x, name)


@each_format
def test_zero_nan_infinite_and_tiny_blocks(backend, name):
    x = awkward(1 if backend.flushed_dtypes else 1e-39)
    for part in (x[[2, 3] * 3], x[[0, 1] * 3], np.delete(x, [2, 3], 0)):
        if not (backend.flushed_dtypes and name == "nvfp4" and part.max() > 1e38):
            q = xops.cast(backend.asarray(part), name)
            backend.check(xops.cast(q, "float32"), named.quantize(part, name)[2])
            if not backend.flushed_dtypes:  # e8m0's least scale is subnormal
                check(backend, q, part, name)


@pytest.mark.parametrize(
    ("name", "data", "scale"),
    [
        ("mxfp4", [0x61, 0x4F], 2),  # 0.5, 4, -6 (saturated), 2 (a tie)
        ("mxfp8", [0x60, 0x78, 0xFE, 0x72], 2**-5),
        ("nvfp4", [0x51, 0x4F], np.float32(14) / 2688 * 448),
        ("nf4", [0xD8, 0xB0], 14),
        ("q8_0", [9, 73, 0x81, 45], np.float16(14 / 127)),
        ("q4_0", [0xD9, 0xB0], 1.75),
    ],
)
def test_known_answers(backend, name, data, scale):
    q = xops.cast(backend.asarray([1, 8, -14, 5], "float32"), name)
    assert data_bytes(backend, q).tolist() == data
    backend.check(q.qtype.scale, np.float32([scale]))


@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("name", ["mxfp4", "mxfp8", "nvfp4"])
def test_codes_equal_torchaos(backend, name):
    mx, nv = (pytest.importorskip(f"torchao.prototype.mx_formats.{part}_tensor") for part in ("mx", "nvfp4"))
    torch = pytest.importorskip("torch")
    x = np.concatenate(
        [weights((99, 64)), weights((99, 64), 1), awkward(1e-39)[: 2 if name == "nvfp4" else 8]]
    )
    q, tensor = xops.cast(backend.asarray(x), name), torch.from_numpy(x)
    if name == "nvfp4":
        overall = nv.per_tensor_amax_to_scale(tensor.abs().max())
        scale, data = nv.nvfp4_quantize(tensor, 16, overall)
        theirs = xops.QType("float4_e2m1fn", scale, axis=1, block=16, tensor_scale=overall)
    else:
        dtype = torch.float4_e2m1fn_x2 if name == "mxfp4" else torch.float8_e4m3fn
        scale, data = mx.to_mx(tensor, dtype, 32)
        data, theirs = data.view(dtype), xops.QType(dtype, scale, axis=1, block=32, scale_dtype=scale.dtype)
    has_no_nan = ~np.isnan(x).any(1)
    np.testing.assert_array_equal(data_bytes(backend, q)[has_no_nan], data.view(torch.uint8)[has_no_nan])
    backend.check(q.qtype.scale, theirs.scale.numpy())
    backend.check(xops.cast(q, "float32"), xops.cast(xops.QArray(data, theirs), "float32").numpy())


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_codes_equal_ggufs(backend, name):
    gguf = pytest.importorskip("gguf")
    x = np.concatenate([weights((99, 64)), weights((99, 64), 1), awkward(1e-39)])
    with np.errstate(all="ignore"):
        blocks = gguf.quantize(x, gguf.GGMLQuantizationType[name.upper()]).reshape(len(x), 2, -1)
    q, codes = xops.cast(x, name), blocks[..., 2:]
    if name == "q4_0":  # ggml pairs each code with the one 16 places on
        codes = np.concatenate([codes & 15, codes >> 4], -1)
        codes = codes[..., ::2] | codes[..., 1::2] << 4
    np.testing.assert_array_equal(data_bytes(backend, q), codes.reshape(len(x), -1))
    backend.check(
        q.qtype.scale, blocks[..., :2].copy().view("float16")[..., 0].astype("float32"), signed_zeros=True
    )


@pytest.mark.rows("numpy", "cuda-host", "cupy-kernel")
@each_format
def test_gathers_bags_pools_and_fused_functions_read_it(backend, name):
    x, rows = weights((6, 128)), np.array([[4, 0], [5, 5]])
    array, indices, values = backend.asarray(x), backend.asarray(rows), named.quantize(x * 2, name)[2]
    q = xops.broadcast(lambda v: xops.cast(v * 2, name), array)
    check(backend, q, x * 2, name)
    backend.check(
        xops.broadcast(lambda v: xops.cast(xops.cast(v * 2, name), "float32") * 2, array), values * 2
    )
    gathered = xops.gather(q, indices)
    assert gathered.qtype.scale_dtype == q.qtype.scale_dtype
    backend.check(xops.cast(gathered, "float32"), values[rows])
    backend.check(xops.gather_reduce(q, indices, "max"), values[rows].max(1))
    backend.check(xops.pool(q, "min", (2, 1)), np.minimum(values[::2], values[1::2]))


@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "q8_0"])
def test_other_sources_out_and_pickles(backend, name):
    x = weights((4, 64)).astype("bfloat16")
    q = xops.cast(backend.asarray(np.asfortranarray(x)), name)
    check(backend, q, x, name)
    x[1, 1], data = NAN, q.data
    assert xops.cast(backend.asarray(x), name, out=q) is q
    assert q.data is data
    restored = pickle.loads(pickle.dumps(q))
    check(backend, restored, x, name)
    assert restored.qtype == q.qtype


@pytest.mark.no_kernel
@pytest.mark.parametrize("name", ["nvfp4", "q4_0"])
def test_empty_arrays(backend, name):
    for shape in [(0, 64), (3, 0), (0, 5)]:
        q = xops.cast(backend.asarray(np.zeros(shape, "float32")), name)
        backend.check(xops.cast(q, "float32"), np.zeros(shape, "float32"))


@pytest.mark.no_kernel
def test_refused(backend):
    with refused(ValueError, "cast", "mxfp4", "0-d"):
        xops.cast(backend.asarray(1.0), "mxfp4")
    with refused(ValueError, "cast", "rounding"):
        xops.cast(backend.asarray([1.0]), "q8_0", rounding="floor")


@each_format
def test_one_kernel_finds_the_scales_and_the_codes(name):
    text = xops.explain(xops.cast, np.ones((64, 256), "float32"), name)
    assert text.count("rows over") == 1
    assert text.count("windows over") == (name == "nvfp4")


def test_the_gradient_passes_straight_through():
    torch = pytest.importorskip("torch")
    x = torch.tensor(weights((2, 32)), requires_grad=True)
    (xops.cast(xops.cast(x, "mxfp4"), "float32") * 3).sum().backward()
    assert (x.grad == 3).all()
