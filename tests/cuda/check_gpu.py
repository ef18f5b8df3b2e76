"""Checks xops on an NVIDIA GPU in under eight minutes: ``python -m tests.cuda.check_gpu``, from the root.

It installs and fetches nothing. It exits with 1 if a step failed or ran out of time. A missed speed target,
and a step whose program is missing, are only reported.
"""

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = ("numpy", "llvmlite", "ml_dtypes", "array_api_compat", "pytest", "cupy", "torch")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--rows-only")
STREAMS = "tests/cuda/test_streams.py"
NEW_SIZES = "tests/cuda/test_new_sizes.py"
GRACE = 4  # seconds in which a step that is out of time may report what it has found
SETTINGS = {
    "JAX_PLATFORMS": "cpu",  # collecting the tests imports JAX, which must not reserve the GPU's memory
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
# Without torch's pool each tensor is an allocation of its own, whose ends the sanitizer knows.
SETTINGS_BY_STEP = {"compute-sanitizer": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}}
NAME_OF_GPU = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"


def stages(sample):
    """Each stage's seconds, and the commands that run side by side in it."""
    count = min(max(len(os.sched_getaffinity(0)) // 4, 1), 4)

    def shards(row, share=1):
        command = [*PYTEST, f"--backend={row}", f"--sample={sample * share}", "-p", "tests.cuda.shards"]
        command += [f"--ignore={STREAMS}", f"--ignore={NEW_SIZES}"]
        return {f"{row} {n + 1} of {count}": [*command, "--shard", str(n), str(count)] for n in range(count)}

    rows = shards("cupy-kernel") | shards("torch-cuda-kernel") | shards("torch-cuda-portable")
    rows |= shards("cupy-portable", 0.25)  # CuPy compiles each function for each dtype
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", *PYTEST, "--backend=torch-cuda-kernel"]
    rows["compute-sanitizer"] = [*sanitizer, "tests/cuda/test_schedules.py", "-k", "test_family"]
    whole = {}  # these need a quiet GPU, or a sample might leave out a kind of kernel
    for name in ("cupy", "torch-cuda"):
        whole[f"changing sizes, {name}"] = [*PYTEST, f"--backend={name}-kernel", NEW_SIZES]
        whole[f"streams and graphs, {name}"] = [*PYTEST, f"--backend={name}", "--slow", STREAMS]
    benchmark = [sys.executable, "-m", "benchmarks", "targets", "--device=cuda"]
    return [(200, rows), (70, whole), (185, {"benchmark": benchmark})]


def run_stage(seconds, commands, logs):
    """For each command its outcome. One whose program is missing is skipped."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "backends"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | SETTINGS | {"PYTHONPATH": path}
    running, outcomes = {}, dict.fromkeys(commands, "skipped")
    try:
        for name, command in commands.items():
            with log_of(name, logs).open("w") as log:
                if shutil.which(command[0]):
                    own = environment | SETTINGS_BY_STEP.get(name, {})
                    running[name] = subprocess.Popen(
                        command, stdout=log, stderr=log, cwd=ROOT, env=own, start_new_session=True
                    )
                else:
                    print(f"{command[0]} is not on the PATH", file=log)
        _wait(running.values(), seconds)
        for name, process in running.items():
            outcomes[name] = {None: "TIMED OUT", 0: "passed"}.get(process.poll(), "FAILED")
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            for process in running.values():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
            _wait(running.values(), GRACE)
    return outcomes


def _wait(processes, seconds):
    deadline = time.monotonic() + seconds
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())


def log_of(name, logs):
    return logs / f"{name.replace(',', '').replace(' ', '-')}.log"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.check_gpu", description=__doc__)
    parser.add_argument("--logs", type=Path, default=ROOT / "build/gpu", help="where each step's output goes")
    parser.add_argument("--sample", type=float, default=1, help="the fraction of each row's tests to run")
    parser.add_argument("--patience", type=float, default=1, help="multiply every time limit by this")
    args = parser.parse_args()
    if missing := [name for name in MODULES if not importlib.util.find_spec(name)]:
        sys.exit(f"put these on PYTHONPATH or install them: {', '.join(missing)}")
    probe = subprocess.run([sys.executable, "-c", NAME_OF_GPU], capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"CuPy finds no NVIDIA GPU: {probe.stderr.strip().splitlines()[-1]}")
    args.logs.mkdir(parents=True, exist_ok=True)
    start, outcomes = time.monotonic(), {}
    for seconds, commands in stages(args.sample):
        print(f"{time.monotonic() - start:3.0f} s: {'; '.join(commands)}", flush=True)
        outcomes |= run_stage(seconds * args.patience, commands, args.logs)
    print(
        log_of("benchmark", args.logs).read_text()[-4000:], f"\n{probe.stdout.strip()}; logs in {args.logs}\n"
    )
    for name, outcome in outcomes.items():
        last = ["", *log_of(name, args.logs).read_text().strip().splitlines()][-1]
        print(f"{name:32} {outcome:10} {last[:66] * (name != 'benchmark')}")
    return any(outcome not in ("passed", "skipped") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
