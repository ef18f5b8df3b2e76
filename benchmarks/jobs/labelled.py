"""`coarsen` and `rolling` on a DataArray with coordinates, which are a part of the work."""

import numpy as np

from benchmarks.peers.base import Spelling
from benchmarks.workload import Array, Workload

SIZES = {"time": "T", "y": "H", "x": "W", "station": "N"}


def on_data_array(run, dims):
    def labelled(values):
        import xarray  # which the other jobs do without

        hours = np.datetime64("2000-01-01", "ns") + np.arange(max(values.shape)) * np.timedelta64(1, "h")
        labels = [hours[:n] if dim == "time" else np.arange(n) / 4 for dim, n in zip(dims, values.shape)]
        return xarray.DataArray(values, dict(zip(dims, labels)), dims, "heat", {"units": "K"})

    return Spelling(run, labelled)


def jobs(readings):
    for name, op, dtype, sizes, window, statistics in [
        ("scene 4x4", "coarsen", "float32", {"y": 2048, "x": 2048}, {"y": 4, "x": 4}, "mean max"),
        ("grids 2x2", "coarsen", "float32", {"time": 48, "y": 180, "x": 360}, {"y": 2, "x": 2}, "mean std"),
        ("grids, daily", "coarsen", "float32", {"time": 240, "y": 90, "x": 180}, {"time": 24}, "mean max"),
        ("series, daily", "coarsen", "float64", {"time": 1_000_000}, {"time": 24}, "mean"),
        ("scene 5x5", "moving", "float32", {"y": 512, "x": 512}, {"y": 5, "x": 5}, "mean"),
        ("grids of 30", "moving", "float32", {"time": 365, "y": 90, "x": 180}, {"time": 30}, "mean max"),
        (
            "stations of 24",
            "moving",
            "float64",
            {"station": 100, "time": 8760},
            {"time": 24},
            "mean std median",
        ),
    ]:
        operand = Array(" ".join(map(SIZES.get, sizes)), dtype, readings)
        for statistic in statistics.split():
            title = f"DataArray {op.replace('moving', 'rolling')} {statistic}, {name}, {dtype}"
            options = {"statistic": statistic, "dims": tuple(sizes), "window": window}
            yield Workload(title, op, (operand,), {SIZES[dim]: n for dim, n in sizes.items()}, options)
