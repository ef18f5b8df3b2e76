"""What earlier releases wrote still opens, with the same values.

Each release has a folder here, which `write_samples.py` made. More folders of that layout may be kept
outside the repository.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.matrix import assert_same
from tests.peek.model import dtype_of
from xops import QArray, QType, Tensor, cast, peek, route
from xops._cast.saving import VERSION

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[2] / "shared" / "stored"
FILES = {"tensors.json", "qarrays.json", "objects.pickle"}

NESTS_BY_NAME = {"1e09bce"}  # the releases whose literals need nesting="by_name"
SAVES_NOTHING = {"1e09bce"}  # those from before `Tensor.save`


def releases(root):
    return sorted(path for path in root.glob("[!_.]*") if path.is_dir())


FOLDERS = {f"own-{path.name}": path for path in releases(HERE)}
FOLDERS |= {f"shared-{path.name}": path for path in releases(SHARED)}


def described(folder, kind):
    return json.loads((folder / f"{kind}.json").read_text())


def unpickled(folder):
    return pickle.loads((folder / "objects.pickle").read_bytes())


def samples(kind, but=()):
    found = [
        pytest.param(folder, name, sample, id=f"{place}-{name}")
        for place, folder in FOLDERS.items()
        for name, sample in described(folder, kind).items()
        if folder.name not in but
    ]
    return pytest.mark.parametrize(("folder", "name", "sample"), found)


def values_of(sample, dtype):
    return np.array([float(value) for value in sample["values"]]).astype(dtype).reshape(sample["shape"])


def check_tensor(tensor, sample):
    assert tensor.type == sample["type"]
    assert {name: list(map(str, column)) for name, column in tensor.labels.items()} == sample["labels"]
    expected = values_of(sample, dtype_of(sample["type"]))
    assert_same(tensor.values, expected, signed_zeros=True)
    if sample["labels"]:
        assert_same(peek(tensor, sample["labels"]), expected)


def qtype_of(sample):
    return QType(
        sample["storage"], sample["scale"], sample["zero_point"], axis=sample["axis"], block=sample["block"]
    )


@pytest.mark.parametrize("root", [HERE, SHARED], ids=["own", "shared"])
def test_nothing_stored_is_passed_over(root):
    if not root.exists():
        pytest.skip(f"{root} is absent")
    assert releases(root)
    for folder in releases(root):
        assert {path.name for path in folder.iterdir()} == FILES | (
            set() if folder.name in SAVES_NOTHING else {"saved"}
        )
        objects = unpickled(folder)
        assert objects.keys() <= {"tensors", "qarrays", "qtypes"}
        for kind in ("tensors", "qarrays"):
            assert objects[kind].keys() == described(folder, kind).keys()


@samples("tensors")
def test_literals(folder, name, sample):
    tensor = Tensor.parse(
        sample["literal"], nesting="by_name" if folder.name in NESTS_BY_NAME else "as_written"
    )
    check_tensor(tensor, sample)
    check_tensor(Tensor.parse(str(tensor)), sample)
    if not name.endswith("_not_by_name"):  # both orders are the same, so it needs no migration
        check_tensor(Tensor.parse(sample["literal"]), sample)


@samples("tensors")
def test_json(folder, name, sample):
    check_tensor(Tensor.from_json(sample["json"]), sample)


@samples("tensors")
def test_pickled_tensors(folder, name, sample):
    check_tensor(unpickled(folder)["tensors"][name], sample)


@samples("tensors", but=SAVES_NOTHING)
@pytest.mark.parametrize("how", ["auto", "portable"])
def test_saved_tensors(folder, name, sample, how):
    with route(how):
        for mmap in (False, True):
            check_tensor(Tensor.load(folder / "saved" / f"{name}.npz", mmap=mmap), sample)


@samples("qarrays")
def test_quantized_bytes(backend, folder, name, sample):
    data = np.array(sample["data_bytes"], "uint8")
    if sample["storage"] in ("int8", "int16", "uint16", "int32"):  # the others may be held as bytes
        data = data.view(np.dtype(sample["storage"]).newbyteorder("<")).astype(sample["storage"])
    q = QArray(backend.asarray(data), qtype_of(sample), shape=sample["shape"])
    backend.check(cast(q, "float32"), values_of(sample, "float32"), signed_zeros=True)


@samples("qarrays")
def test_pickled_quantized_arrays_and_types(folder, name, sample):
    objects = unpickled(folder)
    q = objects["qarrays"][name]
    assert q.qtype == qtype_of(sample)
    assert q.data.view("uint8").tolist() == sample["data_bytes"]
    assert_same(cast(q, "float32"), values_of(sample, "float32"), signed_zeros=True)
    if "qtypes" in objects:
        assert objects["qtypes"][name] == qtype_of(sample)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_arrays(version):
    with np.load(HERE / f"arrays-{version}.npz") as file:
        names = [name for name in file if "/" not in name]
        assert names
        for name in names:
            arrays = {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{name}/")}
            q = QArray.from_arrays(arrays)
            assert_same(np.asarray(q), file[name], signed_zeros=True)
            if version == VERSION:  # what is written changes only with the version
                np.testing.assert_equal(q.to_arrays(), arrays)
