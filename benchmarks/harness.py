"""Checks and times workloads, with one process per peer and never two of them running at once."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.peers.base import Unsupported
from benchmarks.workload import Workload

ROUNDS = 5
FLOAT_TOLERANCE = 1e-4
ENVIRONMENT = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of compiling processes beside the one being timed
}


@dataclass(frozen=True)
class Timing:
    round_seconds: float = 0.025
    before: str | None = None  # one of `worker.BEFORE`; a round then gives the mean, which shows stalls
    environment: dict[str, str] = field(default_factory=dict)


USUAL = Timing()


@dataclass
class Row:
    """What was measured on one workload. Each dictionary is keyed by peer."""

    family: str
    name: str
    shapes: str
    seconds: dict[str, float] = field(default_factory=dict)
    first_call: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    tail: dict[str, float] = field(default_factory=dict)  # a stream's 99th percentile
    compiling: dict[str, float] = field(default_factory=dict)  # the share of a stream's calls that compiled
    failures: dict[str, str] = field(default_factory=dict)


class Failure(Exception):
    """A peer raised, died or gave a wrong result."""


class Worker:
    """A peer's process. It is stopped between requests, because idle thread pools spin."""

    def __init__(
        self, name: str, device: str, environment: dict[str, str], module: str = "benchmarks.worker"
    ):
        self.environment = os.environ | ENVIRONMENT | environment
        self.command = [sys.executable, "-m", module, name, device]
        self.process = None

    def ask(self, request: str, *arguments):
        self.process = self.process or subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            env=self.environment,
        )
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((request, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            status, value = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise Failure(f"its process died with status {self.close()}") from None
        self.process.send_signal(signal.SIGSTOP)
        if status == "ok":
            return value
        raise Unsupported if status == "unsupported" else Failure(value)

    def close(self) -> int | None:
        """Ends the process and gives its status. Another request starts a new one."""
        process, self.process = self.process, None
        if process:
            process.kill()
            return process.wait()
        return None


def check(results: list[np.ndarray], expected: list[np.ndarray], slack: int, leeway: float = 0) -> None:
    def described(arrays):
        return [f"{x.dtype}{list(x.shape)}" for x in arrays]

    if described(results) != described(expected):
        raise Failure(f"wrong result: {described(results)} instead of {described(expected)}")
    for result, right in zip(results, expected):
        if np.array_equal(result, right):
            continue
        if right.dtype.kind in "iu":
            wrong = np.maximum(result, right) > np.minimum(result, right) + np.int64(slack + leeway)
        else:
            result, right = result.astype(np.float32), right.astype(np.float32)
            wrong = ~np.isclose(result, right, FLOAT_TOLERANCE, FLOAT_TOLERANCE + leeway, equal_nan=True)
        if wrong.any():
            raise Failure(f"wrong result: {wrong.sum()} of {wrong.size} elements differ")


def reference(workload: Workload, operands: list, params: dict, load: Callable) -> list[np.ndarray]:
    peer = load(workload.reference or ("pandas" if workload.family == "peek" else "numpy"), "cpu")(
        "cpu", operands
    )
    call, read = peer.prepare(workload.op, params)
    return read(call())


def contenders(workload: Workload, names: Iterable[str]) -> list[str]:
    """Leaves out the peers that would only import their library to say that they cannot take part."""
    return [
        name
        for name in names
        if name in peers.OURS
        or (workload.has_limit if name == peers.LIMIT else (name == "pandas") == (workload.family == "peek"))
    ]


def measure_one(workload: Workload, workers: dict[str, Worker], timing: Timing, load: Callable) -> Row:
    row = Row(workload.family, workload.name, workload.shapes)
    operands, params = workload.draw()
    expected = reference(workload, operands, params, load)
    moved = sum(x.bytes_read(workload.dims) for x in workload.arrays) + sum(y.nbytes for y in expected)
    running = {name: workers[name] for name in contenders(workload, workers)}

    def prepare(name, worker):
        if name == peers.LIMIT:
            worker.ask("prepare", "copy", [], {"bytes_moved": moved})
            return
        results, row.first_call[name] = worker.ask("prepare", workload.op, operands, params)
        check(results, expected, 0 if name.startswith("xops") else workload.slack, workload.leeway)

    return race(row, running, prepare, timing, workload.shows_memory)


def race(
    row: Row, running: dict[str, Worker], prepare: Callable, timing: Timing = USUAL, weighs: bool = False
) -> Row:
    """Fills in `row`. ``prepare(name, worker)`` sets a peer up and checks its results."""

    def time(name, worker):
        if timing.before:
            mean = worker.ask("mean", timing.round_seconds, timing.before)
            row.seconds[name] = row.seconds.get(name, 0) + mean / ROUNDS
        else:
            row.seconds[name] = min(worker.ask("median", timing.round_seconds), row.seconds.get(name, np.inf))

    def weigh(name, worker):
        if name != peers.LIMIT and (peak := worker.ask("peak_memory")) is not None:
            row.peak_bytes[name] = peak

    weighing = [weigh] if weighs and sys.platform == "linux" else []
    for step in [prepare, *[time] * ROUNDS, *weighing, lambda _, worker: worker.ask("release")]:
        for name, worker in list(running.items()):
            try:
                step(name, worker)
            except Unsupported:
                del running[name]
            except Failure as failure:
                del running[name]
                row.seconds.pop(name, None)
                row.failures[name] = str(failure)
    return row


def measure(
    workloads: list[Workload],
    names: Iterable[str],
    device: str,
    timing: Timing = USUAL,
    module: str = "benchmarks.worker",
    load: Callable = peers.load,
) -> Iterator[Row]:
    """Each peer's best of ROUNDS medians on each workload, the peers taking turns.

    Their processes run `module`, and `load` finds them by name.
    """
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(contextlib.closing(Worker(name, device, timing.environment, module)))
            for name in names
        }
        for done, workload in enumerate(workloads):
            if sys.stderr.isatty():
                print(f"{done}/{len(workloads)} {workload.name}\033[K", end="\r", file=sys.stderr)
            yield measure_one(workload, workers, timing, load)
