"""Reads Vespa's literal form: ``tensor<float>(user{},x[2]):{ann:[1,2], bob:[3,4]}``."""

from collections.abc import Iterator
from contextlib import contextmanager

from xops._peek.contents import HEX, ContentError, Contents, ContentsBuilder
from xops._peek.literal_tokens import scan_addressed_cell, scan_label, scan_number
from xops._peek.literal_type import scan_literal_type
from xops._peek.scanner import Scanner

NESTINGS = ("as_written", "by_name")


def read_literal(text: str, nesting: str) -> Contents:
    try:
        return _Reader(text, nesting).read()
    except ValueError as problem:
        for other in NESTINGS:
            if other != nesting and _fits(text, other):
                raise ValueError(f'{problem}; the cells fit the type only with nesting="{other}"') from None
        raise


def _fits(text: str, nesting: str) -> bool:
    try:
        _Reader(text, nesting).read()
    except ValueError:
        return False
    return True


class _Reader:
    """Recursive descent that follows the type, so it never nests deeper than the type has dimensions."""

    def __init__(self, text: str, nesting: str) -> None:
        self._scanner = Scanner(text, "Tensor.parse")
        written = scan_literal_type(self._scanner)
        self._type = written.by_name if nesting == "by_name" else written
        self._builder = ContentsBuilder(written, self._type)

    def read(self) -> Contents:
        scanner = self._scanner
        scanner.expect(":", "':' and the cells")
        start = scanner.position
        if scanner.accept("{"):
            self._braced()
        elif self._type.mapped:
            self._next_labels(())
        else:
            self._block((), start)
        scanner.expect_end()
        with self._blaming(start):
            return self._builder.finish()

    def _braced(self) -> None:
        scanner = self._scanner
        if scanner.sees("{") or scanner.sees("}") or (self._type.indexed and not self._type.mapped):
            for _ in scanner.entries():
                with self._blaming(scanner.position):
                    self._builder.add_cell(*scan_addressed_cell(scanner))
        elif self._type.mapped:
            self._labelled(())
        else:
            self._block((), scanner.position)
            scanner.expect("}")

    def _labelled(self, outer: tuple[str, ...]) -> None:
        """`label: ...` entries and their closing brace, for the mapped dimension after `outer`."""
        scanner = self._scanner
        for _ in scanner.entries():
            start = scanner.position
            labels = (*outer, scan_label(scanner))
            scanner.expect(":")
            if len(labels) == len(self._type.mapped):
                self._block(labels, start)
            else:
                self._next_labels(labels)

    def _next_labels(self, outer: tuple[str, ...]) -> None:
        """What stands where a mapped dimension is still to come.

        Vespa's Java parser nests all mapped dimensions outside the indexed ones. Its C++ parser keeps
        to the type even where that mixes them, so a list may come first.
        """
        scanner, type = self._scanner, self._type
        leading = [size for _, size in type.dimensions[: len(outer) + 1]]
        if scanner.sees("[") and leading[-1] and not any(leading[:-1]):
            self._level_by_level(dict(zip(type.mapped, outer)))
        else:
            self._open_labels(type.mapped[len(outer)])
            self._labelled(outer)

    def _level_by_level(self, address: dict[str, str]) -> None:
        """One level of braces or brackets for each dimension after those of `address`."""
        scanner = self._scanner
        if len(address) == len(self._type.dimensions):
            with self._blaming(scanner.position):
                self._builder.add_cell(address, scan_number(scanner))
            return
        name, size = self._type.dimensions[len(address)]
        if size is None:
            self._open_labels(name)
            for _ in scanner.entries():
                label = scan_label(scanner)
                scanner.expect(":")
                self._level_by_level(address | {name: label})
        else:
            start = scanner.position
            scanner.expect("[")
            for index in self._items(size, start):
                self._level_by_level(address | {name: str(index)})

    def _open_labels(self, name: str) -> None:
        self._scanner.expect("{", f"'{{' and the labels of {name!r}")

    def _block(self, labels: tuple[str, ...], start: int) -> None:
        scanner = self._scanner
        with self._blaming(start):
            if not self._type.indexed:
                cells = [scan_number(scanner)]
            elif scanner.sees("["):
                cells = self._list(self._type.block_shape, may_be_flat=True)
            else:
                cells = self._builder.cells_from_hex(scanner.token(HEX, "'[' or hex digits"))
            self._builder.add_block(labels, cells)

    def _list(self, shape: tuple[int, ...], may_be_flat: bool = False) -> list[float]:
        scanner = self._scanner
        start = scanner.position
        scanner.expect("[")
        if may_be_flat and not scanner.sees("["):
            shape = (self._type.block_cells,)
        if len(shape) == 1:
            return [scan_number(scanner) for _ in self._items(shape[0], start)]
        return [cell for _ in self._items(shape[0], start) for cell in self._list(shape[1:])]

    def _items(self, size: int, start: int) -> Iterator[int]:
        """Stops at each item of the list that opened at `start`, which must have `size` of them."""
        count, more = 0, True
        while more:
            yield count
            count += 1
            more = self._scanner.continues("]")
        if count != size:
            raise self._scanner.error(f"expected a list of {size}, found one of {count}", start)

    @contextmanager
    def _blaming(self, position: int) -> Iterator[None]:
        try:
            yield
        except ContentError as problem:
            raise self._scanner.error(problem, position) from None
