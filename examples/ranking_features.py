"""A ranking service. A batch job turns Parquet into saved tables, and workers open those and answer requests.

It needs pyarrow.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from everywhere import run_everywhere

import xops

WIDTH = 16


def write_features(path, prefix, count, rng):
    """Stands in for the pipeline that trains the vectors."""
    vectors = pa.FixedSizeListArray.from_arrays(rng.standard_normal(count * WIDTH, np.float32), WIDTH)
    pq.write_table(pa.table({"id": [f"{prefix}-{n}" for n in range(count)], "vector": vectors}), path)


def save_table(parquet, path):
    features = pq.read_table(parquet)
    vectors = features["vector"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)
    xops.Tensor.from_blocks(f"tensor<float>(id{{}},x[{WIDTH}])", {"id": features["id"]}, vectors).save(path)


@xops.fuse
def scores(candidates, user):
    return (candidates * user).sum(-1)


def serve(folder, user, candidates, new_vector):
    """A worker, on the library of `new_vector`. Workers that map the same files share their memory."""
    users, items = (
        xops.Tensor.load(folder / f"{x}.npz", mmap=True, like=new_vector) for x in ("user", "item")
    )
    items = items.updated({"id": ["item-new"]}, new_vector[None])  # published after the batch job ran
    newcomer = [1 / WIDTH] * WIDTH  # an unknown user likes everything a little; an unknown item scores 0
    return scores(xops.peek(items, {"id": candidates}), xops.peek(users, {"id": user}, default=newcomer))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    requests = [
        ("user-7", ["item-404", "item-new", "no such item"]),
        ("a stranger", pa.array(["item-9001", None, "item-17"])),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, count in [("user", 1000), ("item", 20_000)]:
            write_features(folder / f"{kind}.parquet", kind, count, rng)
            save_table(folder / f"{kind}.parquet", folder / f"{kind}.npz")
        for request in requests:
            run_everywhere(partial(serve, folder, *request), rng.standard_normal(WIDTH, np.float32))
