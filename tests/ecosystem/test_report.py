"""``python -m xops``."""

import runpy
import sys

import numpy as np

import xops


def test_the_report_has_versions_routes_and_threads(capsys, monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('no driver')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    runpy.run_module("xops", run_name="__main__")
    text = capsys.readouterr().out
    assert text.startswith(f"xops {xops.__version__}\n")
    assert f"numpy {np.__version__}\n  cpu: route: kernel" in text
    assert f"-bit vectors\nthreads: {xops.get_num_threads()}," in text
    assert "cupy failed: ImportError: no driver" in text
    assert text.count("failed") == 1
    assert "WRONG" not in text
