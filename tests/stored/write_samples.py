"""Writes a folder of samples with the xops that is imported, which every later release must open.

    python -m tests.stored.write_samples tests/stored/<commit>

Run it once for each release. Never write a folder again: it stands for what users have on disk.
Likewise, once for each version of `QArray.to_arrays`:

    python -m tests.stored.write_samples tests/stored/arrays-<version>.npz
"""

import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import xops
from tests.peek.model import dtype_of

LABELS = ["plain", "two words", "o'clock", "both ' and \"", "c:\\dir", "end\\", "07", "東京", "", "cells"]

# Every exponent, with fractions that the shortest decimal approaches from below and from above.
BFLOAT16 = np.arange(0, 2**16, 127, dtype="uint16")[:512].view(ml_dtypes.bfloat16)

TENSORS = {
    "labels": ("tensor<float>(word{},x[2])", {"word": LABELS}, np.arange(20).reshape(10, 2) / 7),
    "integer_labels": ("tensor<int8>(id{},x[2])", {"id": [2**40, -1]}, [[-128, 127], [3, 0]]),
    "close_labels": ("tensor(id{})", {"id": np.int8([3, -1, 2])}, [1, 2, 3]),
    "32_bit_labels": ("tensor(id{})", {"id": np.arange(20) * 100_003}, np.arange(20)),
    "unsigned_labels": ("tensor(id{})", {"id": [2**64 - 1, 2**63, 5]}, [1, 2, 3]),
    "long_labels": ("tensor(word{})", {"word": ["ab" * n for n in range(20)]}, np.arange(20)),
    "general_form": ("tensor(to{},from{})", {"to": ["p", "q"], "from": ["q", "q"]}, [0.1, -1e-300]),
    "bfloat16": ("tensor<bfloat16>(x[512])", {}, [BFLOAT16]),
    "not_finite": ("tensor(k{})", {"k": ["inf", "nan", "low", "zero"]}, [np.inf, np.nan, -np.inf, -0.0]),
    "scalar": ("tensor()", {}, [2.5]),
    "empty": ("tensor<float>(k{},x[3])", {"k": []}, np.zeros((0, 3))),
    "square_not_by_name": ("tensor(y[2],x[2])", {}, [[[1, np.inf], [np.nan, 4]]]),
    "oblong_not_by_name": ("tensor<int8>(c[2],a[3],b[4])", {}, np.arange(24).reshape(1, 2, 3, 4)),
    "mixed_not_by_name": (
        "tensor<float>(z[3],to{},x[2],from{})",
        {"to": ["p", "q"], "from": ["q", "r"]},
        np.arange(12).reshape(2, 3, 2),
    ),
}

REAL = np.linspace(-5, 4, 10, dtype="float32").reshape(2, 5)  # an odd last axis leaves half a byte over
QTYPES = {
    "int4": xops.QType("int4", 0.7, -1),
    "uint4_rows": xops.QType("uint4", [0.4, 0.3], [14, 1], axis=0),
    "int4_blocks": xops.QType("int4", [[0.8, 0.4], [0.35, 0.6]], [[0, 1], [-2, 0]], axis=1, block=3),
    "float4": xops.QType("float4_e2m1fn", 0.9),
    "float8": xops.QType("float8_e5m2", 0.01),
    "int16_columns": xops.QType("int16", np.float32([1, 2, 3, 4, 5]) / 1000, 7, axis=1),
}


def numbers(values):
    """As strings, since JSON has no infinity or NaN."""
    return [repr(float(value)) for value in values.ravel()]


def make_tensor(type, labels, values):
    return xops.Tensor.from_blocks(type, labels, np.array(values, dtype_of(type)))


def describe_tensor(tensor):
    return {
        "type": tensor.type,
        "literal": str(tensor),
        "json": tensor.to_json(),
        "labels": {name: [str(label) for label in column] for name, column in tensor.labels.items()},
        "shape": tensor.values.shape,
        "values": numbers(tensor.values),
    }


def describe_qarray(q):
    return {
        "storage": q.qtype.storage,
        "scale": np.asarray(q.qtype.scale).tolist(),
        "zero_point": np.asarray(q.qtype.zero_point).tolist(),
        "axis": q.qtype.axis,
        "block": q.qtype.block,
        "shape": q.shape,
        "data_bytes": q.data.view("uint8").tolist(),
        "values": numbers(xops.cast(q, "float32")),
    }


def write_json(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder):
    tensors = {name: make_tensor(*parts) for name, parts in TENSORS.items()}
    qarrays = {name: xops.cast(REAL, qtype) for name, qtype in QTYPES.items()}
    folder.mkdir()
    write_json(folder / "tensors.json", {name: describe_tensor(each) for name, each in tensors.items()})
    write_json(folder / "qarrays.json", {name: describe_qarray(each) for name, each in qarrays.items()})
    (folder / "saved").mkdir()
    for name, tensor in tensors.items():
        tensor.save(folder / "saved" / f"{name}.npz")
    objects = {"tensors": tensors, "qarrays": qarrays, "qtypes": QTYPES}
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))


def write_arrays(path):
    """Each sample's entries are named "sample/entry", and its real values "sample"."""
    x = np.linspace(-5, 4, 2 * 35, dtype="float32").reshape(2, 35)
    types = {
        **{name: name for name in ("mxfp4", "mxfp8", "nvfp4", "nf4", "q8_0", "q4_0")},
        "raster": xops.QType("int16", 0.01, offset=-1.15, nodata=-385),
        "bands": xops.QType("uint2", [2, -3], [3, 1], axis=0, offset=[0.5, 1], scale_dtype="bfloat16"),
        "tiles": xops.calibrate(x, "int4", block=(2, 8), scale_dtype="float16"),
    }
    samples = {name: xops.cast(x, qtype) for name, qtype in types.items()}
    samples["element"] = samples["q8_0"][1, 2]
    entries = {f"{name}/{key}": array for name, q in samples.items() for key, array in q.to_arrays().items()}
    with path.open("xb") as file:
        np.savez_compressed(file, **entries, **{name: np.asarray(q) for name, q in samples.items()})


if __name__ == "__main__":
    path = Path(sys.argv[1])
    (write_arrays if path.suffix == ".npz" else main)(path)
