"""Scales that training changes, and the gradient of a QArray through `out` and copies."""

import copy
import math
import pickle

import pytest

import xops
from tests.calls import refused

torch = pytest.importorskip("torch")
Parameter = torch.nn.Parameter
X = torch.tensor([[1.3, -0.4, 900.0], [0.1, 2.6, -7.7]])


def there_and_back(x, qtype):
    return xops.cast(xops.cast(x, qtype), "float32")


def by_hand(x, scale):
    """Learned step size quantization, in torch's own ops."""
    scale = scale.float().reshape(-1, 1)
    steps = (x / scale).clamp(-128, 127)
    return (steps + (steps.round() - steps).detach()) * scale


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def check_training(function, scale):
    optimizer = torch.optim.SGD([scale], lr=1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        before, found, expected = scale.detach().clone(), function(X), by_hand(X, scale)
        torch.testing.assert_close(found, expected)
        found.sum().backward()
        (slope,) = torch.autograd.grad(expected.sum(), scale)
        torch.testing.assert_close(scale.grad.float(), slope.float())  # the arithmetic is float32
        optimizer.step()
        assert not torch.equal(scale, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("values", "axis"), [(0.5, None), ([0.5, 0.25], 0)])
@pytest.mark.parametrize("wrapper", [lambda function: function, xops.fuse], ids=["eager", "fused"])
def test_each_step_quantizes_with_the_current_scale(dtype, values, axis, wrapper):
    scale = Parameter(torch.tensor(values, dtype=dtype))
    qtype = xops.QType("int8", scale, axis=axis)
    check_training(wrapper(lambda x: there_and_back(x, qtype)), scale)
    assert qtype.scale.dtype is torch.float32
    assert torch.equal(qtype.scale, scale.float())


@pytest.mark.parametrize("form", ["kept", "fused", "made inside"])
def test_under_compile(form):
    scale = Parameter(torch.tensor([0.5, 0.25]))
    qtype = xops.QType("int8", scale, axis=0)
    function = compiled(
        {
            "kept": lambda x: there_and_back(x, qtype),
            "fused": lambda x: xops.broadcast(lambda x: there_and_back(x, qtype), x),
            "made inside": lambda x: there_and_back(x, xops.QType("int8", scale, axis=0)),
        }[form]
    )
    check_training(function, scale)
    scale.data[1] = -1
    with refused(ValueError, "learned scale", -1.0):
        function(X)


def test_a_type_made_with_no_gradient_at_the_time():
    for context in (torch.no_grad, torch.inference_mode, torch.enable_grad):
        scale = Parameter(torch.tensor(0.5), requires_grad=context is not torch.enable_grad)
        with context():
            qtype = xops.QType("int8", scale)
            there_and_back(X, qtype)
        check_training(lambda x, qtype=qtype: there_and_back(x, qtype), scale.requires_grad_())


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_qarray_keeps_the_scale_that_it_was_made_with(needs_gradient):
    scale, zero = Parameter(torch.tensor(0.5), needs_gradient), Parameter(torch.tensor(3), False)
    qtype = xops.QType("int8", scale, zero)
    q = xops.cast(X, qtype)
    made = [q, xops.QArray(q.data, qtype), compiled(lambda x: xops.cast(x, qtype))(X), copy.deepcopy(q)]
    made += [pickle.loads(pickle.dumps(q)), xops.broadcast(lambda x: xops.cast(x, qtype), X)]
    values = xops.cast(q, "float32")
    assert q.qtype == qtype
    with torch.no_grad():
        scale *= 2
        zero += 1
    assert q.qtype != qtype == xops.QType("int8", 1.0, 4) == xops.cast(X, qtype).qtype
    for earlier in made:
        assert torch.equal(xops.cast(earlier, "float32"), values)


def test_a_plain_tensor_is_copied():
    scale = torch.tensor(0.5)
    qtype = xops.QType("int8", scale)
    scale *= 2
    assert qtype.scale == 0.5


def test_a_copy_of_a_model_learns_its_own_scale():
    model = torch.nn.Module()
    model.scale = Parameter(torch.tensor(0.5))
    model.qtype = xops.QType("int8", model.scale)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)).double()):
        check_training(lambda x, twin=twin: there_and_back(x, twin.qtype), twin.scale)
    assert model.qtype.scale == 0.5


