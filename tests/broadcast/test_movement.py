"""Transposes, reshapes, joins and what is made of them; and costly work on small operands."""

from unittest import mock

import numpy as np
import pytest

import xops
from tests import draw
from tests.broadcast import moves
from tests.broadcast.moves import ByNumPy, ByTorch, Own, fused
from tests.safety import guards, test_general_kernels
from tests.safety.large_cases import laid_out
from tests.safety.processes import isolated, posix_only
from xops._broadcast import movement
from xops._broadcast.trace import current_trace
from xops._ir import dtypes, graph
from xops._runtime import replays
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run

INNER = slice(1, -1)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def flat_rows(x):
    return x.reshape(x.shape[0], -1)


def stacked(xp, *xs):
    return xp.concat([x[..., None] for x in xs], -1)


def rotated_halves(xp, x, c):
    return x * c + xp.concat([-x[..., 32:], x[..., :32]], -1)


def rotated_pairs(xp, x, c):
    a, b = x[..., ::2], x[..., 1::2]
    return xp.reshape(stacked(xp, a * c - b, a + b * c), x.shape)


def assigned_pairs(xp, x):
    return xp.set(xp.set(x, (..., slice(0, None, 2)), x[..., 1::2]), (..., slice(1, None, 2)), -x[..., ::2])


def in_blocks(xp, x):
    blocks = xp.reshape(x * 2, (-1, 32))
    return xp.reshape(blocks - xp.largest(blocks, -1), x.shape)


def in_groups(xp, x, w):
    groups = xp.reshape(x, (2, 4, -1))
    return xp.reshape(groups - xp.largest(groups, -1), x.shape) * w[:, None, None]


def stencil(xp, x):
    return xp.roll(x, 1, 0) + xp.roll(x, -1, 0) + xp.roll(x, 1, 1) + xp.roll(x, -1, 1) - 4 * x


