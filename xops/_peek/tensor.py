"""`Tensor`."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xops import _forks
from xops._ir import arguments, dtypes
from xops._peek import lookup
from xops._peek.address import Address, Encoded, Pattern, code_of, names_of
from xops._peek.arrays import Indexable
from xops._peek.blocks import Blocks, checked_blocks
from xops._peek.cells import checked_values, placed
from xops._peek.contents import Contents
from xops._peek.decoding import as_text
from xops._peek.index import BlockIndex
from xops._peek.json_form import read_json, write_json
from xops._peek.labels import Column
from xops._peek.literal_reader import NESTINGS, read_literal
from xops._peek.literal_writer import write_literal
from xops._peek.tensor_type import TensorType, parse_type
from xops._peek.texts import Texts
from xops._peek.transfer import beside, handed_over
from xops._runtime.naming import naming
from xops._runtime.operands import library_for
from xops._runtime.public import public

_MOST_CELLS_IN_REPR = 16
_MOST_LITERAL_IN_REPR = 160
_LABELS_IN_REPR = 3


class Tensor:
    """Cells addressed by label along mapped dimensions (``user{}``) and by index along others (``x[8]``).

    Make one with `parse`, `from_json`, `from_blocks` or `load`, and read it with `peek`.
    ``str(t)`` is its literal.

    Examples
    --------
    >>> t = xops.Tensor.parse("tensor<float>(user{},x[2]):{ann:[1,2], bob:[3,4]}")
    >>> t.type, t.values.shape
    ('tensor<float>(user{},x[2])', (2, 2))
    """

    __slots__ = ("__weakref__", "_blocks", "_only_mapped", "_patterns", "_type")
    _type: TensorType
    _blocks: Blocks  # replaced whole when its layers are merged, since other threads read it
    _patterns: dict[tuple[str, ...], Pattern]
    _only_mapped: str | None  # the mapped dimension, if there is just one

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            "Tensor: make one with Tensor.from_blocks, Tensor.parse, Tensor.from_json or Tensor.load"
        )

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
            For each mapped dimension, one string or integer per block: a list, an array, or a pandas,
            polars or Arrow column. They are copied to the host, where the index is built.
        values : array or list
            Of shape ``(blocks, *indexed sizes)``, in the order of `type`. An array of the cell type is
            kept, not copied; any other is cast.

        Examples
        --------
        >>> xops.Tensor.from_blocks("tensor(item{})", {"item": [7, 12]}, [0.5, 2])
        Tensor.parse('tensor(item{}):{7:0.5, 12:2.0}')
        """
        with naming("Tensor.from_blocks"):
            return tensor_of(checked_blocks(parse_type(type, "Tensor.from_blocks"), labels, values))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, mmap: bool = False, like: object = None) -> Tensor:
        """Open what `save` wrote, without building its index again. A cut or damaged file is a `ValueError`.

        Parameters
        ----------
        path : str or path
        mmap : bool, default False
            Map the file, which takes the same time for any size and lets processes share its pages.
            Nothing is written back. Of a file above 16 MB, only the structure is checked.
        like : array, optional
            The cells go to this array's library and device. NumPy by default.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     xops.Tensor.parse("tensor(user{}):{ann:1}").save(path := pathlib.Path(folder, "users.npz"))
        ...     xops.Tensor.load(path)
        Tensor.parse('tensor(user{}):{ann:1.0}')
        """
        storage = _forks.imported("xops._peek.storage")  # `zipfile` would slow the import of xops
        with naming("Tensor.load"):
            # Other libraries have no read-only arrays, so a write must find a private page.
            access = "read" if like is None or isinstance(like, np.ndarray) else "copy"
            type, index, cells = storage.load(path, access if arguments.flag(mmap, "mmap") else None)
            values = cells if like is None else handed_over(cells, _checked_like(like, type))
            return tensor_of(Blocks(type, index, values))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the cells, labels and index to one file, for `load`. It replaces `path` atomically."""
        storage = _forks.imported("xops._peek.storage")
        with naming("Tensor.save"):
            blocks = self._merged()
            storage.save(path, self._type, blocks.index, blocks.host_cells())

    def with_values(self, values: object) -> Tensor:
        """A tensor of the same type and labels with other `values`. It shares the index, so it is quick."""
        with naming("Tensor.with_values"):
            cells, count = checked_values(values, self._type), self._blocks.count
            if cells.shape[0] != count:
                raise ValueError(f"values has {cells.shape[0]} blocks, but the tensor has {count}")
            return tensor_of(Blocks(self._type, self._merged().index, cells))

    def updated(self, labels: Mapping[str, object], values: object) -> Tensor:
        """A tensor with these blocks replaced, or added at the end. This one does not change.

        The new tensor may go on reading the other blocks from this one's `values`, so do not write to those.

        Parameters
        ----------
        labels : dict
        values : array or list
            As for `from_blocks`, but both are copied.

        Examples
        --------
        >>> xops.Tensor.parse("tensor(user{}):{ann:1, bob:2}").updated({"user": ["eve", "ann"]}, [3, 4])
        Tensor.parse('tensor(user{}):{ann:4.0, bob:2.0, eve:3.0}')
        """
        with naming("Tensor.updated"):
            blocks, new = self._blocks, checked_blocks(self._type, labels, values)
            cells = placed(new.values, "values", blocks.cells())
            return tensor_of(blocks.updated(Blocks(self._type, new.index, cells)))

    def without(self, labels: Mapping[str, object]) -> Tensor:
        """A copy without the blocks that have these labels. The rest keep their order.

        Parameters
        ----------
        labels : dict
            A label or a batch for one or more mapped dimensions, as in an address. Misses are ignored.

        Examples
        --------
        >>> xops.Tensor.parse("tensor(user{}):{ann:1, bob:2}").without({"user": ["ann", "eve"]})
        Tensor.parse('tensor(user{}):{bob:2.0}')
        """
        with naming("Tensor.without"):
            if (pattern := self._pattern(labels)).indexed:
                raise ValueError(f"labels names {pattern.indexed[0][0]!r}, which is no mapped dimension")
            return tensor_of(self._merged().without(pattern, labels))

    @property
    def type(self) -> str:
        """The type, with its dimensions in the order of the axes of `values`."""
        return str(self._type)

    @property
    def labels(self) -> dict[str, Column]:
        """For each mapped dimension, a read-only NumPy array of each block's label."""
        return {name: column.view() for name, column in self._merged().index.arrays.items()}

    @property
    def values(self) -> Any:
        """The cells, of shape ``(blocks, *indexed sizes)``. With no mapped dimension there is one block."""
        return self._merged().values

    def contains(self, address: Mapping[str, object]) -> Any:
        """A bool array of the batch's shape: where `peek` would find cells at `address`."""
        return contains(self, address)

    def find(self, address: Mapping[str, object]) -> Any:
        """The number of the block at `address`, which is its row in `values`, or -1 for a miss.

        Parameters
        ----------
        address : dict
            As for `peek`. It must name every mapped dimension.

        Returns
        -------
        array
            Of int64 and of the batch's shape, beside the cells.

        Examples
        --------
        >>> xops.Tensor.parse("tensor(user{}):{ann:1, bob:2}").find({"user": ["bob", "eve"]})
        array([ 1, -1])
        """
        return find(self, address)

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
            blocks = self._merged()
            vocabulary = blocks.index.vocabulary(dim)
            codes: Any = code_of(labels, dim, vocabulary, blocks.values)
            return Encoded(
                vocabulary, beside(np.asarray(codes) if type(codes) is int else codes, blocks.values)
            )

    def to_json(self) -> str:
        """The text of Vespa's short JSON form, with its ``"type"``."""
        with naming("Tensor.to_json"):
            return write_json(self._contents())

    def __str__(self) -> str:
        with naming("Tensor"):
            return write_literal(self._contents())

    def __repr__(self) -> str:
        blocks = self._blocks
        count = blocks.count
        if (
            count * self._type.block_cells <= _MOST_CELLS_IN_REPR
            and type(blocks.values) is np.ndarray
            and blocks.is_intact()
            and len(literal := str(self)) <= _MOST_LITERAL_IN_REPR
        ):
            return f"Tensor.parse({literal!r})"
        parts = [f"{self._type}: {count:,} block{'s' * (count != 1)}"]
        for name, column in blocks.index.columns.items():
            shown = [
                *map(reprlib.repr, column[:_LABELS_IN_REPR].tolist()),
                *["..."] * (count > _LABELS_IN_REPR),
            ]
            parts.append(f"{name}: {', '.join(shown)}")
        return f"<Tensor {'; '.join(parts)}>"

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[str, dict[str, Column], Indexable]]:
        # The index is built again, which keeps pickles small and free of its inner form.
        with naming("Tensor"):
            return Tensor.from_blocks, (self.type, self.labels, self._merged().cells())

    def _merged(self) -> Blocks:
        blocks = self._blocks
        if blocks.recent is not None:
            blocks = blocks.merged()
            if library_for(blocks.values).is_concrete(blocks.values):  # a tracer's must not be kept
                self._blocks = blocks
        return blocks

    def _blocks_for(self, address: Address) -> Blocks:
        """Encoded labels are codes of one index, so they need one layer."""
        blocks = self._blocks
        return self._merged() if blocks.recent and Encoded in map(type, address.values()) else blocks

    def _contents(self) -> Contents:
        blocks = self._merged()
        return Contents(self._type, blocks.index.arrays, blocks.host_cells())

    def _pattern(self, address: Address) -> Pattern:
        names = names_of(address)
        if names not in self._patterns:
            self._patterns[names] = Pattern(self._type, names)
        return self._patterns[names]


