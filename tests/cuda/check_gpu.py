"""Checks xops on an NVIDIA GPU in under eight minutes: ``python -m tests.cuda.check_gpu``, from the root.

It installs and fetches nothing. It exits with 1 unless every step passed; a missed speed target is only
reported.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = ("numpy", "llvmlite", "ml_dtypes", "array_api_compat", "pytest", "xdist", "cupy", "torch")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--rows-only")
STREAMS = "tests/cuda/test_streams.py"
NEW_SIZES = "tests/cuda/test_new_sizes.py"


def stages(sample):
    """Each stage's seconds, and the commands that run side by side in it."""
    workers = str(min(max(len(os.sched_getaffinity(0)) // 4, 1), 4))

    def row(name, share=1):
        return [
            *PYTEST,
            "-n",
            workers,
            f"--backend={name}",
            f"--sample={sample * share}",
            f"--ignore={STREAMS}",
            f"--ignore={NEW_SIZES}",
        ]

    rows = {name: row(name) for name in ("cupy-kernel", "torch-cuda-kernel", "torch-cuda-portable")}
    rows["cupy-portable"] = row("cupy-portable", 0.25)  # CuPy compiles each function for each dtype
    for name in ("cupy", "torch-cuda"):  # whole, since a sample might leave out a kind of kernel
        rows[f"changing sizes, {name}"] = [*PYTEST, f"--backend={name}-kernel", NEW_SIZES]
    streams = {
        f"streams and graphs, {name}": [*PYTEST, f"--backend={name}", "--slow", STREAMS]
        for name in ("cupy", "torch-cuda")
    }
    # Without torch's pool each tensor is an allocation of its own, whose ends the sanitizer knows.
    sanitizer = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode=1"]
    sanitizer += [*PYTEST, "--backend=torch-cuda-kernel", "tests/cuda/test_schedules.py", "-k", "test_family"]
    benchmark = [sys.executable, "-m", "benchmarks", "targets", "--device=cuda"]
    return [(200, rows), (75, streams | {"compute-sanitizer": sanitizer}), (190, {"benchmark": benchmark})]


def run_stage(seconds, commands, logs):
    """For each command its outcome."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "backends"), os.environ.get("PYTHONPATH")]))
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": path}, "start_new_session": True}
    deadline, running, outcomes = time.monotonic() + seconds, {}, {}
    try:
        for name, command in commands.items():
            with log_of(name, logs).open("w") as log:
                running[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)
        for name, process in running.items():
            try:
                outcomes[name] = "FAILED" if process.wait(deadline - time.monotonic()) else "passed"
            except subprocess.TimeoutExpired:
                outcomes[name] = "TIMED OUT"
    finally:
        for process in running.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return outcomes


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
    status, card = subprocess.getstatusoutput(
        "nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"
    )
    if status:
        sys.exit(f"there is no NVIDIA GPU: {card}")
    args.logs.mkdir(parents=True, exist_ok=True)
    start, outcomes = time.monotonic(), {}
    for seconds, commands in stages(args.sample):
        print(f"{time.monotonic() - start:3.0f} s: {'; '.join(commands)}", flush=True)
        outcomes |= run_stage(seconds * args.patience, commands, args.logs)
    print(log_of("benchmark", args.logs).read_text()[-4000:], f"\n{card}; logs in {args.logs}\n")
    for name, outcome in outcomes.items():
        last = ["", *log_of(name, args.logs).read_text().strip().splitlines()][-1]
        print(f"{name:32} {outcome:10} {last[:66] * (name != 'benchmark')}")
    return any(outcome != "passed" for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
