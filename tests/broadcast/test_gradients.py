"""Gradients of fused functions, from kernels, against those of the same functions in eager torch."""

import itertools
import math

import pytest

import xops
from xops._ir.functions import FUNCTIONS
from xops._ir.slopes import FORMULAS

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
