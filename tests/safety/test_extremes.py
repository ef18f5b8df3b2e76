"""Arguments and sizes near the limits give the right value or a clear error, quickly."""

import itertools

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described, refused
from tests.rules.ops import X
from tests.safety import extremes, guards
from tests.safety.processes import isolated, posix_only

LIMIT = 2**40


@posix_only
@pytest.mark.slow
def test_every_argument_with_every_absurd_value():
    isolated(extremes.check_each_argument, 0, 1)


@posix_only
def test_every_argument_with_some_absurd_values(seeds):
    isolated(extremes.check_each_argument, seeds[0], 23)


def taps_by_arithmetic(length, size, stride, dilation, before, after):
    """The elements in each window, found without visiting any padding. None if there are too many windows."""
    outputs = (before + length + after - (size - 1) * dilation - 1) // stride + 1
    if outputs > 40:
        return None
    starts = [i * stride - before for i in range(outputs)]
    return [[j for j in range(length) if j in range(at, at + size * dilation, dilation)] for at in starts]


def check_vast_windows(seed, count):
    extremes.limit_memory()
    rng, allocations, checked = draw.generator(seed, "vast"), guards.Allocations(), 0
    numbers = (1, 1, 2, 3, 5, 2**15, 2**30, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**39, LIMIT - 1, LIMIT)
    while checked < count:
        length, channels = draw.pick(rng, (1, 2, 7, 70)), draw.pick(rng, (1, 3, 20))
        size, stride, dilation = (draw.pick(rng, numbers) for _ in range(3))
        span = (size - 1) * dilation
        padding = [max(draw.pick(rng, (0, span, span // 2, span - 2, stride)), 0) for _ in range(2)]
        taps = taps_by_arithmetic(length, size, stride, dilation, *padding)
        if taps is None or max(span, *padding) > LIMIT or max(span, stride) < 2**15:
            continue
        allocations.at_end = draw.chance(rng)
        x = guards.guarded_input(draw.values(rng, (length, channels), "float32"), allocations.at_end)
        geometry = {"axes": 0, "stride": stride, "dilation": dilation, "padding": [padding]}
        op, checked = draw.pick(rng, ("sum", "max", "mean")), checked + bool(taps and all(taps))
        for route in ("portable", "kernel"):
            with described((x.shape, op, size, geometry, route)), xops.route(route):
                if taps and all(taps):
                    expected = [getattr(np, op)(x[rows], axis=0) for rows in taps]
                    np.testing.assert_allclose(xops.pool(x, op, size, **geometry), expected, rtol=1e-6)
                else:
                    with refused(ValueError, "pool", "window"):
                        xops.pool(x, op, size, **geometry)


@posix_only
def test_vast_windows_strides_and_padding_over_a_few_elements(seeds):
    isolated(check_vast_windows, seeds[0], len(seeds))


def repeated(backend, *shape):
    return backend.xp.broadcast_to(backend.asarray(1, "float32"), shape)


@pytest.mark.no_kernel
@pytest.mark.rows("numpy", "torch")
@pytest.mark.parametrize("size", [2**48, 2**60])
def test_a_result_too_large_to_allocate(backend, size):
    x, indices = backend.asarray(X), backend.xp.broadcast_to(backend.asarray(0), (size // 16, 1))
    calls = {
        "cast": lambda: xops.cast(repeated(backend, size), "float64"),
        "broadcast": lambda: xops.broadcast(np.add, repeated(backend, size, 1), repeated(backend, 4096)),
        "gather": lambda: xops.gather(x, indices),
        "gather_reduce": lambda: xops.gather_reduce(x, indices, "sum"),
        "pool": lambda: xops.pool(repeated(backend, size), "mean", 3, stride=1, padding=1),
        "adaptive_pool": lambda: xops.adaptive_pool(x, "mean", (size >> 24, 2**24)),
        "unpool": lambda: xops.unpool(x[0], list(range(17)), (size,), axes=0),
    }
    for name, call in calls.items():
        with refused(MemoryError, name):
            call()


@pytest.mark.rows("numpy-kernel")
def test_positions_beyond_32_bits(backend):
    x = np.broadcast_to(X[:, None], (6, 2**50, 17))
    backend.check(xops.gather_nd(x, [[5, 2**50 - 1], [-2, -(2**50)]]), X[[5, -2]])
    with refused(IndexError, 2**50):
        xops.gather_nd(x, [[5, 2**50]])


@pytest.mark.rows("numpy")
def test_any_stride_of_an_axis_of_one(backend):
    for stride, op in itertools.product((2**63 - 1, -(2**63)), ("max", "sum")):
        x = np.lib.stride_tricks.as_strided(X, (1, 17), (stride, 4))
        backend.check(xops.gather(x, [0, -1]), X[[0, 0]])
        backend.check(xops.pool(x, op, (3, 1), padding=(1, 0)), X[:1])


@pytest.mark.no_kernel
def test_limits_are_named(backend):
    x = backend.asarray(X)
    with refused(ValueError, "pool", "2**40"):
        xops.pool(x, "max", (2**63 - 1, 1), padding="same")
    with refused(ValueError, "unpool", "shape", 64):
        xops.unpool(x, x, range(2**62), axes=0)
    with refused(OverflowError, "broadcast"):
        xops.broadcast(lambda x: x + 10**400, x)
    with refused(TypeError, "cast", "out"):
        xops.cast(x, "int8", out=())


CHAINS = {
    "halving": (lambda x: x[::2] + x[1::2], 16),
    "stencil": (lambda x: (x[1:] + x[:-1]) / 2, 150),
    "pools": (lambda x: xops.pool(x, "max", 3, stride=1, padding=1), 300),
}


@pytest.mark.parametrize(("step", "length"), CHAINS.values(), ids=CHAINS)
def test_a_chain_too_tangled_for_a_kernel_takes_the_portable_route(step, length):
    def chain(x):
        for _ in range(length):
            x = step(x)
        return x

    x = draw.values(draw.generator(0), 1 << 16, "float64")
    np.testing.assert_array_equal(xops.broadcast(chain, x), chain(x))
    assert xops.explain(xops.broadcast, chain, x).startswith("route: portable")


@pytest.mark.rows("numpy", "torch", "cuda-host", "cupy", "torch-cuda")
@pytest.mark.parametrize("longest", [2047, 2048, 2049, 4096, 300_000])
def test_one_long_bag_among_many_short_ones_is_summed_accurately(backend, longest):
    table, indices = backend.asarray([[0.1, 1]], "float32"), backend.asarray(np.zeros(longest + 999, "int8"))
    sums = xops.gather_reduce(table, indices, "sum", offsets=backend.asarray(np.arange(1000)))
    backend.check(sums[:, 1], np.float32([1] * 999 + [longest]))
    backend.check(sums[-1, :1], np.float32([0.1 * longest]), rtol=1e-4)
