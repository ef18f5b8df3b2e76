"""The GPU's four targets, on a few workloads of each family."""

from statistics import geometric_mean

from benchmarks import catalog, harness, report
from benchmarks.peers import LIMIT, OURS, PEERS

LARGE = (
    "max 3x3/2 NHWC",
    "max 3x3/2 NCHW padded",
    "global mean NCHW",
    "rows",
    "bags of 32, sum",
    "float32 to float16",
    "quantize to int8",
    "affine",
)
TINY = ("max 3x3/2 NHWC", "float32 to float16", "quantize to int8")  # none has a check to wait for


def summary(large: list[harness.Row], tiny: list[harness.Row]) -> str:
    def speedups(ours, *others):
        return [
            min(times) / row.seconds[ours]
            for row in large
            if ours in row.seconds
            and (times := [row.seconds[name] for name in others if name in row.seconds])
        ]

    def call_times(ours):
        return [row.seconds[ours] * 1e6 for row in tiny if ours in row.seconds]

    # What is measured, how the workloads' figures combine, and the range that meets the target.
    targets = {
        "share of the copy rate, worst": (lambda ours: speedups(ours, LIMIT), min, 0.8, None),
        "vs CuPy, eager torch, mean": (lambda ours: speedups(ours, "cupy", "torch"), geometric_mean, 2, None),
        "vs torch.compile, worst": (lambda ours: speedups(ours, "torch.compile"), min, report.LOSS, None),
        "a tiny call in us, worst": (call_times, max, None, 10),
    }

    def cell(figures, combine, least, most):
        if not figures:
            return "not measured"
        value = combine(figures)
        return f"{report.figure(value)} {'met' if (value >= least if least else value <= most) else 'MISSED'}"

    lines = (
        [name, f">= {least}" if least else f"<= {most}", *(cell(of(x), combine, least, most) for x in OURS)]
        for name, (of, combine, least, most) in targets.items()
    )
    return report.table(["figure", "target", "xops on CuPy", "xops on torch"], lines)


def measure(device: str) -> tuple[str, list[harness.Row]]:
    large = list(harness.measure(catalog.named(LARGE, "large"), PEERS[device], device))
    tiny = list(harness.measure(catalog.named(TINY, "tiny"), OURS, device))
    return f"{report.peer_table(large)}\n\n{summary(large, tiny)}", large + tiny
