"""Which rows make up each job. A job counts once in a mean, however many cases it is timed on."""

import re
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import report
from benchmarks.harness import Row
from benchmarks.page.data import Measured
from benchmarks.streams.catalog import STREAMS

# By field, each job's title and the pattern that its rows' names begin with.
WHOLE_JOBS = {
    "Serving": {title: re.escape(title) for title in STREAMS},
    "Imaging": {
        "label pyramid": "label pyramid",
        "intensity pyramid": "intensity pyramid",
        "median, 3x3 to 9x9": "median",
        "box blur": "box blur",
        "Gaussian blur": "Gaussian blur",
        "dilation by a disk": "dilation",
        "local deviation": "local deviation",
        "no-data overview": "no-data overview",
        "warp": "warp",
        "video frame to model input": "frame to",
    },
    "Time series": {f"rolling {name}": f"rolling {name}" for name in ("mean", "std", "median", "max")},
    "Models": {
        **{name: f"{name}, .*forward" for name in ("softmax", "RMS norm", "rotary embedding")},
        **{f"{name}, with backward": f"{name}, .*backward" for name in ("SwiGLU", "layer norm")},
        "sparse embedding step": "sparse embedding step",
        "message passing": "message passing",
    },
    "Quantization": {f"{name}, to and from": rf"weights \w+ {name}" for name in ("mxfp4", "nvfp4", "q4_0")},
}
OTHER_JOBS = {
    "Imaging": {"resize uint8": "resize.*uint8", "resize float32": "resize.*float32"},
    "xarray": {name: f"DataArray {name}" for name in ("coarsen", "rolling")},
    "Models": {
        "those functions' other passes": "(softmax|RMS|rotary).*backward|(SwiGLU|layer norm).*forward",
        "pools and bags, with backward": "training",
        "scatters": "scatter",
    },
    "Quantization": {f"{name}, to and from": rf"weights \w+ {name}" for name in ("mxfp8", "q8_0")},
    "Tables": {
        "look-up of a batch": "batch from",
        "look-up of 100 strings": "request of",
        "build": "build of",
        "update": "update of",
        "open a saved table": "opening",
    },
}
SUITES = ("streams", "jobs", "models", "training")


class Group(NamedTuple):
    field: str
    title: str
    rows: list[Row]

    @property
    def cases(self) -> list[list[float]]:
        """Each row's speed over its fastest peer: on NumPy arrays, and then on torch tensors."""
        return [[speed for speed in column if speed] for column in zip(*map(report.speeds, self.rows))]

    @property
    def speeds(self) -> list[float | None]:
        return [geometric_mean(column) if column else None for column in self.cases]

    @property
    def worst(self) -> float:
        return min(speed for column in self.cases for speed in column)


def jobs(measured: Measured, catalog: dict[str, dict[str, str]]) -> list[Group]:
    rows = [row for suite in SUITES for row in measured.get(suite, [])]
    groups = (
        Group(field, title, [row for row in rows if re.match(pattern, row.name)])
        for field, patterns in catalog.items()
        for title, pattern in patterns.items()
    )
    return [group for group in groups if group.rows]


def mean_speeds(groups: list[Group]) -> list[float]:
    """A job that only one library has counts in both means."""
    pairs = [[speed or next(filter(None, group.speeds)) for speed in group.speeds] for group in groups]
    return [geometric_mean(column) for column in zip(*pairs)]
