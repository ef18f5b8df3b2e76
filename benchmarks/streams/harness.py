"""Checks and times the streams, with one process per peer. No process sees a size twice."""

import contextlib
from collections import defaultdict
from statistics import fmean

import numpy as np

from benchmarks.harness import ROUNDS, Failure, Row, Worker, check
from benchmarks.peers import OURS
from benchmarks.streams import peers
from benchmarks.streams.catalog import STREAMS
from benchmarks.streams.peers.base import as_arrays

WARM_UP = 20
# A round's first request wakes a stopped process. Its time is left out, but not whether it compiled.
PER_ROUND = 1 + 100
REQUESTS = WARM_UP + ROUNDS * PER_ROUND


def measure_one(title: str, workers: dict[str, Worker], seed: int) -> Row:
    """Checks the whole warm-up before any timing, and then the last result of each round."""
    stream, row = STREAMS[title], Row("streams", title, "")
    samples, compilations = defaultdict(list), defaultdict(list)
    constants, requests = stream.draw(seed, REQUESTS)
    reference = getattr(peers.load(stream.peers[0]), stream.job)(*constants)
    # All now, so that the reference's threads do not spin during the rounds.
    expected = [as_arrays(reference(*request)) for request in requests[:WARM_UP]]
    round_ends = [as_arrays(reference(*request)) for request in requests[WARM_UP - 1 :: PER_ROUND][1:]]

    def warm_up(name, worker):
        worker.ask("load", title, seed, REQUESTS)
        for results, right in zip(worker.ask("results", WARM_UP), expected, strict=True):
            check(results, right, stream.slack)

    def play(name, worker, right):
        seconds, compiled, results = worker.ask("play", PER_ROUND)
        check(results, right, stream.slack)
        samples[name] += seconds[1:]
        compilations[name] += compiled

    running = [name for name in (*OURS, *stream.peers) if name in workers]
    for step, *arguments in [(warm_up,), *((play, right) for right in round_ends)]:
        for name in list(running):
            try:
                step(name, workers[name], *arguments)
            except Failure as failure:
                running.remove(name)
                row.failures[name] = str(failure)
    row.seconds = {name: fmean(samples[name]) for name in running}
    row.tail = {name: np.percentile(samples[name], 99) for name in running}
    row.compiling = {name: fmean(compilations[name]) for name in running if name in OURS}
    return row


def measure(titles: list[str], seed: int) -> list[Row]:
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                contextlib.closing(Worker(name, "cpu", {}, "benchmarks.streams.player"))
            )
            for name in filter(peers.is_installed, peers.PEERS)
        }
        return [measure_one(title, workers, seed) for title in titles]
