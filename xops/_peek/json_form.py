"""Vespa's JSON forms: `cells`, `values` and `blocks`, with or without their wrapper."""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xops._peek.contents import HEX, NUMBER, ContentError, Contents, ContentsBuilder, Numbers
from xops._peek.decoding import as_text
from xops._peek.tensor_type import TensorType, parse_type

_OP = "Tensor.from_json"
_WRAPPERS = ("cells", "values", "blocks")

Path = tuple[str | int, ...]
Json = str | float | Sequence["Json"] | Mapping[str, "Json"]  # what is written; what is read may be anything


def read_json(source: object, type_text: str | None) -> Contents:
    given = None if type_text is None else parse_type(type_text, _OP)
    type, document = _split_type(_load(source, given), given)
    return _Reader(type).read(document)


def write_json(contents: Contents) -> str:
    type = contents.type
    names = type.by_name.mapped
    blocks = [(labels, _spell_non_finite(cells)) for labels, cells in contents.blocks(type.by_name)]
    wrapper, key = ("blocks", "values") if type.indexed else ("cells", "value")
    body: Json
    if type.indexed and not names:
        wrapper, body = "values", blocks[0][1]
    elif len(names) == 1:
        body = {label: cells for (label,), cells in blocks}
    else:
        body = [{"address": dict(zip(names, labels)), key: cells} for labels, cells in blocks]
    return json.dumps({"type": str(type), wrapper: body})


def _spell_non_finite(cells: Numbers) -> Json:
    if isinstance(cells, list):
        return [_spell_non_finite(each) for each in cells]
    return cells if math.isfinite(cells) else str(cells)


def _load(source: object, given: TensorType | None) -> object:
    if isinstance(source, dict | list):
        return source
    if not isinstance(source, str | bytes | bytearray):
        raise TypeError(f"{_OP}: json must be text, bytes, a dict or a list, got {reprlib.repr(source)}")
    text = as_text(source, "json")
    if given is not None and given.indexed and HEX.fullmatch(text.strip()):
        return text.strip()  # what json.load gives for a bare hex string
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise ValueError(f"{_OP}: json nests far deeper than any tensor type allows") from None
    except ValueError as problem:
        raise ValueError(f"{_OP}: json is not valid: {problem}") from None


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"expected each key once in an object, found the duplicate {reprlib.repr(key)}")
    return result


def _split_type(document: Any, given: TensorType | None) -> tuple[TensorType, object]:
    """The type, and the document without its "type" key."""
    text = document.get("type") if isinstance(document, dict) else None
    # "type" can also be a label, but then its cells are not text that starts with "tensor".
    if not isinstance(text, str) or (given is not None and not text.lstrip().startswith("tensor")):
        if given is None:
            raise ValueError(f'{_OP}: expected a "type" string in json, or the type argument')
        return given, document
    declared = parse_type(text, _OP)
    if given is not None and given.by_name != declared.by_name:
        raise ValueError(f"{_OP}: at $['type']: expected {given}, the type argument, found {declared}")
    return given or declared, {key: value for key, value in document.items() if key != "type"}


def _error(path: Path, problem: object) -> ValueError:
    return ValueError(f"{_OP}: at ${''.join(f'[{reprlib.repr(step)}]' for step in path)}: {problem}")


def _expected(path: Path, description: str, found: object) -> ValueError:
    return _error(path, f"expected {description}, found {reprlib.repr(found)}")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ContentError as problem:
        raise _error(path, problem) from None


def _holds_entries(content: object) -> bool:
    """Whether this is a list of addressed objects, as opposed to a list of numbers."""
    return isinstance(content, list) and (not content or isinstance(content[0], dict))


def _label(label: object, path: Path) -> str:
    if isinstance(label, bool) or not isinstance(label, str | int):
        raise _expected(path, "a string or an integer", label)
    return str(label)


def _number(value: object, path: Path) -> float:
    if value is None:
        return math.nan
    if isinstance(value, str) and NUMBER.fullmatch(value.strip()):
        return float(value.strip())
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _expected(path, "a number", value)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


class _Reader:
    def __init__(self, type: TensorType) -> None:
        self._type = type.by_name
        self._builder = ContentsBuilder(type, self._type)

    def read(self, document: Any) -> Contents:
        wrapper = self._wrapper(document)
        path: Path = () if wrapper is None else (wrapper,)
        content = document if wrapper is None else document[wrapper]
        mapped = len(self._type.mapped)
        if not mapped and (wrapper == "values" or (wrapper is None and not _holds_entries(content))):
            self._block((), content, path)
        elif wrapper == "values":
            raise _error(path, f'expected "cells" or "blocks", since {self._type} has a mapped dimension')
        elif isinstance(content, list):
            for position, entry in enumerate(content):
                self._entry(entry, (*path, position))
        elif isinstance(content, dict) and (mapped == 1 or (mapped and not content)):
            for label, cells in content.items():
                self._block((_label(label, path),), cells, (*path, label))
        else:
            labelled = "an object of labels or " if mapped == 1 else ""
            raise _expected(path, labelled + 'a list of objects with an "address"', content)
        with _blaming(path):
            return self._builder.finish()

    def _wrapper(self, document: object) -> str | None:
        """The key that holds the cells, if there is one. Vespa ignores the keys beside it."""
        if not isinstance(document, dict):
            return None
        keys = [key for key in _WRAPPERS if key in document]
        if len(self._type.mapped) == 1:
            keys = [key for key in keys if not self._could_be_block(document[key])]
        if len(keys) > 1:
            raise _expected((), 'only one of "cells", "values" and "blocks"', keys)
        return keys[0] if keys else None

    def _could_be_block(self, content: object) -> bool:
        """Tells a label that is called "cells" from the wrapper of that name."""
        if isinstance(content, list):
            return bool(self._type.indexed) and not _holds_entries(content)
        return not isinstance(content, dict)

    def _entry(self, entry: object, path: Path) -> None:
        if not isinstance(entry, dict) or "address" not in entry or ("value" in entry) == ("values" in entry):
            raise _expected(path, 'an object with "address" and either "value" or "values"', entry)
        where = (*path, "address")
        if not isinstance(entry["address"], dict):
            raise _expected(where, "an object of labels", entry["address"])
        address = {name: _label(label, (*where, name)) for name, label in entry["address"].items()}
        with _blaming(path):
            if "value" in entry:
                self._builder.add_cell(address, _number(entry["value"], (*path, "value")))
            else:
                self._block(self._builder.labels_of(address), entry["values"], (*path, "values"))

    def _block(self, labels: tuple[str, ...], content: object, path: Path) -> None:
        shape = self._type.block_shape
        with _blaming(path):
            if isinstance(content, list):
                nested = len(shape) > 1 and content and isinstance(content[0], list)
                cells = self._list(content, shape if nested else (self._type.block_cells,), path)
            elif not shape:
                cells = [_number(content, path)]
            elif isinstance(content, str):
                cells = self._builder.cells_from_hex(content)
            else:
                raise _expected(path, "a list of numbers or a hex string", content)
            self._builder.add_block(labels, cells)

    def _list(self, content: object, shape: tuple[int, ...], path: Path) -> list[float]:
        if not isinstance(content, list):
            raise _expected(path, f"a list of {shape[0]}", content)
        if len(content) != shape[0]:
            raise _error(path, f"expected a list of {shape[0]}, found one of {len(content)}")
        if len(shape) == 1:
            return [x if type(x) is float else _number(x, (*path, at)) for at, x in enumerate(content)]
        return [cell for at, row in enumerate(content) for cell in self._list(row, shape[1:], (*path, at))]
