"""A tensor's labels and cells on the host: what the literal and JSON forms are read into and written from."""

import re
import reprlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xops._ir.dtypes import bfloat16, float32, float64, int8
from xops._peek.labels import Column
from xops._peek.tensor_type import DIGITS, TensorType

# A short text can name one cell of a huge block, so the zeros that it implies are limited.
MAX_IMPLIED_CELLS = 2**28

NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan)", re.ASCII | re.I)
HEX = re.compile(r"[0-9A-Fa-f]+")

HostCells = NDArray[np.generic]  # bfloat16 is no `np.number`
Numbers = float | list["Numbers"]  # a block, nested by dimension

_HOST_DTYPES = {"double": float64, "float": float32, "bfloat16": bfloat16, "int8": int8}
_INT8_VALUES = frozenset(range(-128, 128))


class ContentError(ValueError):
    """What was expected and found. The reader that catches it adds where."""


@dataclass(frozen=True)
class Contents:
    """One label per block for each mapped dimension, and values of shape (blocks, *indexed sizes)."""

    type: TensorType
    labels: Mapping[str, Column]
    values: HostCells

    def blocks(self, ordered: TensorType) -> Iterator[tuple[tuple[str, ...], Numbers]]:
        """Each block's labels and its nested lists of numbers, with the dimensions as in `ordered`."""
        cells = _shortest_numbers(_reorder(self.values, self.type, ordered)).tolist()
        columns = [map(str, self.labels[name].tolist()) for name in ordered.mapped]
        return zip(zip(*columns) if columns else [()], cells)


class ContentsBuilder:
    """Collects whole blocks and single cells. Labels and cells come with the dimensions as in `ordered`."""

    def __init__(self, type: TensorType, ordered: TensorType) -> None:
        self._written_type = type
        self.type = ordered
        self._blocks: dict[tuple[str, ...], int] = {}
        self._whole_blocks: set[int] = set()
        self._whole_cells = array("d")
        self._single_cells: dict[int, float] = {}

    def add_block(self, labels: tuple[str, ...], cells: Sequence[float]) -> None:
        if len(cells) != self.type.block_cells:
            raise ContentError(f"expected {self.type.block_cells} cells, found {len(cells)}")
        if labels in self._blocks:
            raise _duplicate(dict(zip(self.type.mapped, labels)))
        self._check_range(cells)
        self._whole_blocks.add(self._blocks.setdefault(labels, len(self._blocks)))
        self._whole_cells.extend(cells)

    def add_cell(self, address: Mapping[str, str], value: float) -> None:
        labels = self.labels_of(address, self.type.indexed)
        position = block = self._blocks.setdefault(labels, len(self._blocks))
        for name, size in self.type.indexed.items():
            index = address[name]
            if not DIGITS.fullmatch(index) or int(index) >= size:
                found = reprlib.repr(index)
                raise ContentError(f"expected an index from 0 to {size - 1} for {name!r}, found {found}")
            position = position * size + int(index)
        if position in self._single_cells or block in self._whole_blocks:
            raise _duplicate(address)
        self._check_range([value])
        self._single_cells[position] = value

    def labels_of(self, address: Mapping[str, str], indexed: Iterable[str] = ()) -> tuple[str, ...]:
        """The labels of an address that must name just the mapped dimensions and `indexed`."""
        names = {*self.type.mapped, *indexed}
        if address.keys() != names:
            found = reprlib.repr(list(address))
            raise ContentError(f"expected an address with the dimensions {sorted(names)}, found {found}")
        return tuple(address[name] for name in self.type.mapped)

    def cells_from_hex(self, digits: str) -> list[float]:
        """The number of digits says which cell type they hold, which need not be the tensor's."""
        by_length = {2 * each.itemsize * self.type.block_cells: each for each in _HOST_DTYPES.values()}
        if len(digits) not in by_length or not HEX.fullmatch(digits):
            lengths = "{}, {}, {} or {}".format(*sorted(by_length))
            raise ContentError(f"expected {lengths} hex digits, found {reprlib.repr(digits)}")
        dtype = by_length[len(digits)].numpy
        bits = np.frombuffer(bytes.fromhex(digits), f">u{dtype.itemsize}").astype(f"u{dtype.itemsize}")
        return _widen(bits.view(dtype)).tolist()

    def finish(self) -> Contents:
        count = len(self._blocks) if self.type.mapped else 1
        size = self.type.block_cells
        implied = count * size - len(self._whole_cells) - len(self._single_cells)
        if implied > MAX_IMPLIED_CELLS:
            raise ContentError(f"expected at most {MAX_IMPLIED_CELLS:,} cells left out, found {implied:,}")
        cells = np.zeros((count, size), _HOST_DTYPES[self.type.cell].numpy)
        cells[sorted(self._whole_blocks)] = self._narrow(self._whole_cells).reshape(-1, size)
        cells.reshape(-1)[list(self._single_cells)] = self._narrow(list(self._single_cells.values()))
        values = _reorder(cells.reshape(count, *self.type.block_shape), self.type, self._written_type)
        labels = {
            name: np.array([block[place] for block in self._blocks], object)
            for place, name in enumerate(self.type.mapped)
        }
        return Contents(self._written_type, labels, np.ascontiguousarray(values))

    def _check_range(self, cells: Sequence[float]) -> None:
        if self.type.cell == "int8" and not _INT8_VALUES.issuperset(cells):
            wrong = next(cell for cell in cells if cell not in _INT8_VALUES)
            raise ContentError(f"expected whole numbers from -128 to 127 in int8 cells, found {wrong:g}")

    def _narrow(self, cells: Sequence[float]) -> HostCells:
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = np.asarray(cells, np.float64)
            if self.type.cell == "bfloat16":  # Vespa rounds to float32, and then drops the lower half
                upper = numbers.astype(np.float32).view(np.uint32) >> 16
                return upper.astype(np.uint16).view(bfloat16.numpy)
            return numbers.astype(_HOST_DTYPES[self.type.cell].numpy)


def _duplicate(address: Mapping[str, str]) -> ContentError:
    return ContentError(f"expected a new address, found the duplicate {reprlib.repr(dict(address))}")


def _reorder(values: HostCells, source: TensorType, target: TensorType) -> HostCells:
    axes = {name: axis for axis, name in enumerate(source.indexed, start=1)}
    return values.transpose(0, *(axes[name] for name in target.indexed))


def _widen(values: HostCells) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64)


def _shortest_numbers(values: HostCells) -> HostCells:
    """Numbers that print briefly (0.1, not 0.10000000149011612) and still read back as `values`."""
    if values.dtype.kind == "i":
        return values
    exact = _widen(values)
    if values.dtype.itemsize == 8:
        return exact
    narrow = exact.astype(np.float32)
    brief = narrow.astype(str).astype(np.float64)
    # Reading rounds twice, to float64 and then to float32, which misleads for 7.038531e-26.
    return np.where(brief.astype(np.float32) == narrow, brief, exact)
