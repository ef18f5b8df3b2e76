"""`Tensor` and `peek`."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xops._cast.api import cast
from xops._ir import arguments, dtypes
from xops._peek import labels as label_forms
from xops._peek import lookup
from xops._peek.address import Address, Encoded, Pattern, code_of, names_of
from xops._peek.arrays import Indexable
from xops._peek.contents import Contents
from xops._peek.decoding import as_text
from xops._peek.definitions import Contains
from xops._peek.index import BlockIndex
from xops._peek.json_form import read_json, write_json
from xops._peek.labels import Column
from xops._peek.literal_reader import NESTINGS, read_literal
from xops._peek.literal_writer import write_literal
from xops._peek.tensor_type import TensorType, parse_type
from xops._peek.transfer import beside, to_host
from xops._peek.vocabulary import Finders
from xops._runtime.adapters import library_of
from xops._runtime.control import current_route
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for
from xops._runtime.public import public
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped

_MOST_CELLS_IN_REPR = 16
_MOST_LITERAL_IN_REPR = 160
_LABELS_IN_REPR = 3


class Tensor:
    """Cells addressed by label along mapped dimensions (``user{}``) and by index along others (``x[8]``).

    Make one with `parse`, `from_json` or `from_blocks`, and read it with `peek`. ``str(t)`` is its literal.

    Examples
    --------
    >>> t = xops.Tensor.parse("tensor<float>(user{},x[2]):{ann:[1,2], bob:[3,4]}")
    >>> t.type, t.values.shape
    ('tensor<float>(user{},x[2])', (2, 2))
    """

    __slots__ = ("__weakref__", "_dtype", "_index", "_patterns", "_shape", "_shortcut", "_type", "_values")
    _type: TensorType
    _index: BlockIndex
    _values: Indexable
    # What `_values` had when it was checked. Its owner can change both in place, so `_cells` compares.
    _shape: tuple[int, ...]
    _dtype: object
    _patterns: dict[tuple[str, ...], Pattern]
    _shortcut: tuple[str, Finders, lookup.Copy] | None  # for the only mapped dimension

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Tensor: make one with Tensor.parse, Tensor.from_json or Tensor.from_blocks")

    @classmethod
    def parse(cls, literal: str | bytes, *, nesting: str = "as_written", like: object = None) -> Tensor:
        """Read a tensor in Vespa's literal form.

        Parameters
        ----------
        literal : str or bytes
            The type, a colon and the cells. Bytes may be UTF-8, UTF-16 or UTF-32.
        nesting : {"as_written", "by_name"}, default "as_written"
            The order in which the cells nest the dimensions. Vespa and ``str(t)`` follow the type as it is
            written. ``"by_name"`` sorts them, as JSON does.
        like : array, optional
            The cells go to this array's library and device. NumPy by default.
        """
        if not isinstance(literal, str | bytes | bytearray):
            raise TypeError(f"Tensor.parse: literal must be text or bytes, not {reprlib.repr(literal)}")
        with naming("Tensor.parse"):
            nesting = arguments.choice(nesting, "nesting", NESTINGS)
            return _from_contents(read_literal(as_text(literal, "literal"), nesting), like)

    @classmethod
    def from_json(cls, json: object, type: str | None = None, *, like: object = None) -> Tensor:
        """Read a tensor in any of Vespa's JSON forms.

        Parameters
        ----------
        json : str, bytes, dict or list
            The document, or what `json.load` gives for it.
        type : str, optional
            Needed if the document has no ``"type"``.
        like : array, optional
            The cells go to this array's library and device. NumPy by default.
        """
        with naming("Tensor.from_json"):
            return _from_contents(read_json(json, type), like)

    @classmethod
    def from_blocks(cls, type: str, labels: Mapping[str, object], values: object) -> Tensor:
        """Make a tensor of the rows of `values`, and index their labels.

        Parameters
        ----------
        type : str
            Such as ``"tensor<float>(user{},x[2])"``.
        labels : dict
            For each mapped dimension, one string or integer per block: a list, an array or a pandas
            column. They are copied to the host, where the index is built.
        values : array or list
            Of shape ``(blocks, *indexed sizes)``, in the order of `type`. An array of the cell type is
            kept, not copied; any other is cast.

        Examples
        --------
        >>> xops.Tensor.from_blocks("tensor(item{})", {"item": [7, 12]}, [0.5, 2])
        Tensor.parse('tensor(item{}):{7:0.5, 12:2.0}')
        """
        with naming("Tensor.from_blocks"):
            parsed = parse_type(type, "Tensor.from_blocks")
            cells = _checked_values(values, parsed)
            index = BlockIndex(_checked_labels(labels, parsed, cells.shape[0]), cells.shape[0])
            index.check_distinct()
            return _tensor(parsed, index, cells)

    def with_values(self, values: object) -> Tensor:
        """A tensor of the same type and labels with other `values`. It shares the index, so it is quick."""
        with naming("Tensor.with_values"):
            cells = _checked_values(values, self._type)
            if cells.shape[0] != self._index.blocks:
                raise ValueError(
                    f"values has {cells.shape[0]} blocks, but the tensor has {self._index.blocks}"
                )
            return _tensor(self._type, self._index, cells)

    @property
    def type(self) -> str:
        """The type, with its dimensions in the order of the axes of `values`."""
        return str(self._type)

    @property
    def labels(self) -> dict[str, Column]:
        """For each mapped dimension, a read-only NumPy array of each block's label."""
        return {name: column.view() for name, column in self._index.columns.items()}

    @property
    def values(self) -> Any:
        """The cells, of shape ``(blocks, *indexed sizes)``. With no mapped dimension there is one block."""
        return self._values

    def contains(self, address: Mapping[str, object]) -> Any:
        """A bool array of the batch's shape: where `peek` would find cells at `address`."""
        with naming("contains"):
            cells, pattern = self._cells(), self._pattern(address)
            if pattern.remaining.mapped:
                blocks, _ = lookup.partial_address(self._index, cells, pattern, address)
                count = self._index.blocks if blocks is None else len(blocks)
                return beside(np.asarray(count > 0), cells)
            indexes = lookup.full_address(self._index, cells, pattern, address)
            return run(Contains.of((0, *pattern.axes)), (cells, *indexes))

    def encode(self, dim: str, labels: object) -> Encoded:
        """Look `labels` of a mapped dimension up once, for use in many addresses.

        Returns
        -------
        object
            An entry for `dim` on this tensor's device. It has `shape`, and can be sliced.

        Examples
        --------
        >>> t = xops.Tensor.parse("tensor(user{}):{ann:1, bob:2}")
        >>> users = t.encode("user", ["bob", "eve", "ann"])
        >>> xops.peek(t, {"user": users[:2]})
        array([2., 0.])
        """
        with naming("encode"):
            if dim not in self._type.mapped:
                raise ValueError(f"dim {dim!r} is no mapped dimension of {self._type}")
            vocabulary = self._index.vocabulary(dim)
            codes: Any = code_of(labels, dim, vocabulary, self._values)
            return Encoded(
                vocabulary, beside(np.asarray(codes) if type(codes) is int else codes, self._values)
            )

    def to_json(self) -> str:
        """The text of Vespa's short JSON form, with its ``"type"``."""
        with naming("Tensor.to_json"):
            return write_json(self._contents())

    def __str__(self) -> str:
        with naming("Tensor"):
            return write_literal(self._contents())

    def __repr__(self) -> str:
        blocks = self._index.blocks
        is_small = blocks * self._type.block_cells <= _MOST_CELLS_IN_REPR
        if (
            is_small
            and type(self._values) is np.ndarray
            and self._is_intact()
            and len(literal := str(self)) <= _MOST_LITERAL_IN_REPR
        ):
            return f"Tensor.parse({literal!r})"
        parts = [f"{self._type}: {blocks:,} block{'s' * (blocks != 1)}"]
        for name, column in self._index.columns.items():
            shown = [
                *map(reprlib.repr, column[:_LABELS_IN_REPR].tolist()),
                *["..."] * (blocks > _LABELS_IN_REPR),
            ]
            parts.append(f"{name}: {', '.join(shown)}")
        return f"<Tensor {'; '.join(parts)}>"

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[str, dict[str, Column], Indexable]]:
        # The index is built again, which keeps pickles small and free of its inner form.
        with naming("Tensor"):
            return Tensor.from_blocks, (self.type, self.labels, self._cells())

    def _is_intact(self) -> bool:
        return bool(self._values.shape == self._shape and self._values.dtype == self._dtype)

    def _cells(self) -> Indexable:
        """The values, provided that the type and the index still describe them."""
        if not self._is_intact():
            raise ValueError(
                f"values was changed in place from {self._dtype} of shape {tuple(self._shape)} to "
                f"{self._values.dtype} of shape {tuple(self._values.shape)}; "
                "make a new tensor with with_values or from_blocks"
            )
        return self._values

    def _contents(self) -> Contents:
        cells = to_host(self._cells())
        # A lazy array may compute something other than it declares.
        if cells.shape != tuple(self._shape) or cells.dtype.name != self._type.dtype:
            raise ValueError(
                f"values declares {self._type.dtype} of shape {tuple(self._shape)}, "
                f"but computes {cells.dtype} of shape {cells.shape}"
            )
        return Contents(self._type, self._index.columns, cells)

    def _pattern(self, address: Address) -> Pattern:
        names = names_of(address)
        if names not in self._patterns:
            self._patterns[names] = Pattern(self._type, names)
        return self._patterns[names]


