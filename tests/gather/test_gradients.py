"""Gradients of scatters and segments, and sparse gradients of tables."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.rows("torch")

INDICES = [[3, 0, 9], [3, -1, 0]]
SEGMENTS = {"segments": [2, 0, 2, 5, 0, 2], "size": 4, "mode": "fill"}
USES = {
    **{
        op: lambda x, u, op=op: xops.scatter(x, INDICES, u.reshape(2, 3, 3), op, mode="drop")
        for op in ("set", "sum", "prod", "max", "min")
    },
    "broadcast": lambda x, u: xops.scatter(x, [2, 2, 0], u[:5, :1], "sum", axis=1),
    "elements": lambda x, u: xops.scatter_elements(x, INDICES, u[:2], mode="clip"),
    "nd": lambda x, u: xops.scatter_nd(x, [[1, 2], [4, 0], [1, 2]], u[0], "max"),
    "segment sum": lambda x, u: xops.gather_reduce(x, [0, 1, 1, 2, 4, 0], "sum", weights=u[:, 0], **SEGMENTS),
    "segment max": lambda x, u: xops.gather_reduce(u, None, "max", **SEGMENTS) * x[0],
    "last offset": lambda x, u: xops.gather_reduce(
        u, None, "mean", offsets=[1, 1, 4], include_last_offset=True
    ),
}


def leaves(*shapes, dtype="float64"):
    rng = draw.generator(0)
    return [torch.tensor(rng.standard_normal(shape).astype(dtype), requires_grad=True) for shape in shapes]


@pytest.mark.no_kernel  # torch differentiates a product
@pytest.mark.parametrize("name", USES)
def test_against_finite_differences(backend, name):
    with xops.route("auto" if backend.route == "kernel" and name == "prod" else backend.route):
        assert torch.autograd.gradcheck(USES[name], leaves((5, 3), (6, 3)), fast_mode=True)


@pytest.mark.parametrize("op", ["max", "min"])
def test_the_first_of_equal_elements_gets_the_gradient(backend, op):
    sign = 1 if op == "max" else -1
    x, updates = (torch.tensor(v, dtype=torch.half, requires_grad=True) for v in ([sign, 0], [sign] * 3))
    xops.scatter(x, [0, 1, 1], updates, op).sum().backward()
    assert (x.grad.tolist(), updates.grad.tolist()) == ([1, 0], [0, 1, 0])


def test_in_place_under_autograd(backend):
    x, updates = leaves((5, 3), (2, 3))
    y = x * 2
    xops.scatter(y, [1, 1], updates, out=y)
    y.sum().backward()
    assert x.grad[:, 0].tolist() == [2, 0, 2, 2, 2] and updates.grad[:, 0].tolist() == [0, 1]


@pytest.mark.rows("jax")
@pytest.mark.parametrize("name", USES)
def test_jax_agrees_with_torch(backend, name):
    given = leaves((5, 3), (6, 3))
    expected = torch.autograd.grad((USES[name](*given) ** 2).sum(), given, materialize_grads=True)
    found = backend.jax.grad(lambda *xs: (USES[name](*xs) ** 2).sum(), (0, 1))(
        *[backend.asarray(x.detach().numpy()) for x in given]
    )
    for gradient, reference in zip(found, expected):
        backend.check(gradient, reference.numpy(), rtol=1e-12)


LOOK_UPS = {
    "gather": lambda x, w, **more: xops.gather(x, [[1, 3], [-1, 77]], mode="fill", **more) * w[0],
    "weights": lambda x, w, **more: xops.gather_reduce(x, [3, 1, 3, 8], "sum", weights=w, **more),
    "padding": lambda x, w, **more: (
        xops.gather_reduce(x, [[1, 0], [3, 8]], "mean", padding_index=0, **more) * w[0]
    ),
    "offsets": lambda x, w, **more: xops.gather_reduce(x, [0, 1, 3, 8], "max", offsets=[1, 3], **more) * w[0],
    "segments": lambda x, w, **more: xops.gather_reduce(
        x, [8, 0, 3, 1], "sum", weights=w, segments=[1, 9, 0, 1], size=3, mode="fill", **more
    ),
}


@pytest.mark.parametrize(("name", "width"), [*[(name, 5) for name in LOOK_UPS], ("segments", 35)])
def test_a_sparse_gradient_has_the_rows_that_were_read(backend, name, width):
    given = leaves((9, width), (4,))
    dense, sparse = (
        torch.autograd.grad((LOOK_UPS[name](*given, sparse_grad=flag) ** 2).sum(), given)
        for flag in (False, True)
    )
    assert sparse[0].indices().tolist() == [[1, 3, 8]]
    torch.testing.assert_close((sparse[0].to_dense(), sparse[1]), dense)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sparse_adam_takes_the_steps_that_it_takes_with_torchs_bags(backend, dtype):
    rng = draw.generator(0)
    ours, theirs = (leaves((50, 8))[0].detach().to(dtype).requires_grad_() for _ in range(2))
    optimizer = torch.optim.SparseAdam([ours, theirs], lr=0.25)
    for count in (5, 9, 14):
        indices, offsets = torch.asarray(rng.integers(0, 50, count)), torch.tensor([0, 2, 2])
        optimizer.zero_grad()
        xops.gather_reduce(ours, indices, "sum", offsets=offsets, sparse_grad=True).sum().backward()
        torch.nn.functional.embedding_bag(indices, theirs, offsets, mode="sum", sparse=True).sum().backward()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("size", [1, 63, 64, 5000, 300_000, 2**36])
def test_a_sparse_gradient_is_coalesced(backend, size):
    rng, table = draw.generator(size), torch.zeros(1, 20).expand(size, 20).requires_grad_()
    for count in (1, 30, 700):
        known = np.append(rng.integers(0, size, count // 2), [0, size - 1, size])  # the last is filled
        ids, seed = rng.choice(known, count), rng.integers(-9, 9, (count, 20)).astype("float32")
        table.grad = None
        xops.gather(table, torch.asarray(ids), mode="fill", sparse_grad=True).backward(torch.asarray(seed))
        rows = np.unique(ids[ids < size])
        assert table.grad.indices().tolist() == [rows.tolist()]
        np.testing.assert_array_equal(table.grad.values(), (rows[:, None] == ids) @ seed)


@pytest.mark.no_kernel
def test_a_sparse_gradient_of_no_rows(backend):
    (x,) = leaves((9, 2))
    with xops.route("auto"):
        xops.gather(x, torch.zeros(0, dtype=torch.int64), sparse_grad=True).sum().backward()
    assert x.grad.indices().shape == (1, 0)


def test_sparse_gradients_accumulate(backend):
    (x,) = leaves((9, 2))
    x.grad = torch.sparse_coo_tensor([[7, 2, 7]], torch.ones(3, 2).double(), (9, 2), check_invariants=True)
    loss = xops.gather(x, [7, 0, 7], sparse_grad=True).sum() + xops.gather(x, [0], sparse_grad=True).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    found = x.grad.coalesce()
    assert (found.indices().tolist(), found.values()[:, 0].tolist()) == ([[0, 2, 7]], [4, 1, 6])


def test_sparse_gradients_under_torch_compile(backend):
    (x,) = leaves((9, 5))

    def loss(x, ids):
        bags = xops.gather_reduce(x, ids, "sum", segments=ids, size=3, sparse_grad=True)
        return xops.gather(x, ids, sparse_grad=True).sum() + bags.sum()

    torch.compile(loss, backend="aot_eager")(x, torch.tensor([2])).backward()
    assert x.grad.is_sparse and x.grad.to_dense()[2].tolist() == [2] * 5


@pytest.mark.no_kernel
def test_where_no_sparse_gradient_can_be_had(backend):
    (x,) = leaves((9, 5))
    with refused(ValueError, "gather", "sparse_grad", "axis"):
        xops.gather(x, [1], axis=1, sparse_grad=True)
    with refused(TypeError, "sparse_grad", "fused"):
        xops.fuse(lambda x: xops.gather(x, [1], sparse_grad=True))(x)
    np.testing.assert_array_equal(xops.gather(np.arange(3), [1], sparse_grad=True), [1])


@pytest.mark.no_kernel
def test_a_gather_of_nothing_has_a_gradient_of_zeros(backend):
    table = torch.ones(4, 3, requires_grad=True)
    xops.gather(table, torch.zeros(0, dtype=torch.int64)).sum().backward()
    assert torch.equal(table.grad, torch.zeros(4, 3))
