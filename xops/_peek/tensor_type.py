"""Tensor types such as ``tensor<float>(user{},x[2])``."""

import math
import re
import reprlib
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache

from xops import _forks
from xops._peek.decoding import as_text
from xops._peek.scanner import Scanner

CELL_DTYPES = {"double": "float64", "float": "float32", "bfloat16": "bfloat16", "int8": "int8"}

# With the block axis and a batch, an array then stays within every library's rank limit.
MAX_DIMENSIONS = 24
MAX_BLOCK_CELLS = 2**36

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
DIGITS = re.compile(r"[0-9]{1,30}(?![0-9])")
_CELL = re.compile(rf"(?:{'|'.join(CELL_DTYPES)})\b")


@dataclass(frozen=True)
class TensorType:
    """A cell type, and each dimension's name and size (None if mapped) in the order written."""

    cell: str
    dimensions: tuple[tuple[str, int | None], ...]

    @_forks.cached_property
    def mapped(self) -> tuple[str, ...]:
        return tuple(name for name, size in self.dimensions if size is None)

    @_forks.cached_property
    def indexed(self) -> dict[str, int]:
        return {name: size for name, size in self.dimensions if size is not None}

    @_forks.cached_property
    def block_shape(self) -> tuple[int, ...]:
        return tuple(self.indexed.values())

    @_forks.cached_property
    def block_cells(self) -> int:
        return math.prod(self.block_shape)

    @property
    def dtype(self) -> str:
        return CELL_DTYPES[self.cell]

    @_forks.cached_property
    def by_name(self) -> "TensorType":
        """The same type in Vespa's order, which JSON follows."""
        return TensorType(self.cell, tuple(sorted(self.dimensions)))

    def without(self, names: tuple[str, ...]) -> "TensorType":
        return TensorType(self.cell, tuple(each for each in self.dimensions if each[0] not in names))

    def __str__(self) -> str:
        cell = "" if self.cell == "double" else f"<{self.cell}>"
        parts = (f"{name}{{}}" if size is None else f"{name}[{size}]" for name, size in self.dimensions)
        return f"tensor{cell}({','.join(parts)})"


def parse_type(text: object, op: str) -> TensorType:
    if not isinstance(text, str):
        raise TypeError(f"{op}: type must be a string like 'tensor(a{{}},x[2])', got {reprlib.repr(text)}")
    return _parsed(text, op)


@lru_cache(256)
def _parsed(text: str, op: str) -> TensorType:
    scanner = Scanner(as_text(text, "type"), f"{op}: type {reprlib.repr(text)}")
    result = scan_type(scanner)
    scanner.expect_end()
    return result


def scan_type(scanner: Scanner, missing_size: Callable[[str], int | None] = lambda name: None) -> TensorType:
    """`missing_size` gives the size of a dimension that is written ``x[]``, or None to refuse it."""
    start = scanner.position
    scanner.expect("tensor")
    cell = "double"
    if scanner.accept("<"):
        cell = scanner.token(_CELL, "a cell type (double, float, bfloat16 or int8)")
        scanner.expect(">")
    scanner.expect("(")
    sizes: dict[str, int | None] = {}
    more = not scanner.accept(")")
    while more:
        position = scanner.position
        name = scan_new_name(scanner, sizes)
        if len(sizes) == MAX_DIMENSIONS:
            raise scanner.error(f"expected at most {MAX_DIMENSIONS} dimensions", position)
        sizes[name] = _scan_size(scanner, missing_size(name))
        more = scanner.continues(")")
    result = TensorType(cell, tuple(sizes.items()))
    if result.block_cells > MAX_BLOCK_CELLS:
        problem = f"expected at most {MAX_BLOCK_CELLS:,} cells in a block, found {result.block_cells:,}"
        raise scanner.error(problem, start)
    return result


def scan_new_name(scanner: Scanner, seen: Container[str]) -> str:
    position = scanner.position
    name = scanner.token(NAME, "a dimension name")
    if name in seen:
        raise scanner.error(f"expected a new dimension name, found {name!r} again", position)
    return name


def _scan_size(scanner: Scanner, if_missing: int | None) -> int | None:
    if scanner.accept("{"):
        scanner.expect("}")
        return None
    scanner.expect("[", "'{}' or '[size]'")
    if if_missing is not None and scanner.accept("]"):
        return if_missing
    position = scanner.position
    size = int(scanner.token(DIGITS, "a size"))
    if size == 0:
        raise scanner.error("expected a size of 1 or more, found 0", position)
    scanner.expect("]")
    return size
