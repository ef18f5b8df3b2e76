"""Tracing: a fused function runs on stand-ins at every call that has no memo, so nothing goes stale.

That is cheap because steps are interned. Each operation is one look-up from its operands' steps to its
result's, so the same function arrives at the same definition on any sizes. Numbers and captured arrays
become operands of the call.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from xops._broadcast import sharing, steps
from xops._broadcast.captured import SMALL_BYTES, Captured
from xops._broadcast.refusals import MAKE_A_LOCAL, NotTraceable, unknown
from xops._broadcast.sharing import ARGUMENT
from xops._broadcast.stand_in import Traced, holds_stand_in, spellings, traced
from xops._broadcast.steps import Recorded, Step
from xops._cast.qarray import QArray
from xops._ir import dtypes, symbols
from xops._ir.conversions import convert
from xops._ir.functions import CLIP, POW
from xops._ir.graph import Node, Shape
from xops._ir.promotion import SIMPLE_EXPONENTS, Operand
from xops._ir.sizes import Free
from xops._runtime import blanks
from xops._runtime.adapters import LIBRARY_BY_TYPE, library_of
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import Definition, Results
from xops._runtime.dialects import NUMPY_RULES, Answer, Dialect, Scalar, Spelling, Weak, marked
from xops._runtime.dispatch import run
from xops._runtime.library import Library
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for, node_for, shape_of
from xops._runtime.typing import HasDType

MOST_OPERATIONS = 1000
_ORDINARY = 3  # a number that every dtype holds

# A spelling and a dialect, a step or None for each argument, and then any simple exponent.
ResultKey = tuple[Spelling, Dialect, *tuple[Any, ...]]

_steps: BoundedCache[tuple[object, ...], Step] = BoundedCache(16384)
_known = _steps.get
_numbers: BoundedCache[tuple[object, ...], Traced] = BoundedCache(4096)  # stand-ins that all traces share
_known_number = _numbers.get
current_trace: ContextVar[Trace | None] = ContextVar("xops.trace", default=None)
_enter, _leave = current_trace.set, current_trace.reset


class Trace:
    """One run of a fused function."""

    # Defaults, which spare a small call the time to set them.
    dialect: Dialect = NUMPY_RULES
    operations = 0
    read_sizes = False
    has_wrappers = False  # among its arguments
    searches = 0  # calls of `operand_with`, whose results depend on all the operands
    _own_dialect: Dialect | None = None
    trusted: tuple[int, ...] = ()  # by id
    captured: Captured | None = None  # those that were not copied
    refusal: Exception | None = None  # one that a library has swallowed
    # The dialect's, if gradients were being recorded when the call began.
    records_gradients: Callable[[], bool] = True.__bool__

    def __init__(self) -> None:
        self.operands: list[Any] = []

    def call(
        self, fn: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any], by_numpy: bool
    ) -> Any:
        """Run the fused function, whose arrays are stand-ins by now."""
        own = self.own_dialect
        if not by_numpy:
            self.dialect = own
        if own.records_gradients and own.records_gradients():
            self.records_gradients = own.records_gradients
        token = _enter(self)
        try:
            returned = fn(*args, **kwargs)
        except AttributeError as error:  # a `__getattr__` on the stand-ins would slow all their attributes
            if type(error.obj) is Traced and not isinstance(error, TypeError):
                raise unknown(f"the array attribute {error.name!r}", str(error.name)) from error
            raise
        except ValueError as error:  # NumPy's ``array[0] = stand_in`` hides the refusal behind this
            if type(error.__cause__) is TypeError and str(error.__cause__).startswith("broadcast: float()"):
                raise NotTraceable("assigning to an array that it captured or made", MAKE_A_LOCAL) from error
            raise
        finally:
            _leave(token)
        if self.refusal:
            raise self.refusal
        if self.captured and self.captured.has_changed():
            raise NotTraceable("changing a captured array after reading it", "change a copy of it instead")
        return returned

    def speaking(self, dialect: Dialect, function: Callable[..., Answer], *args: object) -> Answer:
        """``function(*args)`` in another dialect."""
        before, self.dialect = self.dialect, dialect
        try:
            return function(*args)
        finally:
            self.dialect = before

    @property
    def own_dialect(self) -> Dialect:
        """That of the first array among the arguments."""
        for first in () if self._own_dialect else self.operands:
            if library := LIBRARY_BY_TYPE.get(type(first)) or library_of(first):
                self._own_dialect = library.dialect(first)
                break
        return self._own_dialect or NUMPY_RULES

    def trust(self, *arrays: object) -> None:
        """Take `arrays`, which outlive the trace, to stay as they are."""
        self.trusted += tuple(map(id, arrays))

    # Operands.

    def argument(self, x: HasDType) -> Traced:
        """The stand-in for an array that stays as it is while the function runs."""
        slot = len(self.operands)
        try:
            shape = x.shape
        except RuntimeError:  # a nested tensor has none
            shape = (math.nan,)
        if type(x) is not np.ndarray and type(shape) is tuple and float in map(type, shape):
            with naming("broadcast"):  # a size is not known, and the library says why
                library_for(x).admit(x)
        self.operands.append(x)
        key = (slot, type(x), len(shape), x.dtype, getattr(x, "weak_type", False))
        step = _known(key) or _steps.put(key, _operand_step(slot, x, x))
        return traced(self, step, shape if type(x) is np.ndarray else _plain_shape(x), ARGUMENT)

    def shape_in(self, slot: int) -> Shape:
        return _plain_shape(self.operands[slot])

    def shown(self, shape: Shape) -> Shape:
        """The shape of a stand-in, for the function itself."""
        self.read_sizes = True
        return shape

    def concrete(self, slot: int) -> HasDType:
        """An operand whose values are needed now."""
        return self.operands[slot]

    def operand_with(self, size: int) -> tuple[Traced, int] | None:
        """The first array among the operands that has an axis of `size`, and that axis."""
        self.searches += 1
        for slot, x in enumerate(self.operands):
            if type(x) in LIBRARY_BY_TYPE:
                shape = self.shape_in(slot)
                for axis, own in enumerate(shape):
                    if symbols.surely(own == size):
                        key = ("sizes", slot, type(x), len(shape), x.dtype)
                        step = _known(key) or _steps.put(key, _operand_step(slot, x, x))
                        return traced(self, step, shape), axis
        return None

    def blank(self, shape: Shape) -> Traced | None:
        """The stand-in for a new operand of that shape. See `blanks`."""
        if (array := blanks.blank(tuple(map(int, shape)), self.operands[0])) is None:
            return None
        self.trust(array)
        return self.argument(array)

    def value_of(self, x: Any) -> Traced:
        """A stand-in itself, or a read-only one for an array or number, which joins the operands."""
        kind = type(x)
        if kind is Traced:
            if x._trace is not self and x._trace.dialect:  # the trace of a spoiled one raises here
                raise TypeError("broadcast: an array from another call of a fused function was kept and used")
            return x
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
            return self._other_value(x)
        self.operands.append(operand)
        known = _known_number(key)
        return (
            _numbers.put(key, traced(_NO_TRACE, _operand_step(slot, x, operand), ()))
            if known is None
            else known
        )

    def settled_argument(self, x: HasDType) -> Traced:
        """The stand-in for a captured array that no operation reads just yet."""
        (value,) = self._settled([self.value_of(x)])
        return traced(self, value._step, value._shape, ARGUMENT)

    def _other_value(self, x: Any) -> Traced:
        if library := LIBRARY_BY_TYPE.get(type(x)) or library_of(x):
            value = self.argument(x)
            if id(x) not in self.trusted:
                self._protect(library, x, value._nbytes)
            return value
        if symbols.is_symbol(x):
            self.operands.append(x)
            return traced(self, _operand_step(len(self.operands) - 1, x, x), ())  # it serves no other number
        if type(x) is HostData:
            return self.argument(x)
        if holds_stand_in(x):
            return spellings().stacked(x)
        if isinstance(x, list | tuple):
            with naming("broadcast"):
                return self.argument(HostData(x))
        if (number := self._number_of(x)) is not None:
            return self.value_of(number)
        if type(x) is QArray:
            raise NotTraceable("arithmetic on a QArray", 'write xops.cast(q, "float32") for its real values')
        if not isinstance(x, np.generic):
            raise getattr(x, "refusal", None) or NotTraceable(
                f"an operand of type {type(x).__name__}", "give an array or a number"
            )
        # A NumPy scalar travels as a Python number, but keeps its dtype.
        return self._changed(_as_scalar, self.value_of(x.item()), dtypes.resolve(x.dtype))

    def _protect(self, library: Library, x: HasDType, nbytes: int) -> None:
        """Keep the values of the captured array `x`, which is the last operand. See `captured`."""
        if symbols.surely(nbytes <= SMALL_BYTES) and library.copies_at_once(x):
            self.operands[-1] = library.copy(x)
        else:
            self.captured = self.captured or Captured()
            self.captured.add(library, x, nbytes, len(self.operands) - 1)

    def _number_of(self, x: object) -> float | None:
        """`x` as a Python number if it acts as one, adapting to the dtypes of arrays; else None."""
        if isinstance(x, np.generic):
            return None if self.dialect.types_numpy_scalars else x.item()
        x = symbols.pinned(x) if symbols.is_symbol(x) else x.pinned() if type(x) is Free else x
        return next((kind(x) for kind in (bool, int, float) if isinstance(x, kind)), None)

    def _numbers_among(self, args: Sequence[Any], steps: Sequence[Step | None]) -> list[float | None]:
        """`_number_of` each. Any number will do for a symbol, unless an integer dtype might not hold it."""
        narrow = [x.dtype for x in steps if x and x.dtype.is_integer and x.dtype is not dtypes.int64]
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
        values = [None if x is None and function is CLIP else self.value_of(x) for x in args]
        key: ResultKey = (spelling, self.dialect, *[None if x is None else x._step for x in values])
        if function is POW and (exponent := self._number_of(args[1])) in SIMPLE_EXPONENTS:
            key += (exponent,)
        return self.result(key, args, tuple([x._shape for x in values if x is not None]))

    def result(self, key: ResultKey, args: Sequence[object], shapes: tuple[Shape, ...]) -> Traced:
        """The stand-in for `key`: a spelling and a dialect, then the steps of the `args`."""
        step = _known(key) or _steps.put(key, self._new_result(key, args, shapes))
        shape = shapes[0]
        for other in shapes:
            if other and other is not shape and (len(other) > len(shape) or other != shape[-len(other) :]):
                shape = step.shapes(shapes)[0] if shape or step.is_first_operand else other
        x = traced(self, step, shape)
        self.operations += 1
        if self.captured or self.operations > MOST_OPERATIONS or not self.records_gradients():
            (x,) = self._settled([x])
        if not step.is_first_operand or type(args[0]) is not Traced:
            return x
        if key[0].form == "in place":
            sharing.write(args[0], x)
        return args[0]

    def _new_result(self, key: ResultKey, args: Sequence[object], shapes: tuple[Shape, ...]) -> Step:
        spelling, dialect, *rest = key
        given, is_first_operand = rest[: len(args)], False
        numbers = self._numbers_among(args, given)
        if spelling.function is POW:
            numbers[1] = self._number_of(args[1])

        def build(*nodes: Node | None) -> Node:
            nonlocal is_first_operand
            operands = [Operand(x, number) if x else None for x, number in zip(nodes, numbers)]
            with naming("broadcast"):
                result, is_first_operand = dialect.result(spelling, operands)
            return result

        step = steps.step_of(build, given, shapes)
        step.is_first_operand, step.operation = is_first_operand, (spelling, dialect, *map(bool, given))
        return step

    def record(self, definition: Definition, operands: Sequence[object]) -> Any:
        """Any graph definition, as `run` would compute it."""
        key: tuple[Any, ...] = (definition, self.dialect)
        shapes: tuple[Shape, ...] = ()
        for operand in operands:
            if operand is None:
                key += (None,)
            else:
                value = self.value_of(operand)
                key += (value._step,)
                shapes += (value._shape,)
        step = _known(key)
        if step is None:
            step = _steps.put(key, steps.step_of(functools.partial(_defined, *key[:2]), key[2:], shapes))
            step.operation = (*key[:2], *map(bool, key[2:]))
        found = step.shapes(shapes)
        self.operations += 1
        if step.parts:
            return tuple(self._settled([traced(self, *pair) for pair in zip(step.parts, found)]))
        x = traced(self, step, found[0])
        if self.captured or self.operations > MOST_OPERATIONS or not self.records_gradients():
            (x,) = self._settled([x])
        return x

    def converted(self, x: object, dtype: object, copy: bool) -> Traced:
        """`astype`."""
        target = self.dialect.canonical(dtypes.resolve(dtype, "astype: dtype"))
        if not copy and type(x) is Traced and x._step.dtype is target and x._step.kind is not Weak:
            return x
        self.operations += 1
        return self._settled([self._changed(_as_dtype, self.value_of(x), self.dialect, target)])[0]

    def as_kind(self, x: Traced, kind: type[Node]) -> Traced:
        """The new stand-in `x`, as a plain array, a `Scalar` or a `Weak` one."""
        if x._step.kind is not kind:
            x._step = self._changed(marked, x, kind)._step
        return x

    def moved(self, x: object, definition: Definition, *others: object) -> Traced:
        """The elements of `x` in other places, where `definition` puts them."""
        result = self.record(definition, (x, *others))
        return self.as_kind(result, Weak if type(x) is Traced and x._step.kind is Weak else Node)

    def _changed(self, change: Callable[..., Node], x: Traced, *options: object) -> Traced:
        """For ``change(node, *options)``, which keeps the shape."""
        key = (change, x._step, *options)
        if (step := _known(key)) is None:
            step = _steps.put(key, steps.step_of(lambda node: change(node, *options), [x._step], (x._shape,)))
        return traced(self, step, x._shape)

    def _settled(self, values: Sequence[Traced]) -> Sequence[Traced]:
        """The `values` that an operation gave, once it has passed the checks that most calls do not need."""
        if self.operations > MOST_OPERATIONS:
            raise ValueError(
                f"broadcast: fn has more than {MOST_OPERATIONS} operations; fuse smaller parts of it"
            )
        if not self.records_gradients() and any(getattr(x, "requires_grad", False) for x in self.operands):
            raise NotTraceable("switching gradients off", "call the fused function under no_grad instead")
        if self.captured and self.captured.must_be_read_now(sum([x._nbytes for x in values]), self.operands):
            return [traced(self, x._step, x._shape) for x in map(self.argument, self.computed(values))]
        return values

    def computed(self, values: Sequence[Traced]) -> Sequence[HasDType]:
        return run(Recorded((tuple([x._step for x in values]), self.read_sizes)), self.operands)


_NO_TRACE = Trace()


def _plain_shape(x: HasDType) -> Shape:
    shape = x.shape if type(x) in LIBRARY_BY_TYPE else shape_of(x)
    return tuple(shape) if not shape or type(shape[0]) is int else tuple(map(symbols.plain, shape))


def _defined(definition: Definition, dialect: Dialect, *nodes: Node | None) -> Results:
    with naming(definition.name):
        found = definition.define(*nodes)
    return dialect.held(found) if isinstance(found, Node) else tuple(map(dialect.held, found))


def _as_dtype(x: Node, dialect: Dialect, dtype: dtypes.DType) -> Node:
    with naming("astype"):
        return marked(dialect.converted(x, dtype), Scalar if type(x) is Scalar else Node)


def _as_scalar(x: Node, dtype: dtypes.DType) -> Node:
    return marked(convert(x, dtype), Scalar)


def _operand_step(slot: int, x: object, operand: Any) -> Step:
    """For `x`, which the call gets as `operand`."""
    spellings()  # the first stand-in is made after this
    with naming("broadcast"):
        library = library_of(operand)
        node = node_for(slot, library.admit(operand) if library else operand)
    assert node is not None
    if type(x) is int and type(operand) is int and x != operand:
        return steps.operand(slot, node, lambda x: convert(x, dtypes.uint64, overflow="wrap"))
    own = Weak if getattr(x, "weak_type", False) else Node
    return steps.operand(slot, node, lambda x: own(x.op, (), x.shape, x.dtype))
