"""A peer's own process: it answers the harness's pickled requests, on standard input and output."""

import ctypes
import gc
import os
import pickle
import re
import statistics
import sys
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from benchmarks import peers
from benchmarks.peers.base import Unsupported

# Quicker calls are timed in batches, so that reading the clock or waiting for the device does not count.
SHORTEST_SAMPLE = {"cpu": 100e-6, "cuda": 3e-3}


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def keep_busy(seconds: float) -> None:
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def torch_op() -> None:
    import torch

    torch.ones(200_000)  # large enough for its threads


BEFORE = {
    "nothing": lambda: None,
    "python": lambda: keep_busy(0.0005),
    "sleep": lambda: sleep(0.005),
    "torch": torch_op,
}


class Session:
    """The requests that a worker answers. Each gives a value, or raises."""

    def __init__(self, name: str, device: str, load=peers.load):
        self.name, self.device, self.load = name, device, load

    def prepare(self, op: str, operands: list, params: dict) -> tuple[list[np.ndarray], float]:
        """The results of the first call, and the seconds that it took."""
        self.peer = self.load(self.name, self.device)(self.device, operands)
        self.call, read = self.peer.prepare(op, params)
        start = perf_counter()
        result = self.call()
        self.peer.synchronize()
        elapsed = perf_counter() - start
        return ([] if self.name == peers.LIMIT else read(result)), elapsed

    def seconds_per_call(self, calls: int) -> float:
        call, start = self.call, perf_counter()
        for _ in range(calls):
            call()
        self.peer.synchronize()
        return (perf_counter() - start) / calls

    def median(self, seconds: float) -> float:
        """The median time of a call, over about `seconds` of calls."""
        samples, calls, end = [], 1, perf_counter() + seconds
        while not samples or perf_counter() < end:
            samples.append(self.seconds_per_call(calls))
            calls = 1 + int(SHORTEST_SAMPLE[self.device] / samples[-1])
        return statistics.median_low(samples)

    def mean(self, seconds: float, before: str) -> float:
        """The mean time of a call that follows one of BEFORE."""
        gc.collect(0)  # or one that the set-up has made due could walk all that the library imported
        BEFORE[before]()
        self.call()  # the other peers' turns have emptied the caches
        samples, end = [], perf_counter() + seconds
        while not samples or perf_counter() < end:
            BEFORE[before]()
            samples.append(self.seconds_per_call(1))
        return statistics.fmean(samples)

    def peak_memory(self) -> int | None:
        """How far a warm call raises the resident memory, its result included. Needs Linux and glibc."""
        if self.peer.keeps_buffers or self.device != "cpu":
            return None
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = resident_bytes("VmRSS")
        _result = self.call()
        return resident_bytes("VmHWM") - before

    def release(self) -> None:
        self.peer = self.call = None
        gc.collect(1)


def serve(session: object) -> None:
    """Answers each request with the method of that name."""
    if cores := os.environ.get("BENCHMARK_CORES"):  # before any peer counts them
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    # Freeing one big block makes glibc reuse smaller ones, as it does in any program that has run for a
    # while. Otherwise a workload's page faults would depend on which workloads came before it.
    np.empty(31 * 2**20, np.uint8)
    while sys.stdin.buffer.peek(1):
        request, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = "ok", getattr(session, request)(*arguments)
        except Unsupported:
            reply = "unsupported", None
        except Exception as error:
            reply = "failed", " ".join(f"{type(error).__name__}: {error}".split())[:300]
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    serve(Session(*sys.argv[1:]))
