"""The jobs. Each op is a method of the peers in this folder."""

from dataclasses import replace

import numpy as np

from benchmarks.jobs import labelled, quantization, sampling, scatters, tables
from benchmarks.jobs.variety import varied
from benchmarks.workload import Array, Workload

LEVELS = 4  # of a pyramid, whose sides are multiples of 16
NODATA = {"float32": -9999.0, "uint16": 0}
HD, SMALL = {"H": 1080, "W": 1920}, {"H": 512, "W": 768}


def pixels(rng, shape, dtype, bounds):
    """Noise over the whole range of an integer, or normal floats."""
    if dtype.kind == "f":
        return rng.standard_normal(shape, dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def regions(rng, shape, dtype, bounds):
    """Labels with ragged borders. No block of any level has a tie, which each library breaks its own way."""
    labels = rng.integers(1, 60_000, [size >> LEVELS for size in shape]).astype(dtype)
    for _ in range(LEVELS):
        corners = np.where(rng.random(labels.shape) < 0.3, np.roll(labels, 1, -1), labels)
        for axis in range(len(shape)):
            labels = labels.repeat(2, axis)
        labels[(slice(None, None, 2),) * len(shape)] = corners
    return labels


def with_gaps(rng, shape, dtype, bounds):
    """Heights, of which a fifth are no data."""
    return np.where(rng.random(shape) < 0.2, NODATA[dtype.name], rng.uniform(1, 3000, shape)).astype(dtype)


def readings(rng, shape, dtype, bounds):
    """One in a hundred is NaN."""
    return np.where(rng.random(shape) < 0.01, np.nan, rng.standard_normal(shape)).astype(dtype)


def gaussian(sigma):
    weights = np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2)
    return tuple((weights / weights.sum()).tolist())


def disk(radius):
    return np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius


def _job(name, op, shape, dtype, dims, draw=pixels, slack=0, **params):
    return Workload(f"{name}, {dtype}", op, (Array(shape, dtype, draw),), dims, params, slack=slack)


def _imaging():
    plane, volume = ("H*16 W*16", {"H": 128, "W": 128}), ("D*16 H*16 W*16", {"D": 8, "H": 16, "W": 16})
    for name, (shape, dims), labels, image in [
        ("2-D", plane, "uint32", "uint8"),
        ("3-D", volume, "uint64", "uint16"),
    ]:
        yield _job(f"label pyramid {name}", "label_pyramid", shape, labels, dims, regions, levels=LEVELS)
        # The peers round each level up or down.
        yield _job(f"intensity pyramid {name}", "pyramid", shape, image, dims, slack=2, levels=LEVELS)
    for size in (3, 5, 7, 9):
        for dtype in ("uint8", "uint16", "float32"):
            yield _job(f"median {size}x{size}", "median", "H W", dtype, SMALL, size=size)
    for size, shape, dtype in [
        (3, "H W", "uint8"),
        (5, "H W 3", "uint8"),
        (31, "H W", "uint8"),
        (9, "H W", "float32"),
        (101, "H W", "float32"),
    ]:
        yield _job(
            f"box blur {size}x{size}{' RGB' * shape.endswith('3')}",
            "box",
            shape,
            dtype,
            HD,
            slack=1,
            size=size,
        )
    yield _job("Gaussian blur 5x5 RGB", "blur", "H W 3", "uint8", HD, slack=1, weights=(1, 4, 6, 4, 1))
    yield _job("Gaussian blur 13x13", "blur", "H W", "float32", HD, weights=gaussian(2))
    for radius, dtype in [(3, "uint8"), (10, "uint8"), (5, "float32")]:
        yield _job(
            f"dilation by a disk of radius {radius}", "dilate", "H W", dtype, SMALL, footprint=disk(radius)
        )
    for size in (5, 15):
        yield _job(f"local deviation {size}x{size}", "deviation", "H W", "float32", HD, size=size)
    for size, dtype in [(2, "uint16"), (4, "float32")]:
        options = {"size": size, "nodata": NODATA[dtype]}
        dims = {"H": 512, "W": 512}
        yield _job(
            f"no-data overview {size}x{size}", "overview", "H*4 W*4", dtype, dims, with_gaps, 1, **options
        )


def _time_series():
    for statistic in ("mean", "std", "median", "max"):
        for window, shape, dims in [
            (10, "N", {"N": 1_000_000}),
            (100, "N", {"N": 50_000}),
            (1000, "N", {"N": 1_000_000}),
            (86_400, "N", {"N": 1_000_000}),
            (1_000_000, "N", {"N": 2_000_000}),
            (250, "N C", {"N": 10_000, "C": 100}),
        ]:
            name = f"rolling {statistic} of {window:,}{', columns' * ('C' in dims)}"
            yield _job(name, "rolling", shape, "float64", dims, readings, statistic=statistic, window=window)


def workloads(fresh: int | None) -> list[Workload]:
    chosen = [
        replace(job, family=family, reference=job.reference or reference)
        for family, reference, jobs in [
            ("xarray", "xarray", labelled.jobs(readings)),
            ("imaging", "exact", _imaging()),
            ("sampling", "exact", sampling.workloads()),
            ("time series", "bottleneck", _time_series()),
            ("scatters", "numpy", scatters.jobs()),
        ]
        for job in jobs
    ]
    chosen += [*tables.jobs(), *quantization.workloads()]
    return [(job if fresh is None else varied(job, fresh)).resized("cache", fresh) for job in chosen]
