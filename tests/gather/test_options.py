"""Segments, a last offset, negative indices that do not wrap, and elements that are no numbers."""

import functools

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, check_all, refused
from tests.gather.test_random import FAMILIES, draw_bags

TABLE = np.arange(12, dtype="float32").reshape(4, 3)


@functools.cache
def random_bags(seed, layout):
    rng = draw.generator(seed, layout)
    call = draw_bags(rng, mode := draw.pick(rng, ("raise", "clip", "fill")), ragged=True)
    (x, indices, op), options = call.args, call.options
    if draw.chance(rng, 0.25) and "weights" not in options:
        indices = None
        options["offsets"] = np.minimum(options["offsets"], len(x))
    if layout == "last_offset":
        return Call("gather_reduce", x, indices, op, **options, include_last_offset=True)
    size, outside = int(rng.integers(1, 9)), 2 * (mode == "fill")
    segments = rng.integers(-outside, size + outside, len(x if indices is None else indices))
    del options["offsets"]
    segments = draw.restride(rng, segments.astype(draw.pick(rng, ("int8", "int64", "float32"))))
    return Call("gather_reduce", x, indices, op, **options, segments=segments, size=size)


@pytest.mark.parametrize("layout", ["segments", "last_offset"])
def test_bags_against_the_oracle(backend, seeds, layout):
    check_all(backend, [random_bags(seed, layout) for seed in seeds[::2]])


def test_many_unsorted_edges(backend):
    rng = draw.generator(0)
    x, (source, target) = draw.values(rng, (300, 37), "float32"), rng.integers(0, 300, (2, 5001))
    expected = np.zeros_like(x)
    np.add.at(expected, target, x[source])
    backend.check(
        Call("gather_reduce", x, source, "sum", segments=target, size=300).run(backend.asarray), expected
    )


def test_the_mean_of_a_constant_segment_is_that_constant(backend):
    x, segments = np.full(3000, 0.1, "float32"), np.arange(3000) % 7
    backend.check(
        Call("gather_reduce", x, None, "mean", segments=segments, size=7).run(backend.asarray), x[:7]
    )


def test_entries_after_the_last_offset_are_not_read(backend):
    call = Call(
        "gather_reduce", TABLE, np.array([9, 0, 1, 9]), "sum", offsets=[1, 3], include_last_offset=True
    )
    backend.check(call.run(backend.asarray), TABLE[:1] + TABLE[1])


@pytest.mark.parametrize("family", FAMILIES)
def test_negative_indices_that_do_not_wrap(backend, seeds, family):
    rngs = [draw.generator(seed, family) for seed in seeds[::8]]
    calls = [FAMILIES[family](rng, draw.pick(rng, ("clip", "wrap", "fill"))) for rng in rngs]
    check_all(backend, [Call(call.name, *call.args, **call.options, wrap_negative=False) for call in calls])


def bags(**options):
    return Call("gather_reduce", TABLE, options.pop("indices", [0, 1]), "sum", **options)


REFUSED = [
    (Call("gather", np.zeros(300), np.int8([-1]), wrap_negative=False), IndexError, "index -1"),
    (bags(indices=[0, -1], wrap_negative=False), IndexError, "index -1"),
    (bags(segments=[0, -1], size=3), IndexError, "-1 at position 1 of segments"),
    (bags(segments=[3, 0], size=3, mode="clip"), IndexError, "3 at position 0 of segments"),
    (bags(segments=[0, 0], size=0), IndexError, "segments"),
    (bags(indices=[0, 7], segments=[1, 0], size=3), IndexError, "7 at position 1 of indices"),
    (bags(segments=[0, 1]), ValueError, "size"),
    (bags(size=2), ValueError, "segments"),
    (bags(segments=[0, 1], size=-1), ValueError, "size"),
    (bags(segments=[0], size=2), ValueError, "segments"),
    (bags(segments=[0, 1], size=2, offsets=[0]), ValueError, "offsets"),
    (bags(include_last_offset=True), ValueError, "offsets"),
    (bags(offsets=[], include_last_offset=True), ValueError, "offsets"),
    (bags(offsets=[0, 3], include_last_offset=True), ValueError, "from 0 to 3"),
    (bags(indices=None), TypeError, "None"),
]


@pytest.mark.no_kernel
@pytest.mark.parametrize(("call", "error", "word"), REFUSED, ids=[repr(call) for call, *_ in REFUSED])
def test_refused(backend, call, error, word):
    with refused(error, call.name, word):
        call.run(backend.asarray)


ELEMENTS = {
    "datetime64[s]": np.datetime64("NaT"),
    ">m8[D]": np.timedelta64(3, "D"),
    "U3": "é",
    "S5": b"no",
    "i2,f8": (1, 2.5),
    "longdouble": 0.5,
}


@pytest.mark.rows("numpy", "dask")
@pytest.mark.parametrize("dtype", ELEMENTS)
def test_elements_that_are_no_numbers(backend, dtype):
    x, fill = np.arange(100, 124).reshape(4, 6).astype(dtype)[:, ::-2], ELEMENTS[dtype]
    table, indices = backend.xp.asarray(x), np.array([[2, 0], [-1, 1]])
    filled = np.array([x[1], [np.array(fill, dtype)] * 3], dtype)
    out = backend.xp.asarray(np.zeros((3, 2), dtype)).T
    for result, expected in [
        (xops.gather(table, indices.tolist(), axis=-1), x[:, indices]),
        (xops.gather(table, [1, 9], mode="fill", fill_value=fill), filled),
        (xops.gather(table, [9], mode="fill"), np.zeros((1, 3), dtype)),
        (xops.gather(table, [3, 0], out=out), x[[3, 0]]),
        (xops.gather_elements(table, indices.tolist()), np.take_along_axis(x[:, :2], indices, 0)),
        (xops.gather_nd(table, [2, 1]), x[2, 1, ...]),
    ]:
        result = np.asarray(result)
        assert result.shape == expected.shape and result.dtype.name == x.dtype.name
        assert result.tolist() == expected.tolist()
    with refused(IndexError, "gather", 9):
        xops.gather(table, [9])


def test_what_a_string_cannot_hold_is_refused():
    with refused(ValueError, "gather", "fill_value", "missing"):
        xops.gather(np.array(["a", "b"]), [5], mode="fill", fill_value="missing")
    with refused(TypeError, "gather", "dtype"):
        xops.gather(np.zeros(2, "O,i4"), [0])
