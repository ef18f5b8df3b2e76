"""peek, contains and encode against the dictionary model."""

import numpy as np
import pytest

from tests.matrix import INTEGERS
from xops import Tensor, peek

from .model import all_subsets, check_tensor, draw_model, pick

STRAY_FLOATS = [np.nan, np.inf, -np.inf, -0.5, -1.0, 1e30, 2.0**32, 2.0**63, 2.0**64]


def draw_entries(rng, model, name, count):
    """Mostly hits, as Python values."""
    if name in model.indexed:
        return rng.integers(-1, model.sizes[name] + 1, count).tolist()
    return [pick(rng, model.pools[name]) for _ in range(count)]


def draw_column(rng, backend, model, name, shape):
    """An entry in one of the forms that users hold, and the same as an object array."""
    entries = draw_entries(rng, model, name, int(np.prod(shape)))
    form = pick(rng, ["list", "list", "integers", "floats"])
    if form == "list":
        plain = np.array(entries, object).reshape(shape)
        return plain.tolist(), plain
    numbers = [entry if isinstance(entry, int) else 7 for entry in entries]
    if form == "integers":
        dtype = pick(rng, [*INTEGERS, "int64", "int64"])
        array = np.array([number % 2**64 for number in numbers], "uint64").astype(dtype)
    else:
        numbers = [pick(rng, STRAY_FLOATS) if rng.random() < 0.2 else n + 0.25 for n in numbers]
        array = np.array(numbers, pick(rng, ["float32", "float64"]))
    return backend.asarray(array.reshape(shape)), array.astype(object).reshape(shape)


def test_single_addresses(backend, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend)
        tensor = model.tensor(backend)
        for names in all_subsets(list(model.sizes)):
            address = {name: draw_entries(rng, model, name, 1)[0] for name in names}
            if model.blocks and rng.random() < 0.7:
                present = zip(model.mapped, pick(rng, list(model.blocks)))
                address |= {name: label for name, label in present if name in address}
            for name in set(names) & set(model.indexed):
                if not 0 <= address[name] < model.sizes[name] or rng.random() < 0.3:
                    address[name] = float(address[name])
            left = model.without(address)
            result = peek(tensor, address, default=9)
            if left.mapped:
                check_tensor(backend, result, left)
            else:
                plain = {name: np.array(entry, object) for name, entry in address.items()}
                backend.check(result, model.peek(plain, 9)[0])
            backend.check(tensor.contains(address), bool(left.blocks))


def test_batches(backend, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend)
        tensor = model.tensor(backend)
        names = model.mapped + [name for name in model.indexed if rng.random() < 0.5] or model.indexed
        length = pick(rng, [1, 17, 67])
        address, plain = {}, {}
        for name in rng.permutation(names).tolist():
            shape = pick(rng, [(length,), (length,), (3, 1), (3, length), ()])
            shape = shape if name in model.mapped or shape else (length,)
            address[name], plain[name] = draw_column(rng, backend, model, name, shape)
        cells, found = model.peek(plain, -5)
        backend.check(peek(tensor, address, default=-5), cells)
        backend.check(tensor.contains(address), found)
        encoded = {name: tensor.encode(name, address[name]) for name in model.mapped}
        backend.check(peek(tensor, address | encoded, default=-5), cells)


def test_a_partial_result_can_be_addressed_again(backend, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend, min_mapped=2)
        if not model.blocks:
            continue
        address = {model.mapped[0]: next(iter(model.blocks))[0]}
        part, left = peek(model.tensor(backend), address), model.without(address)
        rest = {name: draw_entries(rng, model, name, 40) for name in left.mapped}
        plain = {name: np.array(entries, object) for name, entries in rest.items()}
        backend.check(peek(part, rest), left.peek(plain, 0)[0])


PATTERNS = {
    "consecutive": lambda steps: steps - 100,
    "stride 100": lambda steps: steps * 100,
    "stride 2**16": lambda steps: steps << 16,
    "stride 2**32": lambda steps: steps << 32,
    "top bits": lambda steps: steps << 48,
    "equal halves": lambda steps: steps << 32 | steps,
    "grid": lambda steps: (steps // 128 << 40) + steps % 128,
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_regular_label_patterns(backend, pattern):
    steps = np.random.default_rng(0).permutation(30_000)
    labels = PATTERNS[pattern](steps)
    tensor = Tensor.from_blocks("tensor(a{})", {"a": labels[:20_000]}, backend.asarray(steps[:20_000], "f8"))
    expected = np.where(np.arange(30_000) < 20_000, steps, -1.0)
    backend.check(peek(tensor, {"a": backend.asarray(labels)}, default=-1), expected)
    for label, value in zip(labels[::1000].tolist(), expected[::1000]):
        backend.check(peek(tensor, {"a": label}, default=-1), value)


def test_more_label_combinations_than_64_bits_hold(backend):
    rng = np.random.default_rng(0)
    labels = {name: rng.permutation(3000) for name in "abcdefg"}
    type = "tensor(" + ",".join(name + "{}" for name in labels) + ")"
    tensor = Tensor.from_blocks(type, labels, backend.asarray(np.arange(3000.0)))
    backend.check(peek(tensor, labels), np.arange(3000.0))
    backend.check(tensor.contains(labels | {"d": np.roll(labels["d"], 1)}), np.zeros(3000, bool))
    backend.check(peek(tensor, {name: int(column[17]) for name, column in labels.items()}), 17.0)


@pytest.mark.parametrize("scale", [1, 1009, 2**33 + 1])
def test_repeated_labels_in_a_large_tensor(scale):
    rng = np.random.default_rng(0)
    a, b = np.divmod(rng.permutation(400_000)[:100_000], 4)
    tensor = Tensor.from_blocks("tensor(a{},b{})", {"a": a * scale, "b": b}, np.arange(100_000.0))
    assert np.array_equal(peek(tensor, {"a": a * scale, "b": b}), np.arange(100_000.0))
    for label in a[:50].tolist():
        assert peek(tensor, {"a": label * scale}).values.tolist() == np.flatnonzero(a == label).tolist()
    labels = rng.permutation(100_000) * scale
    for first, second in np.sort(rng.choice(100_000, (5, 2), replace=False)):
        repeated = labels.copy()
        repeated[second] = repeated[first]
        with pytest.raises(ValueError, match=f"at blocks {first} and {second}$"):
            Tensor.from_blocks("tensor(a{})", {"a": repeated}, tensor.values)
