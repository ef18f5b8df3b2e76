"""Gradients of fused functions, from kernels, against those of the same functions in eager torch."""

import itertools
import math
import random

import pytest

import xops
from xops._ir.functions import FUNCTIONS
from xops._ir.slopes import FORMULAS
from xops_backends import counters

torch = pytest.importorskip("torch")

EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.0, -3.0, 7.25, math.inf, -math.inf, math.nan]
# torch has no slope for the first two, and the manual has its own rules for the others.
NOT_AS_TORCH = {"heaviside", "floor_divide", "where", "clip"}
TORCH_NAMES = {"positive": "clone", "conj": "clone"}


def gradients(function, operands, second=False):
    """Of a weighted sum of the results, or of the squares of those gradients."""
    operands = [x.detach().requires_grad_(x.requires_grad) for x in operands]
    leaves, results = [x for x in operands if x.requires_grad], function(*operands)
    results = [y for y in (results if isinstance(results, tuple) else [results]) if y.requires_grad]
    seeds = [(torch.arange(y.numel()).reshape(y.shape) % 7 - 2.5).to(y.dtype) for y in results]
    found = torch.autograd.grad(results, leaves, seeds, create_graph=second, materialize_grads=True)
    if second:
        total = sum((x * x).sum() for x in found) + sum(x.sum() for x in leaves)
        found = torch.autograd.grad(total, leaves, materialize_grads=True)
    return found


def by_kernels(function):
    def call(*operands):
        with xops.route("kernel"):
            return xops.broadcast(function, *operands)

    return call


def applied(name, *args):
    if name in ("erf", "sigmoid"):
        return getattr(xops, name)(*args)
    return getattr(args[0].__array_namespace__(), name)(*args)


def learned(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=torch.float64).to(dtype).requires_grad_()


@pytest.mark.parametrize("name", sorted(set(FORMULAS) - NOT_AS_TORCH))
def test_every_slope_at_kinks_zeros_and_infinities(name):
    points = torch.tensor(list(itertools.product(EDGES, repeat=FUNCTIONS[name].arity)))
    operands = [x.clone().requires_grad_() for x in points.T]
    expected = gradients(getattr(torch, TORCH_NAMES.get(name, name)), operands)
    found = gradients(by_kernels(lambda *args: applied(name, *args)), operands)
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_a_tie_goes_to_the_first_argument_and_so_does_a_bound():
    a, b = (torch.tensor(x, requires_grad=True) for x in ([1.0, 2.0, 3.0], [2.0, 2.0, 2.0]))
    for name, expected in [("maximum", [0, -1.5, -0.5]), ("minimum", [-2.5, -1.5, 0])]:
        assert gradients(by_kernels(lambda a, b: applied(name, a, b)), [a, b])[0].tolist() == expected  # noqa: B023
    found = gradients(by_kernels(lambda a, b: applied("clip", a, b, b + 0.5)), [a, b])
    assert [x.tolist() for x in found] == [[0, -1.5, 0], [-2.5, 0, -0.5]]


def test_a_saturated_cast_has_no_slope():
    x = torch.tensor([1.0, 1e6, -1e6], requires_grad=True)
    (found,) = gradients(by_kernels(lambda x: xops.cast(x, "float16", overflow="saturate")), [x])
    assert found.tolist() == [-2.5, 0, 0]


def test_an_operand_that_the_backward_pass_does_not_read_may_change():
    x, w = learned(5), torch.randn(5, dtype=torch.float64)
    hidden = x * 1
    y = by_kernels(lambda hidden, w: hidden * w + 1)(hidden, w)
    hidden += y
    torch.testing.assert_close(torch.autograd.grad(hidden.sum(), x)[0], w + 1)


def test_an_input_may_be_the_out():
    x = learned(5)
    hidden = x * 1
    xops.broadcast(lambda hidden: hidden * hidden, hidden, out=hidden)
    torch.testing.assert_close(torch.autograd.grad(hidden.sum(), x)[0], 2 * x)


