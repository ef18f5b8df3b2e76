"""Where llvmlite cannot be imported, everything runs on the portable route."""

import importlib.util

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.ecosystem.uses import INDICES, USES, X
from tests.matrix import assert_same
from tests.safety.processes import run_script

WHY = "llvmlite cannot be imported"


def check_library(asarray):
    x, indices = asarray(X), asarray(INDICES)
    for use in USES.values():
        assert_same(np.asarray(use(x, indices)), use(X, INDICES), rtol=1e-6, atol=1e-6)
    assert xops.explain(xops.cast, x, "int8").startswith(f"route: portable ({WHY}")
    with xops.route("kernel"), refused(TypeError, "cast", WHY, "broken on purpose"):
        xops.cast(x, "int8")


def check_numpy():
    from xops_backends.report import about_the_compiler

    check_library(np.asarray)
    assert WHY in next(about_the_compiler())


def check_dask():
    import dask.array

    check_library(dask.array.from_array)


def check_torch():
    import torch

    def function(x):
        return xops.pool(x, "max", 2)

    check_library(torch.asarray)
    for run in (function, torch.compile(function, fullgraph=True, backend="aot_eager")):
        x = torch.arange(4.0, requires_grad=True)
        assert torch.autograd.grad(run(x).sum(), x)[0].tolist() == [0, 1, 0, 1]
        assert run(x.detach()).tolist() == [1, 3]
    with xops.route("kernel"), refused(TypeError, "pool", WHY):
        function(x)


@pytest.mark.parametrize(
    ("library", "error"),
    [("numpy", "ImportError"), ("numpy", "OSError"), ("dask", "ImportError"), ("torch", "OSError")],
)
def test_every_op_takes_the_portable_route(tmp_path, library, error):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    (tmp_path / "llvmlite.py").write_text(f"raise {error}('broken on purpose')")
    run_script(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import {__name__} as t; t.check_{library}()"
    )
