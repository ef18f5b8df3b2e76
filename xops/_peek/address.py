"""Addresses: which dimensions they name, and what each kind of entry means."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from xops._ir import dtypes, symbols
from xops._peek import labels
from xops._peek.arrays import Indexable, Place
from xops._peek.arrow import Chunk
from xops._peek.tables import MISS, Positions
from xops._peek.tensor_type import TensorType
from xops._peek.transfer import beside
from xops._peek.vocabulary import Vocabulary
from xops._runtime.adapters import library_of
from xops._runtime.operands import library_for
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import HasDType
from xops._runtime.wrappers import wrapper_of

Address = Mapping[str, object]
Name = TypeVar("Name")  # of a dimension: a string, or for an array an axis


class Encoded:
    """Labels that `Tensor.encode` has looked up, to stand in an address of that tensor.

    `codes` is an integer array on the tensor's device, in which -1 marks an unknown label.
    Indexing selects among the labels as it would in `codes`.
    """

    def __init__(self, vocabulary: Vocabulary, codes: Indexable) -> None:
        self._vocabulary = vocabulary
        self.codes: Any = codes  # users may call whatever their library's arrays have

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single encoded label has no length")
        return self.shape[0]

    def __getitem__(self, key: object) -> Encoded:
        codes = self.codes[key]
        return Encoded(self._vocabulary, np.asarray(codes) if isinstance(codes, np.generic) else codes)

    def __repr__(self) -> str:
        return f"<encoded labels of shape {self.shape}>"


class Pattern:
    """What follows from the names in an address alone."""

    def __init__(self, type: TensorType, names: tuple[str, ...]) -> None:
        known = [name for name, _ in type.dimensions]
        for name in names:
            if name not in known:
                raise ValueError(f"address names {name!r}, which is no dimension of {type}")
        self.mapped = tuple(name for name in type.mapped if name in names)
        # Each with its axis in the values, where axis 0 runs over the blocks.
        self.indexed = [
            (name, axis, size) for axis, (name, size) in enumerate(type.indexed.items(), 1) if name in names
        ]
        self.axes = tuple(axis for _, axis, _ in self.indexed)
        self.remaining = type.without(names)


def names_of(address: Mapping[Name, object]) -> tuple[Name, ...]:
    if type(address) is not dict and not isinstance(address, Mapping):
        raise TypeError(f"address must be a dict from dimensions to entries, not {reprlib.repr(address)}")
    if not address:
        raise ValueError("address {} is empty; name at least one dimension")
    return tuple(address)


def code_of(entry: Any, name: str, vocabulary: Vocabulary, values: HasDType) -> Place:
    """The entry of a mapped dimension as a code: an int, or an array on the host or beside `values`."""
    if type(entry) is str or type(entry) is int:
        return vocabulary.finders[type(entry)](entry)
    if type(entry) is float and abs(entry) < 2.0**63:
        return vocabulary.finders[int](int(entry))
    if type(entry) is np.ndarray and entry.dtype.kind in "iu":
        return vocabulary.find(entry)
    if symbols.is_symbol(entry):
        return code_of(symbols.pinned(entry), name, vocabulary, values)
    what = f"address[{name!r}]"
    if type(entry) is Encoded:
        if entry._vocabulary is not vocabulary:
            raise ValueError(f"{what} was encoded for another tensor or dimension")
        return entry.codes
    if isinstance(entry, np.ndarray) or labels.is_sequence(entry):
        return _host_codes(entry, what, vocabulary)
    if not is_array(entry):
        label = labels.scalar_label(entry, what)
        return MISS if label is None else vocabulary.finders[type(label)](label)
    check_beside(entry, what, values)
    return vocabulary.find(_numeric(entry, what))


def _host_codes(entry: Any, what: str, vocabulary: Vocabulary) -> Positions:
    if chunks := labels.arrow_chunks(entry, what):
        parts = [_arrow_codes(chunk, vocabulary) for chunk in chunks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    if pieces := labels.text_chunks(entry):
        return np.concatenate([_host_codes(piece, what, vocabulary) for piece in pieces])
    if type(entry) is not list or not entry or type(entry[0]) is not str:
        entry = labels.host_array(entry, what)
    if type(entry) is list or (entry.dtype == object and entry.size and type(entry.item(0)) is str):
        with contextlib.suppress(TypeError):  # it holds more than strings
            return _string_codes(entry, vocabulary)
    entry = labels.query_column(entry, what)
    if entry.dtype == object:
        return _string_codes(entry, vocabulary)
    return vocabulary.find(_numeric(entry, what))


def _string_codes(strings: list[object] | labels.Column, vocabulary: Vocabulary) -> Positions:
    if isinstance(strings, list):
        return vocabulary.find(strings)
    return vocabulary.find(strings.ravel().tolist()).reshape(strings.shape)


def _arrow_codes(chunk: Chunk, vocabulary: Vocabulary) -> Positions:
    codes = vocabulary.find(chunk.values)
    if chunk.indices is not None:
        codes = codes.take(chunk.indices)
    if chunk.valid is not None:
        codes |= chunk.valid.view(np.int8) - 1  # all ones is MISS
    return codes


def index_of(entry: Any, name: str | int, size: int, values: HasDType) -> Place:
    """The entry of an indexed dimension: an int in range or MISS, or an array beside `values`."""
    if symbols.is_symbol(entry):
        entry = symbols.pinned(entry)
    if type(entry) is int and 0 <= entry < size:
        return entry
    if type(entry) is float:
        return int(entry) if -1 < entry < size else MISS
    what = f"address[{name!r}]"
    if type(entry) is np.ndarray and not isinstance(values, np.ndarray):  # in a layout that any library takes
        return beside(_numeric(entry.astype(entry.dtype.newbyteorder("=")), what), values)
    if labels.is_sequence(entry):
        return beside(_numeric(labels.index_column(entry, what), what), values)
    if is_array(entry):
        check_beside(entry, what, values)
        return _numeric(entry, what)
    if isinstance(entry, float | np.floating):
        return index_of(float(entry), name, size, values)
    label = labels.scalar_label(entry, what, is_query=False)
    index = labels.integer_of(label) if isinstance(label, str) else label
    if index is None:
        raise ValueError(f"{what} is {reprlib.repr(entry)}, but that dimension takes an index")
    if not 0 <= index < size:
        raise IndexError(f"{what} is {index}, which is out of range for a dimension of size {size}")
    return index


def is_array(entry: object) -> bool:
    """Whether `entry` is a plain array, or a fused function's stand-in for one."""
    return not wrapper_of(entry) if isinstance(entry, Symbolic) else library_of(entry) is not None


def _numeric(array: Indexable, what: str) -> Indexable:
    try:
        kind = dtypes.resolve(array.dtype).kind
    except TypeError:
        kind = None
    if kind not in ("i", "u", "f"):
        raise TypeError(f"{what} cannot have dtype {array.dtype}")
    return array


def check_beside(array: HasDType, what: str, values: HasDType) -> None:
    array = array.beside() if isinstance(array, Symbolic) else array
    own, other = library_for(values), library_for(array)
    if other is not own:
        raise TypeError(f"{what} is a {other.name} array, but the cells are in a {own.name} array")
    devices = own.device(array), own.device(values)
    if devices[0] != devices[1] and None not in devices:
        raise TypeError(f"{what} is on {devices[0]}, but the cells are on {devices[1]}")