ROWS, PAIRS = torch.tensor([[2, 0, 2], [1, 1, 3]]), torch.tensor([[0, 1], [3, 2], [0, 1]])
COLUMNS = torch.tensor([[0, 0], [4, 1], [2, 2], [3, 0]])
GATHERS = {
    "rows": (ROWS, xops.gather, lambda x, i: x[i]),
    "one row": (torch.tensor(2), xops.gather, lambda x, i: x[i]),
    "last axis": (ROWS, lambda x, i: xops.gather(x, i, axis=2), lambda x, i: x[:, :, i]),
    "coordinates": (PAIRS, xops.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]]),
    "elements": (
        COLUMNS,
        lambda x, i: xops.gather_elements(x, i[:, :, None] + i[:, :1, None] * 0, axis=1),
        lambda x, i: x.gather(1, i[:, :, None]),
    ),
}


@pytest.mark.parametrize("second", [False, True])
@pytest.mark.parametrize("name", GATHERS)
def test_gathers(name, second):
    torch.manual_seed(0)
    (indices, ours, theirs), x = GATHERS[name], learned(4, 5, 1 if name == "elements" else 6)
    found = gradients(by_kernels(lambda x, i: ours(x, i) ** 2), [x, indices], second)
    torch.testing.assert_close(found, gradients(lambda x, i: theirs(x, i) ** 2, [x, indices], second))


# Whole functions.

F = torch.nn.functional


def plain_softmax(x, axis):
    powers = (x - x.amax(axis, keepdim=True)).exp()
    return powers / powers.sum(axis, keepdim=True)


def plain_log_sum(x, axis):
    top = x.amax(axis)
    return (top + (x - top.unsqueeze(axis)).exp().sum(axis).log()).unsqueeze(axis) * x


def plain_layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 0.1).sqrt() * weight + bias


def rotated(x):
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), dim=-1)


# Each takes the value so far, an operand that broadcasts to it, and an axis, and keeps the shape.
STEPS = [
    lambda x, y, axis: x * y,
    lambda x, y, axis: x - y * 2,
    lambda x, y, axis: x / (y * y + 1),
    lambda x, y, axis: torch.where(x > y, x, y * 0.5),
    lambda x, y, axis: torch.tanh(x) + torch.erf(y),
    lambda x, y, axis: (x * x + 0.5).log() * y.abs(),
    lambda x, y, axis: (x.abs() + 1) ** torch.sigmoid(y),
    lambda x, y, axis: F.silu(x) * y,
    lambda x, y, axis: F.gelu(x) + y.detach(),
    lambda x, y, axis: x * x.sum(axis, keepdim=True).sigmoid(),
    lambda x, y, axis: x - x.amax(axis, keepdim=True),
    lambda x, y, axis: x * (x - x.amin(axis, keepdim=True)).sigmoid(),
    lambda x, y, axis: (x - x.amax(axis, keepdim=True)).exp() / (x.exp().sum(axis, keepdim=True) + 1),
    lambda x, y, axis: x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 0.1) * y,
    lambda x, y, axis: x / (x.var(axis, keepdim=True) + 1),
    lambda x, y, axis: x + (x * y).mean(),
    lambda x, y, axis: torch.softmax(x, axis),
    lambda x, y, axis: torch.log_softmax(x * y, axis),
    lambda x, y, axis: plain_softmax(x + y, axis),
    lambda x, y, axis: plain_log_sum(x, axis),
    lambda x, y, axis: plain_layer_norm(x, y, y),
    lambda x, y, axis: x + rotated(x) * y,
    lambda x, y, axis: x.flip(axis) * x.roll(1, axis),
    lambda x, y, axis: x.transpose(0, -1).reshape(x.shape) * y,
    lambda x, y, axis: x * x[..., :1] + x[-1],
]


def drawn(rng):
    """A function, and one that draws operands for it."""
    rank = rng.randint(1, 3)
    program = [(rng.choice(STEPS), rng.randrange(2), rng.randrange(rank)) for _ in range(rng.randint(1, 3))]
    spans = [[rng.random() < 0.6 for _ in range(rng.randint(0, rank))] for _ in range(2)]
    learns, several = [rng.random() < 0.7 for _ in range(2)], rng.random() < 0.3

    def function(x, *others):
        results = [x]
        for step, other, axis in program:
            results.append(step(results[-1], others[other], axis))
        return (results[-1], results[1] * 2, x > 0) if several else results[-1]

    def operands():
        shape = [rng.choice([2, 3, 7, 19]) for _ in range(rank - 1)] + [rng.choice([2, 5, 33, 150])]
        x = learned(*shape) if rng.random() < 0.7 else learned(*shape[::-1]).permute(*range(rank)[::-1])
        sizes = [[n if is_whole else 1 for n, is_whole in zip(shape[::-1], span)][::-1] for span in spans]
        return [x, *[learned(*size).requires_grad_(flag) for size, flag in zip(sizes, learns)]]

    return function, operands


