"""Everything that the page reports, as rows. Each suite takes the seed of the fresh shapes."""

from importlib import import_module

from benchmarks import casts, catalog, conditions, harness, latency, portable, targets
from benchmarks.jobs import catalog as job_catalog
from benchmarks.jobs import worker as job_worker
from benchmarks.models import harness as models
from benchmarks.peers import PEERS
from benchmarks.streams import harness as streams
from benchmarks.streams.catalog import STREAMS

SEED = 2027  # of the figures in the manual


def _beside_all_peers(workloads):
    return list(harness.measure(workloads, PEERS["cpu"], "cpu"))


def _without_peek(seed):
    return [workload for workload in catalog.workloads("cache", seed) if workload.family != "peek"]


SUITES = {
    "streams": lambda seed: streams.measure(list(STREAMS), seed),
    "jobs": lambda seed: job_worker.measure(job_catalog.workloads(seed)),
    "models": lambda seed: models.measure(models.cases(seed))[1],
    "single": lambda seed: _beside_all_peers(catalog.workloads("cache", seed)),
    "large": lambda seed: _beside_all_peers(catalog.named(targets.LARGE, "large")),
    "latency": lambda seed: latency.measure("cpu")[1],
    "conditions": lambda seed: conditions.measure()[1],
    "portable": lambda seed: portable.measure(_without_peek(seed), list(portable.OURS))[1],
    "casts": lambda seed: casts.measure(casts.workloads("cache", seed), "cpu")[1],
    "training": lambda seed: import_module("benchmarks.training").measure()[1],
}
