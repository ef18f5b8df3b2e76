"""Varying sizes get general kernels, which give the bits of specialised ones and spare a stream stalls."""

import math
from unittest import mock

import numpy as np
import pytest

import xops
from benchmarks.streams.catalog import STREAMS
from benchmarks.streams.peers.with_xops import Xops
from tests import draw
from tests.calls import as_tuple
from tests.safety import guards
from tests.safety.large_cases import laid_out
from tests.safety.processes import isolated, posix_only
from tests.safety.test_replays import counting, on_the_cpu, replayed_recipes
from xops._runtime import dispatch, replays
from xops_backends import counters

pytestmark = pytest.mark.usefixtures("only_general_kernels")

# Either side of the schedules' thresholds.
SIZES = (
    1,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    10,
    12,
    13,
    15,
    16,
    17,
    31,
    32,
    33,
    48,
    49,
    64,
    65,
    128,
    129,
    511,
    512,
    1025,
)
MOST_ELEMENTS = 300_000


def whole(op, axes, **options):
    return lambda x: xops.adaptive_pool(x, op, 1, axes=axes, **options)


def sliding(op, size, axes, stride=1):
    return lambda x: xops.pool(x, op, (size,) * len(axes), axes=axes, stride=stride, padding=size // 2)


def ragged(x, i, weights):
    return xops.gather_reduce(x, i, "sum", offsets=list(range(0, len(i), 5)), weights=weights)


# The operands' shapes, in which a letter is a size that varies and "@" marks indices below "n"; and the call.
CALLS = {
    "bias": ("ab b", xops.fuse(lambda x, bias: x * 3 + bias)),
    "columns": ("abc a1c", xops.fuse(lambda x, gain: x * gain)),
    "rows": ("nb @a", xops.gather),
    "elements": ("an @b", lambda x, i: xops.gather(x, i, axis=1)),
    "bags": ("nc @ab", lambda x, i: xops.gather_reduce(x, i, "mean")),
    "ragged": ("nb @a a", ragged),
    "row sums": ("ab", whole("sum", 1)),
    "row maxima": ("ab", whole("max", 1)),
    "middle sums": ("abc", whole("sum", 1)),
    "plane means": ("abc", whole("mean", (1, 2))),
    "outer sums": ("abc", whole("sum", (0, 2))),
    "norms": ("ab3", whole("lp", 1)),
    "weighted": ("abc ab1", xops.fuse(lambda x, w: whole("sum", 1)(w * x))),
    "softmax": ("ab", xops.fuse(lambda x: (e := np.exp(x / 1000)) / e.sum(1, keepdims=True))),
    "fused sums": ("abc", xops.fuse(lambda x: (x.sum(2) * 3, x.sum(1)))),
    "centred": ("abc", xops.fuse(lambda x: x - x.mean(1, keepdims=True) - x.mean((0, 2), keepdims=True))),
    "small planes": ("abc", sliding("mean", 3, (1, 2))),
    "long windows": ("abc", sliding("sum", 9, (1,))),
    "strided": ("ab", sliding("sum", 6, (1,), stride=2)),
    "channels": ("2abc", sliding("max", 3, (1, 2), stride=2)),
    "adaptive": ("abc", lambda x: xops.adaptive_pool(x, "mean", (2, 5))),
    "running": ("abc", sliding("sum", 17, (1, 2))),
    "argmax": ("abc", lambda x: xops.argmax_pool(x, 3, axes=1, padding=1)),
    "calibrate": ("ab", lambda x: xops.calibrate(x, "int8", axis=0).scale),
}


def operands(rng, shapes, sizes):
    """Floats of all magnitudes, so that any change in the order of a sum shows."""
    for letters in shapes.split():
        shape = [sizes.get(letter) or int(letter) for letter in letters.lstrip("@")]
        if letters[0] == "@":
            yield rng.integers(sizes["n"], size=shape)
        else:
            yield (rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)).astype("float32")


def any_sizes(rng, choices=SIZES):
    while True:
        sizes = {letter: int(draw.pick(rng, choices)) for letter in "abc"}
        if math.prod(sizes.values()) <= MOST_ELEMENTS:
            return sizes | {"n": int(rng.integers(1, 50))}


def bits(call, arrays, seconds):
    dispatch._plans.clear()
    with mock.patch.object(replays, "SECONDS_TO_SPECIALISE", seconds), xops.route("kernel"):
        return [(x.shape, x.strides, x.tobytes()) for x in as_tuple(call(*arrays))]


def compare_the_three_plans(seed, draws):
    allocations, general = guards.Allocations(), 0
    for name, (shapes, call) in CALLS.items():
        rng = draw.generator(seed, name)
        replays._families.clear()
        for size in (20, 21):  # so that every size is free
            bits(call, operands(rng, shapes, dict.fromkeys("abcn", size)), math.inf)
        for _ in range(draws):
            sizes, allocations.at_end = any_sizes(rng), draw.chance(rng)
            layout = draw.pick(rng, (np.asarray, np.asarray, np.asfortranarray, lambda x: laid_out(rng, x)))  # noqa: B023
            arrays = [
                guards.guarded_input(layout(x), allocations.at_end) for x in operands(rng, shapes, sizes)
            ]
            print(name, seed, [(x.shape, x.strides) for x in arrays], flush=True)  # names a case that crashes
            with mock.patch.object(replays, "family_of", lambda *args: None):
                exact = bits(call, arrays, 0)
            with replayed_recipes() as recipes:
                assert bits(call, arrays, math.inf) == exact
            general += bool(recipes)
            assert bits(call, arrays, 0) == exact
    assert general > draws * len(CALLS) // 2


