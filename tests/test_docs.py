"""Every example in the README, the docs, the docstrings and examples/ runs."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import xops

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if "```pycon" in page.read_text("utf-8")]


def check(test):
    report = []
    if doctest.DocTestRunner().run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text("utf-8")
    assert "```python" not in text, "write examples as ```pycon, so that they run"
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    optional = {"torch", "jax", "dask", "pandas", "pyarrow", "skimage", "threadpoolctl", "xarray"}
    for library in optional & set(re.findall(r"\w+", examples)):
        pytest.importorskip(library)
    check(doctest.DocTestParser().get_doctest(examples, {}, page.name, str(page), 0))


@pytest.mark.rows("cupy-kernel", "torch-cuda-kernel")
def test_gpu_page(backend):
    library = backend.name.removesuffix("-cuda")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cuda.md").read_text("utf-8"), re.DOTALL)
    (example,) = [block for block in blocks if f"import {library}" in block]
    exec(example, {})


@pytest.mark.parametrize("name", xops.__all__)
def test_docstring(name):
    documented = getattr(xops, name)
    assert documented.__doc__
    for test in doctest.DocTestFinder().find(documented, name, globs={"np": np, "xops": xops}):
        check(test)


@pytest.mark.parametrize("name", ["image_preprocessing", "embedding_bag", "ranking_features"])
def test_example(name, monkeypatch, capsys):
    if name == "ranking_features":
        pytest.importorskip("pyarrow")
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "numpy agrees" in capsys.readouterr().out


def test_the_example_of_unchanged_code(capsys):
    runpy.run_path(str(ROOT / "examples" / "unchanged_code.py"), run_name="__main__")
    assert "NumPy: the same bits" in capsys.readouterr().out


def test_the_demo(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    pytest.importorskip("skimage")
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](tmp_path / "demo.png")
    assert "the whole job" in capsys.readouterr().out
    assert (tmp_path / "demo.png").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"`.*?`", "", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_figures_are_those_of_the_data_file():
    from benchmarks.page import data, groups, tables

    page, measured = (
        (ROOT / "docs/performance.md").read_text("utf-8"),
        data.read(ROOT / "docs/performance.csv"),
    )
    assert tables.filled_in(page, measured) == page, "run python -m benchmarks page --suites --into docs"
    jobs = groups.jobs(measured, groups.WHOLE_JOBS) + groups.jobs(measured, groups.OTHER_JOBS)
    assert sum(len(job.rows) for job in jobs) == sum(len(measured[suite]) for suite in groups.SUITES)
    headline = groups.mean_speeds(groups.jobs(measured, groups.WHOLE_JOBS))[0]
    assert f"{headline:.1f} times" in (ROOT / "README.md").read_text("utf-8")