# The function, its operands' shapes, and its kernels on a CPU.
IDIOMS = {
    "rotated halves": (rotated_halves, [(3, 30, 64), (30, 64)], 1),
    "rotated pairs": (rotated_pairs, [(3, 30, 70), (30, 35)], 1),
    "assigned pairs": (assigned_pairs, [(90, 70)], 1),
    "heads": (lambda xp, x: xp.permute(xp.reshape(x + 1, (2, 9, 4, 16)), (0, 2, 1, 3)), [(2, 9, 64)], 1),
    "merged heads": (
        lambda xp, x, y: xp.reshape(xp.permute(x, (0, 2, 1, 3)), y.shape) + y,
        [(2, 4, 9, 16), (2, 9, 64)],
        1,
    ),
    "planes": (lambda xp, x: xp.permute(x + 1, (2, 0, 1)), [(41, 50, 3)], 1),
    "pixels": (lambda xp, x: stacked(xp, x[0], x[1] * 2, x[2]), [(3, 41, 50)], 1),
    "doubled pixels": (lambda xp, x: xp.repeat(x, 2, 1), [(41, 50, 3)], 1),
    "one channel": (lambda xp, x: xp.set(x * 2, (..., 0), 1), [(41, 50, 3)], 1),
    "blocks": (in_blocks, [(9, 96)], 1),
    "maxima of blocks": (lambda xp, x: xp.largest(xp.reshape(x * x, (-1, 32)), -1), [(9, 96)], 1),
    "maxima of a part": (lambda xp, x: xp.largest(xp.reshape(x[1:] + 1, (-1, 32)), -1), [(9, 96)], 1),
    "groups": (in_groups, [(2, 12, 5, 7), (12,)], 1),
    "stencil": (stencil, [(20, 30)], 4),  # the inside, two pairs of edges, and the corners
    "three steps": (lambda xp, x: stencil(xp, stencil(xp, stencil(xp, x))), [(20, 30)], 8),
    "padded": (lambda xp, x: xp.pad(x, ((2, 2), (2, 2)), "reflect") * 2, [(20, 30)], 4),
    "inside": (lambda xp, x: xp.set(x, (INNER, INNER), x[2:, 2:]), [(20, 30)], 3),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idioms(backend, name):
    function, shapes, kernels = IDIOMS[name]
    arrays = [numbers(*shape) for shape in shapes]
    given = list(map(backend.asarray, arrays))
    backend.check(result := fused(function)(*given), function(ByNumPy, *arrays))
    if backend.name in ("numpy", "torch"):
        assert backend.to_numpy(result).flags.c_contiguous
        text = xops.explain(fused(function), *given)
        if backend.route == "kernel":
            assert text.count("\nkernel ") == kernels and "Index" not in text


def test_random_chains(backend, seeds):
    for seed in seeds[:12]:
        rng = draw.generator(seed)
        shape, chain = moves.drawn(rng, most=2000)
        x = numbers(*shape, dtype=draw.pick(rng, ("float32", "uint8", "int32")))
        backend.check(fused(chain)(backend.asarray(x)), chain(ByNumPy, x))


def chains_between_guards(seed, draws):
    allocations = guards.Allocations()
    for number in range(draws):
        rng = draw.generator(seed, number)
        shape, chain = moves.drawn(rng, sizes=(1, 2, 3, 4, 6, 17, 32, 70, 96))
        x = laid_out(rng, numbers(*shape, dtype=draw.pick(rng, ("float32", "uint8", "int16", "float64"))))
        expected, allocations.at_end = chain(ByNumPy, x), draw.chance(rng)
        print(seed, number, flush=True)  # names a case that crashes
        out = laid_out(rng, np.zeros(expected.shape, expected.dtype.name)) if draw.chance(rng) else None
        if out is not None:
            out = guards.guarded_like(out.shape, out.dtype, np.empty_like(out).strides, allocations.at_end)[1]
        with xops.route("kernel"):
            x = guards.guarded_input(x, allocations.at_end)
            result = xops.broadcast(lambda x: chain(Own, x), x, out=out)  # noqa: B023
        np.testing.assert_array_equal(result, expected)


@posix_only
def test_chains_stay_within_their_arrays(seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    isolated(chains_between_guards, seeds[0], 15 * rounds, seconds=120 * rounds)


# As `test_general_kernels.CALLS`.
ON_ANY_SIZES = {
    "roll": ("ab", fused(lambda xp, x: xp.roll(x, 1, 1) - x)),
    "pad": ("ab", fused(lambda xp, x: xp.pad(x, ((1, 0), (0, 2)), "symmetric") * 2)),
    "stack": ("ab ab", fused(lambda xp, x, y: flat_rows(stacked(xp, x, y)))),
    "merge": ("abc", fused(lambda xp, x: flat_rows(xp.permute(x, (1, 0, 2))) + 1)),
    "outer": ("a b", fused(lambda xp, x, y: np.tanh(x)[:, None] * y)),
}


@pytest.mark.rows("numpy-kernel")
def test_an_open_size_of_one_does_not_change_a_flattened_sum(backend, only_general_kernels):
    call = fused(lambda xp, x: xops.adaptive_pool(flat_rows(x * x), "sum", 1, axes=(1,)))
    for a, b, c in ((20, 20, 20), (21, 21, 21), (13, 1, 29)):
        (x,) = test_general_kernels.operands(draw.generator(0), "abc", {"a": a, "b": b, "c": c})
        general = test_general_kernels.bits(call, [x := np.asfortranarray(x)], np.inf)
    with mock.patch.object(replays, "family_of", lambda *args: None):
        assert test_general_kernels.bits(call, [x], 0) == general


def compare_plans(seed, draws):
    with mock.patch.dict(test_general_kernels.CALLS, ON_ANY_SIZES, clear=True):
        test_general_kernels.compare_the_three_plans(seed, draws)


@posix_only
def test_general_plans_give_the_bits_of_exact_ones(seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    isolated(compare_plans, seeds[0], 2 * rounds, seconds=120 * rounds)


@pytest.mark.parametrize("name", ["roll", "stack", "merge"])
@pytest.mark.rows("numpy-kernel")
def test_new_sizes_hardly_stall(backend, name, only_general_kernels):
    (shapes, call), rng = ON_ANY_SIZES[name], draw.generator(0, name)
    sizes = (test_general_kernels.any_sizes(rng, range(5, 60)) for _ in range(200))
    requests = (test_general_kernels.operands(rng, shapes, each) for each in sizes)
    assert test_general_kernels.stalls(call, requests) <= 0.02


@pytest.mark.rows("torch-kernel", "torch-portable")
def test_gradients(backend, seeds):
    torch = backend.xp
    for seed in seeds[:6]:
        rng = draw.generator(seed)
        shape, chain = moves.drawn(rng, most=500)
        x = torch.tensor(rng.standard_normal(shape), requires_grad=True)
        expected = chain(ByTorch(torch), x)
        weights = torch.tensor(rng.standard_normal(expected.shape))
        torch.testing.assert_close(*[torch.autograd.grad(y, x, weights) for y in (fused(chain)(x), expected)])


class Stretched(Op):
    """As the scales of blocks are read."""

    name = "stretched"
    start: int
    count: int

    def define(self, x):
        return graph.view(x, [graph.Along(0, 1, self.start, 4)], (self.count,))


@pytest.mark.parametrize(("start", "count"), [(0, 20), (0, 18), (6, 9), (5, 2)])
@pytest.mark.rows("torch-kernel")
def test_the_gradient_of_a_view_that_repeats(backend, start, count):
    x, weights = backend.asarray(numbers(5)).requires_grad_(), numbers(count)
    (gradient,) = backend.xp.autograd.grad(run(Stretched.of(start, count), (x,)), x, backend.asarray(weights))
    backend.check(gradient, np.bincount((np.arange(count) + start) // 4, weights, 5).astype("float32"))


@pytest.mark.parametrize("mode", moves.MODES)
def test_padding_wider_than_the_axis(backend, mode):
    x, widths = numbers(1, 3), ((2, 3), (11, 8))
    backend.check(Own.pad(backend.asarray(x), widths, mode), np.pad(x, widths, mode))


def test_padding_with_a_value_and_a_range(backend):
    def function(x):
        falling = current_trace.get().record(movement.Arange.of(4, dtypes.int32), (10, -2))
        return run(movement.Pad.of(((1, 1),), "constant"), (x, 7)) + falling

    backend.check(xops.broadcast(function, backend.asarray([1, 2], "int32")), np.int32([17, 9, 8, 11]))


@pytest.mark.rows("numpy-kernel")
def test_results_of_several_shapes_share_their_sources(backend):
    def function(xp, x):
        joined = xp.concat([x, x * 2], 0)
        return joined[:2], joined[:9], xp.reshape(joined, (-1,)), x + 1, joined

    for result, expected in zip(fused(function)(x := numbers(6, 5)), function(ByNumPy, x), strict=True):
        backend.check(result, expected)


def test_empty_arrays(backend):
    x, none = numbers(2, 3), numbers(0, 3)
    function = fused(lambda xp, x, none: xp.concat([none, x, none], 0))
    backend.check(function(backend.asarray(x), backend.asarray(none)), x)
    function = fused(
        lambda xp, none: xp.roll(xp.reshape(xp.pad(none, ((0, 0), (1, 1)), "edge"), (5, 0)), 1, 1)
    )
    backend.check(function(backend.asarray(none)), numbers(5, 0))


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.permute(x, (0, 0)),
        lambda xp, x: xp.reshape(x, (4, -1)),
        lambda xp, x: xp.reshape(x, (-1, -1)),
        lambda xp, x: xp.reshape(x, (-2, -3)),
        lambda xp, x: xp.concat([x, x[:1]], 1),
        lambda xp, x: xp.roll(x, 1, 2),
        lambda xp, x: xp.pad(x, ((0, 0), (-1, 0)), "edge"),
        lambda xp, x: xp.pad(x[:0], ((1, 0), (0, 0)), "wrap"),
        lambda xp, x: xp.repeat(x, -1, 0),
        lambda xp, x: xp.set(x, (0,), x),
    ],
)
def test_what_numpy_refuses_is_refused(function):
    for call in (lambda x: function(ByNumPy, x), fused(function)):
        with pytest.raises(ValueError):
            call(numbers(2, 3))


@pytest.mark.rows("numpy-kernel")
def test_an_index_is_checked_even_if_a_join_drops_it(backend):
    function = fused(lambda xp, x, i: xp.concat([xp.take(x, i, 0), x], 0)[2:])
    with pytest.raises(IndexError, match="index 9"):
        function(numbers(4), np.array([0, 9]))


@pytest.mark.rows("numpy-kernel")
def test_moving_into_the_input(backend):
    for function in (stencil, lambda xp, x: xp.permute(x, (1, 0)), assigned_pairs):
        expected = function(ByNumPy, x := numbers(40, 40)).copy()
        xops.broadcast(lambda x: function(Own, x), x, out=x)  # noqa: B023
        backend.check(x, expected)


@pytest.mark.rows("numpy-kernel")
def test_a_join_of_very_many_pieces(backend):
    def function(xp, x):
        return xp.roll(xp.roll(xp.concat([x[i : i + 1] for i in range(40)], 0), 1, 0), 1, 1)

    backend.check(fused(function)(x := numbers(40, 5)), function(ByNumPy, x))


@pytest.mark.parametrize(
    ("small", "spread"),
    [
        (np.sin, lambda y, i: y[:, None] * i),
        (lambda x: x**2.2, lambda y, i: xops.gather(y, i)),
        (lambda x: 1 / np.sqrt(x), lambda y, i: y * i),
    ],
)
@pytest.mark.rows("numpy-kernel")
def test_costly_work_on_a_small_operand_runs_once(backend, small, spread):
    function = xops.fuse(lambda x, i: spread(small(x), i))
    for size, kernels in ((200, 2), (8, 1)):
        x, i = numbers(size), numbers(size, size, dtype="uint8") % size
        assert xops.explain(function, x, i).count("\nkernel ") == kernels
        backend.check(function(x, i), spread(xops.broadcast(small, x), i))
