"""A recorded graph that is run on other shapes or dtypes gives the right answer or an error."""

import io

import pytest

import xops
from tests.ecosystem.uses import INDICES, USES, X

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
x, indices = torch.asarray(X), torch.asarray(INDICES) * 0
REFUSALS = (RuntimeError, AssertionError, IndexError, torch.jit.Error)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def saved_trace(function, *args):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(Module(function), args, check_trace=False), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def pruned_fx(function, *args, **options):
    module = make_fx(Module(function), **options)(*args)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


TRACERS = {
    "jit.trace": saved_trace,
    "frozen": lambda *args: torch.jit.freeze(saved_trace(*args).eval()),
    "make_fx": pruned_fx,
    "symbolic": lambda *args: pruned_fx(*args, tracing_mode="symbolic"),
    "pre_dispatch": lambda *args: pruned_fx(*args, pre_dispatch=True),
    "export": lambda function, *args: torch.export.export(Module(function), args).module(),
}


def global_mean(x):
    return xops.adaptive_pool(x, "mean", (1, 1))


@pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)
def test_a_global_mean_is_never_that_of_a_corner(tracer):
    for side, other in ((8, 16), (16, 8)):
        image = torch.rand(side, side)
        traced = tracer(global_mean, image)
        torch.testing.assert_close(traced(image + 1), image.mean()[None, None] + 1)
        for wrong in (torch.rand(other, other), torch.rand(side, side, side), image.double()):
            with pytest.raises(REFUSALS):
                traced(wrong)


CALLS = {
    **USES,
    "global": lambda x, i: global_mean(x),
    "one cell": lambda x, i: xops.peek(x, {-1: 2}),
    "positions": lambda x, i: xops.argmax_pool(x, (2, 2))[1],
    "size as a number": lambda x, i: xops.broadcast(lambda x: x / x.shape[0], x),
    "elementwise": lambda x, i: xops.broadcast(lambda x: x * 2 + 1, x),
    "out": lambda x, i: xops.cast(x[:1, :, :, 0], "float32", out=x[..., 1].clone()[:1]),
}


@pytest.mark.parametrize("tracer", ["jit.trace", "make_fx"])
@pytest.mark.parametrize("name", CALLS)
def test_every_op_is_right_or_refuses(tracer, name):
    call = CALLS[name]
    for example in (x,) if name == "unpool" else (x[:1], x):
        traced = TRACERS[tracer](call, example, indices)
        torch.testing.assert_close(traced(-example, indices), call(-example, indices))
        others = [example.double(), (example * 9).int(), example[0], example[None], example.transpose(0, 1)]
        others += [torch.cat([example, -example], axis) for axis in range(4)]
        others += [example.narrow(axis, 0, 1) for axis in range(4)]
        for args in [*((other, indices) for other in others), (example, indices.repeat(2, 1))]:
            try:
                found = traced(*args)
            except REFUSALS:
                continue
            torch.testing.assert_close(found, call(*args))


@pytest.mark.parametrize(
    "name", ["min", "mean", "lp", "adaptive", "global", "cast", "quantized", "elementwise"]
)
def test_a_trace_of_one_image_serves_any_batch(name):
    traced = saved_trace(CALLS[name], x[:1], indices)
    torch.testing.assert_close(traced(x, indices), CALLS[name](x, indices))


def test_a_size_that_is_an_option_is_guarded():
    traced = saved_trace(lambda x, like: xops.adaptive_pool(x, "max", like.shape), x, torch.ones(2, 3))
    assert traced(x, torch.zeros(2, 3)).shape == (2, 3, 2, 3)
    with pytest.raises(torch.jit.Error, match="option of 3, but it is 4"):
        traced(x, torch.ones(2, 4))


def test_under_vmap():
    traced = pruned_fx(torch.vmap(global_mean), torch.ones(2, 8, 8))
    with pytest.raises(RuntimeError):
        traced(torch.ones(2, 16, 16))


def test_the_guards_are_ops_of_torch():
    assert "xops::" not in str(saved_trace(global_mean, x).inlined_graph)
    assert "xops" not in pruned_fx(global_mean, x).code
