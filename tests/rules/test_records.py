"""Every element function, reducer, storage format and kind of node has all its rules."""

import inspect
import typing

import numpy as np
import pytest

import xops
from tests.oracle import reductions
from xops._ir import dtypes, graph
from xops._ir.element import Cost
from xops._ir.folds import Folding, Gradient
from xops._ir.formats import FORMATS, Format
from xops._ir.functions import BY_ANY_NAME, FUNCTIONS
from xops._ir.reducers import REDUCTIONS, BagOp, PoolOp
from xops._passes.kinds.base import KINDS, Kind, rules_of


def names_in(annotation):
    parts = typing.get_args(annotation)
    return {name for part in parts for name in ([part] if isinstance(part, str) else names_in(part))}


def test_every_kind_of_node_has_rules():
    declared = {x for x in vars(graph).values() if inspect.isclass(x) and issubclass(x, tuple)} - {
        graph.Along
    }
    assert set(KINDS) == set(typing.get_args(graph.NodeOp)) == declared


@pytest.mark.parametrize("rule", sorted(Kind.__abstractmethods__))
def test_a_kind_that_lacks_a_rule_is_refused(rule):
    others = dict.fromkeys(Kind.__abstractmethods__ - {rule}, print)
    with pytest.raises(TypeError, match=rule):
        rules_of(int)(type("Partial", (Kind,), others))


@pytest.mark.parametrize("name", BY_ANY_NAME)
@pytest.mark.rows("numpy")
def test_every_function_has_a_value_under_each_name(backend, name):
    function = BY_ANY_NAME[name]
    assert callable(function.slope) and function.cost in Cost
    args = [np.array([1, 2, 3], "int32" if "bitwise" in name else "float32")] * function.arity
    result = xops.broadcast(lambda *xs: getattr(xs[0].__array_namespace__(), name)(*xs), *args)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*args) if hasattr(np, name) else getattr(xops, name)(*args)
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_no_spelling_has_two_meanings():
    for field in ("names", "ufuncs"):
        spellings = [name for function in FUNCTIONS.values() for name in getattr(function.spellings, field)]
        assert len(spellings) == len(set(spellings))


def test_the_public_types_name_every_reducer():
    assert names_in(PoolOp) == set(REDUCTIONS)
    assert names_in(BagOp) == {name for name, reduction in REDUCTIONS.items() if reduction.works_on_bags}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_every_reducer_pools_with_padding(backend, name):
    assert REDUCTIONS[name].gradient in Gradient
    x = np.array([2, -3, 0.5, 4], "float32")
    expected = [reductions.reduce(name, x[max(i - 1, 0) : i + 2].tolist()) for i in range(4)]
    result = xops.pool(
        backend.asarray(x), name, 3, stride=1, padding=1, q=0.5 if name == "quantile" else None
    )
    backend.check(result, np.array(expected, reductions.result_dtype(name, x.dtype)), rtol=1e-6)


@pytest.mark.parametrize("name", ["max", "min"])
def test_a_reducer_that_claims_to_be_idempotent_is(name):
    assert {key for key, reduction in REDUCTIONS.items() if reduction.is_idempotent} == {"max", "min"}
    x = np.array([2.0, -3])
    np.testing.assert_array_equal(Folding((REDUCTIONS[name],), (dtypes.float64,)).combine(np, [x], [x]), [x])


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_holds_its_codes(backend, name):
    assert isinstance(FORMATS[name], Format)
    x = np.array([[0, 0.5, 1], [2, 1.5, 3]], "float32")
    if FORMATS[name].dtype.max < 6:  # it has just these two values in common with the others
        x = np.array([[0, 0, 0.5], [0, 0.5, 0.5]], "float32")
    q = xops.cast(backend.asarray(x), xops.QType(name, 0.5))
    backend.check(xops.cast(xops.pool(q, "max", (2, 1)), "float32"), x[1:])


def test_every_packed_dtype_is_a_format():
    assert {name for name, dtype in dtypes.BY_NAME.items() if dtype.is_packed} <= set(FORMATS)
