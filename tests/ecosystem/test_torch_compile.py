"""`torch.compile`, and the tracers that hide a tensor's values."""

import subprocess
import sys

import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import refused
from tests.ecosystem.uses import INDICES, PER_CHANNEL, SMOOTH, USES, X
from xops_backends import counters

torch = pytest.importorskip("torch")
x, indices = torch.asarray(X), torch.asarray(INDICES)


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def every_use(x, i, uses=USES):
    return {name: use(x, i) for name, use in uses.items()}


def test_every_op_compiles_into_one_graph_that_runs_kernels():
    function = compiled(every_use)
    assert_equal(function(x, indices), every_use(x, indices))
    launches = counters.launches
    assert_equal(function(-x, indices), every_use(-x, indices))
    assert counters.launches >= launches + 2 * len(USES)


def test_gradients_of_compiled_code():
    def loss(x):
        uses = {**SMOOTH, "quantized": USES["quantized"]}
        return sum((result**2).sum() for result in every_use(x, indices, uses).values())

    leaf = x.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(leaf), leaf) for f in (compiled(loss), loss)))


def test_torch_func_inside_compiled_code():
    slopes = torch.vmap(torch.func.grad(lambda x: USES["max"](xops.gather(x, indices[0]), None).sum()))
    torch.testing.assert_close(compiled(slopes)(x), slopes(x))


@pytest.mark.slow
def test_inductor():
    def model(x, i):
        return every_use(x.relu() + 1, i)

    images = x.contiguous(memory_format=torch.channels_last)
    assert_equal(compiled(model, "inductor")(images, indices), model(images, indices))
    leaf = images.requires_grad_()
    gradients = [
        torch.autograd.grad(sum(y.sum() for y in f(leaf, indices).values() if y.requires_grad), leaf)
        for f in (compiled(model, "inductor"), model)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_bad_index_raises_when_compiled_code_runs(needs_gradient):
    function, leaf = compiled(USES["gather"]), x.clone().requires_grad_(needs_gradient)
    function(leaf, indices)
    with refused(IndexError, 51, "(0, 0)"):
        function(leaf, indices + 50)


def test_new_shapes_and_numbers_give_new_results():
    def function(x, window, scale):
        return xops.cast(xops.pool(x, "max", (window, 2)), xops.QType("int8", scale)).data

    fast = compiled(function)
    for args in [(x, 2, 0.5), (x[:, :, :5], 3, 0.25), (x[:, :, :4], 4, 0.125)]:
        assert_equal(fast(*args), function(*args))


def test_a_fused_function_sees_what_it_captures_change():
    state = {"gain": 2.0, "bias": torch.ones(7)}

    @xops.fuse
    def scaled(x):
        xp = array_namespace(x)
        y = xp.astype(x, xp.float64) * state["gain"] / x.shape[-1]
        return state["bias"] + y[..., ::-1], xops.cast(2 - y, xops.QType("int8", 0.1)).data

    function = compiled(lambda x: scaled(x))
    for gain in (2.0, 3.0):
        state.update(gain=gain, bias=torch.full((7,), gain))
        assert_equal(function(x), scaled(x))


def test_qarrays_and_out_cross_the_border():
    q = compiled(lambda x: xops.cast(x, PER_CHANNEL))(x)
    assert (q.qtype, q.shape) == (PER_CHANNEL, X.shape)
    assert_equal(q.data, xops.cast(x, PER_CHANNEL).data)
    out = torch.empty_like(x)
    function = compiled(
        lambda q, out: xops.cast(xops.QArray(q.data, q.qtype, shape=q.shape), "float32", out=out)
    )
    assert function(q, out) is out
    assert_equal(out, xops.cast(q, "float32"))


def test_peek_in_a_labelled_tensor():
    table = xops.Tensor.from_blocks("tensor<float>(id{},x[7])", {"id": [10, 30, 20]}, x[0, 0, :3])
    function = compiled(lambda ids: xops.peek(table, {"id": ids}))
    assert_equal(function(torch.tensor([20, 11])), torch.stack([x[0, 0, 2], torch.zeros(7)]))


@pytest.mark.filterwarnings("error:Dynamo")  # it warns if it gets into the planner
def test_numpy_arrays_leave_the_graph():
    torch.compiler.reset()
    assert (torch.compile(lambda: xops.cast(X, "int8"), backend="eager")() == xops.cast(X, "int8")).all()


def test_xops_imports_no_torch_and_compiles_on_its_first_call():
    program = """if True:
        import sys, xops
        assert not {"torch", "jax", "dask", "llvmlite"} & set(sys.modules)
        import torch
        pool = torch.compile(xops.pool, fullgraph=True, backend="eager")
        print(pool(torch.arange(4.0), "max", 2).tolist())
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1.0, 3.0]\n"


class Model(torch.nn.Module):
    def forward(self, x, i):
        return every_use(x, i)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", ["make_fx", "export", "jit.trace"])
def test_a_traced_graph_follows_new_values(tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = {
        "make_fx": lambda: make_fx(Model())(x, indices),
        "export": lambda: torch.export.export(Model(), (x, indices)).module(),
        "jit.trace": lambda: torch.jit.trace(Model(), (x, indices), strict=False, check_trace=False),
    }[tracer]()
    torch.testing.assert_close(traced(x.flip(2), indices.flip(0)), every_use(x.flip(2), indices.flip(0)))
    # An exported program holds only torch's ops, whose assertion cannot name a value.
    with pytest.raises((IndexError, RuntimeError), match="out of range" if tracer == "export" else "51"):
        traced(x, indices + 50)


@pytest.mark.parametrize("name", USES)
def test_meta_tensors_and_inference_mode(name):
    expected, meta = USES[name](x, indices), USES[name](x.to("meta"), indices.to("meta"))
    assert (meta.shape, meta.dtype, meta.is_meta) == (expected.shape, expected.dtype, True)
    with torch.inference_mode(), xops.route("kernel"):
        assert_equal(USES[name](x.clone(), indices.clone()), expected)


@pytest.mark.parametrize("promotion", [None, "numpy"])
def test_a_compiled_fused_function_gives_what_it_gives_eagerly(promotion):
    @xops.fuse(promotion=promotion)
    def fn(image):
        y = image / 256
        view, xp = y[1:], array_namespace(image)
        y += xp.finfo(y.dtype).eps
        y *= 2 if y.dtype == xp.float32 else 3
        return view, image.clip(0.5, 9), 7 / y

    image = torch.arange(1, 20, dtype=torch.uint8)
    assert_equal(compiled(lambda image: fn(image))(image), fn(image))
    assert fn(image)[0].dtype == (torch.float64 if promotion else torch.float32)


@pytest.mark.parametrize("size", [4, 50_000])
def test_a_compiled_fused_function_changes_what_it_captured(size):
    def fn(i):
        table = torch.ones(size)
        rows = xops.gather(table, i) * table[:2]
        table *= 0.5
        return rows + xops.gather(table, i)

    assert_equal(compiled(lambda i: xops.broadcast(fn, i))(torch.tensor([0, 3])), torch.full((2,), 1.5))


@pytest.mark.parametrize("wrap", [lambda fn: fn, xops.fuse], ids=["plain", "fused"])
def test_one_computed_scale_where_the_graph_runs_as_python(wrap):
    def quantized(x):
        return xops.cast(x, xops.calibrate(x, "uint8"))

    x = torch.tensor([-1.0, 0.5, 126.5])
    found = torch.compile(wrap(quantized), backend="eager", fullgraph=True)(x)
    assert (found.data.tolist(), found.qtype) == ([0, 3, 255], xops.QType("uint8", 0.5, 2))
