"""The smallest parts of a literal, read and written: numbers, labels and addresses."""

import re
from collections.abc import Iterable

from xops._peek.contents import NUMBER
from xops._peek.scanner import Scanner
from xops._peek.tensor_type import scan_new_name

_LABEL = re.compile(r"""-?[\w@][\w@$]*|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""", re.DOTALL)
_NEEDS_NO_QUOTES = re.compile(r"[0-9]+|[A-Za-z_@][A-Za-z0-9_@$]*")
_ESCAPE = re.compile(r"""\\([\\'"])""")
_READS_AS_ESCAPE = re.compile(r"""\\(?=[\\'"]|\Z)""")


def scan_number(scanner: Scanner) -> float:
    return float(scanner.token(NUMBER, "a number"))


def write_numbers(cells: object) -> str:
    """A number or nested lists of them, with the only non-finite words that Vespa reads in a literal."""
    return str(cells).replace("inf", "Infinity").replace("nan", "NaN")


def scan_label(scanner: Scanner) -> str:
    token = scanner.token(_LABEL, "a label (an integer, an identifier, or text in quotes)")
    return _ESCAPE.sub(r"\1", token[1:-1]) if token[0] in "'\"" else token


def write_label(label: str) -> str:
    """Escapes only what `scan_label` would misread, since Vespa's Java parser knows no escapes."""
    if _NEEDS_NO_QUOTES.fullmatch(label):
        return label
    quote = '"' if "'" in label else "'"
    return quote + _READS_AS_ESCAPE.sub(r"\\\\", label).replace(quote, "\\" + quote) + quote


def scan_addressed_cell(scanner: Scanner) -> tuple[dict[str, str], float]:
    """One `{name:label, ...}: number` of the general form."""
    scanner.expect("{", "'{' and an address")
    address: dict[str, str] = {}
    for _ in scanner.entries():
        name = scan_new_name(scanner, address)
        scanner.expect(":")
        address[name] = scan_label(scanner)
    scanner.expect(":")
    return address, scan_number(scanner)


def write_address(names: Iterable[str], labels: Iterable[str]) -> str:
    return "{" + ",".join(f"{name}:{write_label(label)}" for name, label in zip(names, labels)) + "}"
