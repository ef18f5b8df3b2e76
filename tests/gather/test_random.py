"""The gathers against the oracle, over random shapes, dtypes, modes and strides."""

import functools

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, check_all
from tests.matrix import COMPLEX, FLOATS, INTEGERS, REAL


def draw_table(rng):
    shape = list(draw.sizes(rng, rng.integers(1, 5)))
    shape[rng.integers(len(shape))] = draw.pick(rng, (1, 3, 8, 17, 67))
    return draw.restride(
        rng, draw.values(rng, shape, draw.pick(rng, REAL + COMPLEX), special=draw.chance(rng))
    )


def draw_indices(rng, shape, size, mode):
    """Indices into axes of `size` (a number, or one for each entry of the last axis)."""
    dtype = draw.pick(rng, INTEGERS + (("float32", "float64") if mode in ("raise", "fill") else ()))
    reach = np.minimum(np.asarray(size) * (1 if mode == "raise" else 2), 127)
    indices = rng.integers(0 if dtype.startswith("u") else -reach, reach, shape)
    return draw.restride(rng, indices.astype(dtype))


def draw_gather(rng, mode):
    x = draw_table(rng)
    axis = int(rng.integers(x.ndim))
    batch_dims = int(rng.integers(axis + 1))
    own = draw.pick(rng, ((), (1,), (5,), (17,), (67,), (2, 3), (3, 1, 2)))
    indices = draw_indices(rng, x.shape[:batch_dims] + own, x.shape[axis], mode)
    axis -= draw.pick(rng, (0, x.ndim))
    return Call("gather", x, indices, axis=axis, batch_dims=batch_dims, mode=mode, fill_value=1)


def draw_gather_elements(rng, mode):
    x = draw_table(rng)
    axis = int(rng.integers(-x.ndim, x.ndim))
    shape = [size if draw.chance(rng, 0.7) else int(rng.integers(1, size + 1)) for size in x.shape]
    shape[axis] = draw.pick(rng, (1, 2, 17))
    indices = draw_indices(rng, shape, x.shape[axis], mode)
    return Call("gather_elements", x, indices, axis=axis, mode=mode, fill_value=1)


def draw_gather_nd(rng, mode):
    x = draw_table(rng)
    batch_dims = int(rng.integers(x.ndim))
    depth = int(rng.integers(1, x.ndim - batch_dims + 1))
    shape = (*x.shape[:batch_dims], *draw.pick(rng, ((), (1,), (17,), (2, 3))), depth)
    indices = draw_indices(rng, shape, x.shape[batch_dims : batch_dims + depth], mode)
    return Call("gather_nd", x, indices, batch_dims=batch_dims, mode=mode, fill_value=1)


def draw_bags(rng, mode, ragged):
    op, options = draw.pick(rng, ("sum", "sum", "mean", "max", "min")), {"mode": mode, "fill_value": 3}
    shape = (draw.pick(rng, (1, 5, 40)), *draw.pick(rng, ((), (1,), (3,), (16,), (17,), (67,), (2, 5))))
    dtype = draw.pick(rng, (*INTEGERS, *FLOATS, "float32", "float32"))
    x = draw.restride(rng, draw.values(rng, shape, dtype, special=draw.chance(rng, 0.3)))
    bags = () if ragged else draw.sizes(rng, rng.integers(3))
    indices = draw_indices(rng, (*bags, int(rng.integers(1, 27))), len(x), mode)
    if ragged:
        starts = np.sort(rng.integers(0, len(indices) + 1, rng.integers(1, 8)))
        options["offsets"] = draw.restride(rng, starts.astype(draw.pick(rng, ("int32", "int64", "uint8"))))
    if op == "sum" and dtype in FLOATS and draw.chance(rng):
        options["weights"] = draw.restride(rng, draw.values(rng, indices.shape, dtype))
    if draw.chance(rng, 0.4):
        options["padding_index"] = int(indices.flat[0])
    if draw.chance(rng, 0.3):
        options["clamp"] = draw.pick(rng, ((1, None), (None, 6), (2, 5)))
    return Call("gather_reduce", x, indices, op, **options)


FAMILIES = {
    "gather": draw_gather,
    "gather_elements": draw_gather_elements,
    "gather_nd": draw_gather_nd,
    "fixed_bags": functools.partial(draw_bags, ragged=False),
    "ragged_bags": functools.partial(draw_bags, ragged=True),
}


@functools.cache
def random_call(seed, family, modes):
    rng = draw.generator(seed, family, modes)
    return FAMILIES[family](rng, draw.pick(rng, modes))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("modes", [("raise",), ("clip", "wrap", "fill")], ids=["in_range", "out_of_range"])
def test_against_the_oracle(backend, seeds, family, modes):
    check_all(backend, [random_call(seed, family, modes) for seed in seeds])


@pytest.mark.parametrize("dtype", REAL + COMPLEX)
def test_every_dtype_moves_unchanged(backend, dtype):
    rng = draw.generator(0)
    x = draw.every_value(dtype) if dtype == "bool" else draw.any_bits(rng, 134, dtype)
    indices = rng.integers(-len(x), len(x), 67)
    backend.check(xops.gather(backend.asarray(x), backend.asarray(indices)), x[indices], signed_zeros=True)


@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((3000, 129), 0, 4001), ((5000, 3), 0, 90_001), ((301, 1000), 1, 1003), ((100_000,), 0, 400_001)],
    ids=["wide_rows", "narrow_rows", "last_axis", "flat"],
)
def test_sizes_that_use_several_threads(backend, shape, axis, count):
    rng = draw.generator(0)
    x, indices = rng.random(shape, "float32"), rng.integers(-shape[axis], shape[axis], count)
    backend.check(xops.gather(backend.asarray(x), backend.asarray(indices), axis=axis), x.take(indices, axis))
    indices[count // 2] = 777_777
    with pytest.raises(IndexError, match="777777"):
        xops.gather(backend.asarray(x), backend.asarray(indices), axis=axis)


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
def test_bags_against_torch(backend, op):
    torch = pytest.importorskip("torch")
    rng = draw.generator(0)
    x, indices = draw.values(rng, (500, 67), "float32"), rng.integers(0, 500, 20_000)
    offsets = np.sort(np.append(0, rng.integers(0, len(indices), 3000)))
    expected = torch.nn.functional.embedding_bag(
        *map(torch.asarray, (indices, x, offsets)), mode=op, padding_idx=7
    )
    result = Call("gather_reduce", x, indices, op, offsets=offsets, padding_index=7).run(backend.asarray)
    backend.check(result, expected.numpy(), rtol=1e-6)