@pytest.mark.parametrize("value", [0.0, -1.0, math.nan, math.inf, 1e-60])
@pytest.mark.parametrize("context", [torch.no_grad, torch.enable_grad])
def test_a_scale_that_has_become_invalid(value, context):
    scale = Parameter(torch.ones(2, dtype=torch.float64))
    qtype = xops.QType("int8", scale, axis=0)
    scale.data[1] = value
    with context(), refused(ValueError, "cast", "learned scale", value, "(1,)"):
        xops.cast(X, qtype)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_follows_the_scale_with_no_op_of_xops():
    class Model(torch.nn.Module):
        def forward(self, x):
            return there_and_back(x, self.qtype)

    model = Model()
    model.scale = Parameter(torch.tensor(0.5))
    model.qtype = xops.QType("int8", model.scale)
    traced = torch.jit.trace(model, X, check_trace=False)
    assert "xops::" not in str(traced.inlined_graph)
    check_training(traced, model.scale)
    model.scale.data.fill_(-1)
    assert traced(X).isnan().all()


@pytest.mark.parametrize("wrapper", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_out_takes_the_current_scale(wrapper):
    scale = Parameter(torch.tensor(0.5))
    qtype = xops.QType("int8", scale)
    out = xops.cast(X, qtype)
    write = wrapper(lambda x: xops.cast(x, qtype, out=out))
    check_training(lambda x: xops.cast(write(x), "float32"), scale)


def test_the_scale_of_given_codes_has_a_gradient_through_another_type():
    scale = Parameter(torch.tensor(0.5))
    q = xops.QArray(torch.tensor([2, 5], dtype=torch.int8), xops.QType("int8", scale))
    there_and_back(q, xops.QType("int16", 0.25)).sum().backward()
    assert scale.grad == 7


QTYPE = xops.QType("int8", 0.5)
ON_QARRAYS = {
    "cast": lambda q, **out: xops.cast(q, QTYPE, **out),
    "gather": lambda q, **out: xops.gather(q, [1, 1], **out),
    "gather_elements": lambda q, **out: xops.gather_elements(q, [[1, 0, 1], [1, 1, 0]], **out),
    "gather_nd": lambda q, **out: xops.gather_nd(q, [[1], [0]], **out),
    "pool": lambda q, **out: xops.pool(q, "max", (1, 3), stride=1, padding="same", **out),
    "adaptive_pool": lambda q, **out: xops.adaptive_pool(q, "mean", (2, 3), **out),
    "dequantize": lambda q, **out: xops.cast(q, "float32", **out),
    "sum": lambda q, **out: xops.pool(q, "sum", (1, 1), **out),
    "gather_reduce": lambda q, **out: xops.gather_reduce(q, [[0, 1], [1, 1]], "sum", **out),
}


def slopes(y, *leaves):
    weighted = xops.cast(y, "float32") * torch.arange(1.0, 7).reshape(2, 3)
    return torch.autograd.grad(weighted.sum(), leaves, materialize_grads=True, retain_graph=True)


@pytest.mark.parametrize("op", ON_QARRAYS.values(), ids=ON_QARRAYS)
def test_the_gradient_through_out_is_that_of_its_last_write(op):
    x, old = X.clone().requires_grad_(), torch.ones(2, 3, requires_grad=True)
    q, out = xops.cast(x, QTYPE), op(xops.cast(old, QTYPE))
    expected, twin = slopes(op(q), x, old), copy.copy(out) if isinstance(out, xops.QArray) else out
    assert expected[0].any()
    assert op(q, out=out) is out
    torch.testing.assert_close(slopes(twin, x, old), expected)
    values = xops.cast(op(xops.cast(-X, QTYPE), out=out), "float32")
    assert torch.equal(values, xops.cast(op(xops.cast(-X, QTYPE)), "float32"))
    assert not (values.requires_grad and slopes(values, x)[0].any())
    if isinstance(out, xops.QArray):
        torch.testing.assert_close(slopes(op(q, out=q), x, old), expected)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_gradient(duplicate):
    leaves = X.clone().requires_grad_(), Parameter(torch.tensor(0.5))
    q = xops.cast(leaves[0], xops.QType("int8", leaves[1]))
    torch.testing.assert_close(slopes(duplicate(q), *leaves), slopes(q, *leaves))
