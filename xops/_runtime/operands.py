"""What a call may receive as an operand, and how each becomes a node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from xops._ir import dtypes, graph, symbols
from xops._ir.graph import Node
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.library import Library
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import Native

NUMBER_DTYPES = {float: dtypes.float64, int: dtypes.int64, bool: dtypes.bool_}
INT64 = range(dtypes.int64.min, dtypes.int64.max + 1)


class HostData:
    """Numbers from Python, which may join the arrays of any library on any device."""

    def __init__(self, values: object) -> None:
        try:
            array = np.array(values)
            if array.dtype == object:
                array = np.array(symbols.pinned(values))
        except ValueError:
            raise ValueError(
                f"a list of indices or numbers has rows that differ in length: {_brief(values)}"
            ) from None
        if array.dtype.kind not in "biufcV":
            if all(isinstance(value, int) for value in array.flat):
                raise OverflowError(f"{_brief(values)} does not fit in 64 bits")
            raise TypeError(f"indices and other operands must be arrays or numbers, not {_brief(values)}")
        self.array = array if array.size or isinstance(values, np.ndarray) else array.astype(np.int64)
        self.array.flags.writeable = False
        self.shape, self.dtype = array.shape, self.array.dtype
        self._copies: dict[Hashable, Any] = {}

    def beside(self, library: Library[Native], like: Native) -> Native:
        """These numbers in the library and on the device of `like`."""
        if not library.is_concrete(like):
            return library.from_host(self.array, like)
        key = (library, library.device(like), library.stream(like))
        if key not in self._copies:
            self._copies[key] = library.from_host(self.array, like)
        return self._copies[key]

    def __reduce__(self) -> tuple[type[HostData], tuple[np.ndarray]]:
        return HostData, (self.array,)


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def is_plain(operand: object) -> bool:
    """Whether `operand` is None, a Python number that a kernel takes as it is, or a tracer's symbol."""
    kind = type(operand)
    return (
        operand is None
        or kind is float
        or kind is bool
        or (operand in INT64 if kind is int else kind in symbols.TYPES)
    )


def library_for(x: object, argument: str = "x") -> Library:
    """The library of an argument that has to be an array."""
    if isinstance(x, Symbolic):
        raise TypeError("this is not supported inside a fused function")
    library = library_of(np.asarray(x) if isinstance(x, np.generic) else x)
    if library is None:
        raise TypeError(f"{argument} must be an array, not {type(x).__name__} {_brief(x)}")
    return library


def shape_of(x: Any) -> tuple[int, ...]:
    """The shape that a plan would find, which a subclass of ndarray may misstate. () if `x` is no array."""
    try:
        return (
            x if type(x) in LIBRARY_BY_TYPE or not issubclass(type(x), np.ndarray) else np.asarray(x)
        ).shape
    except (AttributeError, RuntimeError):  # planning says what is wrong with it
        return ()


def unify(operands: Sequence[object], outs: Sequence[object]) -> tuple[Library, list[Any], list[Any]]:
    """The call's one library, and its operands and `outs` as plain arrays of it on one device."""
    if not operands:
        raise TypeError("at least one argument must be an array")
    if isinstance(operands[0], np.generic):
        operands = [np.asarray(operands[0]), *operands[1:]]
    libraries = [library_of(operand) for operand in operands]
    found = [(library, x) for library, x in zip(libraries, operands) if library is not None]
    if not found or isinstance(operands[0], list | tuple | str | None):
        raise TypeError(f"x must be an array, not {type(operands[0]).__name__} {_brief(operands[0])}")
    library, first = next((pair for pair in found if pair[0].takes_over_numpy), found[0])
    if not isinstance(first, np.ndarray):  # NumPy's arrays join it, as lists do
        found = [(library, first), *[pair for pair in found if not isinstance(pair[1], np.ndarray)]]
    for out in outs:
        if (owner := library_of(out)) is None:
            raise TypeError(f"out must be an array, not {type(out).__name__} {_brief(out)}")
        found.append((owner, out))
    for other, x in found[1:]:
        if other is not library:
            raise TypeError(f"got arrays of two libraries, {library.name} and {other.name}")
        devices = library.device(first), library.device(x)
        if devices[0] != devices[1] and None not in devices:
            raise TypeError(f"got arrays on two devices, {devices[0]} and {devices[1]}")
    unified = []
    for owner, operand in zip(libraries, operands):
        if owner is library:
            operand = library.readable(library.admit(operand))
        elif owner is not None:
            operand = library.from_host(_copied(owner.admit(operand)), first)
        elif not is_plain(operand):
            operand = (operand if isinstance(operand, HostData) else HostData(operand)).beside(library, first)
        unified.append(operand)
    return library, unified, [library.admit(out) for out in outs]


def _copied(x: np.ndarray) -> np.ndarray:
    """In a layout that any library takes. A lazy one reads it later, when `x` may have changed."""
    return x.astype(dtypes.resolve(x.dtype, "the array dtype").numpy)


def node_for(slot: int, operand: Any) -> Node | None:
    if operand is None:
        return None
    if (kind := symbols.TYPES.get(type(operand), type(operand))) in NUMBER_DTYPES:
        return Node(graph.Number(slot), (), (), NUMBER_DTYPES[kind])
    shape = tuple(map(symbols.plain, operand.shape))
    return Node(graph.Input(slot), (), shape, dtypes.resolve(operand.dtype, "the array dtype"))


def check_operands(nodes: Iterable[Node], given: Sequence[Node | None]) -> None:
    """Refuse operands that are not what a graph of `nodes` reads.

    A graph may be older than its operands, as in a backward pass. Every plan passes this check, and
    serves only operands of the same layout, so no kernel meets an array of another dtype or shape.
    """
    for node in nodes:
        if type(node.op) in (graph.Input, graph.Number):
            real = given[node.op.slot] if node.op.slot < len(given) else None
            if real is None or type(real.op) is not type(node.op) or real.dtype is not node.dtype:
                raise TypeError(_changed(node, real))
            if real.shape != node.shape:
                raise ValueError(_changed(node, real))


def _changed(expected: Node, real: Node | None) -> str:
    before, now = (
        x and f"{x.dtype} {f'of shape {x.shape}' if type(x.op) is graph.Input else 'number'}"
        for x in (expected, real)
    )
    return f"operand {expected.op.slot} was {before} when the call was recorded, but is now {now}"
