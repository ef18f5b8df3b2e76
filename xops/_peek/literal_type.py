"""The type of a literal. It may leave a size to the cells: ``tensor(x[]):[1,2]`` is a ``tensor(x[2])``."""

from xops._peek.literal_tokens import scan_addressed_cell, scan_number
from xops._peek.scanner import Scanner
from xops._peek.tensor_type import DIGITS, TensorType, scan_type

_UNKNOWN_SIZE = 0


def scan_literal_type(scanner: Scanner) -> TensorType:
    start = scanner.position
    type = scan_type(scanner, lambda name: _UNKNOWN_SIZE)
    if _UNKNOWN_SIZE in type.block_shape:
        sizes = _measure(scanner, type)
        scanner.position = start
        type = scan_type(scanner, sizes.get)
    return type


def _measure(scanner: Scanner, type: TensorType) -> dict[str, int]:
    """The sizes that the cells give for certain. Reading the cells checks them afterwards."""
    sizes: dict[str, int] = {}
    if type.mapped or not scanner.accept(":"):
        return sizes
    if scanner.accept("{"):
        for _ in scanner.entries():
            for name, index in scan_addressed_cell(scanner)[0].items():
                if DIGITS.fullmatch(index):
                    sizes[name] = max(sizes.get(name, 0), int(index) + 1)
    elif scanner.sees("[") and type == type.by_name:  # without sizes, Vespa nests by name and not as written
        _measure_list(scanner, list(type.indexed), sizes)
    return sizes


def _measure_list(scanner: Scanner, names: list[str], sizes: dict[str, int]) -> None:
    scanner.expect("[")
    count, more = 0, not scanner.accept("]")
    while more:
        if len(names) > 1:
            _measure_list(scanner, names[1:], sizes)
        else:
            scan_number(scanner)
        count += 1
        more = scanner.continues("]")
    if count:
        sizes.setdefault(names[0], count)
