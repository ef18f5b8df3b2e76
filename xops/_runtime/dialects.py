"""A dialect is how one array library computes, so that a fused function gives what it would unfused.

Libraries differ in how they promote dtypes and treat Python numbers, and so do their versions. So
xops keeps no table of that. It asks: each new operation is tried once on empty arrays of the library.
Where the library refuses it, NumPy's rules apply.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from xops import _forks
from xops._ir import dtypes, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float16, float32
from xops._ir.functions import BY_ANY_NAME, MAXIMUM, MINIMUM, Family, where
from xops._ir.graph import Node, Shape
from xops._ir.promotion import NUMPY_EXPONENTS, Operand, by_numpy, check_real, computed
from xops._runtime.typing import HasDType

Answer = TypeVar("Answer")
Form = Literal["operator", "in place", "function", "own", "method"]  # "own": torch.add, where xp.add differs


class Spelling:
    """An elementwise function and how it was written. In torch, ``a + b`` and ``xp.add(a, b)`` differ."""

    def __init__(self, name: str, form: Form) -> None:
        """`name` is any that the function has."""
        self.name = name
        self.form = form
        self.function = BY_ANY_NAME[name]

    def __call__(self, xp: ModuleType, *args: object) -> HasDType:
        if self.form in ("function", "own"):
            return getattr(xp, self.name)(*args)
        if self.form == "method":
            return getattr(args[0], self.name)(*args[1:])
        prefix = "i" if self.form == "in place" else ""
        return getattr(operator, f"__{prefix}{self.function.spellings.operator}__")(*args)


spelled = functools.cache(Spelling)  # one of each, so that they hash by identity


class Scalar(Node):
    """A NumPy scalar. Unlike a 0-d array, it cannot be changed in place."""

    __slots__ = ()


class Weak(Node):
    """A JAX array whose dtype adapts to that of other arrays, as a Python number's does."""

    __slots__ = ()


def marked(node: Node, kind: type[Node]) -> Node:
    """The value of `node`, as a plain `Node`, a `Scalar` or a `Weak`."""
    if type(node) is kind and type(node.op) is not graph.Number:
        return node
    return kind(graph.View(tuple(map(graph.Along, range(node.ndim)))), (node,), node.shape, node.dtype)


class Outcome(NamedTuple):
    """What the library gave."""

    dtype: DType
    kind: type[Node]
    is_first_operand: bool  # the very same array, as after ``a += b``


