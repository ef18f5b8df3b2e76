"""QArrays in training, under torch.compile, and in torch's files."""

import io

import numpy as np
import pytest

import xops
from xops import QArray, QType

torch = pytest.importorskip("torch")
X = torch.tensor([[1.3, -0.4, 900.0], [0.1, 2.6, -7.7]])
TYPES = [QType("int4", 2.0), QType("float8_e4m3fn", [0.5, 0.25], axis=0), "mxfp8", "q4_0"]


def fake(x, qtype):
    return xops.cast(xops.cast(x, qtype), "float32")


@pytest.mark.parametrize("qtype", TYPES, ids=str)
def test_a_parameter_is_quantized_by_the_kernels_of_a_detached_tensor(qtype):
    w = torch.nn.Parameter(X.clone())
    assert xops.explain(xops.cast, w, qtype) == xops.explain(xops.cast, X, qtype)
    with xops.route("kernel"):
        values = fake(w, qtype)
        values.sum().backward()
    assert torch.equal(values, fake(X, qtype))
    assert w.grad.tolist() == [[1, 1, isinstance(qtype, str)], [1, 1, 1]]


@pytest.mark.parametrize("options", [{"axis": 0}, {"axis": 1, "block": 2, "symmetric": True}], ids=str)
def test_a_calibrated_scale_has_the_same_gradient_on_kernels(options):
    def gradient(route):
        w = torch.nn.Parameter(torch.cat([X, X.abs() - 0.1, 0 * X]))
        with xops.route(route):
            return torch.autograd.grad(xops.calibrate(w, "int8", **options).scale.sum(), w)[0]

    torch.testing.assert_close(gradient("kernel"), expected := gradient("portable"))
    assert expected[0, 2] == pytest.approx(1 / (127 if "block" in options else 255))


def test_changing_the_origin_keeps_the_values_and_refuses_the_gradient():
    x = X.clone().requires_grad_() * 1
    q = xops.cast(x, TYPES[0])
    x *= 100
    values = xops.cast(q, "float32")
    assert torch.equal(values, fake(X, TYPES[0]))
    with pytest.raises(RuntimeError, match="inplace"):
        values.sum().backward()


def rearranged(q):
    return QArray.concat([q[::-1, 1:], q[:, :1]], axis=1)


@pytest.mark.parametrize(
    "wrapper",
    [lambda f: f, xops.fuse, lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")],
    ids=["eager", "fused", "compiled"],
)
@pytest.mark.parametrize("function", [rearranged, lambda q: q[1:]], ids=["concat", "slice"])
def test_slices_and_joins_pass_the_gradient_on(wrapper, function):
    torch.compiler.reset()
    x, scale = X.clone().requires_grad_(), torch.nn.Parameter(torch.tensor([0.5, 0.25]))
    qtype = QType("int8", scale, axis=0)
    found, plain = xops.cast(wrapper(function)(xops.cast(x, qtype)), "float32"), fake(x, qtype)
    expected = torch.cat([plain.flip(0)[:, 1:], plain[:, :1]], 1) if function is rearranged else plain[1:]
    weights = torch.arange(1.0, 1 + expected.numel()).reshape(expected.shape)
    assert torch.equal(found, expected)
    torch.testing.assert_close(*[torch.autograd.grad(y, (x, scale), weights) for y in (found, expected)])


def test_a_cache_grows_without_recompiling():
    torch.compiler.reset()

    def quantized(x):
        return xops.cast(x, xops.calibrate(x, "int4", axis=(0, 1)))

    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def grown(cache, x):
        return QArray.concat([cache, quantized(x)], axis=1)

    x = torch.randn(2, 8, 6, generator=torch.Generator().manual_seed(0))
    cache = grown(quantized(x[:, :4].clone()), x[:, 4:5].clone())
    with torch.compiler.set_stance("fail_on_recompile"):
        for token in range(5, 8):
            cache = grown(cache, x[:, token : token + 1].clone())
    np.testing.assert_array_equal(cache, quantized(x))


def test_gguf_under_compile():
    def there_and_back(q):
        return QArray.from_gguf(q.to_gguf()[: len(q) - 1], "q4_0").to_device("cpu")

    q = xops.cast(torch.linspace(-1, 2, 192).reshape(3, 64), "q4_0")
    np.testing.assert_array_equal(torch.compile(there_and_back, fullgraph=True, backend="eager")(q), q[:2])


def test_to_device():
    x = X.clone().requires_grad_()
    moved = xops.cast(x, xops.calibrate(X, "uint4", axis=0)).to_device("meta")
    values = xops.cast(moved, "float32")
    assert moved.data.is_meta and moved.qtype.scale.is_meta and values.is_meta and values.requires_grad


@pytest.mark.parametrize("qtype", [*TYPES, "nvfp4", QType("uint16", [1, 2], [3, 4], axis=0)], ids=str)
def test_files(qtype):
    q = xops.cast(torch.nn.Parameter(X.T.contiguous().T), qtype)
    torch.save(q.to_arrays(), file := io.BytesIO())
    assert QArray.from_arrays(torch.load(io.BytesIO(file.getvalue()))).qtype == q.qtype
    safetensors = pytest.importorskip("safetensors.torch")
    saved = safetensors.save(q.to_arrays())
    for arrays in (safetensors.load(saved), pytest.importorskip("safetensors.numpy").load(saved)):
        np.testing.assert_array_equal(QArray.from_arrays(arrays), q)
