"""Vespa's literal form: ``tensor<float>(user{},x[2]):{ann:[1,2], bob:[3,4]}``."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xops._peek.contents import HEX, NUMBER, ContentError, Contents, ContentsBuilder
from xops._peek.scanner import Scanner
from xops._peek.tensor_type import scan_new_name, scan_type

_LABEL = re.compile(r"""-?[\w@][\w@$]*|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""", re.DOTALL)
_ESCAPE = re.compile(r"""\\([\\'"])""")
_NEEDS_NO_QUOTES = re.compile(r"[0-9]+|[A-Za-z_@][A-Za-z0-9_@$]*")


def read_literal(text: str) -> Contents:
    return _Reader(Scanner(text, "Tensor.parse")).read()


def write_literal(contents: Contents) -> str:
    names = contents.type.by_name.mapped
    blocks = contents.blocks_by_name()
    if not names:
        cells = _write(next(blocks)[1])
        body = cells if contents.type.indexed else f"{{{cells}}}"
    elif len(names) > 1 and not contents.type.indexed:
        body = "{" + ", ".join(f"{_write_address(names, labels)}:{cell}" for labels, cell in blocks) + "}"
    else:
        tree: dict[str, Any] = {}
        for labels, cells in blocks:
            branch = tree
            for label in labels[:-1]:
                branch = branch.setdefault(label, {})
            branch[labels[-1]] = cells
        body = _write(tree)
    return f"{contents.type}:{body}"


def _write(item: Any) -> str:
    if isinstance(item, dict):
        return "{" + ", ".join(f"{_quote(label)}:{_write(inner)}" for label, inner in item.items()) + "}"
    return str(item)


def _write_address(names: tuple[str, ...], labels: tuple[str, ...]) -> str:
    return "{" + ",".join(f"{name}:{_quote(label)}" for name, label in zip(names, labels)) + "}"


def _quote(label: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(label):
        return label
    quote = '"' if "'" in label else "'"
    return quote + label.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


class _Reader:
    """Recursive descent that follows the type, so it never nests deeper than the type has dimensions."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._builder = ContentsBuilder(scan_type(scanner))
        self._type = self._builder.type

    def read(self) -> Contents:
        scanner = self._scanner
        scanner.expect(":", "':' and the cells")
        start = scanner.position
        if scanner.accept("{"):
            self._braced()
        elif self._type.mapped:
            raise scanner.expected("'{'")
        else:
            self._block((), start)
        scanner.expect_end()
        with self._blaming(start):
            return self._builder.finish()

    def _braced(self) -> None:
        scanner = self._scanner
        if scanner.accept("}"):
            return
        if self._type.mapped and not scanner.sees("{"):
            self._labelled(())
        elif not self._type.dimensions and not scanner.sees("{"):
            self._block((), scanner.position)
            scanner.expect("}")
        else:
            self._addressed()
            while scanner.continues("}"):
                self._addressed()

    def _labelled(self, outer: tuple[str, ...]) -> None:
        """`label: ...` entries and their closing brace, for the mapped dimension after `outer`."""
        scanner = self._scanner
        more = True
        while more:
            start = scanner.position
            labels = (*outer, self._label())
            scanner.expect(":")
            if len(labels) == len(self._type.mapped):
                self._block(labels, start)
            else:
                scanner.expect("{", f"'{{' and the labels of {self._type.mapped[len(labels)]!r}")
                if not scanner.accept("}"):
                    self._labelled(labels)
            more = scanner.continues("}")

    def _addressed(self) -> None:
        """One `{name:label, ...}: number` of the general form."""
        scanner = self._scanner
        start = scanner.position
        scanner.expect("{", "'{' and an address")
        address: dict[str, str] = {}
        more = not scanner.accept("}")
        while more:
            name = scan_new_name(scanner, address)
            scanner.expect(":")
            address[name] = self._label()
            more = scanner.continues("}")
        scanner.expect(":")
        value = self._number()
        with self._blaming(start):
            self._builder.add_cell(address, value)

    def _block(self, labels: tuple[str, ...], start: int) -> None:
        scanner = self._scanner
        with self._blaming(start):
            if not self._type.indexed:
                cells = [self._number()]
            elif self._type.cell == "int8" and not scanner.sees("["):
                cells = self._builder.cells_from_hex(scanner.token(HEX, "'[' or hex digits"))
            else:
                cells = self._list(self._type.block_shape, may_be_flat=True)
            self._builder.add_block(labels, cells)

    def _list(self, shape: tuple[int, ...], may_be_flat: bool = False) -> list[float]:
        scanner = self._scanner
        start = scanner.position
        scanner.expect("[")
        if may_be_flat and not scanner.sees("["):
            shape = (self._type.block_cells,)
        cells: list[float] = []
        count, more = 0, True
        while more:
            cells += self._list(shape[1:]) if len(shape) > 1 else [self._number()]
            count += 1
            more = scanner.continues("]")
        if count != shape[0]:
            raise scanner.error(f"expected a list of {shape[0]}, found one of {count}", start)
        return cells

    def _number(self) -> float:
        return float(self._scanner.token(NUMBER, "a number"))

    def _label(self) -> str:
        token = self._scanner.token(_LABEL, "a label (an integer, an identifier, or text in quotes)")
        return _ESCAPE.sub(r"\1", token[1:-1]) if token[0] in "'\"" else token

    @contextmanager
    def _blaming(self, position: int) -> Iterator[None]:
        try:
            yield
        except ContentError as problem:
            raise self._scanner.error(problem, position) from None
