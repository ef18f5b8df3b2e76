"""Builds the pyramids of an image volume and of its labels, which are larger than the workers' memory.

Run ``python examples/dask_volume.py``. It needs dask[array,distributed] and zarr, and works in a
temporary folder on a local cluster.
"""

import argparse
import itertools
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
OPS = {"image": "mean", "labels": "mode"}  # a mean of labels would name objects that are not there


def halved(volume, op):
    """The next level. `ceil_mode` keeps the last cell of an odd side, and a side of 1. It takes any array."""
    return xops.pool(volume, op, (2, 2, 2), ceil_mode=True, dtype=volume.dtype)


def make_volumes(shape):
    """Diagonal ramps of uint16, and boxes that each have a uint32 label."""
    z, y, x = (da.arange(size, chunks=chunk, dtype="uint32") for size, chunk in zip(shape, CHUNK))
    z, y = z[:, None, None], y[:, None]
    return {
        "image": (z * 61 + y * 29 + x * 13).astype("uint16"),
        "labels": (z // 23 << 20) + (y // 37 << 10) + x // 41,
    }


def write_pyramid(folder, op):
    """The levels after ``folder/0``, down to one cell. Each is read back to make the next."""
    levels = [da.from_zarr(folder / "0")]
    while levels[-1].size > 1:
        path = folder / str(len(levels))
        halved(levels[-1], op).to_zarr(path)
        levels.append(da.from_zarr(path, chunks=CHUNK))
    return levels


def check_corners(levels, op):
    """The same function on NumPy, for a corner of each level that spans several chunks."""
    for larger, smaller in itertools.pairwise(levels):
        np.testing.assert_array_equal(smaller[:40, :150, :150], halved(larger[:80, :300, :300].compute(), op))


def main(shape, memory_limit, folder=None):
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    print(f"the workers have {format_bytes(WORKERS * parse_bytes(memory_limit))} in all")
    with cluster, Client(cluster), tempfile.TemporaryDirectory(dir=folder) as root:
        for name, volume in make_volumes(shape).items():
            volume.to_zarr(Path(root, name, "0"))
            start = time.perf_counter()
            levels = write_pyramid(Path(root, name), OPS[name])
            print(
                f"{name}: {format_bytes(volume.nbytes)} in {volume.npartitions} chunks, and "
                f"{len(levels) - 1} levels down to {levels[-1].shape} in {time.perf_counter() - start:.1f} s"
            )
            check_corners(levels, OPS[name])
        print("a corner of each level matches NumPy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(1000, 1024, 1024))
    parser.add_argument("--memory-limit", default="512MiB", help="of each worker")
    parser.add_argument("--folder", help="in which to make the temporary one")
    main(**vars(parser.parse_args()))
