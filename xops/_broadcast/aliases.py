"""Refuses a function that might change its own argument by another name, which no stand-in would see.

Arguments are read after the function has returned. Copying each to be safe would cost more than fusing
gains, so this looks at the function instead: whether it writes to anything, and what it captures.
"""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from xops._broadcast.refusals import NotTraceable
from xops._runtime import overlap
from xops._runtime.adapters import LIBRARY_BY_TYPE
from xops._runtime.cache import BoundedCache
from xops._runtime.typing import HasDType

_WRITING_NAMES = frozenset(["fill", "copyto", "put", "putmask", "place", "sort", "shuffle", "out"])

# By the id of a code object, which is kept so that the id stays its own: the names in it, if it may write.
_names: BoundedCache[int, tuple[CodeType, tuple[str, ...] | None]] = BoundedCache(1024)


def check(fn: Any, arguments: Sequence[HasDType]) -> None:
    code = getattr(fn, "__code__", None)
    if code is None:
        return
    _, names = _names.get(id(code)) or _names.put(
        id(code), (code, code.co_names if _may_write(code) else None)
    )
    if names is not None and any(_overlap(x, y) for x in _captured(fn, names) for y in arguments):
        raise NotTraceable(
            "changing arrays in place while capturing one that is also an argument", "pass a copy of it"
        )


def _may_write(code: CodeType) -> bool:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            return True
        if instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("="):
            return True
    keywords = [
        name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str
    ]
    return any(name in _WRITING_NAMES or name.endswith("_") for name in (*code.co_names, *keywords))


def _captured(fn: FunctionType, names: Sequence[str]) -> Iterator[HasDType]:
    """The arrays that `fn` reaches by a name, or as an attribute of something that it does."""
    found: list[Any] = [fn.__globals__.get(name) for name in names] + [getattr(fn, "__self__", None)]
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not yet assigned
            found.append(cell.cell_contents)
    for value in found:
        if type(value) in LIBRARY_BY_TYPE:
            yield value
        elif attributes := getattr(value, "__dict__", None):
            yield from (x for x in map(attributes.get, names) if type(x) in LIBRARY_BY_TYPE)


def _overlap(x: HasDType, y: HasDType) -> bool:
    library = LIBRARY_BY_TYPE[type(x)]
    if LIBRARY_BY_TYPE.get(type(y)) is not library:
        return False
    addresses = library.inspect(x)[2], library.inspect(y)[2]
    if not all(addresses):
        return False
    least, most = overlap.distances(
        *((tuple(z.shape), library.strides(z)[0], z.dtype.itemsize) for z in (x, y))
    )
    return least < addresses[0] - addresses[1] < most
