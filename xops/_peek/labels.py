"""Labels as users give them, turned into host arrays of integers or of strings.

7 and "7" are one label, so an integer can always stand as its decimal text. A column is therefore
either a NumPy integer array or an object array of plain `str`. In a query, None marks a sure miss.
"""

import contextlib
import re
import reprlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

_CHUNK = 1 << 13
_INTEGER_TEXT = re.compile(r"0|-?[1-9][0-9]{0,19}")


def integer_of(label: str) -> int | None:
    """The integer of up to 20 digits that is the same label: 7 for "7", None for "07"."""
    return int(label) if _INTEGER_TEXT.fullmatch(label) else None


def is_sequence(entry: object) -> bool:
    """Whether this is a Python sequence or a pandas column, which belong to no array library."""
    return isinstance(entry, list | tuple | range) or _is_pandas(entry)


def text_chunks(entry: Any) -> Iterator[object] | None:
    """A long column of strings in pieces, so that each string is fetched from memory once for all passes."""
    if not getattr(entry, "ndim", 1) or len(entry) <= _CHUNK:
        return None
    if entry.dtype.kind not in "OSTU" if hasattr(entry, "dtype") else not isinstance(entry[0], str):
        return None
    return (getattr(entry, "iloc", entry)[at : at + _CHUNK] for at in range(0, len(entry), _CHUNK))


def stored_column(labels: object, what: str) -> Column:
    """The labels of blocks, from a sequence or a NumPy array. Floats and missing values are refused."""
    column = _host_array(labels, what)
    if column.dtype.kind not in "iuO":
        if column.size:
            raise TypeError(f"{what} must hold strings or integers, got dtype {column.dtype}")
        return column.astype(np.int64)
    return _uniform(column, what, is_query=False) if column.dtype == object else column


def query_column(labels: object, what: str) -> Column:
    """Labels to look for. A numeric array stays as it is; floats among objects truncate."""
    column = _host_array(labels, what)
    return _uniform(column, what, is_query=True) if column.dtype == object else column


def index_column(indexes: object, what: str) -> Column:
    """A sequence of indexes as a numeric array, with -1 for those that can only miss."""
    column = query_column(indexes, what)
    if column.dtype != object:
        return column
    texts = ["-1" if text is None else text for text in column.ravel().tolist()]
    for text in texts:
        if not text.removeprefix("-").isdecimal():
            raise ValueError(f"{what} holds {reprlib.repr(text)}, but that dimension takes an index")
    return np.array([int(text) if len(text) <= 18 else -1 for text in texts]).reshape(column.shape)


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


def _host_array(labels: Any, what: str) -> Column:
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
