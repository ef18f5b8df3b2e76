"""A plan that is replayed for new sizes does just what an exact one does, and touches no other byte."""

import contextlib
import gc
import sys
from unittest import mock

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import as_tuple, described, refused
from tests.safety import guards
from tests.safety.large_cases import FAMILIES, laid_out
from tests.safety.processes import isolated, posix_only
from xops._ir import sizes
from xops._runtime import dispatch, replays
from xops._runtime.tapes import Tapes
from xops_backends.cpu import launch

on_the_cpu = pytest.mark.rows("numpy-kernel", "torch-kernel")
TABLE = np.arange(5000 * 8, dtype="float32").reshape(5000, 8)


@pytest.fixture(autouse=True)
def no_earlier_sizes():
    dispatch._plans.clear()
    replays._families.clear()


@contextlib.contextmanager
def counting(owner, name):
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        yield spy


def outcome(case, convert):
    dispatch._plans.clear()
    try:
        with xops.route("kernel"):
            return [(x.shape, x.strides, x.dtype, x.tobytes()) for x in as_tuple(case.run(convert))]
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        return type(error), str(error)


def cropper(rng, case):
    """Cuts some sizes short, alike in all the case's arrays. Most stay near, to pass the same guards."""
    known = sorted({size for x in case.arrays for size in x.shape if size > 1}) or [1]
    varying = {draw.pick(rng, known) for _ in range(2)} | {known[-1]}
    layout = draw.pick(rng, (np.asarray, np.ascontiguousarray, np.ascontiguousarray, np.asfortranarray, None))

    def crop():
        is_near = draw.chance(rng, 0.8)
        new = {n: int(rng.integers(n - n // 8 - 1 if is_near else 0, n + 1)) for n in varying}
        at_end, made = draw.chance(rng), {}

        def convert(x):
            if id(x) not in made:
                part = x[(*(slice(new.get(size)) for size in x.shape), ...)]
                if part.size and part.ndim:
                    part = guards.guarded_input(layout(part) if layout else laid_out(rng, part), at_end)
                made[id(x)] = part
            return made[id(x)]

        return at_end, convert

    return crop


@contextlib.contextmanager
def replayed_recipes():
    """A list of the recipes that tapes give within the block."""
    recipes, replayed = [], replays.Family.replayed

    def noted(*args):
        if run := replayed(*args):
            recipes.append(run.__self__)
        return run

    # A kernel that was evicted and compiled again would make equal recipes differ.
    with (
        mock.patch.object(replays.Family, "replayed", noted),
        mock.patch.object(launch._kernels, "capacity", sys.maxsize),
    ):
        yield recipes


def compare_with_exact_plans(family, first_seed, cases, least_replays):
    allocations, served = guards.Allocations(), 0
    for seed in range(first_seed, first_seed + cases):
        rng = draw.generator(seed, family, "replay")
        case = FAMILIES[family](rng)
        print(f"{family} {seed}: {case}"[:1000], flush=True)  # the last line names the case that crashed
        crop = cropper(rng, case)
        for _ in range(14):
            allocations.at_end, convert = crop()
            with described(f"{family} {seed}: {case}"), replayed_recipes() as recipes:
                found = outcome(case, convert)
                if recipes:
                    served += 1
                    with mock.patch.object(replays, "family_of", lambda *args: None):
                        assert found == outcome(case, convert)
    assert served >= least_replays


@posix_only
@pytest.mark.parametrize("family", ["maps", "gathers", "bags", "pools", "rows"])
def test_random_sizes_between_guard_pages(family, seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    isolated(compare_with_exact_plans, family, seeds[0], 14 * rounds, 1, seconds=120 * rounds)


def ones(*shape, dtype="float32"):
    return np.broadcast_to(np.ones((), dtype), shape).copy()


def ids(n):
    return np.arange(n) % len(TABLE)


# For two sizes, the arrays of a call; and the call.
CALLS = {
    "cast": (lambda m, n: [ones(m, n)], lambda x: xops.cast(x, "int8")),
    "transposed": (lambda m, n: [ones(m, n).T[::2]], lambda x: xops.cast(x, "float64")),
    "calibrate": (lambda m, n: [ones(m, n)], lambda x: xops.calibrate(x, "int8", axis=0).scale),
    "gather": (lambda m, n: [ones(m, n), ids(m + n) % m], xops.gather),
    "bags": (
        lambda m, n: [TABLE, ids(m * n), np.arange(m) * n],
        lambda x, i, starts: xops.gather_reduce(x, i, "mean", offsets=starts),
    ),
    "scatter": (lambda m, n: [ones(m, n), ids(m + n) % m, ones(m + n, n)], xops.scatter),
    "segments": (
        lambda m, n: [ones(m, 40), ids(m + n) % m],
        lambda x, i: xops.gather_reduce(x, i, "mean", segments=i, size=len(x) + 1),
    ),
    "max": (
        lambda m, n: [ones(m, n, 3, dtype="uint8")],
        lambda x: xops.pool(x, "max", 3, axes=(0, 1), padding=1),
    ),
    "mean": (lambda m, n: [ones(2, m, n)], lambda x: xops.pool(x, "mean", (3, 3), stride=1, padding=1)),
    "fused": (
        lambda m, n: [ones(m, n), ones(m, 1)],
        xops.fuse(lambda x, a: xops.cast(x[:, 1:] * a + 2, "int8")),
    ),
    "global": (lambda m, n: [ones(m, n, 16)], lambda x: xops.adaptive_pool(x, "sum", 1, axes=1)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.rows("numpy-kernel")
def test_every_size_across_the_thresholds_gets_the_exact_recipe(backend, name):
    """With tapes that may specialise, since an exact plan does."""
    arrays, call = CALLS[name]
    with (
        replayed_recipes() as compared,
        mock.patch.object(replays, "Tapes", lambda free, is_general=False: Tapes(free)),
    ):
        for m, n in [*((m, 70) for m in range(1, 140)), *((70, n) for n in range(30, 300))]:
            given, before = arrays(m, n), len(compared)
            dispatch._plans.clear()
            call(*given)
            if len(compared) > before:
                dispatch._plans.clear()
                with mock.patch.object(replays, "family_of", lambda *args: None):
                    call(*given)
                (exact,) = dispatch._plans.values()
                assert compared[-1] == exact.__self__, (m, n)
    assert len(compared) > 200


@pytest.mark.parametrize("name", ["cast", "calibrate", "gather", "bags", "fused"])
@on_the_cpu
def test_a_stream_of_new_sizes_is_hardly_planned(backend, name):
    arrays, call = CALLS[name]
    with counting(replays, "planned") as planned:
        for m in range(300, 500):
            call(*map(backend.asarray, arrays(m, 72)))
    assert planned.call_count <= 4


@pytest.mark.parametrize("in_place", [False, True])
@on_the_cpu
def test_calls_with_an_out_are_replayed(backend, in_place):
    scaled = xops.fuse(lambda x: x * 2 + 1)
    with counting(replays, "planned") as planned:
        for m in range(300, 400):
            x = backend.asarray(ones(m, 72))
            out = x if in_place else backend.asarray(ones(m, 72))
            assert scaled(x, out=out) is out
            backend.check(out, ones(m, 72) * 3)
    assert planned.call_count <= 3
    with refused(ValueError, "out has shape (349, 72)", "(350, 72)"):
        scaled(backend.asarray(ones(350, 72)), out=backend.asarray(ones(349, 72)))


@on_the_cpu
def test_a_replayed_call_sees_that_its_out_overlaps(backend):
    for size in range(5000, 5020):
        values = np.arange(size + 1, dtype="int32")
        x = backend.asarray(values.copy())
        xops.cast(x[:-1], "int32", out=x[1:])
        backend.check(x[1:], values[:-1])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
@on_the_cpu
def test_new_fill_values_clamps_and_scales_are_not_planned(backend, dtype):
    values = np.arange(-300, 300, dtype=dtype).reshape(-1, 2)
    x, beyond = backend.asarray(values), backend.asarray(np.asarray([[999]]))
    with counting(replays, "planned") as planned:
        for n in range(10, 60):
            backend.check(xops.gather(x, beyond[0], mode="fill", fill_value=n), np.full((1, 2), n, dtype))
            backend.check(xops.pool(x, "max", (1,), clamp=(-n - 0.0, n)), values.clip(-n, n))
            found = xops.gather_reduce(x, beyond, "max", mode="fill", fill_value=-n, clamp=(None, -20.0))
            backend.check(found, np.full((1, 2), min(-n, -20), dtype))
            q = xops.gather(
                xops.cast(x, xops.QType("int8", 1 / n)), beyond[0], mode="fill", fill_value=100 / n
            )
            backend.check(q.data, np.full((1, 2), 100, "int8"))
    assert planned.call_count <= 8
    with refused(OverflowError, "fill_value 40000", "int16"):
        xops.gather(xops.cast(x, "int16"), beyond, mode="fill", fill_value=40000)


@pytest.mark.rows("numpy-kernel")
def test_a_family_that_spent_its_tapes_earns_more(backend):
    for size in (100, 101):
        xops.cast(ones(size), "int8")
    (family,) = replays._families.values()
    family._credit = 0
    with counting(dispatch, "make_plan") as planned:
        for size in range(9000, 9200):
            xops.cast(ones(size), "int8")
    assert planned.call_count <= replays._PLANS_PER_TAPE


@on_the_cpu
def test_errors_show_the_true_sizes(backend):
    for rows in range(100, 110):
        xops.gather(backend.asarray(TABLE[:rows]), backend.asarray(ids(rows)))
    with (
        refused(IndexError, "index 123 at position 123", "size 123"),
        replayed_recipes() as recipes,
    ):
        xops.gather(backend.asarray(TABLE[:123]), backend.asarray(ids(140)))
    assert recipes
    for length in range(20, 30):
        xops.pool(backend.asarray(ones(length)), "max", 9)
    with refused(ValueError, "padded axis of 7"):
        xops.pool(backend.asarray(ones(7)), "max", 9)


@on_the_cpu
def test_a_sum_that_overflows_runs_again(backend):
    for rows in range(100, 110):
        x = np.tile(np.float32([3e38, 3e38, -3e38, -2e38]), (rows, 1))
        backend.check(xops.pool(backend.asarray(x), "sum", 4, axes=1), ones(rows, 1) * 1e38, rtol=1e-6)


@pytest.mark.rows("numpy-kernel")
def test_memory_does_not_grow_with_the_number_of_sizes(backend):
    x, used = np.ones(40_000, "int8"), []
    for first in (10_000, 20_000):
        for size in range(first, first + 8192):  # a multiple of the cache's period
            xops.cast(x[:size], "uint8")
        gc.collect()
        used.append(sys.getallocatedblocks())
    assert used[1] - used[0] < 800  # a tenth of a block for each size


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        repr,
        range,
        lambda n: [0] * n,
        lambda n: {7: 1}.get(n),
        lambda n: np.arange(n),
        "{}".format,
    ],
)
def test_any_other_use_of_a_size_pins_it(use):
    with sizes.Tape([5], [0]) as tape:
        with contextlib.suppress(TypeError):
            use(tape.sizes[0])
            assert type(tape.replay_for((1,))([6])) is int
        assert tape.replay_for((tape.sizes[0] + 1,))([5]) == (6,)