# These two are functions because torch.compile sees `public` on a function, but not on a method.
@public()
def contains(t: Tensor, address: Address) -> Indexable:
    with naming("contains"):
        pattern = t._pattern(address)
        if not pattern.remaining.mapped:
            return t._blocks_for(address).contains(pattern, address)
        blocks = t._merged()
        found, _ = lookup.partial_address(blocks.index, blocks.cells(), pattern, address)
        return beside(np.asarray((blocks.count if found is None else len(found)) > 0), blocks.values)


@public()
def find(t: Tensor, address: Address) -> Indexable:
    with naming("find"):
        if missing := (pattern := t._pattern(address)).remaining.mapped:
            raise ValueError(f"address must name every mapped dimension, but lacks {missing[0]!r}")
        return t._blocks_for(address).find(pattern, address)


def tensor_of(blocks: Blocks) -> Tensor:
    t, mapped = object.__new__(Tensor), blocks.type.mapped
    t._type, t._blocks, t._patterns = blocks.type, blocks, {}
    t._only_mapped = mapped[0] if len(mapped) == 1 else None
    return t


def _from_contents(contents: Contents, like: object) -> Tensor:
    type, values = contents.type, contents.values
    index = BlockIndex({name: Texts.of(contents.labels[name].tolist()) for name in type.mapped}, len(values))
    return tensor_of(
        Blocks(type, index, values if like is None else beside(values, _checked_like(like, type)))
    )


def _checked_like(like: Any, type: TensorType) -> Indexable:
    library, dtype = library_for(like, "like"), dtypes.named(type.dtype)
    if not library.has(dtype, like):
        raise TypeError(f"like is a {library.name} array, which has no dtype {dtype}")
    return like