class Dialect:
    """NumPy's way of computing, with the dtypes of the namespace `xp`."""

    # Whose methods its arrays have, in the table of spellings.
    methods = "ndarray"
    # Whether ``x[0]`` of a 1-D array follows later changes of `x`.
    views_elements = False
    # Whether a NumPy scalar keeps its dtype, rather than adapting as a Python number does.
    types_numpy_scalars = True
    # Whether int64 compares exactly with uint64, and int8 with 300. If not, both sides are promoted first.
    compares_exactly = True
    # A function that says whether gradients are being recorded, if a fused function can switch that off.
    records_gradients: Callable[[], bool] | None = None

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp

    def function(self, name: str) -> Callable[..., HasDType]:
        """The library's own function for a name of the array API."""
        return getattr(self.xp, name)

    @_forks.cached_property
    def has_views(self) -> bool:
        """Whether a slice sees later changes of its array. It does where ``+=`` works in place."""
        sample = Operand(graph.ramp((1,), (0,), float32))
        outcome = self.outcome(spelled("add", "in place"), [sample, sample])
        return outcome is not None and outcome.is_first_operand

    @_forks.cached_property
    def indexes_integers_first(self) -> bool:
        """Whether ``x[0, :, [1, 2]]`` is ``x[0][:, [1, 2]]``. In NumPy it is the transpose of that."""
        try:
            return self.ask(lambda: self.xp.ones((1, 3, 1))[0, :, [0, 0]].shape == (3, 2), [])
        except Exception:  # each library has errors of its own
            return False

    def native(self, dtype: DType) -> object:
        """What ``x.dtype`` is."""
        found = getattr(self.xp, dtype.name, None)
        return dtype.numpy if found is None or isinstance(found, type) else found

    def size(self, shape: Shape) -> int | Callable[..., object]:
        """What ``x.size`` is."""
        return math.prod(shape)

    def held(self, result: Node) -> Node:
        """The `result` of one of xops' own ops, as an array of the library would hold it."""
        return result

    def canonical(self, dtype: DType) -> DType:
        """The dtype that an array gets where `dtype` is asked for."""
        return dtype

    def converted(self, x: Node, dtype: DType, overflow: str | None = None) -> Node:
        """`x` as `dtype`, as `cast` gives it except that integers wrap."""
        if "c" in (x.dtype.kind, dtype.kind):
            raise TypeError(f"complex values cannot be cast: x is {x.dtype} and dtype is {dtype}")
        if x.dtype is not dtype and dtype.is_small_float and self._narrows_through_float32(dtype):
            x = convert(x, float32)
        return convert(x, dtype, overflow="wrap" if x.dtype.is_integer and dtype.is_integer else overflow)

    def ask(self, question: Callable[..., Answer], operands: Sequence[Operand | None]) -> Answer:
        """``question(*samples)``, with a sample in the library for each of `operands`."""
        with np.errstate(all="ignore"):
            return question(
                *[x and (self._sample(x.node) if x.number is None else x.number) for x in operands]
            )

    def outcome(
        self, spelling: Callable[..., HasDType], operands: Sequence[Operand | None]
    ) -> Outcome | None:
        """What the library makes of an operation, or None if it refuses."""

        def tried(*samples: object) -> Outcome:
            result = spelling(self.xp, *samples)
            kind = self._kind_of(result)  # there is only one `np.True_`, so a scalar's identity says nothing
            return Outcome(dtypes.resolve(result.dtype), kind, kind is not Scalar and result is samples[0])

        try:
            return self.ask(tried, operands)
        except Exception:  # each library has errors of its own
            return None

    def outcome_of_numbers(self, numbers: object) -> Outcome:
        """What ``asarray(numbers)`` gives, for a number or a list of them."""
        host = np.asarray(numbers)
        one: Any = numbers if not host.ndim else [np.zeros((), host.dtype).item()]
        outcome = self.outcome(lambda xp, x: xp.asarray(x), [Operand(graph.constant(0), one)])
        return outcome or Outcome(dtypes.resolve(host.dtype), Node, False)

    def result(self, spelling: Spelling, operands: Sequence[Operand | None]) -> tuple[Node, bool]:
        """The result of an operation, and whether the library would put it in its first operand."""
        function, given = spelling.function, [x for x in operands if x is not None]
        check_real(function, [x.node for x in given])
        outcome = self.outcome(spelling, operands)
        if spelling.form == "in place":
            return self._updated(spelling.name, given, outcome)
        if outcome is None and self is not NUMPY_RULES:
            return NUMPY_RULES.result(spelling, operands)
        match function.family:
            case Family.CLIP if outcome:
                node = self._clipped(operands, outcome.dtype)
            case Family.COMPARISON if outcome:
                node = self._compared(spelling, given)
            case Family.CHOICE if outcome:
                condition, *choices = given
                node = where(convert(condition.node, bool_), *self._promoted(choices, outcome.dtype))
            case Family.ARITHMETIC | Family.BITWISE if outcome:
                node = self._arithmetic(spelling, given, outcome.dtype)
            case _:  # no library changes a test or logic, and NumPy's rules say why it refused anything else
                node = by_numpy(function, given)
        return (
            (marked(node, outcome.kind), outcome.is_first_operand) if outcome else (marked(node, Node), False)
        )

    # What a library may do in its own way.

    def _sample(self, node: Node) -> HasDType:
        sample = self.xp.ones((0,) if node.shape else (), dtype=self.native(node.dtype))
        return sample[()] if type(node) is Scalar else sample

    def _kind_of(self, result: HasDType) -> type[Node]:
        return Scalar if isinstance(result, np.generic) else Node

    def _narrows_through_float32(self, dtype: DType) -> bool:
        """Whether a float64 is rounded twice on its way to this small float, as in ml_dtypes."""
        return dtype is not float16

    def _simple_exponents(self, dtype: DType) -> Container[float]:
        """Those for which `pow` is plain arithmetic. It matters at infinities and zeros."""
        return NUMPY_EXPONENTS

    def _arithmetic(self, spelling: Spelling, operands: Sequence[Operand], dtype: DType) -> Node:
        """A function whose operands are promoted to the `dtype` of its result."""
        args, simple = self._promoted(operands, dtype), self._simple_exponents(dtype)
        return computed(spelling.function, args, dtype, operands[-1].number, simple)

    # What follows from that.

    def _promoted(self, operands: Sequence[Operand], dtype: DType) -> list[Node]:
        return [self.converted(x.node, dtype, "ieee" if dtype.is_float else None) for x in operands]

    def _compared(self, spelling: Spelling, operands: Sequence[Operand]) -> Node:
        total = None if self.compares_exactly else self.outcome(spelled("add", spelling.form), operands)
        if total is None:
            return by_numpy(spelling.function, operands)
        return computed(spelling.function, self._promoted(operands, total.dtype), bool_)

    def _clipped(self, operands: Sequence[Operand | None], dtype: DType) -> Node:
        x, *bounds = operands
        assert x is not None
        (node,) = self._promoted([x], dtype)
        for function, bound in zip((MAXIMUM, MINIMUM), bounds):
            if bound is not None:  # one that an integer cannot reach is no bound, so it must not wrap
                limit = convert(bound.node, dtype) if dtype.is_integer else self._promoted([bound], dtype)[0]
                node = computed(function, [node, limit], dtype)
        return node

    def _updated(self, name: str, operands: Sequence[Operand], outcome: Outcome | None) -> tuple[Node, bool]:
        """``a += b``, which in some libraries only gives the name `a` to a new array."""
        value, target = self.result(spelled(name, "operator"), operands)[0], operands[0].node
        if outcome is not None and not outcome.is_first_operand:
            return value, False
        fits = outcome is not None or np.can_cast(value.dtype.numpy, target.dtype.numpy, "same_kind")
        if value.shape != target.shape or not fits:
            raise TypeError(
                f"{name} in place gives {value.dtype}{list(value.shape)}, "
                f"which {target.dtype}{list(target.shape)} cannot hold"
            )
        return marked(self._promoted([Operand(value)], target.dtype)[0], Node), True


class NumPyDialect(Dialect):
    """NumPy under array-api-compat, which takes too long to import. Of what is fused, it changes `clip`."""

    def outcome(
        self, spelling: Callable[..., HasDType], operands: Sequence[Operand | None]
    ) -> Outcome | None:
        if spelling is not spelled("clip", "function"):
            return super().outcome(spelling, operands)
        nodes = [x.node for x in operands if x is not None]
        return Outcome(nodes[0].dtype, Node if any(node.shape for node in nodes) else Scalar, False)


NUMPY_RULES = Dialect(np)  # what NumPy's own functions follow, and everything under promotion="numpy"
