"""Runs a test's body in a fresh interpreter, so that a crash or a hang is one failure."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or mprotect")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or CPU affinity")


def run_script(script, *, seconds=120, env=None, status=0):
    """The standard output and error of a script that must end in time, with `status`."""
    command = [sys.executable, "-X", "faulthandler", "-W", "error::RuntimeWarning", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env={**os.environ, **(env or {})}, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGABRT)  # faulthandler then prints where it is
            with contextlib.suppress(subprocess.TimeoutExpired):
                print(*process.communicate(timeout=5), sep="\n")
            process.kill()
            pytest.fail(f"still running after {seconds} s", pytrace=False)
    if process.returncode != status:
        pytest.fail(f"exit status {process.returncode}\n{output[-2000:]}\n{errors[-6000:]}", pytrace=False)
    return output, errors


def isolated(function, *args, **options):
    """Calls a module's `function` in a new process. `args` travel as their `repr`."""
    script = f"from {function.__module__} import {function.__name__} as f; f(*{args!r})"
    return run_script(script, **options)
