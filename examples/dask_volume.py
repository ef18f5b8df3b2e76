"""Downsamples a Zarr volume several times larger than the memory of the workers that process it.

Run ``python examples/dask_volume.py``. It needs dask[array,distributed] and zarr, and works in a
temporary folder on a local cluster.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from dask.utils import format_bytes, parse_bytes

import xops

WORKERS = 2
CHUNK = (64, 256, 256)


def downsample(volume):
    """Halve each side of a uint16 volume, by 3x3x3 means, and map it to uint8. It takes any array."""

    def smooth(volume):
        means = xops.pool(volume, "mean", (3, 3, 3), stride=2, padding=1)
        return xops.cast(means / 257, "uint8", rounding="half_even")

    return xops.broadcast(smooth, volume)


def make_volume(path, shape):
    """Diagonal ramps, written chunk by chunk."""
    z, y, x = (da.arange(size, chunks=chunk, dtype="uint16") for size, chunk in zip(shape, CHUNK))
    (z[:, None, None] * 61 + y[:, None] * 29 + x * 13).to_zarr(path)


def main(shape, memory_limit):
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as folder:
        make_volume(Path(folder, "volume.zarr"), shape)
        volume = da.from_zarr(Path(folder, "volume.zarr"))
        memory = format_bytes(WORKERS * parse_bytes(memory_limit))
        print(
            f"{format_bytes(volume.nbytes)} in {volume.npartitions} chunks, for workers with {memory} in all"
        )

        start = time.perf_counter()
        small = downsample(volume)
        small.rechunk(small.chunksize).to_zarr(Path(folder, "small.zarr"))  # Zarr needs chunks of one size
        print(f"{small.shape} written in {time.perf_counter() - start:.1f} s")

        # The same function on NumPy, for a corner that spans several chunks.
        expected = downsample(volume[:80, :300, :300].compute())
        np.testing.assert_array_equal(da.from_zarr(Path(folder, "small.zarr"))[:40, :150, :150], expected)
        print("a corner matches NumPy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(2048, 1024, 1024))
    parser.add_argument("--memory-limit", default="512MiB", help="of each worker")
    main(**vars(parser.parse_args()))
