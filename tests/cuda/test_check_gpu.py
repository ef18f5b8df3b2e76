"""The GPU script's own logic, which must work the first time that it meets a GPU."""

import subprocess
import sys

import pytest

from tests.cuda import check_gpu

pytestmark = [pytest.mark.rows("cuda-host"), pytest.mark.no_kernel, pytest.mark.usefixtures("backend")]


def python(code):
    return [sys.executable, "-c", code]


def test_each_outcome_is_told(tmp_path):
    ending = {"good": python("print('fine')"), "bad, too": python("raise SystemExit(3)")}
    assert check_gpu.run_stage(60, ending, tmp_path) == {"good": "passed", "bad, too": "FAILED"}
    assert (tmp_path / "good.log").read_text() == "fine\n"
    stuck = {"stuck": python("import time; time.sleep(60)")}
    assert check_gpu.run_stage(0.1, stuck, tmp_path) == {"stuck": "TIMED OUT"}


def test_the_stages_fit_in_eight_minutes():
    assert sum(seconds for seconds, _ in check_gpu.stages(1)) < 8 * 60


def test_the_sanitizers_command_selects_the_families():
    command = check_gpu.stages(1)[1][1]["compute-sanitizer"]
    command = [word.replace("torch-cuda", "cuda-host") for word in command[command.index(sys.executable) :]]
    listed = subprocess.check_output([*command, "--collect-only"], cwd=check_gpu.ROOT, text=True)
    assert "test_family[cuda-host-kernel-unpool]" in listed
    assert "test_random" not in listed
