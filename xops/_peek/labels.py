"""Labels as users give them, turned into host arrays of integers or of strings.

7 and "7" are one label, so an integer can always stand as its decimal text. A tensor's `Labels` are
therefore all integers or all text. A query may be an object array of plain `str`, where None is a sure miss.
"""

import contextlib
import re
import reprlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xops._peek import arrow
from xops._peek.texts import Texts, as_texts, joined

Column = NDArray[Any]
Labels = Column | Texts

_CHUNK = 1 << 13
_INTEGER_TEXT = re.compile(r"0|-?[1-9][0-9]{0,19}")


def integer_of(label: str) -> int | None:
    """The integer of up to 20 digits that is the same label: 7 for "7", None for "07"."""
    return int(label) if _INTEGER_TEXT.fullmatch(label) else None


def is_sequence(entry: object) -> bool:
    """Whether this is a Python sequence, or a pandas or Arrow column, which belong to no array library."""
    return isinstance(entry, list | tuple | range) or _is_pandas(entry) or arrow.is_arrow(entry)


def arrow_chunks(entry: Any, what: str) -> list[arrow.Chunk] | None:
    """None unless Arrow's buffers hold `entry`."""
    if _is_pandas(entry):  # which would convert any other column
        if getattr(entry.dtype, "storage", None) != "pyarrow":
            return None
        entry = getattr(entry, "array", entry).__arrow_array__()
    return arrow.chunks_of(entry, what) if arrow.is_arrow(entry) else None


def text_chunks(entry: Any) -> Iterator[object] | None:
    """A long column of strings in pieces, so that each string is fetched from memory once for all passes."""
    if not getattr(entry, "ndim", 0) or len(entry) <= _CHUNK or entry.dtype.kind not in "OSTU":
        return None
    return (getattr(entry, "iloc", entry)[at : at + _CHUNK] for at in range(0, len(entry), _CHUNK))


def stored_labels(labels: object, what: str) -> Labels:
    """A copy of the labels of blocks. Floats and missing values are refused."""
    if chunks := arrow_chunks(labels, what):
        if any(chunk.valid is not None and not chunk.valid.all() for chunk in chunks):
            raise TypeError(f"{what} must hold strings or integers, got a null")
        parts = [chunk.plain() for chunk in chunks]
        return concatenated(
            [stored_labels(x, what) if isinstance(x, np.ndarray) else as_texts(x) for x in parts]
        )
    if isinstance(labels, list | tuple) and labels and isinstance(labels[0], str):
        with contextlib.suppress(TypeError):
            return Texts.of(labels)
    column = host_array(labels, what)
    if column.dtype == object:
        column = _uniform(column, what, is_query=False)
    if column.ndim != 1:
        raise ValueError(f"{what} has shape {column.shape}, but must have one label for each block")
    if column.dtype == object:
        return Texts.of(column.tolist())
    if column.dtype.kind not in "iu" and column.size:
        raise TypeError(f"{what} must hold strings or integers, got dtype {column.dtype}")
    return column.astype(column.dtype.newbyteorder("=") if column.dtype.kind in "iu" else np.int64)


def concatenated(parts: Sequence[Labels]) -> Labels:
    """A copy of `parts`, as integers if one dtype holds them all."""
    parts = [part for part in parts if len(part)] or parts[:1]
    numbers = [part for part in parts if isinstance(part, np.ndarray)]
    if len(numbers) < len(parts):
        return joined([x if isinstance(x, Texts) else Texts.of(list(map(str, x.tolist()))) for x in parts])
    if np.result_type(*numbers).kind == "f":  # uint64 beside a signed dtype
        return stored_labels(np.concatenate(numbers, dtype=object), "labels")
    return np.concatenate(numbers)


def query_column(labels: object, what: str) -> Column:
    """Labels to look for. A numeric array stays as it is; floats among objects truncate."""
    column = host_array(labels, what)
    return _uniform(column, what, is_query=True) if column.dtype == object else column


def index_column(indexes: object, what: str) -> Column:
    """A sequence of indexes as a numeric array, with -1 for those that can only miss."""
    if chunks := arrow_chunks(indexes, what):
        return np.concatenate([_arrow_indexes(chunk, what) for chunk in chunks])
    column = query_column(indexes, what)
    if column.dtype != object:
        return column
    texts = ["-1" if text is None else text for text in column.ravel().tolist()]
    for text in texts:
        if not text.removeprefix("-").isdecimal():
            raise ValueError(f"{what} holds {reprlib.repr(text)}, but that dimension takes an index")
    return np.array([int(text) if len(text) <= 18 else -1 for text in texts]).reshape(column.shape)


def _arrow_indexes(chunk: arrow.Chunk, what: str) -> Column:
    if not isinstance(numbers := chunk.plain(), np.ndarray):
        raise ValueError(f"{what} holds strings, but that dimension takes an index")
    return numbers if chunk.valid is None else np.where(chunk.valid, numbers, np.int64(-1))


def scalar_label(label: object, what: str, is_query: bool = True) -> str | int | None:
    """One label as a plain `str` or `int`, or None where a query can only miss."""
    if isinstance(label, str):
        return str.__str__(label)  # an enum's or NumPy's subclass would print and hash in its own way
    if isinstance(label, int | np.integer) and not isinstance(label, bool | np.timedelta64):
        return int(label)
    if is_query and isinstance(label, float | np.floating):
        return int(label) if -(2.0**63) <= float(label) < 2.0**63 else None
    if is_query and (label is None or label is getattr(sys.modules.get("pandas"), "NA", None)):
        return None
    if isinstance(label, list | tuple):
        raise ValueError(f"{what} has lists of unequal length, among them {reprlib.repr(label)}")
    raise TypeError(f"{what} must hold strings or integers, got {reprlib.repr(label)}")


def _is_pandas(entry: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        entry, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    )


def host_array(labels: Any, what: str) -> Column:
    if isinstance(labels, np.ma.MaskedArray):
        raise TypeError(f"{what} is a masked array; fill or compress it first")
    if isinstance(labels, list | tuple | range):
        # Left to choose, NumPy would turn [2**63, -1] into floats and drop the end of "a\0".
        return np.array(labels, object)
    column = np.asarray(labels)
    if column.dtype.kind == "f" and _is_pandas(labels) and labels.dtype.kind != "f":
        return np.asarray(labels.astype(object))  # integers with gaps, which floats would round
    if column.dtype.kind == "S":
        try:
            column = np.strings.decode(column, "utf-8")
        except UnicodeDecodeError as problem:
            raise ValueError(f"{what} holds bytes that are not UTF-8: {problem}") from None
    return column.astype(object) if column.dtype.kind in "UT" else column


def _uniform(column: Column, what: str, is_query: bool) -> Column:
    """An object array as numbers if one dtype holds all its labels, or else as text."""
    labels = column.ravel().tolist()
    kinds = set(map(type, labels))
    if kinds == {str}:
        return column
    if kinds == {float} and is_query:
        return column.astype(np.float64)
    if not kinds <= {int}:
        labels = [scalar_label(label, what, is_query) for label in labels]
        kinds = set(map(type, labels))
    for dtype in (np.int64, np.uint64) if kinds <= {int} else ():
        with contextlib.suppress(OverflowError):
            return np.array(labels, dtype).reshape(column.shape)
    texts = [None if label is None else str(label) for label in labels]
    return np.array(texts, object).reshape(column.shape)
