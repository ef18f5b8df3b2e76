"""Arrays that are no longer, or never were, what they are said to be."""

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.rules.ops import X, every_op, every_op_with_out
from tests.safety.test_odd_arrays import OTHERS
from xops._pool.definitions import AdaptivePool
from xops._runtime.definitions import FinishedGraph
from xops._runtime.dispatch import run
from xops._runtime.operands import node_for


def test_a_finished_graph_refuses_other_operands(backend):
    largest = AdaptivePool.of("max", None, False, False, 2, None, (1, 1), None)
    definition = FinishedGraph("pool", [largest.define(node_for(0, X))])
    backend.check(run(definition, [backend.asarray(X)])[0], X.max(keepdims=True))
    for other in (X[:2], np.tile(X, 2), X.T, X[None]):
        with refused(ValueError, "pool", X.shape, other.shape):
            run(definition, [backend.asarray(other)])
    with refused(TypeError, "pool", "float32", "int32"):
        run(definition, [backend.asarray(X.view("int32"))])
    with refused(TypeError, "pool", "number"):
        run(definition, [1.0, backend.asarray(X)])


def with_storage_of(nbytes, tensor):
    tensor = tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
    tensor.untyped_storage().resize_(nbytes)
    return tensor


@every_op
@pytest.mark.rows("torch")
def test_a_storage_that_was_shrunk_or_freed(backend, op):
    call = op(X)
    call.check(backend)  # so that there is a plan
    for nbytes in (0, X.nbytes - 1):
        x = with_storage_of(nbytes, backend.asarray(X))
        with refused(ValueError, call.name, "shrunk or freed", X.nbytes):
            call.run(lambda array, x=x: x if array is X else backend.asarray(array))


@every_op_with_out
@pytest.mark.rows("torch")
def test_out_whose_storage_was_shrunk(backend, op):
    call = op(X)
    out = call.run(backend.asarray, out=backend.asarray(call.expected))
    with refused(ValueError, call.name, "shrunk or freed"):
        call.run(backend.asarray, out=with_storage_of(4, out))


@pytest.mark.rows("torch")
def test_views_past_the_end_of_a_storage(backend):
    whole = backend.xp.arange(8.0)
    first, last, spaced = whole[:4], whole[4:], whole[::2]
    xops.cast(spaced, "int8")
    whole.untyped_storage().resize_(24)
    backend.check(xops.cast(first, "int8"), np.int8([0, 1, 2, 3]))
    for view in (last, spaced):
        with refused(ValueError, "shrunk or freed"):
            xops.cast(view, "int8")


@pytest.mark.no_kernel
@pytest.mark.rows("torch")
def test_the_other_functions_refuse_a_freed_storage(backend):
    torch = backend.xp
    for function in (*OTHERS.values(), lambda x: xops.QType("int8", x, axis=0, block=1)):
        with refused(ValueError, "shrunk or freed"):
            function(with_storage_of(0, backend.asarray(X)))
    with refused((ValueError, RuntimeError), "storage"):
        xops.peek(with_storage_of(0, backend.asarray(X)), {0: 1})
    for length in (5, 6):  # a second length is padded
        indices = with_storage_of(0, torch.zeros(length, dtype=torch.int64))
        with refused(ValueError, "shrunk or freed"):
            xops.gather_reduce(backend.asarray(X), indices, "sum", offsets=torch.tensor([0]))


@pytest.mark.rows("torch-kernel")
@pytest.mark.parametrize("change", [lambda x: x[:1].clone(), lambda x: x.repeat(2, 2), lambda x: x.half()])
def test_data_replaced_between_forward_and_backward(backend, change):
    for function in (
        lambda x: xops.pool(x, "lp", (2, 2)),
        lambda x: xops.pool(x, "mean", (2, 2)),
        lambda x: xops.gather_reduce(x, [[0, 5]], "max"),
    ):
        x = backend.asarray(X).requires_grad_()
        loss = function(x).sum()
        x.data = change(x.data)
        with refused((TypeError, ValueError, RuntimeError)):
            loss.backward()


