"""A tensor as a plain dictionary of cells, with the look-up rules spelled out naively."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from xops import Tensor

DTYPES = {"double": "float64", "float": "float32", "bfloat16": "bfloat16", "int8": "int8"}

AWKWARD_TEXT = [
    *("", " ", "ann", "annie", "Ann", "07", "-0", "+7", "7.0", "1e3", "nan", "None", "a b", "a,b", "a:b"),
    *("{}", "[1]", "it's", 'say "hi"', "both ' and \"", "back\\slash", "end\\", "\\'", "two\nlines", "a\0"),
    *(
        "a",
        "@x$1",
        "$x",
        "cells",
        "values",
        "blocks",
        "type",
        "address",
        "Zoë",
        "東京",
        "\u0667",
        "🙂",
        "\ud800",
    ),
]
LABEL_POOLS = [
    list(range(-3, 12)),
    [step * 1000003 for step in range(-7, 8)],
    [-(2**63), -(2**31) - 1, -1, 0, 7, 2**31, 2**32 + 7, 2**53, 2**53 + 1, 2**63 - 1],
    [0, 7, -1, 2**63, 2**64 - 1, 2**64 + 7, 10**30],
    [*AWKWARD_TEXT, "7", "0", "-3", "4294967303"],
    ["ann", "bob", 7, 8, "9", "07"],
]


def dtype_of(type):
    """The dtype of the cells of a type such as "tensor<float>(x[2])"."""
    return next((dtype for cell, dtype in DTYPES.items() if f"<{cell}>" in type), "float64")


def numbered(labels, backend):
    """A tensor whose cells count up from 1."""
    return Tensor.from_blocks("tensor(a{})", {"a": labels}, backend.asarray(np.arange(len(labels)) + 1.0))


def pick(rng, pool):
    return pool[rng.integers(len(pool))]


@dataclass
class Model:
    cell: str
    sizes: dict  # name -> size, or None for a mapped dimension
    blocks: dict  # labels as text -> array of cells
    pools: dict  # name -> labels, some of them present

    @property
    def mapped(self):
        return [name for name, size in self.sizes.items() if size is None]

    @property
    def indexed(self):
        return [name for name, size in self.sizes.items() if size is not None]

    @property
    def type(self):
        parts = [f"{name}{{}}" if size is None else f"{name}[{size}]" for name, size in self.sizes.items()]
        return "tensor" + ("" if self.cell == "double" else f"<{self.cell}>") + f"({','.join(parts)})"

    @property
    def values(self):
        shape = [self.sizes[name] for name in self.indexed]
        return np.array(list(self.blocks.values()), DTYPES[self.cell]).reshape(len(self.blocks), *shape)

    def tensor(self, backend):
        spelling = {name: {str(label): label for label in pool} for name, pool in self.pools.items()}
        labels = {
            name: [spelling[name][key[place]] for key in self.blocks]
            for place, name in enumerate(self.mapped)
        }
        return Tensor.from_blocks(self.type, labels, backend.asarray(self.values))

    def without(self, address):
        """What is left after addressing, with one label or index for each name. Empty for a miss."""
        address = {name: truncate(entry) for name, entry in address.items()}
        sizes = {name: size for name, size in self.sizes.items() if name not in address}
        left = Model(self.cell, sizes, {}, {})
        given = [name for name in self.indexed if name in address]
        if None in address.values() or not all(0 <= address[name] < self.sizes[name] for name in given):
            return left
        within = tuple(address.get(name, slice(None)) for name in self.indexed)
        for key, cells in self.blocks.items():
            labels = dict(zip(self.mapped, key))
            if all(labels[name] == str(address[name]) for name in labels if name in address):
                left.blocks[tuple(labels[name] for name in left.mapped)] = cells[within]
        return left

    def peek(self, address, default):
        """(cells, found) for entries that are object arrays and address every mapped dimension."""
        columns = np.broadcast_arrays(*address.values())
        batch = columns[0].shape
        rest = [self.sizes[name] for name in self.indexed if name not in address]
        cells = np.full((*batch, *rest), default, DTYPES[self.cell])
        found = np.zeros(batch, bool)
        for at in np.ndindex(batch):
            left = self.without({name: column[at] for name, column in zip(address, columns)})
            if left.blocks:
                cells[at], found[at] = left.blocks[()], True
        return cells, found


def truncate(entry):
    if isinstance(entry, float):
        return math.trunc(entry) if -(2**63) <= entry < 2**63 else None
    return entry


def draw_model(rng, backend, min_mapped=0):
    cell = pick(rng, [cell for cell, dtype in DTYPES.items() if backend.has(dtype)])
    kinds = [None] * rng.integers(min_mapped, 4) + rng.integers(1, 5, rng.integers(3)).tolist()
    names = rng.permutation(["a", "B", "c_1", "user", "x"]).tolist()
    kinds = [kinds[place] for place in rng.permutation(len(kinds))] or [3]
    model = Model(cell, dict(zip(names, kinds)), {}, {})
    model.pools = {name: pick(rng, LABEL_POOLS) for name in model.mapped}
    shape = [model.sizes[name] for name in model.indexed]
    for _ in range(pick(rng, [0, 1, 6, 40, 40]) if model.mapped else 1):
        key = tuple(str(pick(rng, pool)) for pool in model.pools.values())
        scale = 1 if cell == "int8" else 0.1
        model.blocks[key] = np.array(rng.integers(-128, 128, shape) * scale).astype(DTYPES[cell])
    return model


def check_tensor(backend, tensor, model):
    assert isinstance(tensor, Tensor)
    assert tensor.type == model.type
    assert list(tensor.labels) == model.mapped
    keys = list(zip(*(map(str, column) for column in tensor.labels.values()))) if model.mapped else [()]
    assert sorted(keys) == sorted(model.blocks)
    ordered = Model(model.cell, model.sizes, {key: model.blocks[key] for key in keys}, {})
    backend.check(tensor.values, ordered.values)


def all_subsets(names):
    return [subset for size in range(1, len(names) + 1) for subset in itertools.combinations(names, size)]
