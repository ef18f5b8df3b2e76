"""The tables of docs/translate.md: both calls of each row are run as they are written, and compared."""

import copy
import doctest
import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import xops
from tests.calls import described

PAGE = (Path(__file__).parents[1] / "docs" / "translate.md").read_text("utf-8")
SHORTHANDS = doctest.script_from_examples(re.search(r"```pycon\n(.*?)```", PAGE, re.DOTALL)[1])
FOOTPRINT = np.uint8([[0, 1, 1, 0], [1, 1, 1, 1], [0, 0, 1, 1]])
KERNEL = np.arange(-2, 10).reshape(3, 4) / 42


class Each(tuple):
    """The values of a name. A row runs for every combination of those of the names that it uses."""

    def __new__(cls, *values):
        return super().__new__(cls, values)


def with_gaps(rng, shape):
    return np.where(rng.random(shape) < 0.2, np.nan, rng.standard_normal(shape))


# For each section of the page, the names that its rows use.


def opencv(rng):
    cv2 = pytest.importorskip("cv2")
    image, lut = rng.integers(0, 256, (37, 52, 3), "uint8"), rng.integers(0, 256, 256, "uint8")
    h, w, k, sigma, a, b = Each(3, 14), Each(4, 21), Each(3, 7), Each(0.8, 2.0), 1.3, -40
    across, down, kernel, footprint = KERNEL[2], KERNEL[:, 3], KERNEL, FOOTPRINT
    rows, columns = np.float32(rng.integers(-160, 1800, (2, 9, 11)) / 32)
    M = np.array([[29, 7, 90], [-3, 35, -70]]) / 32
    return locals()


def scipy(rng):
    x, points = rng.random((11, 14)), rng.uniform(-3, 17, (2, 4, 5))
    mask, labels, n = Each(x > 0.9, x > 0.1), (x * 5).astype(int), 6
    k, odd, r, sigma, z = Each(1, 3, 4, 13), Each(3, 5), Each(2, 7), 1.5, Each(0.6, 2)
    kernel, footprint = KERNEL, FOOTPRINT
    return vars(pytest.importorskip("scipy.ndimage")) | locals()


def pandas(rng):
    pd = pytest.importorskip("pandas")
    s = pd.Series(with_gaps(rng, 50), pd.date_range("2024-01-01 07:00", periods=50, freq="h"))
    named, labels = s.set_axis([f"id{number}" for number in range(50)]), ["id7", "nobody", "id0"]
    k, m, n, q, ids = Each(4, 7), Each(1, 3), 3, 0.9, rng.integers(0, 5, 50)
    return locals()


def xarray(rng):
    coordinates = {"time": np.arange(9).astype("M8[D]"), "y": np.arange(7.0), "x": np.arange(10) * 10}
    a = pytest.importorskip("xarray").DataArray(with_gaps(rng, (9, 7, 10)), coordinates)
    k, m, i = Each(3, 4), Each(1, 3), [3, -1]
    return locals()


def torchao(rng):
    modules = ["quantization", "prototype.mx_formats.mx_tensor", "prototype.mx_formats.nvfp4_tensor"]
    modules = [pytest.importorskip(f"torchao.{name}") for name in modules]
    torch = pytest.importorskip("torch")
    w = torch.asarray(rng.standard_normal((16, 64), "float32"))
    g, scale, zero = 32, w[:, :2].abs() / 50, (w[:, 2:4] * 9).int()
    return {name: x for module in modules for name, x in vars(module).items()} | locals()


def numpy(rng):
    x, axis, u = rng.standard_normal((5, 4, 3)), Each(0, 1, -1), 0.5
    i, j = Each(np.array(-1), np.array([[2], [-3], [2]]), np.zeros((0, 1), int)), np.array([0, -1, 2])
    far, order = np.arange(-12, 12), x.argsort(1) - 4
    line, k, s = x.ravel(), Each(1, 4, 60), Each(1, 3, 70)
    return vars(np.lib.stride_tricks) | locals()


def torch(rng):
    torch, F = pytest.importorskip("torch"), pytest.importorskip("torch.nn.functional")
    shapes = (4, 3, 7, 6), (2, 2, 3, 2), (4, 3, 5, 2), (4, 3), (8, 3), 8
    x, u, grid, table, rows, factors = (torch.asarray(rng.standard_normal(shape)) for shape in shapes)
    flat, offsets = torch.tensor([3, 0, 3, 3, 1, 2, 0, 3]), torch.tensor([0, 2, 2, 4, 8])
    pairs, places, axis = flat.reshape(4, 2), torch.asarray(rng.integers(0, 4, u.shape)), Each(0, -1)
    op, row, last = Each("sum", "mean", "max"), Each(-4, -1, 0, 3), Each(False, True)
    k, s, p, d, c = Each(2, 3), Each(None, 3), Each(0, 1), Each(1, 2), Each(False, True)
    power, h, w = Each(1, 2, 3.5), Each(1, 3, 9), Each(4, 11)
    return locals()


def rows_of(library):
    """Each row's two calls, and what it says of their differences."""
    section = re.search(rf"^## {library.__name__}\n(.*?)^## ", PAGE, re.DOTALL | re.MULTILINE | re.I)[1]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")][2:]
    return [(theirs.strip("` "), ours.strip("` "), note.strip()) for theirs, ours, note in rows]


def result_of(code, names, case):
    """A statement, or a call that returns nothing, has changed `x`."""
    names = names | {name: copy.deepcopy(names[name]) for name in ("x", "table") if name in names} | case
    result = exec(code, names) if " = " in code else eval(code, names)
    if type(result).__module__.startswith("torchao"):
        return result.dequantize(names["w"].dtype)
    return names["x"] if result is None else result


@pytest.mark.parametrize("route", ["portable", pytest.param("kernel", marks=pytest.mark.slow)])
@pytest.mark.parametrize("library", [opencv, scipy, pandas, xarray, torchao, numpy, torch])
def test_every_row(library, route):
    names = library(np.random.default_rng(0))
    exec(SHORTHANDS, names)
    assert rows_of(library)
    for theirs, ours, note in rows_of(library):
        varied = [name for name in sorted(set(re.findall(r"\w+", theirs))) if type(names.get(name)) is Each]
        for values in itertools.product(*map(names.get, varied)):
            case = dict(zip(varied, values))
            with described((theirs, ours, case)), xops.route(route):
                compare(result_of(ours, names, case), result_of(theirs, names, case), note)


def compare(ours, theirs, note):
    if hasattr(theirs, "coords"):
        assert ours.coords.to_dataset().identical(theirs.coords.to_dataset())
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.dtype == theirs.dtype or ours.dtype.name in note
    within = re.match(r"Within (\d)", note)
    tolerances = {"rtol": 0, "atol": int(within[1])} if within else {"rtol": 1e-6, "atol": 1e-12}
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), **tolerances, strict=True)