@posix_only
def test_general_special_and_exact_plans_give_the_same_bits(seeds, pytestconfig):
    rounds = pytestconfig.getoption("rounds")
    isolated(compare_the_three_plans, seeds[0], -(-rounds // 8), seconds=120 * rounds)


@pytest.mark.parametrize("name", ["row sums", "middle sums"])
@pytest.mark.rows("numpy-kernel")
def test_a_short_sum_has_the_same_bits_in_any_batch_and_plan(backend, name):
    (shapes, call), rng = CALLS[name], draw.generator(0, name)
    for size in (40, 41):
        bits(call, operands(rng, shapes, dict.fromkeys("abc", size)), math.inf)
    for length in (3, 7, 13, 29):
        (x,) = operands(rng, shapes, {"a": 20, "b": length, "c": 24})
        general = bits(call, [x], math.inf)
        with mock.patch.object(replays, "family_of", lambda *args: None):
            assert bits(call, [x], 0) == general
        assert general[0][2].startswith(bits(call, [x[:1]], math.inf)[0][2])


@pytest.mark.parametrize("axes", [None, 0, 1, (0, 2), (0, 1)])
@pytest.mark.rows("numpy-kernel")
def test_a_long_float32_sum_has_the_same_bits_in_any_plan(backend, axes):
    call, rng = xops.fuse(lambda x: x[:, :, 1:].sum(axes)), draw.generator(0)
    for size in (20, 21):
        bits(call, [np.ones((size, size + 2, size + 4), "float32")], math.inf)
    for shape in [(1100, 5, 21), (3, 1100, 21), (1, 2, 9001), (70, 70, 80)]:
        x = rng.standard_normal(shape, "float32")
        general = bits(call, [x], math.inf)
        with mock.patch.object(replays, "family_of", lambda *args: None):
            assert bits(call, [x], 0) == general


@pytest.mark.rows("numpy-kernel")
def test_tiles_do_not_change_the_order_of_a_sum(backend):
    (shapes, call), rng = CALLS["small planes"], draw.generator(0)
    for size in (20, 21):
        bits(call, operands(rng, shapes, dict.fromkeys("abc", size)), math.inf)
    arrays = list(operands(rng, shapes, {"a": 8, "b": 511, "c": 1}))
    general = bits(call, arrays, math.inf)
    with mock.patch.object(replays, "family_of", lambda *args: None):
        assert bits(call, arrays, 0) == general


def stalls(call, requests):
    """The share of the calls after the first 20 that plan or compile."""
    stalled = []
    with counting(replays, "planned") as planned:
        for request in requests:
            before = planned.call_count, counters.compilations
            call(*request)
            stalled.append(before != (planned.call_count, counters.compilations))
    assert stalled[0]
    return np.mean(stalled[20:])


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.rows("numpy-kernel")
def test_the_serving_streams_hardly_stall(backend, name):
    constants, requests = STREAMS[name].draw(1, 320)
    assert stalls(getattr(Xops(), STREAMS[name].job)(*constants), requests) <= 0.01


@pytest.mark.rows("numpy-kernel")
def test_a_batch_of_short_sentences_needs_no_kernels_of_its_own(backend, only_general_kernels):
    serve, compilations = Xops().sentence_vectors(), []
    for shape in [(28, 109), (31, 190), (10, 9), (19, 16), (12, 17)]:
        serve(np.ones((*shape, 384), "float32"), np.ones(shape, "float32"))
        compilations.append(counters.compilations)
    assert compilations[-1] == compilations[1]


@pytest.mark.parametrize(
    "name", ["bias", "rows", "elements", "ragged", "row sums", "row maxima", "calibrate"]
)
@on_the_cpu
def test_streams_of_all_widths_hardly_stall(backend, name):
    (shapes, call), rng = CALLS[name], draw.generator(0, name)
    requests = (operands(rng, shapes, any_sizes(rng, range(1, 140))) for _ in range(320))
    assert stalls(call, (map(backend.asarray, request) for request in requests)) <= 0.01


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.rows("numpy-kernel")
def test_only_a_hot_size_that_gains_from_it_is_specialised(backend, width):
    (shapes, call), rng = CALLS["bias"], draw.generator(0)
    for size in (200, 201):
        call(*operands(rng, shapes, {"a": size, "b": size}))
    (family,) = replays._families.values()
    for rows in range(5000, 5004):
        x, bias = operands(rng, shapes, {"a": rows, "b": width})
        with mock.patch.object(replays, "SECONDS_TO_SPECIALISE", math.inf if rows == 5000 else 1e-9):
            backend.check(call(x, bias), x * 3 + bias)
        *_, tapes, _ = family._known
        special = tapes.find(x.shape + x.strides + bias.shape + bias.strides)
        assert bool(special) == (rows > 5000 and width == 3)
