"""The distinct labels of a mapped dimension. A label's code is its position among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xops._ir import dtypes
from xops._ir.dtypes import DType, int32, int64, uint32, uint64
from xops._peek.arrays import Indexable
from xops._peek.definitions import FindLabels
from xops._peek.labels import Column, Labels, integer_of
from xops._peek.tables import MISS, IntegerTable, Positions, build_table, distinct
from xops._peek.text_tables import TextTable
from xops._peek.texts import Strings, Texts, Views, as_texts
from xops._runtime.dispatch import run

Finders = dict[type, Callable[[Any], int]]  # for `int` and for `str`, the code of one label of that type


class Vocabulary:
    """`codes` has the code of each block's label, or is None if that is the block's own number."""

    finders: Finders

    def __init__(self, labels: Labels, codes: Positions | None) -> None:
        self.labels, self.codes = labels, codes
        self._tables: dict[DType, IntegerTable] = {}

    def find(self, labels: Indexable | Strings) -> Any:
        """The codes of strings, or of numbers in their library and on their device."""
        if isinstance(labels, list | Texts | Views):
            return self._find_strings(labels)
        table = self.table_for(dtypes.resolve(labels.dtype))
        return run(FindLabels.of(table.probe), (labels, *table.operands(labels)))

    def table_for(self, given: DType) -> IntegerTable:
        """A table of just the labels that such numbers can be, so that their bits tell them apart."""
        dtype = int64 if given.is_float else given if given.bits >= 32 else int32
        if dtype not in self._tables:
            codes, numbers = self._integers(dtype)
            keys = np.zeros(len(self.labels), dtype.numpy)
            keys[codes] = numbers
            self._tables[dtype] = build_table(keys.view(f"i{dtype.itemsize}"), codes)
        return self._tables[dtype]

    def _integers(self, dtype: DType) -> tuple[Positions, Column]:
        """The codes of the labels that `dtype` can hold, and those integers."""
        raise NotImplementedError

    def _find_strings(self, strings: Strings) -> Positions:
        raise NotImplementedError


class IntegerVocabulary(Vocabulary):
    """`table` is keyed by the bits of the labels as `dtype`: uint64 if one needs it, or else int64."""

    labels: Column

    def __init__(self, labels: Column, codes: Positions | None, table: IntegerTable, dtype: DType) -> None:
        super().__init__(labels, codes)
        self.dtype = dtype
        self.table = self._tables[dtype] = table
        # No bound methods, whose cycle would keep a dropped table until the collector runs.
        find = partial(_find_unsigned, table) if dtype is uint64 else table.find_one
        self.finders = {int: find, str: partial(_find_decimal, find)}
        for other in () if dtype is uint64 else (int32, uint32, uint64):
            if table.low >= other.min and table.high < 1 << other.bits - 1:
                self._tables[other] = table

    def _integers(self, dtype: DType) -> tuple[Positions, Column]:
        codes = np.flatnonzero((self.labels >= dtype.min) & (self.labels <= dtype.max))
        return codes, self.labels[codes]

    def _find_strings(self, strings: Strings) -> Positions:
        places, numbers = as_texts(strings).integers(self.dtype)
        codes = np.full(len(strings), MISS)
        codes[places] = self.find(numbers)
        return codes


def _find_unsigned(table: IntegerTable, label: int) -> int:
    return table.find_one(label - (label >> 63 << 64)) if 0 <= label <= uint64.max else MISS


def _find_decimal(find: Callable[[int], int], label: str) -> int:
    number = integer_of(label)
    return MISS if number is None else find(number)


class TextVocabulary(Vocabulary):
    def __init__(self, codes: Positions | None, table: TextTable) -> None:
        super().__init__(table.labels, codes)
        self.table = table
        find_one = table.find_one
        self.finders = {int: lambda label: find_one(str(label)), str: find_one}

    def _integers(self, dtype: DType) -> tuple[Positions, Column]:
        return self.table.labels.integers(dtype)

    def _find_strings(self, strings: Strings) -> Positions:
        return self.table.find(strings)


def build_vocabulary(column: Labels) -> Vocabulary:
    if isinstance(column, Texts):
        return TextVocabulary(*distinct(column, TextTable.of)[1:])
    dtype = uint64 if column.dtype == np.uint64 and column.max(initial=0) > int64.max else int64
    keys, codes, table = distinct(column.astype(dtype.numpy, copy=False).view(np.int64), build_table)
    return IntegerVocabulary(column if codes is None else keys.astype(column.dtype), codes, table, dtype)
