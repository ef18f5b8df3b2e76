"""The distinct labels of a mapped dimension. A label's code is its position among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from xops._ir import dtypes
from xops._ir.dtypes import DType, int32, int64, uint32, uint64
from xops._peek.arrays import Indexable
from xops._peek.definitions import FindLabels
from xops._peek.labels import Column, integer_of
from xops._peek.tables import MISS, IntegerTable, Positions, build_table, distinct
from xops._peek.text_tables import build_text_table
from xops._runtime.dispatch import run

Finders = dict[type, Callable[[Any], int]]  # for `int` and for `str`, the code of one label of that type


class Vocabulary:
    """`codes` has the code of each block's label, or is None if that is the block's own number."""

    codes: Positions | None
    labels: Column
    finders: Finders

    def __init__(self) -> None:
        self._tables: dict[DType, IntegerTable] = {}

    def find(self, labels: Indexable) -> Indexable:
        """The codes of an array of labels, in its library and on its device."""
        if isinstance(labels, np.ndarray) and labels.dtype == object:
            return self._find_text(labels.ravel()).reshape(labels.shape)
        table = self._table_for(_key_dtype(dtypes.resolve(labels.dtype)))
        return run(FindLabels.of(table.probe), (labels, *table.operands(labels)))

    def _table_for(self, dtype: DType) -> IntegerTable:
        """A table of just the labels that `dtype` can hold, so that their bits tell them apart."""
        if dtype not in self._tables:
            codes, numbers = self._integers
            held = (numbers >= dtype.min) & (numbers <= dtype.max)
            keys = np.zeros(len(self.labels), dtype.numpy)
            keys[codes[held]] = numbers[held]
            self._tables[dtype] = build_table(keys.view(f"i{dtype.itemsize}"), codes[held])
        return self._tables[dtype]

    @property
    def _integers(self) -> tuple[Positions, Column]:
        """The codes of the labels that are integers, and those integers."""
        raise NotImplementedError

    def _find_text(self, labels: Column) -> Positions:
        raise NotImplementedError


class _IntegerVocabulary(Vocabulary):
    def __init__(self, column: Column) -> None:
        super().__init__()
        is_huge = column.dtype == np.uint64 and len(column) and column.max() > int64.max
        self._dtype = dtype = uint64 if is_huge else int64
        keys = column.view(np.int64) if is_huge else column.astype(np.int64, copy=False)
        keys, self.codes, table = distinct(keys, build_table)
        self.labels = keys.view(dtype.numpy)
        self._tables[dtype] = table
        self.finders = {int: self._find_unsigned if is_huge else table.find_one, str: self._find_decimal}
        for other in () if is_huge else (int32, uint32, uint64):
            if table.low >= other.min and table.high < 1 << other.bits - 1:
                self._tables[other] = table

    def _find_unsigned(self, label: int) -> int:
        key = label - (label >> 63 << 64)
        return self._tables[uint64].find_one(key) if 0 <= label <= uint64.max else MISS

    def _find_decimal(self, label: str) -> int:
        number = integer_of(label)
        return MISS if number is None else self.finders[int](number)

    @property
    def _integers(self) -> tuple[Positions, Column]:
        return np.arange(len(self.labels)), self.labels

    def _find_text(self, labels: Column) -> Positions:
        places, numbers = _integers_among(labels)
        held = (numbers >= self._dtype.min) & (numbers <= self._dtype.max)
        codes = np.full(len(labels), MISS)
        codes[places[held]] = self.find(numbers[held].astype(self._dtype.numpy))
        return codes


class _TextVocabulary(Vocabulary):
    def __init__(self, column: Column) -> None:
        super().__init__()
        self.labels, self.codes, self._text = distinct(column, build_text_table)
        find_one = self._text.find_one
        self.finders = {int: lambda label: find_one(str(label)), str: find_one}

    @cached_property
    def _integers(self) -> tuple[Positions, Column]:
        return _integers_among(self.labels)

    def _find_text(self, labels: Column) -> Positions:
        return self._text.find(labels)


def build_vocabulary(column: Column) -> Vocabulary:
    return _TextVocabulary(column) if column.dtype == object else _IntegerVocabulary(column)


def _key_dtype(dtype: DType) -> DType:
    return int64 if dtype.is_float else dtype if dtype.bits >= 32 else int32


def _integers_among(labels: Column) -> tuple[Positions, Column]:
    numbers = np.array([integer_of(label) if label else None for label in labels.tolist()], object)
    places = np.flatnonzero([number is not None for number in numbers])
    return places, numbers[places]
