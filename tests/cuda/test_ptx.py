"""The PTX of every family, as NVIDIA's assembler sees it."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cuda.families import FAMILIES

pytestmark = pytest.mark.rows("cuda-host")
WIDE = r"\.global\.(v4\.[bsuf]32|v2\.[bsuf]64)"


@pytest.fixture(scope="module")
def ptxas():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs ptxas, from nvidia-cuda-nvcc-cu12")
    return next(file.locate() for file in files if file.stem == "ptxas")


@pytest.mark.no_kernel
@pytest.mark.parametrize("capability", ["75", "90"])
def test_ptx(backend, ptxas, capability, tmp_path):
    command = [sys.executable, "-m", "tests.cuda.emit_ptx", tmp_path, capability]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    for name, family in FAMILIES.items():
        paths = sorted(tmp_path.glob(f"{name}.*.ptx"))
        assert paths, name
        for path in paths:
            command = [ptxas, "-v", f"-arch=sm_{capability}", "-o", tmp_path / "cubin", path]
            report = subprocess.run(command, capture_output=True, text=True).stderr
            assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, (
                path.name,
                report,
            )
        text = "".join(path.read_text() for path in paths)
        for letter, operation in (("l", "ld"), ("s", "st")):
            assert letter not in family.wide or re.search(operation + WIDE, text), (
                f"{name}: no wide {operation}"
            )
        assert not re.search(r"\.ftz|\.approx|\.full|\.extern", text), f"{name} is inexact or needs linking"
        # Without a rounding mode, ptxas is free to fuse a product with a sum.
        assert not re.search(r"\b(add|sub|mul)\.f(16|32|64)", text), f"{name} leaves rounding open"
        assert name != "affine" or "fma" not in text
        assert name != "long shift" or re.search(r"setp\.\w+\.u64", text), "the count's high half is ignored"
