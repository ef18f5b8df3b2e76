"""The tables "From other libraries" of the manual: both cells of a row are run, as they are written."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import xops
from tests.calls import described
from tests.matrix import assert_same

DOCS = Path(__file__).parents[2] / "docs"
X = np.random.default_rng(0).standard_normal((5, 4, 3))


def check(page, theirs, **variables):
    """Compares the library call that starts with `theirs` with the first code in the cell beside it."""
    row = rf"^\|.*?`({re.escape(theirs)}[^`]*)`[^|]*\| `([^`]*)`"
    there, here = re.search(row, (DOCS / f"{page}.md").read_text(), re.MULTILINE).groups()
    names = {**vars(xops), "np": np, **variables}
    with described((there, here, variables)):
        assert_same(np.asarray(eval(here, names)), np.asarray(eval(there, names)), atol=1e-12)


def grid(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_numpy_gathers():
    valid = [np.array(-1), np.array([[2, -3], [0, 0]]), np.zeros(0, int)]
    for case in grid(axis=(0, 1, -1), i=valid):
        check("gather", "np.take(x, i, axis)", x=X, **case)
        check("gather", "np.take(x, i)", x=X, **case)
    for case, mode in itertools.product(grid(axis=(0, -1), i=[np.arange(-12, 12)]), ("wrap", "clip")):
        check("gather", f'np.take(x, i, axis, mode="{mode}")', x=X, **case)
    check("gather", "np.take_along_axis", x=X, i=X.argsort(1) - 4, axis=-2)
    check("gather", "x[i, j]", x=X, i=np.array([[4], [-5]]), j=np.array([0, -1, 2]))


def test_torch_gathers(torch):
    names = {"torch": torch, "F": torch.nn.functional, "x": torch.asarray(X), "table": torch.asarray(X[0])}
    for axis in (0, -1):
        check("gather", "torch.index_select", i=torch.tensor([2, 0, 2]), axis=axis, **names)
        check("gather", "torch.gather", i=torch.tensor([[[2, 0]], [[1, 1]]]), axis=axis, **names)
    check("gather", "F.embedding(", i=torch.tensor([[3, 0], [1, 1]]), **names)


@pytest.mark.parametrize("m", ["sum", "mean", "max"])
def test_embedding_bag(torch, m):
    names = {"F": torch.nn.functional, "table": torch.asarray(X[0]), "m": m}
    flat, starts = torch.tensor([3, 0, 3, 3, 1, 2, 0, 3]), torch.tensor([0, 2, 2, 4, 8])
    for (i, offsets), p in itertools.product(
        [(flat, starts), (flat.reshape(4, 2), None)], [None, -4, -1, 0, 3]
    ):
        for w in (None, i.double() - 0.5) if m == "sum" else (None,):
            check("gather", "F.embedding_bag(", i=i, offsets=offsets, w=w, p=p, **names)
    check("gather", "F.embedding_bag(i, table, offsets, mode=m, include", i=flat, offsets=starts, **names)


def test_torch_pools(torch):
    names = {"F": torch.nn.functional, "x": torch.asarray(np.stack([X, -X])).permute(0, 3, 1, 2)}
    for case in grid(k=(2, 3), s=(None, 1, 3), p=(0, 1)):
        check("pool", "F.avg_pool2d", **case, **names)
        for more in grid(d=(1, 2) if case["k"] == 2 else (1,), c=(False, True)):
            check("pool", "F.max_pool2d(x, k", **case, **more, **names)
    for case in grid(h=(1, 3, 7), w=(1, 4, 9)):
        check("pool", "F.adaptive_avg_pool2d", **case, **names)
    for case in grid(p=(1, 2, 3.5), k=(1, 3)):
        check("pool", "F.lp_pool2d", **case, **{**names, "x": names["x"].abs()})


def test_numpy_pools():
    view = np.lib.stride_tricks.sliding_window_view
    for case in grid(k=(1, 4, 60), s=(1, 3, 70)):
        check("pool", "sliding_window_view", x=X.ravel(), sliding_window_view=view, **case)


def test_scipy_pools():
    pytest.importorskip("scipy.ndimage")
    for k in (1, 2, 3, 4, 9):
        check("pool", "scipy.ndimage.maximum_filter", x=X, k=k, scipy=pytest.importorskip("scipy"))
