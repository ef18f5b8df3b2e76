"""Every CUDA schedule, at sizes that take several blocks, wide accesses and extra passes."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import described
from tests.cuda import families
from tests.cuda.families import FAMILIES, check
from xops_backends.cuda import grid

pytestmark = pytest.mark.rows("cuda-host", "cupy-kernel", "torch-cuda-kernel")
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
DTYPES = ("uint8", "int16", "float16", "float32", "float32", "float64")
# Mostly multiples of the lanes, which the other tests' sizes avoid.
SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 48)


def shifted(backend, array, elements):
    """A copy that starts a few elements past an aligned address."""
    memory = backend.asarray(np.concatenate([np.zeros(elements, array.dtype), array.ravel()]))
    return memory[elements:].reshape(array.shape)


@every_family
def test_family(backend, family):
    check(backend, family.function, family.arrays)


@every_family
@pytest.mark.rows("cuda-host")
def test_launches_and_wide_accesses(backend, family):
    gpu, arrays = backend.simulator.GPU, list(map(backend.asarray, family.arrays))
    families.forget_plans()
    before = gpu.calls["cuLaunchKernelEx"], gpu.wide_loads, gpu.wide_stores
    family.function(*arrays)
    after = gpu.calls["cuLaunchKernelEx"], gpu.wide_loads, gpu.wide_stores
    launches, loads, stores = np.subtract(after, before)
    assert (launches, "l" * bool(loads) + "s" * bool(stores)) == (family.launches, family.wide)


@every_family
def test_one_plan_serves_any_alignment(backend, family):
    for elements in (0, 1):
        check(backend, family.function, family.arrays, lambda x, n=elements: shifted(backend, x, n))


def test_an_unaligned_out(backend):
    x = families.data(1027)
    for elements in range(5):
        out = shifted(backend, np.zeros(1027, "float16"), elements)
        backend.check(xops.cast(backend.asarray(x), "float16", out=out), x.astype("float16"))


@pytest.mark.rows("cuda-host")
def test_elements_at_odd_addresses(backend):
    x = families.data(64)
    memory = backend.asarray(np.frombuffer(b"\0" + x.tobytes(), "uint8"))
    backend.check(xops.pool(memory[1:].view("float32"), "max", 4), x.reshape(-1, 4).max(1))


def test_in_place_up_to_the_last_element(backend):
    for length in (1, 1023, 1025, 2047, 2053, 4100):
        x = backend.asarray(np.arange(length, dtype="int32"))
        backend.check(xops.broadcast(lambda x: x + 1, x, out=x), np.arange(1, length + 1, dtype="int32"))


def test_grids_of_more_than_2_to_the_31_tiles(backend, monkeypatch):
    """Their code, on a few."""
    monkeypatch.setattr(grid, "MOST_NARROW", 0)
    families.forget_plans()
    check(backend, families.affine, (families.data(7, 9, 44), families.data(44), families.data(7, 1, 1)))
    check(backend, families.pool("max", (2, 3)), (families.data(7, 9, 44),))


@pytest.mark.no_kernel
@pytest.mark.rows("cuda-host")
def test_division_by_multiplication_is_exact(backend):
    bases = [*range(1, 300), *(2**bits + d for bits in range(9, 31) for d in (-1, 0, 1)), 2**31 - 1]
    for base, multiplier, shift in map(grid._divisor, bases):
        last = (2**31 - 1) // base * base
        assert multiplier < 2**32
        assert all(
            n * multiplier >> shift == n // base for n in (0, base - 1, base, last - 1, last, 2**31 - 1)
        )


def test_the_last_write_of_unpool_wins(backend):
    values = backend.asarray(np.arange(6000.0).reshape(2, 3000))
    places = backend.asarray(np.arange(6000).reshape(2, 3000) % 3)
    expected = [[2997.0, 2998, 2999, 0], [5997, 5998, 5999, 0]]
    backend.check(xops.unpool(values, places, (2, 4), axes=(1,)), expected)


def test_a_bad_index_in_any_part_of_a_long_bag(backend):
    x = backend.asarray(families.data(5, 4))
    for position in (0, 517, 1000):
        indices = np.zeros((1, 1001), "int32")
        indices[0, position] = 5
        with pytest.raises(IndexError, match=str(position)):
            xops.gather_reduce(x, backend.asarray(indices), "sum")


def placed_at_random(backend, rng):
    return lambda x: (
        shifted(backend, x, 2) if x.flags.c_contiguous and draw.chance(rng, 0.15) else backend.asarray(x)
    )


def permuted(rng, x):
    order = rng.permutation(x.ndim) if draw.chance(rng, 0.3) else np.arange(x.ndim)
    return x.transpose(order).copy().transpose(np.argsort(order))


def test_random_maps(backend, seeds):
    for seed in seeds:
        rng = draw.generator(seed, "maps")
        shape = [draw.pick(rng, SIZES) for _ in range(rng.integers(1, 4))]
        shapes = shape, shape, [size if draw.chance(rng) else 1 for size in shape]
        arrays = [permuted(rng, draw.values(rng, tuple(s), draw.pick(rng, DTYPES))) for s in shapes]
        with described([(x.dtype, x.shape, x.strides) for x in arrays]):
            check(backend, families.affine, arrays, placed_at_random(backend, rng))


@pytest.mark.parametrize("scale", [1, 4, 60], ids=["short", "medium", "long"])
def test_random_pools(backend, seeds, scale):
    for seed in seeds:
        rng = draw.generator(seed, "pools", scale)
        count = 1 if scale == 60 else int(rng.integers(1, 3))
        window = [int(rng.integers(1, 5)) * scale for _ in range(count)]
        lengths = [size * draw.pick(rng, (1, 2, 4, 8)) + draw.pick(rng, (0, 0, 0, 1, 16)) for size in window]
        shape = (draw.pick(rng, (1, 3)), *lengths, draw.pick(rng, (1, 1, 1, 2, 3, 4, 8, 16)))
        x = permuted(rng, draw.values(rng, shape, draw.pick(rng, DTYPES), special=draw.chance(rng, 0.2)))
        options = {
            "axes": tuple(range(1, count + 1)),
            "stride": [draw.pick(rng, (1, 2, size, size)) for size in window],
            "padding": [draw.pick(rng, (0, size // 2)) for size in window],
            "dilation": 2
            if all(n >= 2 * k for n, k in zip(lengths, window)) and draw.chance(rng, 0.2)
            else 1,
            "ceil_mode": draw.chance(rng, 0.2),
        }
        op = draw.pick(rng, ("max", "sum", "mean", "argmax"))

        def function(x, op=op, window=window, options=options):
            return (
                xops.argmax_pool(x, window, **options)
                if op == "argmax"
                else xops.pool(x, op, window, **options)
            )

        with described((op, x.dtype, x.shape, x.strides, window, options)):
            check(backend, function, (x,), placed_at_random(backend, rng))


def test_random_bags(backend, seeds):
    for seed in seeds:
        rng = draw.generator(seed, "bags")
        x = permuted(rng, draw.values(rng, (20, draw.pick(rng, SIZES)), draw.pick(rng, DTYPES)))
        indices = rng.integers(-20, 20, (draw.pick(rng, (1, 5)), draw.pick(rng, (3, 130, 2051))))
        starts = np.sort(rng.integers(0, indices.size, 3))
        with described((x.dtype, x.shape, x.strides, indices.shape, starts)):
            place = placed_at_random(backend, rng)
            check(backend, families.bags(draw.pick(rng, ("min", "mean"))), (x, indices), place)
            check(backend, families.ragged_bags, (x, indices.ravel(), starts), place)
