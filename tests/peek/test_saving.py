"""save and load, with crashes and damaged files."""

import contextlib
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import xops
from tests.calls import refused
from xops import Tensor, peek
from xops._peek import archive

from .model import check_tensor, draw_model, pick
from .test_updates import check_look_ups

LABELS = {
    "a": [f"word {n // 2}" * (n // 6) + str(n // 2) for n in range(40)],
    "b": [2**40, 5] * 20,
    "c": [1] * 40,
}
ON_WINDOWS = sys.platform == "win32"  # where a mapped file cannot be replaced or removed
either_way = pytest.mark.parametrize("mmap", [False, True])


def sample(names="abc"):
    labels = {name: LABELS[name][:: 1 + (len(names) == 1)] for name in names}
    cells = np.arange(2 * len(labels["a"]), dtype="f4").reshape(-1, 2)
    return Tensor.from_blocks(f"tensor<float>({','.join(name + '{}' for name in names)},x[2])", labels, cells)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # which would take most of the time
    return tmp_path / "table.npz"


@either_way
def test_round_trips(backend, seeds, path, mmap):
    for seed in seeds[mmap::2]:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend)
        model.tensor(backend).save(path)
        Tensor.load(path, mmap=mmap and not ON_WINDOWS).save(path)  # over the file that it reads
        tensor = Tensor.load(path, mmap=mmap, like=backend.asarray([0]))
        if model.mapped:
            check_look_ups(rng, backend, tensor, model)
        if len(model.mapped) > 1 and model.blocks:
            address = {model.mapped[-1]: next(iter(model.blocks))[-1]}
            check_tensor(backend, peek(tensor, address), model.without(address))
        check_tensor(backend, tensor, model)
        backend.check(
            peek(tensor.values, {0: [-1]}), np.zeros((1, *model.values.shape[1:]), model.values.dtype)
        )
        del tensor


@pytest.mark.system
def test_saving_over_a_mapped_file_spares_its_readers(path):
    sample().save(path)
    mapped = Tensor.load(path, mmap=True)
    with pytest.raises(PermissionError) if ON_WINDOWS else contextlib.nullcontext():
        sample("a").save(path)
    assert mapped.find(LABELS).tolist() == list(range(40)) and list(path.parent.iterdir()) == [path]
    assert Tensor.load(path).type == (mapped if ON_WINDOWS else sample("a")).type
    del mapped  # with no collection, this frees the file
    sample("a").save(path)
    assert Tensor.load(path).type == sample("a").type


def test_loading_builds_nothing_and_numpy_reads_the_file(path, monkeypatch):
    sample().save(path)
    monkeypatch.setattr("xops._peek.index.build_vocabulary", None)
    monkeypatch.setattr("xops._peek.index.build_table", None)
    assert Tensor.load(path).find(LABELS).tolist() == list(range(40))
    with np.load(path, allow_pickle=False) as arrays:
        assert np.array_equal(arrays["cells"], sample_cells := np.arange(80).reshape(40, 2))
        assert np.array_equal(Tensor.load(str(path)).values, sample_cells)


def test_dropped_labels_are_not_saved(path):
    Tensor.parse("tensor(a{}):{ann:1, secret:2, bob:3}").without({"a": "secret"}).save(path)
    assert b"secret" not in path.read_bytes() and b"annbob" in path.read_bytes()


@pytest.mark.no_kernel
@pytest.mark.rows("numpy", "torch")
@pytest.mark.skipif(sys.platform != "linux", reason="it needs a file that changes under a mapping")
def test_mapped_cells_are_the_files_pages_and_never_written_back(backend, path):
    sample("a").save(path)
    tensor, saved = Tensor.load(path, mmap=True, like=backend.asarray([0])), path.read_bytes()
    with path.open("r+b") as file:
        file.seek(saved.index(np.float32([1, 2]).tobytes()))
        file.write(np.float32(9).tobytes())
    saved = path.read_bytes()
    assert tensor.values[0].tolist() == [0, 9]
    with (
        pytest.raises(ValueError, match="read-only") if backend.name == "numpy" else contextlib.nullcontext()
    ):
        tensor.values[0] = 5
    assert path.read_bytes() == saved


def test_a_failed_or_killed_save_leaves_the_old_file(path, monkeypatch):
    sample().save(path)
    path.chmod(0o600)
    saved, mode = path.read_bytes(), path.stat().st_mode
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(np, "save", lambda *args, **options: 1 / 0)
        sample("a").save(path)
    assert list(path.parent.iterdir()) == [path]
    script = "import os, sys, numpy, xops; numpy.save = lambda *a, **k: os._exit(9); "
    script += "xops.Tensor.parse('tensor():{}').save(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == saved
    sample("a").save(path)
    assert path.stat().st_mode == mode and Tensor.load(path).type == sample("a").type


def damaged(rng, saved):
    data, first = bytearray(saved), rng.integers(len(saved))
    for at in pick(rng, [[first], rng.integers(0, len(saved), 5), range(len(saved))[first:][:40]]):
        data[at] = pick(rng, [data[at] ^ 1 << rng.integers(8), 0, 255, rng.integers(256)])
    return data


@either_way
def test_a_cut_or_damaged_file_is_refused(seeds, path, mmap):
    rng, tensor = np.random.default_rng(seeds[0]), sample()
    tensor.save(path)
    saved, refusals = path.read_bytes(), 0
    for size in [0, len(saved) - 1, *rng.integers(0, len(saved), 20)]:
        path.write_bytes(saved[:size])
        with refused(ValueError, "Tensor.load", "table.npz' is cut, damaged or no saved tensor"):
            Tensor.load(path, mmap=mmap)
    for _ in range(15 * len(seeds)):
        path.write_bytes(damaged(rng, saved))
        try:
            loaded = Tensor.load(path, mmap=mmap)
        except ValueError:
            refusals += 1
        else:  # only padding or a date changed
            assert str(loaded) == str(tensor) and loaded.find(LABELS).tolist() == list(range(40))
            del loaded
    assert refusals > 7 * len(seeds)


def use(tensor, labels):
    """Whatever the arrays hold, each use gives something of the right shape, or a ValueError."""
    first, count = {name: column[0] for name, column in labels.items()}, len(tensor.values)
    for route in ("auto", "portable"):
        with xops.route(route):
            for _ in range(2):  # the second time, by the shortcuts
                for address in (labels, first, labels | {"a": np.arange(len(labels["a"]))}):
                    with contextlib.suppress(ValueError):
                        assert peek(tensor, address).shape[-1] == 2
                        assert np.isin(tensor.find(address), range(-1, count)).all()
    for call in (
        str,
        lambda t: peek(t, {"a": first["a"]}),
        lambda t: t.without(first),
        lambda t: t.updated(labels, np.ones((len(labels["a"]), 2))),
    ):
        with contextlib.suppress(ValueError):
            call(tensor)


@pytest.mark.parametrize("names", ["a", "abc"])
def test_damage_that_mapping_cannot_see_is_never_followed(seeds, path, monkeypatch, names):
    monkeypatch.setattr(archive, "_MOST_MAPPED_AND_CHECKED", 0)
    rng, tensor = np.random.default_rng(seeds[0]), sample(names)
    tensor.save(path)
    saved, opened = path.read_bytes(), 0
    for _ in range(8 * len(seeds)):
        path.unlink()
        path.write_bytes(damaged(rng, saved))
        try:
            loaded = Tensor.load(path, mmap=True)
        except ValueError:
            continue
        opened += 1
        use(loaded, tensor.labels)
        del loaded
    assert opened > len(seeds)


def changed_somewhere(rng, x):
    if isinstance(x, dict | list) and x and rng.random() < 0.9:
        key, x = pick(rng, list(x) if isinstance(x, dict) else range(len(x))), x.copy()
        x[key] = changed_somewhere(rng, x[key])
        return x
    near = [x + 1, x - 1, -x, x * 2] if type(x) is int else ["int64", "uint64", "text"]
    return pick(rng, [*near, *near, None, 0, 2**63, -(2**70), 1.5, True, [], {}, [1, 2]])


@pytest.mark.parametrize("names", ["a", "abc"])
def test_forged_files_with_right_checksums_are_never_followed(seeds, path, names):
    rng, tensor = np.random.default_rng(seeds[0]), sample(names)
    tensor.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    manifest = json.loads(arrays.pop("manifest.json"))
    del manifest["arrays"]
    for _ in range(4 * len(seeds)):
        name = pick(rng, list(arrays))
        x = arrays[name]
        noise = rng.integers(-3, pick(rng, [50, 2**31, 2**63]), x.shape).astype(x.dtype)
        forms = [
            noise,
            x ^ noise % 64 if x.dtype.kind == "i" else x,
            x[1:],
            x[:0],
            x[None],
            x.astype("i4"),
            x.astype("u8"),
        ]
        if rng.random() < 0.5:
            archive.write(path, manifest, arrays | {name: pick(rng, forms)})
        else:
            archive.write(
                path, manifest | {"dimensions": changed_somewhere(rng, manifest["dimensions"])}, arrays
            )
        try:
            loaded = Tensor.load(path)
        except ValueError:
            continue
        use(loaded, tensor.labels)


def test_other_files(path):
    with pytest.raises(FileNotFoundError):
        Tensor.load(path)
    with refused(ValueError, "Tensor.save", "no regular file"):
        sample().save(path.parent)
    np.savez(path, cells=np.array([{}]))
    with refused(ValueError, "Tensor.load", "no saved tensor"):
        Tensor.load(path)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("manifest.json", '{"format": "xops.Tensor", "version": 2}')
    with refused(ValueError, "Tensor.load", "has version 2 of the format, but this xops reads version 1"):
        Tensor.load(path)
