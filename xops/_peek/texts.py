"""Columns of strings as UTF-8 in buffers, so that no Python string is made for each."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xops._ir.dtypes import DType

Bytes = NDArray[np.uint8]
Lengths = NDArray[np.int64]

INLINE_BYTES = 12  # the most that one of Arrow's views holds itself
_UTF8 = ("utf-8", "surrogatepass")
_CHUNK = 1 << 13  # strings, whose temporaries stay in the cache
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_MOST_DIGITS = 20


@dataclass(frozen=True, eq=False, slots=True)
class Texts:
    """Each row of `spans` has the start and the stop of a string in `data`, side by side in memory.

    A span that does not lie within `data` is a missing string, and nothing reads it.
    """

    data: Bytes
    spans: NDArray[np.signedinteger]

    @staticmethod
    def at_offsets(data: Bytes, offsets: NDArray[np.signedinteger]) -> Texts:
        """Strings that lie end to end, as Arrow has them. It copies nothing."""
        return Texts(data, np.ndarray((len(offsets) - 1, 2), offsets.dtype, offsets, 0, offsets.strides * 2))

    @staticmethod
    def of(strings: Sequence[Any]) -> Texts:
        """A `TypeError` unless they are all strings."""
        data = np.frombuffer("\0".join(strings).encode(*_UTF8), np.uint8)
        gaps = np.flatnonzero(data == 0)
        if len(gaps) != len(strings) - 1:  # a string holds a zero byte
            return Texts.of_optional(strings)
        spans = np.empty((len(strings), 2), np.int64)
        spans[0, 0], spans[1:, 0], spans[:-1, 1], spans[-1, 1] = 0, gaps + 1, gaps, len(data)
        return Texts(data, spans)

    @staticmethod
    def of_optional(strings: Sequence[str | None]) -> Texts:
        """None is a missing string."""
        encoded = [b"" if string is None else str.encode(string, *_UTF8) for string in strings]
        stops = np.cumsum([0, *map(len, encoded)])
        spans = np.stack([stops[:-1], stops[1:]], 1)
        spans[[string is None for string in strings]] = -1
        return Texts(np.frombuffer(b"".join(encoded), np.uint8), spans)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, places: slice | NDArray[np.signedinteger]) -> Texts:
        return Texts(self.data, self.spans[places] if type(places) is slice else self.spans.take(places, 0))

    def bounds(self) -> tuple[Lengths, Lengths]:
        """Each string's start and length. A missing one has the length -1."""
        starts, stops = self.spans.T.astype(np.int64, order="C")
        return starts, np.where(
            (starts >= 0) & (starts <= stops) & (stops <= len(self.data)), stops - starts, -1
        )

    def tolist(self) -> list[str]:
        data, (starts, lengths) = self.data.data, self._whole_bounds()
        try:
            return [str(data[a:b], *_UTF8) for a, b in zip(starts.tolist(), (starts + lengths).tolist())]
        except UnicodeDecodeError as problem:
            raise ValueError(f"a label is not UTF-8: {problem}") from None

    def packed(self) -> tuple[Bytes, Lengths]:
        """The arguments of `at_offsets`, with no other bytes than the strings'."""
        starts, lengths = self._whole_bounds()
        offsets = np.append(0, lengths.cumsum())
        shifts = starts - offsets[:-1]
        if len(self) and (shifts == shifts[0]).all():
            return self.data[shifts[0] :][: offsets[-1]], offsets
        data = np.empty(offsets[-1], np.uint8)
        for at in range(0, len(self), _CHUNK):
            part, first, stop = slice(at, at + _CHUNK), offsets[at], offsets[min(at + _CHUNK, len(self))]
            data[first:stop] = self.data.take(shifts[part].repeat(lengths[part]) + np.arange(first, stop))
        return data, offsets

    def _whole_bounds(self) -> tuple[Lengths, Lengths]:
        starts, lengths = self.bounds()
        if lengths.min(initial=0) < 0:
            raise ValueError("the labels are damaged: a string lies outside its buffer")
        return starts, lengths

    def words(self) -> tuple[NDArray[np.uint64], Lengths, Lengths]:
        """The strings as 8-byte words, padded with zeros; each one's place in its string; their counts."""
        starts, lengths = self.bounds()
        counts = lengths + 7 >> 3
        places = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        data = self.data if len(self.data) >= 8 else np.append(self.data, np.zeros(8, np.uint8))
        wanted = starts.repeat(counts) + 8 * places
        read = np.minimum(wanted, len(data) - 8)
        words = np.ndarray(len(data) - 7, "<u8", data, 0, 1)[read] >> (8 * (wanted - read)).view(np.uint64)
        return words & _FIRST_BYTES.take(lengths.repeat(counts) - 8 * places, mode="clip"), places, counts

    def equals(self, other: Texts) -> NDArray[np.bool_]:
        lengths = self.bounds()[1]
        equal = (lengths == other.bounds()[1]) & (lengths >= 0)
        alike = np.flatnonzero(equal)
        words, _, counts = self[alike].words()
        equal[alike.repeat(counts)[words != other[alike].words()[0]]] = False
        return equal

    def integers(self, dtype: DType) -> tuple[Lengths, NDArray[np.integer]]:
        """Which strings are the same labels as integers of `dtype`, and those integers."""
        starts, lengths = self.bounds()
        places = np.flatnonzero((lengths > 0) & (lengths <= _MOST_DIGITS))
        first = self.data[starts[places]]
        places = places[(first == ord("-")) | (first - ord("0") < 10)]
        negative = self.data[starts[places]] == ord("-")
        starts, lengths = starts[places] + negative, lengths[places] - negative
        is_plain = (self.data.take(starts, mode="clip") != ord("0")) | ((lengths == 1) & ~negative)
        valid, numbers = is_plain & (lengths > 0), np.zeros(len(places), np.uint64)
        most = np.where(negative, np.uint64(-int(dtype.min)), np.uint64(dtype.max))
        for place in range(lengths.max(initial=0)):
            digits, is_over = self.data.take(starts + place, mode="clip") - ord("0"), lengths <= place
            valid &= is_over | ((digits < 10) & (digits <= most) & (numbers <= (most - digits) // 10))
            numbers = np.where(is_over, numbers, numbers * 10 + digits)
        return places[valid], np.where(negative, -numbers, numbers)[valid].astype(dtype.numpy)


@dataclass(frozen=True, eq=False, slots=True)
class Views:
    """Arrow's views. A row has a length, and then the string, or its first bytes, buffer and start."""

    rows: NDArray[np.int32]
    buffers: Sequence[Bytes]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: NDArray[np.signedinteger]) -> Views:
        return Views(self.rows.take(places, 0), self.buffers)

    def texts(self) -> Texts:
        lengths, _, numbers, starts = self.rows.T.astype(np.int64, order="C")
        is_apart = lengths > INLINE_BYTES
        # Part 0 is the rows themselves. It stands in for a buffer that does not exist, as an empty one.
        parts = [self.rows.view(np.uint8).ravel(), *self.buffers]
        numbers = np.where(is_apart & (numbers >= 0) & (numbers < len(self.buffers)), numbers + 1, 0)
        sizes = np.array([0, *map(len, self.buffers)])
        is_lost = is_apart & ((starts < 0) | (starts + lengths > sizes[numbers]))
        is_used = np.bincount(numbers, minlength=len(parts)) > 0
        is_used[0] = True
        parts = [part if used else part[:0] for part, used in zip(parts, is_used)]
        firsts = np.cumsum([0, *map(len, parts)])
        starts = np.where(is_apart, firsts[numbers] + starts, np.arange(4, 16 * len(self), 16))
        starts[is_lost] = -1
        return Texts(np.concatenate(parts), np.stack([starts, starts + lengths], 1))


Strings = list[Any] | Texts | Views  # a list holds `str` and None


def as_texts(strings: Strings) -> Texts:
    if isinstance(strings, list):
        with contextlib.suppress(TypeError):
            return Texts.of(strings)
        return Texts.of_optional(strings)
    return strings.texts() if isinstance(strings, Views) else strings


def joined(parts: Sequence[Texts]) -> Texts:
    """A copy of `parts`, one after another."""
    datas, spans, size = [], [], 0
    for part in parts:
        starts, lengths = part._whole_bounds()
        first, stop = (starts.min(), (starts + lengths).max()) if len(part) else (0, 0)
        if stop - first > 2 * lengths.sum() + 16 * len(part):  # a few strings of a large buffer
            part = Texts.at_offsets(*part.packed())
            first, stop = 0, len(part.data)
        datas.append(part.data[first:stop])
        spans.append(np.add(part.spans, size - first, dtype=np.int64, order="C"))
        size += stop - first
    return Texts(np.concatenate(datas), spans[0] if len(spans) == 1 else np.concatenate(spans))