@public()
def peek(t: object, address: Mapping[Any, object], *, default: complex = 0) -> Any:
    """Look cells up by label and index. The addressed dimensions disappear.

    Parameters
    ----------
    t : Tensor or array
    address : dict
        An entry for each of some dimensions, which for an array are axis numbers. Strings and ints are
        verbatim: an index out of range is an `IndexError`. Floats and arrays are dynamic: they
        truncate toward zero, never wrap, and miss when out of range. Lists and arrays broadcast
        together into a batch, which must address every mapped dimension.
    default : number, default 0
        The value of each cell of a miss.

    Returns
    -------
    array or Tensor
        An array with the batch's axes first. While a mapped dimension remains it is a `Tensor`,
        which is empty for a miss.

    Examples
    --------
    >>> t = xops.Tensor.parse("tensor(user{},x[2]):{ann:[1,2], bob:[3,4]}")
    >>> xops.peek(t, {"user": ["bob", "eve"]}, default=-1)
    array([[ 3.,  4.],
           [-1., -1.]])
    >>> xops.peek(t, {"x": 1})
    Tensor.parse('tensor(user{}):{ann:2.0, bob:4.0}')
    """
    if type(t) is not Tensor:
        if type(t) not in ARRAY_TYPES:
            return unwrapped(peek, {"t": t, "address": address, "default": default})
        with naming("peek"):
            if library_of(t) is None:
                raise TypeError(f"t must be a Tensor or an array, not {reprlib.repr(t)}")
            return lookup.peek_array(library_for(t).admit(t), address, default)
    # One label is the call that people put in a loop, so it skips all that it does not need.
    if t._shortcut and type(address) is dict and len(address) == 1 and type(default) is int and not default:
        name, finders, copy = t._shortcut
        label, cells = address.get(name), t._values
        if type(label) in finders and current_route.get() == "auto":
            block = finders[type(label)](label)
            if block >= 0 and cells.dtype is t._dtype and cells.shape == t._shape:
                return copy(cells[block, ...])
    with naming("peek"):
        cells, pattern = t._cells(), t._pattern(address)
        if pattern.remaining.mapped:
            return _peek_part(t._index, cells, pattern, address, default)
        indexes = lookup.full_address(t._index, cells, pattern, address)
        if t._shortcut is None and len(pattern.mapped) == 1 and (copier := lookup.copier(cells)):
            t._shortcut = (pattern.mapped[0], t._index.vocabulary(pattern.mapped[0]).finders, copier)
        return lookup.read_cells(cells, (0, *pattern.axes), indexes, default)


