"""DataArrays, against what xarray itself gives."""

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import refused

xr = pytest.importorskip("xarray")


def cube():
    rng = draw.generator(0, "xarray")
    values = rng.standard_normal((9, 6, 7))
    values[rng.random(values.shape) < 0.1] = np.nan
    y, x = np.linspace(60, 50, 6), np.cumsum(rng.random(7))
    coords = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(9) * np.timedelta64(1, "D"),
        "y": ("y", y, {"units": "degrees"}),
        "x": x,
        "area": (("y", "x"), np.outer(y, x)),
        "number": ("time", np.arange(9)),
        "band": "red",
    }
    return xr.DataArray(values, coords, ("time", "y", "x"), "heat", {"units": "K"})


CUBE = cube()
PLANE = CUBE.isel(time=0, drop=True).fillna(1)


def check(result, expected):
    """The labels to the bit, and the values within rounding."""
    assert type(result) is xr.DataArray and result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-14)
    xr.testing.assert_identical(result.copy(data=expected.data), expected)
    assert result.xindexes.keys() == expected.xindexes.keys()


@pytest.mark.parametrize("op", ["mean", "max", "sum", "std", "median"])
@pytest.mark.parametrize("boundary", ["trim", "pad"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_coarsen(op, boundary):
    window = {"x": 3, "time": 2, "y": 2}
    result = xops.pool(CUBE, op, window, skipna=True, ceil_mode=boundary == "pad")
    check(result, getattr(CUBE.coarsen(window, boundary=boundary), op)())


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_irregular_coordinates_are_coarsens(unit):
    ticks = np.sort(draw.generator(0, "dates").integers(0, 10**9, 600)) * (1 if unit == "s" else 10**9 + 7)
    grid = np.linspace(0, 1, 600 * 120).reshape(600, 120)
    coords = {
        "t": ticks.view(f"M8[{unit}]"),
        "span": ("t", ticks.view(f"m8[{unit}]")),
        "grid": (("t", "x"), grid),
    }
    x = xr.DataArray(grid, coords | {"x": np.where(np.arange(120) == 5, np.nan, grid[0])}, ("t", "x"))
    result, expected = xops.pool(x, "max", {"t": 7, "x": 3}), x.coarsen(t=7, x=3, boundary="trim").max()
    check(result.drop_vars("grid"), expected.drop_vars("grid"))
    np.testing.assert_allclose(result["grid"], expected["grid"])
    assert result.sel(t=expected["t"][3]).equals(result[3])


def test_coarsen_from_the_right():
    result = xops.pool(CUBE, "mean", {"x": 3}, padding={"x": (2, 0)}, skipna=True)
    check(result, CUBE.coarsen(x=3, boundary="pad", side="right").mean())


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("center", [False, True])
def test_rolling(size, center):
    padding = "same_lower" if center else {"time": (size - 1, 0)}
    result = xops.pool(CUBE, "mean", {"time": size}, stride=1, padding=padding, skipna=True, min_count=size)
    check(result, CUBE.rolling(time=size, center=center).mean())


@pytest.mark.parametrize(
    ("call", "centres"),
    [
        (lambda x: xops.pool(x, "max", 3, axes="n", stride=1), [10, 20, 30]),
        (lambda x: xops.pool(x, "max", {"n": 2}, stride={"n": 1}), [5.0, 15, 25, 35]),
        (lambda x: xops.pool(x, "max", 3, stride=2, padding=1), [0, 20, 40]),
        (lambda x: xops.pool(x, "max", 4, stride=3, padding=2), [-5.0, 25]),
        (lambda x: xops.pool(x, "max", 2, dilation={"n": 2}), [10, 30]),
        (lambda x: xops.pool(x, "sum", weights={"n": [1, 2, 1]}, stride=1), [10, 20, 30]),
        (lambda x: xops.pool(x, "max", footprint=xr.DataArray([1, 0, 1], dims="n"), stride=2), [10, 30]),
        (lambda x: xops.adaptive_pool(x, "max", {"n": 2}), [10, 30]),
        (lambda x: xops.adaptive_pool(x, "max", 1, axes=["n"]), [20.0]),
        (lambda x: xops.argmax_pool(x, {"n": 2})[1], [5.0, 25]),
    ],
)
def test_a_pooled_coordinate_is_the_centre(call, centres):
    labels = call(xr.DataArray(np.arange(5.0), {"n": np.arange(5) * 10}))["n"].data
    np.testing.assert_array_equal(labels, centres, strict=True)


def test_centres_between_dates_and_between_strings():
    days = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[s]")
    x = xr.DataArray([1.0, 2, 3], {"t": days, "tag": ("t", ["a", "b", "c"])}, "t")
    pairs = xops.pool(x, "sum", 2, stride=1)
    np.testing.assert_array_equal(pairs["t"], days[:2] + np.timedelta64(12, "h"))
    assert "tag" not in pairs.coords and "tag" not in xops.pool(x, "sum", 3).coords
    assert xops.pool(x.isel(t=[0, 1, 2, 0]), "sum", 3, stride=1)["tag"].data.tolist() == ["b", "c"]


def test_dates_with_a_zone_or_a_calendar_and_a_multiindex():
    dates = xr.date_range("2000", periods=4, tz="Europe/Oslo")
    noons = xops.pool(xr.DataArray(np.ones(4), {"t": dates}), "sum", 2).indexes["t"]
    assert noons.equals(dates[::2] + np.timedelta64(12, "h")) and noons.tz == dates.tz
    cells = PLANE.stack(cell=["y", "x"])
    check(xops.gather(cells, [8, 1]), cells.reset_index("cell")[[8, 1]])
    pytest.importorskip("cftime")
    x = xr.DataArray(np.ones(4), {"t": xr.date_range("2000", periods=4, calendar="noleap", use_cftime=True)})
    check(xops.pool(x, "sum", 2), x.coarsen(t=2).sum())
    check(xops.pool(x, "sum", 2, stride=1)[::2], x.coarsen(t=2).sum())


def test_where_broadcasts_by_name():
    land = (PLANE > 0).T
    expected = CUBE.where(land).coarsen(y=2).max().assign_attrs(CUBE.attrs)
    check(xops.pool(CUBE, "max", {"y": 2}, where=land, skipna=True), expected)
    with refused(ValueError, "pool", "coordinates"):
        xops.pool(CUBE, "max", {"y": 2}, where=land.assign_coords(x=land["x"] + 1))


def test_unpool():
    values, indices = xops.argmax_pool(PLANE, {"y": 2})
    result = xops.unpool(values, indices.T, PLANE.sizes, axes="y")
    data = xops.unpool(values.data, indices.data, PLANE.shape, axes=0)
    check(result, PLANE.copy(data=data).drop_vars(["y", "area"]))


STATIONS = xr.DataArray([[4, 0, -1], [2, 2, 1]], {"site": ["a", "b"]}, ("site", "k"))


@pytest.mark.parametrize("indices", [[4, 0, -1], np.array([1, 1]), 3, STATIONS, STATIONS[0, 0]])
@pytest.mark.parametrize("dim", CUBE.dims)
def test_gather_is_isel(indices, dim):
    check(xops.gather(CUBE, indices, axis=dim), CUBE.isel({dim: indices}))


def test_labels_follow_the_mode():
    assert xops.gather(CUBE, [9, -1], axis="y", mode="wrap")["y"].data.tolist() == [54, 50]
    np.testing.assert_array_equal(xops.gather(CUBE, [9, -1], axis="y", mode="fill")["y"], [np.nan, 50])
    assert xops.gather(CUBE, [[0, 1]], axis="y").dims == ("time", "y_0", "y_1", "x")


def test_a_plain_table_takes_the_labels_of_its_indices():
    result = xops.gather(np.arange(10.0).reshape(5, 2), STATIONS)
    assert result.dims == ("site", "k", "dim_2") and result["site"].data.tolist() == ["a", "b"]
    assert result[0].data.tolist() == [[8, 9], [0, 1], [8, 9]]


def test_gathers_that_pair_axes():
    latest = CUBE.fillna(0).argmax("time")
    expected = CUBE.isel(time=latest)
    along = xops.gather_elements(CUBE, latest.expand_dims("best").T, axis="time")
    check(along, expected.drop_vars(["time", "number"]).expand_dims("best"))
    check(xops.gather(CUBE.transpose("y", "x", "time"), latest.T, axis="time", batch_dims=2), expected)
    check(xops.gather_elements(PLANE, [[0, 1]], axis="x"), PLANE[:1, :2].drop_vars(["x", "area"]))
    with refused(ValueError, "gather", "batch_dims"):
        xops.gather(CUBE, latest, axis="time")


def test_gather_nd_and_peek():
    points = STATIONS[:, :2]
    expected = CUBE.isel(time=points[:, 0], y=points[:, 1])
    check(xops.gather_nd(CUBE, points), expected)
    assert xops.gather_nd(CUBE, points.data).dims == ("points", "x")
    peeked = xops.peek(CUBE, {"time": points[:, 0], "y": points[:, 1]})
    check(peeked, expected.drop_vars(["time", "y", "number", "area", "site"]))
    check(xops.peek(CUBE, {"y": 2}), CUBE.isel(y=2).drop_vars(["y", "area"]))


def test_gather_reduce():
    check(xops.gather_reduce(PLANE, STATIONS, "sum"), PLANE.isel(y=STATIONS).sum("k"))
    weights = STATIONS * 0.5
    weighted = xops.gather_reduce(PLANE, STATIONS, "sum", weights=weights.T)
    np.testing.assert_allclose(weighted, (PLANE.isel(y=STATIONS) * weights).sum("k"))
    assert xops.gather_reduce(PLANE, [0, 1, 2], "max", offsets=[0, 1]).dims == ("bag", "x")


def test_casts_and_elementwise_functions():
    check(xops.cast(PLANE, "int8"), PLANE.astype("int8"))
    check(xops.sigmoid(CUBE), CUBE.copy(data=xops.sigmoid(CUBE.data)))
    qtype = xops.calibrate(PLANE, "int8", axis="x")
    assert qtype == xops.calibrate(PLANE.data, "int8", axis=1)
    np.testing.assert_array_equal(xops.cast(PLANE, qtype).data, xops.cast(PLANE.data, qtype).data)


OTHER = (PLANE + 3).T.rename("other")
UNFUSED = {
    "band maths": lambda a, b: (b - a) / (b + a),
    "ufuncs": lambda a, b: np.maximum(np.sqrt(b), a) ** 2,
    "methods": lambda a, b: a.where(b > 3).fillna(0).clip(-1, 1).astype("float32"),
    "xr.where": lambda a, b: xr.where(b > 3, a, 0.5),
    "anomaly": lambda a, b: (a - a.mean("time")) / b.std(["x", "y"]),
    "numpy's reductions": lambda a, b: np.max(a, axis=0) - np.mean(b),
    "selection": lambda a, b: a.sel(y=58.0) - b.isel(y=0),
    "coordinates": lambda a, b: a * np.cos(np.deg2rad(a["y"])) + np.asarray(b["x"]),
    "transposed": lambda a, b: b[:6].T,
    "captured": lambda a, b: PLANE * a + b * PLANE,
    "ops": lambda a, b: xops.cast(xops.pool(a * b, "max", {"y": 2}), "float32"),
    "nested": lambda a, b: xops.broadcast(lambda c: c + 1, a) * b,
}


@pytest.mark.parametrize("function", UNFUSED.values(), ids=UNFUSED)
def test_fusing_does_not_change_the_answer(function):
    check(xops.fuse(function)(CUBE, b=OTHER), function(CUBE, OTHER))


def test_numpy_functions_and_plain_arguments_in_a_fused_function():
    chosen = xops.broadcast(lambda a, b: np.nan_to_num(np.where(np.isnan(a), b, a)), CUBE, OTHER)
    check(chosen.rename("heat"), CUBE.fillna(OTHER))
    classes = xops.broadcast(lambda a, b: np.select([b > 3], [np.digitize(a, [0])], -1), PLANE, OTHER)
    check(classes.rename("other"), xr.where(OTHER > 3, (PLANE >= 0) * 1, -1).assign_attrs(PLANE.attrs))
    gain = np.arange(7.0)
    for function in (lambda g, a: g * a + np.minimum(g, a), lambda g, a: a / 2 - g):
        check(xops.broadcast(function, gain, CUBE), function(gain, CUBE))
    pair = xops.broadcast(lambda a: (np.stack([a, a]), a + 1), PLANE)
    np.testing.assert_array_equal(pair[0], np.stack([PLANE, PLANE]), strict=True)
    check(pair[1], PLANE + 1)
    assert "route: kernel" in xops.explain(xops.broadcast, UNFUSED["band maths"], CUBE, OTHER)


def test_differing_coordinates_are_refused():
    for other in (OTHER.assign_coords(x=OTHER["x"] + 1), OTHER[1:]):
        with refused(ValueError, "broadcast", "coordinates"):
            xops.broadcast(lambda a, b: a + b, CUBE, other)


def test_out():
    out = xr.zeros_like(PLANE)
    assert xops.cast(PLANE, "float64", out=out) is out
    check(out, PLANE)
    assert xops.broadcast(lambda a: a * 2, PLANE, out=out) is out
    check(out, PLANE * 2)
    for call in (lambda x, out: xops.cast(x, "float64", out=out), xops.fuse(lambda a: a * 2)):
        with refused(ValueError, "out has dims"):
            call(PLANE[:, :6], out=out[:, :6].T)


def test_wrong_names_are_refused():
    for options in (
        {"window": {"z": 2}},
        {"window": 2, "axes": "z"},
        {"window": {"x": 2}, "stride": {"z": 1}},
    ):
        with refused(ValueError, "pool", "'z'"):
            xops.pool(CUBE, "max", **options)
    with refused(ValueError, "pool", "axes must be None"):
        xops.pool(CUBE, "max", {"x": 2}, axes=0)
    with refused(TypeError, "pool", "Dataset"):
        xops.pool(CUBE.to_dataset(), "max", {"x": 2})


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xops.pool(x, "mean", {"y": 2, "x": 2}, where=PLANE > 0),
        lambda x: xops.gather(x, [3, 0], axis="time"),
        lambda x: xops.gather(np.arange(3.0), xops.cast(x > 0, "uint8")),
        lambda x: xops.broadcast(UNFUSED["band maths"], OTHER, x.drop_vars("area")),
        lambda x: xops.broadcast(UNFUSED["anomaly"], x, OTHER),
    ],
)
def test_dask_stays_lazy(call):
    dask = pytest.importorskip("dask")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("it was computed")):
        lazy = call(CUBE.chunk(time=4, y=3))
    assert lazy.chunks
    check(lazy.compute(scheduler="sync"), call(CUBE))
