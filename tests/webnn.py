"""Reads the WebNN conformance values (web-platform-tests and webnn-baseline), kept outside the repository."""

import json
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "webnn"


def cases(*names):
    """Parametrizes `case` over the tests in the named files, and skips where a file is absent."""
    found = []
    for name in names:
        path = FOLDER / f"{name}.json"
        if not path.exists():
            found.append(pytest.param(None, id=name, marks=pytest.mark.skip(f"{path} is absent")))
            continue
        content = json.loads(path.read_text())
        for number, test in enumerate(content["tests"]):
            found.append(pytest.param({**test, "op": content["op"]}, id=f"{name}-{number}"))
    return pytest.mark.parametrize("case", found)


def array(tensor, default="float64"):
    dtype = tensor["dtype"] or default
    number = float if "float" in dtype else int
    return np.array([number(item) for item in tensor["data"]], dtype).reshape(tensor["shape"])
