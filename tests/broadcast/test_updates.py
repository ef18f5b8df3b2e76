"""Updates in place, views, and captured arrays that change give the unfused answer or are refused."""

import contextlib
import operator
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from array_api_compat import array_namespace

import xops
from tests.calls import refused

X = np.array([1, 2, 3], "float32")
LARGE = 50_000  # float32 elements, too many to copy on every call
on_torch = pytest.mark.rows("torch", "torch-cuda")
with_views = pytest.mark.rows("numpy", "torch", "torch-cuda", "cupy", "array-api-strict")


def view_then_update(x):
    y = x * 2
    view = y[1:]
    y += 100
    return view


def views_of_views(x):
    xp, y = array_namespace(x), x * 2
    view = xp.broadcast_to(xp.expand_dims(y[1:], axis=0), (2, 2))
    y *= y
    y -= 1
    return view + 0


def copy_then_update(x):
    y = array_namespace(x).astype(x, x.dtype)
    y /= 4
    return y + x


def no_copy_then_update(x):
    y = x + 1
    same = array_namespace(x).astype(y, y.dtype, copy=False)
    same *= 3
    return y


def accumulate(x):
    total = array_namespace(x).zeros_like(x)
    for gain in (1, 2):
        total += x * gain
    return total


def element_then_update(x):
    y = x * 2
    first = y[0]
    y += 1
    return y * first


@pytest.mark.parametrize(
    "fn",
    [
        view_then_update,
        views_of_views,
        copy_then_update,
        no_copy_then_update,
        accumulate,
        element_then_update,
    ],
)
def test_updates_of_local_arrays(backend, fn):
    backend.check(xops.broadcast(fn, backend.asarray(X)), backend.to_numpy(fn(backend.asarray(X))))


@with_views
def test_a_view_sees_an_update(backend):
    backend.check(xops.broadcast(view_then_update, backend.asarray(X)), np.float32([104, 106]))


def update_argument(x):
    x += 1
    return x


def update_argument_by_another_name(x):
    y = array_namespace(x).asarray(x)
    y += 1
    return y


def update_view_of_argument(x):
    view = x[1:]
    view += 1
    return x


def update_view(x):
    y = x * 2
    view = y[1:]
    view += 1
    return y


@with_views
def test_an_array_sees_an_update_of_its_view(backend):
    backend.check(xops.broadcast(update_view, backend.asarray(X)), np.float32([2, 5, 7]))


@with_views
@pytest.mark.no_kernel
@pytest.mark.parametrize("changed", [0, 1])
def test_what_a_reshape_may_share_cannot_be_used_after_a_change(backend, changed):
    def fn(x):
        pair = [y := x * 2, array_namespace(x).reshape(y, (3, 1))]
        pair[changed] += 1
        return pair[1 - changed]

    with refused(TypeError, "may or may not share", "copy"):
        xops.broadcast(fn, backend.asarray(X))


@with_views
@pytest.mark.no_kernel
@pytest.mark.parametrize("fn", [update_argument, update_argument_by_another_name, update_view_of_argument])
def test_changing_an_argument_is_refused(backend, fn):
    with refused(TypeError, "in place", "y = y + z"):
        xops.broadcast(fn, backend.asarray(X))


@on_torch
@pytest.mark.no_kernel
@pytest.mark.parametrize("update", ["iadd", "itruediv", "ifloordiv", "imod", "ipow"])
def test_updating_a_real_tensor_with_a_stand_in_is_refused(backend, update):
    total = backend.asarray(X)
    with refused(TypeError, "captured"):
        xops.broadcast(lambda x: getattr(operator, update)(total, x), backend.asarray(X))


def right_or_refused(backend, size):
    """A large tensor is watched rather than copied."""
    watched = backend.name == "torch-cuda" or (backend.name == "torch" and size == LARGE)
    return refused(TypeError, "captured", "copy") if watched else contextlib.nullcontext()


@with_views
@pytest.mark.no_kernel
@pytest.mark.parametrize("size", [2, LARGE])
@pytest.mark.parametrize("rows", [(), (3,)], ids=["same_size", "broadcast"])
def test_a_captured_array_that_changes_between_and_after_its_uses(backend, size, rows):
    w, x = backend.asarray(np.ones(size, "float32")), np.full((*rows, size), 2, "float32")
    other_name = w[...]

    def fn(x):
        y = x * w
        other_name[...] *= 0.5
        y = y + x * w
        other_name[-1] = 99
        return y

    with right_or_refused(backend, size):
        backend.check(xops.broadcast(fn, backend.asarray(x)), x * 1.5)


@with_views
@pytest.mark.no_kernel
@pytest.mark.parametrize("size", [2, LARGE])
@pytest.mark.parametrize("read", [xops.gather, xops.fuse(xops.gather)], ids=["gather", "fused"])
def test_a_captured_table_that_changes_after_a_gather(backend, size, read):
    table = backend.asarray(np.ones(size, "float32"))

    def fn(indices):
        rows = read(table, indices)
        table[1] = 7
        return rows * 10 + read(table, indices)

    with right_or_refused(backend, size):
        backend.check(xops.broadcast(fn, backend.asarray([0, 1])), np.float32([11, 17]))


@pytest.mark.rows("numpy", "torch")
@pytest.mark.no_kernel
def test_changing_an_argument_by_a_captured_name_is_refused(backend):
    state = backend.asarray(X)
    holder = SimpleNamespace(state=state)

    def by_name(x):
        y = x * 2
        state[...] = 0
        return y

    def by_attribute(x):
        y = x * 2
        holder.state *= 0
        return y

    for fn in (by_name, by_attribute):
        with refused(TypeError, "also an argument", "copy"):
            xops.broadcast(fn, state[1:])
        backend.check(xops.broadcast(fn, backend.asarray(X)), X * 2)


@with_views
def test_asarray_of_a_captured_array_is_that_array(backend):
    w = backend.asarray(X)

    def fn(x):
        same = array_namespace(x).asarray(w)
        w[...] = 5
        return x * same

    backend.check(xops.broadcast(fn, backend.asarray(X)), X * 5)


@on_torch
@pytest.mark.parametrize("size", [2, LARGE])
def test_a_captured_inference_tensor_that_changes(backend, size):
    def fn(x):
        w = backend.asarray(np.ones(size, "float32")).clone()
        y = x * w
        w *= 0.5
        return y + x * w

    with backend.xp.inference_mode():
        result = xops.broadcast(fn, backend.asarray(np.full(size, 2, "float32")))
    backend.check(result, np.full(size, 3, "float32"))


@pytest.mark.rows("numpy-kernel")
def test_a_large_captured_table_is_not_copied(backend):
    table, rows = np.ones((100_000, 16), "float32"), np.arange(8)
    fused = xops.fuse(lambda rows: xops.gather(table, rows) * 2)
    fused(rows)
    tracemalloc.start()
    fused(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 100
    table.flags.writeable = False
    assert xops.explain(fused, rows).count("kernel 0") == 1
