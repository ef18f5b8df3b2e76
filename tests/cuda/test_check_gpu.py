"""The GPU script's own logic, which must work the first time that it meets a GPU."""

import os
import sys

import pytest

from tests.cuda import check_gpu
from tests.cuda.families import FAMILIES

pytestmark = [pytest.mark.rows("cuda-host"), pytest.mark.no_kernel, pytest.mark.usefixtures("backend")]


def python(code):
    return [sys.executable, "-c", code]


def test_each_outcome_is_told(tmp_path):
    ending = {"good": python("print('fine')"), "bad, too": python("raise SystemExit(3)")}
    assert check_gpu.run_stage(60, ending, tmp_path) == {"good": "passed", "bad, too": "FAILED"}
    assert (tmp_path / "good.log").read_text() == "fine\n"
    stuck = {"stuck": python("import time; time.sleep(60)")}
    assert check_gpu.run_stage(0.1, stuck, tmp_path) == {"stuck": "TIMED OUT"}


def test_a_step_whose_program_is_missing_is_skipped(tmp_path):
    assert check_gpu.run_stage(60, {"step": ["no-such-sanitizer"]}, tmp_path) == {"step": "skipped"}
    assert (tmp_path / "step.log").read_text() == "no-such-sanitizer is not on the PATH\n"


def test_the_stages_fit_in_eight_minutes():
    assert sum(seconds + check_gpu.GRACE for seconds, _ in check_gpu.stages(1)) < 8 * 60 - 10


def test_the_commands_select_their_tests_with_no_other_packages(tmp_path, monkeypatch):
    """With cuda-host for the row of a GPU."""
    for name in ("pandas", "scipy", "threadpoolctl", "xdist"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16))
    rows = check_gpu.stages(1)[0][1]
    commands = {"shard": rows["torch-cuda-kernel 4 of 4"], "sanitizer": rows["compute-sanitizer"][2:]}
    for name, command in commands.items():
        commands[name] = [*(word.replace("torch-cuda", "cuda-host") for word in command), "--collect-only"]
    commands["benchmark"] = [*check_gpu.stages(1)[-1][1]["benchmark"], "--help"]
    outcomes = check_gpu.run_stage(300, commands, tmp_path)
    shard, families, benchmark = ((tmp_path / f"{name}.log").read_text("utf-8") for name in commands)
    assert set(outcomes.values()) == {"passed"}, shard[-2000:] + benchmark[-2000:]
    assert families.count("::") == families.count("::test_family[") == len(FAMILIES)
    assert shard.count("::test_family[") in (len(FAMILIES) // 4, len(FAMILIES) // 4 + 1)