def _peek_part(
    index: BlockIndex, cells: Indexable, pattern: Pattern, address: Address, default: complex
) -> Tensor:
    blocks, indexes = lookup.partial_address(index, cells, pattern, address)
    if blocks is None:
        return _tensor(pattern.remaining, index, lookup.read_cells(cells, pattern.axes, indexes, default))
    values = lookup.read_cells(cells, (0, *pattern.axes), [beside(blocks, cells), *indexes], default)
    return _tensor(pattern.remaining, index.select(pattern.remaining.mapped, blocks), values)


def _tensor(type: TensorType, index: BlockIndex, values: Indexable) -> Tensor:
    t = object.__new__(Tensor)
    t._type, t._index, t._values, t._patterns, t._shortcut = type, index, values, {}, None
    t._shape, t._dtype = values.shape, values.dtype
    return t


def _from_contents(contents: Contents, like: Any) -> Tensor:
    values: Indexable = contents.values
    if like is not None:
        library, dtype = library_for(like, "like"), dtypes.named(contents.type.dtype)
        if not library.has(dtype, like):
            raise TypeError(f"like is a {library.name} array, which has no dtype {dtype}")
        values = beside(values, like)
    index = BlockIndex({name: contents.labels[name] for name in contents.type.mapped}, values.shape[0])
    return _tensor(contents.type, index, values)