@pytest.mark.parametrize("seed", range(16))
def test_random_functions(seed):
    torch.manual_seed(seed)
    function, draw_operands = drawn(random.Random(seed))
    for second in [False, False, True][: 3 if seed % 4 == 0 else 1]:  # new sizes replay the plans
        operands = draw_operands()
        found = gradients(by_kernels(function), operands, second)
        torch.testing.assert_close(found, gradients(function, operands, second))


BLOCKS = {
    "softmax": (lambda x, w, b: torch.softmax(x, -1), 1),
    "softmax by hand": (lambda x, w, b: plain_softmax(x, -1), 1),
    "SwiGLU": (lambda x, w, b: F.silu(x) * x, 1),
    "layer norm": (lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b), 2),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_backward_pass_takes_few_kernels_and_saves_only_inputs(name):
    function, kernels = BLOCKS[name]
    operands = [learned(*shape, dtype=torch.float32) for shape in [(9, 200), (200,), (200,)]]
    y = xops.broadcast(function, *operands)
    assert {x.data_ptr() for x in y.grad_fn.saved_tensors} <= {x.data_ptr() for x in operands}
    before = counters.launches
    y.backward(torch.ones_like(y))
    assert 1 <= counters.launches - before <= kernels
    torch.testing.assert_close(gradients(by_kernels(function), operands), gradients(function, operands))


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_dividing_by_a_sum_whose_square_leaves_the_range(size):
    def function(x):
        return x / x.sum(-1, keepdim=True)

    x = (torch.arange(1.0, 19).reshape(2, 9) * size).requires_grad_()
    (found,), (expected,) = gradients(by_kernels(function), [x]), gradients(function, [x])
    torch.testing.assert_close(found * size, expected * size)


def test_transforms_and_the_compiler():
    torch.manual_seed(0)
    function, operands = xops.fuse(plain_layer_norm), (learned(3, 6), learned(6), learned())
    assert torch.autograd.gradcheck(
        function, operands, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    expected = gradients(plain_layer_norm, operands)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(gradients(compiled, operands), expected)
    torch.testing.assert_close(gradients(torch.vmap(function, (0, None, None)), operands), expected)


def rms_norm_in_float32(x, weight, bias):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rereading(x, weight, bias):
    return torch.where(x > 0, x * x, x * weight) + rotated(x) * x + x[:1] * bias


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", [rms_norm_in_float32, plain_layer_norm, rereading])
def test_half_precision(function, dtype):
    torch.manual_seed(0)
    operands = [learned(*shape, dtype=dtype) for shape in [(600, 40), (40,), (40,)]]
    exact = gradients(function, [x.float() for x in operands])
    for found, right in zip(gradients(by_kernels(function), operands), exact):
        assert found.dtype is dtype
        assert (found - right).abs().max() <= 2 * torch.finfo(dtype).eps * right.abs().max()


@pytest.mark.parametrize("shape", [(3701, 1001), (3, 401, 1000)])
def test_large_rows_with_their_columns(shape):
    """The first is written past the caches. In both, one kernel also sums the blocks of the columns."""
    torch.manual_seed(0)
    operands = [learned(*size, dtype=torch.float32) for size in (shape, shape[-1:], shape[-1:])]
    exact = [x.double() for x in operands]
    torch.testing.assert_close(by_kernels(plain_layer_norm)(*operands), plain_layer_norm(*exact).float())
    for found, right in zip(
        gradients(by_kernels(plain_layer_norm), operands), gradients(plain_layer_norm, exact)
    ):
        assert (found - right).abs().max() <= 1e-5 * right.abs().max()
