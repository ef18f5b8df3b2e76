"""What `run` computes: a function from the nodes of a call's operands to those of its results."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, dataclass_transform, runtime_checkable

from xops._ir import graph, sizes, symbols
from xops._ir.graph import Node
from xops._runtime.cache import BoundedCache
from xops._runtime.options import equality_suffices, holds_symbol, is_immutable, key_of, key_of_all, snapshot

Results = Node | tuple[Node, ...]
Record = TypeVar("Record", bound="Op")


class Definition(Protocol):
    """Equal definitions share their plans."""

    @property
    def name(self) -> str:
        """That of the public function, for messages."""

    @property
    def define(self) -> Callable[..., Results]:
        """It takes a node for each operand, or None where the operand is None."""

    def __hash__(self) -> int: ...


@runtime_checkable
class Linear(Protocol):
    """A definition whose one result is linear in its first operand, and smooth in no other."""

    @property
    def transposed(self) -> Callable[..., Node | None]:
        """That operand's gradient, from the result's and the operands. None leaves it to the graph."""


@dataclass_transform(eq_default=False)
class Op:
    """A definition with options. A subclass lists them as fields, and checks them in `define`.

    Make one with `of`, which gives the same record for the same options. So a plan's key holds the
    record itself, and a warm call neither checks nor compares options again.
    """

    __match_args__: ClassVar[tuple[str, ...]]  # the fields
    name: ClassVar[str]
    sizes: ClassVar[tuple[str, ...]] = ()  # the fields in which a tracer's symbols stay symbols
    define: Callable[..., Results]

    def __init_subclass__(cls) -> None:
        # Making up a docstring and a `repr` for each would slow ``import xops``.
        cls.__doc__ = cls.__doc__ or "An op."
        dataclasses.dataclass(eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}{tuple(self.options)}"

    @classmethod
    def of(cls, *options: object) -> Self:
        try:
            record, doubtful = _by_equality(cls, *options)  # type: ignore[arg-type]
        except (TypeError, ValueError):  # a list, an array or something else that may change
            return _by_value(cls, options)
        if doubtful:  # quicker than an empty loop
            for place, first, key in doubtful:
                if options[place] is not first and key_of(options[place]) != key:
                    return _by_value(cls, options)
        return record

    @property
    def options(self) -> list[object]:
        return [getattr(self, field) for field in self.__match_args__]

    def __reduce__(self) -> tuple[object, ...]:
        return self.of, tuple(self.options)


def _unshared(kind: type[Op], *options: object) -> Op:
    return kind(*options)


# torch.compile cannot trace the look-up. The node of its graph that runs the record makes it.
vars(Op)["of"].__func__._torchdynamo_inline = _unshared

_records: BoundedCache[object, Op] = BoundedCache(2048)


def _by_value(kind: type[Record], options: Sequence[object]) -> Record:
    if sizes.is_recording.get():  # a record outlives the tape
        options = sizes.plain(tuple(options))
    key = key_of_all(kind, options)
    if (record := _records.get(key)) is None and symbols.TYPES and any(map(holds_symbol, options)):
        fields = zip(kind.__match_args__, options)
        options = [x if field in kind.sizes else symbols.pinned(x) for field, x in fields]
        if any(map(holds_symbol, options)):  # they belong to one trace
            return kind(*map(snapshot, options))
        key = key_of_all(kind, options)
    record = record or _records.get(key) or _records.put(key, kind(*map(snapshot, options)))
    assert isinstance(record, kind)
    return record


@functools.lru_cache(2048, typed=True)  # which compares in C, in a fifth of the time that `key_of` takes
def _by_equality(kind: type[Op], *options: object) -> tuple[Any, list[tuple[int, object, object]]]:
    """The record, and the place, value and key of each option whose equal may differ: (2, 2) == (2.0, 2)."""
    if not all(map(is_immutable, options)):
        raise TypeError("only options that cannot change may be kept")
    doubtful = [(place, x, key_of(x)) for place, x in enumerate(options) if not equality_suffices(x)]
    return _by_value(kind, options), doubtful


class WithSizes(NamedTuple):
    """A definition that has a tracer's symbols among its options, with `values` for them."""

    definition: Definition
    symbols: tuple[int, ...]  # by id
    values: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.definition.name

    def define(self, *operands: Node | None) -> Results:
        with symbols.read_by(lambda symbol: self.values[self.symbols.index(id(symbol))]):
            return self.definition.define(*operands)


class FinishedGraph:
    """A definition whose `results` are already made."""

    def __init__(self, name: str, results: Sequence[Node]) -> None:
        self.name = name
        self.results = tuple(results)

    def define(self, *operands: Node | None) -> tuple[Node, ...]:
        return self.results

    def __reduce__(self) -> tuple[object, ...]:
        # Args before their users, or pickle would recurse once for each step of a long chain.
        return _unpickled, (graph.in_order(self.results), self.name, self.results)


def _unpickled(nodes: list[Node], name: str, results: Sequence[Node]) -> FinishedGraph:
    return FinishedGraph(name, results)