def _checked_values(values: Any, type: TensorType) -> Indexable:
    if library_of(values) is None:
        values = HostData(values).array.copy()
    values = library_for(values).admit(values)
    shape = tuple(values.shape)
    if not type.mapped and shape == type.block_shape:
        values = values[None, ...]
    elif shape == (0,) and type.mapped and isinstance(values, np.ndarray):
        values = values.reshape(0, *type.block_shape)
    elif not shape or shape[1:] != type.block_shape or not (type.mapped or shape[0] == 1):
        wanted = ", ".join(map(str, ["blocks" if type.mapped else 1, *type.block_shape]))
        raise ValueError(f"values has shape {shape}, but {type} needs ({wanted})")
    given, cell = dtypes.resolve(values.dtype, "the dtype of values"), dtypes.named(type.dtype)
    if given is cell and getattr(values.dtype, "isnative", True):
        return values
    if given.kind == "c" or (given.is_float and not cell.is_float):
        raise TypeError(f"values has dtype {given}, which {type.cell} cells cannot hold; cast it first")
    return cast(values, cell.name, overflow=None if cell.is_float else "raise")


def _checked_labels(labels: object, type: TensorType, blocks: int) -> dict[str, Column]:
    if not isinstance(labels, Mapping):
        raise TypeError(f"labels must be a dict from dimensions to labels, not {reprlib.repr(labels)}")
    if labels.keys() != set(type.mapped):
        raise ValueError(f"labels must name the mapped dimensions {list(type.mapped)}, not {list(labels)}")
    columns = {}
    for name in type.mapped:
        given, what = labels[name], f"labels[{name!r}]"
        if library_of(given) is None and not label_forms.is_sequence(given):
            raise TypeError(f"{what} must be a list or an array, not {reprlib.repr(given)}")
        column = label_forms.stored_column(given if library_of(given) is None else to_host(given), what)
        if column.shape != (blocks,):
            raise ValueError(f"{what} has shape {column.shape}, but values has {blocks} blocks")
        columns[name] = np.array(column, column.dtype.newbyteorder("="))
    return columns
