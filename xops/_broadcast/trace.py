"""Tracing: a fused function runs on stand-ins on every call, so nothing that it captured goes stale.

That is cheap because nodes are interned. Each operation is one look-up from its operands' nodes
to its result's, and the same function arrives at the same `steps` on any sizes, and so at the same
definition. Numbers and captured arrays become operands of the call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from xops._broadcast import steps
from xops._broadcast.captured import SMALL_BYTES, Captured
from xops._broadcast.definitions import GetItem, Key
from xops._broadcast.stand_in import ARGUMENT, NotTraceable, Traced, traced
from xops._broadcast.steps import Recorded, Step
from xops._ir import dtypes, symbols
from xops._ir.conversions import convert
from xops._ir.functions import CLIP, POW
from xops._ir.graph import Node
from xops._ir.promotion import SIMPLE_EXPONENTS, Operand
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import Definition, Results
from xops._runtime.dialects import NUMPY_RULES, Answer, Dialect, Scalar, Spelling, Weak, marked
from xops._runtime.dispatch import run
from xops._runtime.library import Library
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for, node_for
from xops._runtime.typing import HasDType

MOST_OPERATIONS = 1000
_ORDINARY = 3  # a number that every dtype holds

# A spelling and a dialect, a node or None for each argument, and then any simple exponent.
ResultKey = tuple[Spelling, Dialect, *tuple[Any, ...]]

# One cache for all kinds of key, with a look-up for each kind of value.
_interned: BoundedCache[tuple[object, ...], Any] = BoundedCache(16384)
_known: Callable[[tuple[object, ...]], Node | None] = _interned.get
_known_result: Callable[[ResultKey], tuple[Node, bool] | None] = _interned.get
_known_nodes = _interned.get  # a node or a tuple of them
current_trace: ContextVar[Trace | None] = ContextVar("xops.trace", default=None)


class Trace:
    """One run of a fused function."""

    # Defaults, which spare a small call the time to set them.
    dialect: Dialect = NUMPY_RULES
    operations = 0
    read_sizes = False
    trusted: tuple[int, ...] = ()  # by id
    captured: Captured | None = None  # those that were not copied
    refusal: Exception | None = None  # one that a library has swallowed
    # The dialect's, if gradients were being recorded when the call began.
    records_gradients: Callable[[], bool] = True.__bool__

    def __init__(self) -> None:
        self.operands: list[Any] = []

    def speaking(self, dialect: Dialect, function: Callable[..., Answer], *args: object) -> Answer:
        """``function(*args)`` in another dialect."""
        before, self.dialect = self.dialect, dialect
        try:
            return function(*args)
        finally:
            self.dialect = before

    def trust(self, *arrays: object) -> None:
        """Take `arrays`, which outlive the trace, to stay as they are."""
        self.trusted += tuple(map(id, arrays))

    # Operands.

    def argument(self, x: HasDType) -> Traced:
        """The stand-in for an array that stays as it is while the function runs."""
        return traced(self, self._array_node(x), ARGUMENT)

    def node_of(self, x: Any) -> Node:
        """The node of a stand-in, or of an array or number, which joins the operands."""
        kind = type(x)
        if kind is Traced:
            if x._trace is not self:
                raise TypeError("broadcast: an array from another call of a fused function was kept and used")
            return x._node
        slot, operand = len(self.operands), x
        key: tuple[int, type] | tuple[int, bool, int]
        if kind is float or kind is bool:
            key = (slot, kind)
        elif kind is int:
            # Which dtypes hold an int depends only on its sign and length, so those are in the key.
            key = (slot, x < 0, (~x if x < 0 else x).bit_length())
            if key[2] > 63:
                if abs(x) > dtypes.float64.max:
                    raise OverflowError(f"broadcast: an integer of {key[2]} bits fits no dtype")
                operand = x - (1 << 64) if 0 < x <= dtypes.uint64.max else float(x)
        else:
            return self._other_node(x)
        self.operands.append(operand)
        return _known(key) or _interned.put(key, _operand_node(slot, key, x, operand))

    def settled_node_of(self, x: HasDType) -> Node:
        """The node of a captured array that no operation reads just yet."""
        return self._settled([self.node_of(x)])[0]

    def _other_node(self, x: Any) -> Node:
        if library := LIBRARY_BY_TYPE.get(type(x)) or library_of(x):
            node = self._array_node(x)
            if id(x) not in self.trusted:
                self._protect(library, x, node.nbytes)
            return node
        if symbols.is_symbol(x):
            self.operands.append(x)
            return _operand_node(len(self.operands) - 1, object(), x, x)  # its steps serve no other number
        if type(x) is HostData:
            return self._array_node(x)
        if isinstance(x, list | tuple):
            with naming("broadcast"):
                return self._array_node(HostData(x))
        if (number := self._number_of(x)) is not None:
            return self.node_of(number)
        if not isinstance(x, np.generic):
            raise NotTraceable(f"an operand of type {type(x).__name__}")
        value = self.node_of(x.item())  # a NumPy scalar travels as a Python number, but keeps its dtype
        key = (value, type(x))
        return _known(key) or _interned.put(key, _changed(_as_scalar, value, dtypes.resolve(x.dtype)))

    def _protect(self, library: Library, x: HasDType, nbytes: int) -> None:
        """Keep the values of the captured array `x`, which is the last operand. See `captured`."""
        if symbols.surely(nbytes <= SMALL_BYTES) and library.copies_at_once(x):
            self.operands[-1] = library.copy(x)
        else:
            self.captured = self.captured or Captured()
            self.captured.add(library, x, nbytes, len(self.operands) - 1)

    def _array_node(self, x: HasDType) -> Node:
        slot = len(self.operands)
        try:
            key = (slot, type(x), x.shape, x.dtype, getattr(x, "weak_type", False))
        except RuntimeError:  # a nested tensor has no shape, which its library says more clearly
            with naming("broadcast"):
                library_for(x).admit(x)
            raise
        self.operands.append(x)
        try:
            known = _known(key)
        except TypeError:  # a tracer's symbols have no hash
            return _operand_node(slot, type(x), x, x)
        return known or _interned.put(key, _operand_node(slot, type(x), x, x))

    def _number_of(self, x: object) -> float | None:
        """`x` as a Python number if it acts as one, adapting to the dtypes of arrays; else None."""
        if isinstance(x, np.generic):
            return None if self.dialect.types_numpy_scalars else x.item()
        x = symbols.pinned(x) if symbols.is_symbol(x) else x
        return next((kind(x) for kind in (bool, int, float) if isinstance(x, kind)), None)

    def _numbers_among(self, args: Sequence[Any], nodes: Sequence[Node | None]) -> list[float | None]:
        """`_number_of` each. Any number will do for a symbol, unless an integer dtype might not hold it."""
        narrow = [x.dtype for x in nodes if x and x.dtype.is_integer and x.dtype is not dtypes.int64]
        return [
            symbols.TYPES[type(x)](_ORDINARY)
            if symbols.is_symbol(x) and all(dtype.min <= x <= dtype.max for dtype in narrow)
            else self._number_of(x)
            for x in args
        ]

    # Operations.

    def apply(self, spelling: Spelling, *args: object) -> Traced:
        """An elementwise function. Only the bounds of `clip` may be None."""
        function = spelling.function
        nodes = [None if x is None and function is CLIP else self.node_of(x) for x in args]
        key: ResultKey = (spelling, self.dialect, *nodes)
        if function is POW and (exponent := self._number_of(args[1])) in SIMPLE_EXPONENTS:
            key += (exponent,)
        return self.result(key, args)

    def result(self, key: ResultKey, args: Sequence[object]) -> Traced:
        """The stand-in for `key`: a spelling and a dialect, then the nodes of the `args`."""
        known = _known_result(key)
        if known is None:
            known = _interned.put(key, self._new_result(key, args))
        node, is_first_operand = known
        self.operations += 1
        if self.captured or self.operations > MOST_OPERATIONS or not self.records_gradients():
            (node,) = self._settled([node])
        if not is_first_operand or type(args[0]) is not Traced:
            return traced(self, node)
        if key[0].form == "in place":
            args[0].update(node)
        return args[0]

    def _new_result(self, key: ResultKey, args: Sequence[object]) -> tuple[Node, bool]:
        spelling, dialect, *rest = key
        nodes, exponent = rest[: len(args)], tuple(rest[len(args) :])

        def make(step: Step) -> Callable[..., Node]:
            numbers = self._numbers_among(args, nodes)
            if spelling.function is POW:
                numbers[1] = self._number_of(args[1])

            def build(*given: Node | None) -> Node:
                operands = [Operand(x, number) if x else None for x, number in zip(given, numbers)]
                result, step.is_first_operand = dialect.result(spelling, operands)
                return result

            return build

        step = steps.step_for((spelling, dialect, exponent), nodes, make)
        with naming("broadcast"):
            node = step.on_broadcast(list(filter(None, nodes)), spelling.form == "in place")
        return node, step.is_first_operand

    def _new_results(self, definition: Definition, nodes: Sequence[Node | None]) -> Results:
        held = self.dialect.held

        def build(*given: Node | None) -> Results:
            found = definition.define(*given)
            return held(found) if isinstance(found, Node) else tuple(map(held, found))

        step = steps.step_for((definition, self.dialect), nodes, lambda _: build)
        with naming(definition.name):
            return step.on(list(filter(None, nodes)))

    def record(self, definition: Definition, operands: Sequence[object]) -> Any:
        """Any graph definition, as `run` would compute it."""
        nodes = []
        for operand in operands:
            nodes.append(None if operand is None else self.node_of(operand))
        key = (definition, self.dialect, *nodes)
        results = _known_nodes(key)
        if results is None:
            results = _interned.put(key, self._new_results(definition, nodes))
        self.operations += 1
        if type(results) is tuple:
            return tuple([traced(self, node) for node in self._settled(results)])
        if self.captured or self.operations > MOST_OPERATIONS or not self.records_gradients():
            (results,) = self._settled([results])
        return traced(self, results)

    def converted(self, x: object, dtype: object, copy: bool) -> Traced:
        """`astype`."""
        target = self.dialect.canonical(dtypes.resolve(dtype, "astype: dtype"))
        if not copy and type(x) is Traced and x._node.dtype is target and type(x._node) is not Weak:
            return x
        node = self.node_of(x)
        key = (target, self.dialect, node)
        if (known := _known(key)) is None:
            with naming("astype"):
                known = _interned.put(key, _changed(_as_dtype, node, self.dialect, target))
        self.operations += 1
        return traced(self, self._settled([known])[0])

    def as_kind(self, x: Traced, kind: type[Node]) -> Traced:
        """The new stand-in `x`, as a plain array, a `Scalar` or a `Weak` one."""
        if type(x._node) is not kind:
            key = (kind, x._node)
            x._node = _known(key) or _interned.put(key, _changed(marked, x._node, kind))
        return x

    def moved(self, x: object, definition: Definition) -> Traced:
        """The elements of `x` in other places, where `definition` puts them."""
        result = self.record(definition, (x,))
        return self.as_kind(result, Weak if type(x) is Traced and type(x._node) is Weak else Node)

    def indexed(self, x: Traced, key: Key) -> Traced:
        picks_element = len(key) == x.ndim and all(isinstance(item, int | np.integer) for item in key)
        if picks_element and not self.dialect.views_elements:
            element = self.moved(x, GetItem.of(key))
            return self.as_kind(element, Scalar) if self.dialect.xp is np else element
        return x.viewed(lambda x: x._trace.moved(x, GetItem.of(key)))

    def _settled(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """The `nodes` that an operation gave, once it has passed the checks that most calls do not need."""
        if self.operations > MOST_OPERATIONS:
            raise ValueError(
                f"broadcast: fn has more than {MOST_OPERATIONS} operations; fuse smaller parts of it"
            )
        if not self.records_gradients() and any(getattr(x, "requires_grad", False) for x in self.operands):
            raise NotTraceable("switching gradients off", "call the fused function under no_grad instead")
        if self.captured and self.captured.must_be_read_now(nodes, self.operands):
            return [self._array_node(x) for x in self.computed(nodes)]
        return nodes

    def computed(self, nodes: Sequence[Node], outs: tuple[object, ...] | None = None) -> Sequence[HasDType]:
        return run(Recorded((tuple([node.op for node in nodes]), self.read_sizes)), self.operands, outs)

    def check(self) -> None:
        """Raise if the function, which has returned, did something that could not be refused at once."""
        if self.refusal:
            raise self.refusal
        if self.captured and self.captured.has_changed():
            raise NotTraceable("changing a captured array after reading it", "change a copy of it instead")


def _changed(change: Callable[..., Node], node: Node, *options: object) -> Node:
    """For ``change(node, *options)``, which keeps the shape."""
    step = steps.step_for((change, *options), [node], lambda _: lambda x: change(x, *options))
    return step.on_broadcast([node])


def _as_dtype(x: Node, dialect: Dialect, dtype: dtypes.DType) -> Node:
    return marked(dialect.converted(x, dtype), Scalar if type(x) is Scalar else Node)


def _as_scalar(x: Node, dtype: dtypes.DType) -> Node:
    return marked(convert(x, dtype), Scalar)


def _operand_node(slot: int, kind: object, x: object, operand: Any) -> Node:
    """`kind` is all that the dtypes of results may depend on, besides the operand's own dtype and rank."""
    with naming("broadcast"):
        library = library_of(operand)
        node = node_for(slot, library.admit(operand) if library else operand)
    assert node is not None
    if type(x) is int and type(operand) is int and x != operand:
        return steps.operand(slot, kind, node, lambda x: convert(x, dtypes.uint64, overflow="wrap"))
    own = Weak if getattr(x, "weak_type", False) else Node
    return steps.operand(slot, (kind, own), node, lambda x: own(x.op, (), x.shape, x.dtype))
