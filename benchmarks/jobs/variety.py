"""A job in a freshly drawn dtype and layout, out of those that its peers take."""

import random
from dataclasses import replace

from benchmarks.workload import Workload

_PIXELS = ("uint8", "uint16", "float32")
DTYPES = {
    "label_pyramid": ("uint16", "uint32", "uint64"),
    "pyramid": _PIXELS,
    "box": _PIXELS,
    "blur": _PIXELS,
    "dilate": _PIXELS,
    "rolling": ("float32", "float64"),
}
CHANNELS = {"H W": "grey", "H W 3": "RGB", "H W 4": "RGBA"}
_TAKE_CHANNELS = ("box", "blur", "dilate", "deviation", "median")
_LARGEST_MEDIAN = 5  # with channels: SciPy takes seconds over a larger one
_RUNNING_SUM_DRIFT = 1e-2  # of bottleneck in float32


def varied(job: Workload, seed: int) -> Workload:
    rng, (x, *others), notes = random.Random(f"{seed} {job.name}"), job.operands, []
    if (dtype := rng.choice(DTYPES.get(job.op, [x.dtype]))) != x.dtype:
        x = replace(x, dtype=dtype)
        notes.append(dtype)
    takes_channels = job.op in _TAKE_CHANNELS and (
        job.op != "median" or job.params["size"] <= _LARGEST_MEDIAN
    )
    if takes_channels and (shape := rng.choice(list(CHANNELS))) != x.shape:
        x = replace(x, shape=shape)
        notes.append(CHANNELS[shape])
    if job.op == "blur" and dtype != "float32" and type(job.params["weights"][0]) is float:
        job = replace(job, leeway=1)  # a sum in float32 may round the other way
    if job.op == "rolling":
        job = replace(job, leeway=_RUNNING_SUM_DRIFT * (dtype == "float32"))
        if x.shape == "N C" and rng.random() < 0.5:
            x, job = replace(x, shape="C N"), replace(job, params=job.params | {"axis": 1})
            notes.append("rows")
    name = f"{job.name}, as {' '.join(notes)}" if notes else job.name
    return replace(job, name=name, operands=(x, *others))
