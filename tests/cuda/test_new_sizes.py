"""Plans that are replayed for new sizes give the bits of exact ones, and seldom need a new kernel."""

import math
from unittest import mock

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described, refused
from tests.cuda import families
from tests.cuda.families import affine, bags, cast, pool, results_of
from tests.cuda.test_schedules import placed_at_random
from tests.safety.test_replays import replayed_recipes
from xops._runtime import dispatch, replays
from xops_backends import counters
from xops_backends.cuda import driver

pytestmark = pytest.mark.rows("cuda-host", "cupy-kernel", "torch-cuda-kernel")
ROWS = 50
IMAGE = {"axes": (0, 1)}


@pytest.fixture(autouse=True)
def no_earlier_sizes():
    families.forget_plans()


def data(*shape, dtype="float64"):
    """Sums of these show any change of order."""
    return (np.sin(np.arange(math.prod(shape)) * 1.7) * 100).astype(dtype).reshape(shape)


def ids(*shape):
    return (np.arange(math.prod(shape)) * 7 % ROWS).reshape(shape)


def unpool(x, places):
    return xops.unpool(x, places, (3, ROWS), axes=(1,))


# For two sizes, the arrays of a call; and the call.
CALLS = {
    "cast": (lambda m, n: [data(m, n, dtype="int8")], cast("float32")),
    "affine": (lambda m, n: [data(*shape, dtype="float32") for shape in [(m, n), (n,), (m, 1)]], affine),
    "transposed": (lambda m, n: [data(m, n), data(n, m).T, data(1)], affine),
    "rows": (lambda m, n: [data(ROWS, n, dtype="float32"), ids(m)], xops.gather),
    "bags": (lambda m, n: [data(ROWS, 6), ids(m // 8 + 1, 4 * n)], bags("sum")),
    "ragged bags": (lambda m, n: [data(ROWS, n), ids(m * 9), np.arange(m) * 9], families.ragged_bags),
    "image": (lambda m, n: [data(m, n, 3, dtype="int8")], pool("max", 3, stride=2, padding=1, **IMAGE)),
    "planes": (lambda m, n: [data(2, m, n)], pool("mean", (2, 3), padding=1, ceil_mode=True)),
    "separable": (lambda m, n: [data(m % 3 + 1, m, n)], pool("sum", (9, 7), stride=1, padding=(4, 3))),
    "global": (lambda m, n: [data(m // 8 + 1, 5 * n)], lambda x: xops.adaptive_pool(x, "sum", 1, axes=1)),
    "tokens": (lambda m, n: [data(2, m, n)], lambda x: xops.adaptive_pool(x, "mean", 1, axes=1)),
    "sliding": (lambda m, n: [data(m * n + 300)], pool("sum", 300, stride=2)),
    "scatter": (lambda m, n: [data(ROWS, n), ids(m), data(m, n)], families.scatter("sum")),
    "unpool": (lambda m, n: [data(3, m + n), ids(3, m + n)], unpool),
}
every_call = pytest.mark.parametrize("name", CALLS)


def bits(backend, call, arrays):
    dispatch._plans.clear()
    return [(x.shape, x.dtype, x.tobytes()) for x in map(backend.to_numpy, results_of(call, arrays))]


def exactly():
    return mock.patch.object(replays, "family_of", lambda *args: None)


def with_gaps(rng, x):
    """The same values, in rows of another pitch."""
    memory = np.zeros((*x.shape[:-1], x.shape[-1] + draw.pick(rng, (1, 2, 16))), x.dtype)
    memory[..., : x.shape[-1]] = x
    return memory[..., : x.shape[-1]]


@every_call
def test_random_sizes_and_strides_give_the_bits_of_exact_plans(backend, name, seeds, monkeypatch):
    (arrays, call), served = CALLS[name], 0
    rng = draw.generator(seeds[0], "new sizes", name)
    place = placed_at_random(backend, rng)
    for turn in range(count := len(seeds) // 2 + 4):
        # In the second half, a call that a general plan has served earns a special one.
        monkeypatch.setattr(replays, "SECONDS_TO_SPECIALISE", 1e-9 if 2 * turn > count else 1e9)
        sizes = [draw.pick(rng, (1, 1, 4)) * int(rng.integers(1, draw.pick(rng, (9, 40)))) for _ in range(2)]
        hosts = [with_gaps(rng, x) if draw.chance(rng, 0.2) else x for x in arrays(*sizes)]
        given = list(map(place, hosts))
        with exactly():
            expected = bits(backend, call, given)
        for _ in range(2):
            with described([(x.shape, x.strides) for x in hosts]), replayed_recipes() as recipes:
                assert bits(backend, call, given) == expected
            served += bool(recipes)
    assert served >= count


@every_call
def test_a_stream_of_new_sizes_is_hardly_planned_or_compiled(backend, name, monkeypatch):
    monkeypatch.setattr(replays, "SECONDS_TO_SPECIALISE", 1e9)
    monkeypatch.setattr(driver.system_driver(), "_kernels", {})  # or earlier tests would have compiled some
    arrays, call = CALLS[name]
    sizes = np.random.default_rng(0).integers(10, 90, (60, 2)).tolist()
    before = counters.compilations
    with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
        for m, n in sizes:
            call(*map(backend.asarray, arrays(m, n)))
    assert planned.call_count <= 16
    methods = 2 if name == "scatter" else 1  # few updates get other kernels than many
    assert counters.compilations - before <= 10 * methods


@pytest.mark.parametrize("op", ["max", "sum", "prod", "lp"])
def test_a_short_window_of_open_size_folds_as_the_unrolled_one(backend, op):
    rng = draw.generator(0, "short windows")
    for size in (3, 4, 7):
        given = [backend.asarray(draw.values(rng, (300, size), "float64", special=True))]
        found = bits(backend, lambda x: xops.adaptive_pool(x, op, 1, axes=1), given)
        with exactly():
            assert found == bits(backend, lambda x: xops.adaptive_pool(x, op, 1, axes=1), given)


def test_a_replayed_check_shows_the_true_sizes(backend):
    for rows in range(60, 64):
        xops.gather(backend.asarray(data(rows, 4)), backend.asarray(np.arange(rows)))
    with refused(IndexError, "index 70 at position 70", "size 70"):
        xops.gather(backend.asarray(data(70, 4)), backend.asarray(np.arange(75)))


@pytest.mark.rows("cuda-host")
def test_a_replayed_plan_serves_only_its_own_device(backend):
    simulator, (arrays, call) = backend.simulator, CALLS["global"]
    for n in range(100, 108):
        (x,), device = arrays(9, n), n % 2
        result = call(simulator.upload(x, device))
        assert (result.ordinal, simulator.GPU.launched[-1].device) == (device, device)
        backend.check(result, x.sum(1, keepdims=True), atol=1e-9)


@pytest.mark.rows("cuda-host")
def test_a_general_kernel_is_wide_where_the_sizes_and_addresses_allow(backend):
    gpu, (arrays, call) = backend.simulator.GPU, CALLS["affine"]
    for n, is_wide in ((41, False), (43, False), (44, True), (45, False), (48, True)):
        before = gpu.wide_stores
        call(*map(backend.asarray, arrays(n + 3, n)))
        assert (gpu.wide_stores > before) == is_wide
