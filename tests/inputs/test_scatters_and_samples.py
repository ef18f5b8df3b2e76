"""The records of the scatters, segments, `sample` and `resize`, and of quantized types with no data."""

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.inputs import test_masked
from tests.inputs.test_masked import INDICES, X

xr = pytest.importorskip("xarray")
GRID = xr.DataArray(np.arange(12.0).reshape(3, 4), {"y": [5, 6, 7], "x": [0, 10, 20, 30]}, name="heat")


def test_a_scatter_undoes_its_gather_by_name():
    along = xr.DataArray([[3, 0, 1]], dims=("best", "y"))
    for name, indices, options in [
        ("", [3, 1], {"axis": "x"}),
        ("", xr.DataArray([3, 1], dims="site"), {"axis": "x"}),
        ("_elements", along, {"axis": "x"}),
        ("_nd", xr.DataArray([[2], [0]], dims=("site", "k")), {}),
    ]:
        gather, scatter = getattr(xops, f"gather{name}"), getattr(xops, f"scatter{name}")
        read = gather(GRID, indices, **options)
        result = scatter(GRID, indices, -read.T, "sum", **options)
        assert not gather(result, indices, **options).any() and result.sum() == GRID.sum() - read.sum()
        assert result.copy(data=GRID.data).identical(GRID)
    x = GRID.copy()
    assert xops.scatter(x, [0], GRID["y"], axis="x", out=x) is x and x[:, 0].data.tolist() == [5, 6, 7]
    with refused(ValueError, "scatter", "coordinates"):
        xops.scatter(GRID, xr.DataArray([0], dims="site"), GRID["y"][::-1], axis="x")


def test_masked_scatters():
    x, updates = np.ma.array([1, 2, 3], mask=[1, 0, 0]), np.ma.array([7, 8], mask=[0, 1])
    assert xops.scatter(x, [0, 1], updates).tolist() == [7, None, 3]
    assert xops.scatter(x, [0, 2], 5, "sum").tolist() == [None, 2, 8]
    assert xops.scatter_nd(x.data, [[0], [1]], updates, "sum").tolist() == [8, None, 3]
    assert xops.scatter_elements(x, [0], [4], out=x) is x and x.tolist() == [4, 2, 3]
    with refused(ValueError, "scatter", "indices has masked"):
        xops.scatter(x, updates - 7, 0)


def test_segments_and_any_dtype():
    sums = xops.gather_reduce(GRID, None, "sum", segments=xr.DataArray([1, 0, 1], dims="y"), size=2)
    assert sums.dims == ("bag", "x") and sums[1].identical(GRID[::2].sum("y"))
    means = xops.gather_reduce(X, None, "mean", segments=[0, 0, 1, 1, 2, 2], size=3)
    test_masked.check(means, X.reshape(3, 2, 8).mean(1))
    places = INDICES.ravel()
    bags = xops.gather_reduce(X, places, "max", segments=np.arange(8) // 4, size=2, wrap_negative=True)
    test_masked.check(bags, xops.gather(X, places).reshape(2, 4, 8).max(1))
    words = np.ma.array(["a", "bc"], mask=[1, 0])
    assert xops.gather(words, np.ma.array([1, 0, 9], mask=[0, 0, 1])).tolist() == ["bc", None, None]
    assert np.isnan(xops.gather(GRID, [-1], mode="fill", wrap_negative=False)["y"]).all()


def test_sample_and_resize_by_name():
    points = xr.DataArray([[0.5], [2.0]], {"site": ["a", "b"]}, ("site", "k"))
    expected = xr.DataArray(
        [[0.5, 2], [4.5, 6], [8.5, 10]], {"y": [5, 6, 7], "site": ["a", "b"]}, name="heat"
    )
    assert xops.sample(GRID, points, axis="x").identical(expected)
    assert xops.resize(GRID, {"x": 2}, method="area").identical(GRID.coarsen(x=2).mean())
    assert xops.resize(GRID, 8, axes="x")["x"].data.tolist() == np.arange(-2.5, 35, 5).tolist()


def test_masked_samples():
    x = np.ma.array([0, 2, np.nan, 6], mask=[0, 0, 1, 0])
    points = np.ma.array([[0.5], [1], [1.5], [3], [0]], mask=[0, 0, 0, 0, 1])
    assert xops.sample(x, points).tolist() == [1, 2, None, 6, None]
    assert xops.resize(x, 2, method="area").tolist() == [1, None]


def test_no_data_codes_and_named_formats():
    qtype = xops.QType("int8", 1.0, nodata=-128)
    np.testing.assert_array_equal(xops.cast(xops.cast(X, qtype), "float64"), X.filled(np.nan))
    column = pytest.importorskip("pandas").Series([1, None], dtype="Int64")
    assert xops.cast(column, qtype).data.tolist() == [1, -128]
    weights = xr.DataArray(np.ones((2, 32), "float32"), dims=("out", "in"))
    assert (xops.cast(xops.cast(weights, "mxfp4"), "float32") == 1).all()
    assert xops.calibrate(weights, "int8", axis=("out", "in")).axis == (0, 1)
    with refused(TypeError, "cast", "no mask"):
        xops.cast(np.ma.array(weights), "mxfp4")
