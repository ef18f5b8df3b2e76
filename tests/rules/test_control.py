"""`route`, `explain`, and the kernel cache."""

import itertools

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused
from tests.rules.ops import X, every_op
from xops_backends import counters


@every_op
def test_explain_names_the_route(backend, op):
    call = op(X)
    call.check(backend)
    args = [backend.asarray(value) if isinstance(value, np.ndarray) else value for value in call.args]
    text = xops.explain(getattr(xops, call.name), *args, **call.options)
    assert text.startswith(f"route: {backend.route}"), text


@every_op
def test_routes_nest_and_the_portable_one_launches_nothing(backend, op):
    launches = counters.launches
    with xops.route("portable"):
        op(X).check(backend)
    assert counters.launches == launches
    op(X).check(backend)
    assert (counters.launches > launches) == (backend.route == "kernel")


@every_op
def test_a_new_size_compiles_nothing(backend, op):
    rng, compilations = draw.generator(0), set()
    # Rows too long for a kernel of their own, which a bag has for the longest.
    first, second = (259, 389) if op(X).name == "gather_reduce" else (131, 197)
    for shape in [(8, first), (8, first), (11, second)]:
        op(draw.values(rng, shape, "float32")).check(backend)
        compilations.add(counters.compilations)
    assert len(compilations) == 1


@every_op
@pytest.mark.rows("numpy-kernel", "torch-kernel")
def test_short_rows_compile_nothing_either(backend, op, only_general_kernels):
    """An adaptive pool has another kernel where its windows divide an axis evenly, and here none do."""
    rng, compilations = draw.generator(0), []
    for shape in [
        (8, 131),
        (11, 197),
        *itertools.product((7, 40), (4, 6, 7, 8, 12, 16, 17, 32, 33, 64, 128)),
    ]:
        op(draw.values(rng, shape, "float32")).check(backend)
        compilations.append(counters.compilations)
    assert compilations[-1] == compilations[1]


def test_new_scales_clamps_and_fill_values_compile_nothing(backend):
    x, compilations = backend.asarray(X), set()
    for number in (3, 5, 7):
        quantized = xops.cast(x, xops.QType("int8", number, number))
        backend.check(quantized.data, (np.rint(X / number) + number).astype("int8"))
        backend.check(xops.pool(x, "max", (1,), clamp=(-number, number)), X.clip(-number, number))
        backend.check(
            xops.gather(x, [99], mode="fill", fill_value=number), np.full((1, 17), number, "float32")
        )
        compilations.add(counters.compilations)
    assert len(compilations) == 1


@pytest.mark.rows("array-api-strict")
def test_the_kernel_route_says_why_it_cannot_run(backend):
    with xops.route("kernel"), refused((TypeError, ValueError), "kernel"):
        xops.cast(backend.asarray(X), "int8")


def test_an_unknown_route_is_refused():
    with refused(ValueError, "route", "fastest"), xops.route("fastest"):
        pass
