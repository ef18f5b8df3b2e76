"""A tensor and its index as the arrays of a file. docs/peek.md describes the format.

Loading checks every shape, and reads no array. So whatever uses a loaded index checks the positions in it.
"""

from __future__ import annotations

import os
import struct
import zipfile
from typing import Any

import numpy as np

from xops import _forks
from xops._ir import dtypes
from xops._ir.dtypes import int64, uint64
from xops._peek import archive
from xops._peek.archive import Archive
from xops._peek.index import BlockIndex, Grouping
from xops._peek.labels import Column, Labels
from xops._peek.tables import CuckooTable, IntegerTable, restored_table
from xops._peek.tensor_type import TensorType, parse_type
from xops._peek.text_tables import TextTable
from xops._peek.texts import Texts
from xops._peek.vocabulary import IntegerVocabulary, TextVocabulary, Vocabulary

_FORMAT, _VERSION = "xops.Tensor", 1
# What `zipfile`, `json` and the code below raise for bytes that `save` did not write.
_DAMAGE = (
    *(zipfile.BadZipFile, struct.error, OSError, EOFError, RuntimeError),
    *(LookupError, ValueError, TypeError, OverflowError),
)

Path = str | os.PathLike[str]


def save(path: Path, type: TensorType, index: BlockIndex, cells: Column) -> None:
    arrays = {"cells": cells.view(np.uint16) if type.cell == "bfloat16" else cells}
    dimensions: dict[str, dict[str, object]] = {}
    grouping = index.grouping(type.mapped) if type.mapped else Grouping([], [], None)
    for name, vocabulary, pairing in zip(type.mapped, grouping.vocabularies, [None, *grouping.pairings]):
        table: IntegerTable
        if isinstance(vocabulary, TextVocabulary):
            arrays[f"{name}/utf8"], arrays[f"{name}/offsets"] = vocabulary.table.labels.packed()
            table, dimensions[name] = vocabulary.table.keys, {"keys": "text", "seed": vocabulary.table.seed}
        else:
            assert isinstance(vocabulary, IntegerVocabulary)
            arrays[f"{name}/labels"] = vocabulary.labels
            table, dimensions[name] = vocabulary.table, {"keys": vocabulary.dtype.name}
        for role, each in (("table", table), ("pairs", pairing)):
            if each is not None:
                arrays[f"{name}/{role}"], dimensions[name][role] = each.slots, each.numbers
        if vocabulary.codes is not None:
            arrays[f"{name}/codes"] = vocabulary.codes
    manifest = {"format": _FORMAT, "version": _VERSION, "type": str(type), "dimensions": dimensions}
    archive.write(os.fsdecode(path), manifest, arrays)


def load(path: Path, access: str | None) -> tuple[TensorType, BlockIndex, Column]:
    """With `access`, which is "read" or "copy", the arrays are mapped."""
    with open(name := os.fsdecode(path), "rb") as file:
        try:
            stored = Archive(file, access)
            _expect(stored.manifest["format"] == _FORMAT, "its manifest is of another format")
            if (version := stored.manifest["version"]) == _VERSION:
                return _restored(stored)
        except _DAMAGE as problem:
            raise ValueError(f"{name!r} is cut, damaged or no saved tensor: {problem}") from None
    raise ValueError(
        f"{name!r} has version {version!r} of the format, but this xops reads version {_VERSION}"
    )


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _restored(stored: Archive) -> tuple[TensorType, BlockIndex, Column]:
    type, cells = parse_type(stored.manifest["type"], "manifest"), stored.array("cells")
    count, dtype = len(cells), dtypes.named(type.dtype).numpy
    _expect(cells.shape == (count if type.mapped else 1, *type.block_shape), "the cells have another shape")
    _expect(cells.dtype == (np.uint16 if type.cell == "bfloat16" else dtype), "the cells have another dtype")
    vocabularies = {name: _vocabulary(stored, name, count) for name in type.mapped}
    if len(vocabularies) == 1:
        _expect(vocabularies[type.mapped[0]].codes is None, "the only mapped dimension repeats its labels")
    pairings = [_table(stored, name, "pairs") for name in type.mapped[1:]]
    return type, _LoadedIndex(vocabularies, pairings, count), cells.view(dtype)


def _table(stored: Archive, name: str, role: str) -> IntegerTable:
    return restored_table(stored.array(f"{name}/{role}"), stored.manifest["dimensions"][name][role])


def _vocabulary(stored: Archive, name: str, count: int) -> Vocabulary:
    def vector(role: str, *allowed: Any) -> Column:
        array = stored.array(f"{name}/{role}")
        _expect(array.ndim == 1 and np.isdtype(array.dtype, allowed), f"{name}/{role} has another layout")
        return array

    described, table = stored.manifest["dimensions"][name], _table(stored, name, "table")
    codes = vector("codes", np.int64) if f"{name}/codes" in stored.manifest["arrays"] else None
    vocabulary: Vocabulary
    if described["keys"] == "text":
        labels = Texts.at_offsets(vector("utf8", np.uint8), vector("offsets", np.int64))
        seed = described["seed"]
        if not (isinstance(table, CuckooTable) and table.slots.dtype == np.int64):
            raise ValueError(f"{name}/table is of another kind")
        _expect(type(seed) is int and int64.min <= seed <= int64.max, "the seed is no 64-bit integer")
        vocabulary = TextVocabulary(codes, TextTable(labels, seed, table))
    else:
        dtype = {"int64": int64, "uint64": uint64}[described["keys"]]
        vocabulary = IntegerVocabulary(vector("labels", "integral"), codes, table, dtype)
    labelled = len(vocabulary.labels if codes is None else codes)
    _expect(labelled == count, f"{name} does not have one label for each block")
    return vocabulary


class _LoadedIndex(BlockIndex):
    def __init__(
        self, vocabularies: dict[str, Vocabulary], pairings: list[IntegerTable], blocks: int
    ) -> None:
        super().__init__({}, blocks)
        self._vocabularies = vocabularies
        self._groupings[tuple(vocabularies)] = Grouping(list(vocabularies.values()), pairings, None)

    @_forks.cached_property
    def columns(self) -> dict[str, Labels]:
        for vocabulary in self._vocabularies.values():
            if vocabulary.codes is not None and self.blocks:
                is_valid = vocabulary.codes.min() >= 0 and vocabulary.codes.max() < len(vocabulary.labels)
                _expect(is_valid, "the file is damaged: a block has no label")
        return {
            name: x.labels if x.codes is None else x.labels[x.codes] for name, x in self._vocabularies.items()
        }

    def grouping(self, names: tuple[str, ...]) -> Grouping:
        if names not in self._groupings:
            _ = self.columns  # which checks the codes that a new grouping is made of
        return super().grouping(names)
