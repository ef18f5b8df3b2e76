"""Pools and bags, forwards and backwards, beside torch's own ops."""

import statistics
import time

import torch
from torch.nn import functional

import xops
from benchmarks import harness, report

PEERS = ("xops-torch", "torch")
IMAGES = (8, 64, 112, 112)
POOLS = {
    "max 3x3/2": (
        IMAGES,
        lambda x: xops.pool(x, "max", (3, 3), stride=2, padding=1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
    ),
    "max 2x2/2": (IMAGES, lambda x: xops.pool(x, "max", (2, 2)), lambda x: functional.max_pool2d(x, 2)),
    "mean 3x3/2": (
        IMAGES,
        lambda x: xops.pool(x, "mean", (3, 3), stride=2, padding=1),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    ),
    "mean 2x2/2": (IMAGES, lambda x: xops.pool(x, "mean", (2, 2)), lambda x: functional.avg_pool2d(x, 2)),
    "global mean": (
        (8, 2048, 7, 7),
        lambda x: xops.adaptive_pool(x, "mean", (1, 1)),
        lambda x: functional.adaptive_avg_pool2d(x, 1),
    ),
    "small max 2x2/2": (
        (1, 16, 28, 28),
        lambda x: xops.pool(x, "max", (2, 2)),
        lambda x: functional.max_pool2d(x, 2),
    ),
}


def cases():
    """A name, xops' function, torch's, and the tensors that get a gradient."""
    for name, (shape, ours, theirs) in POOLS.items():
        for layout, form in (("NCHW", torch.contiguous_format), ("channels-last", torch.channels_last)):
            yield f"{name}, {layout}", ours, theirs, [torch.randn(shape).contiguous(memory_format=form)]
    table, indices = torch.randn(100_000, 64), torch.randint(100_000, (2048, 32))
    for op in ("sum", "mean", "max"):
        yield (
            f"bags, {op}",
            lambda x, op=op: xops.gather_reduce(x, indices, op),
            lambda x, op=op: functional.embedding_bag(indices, x, mode=op),
            [table],
        )
    flat, offsets = indices.view(-1), torch.arange(2048) * 32
    yield (
        "bags, weighted, with offsets",
        lambda x, weights: xops.gather_reduce(x, flat, "sum", offsets=offsets, weights=weights),
        lambda x, weights: functional.embedding_bag(flat, x, offsets, mode="sum", per_sample_weights=weights),
        [table, torch.randn(flat.shape)],
    )


def medians(functions, leaves, seconds=1.0):
    """The median for each function. They take turns, so that a busy machine slows them alike."""
    seed = torch.randn_like(functions[0](*leaves))
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*leaves), leaves, seed) for f in functions), rtol=1e-4, atol=1e-4
    )
    times, end = [[] for _ in functions], time.perf_counter() + seconds
    while time.perf_counter() < end:
        for function, taken in zip(functions, times):
            start = time.perf_counter()
            torch.autograd.grad(function(*leaves), leaves, seed)
            taken.append(time.perf_counter() - start)
    return map(statistics.median, times)


def measure() -> tuple[str, list[harness.Row]]:
    torch.manual_seed(0)
    rows = []
    for name, ours, theirs, tensors in cases():
        seconds = dict(zip(PEERS, medians((ours, theirs), [x.requires_grad_() for x in tensors])))
        rows.append(
            harness.Row("training", f"training, {name}", "x".join(map(str, tensors[0].shape)), seconds)
        )
    lines = ([row.name, row.shapes, *(report.microseconds(row, name) for name in PEERS)] for row in rows)
    return report.table(["job", "shape", "xops, us", "torch, us"], lines), rows
