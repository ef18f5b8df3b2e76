"""Tables from strings to their positions. Strings live on the host, so these do too."""

from __future__ import annotations

import contextlib
import functools
import os
from itertools import repeat
from typing import Any

import numpy as np

from xops._peek.definitions import FindLabels
from xops._peek.labels import Column
from xops._peek.tables import MISS, Positions, build_table
from xops._runtime.dispatch import run

_MOST_FOR_DICT = 1 << 15  # a larger dict no longer stays in the cache
_WIDEST_ROW = 1024  # bytes
_UTF8 = ("utf-8", "surrogatepass")


class SmallTextTable:
    def __init__(self, labels: Column) -> None:
        self._positions = dict(zip(labels.tolist(), range(len(labels))))
        self.owners = self.find(labels) if len(self._positions) < len(labels) else None

    def find_one(self, label: str) -> int:
        return self._positions.get(label, MISS)

    def find(self, labels: Column) -> Positions:
        return _look_up(self._positions, labels)


class LargeTextTable:
    """Holds strings as rows of UTF-8, so that whole arrays are hashed, found and compared at once.

    The hash is the bytes, read as one number, modulo a random one. A dict holds the few labels that
    do not fit in a row or whose hash is another's.
    """

    def __init__(self, labels: Column) -> None:
        self._labels = labels
        self._rows, unfit = _pack(labels.tolist())
        self._modulus = int.from_bytes(os.urandom(4)) >> 1 | 1 << 30 | 1
        self._weights = np.array([pow(2, 16 * at, self._modulus) for at in range(4 * self._rows.shape[1])])
        self._hashes = build_table(self._hash(self._rows))
        every = np.arange(len(labels))
        owners = every.copy() if self._hashes.owners is None else self._hashes.owners
        self._others: dict[str, int] = {}
        for position in np.flatnonzero(self._differ(owners, self._rows) | unfit).tolist():
            owners[position] = self._others.setdefault(labels[position], position)
        self.owners = owners if (owners != every).any() else None

    def find_one(self, label: str) -> int:
        position = self._hashes.find_one(int.from_bytes(label.encode(*_UTF8), "little") % self._modulus)
        if position != MISS and self._labels[position] == label:
            return position
        return self._others.get(label, MISS)

    def find(self, labels: Column) -> Positions:
        rows, unfit = _pack(labels.tolist(), self._rows.shape[1])
        table, hashes = self._hashes, self._hash(rows)
        positions = run(FindLabels.of(table.probe), (hashes, *table.operands(hashes)))
        doubtful = np.flatnonzero(self._differ(positions, rows) & (positions != MISS) | unfit)
        positions[doubtful] = _look_up(self._others, labels[doubtful])
        return positions

    def _hash(self, rows: Column) -> Column:
        return np.einsum("ij,j", rows.view("<u2"), self._weights) % self._modulus

    def _differ(self, positions: Positions, rows: Column) -> Column:
        return np.einsum("ij->i", self._rows.take(positions, 0) != rows)  # `any` is slow on short rows


TextTable = SmallTextTable | LargeTextTable


def build_text_table(labels: Column) -> TextTable:
    """`owners` and positions mean what they do for an `IntegerTable`."""
    return SmallTextTable(labels) if len(labels) <= _MOST_FOR_DICT else LargeTextTable(labels)


def _look_up(positions: dict[str, int], labels: Column) -> Positions:
    return np.fromiter(map(positions.get, labels.tolist(), repeat(MISS)), np.intp, len(labels))


def _pack(labels: list[str | None], words: int | None = None) -> tuple[Column, Column]:
    """Each label's bytes, padded with zeros to a row of 64-bit words, and which labels do not fit.

    Those are None, too long, or hold a zero byte. Their rows are all ones, which is not UTF-8.
    """
    data, starts, lengths, unfit = _joined(labels)
    if words is None:  # room for all, unless a few are far longer than the rest
        words = int(min(lengths.max(), 2 * lengths.mean() + 8, _WIDEST_ROW) + 7) // 8 or 1
    width = 8 * words
    windows = np.ndarray(len(data) + 1, f"V{width}", data + bytes(width), strides=1)
    rows = windows[starts].view(np.int64).reshape(-1, words)
    rows &= _masks(width).take(lengths, 0, mode="clip")
    unfit |= lengths > width
    rows[unfit] = -1
    return rows, unfit


def _joined(labels: list[Any]) -> tuple[bytes, Positions, Positions, Column]:
    """The labels' bytes end to end, each one's start and length, and which ones were left out."""
    with contextlib.suppress(TypeError):  # a None
        data = "\0".join(labels).encode(*_UTF8)
        gaps = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
        if len(gaps) == len(labels) - 1:
            starts = np.append(0, gaps + 1)
            return data, starts, np.append(gaps, len(data)) - starts, np.zeros(len(labels), bool)
    left_out = [label is None or "\0" in label for label in labels]
    return *_joined(["" if out else label for label, out in zip(labels, left_out)])[:3], np.array(left_out)


@functools.lru_cache(8)
def _masks(width: int) -> Column:
    """Row n keeps the first n bytes."""
    return (np.tri(width + 1, width, -1, np.uint8) * 255).view(np.int64)