@pytest.mark.rows("torch-kernel")
def test_an_input_may_be_freed_if_the_backward_pass_does_not_read_it(backend):
    leaf = backend.xp.ones(4, requires_grad=True)
    x = leaf * 2
    mean, norm = (xops.pool(x, op, 2).sum() for op in ("mean", "lp"))
    x.untyped_storage().resize_(0)
    with refused(ValueError, "shrunk or freed"):
        norm.backward()
    mean.backward()
    assert leaf.grad.tolist() == [1, 1, 1, 1]


class Liar(np.ndarray):
    shape, strides, ndim, dtype = (600, 1700), (8, 4800), 2, np.dtype("float64")


@every_op
@pytest.mark.rows("numpy")
def test_a_subclass_that_misstates_its_layout(backend, op):
    call = op(X)
    call.compare(backend, call.run(lambda array: array.view(Liar)))


@pytest.mark.rows("numpy")
def test_such_a_subclass_with_packed_codes(backend):
    qtype = xops.QType("int4", 2.0)
    q, indices = xops.cast(X, qtype), np.array([3, 1, 2])
    assert xops.cast(X.view(Liar), qtype).shape == X.shape
    assert xops.QArray(q.data.view(Liar), qtype, shape=X.shape).shape == X.shape
    assert xops.gather(q, indices.view(Liar), axis=1).shape == (6, 3)


@pytest.mark.no_kernel
@pytest.mark.rows("numpy", "torch")
def test_a_packed_out_of_another_length(backend):
    qtype = xops.QType("int4", 2.0)
    q, out = (xops.cast(backend.asarray(x), qtype) for x in (X[:, :5], X[:, :6]))
    for call in (
        lambda: xops.cast(q, qtype, out=out),
        lambda: xops.gather(q, range(6), out=out),
        lambda: xops.pool(q, "max", (1, 1), out=out),
    ):
        with refused(ValueError, "out has shape (6, 6)", "size 5"):
            call()


@pytest.mark.rows("numpy")
def test_the_scale_of_a_list_cannot_be_reshaped(backend):
    q = xops.cast(X, xops.QType("int8", [0.5] * 6, axis=0))
    expected = xops.cast(q, "float32")
    q.qtype.scale.shape = (2, 3)
    backend.check(xops.cast(q, "float32"), expected)


ON_QARRAYS = (
    lambda q: xops.cast(q, "float32"),
    lambda q: xops.gather(q, [0]),
    lambda q: xops.gather_reduce(q, [[0]], "sum"),
    lambda q: xops.pool(q, "max", 1, axes=0),
    lambda q: xops.broadcast(lambda q: xops.cast(q, "float32"), q),
)


@pytest.mark.rows("numpy")
@pytest.mark.parametrize("op", ON_QARRAYS)
def test_a_qarray_whose_arrays_were_changed_in_place(backend, op):
    for storage, change, error in [
        ("int8", lambda q: setattr(q.data, "dtype", "uint8"), TypeError),
        ("int16", lambda q: setattr(q.data, "dtype", "int8"), TypeError),
        ("int4", lambda q: setattr(q.data, "dtype", "int8"), TypeError),
        ("int4", lambda q: q.data.resize((6, 2), refcheck=False), ValueError),
        ("int8", lambda q: q.qtype.scale.resize(2, refcheck=False), ValueError),
        ("int8", lambda q: q.qtype._zero.resize(2, refcheck=False), ValueError),  # `zero_point` is a copy
    ]:
        q = xops.cast(X, xops.QType(storage, np.ones(6), np.arange(6), axis=0))
        op(q)
        change(q)
        with refused(error):
            op(q)


@pytest.mark.rows("jax")
@pytest.mark.parametrize("op", ON_QARRAYS)
def test_a_qarray_whose_leaves_were_mapped(backend, op):
    q = xops.cast(backend.asarray(X), xops.QType("int4", 2.0))
    for change, error in ((lambda x: x[:, :2], ValueError), (lambda x: x.astype("float32"), TypeError)):
        with refused(error, "int4"):
            op(backend.jax.tree.map(change, q))
