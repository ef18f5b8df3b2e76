"""Averages ragged bags of rows of an embedding table, stored in 4 bits with a scale for each row."""

import numpy as np
from everywhere import run_everywhere

import xops


def embed(table, tokens, starts):
    packed = xops.cast(table, xops.calibrate(table, "uint4", axis=0))  # its codes take an eighth of the bytes
    return xops.gather_reduce(packed, tokens, "mean", offsets=starts)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    table = rng.standard_normal((1000, 6), dtype=np.float32)
    run_everywhere(embed, table, rng.integers(0, 1000, 9), np.asarray([0, 4, 4, 7]))
