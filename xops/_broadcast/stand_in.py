"""`Traced`: what a fused function gets in place of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from xops._broadcast.disguise import is_isinstance_of_user
from xops._broadcast.steps import Step
from xops._ir.functions import ARITHMETIC, FUNCTIONS, OPERATORS, POW, Function
from xops._ir.graph import Shape
from xops._ir.symbols import is_symbol
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Definition
from xops._runtime.dialects import NUMPY_RULES, spelled
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import HasDType

if TYPE_CHECKING:
    from xops._broadcast.trace import Trace


class NotTraceable(TypeError, AttributeError):
    """An unsupported name: a TypeError to users, and an AttributeError to `hasattr`."""

    def __init__(self, what: str, instead: str = "") -> None:
        advice = f"; {instead}" if instead else ""
        super().__init__(f"broadcast: {what} is not supported in a fused function{advice}")


class Sharing(NamedTuple):
    """Which other arrays would share a stand-in's memory, if the function were not fused."""

    role: str  # "a local array", "a view" or "an argument"; only the first may be changed in place
    views: list[tuple[Traced, Callable[[Traced], Traced]]]  # each with the function that takes it


LOCAL, VIEW = "a local array", "a view"
ARGUMENT = Sharing("an argument", [])
OUT_OF_PLACE = "write y = y + z in place of y += z"


def _needs_values(what: str) -> Callable[..., NoReturn]:
    def refuse(self: Traced, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"broadcast: {what} needs an array's values, which a fused function cannot see; use xp.where"
        )

    return refuse


class Traced(Symbolic):
    """An array inside a fused function. It has a shape and a dtype, but no values yet."""

    __slots__ = ("_shape", "_sharing", "_step", "_trace")
    __hash__ = None  # type: ignore[assignment]
    _trace: Trace
    _step: Step
    _shape: Shape
    _sharing: Sharing | None  # None for a local array that has no view

    def record(self, definition: Definition, operands: Sequence[object]) -> object:
        return self._trace.record(definition, operands)

    def beside(self) -> HasDType:
        return next(operand for operand in self._trace.operands if library_of(operand))

    def sources(self) -> Sequence[HasDType | float]:
        return self._trace.operands

    def concrete(self, argument: str) -> HasDType:
        if self._step.slot is None:
            raise TypeError(f"{argument} cannot be computed inside a fused function; pass it in")
        return self._trace.operands[self._step.slot]

    def viewed(self, take: Callable[[Traced], Traced]) -> Traced:
        """``take(self)``, as a view that follows later changes of this array."""
        view = take(self)
        view._sharing = ARGUMENT if self._sharing is ARGUMENT else Sharing(VIEW, [])
        if self._sharing is not ARGUMENT:
            self._sharing = self._sharing or Sharing(LOCAL, [])
            self._sharing.views.append((view, take))
        return view

    def update(self, value: Traced) -> None:
        """Change this array in place."""
        if self._sharing is not None and self._sharing.role is not LOCAL:
            raise NotTraceable(f"changing {self._sharing.role} in place", OUT_OF_PLACE)
        changed = [(self, value)]
        while changed:
            x, value = changed.pop()
            x._step = value._step
            if x._sharing is not None:
                changed += [(view, take(x)) for view, take in x._sharing.views]

    @property
    def shape(self) -> tuple[int, ...]:
        self._trace.read_sizes = True
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def _nbytes(self) -> int:
        return math.prod(self._shape) * self._step.dtype.itemsize

    @property
    def size(self) -> int | Callable[..., object]:
        return self._trace.dialect.size(self.shape)

    @property
    def dtype(self) -> Any:
        return self._trace.dialect.native(self._step.dtype)

    @property
    def device(self) -> object:
        return getattr(self.beside(), "device", None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` looks at once the real type has not matched."""
        return type(self.beside()) if is_isinstance_of_user() else Traced

    def astype(self, dtype: object, /, *, copy: bool = True) -> Traced:
        return self._trace.converted(self, dtype, copy)

    def clip(self, min: object = None, max: object = None) -> Traced:
        return self._trace.apply(spelled("clip", "method"), self, min, max)

    def __getitem__(self, key: object) -> Traced:
        items = key if type(key) is tuple else (key,)
        for item in items:
            if isinstance(item, bool) or not (
                item is None or item is ... or isinstance(item, int | np.integer | slice) or is_symbol(item)
            ):
                raise NotTraceable(f"indexing with {type(item).__name__}", "use xops.gather")
        return self._trace.indexed(self, items)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("broadcast: len() of a 0-d array")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<traced {self._step.dtype}{list(self.shape)}>"

    def __copy__(self) -> Traced:
        raise NotTraceable("copy.copy, whose meaning differs by library,", "use xp.asarray(x, copy=True)")

    def __deepcopy__(self, memo: dict[int, object]) -> Traced:
        return traced(self._trace, self._step, self._shape)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        from xops._broadcast import namespace

        return namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> Traced:
        name, trace, first = _UFUNC_NAMES.get(ufunc), self._trace, inputs[0]
        if name is None or method != "__call__" or kwargs:
            suffix = f".{method}" if method != "__call__" else f" with {', '.join(kwargs)}=" if kwargs else ""
            raise NotTraceable(f"numpy.{ufunc.__name__}{suffix}", OUT_OF_PLACE if "out" in kwargs else "")
        if name in _OPERATOR_NAMES and isinstance(first, np.generic | np.ndarray) and not first.ndim:
            # An operator with a NumPy scalar on its left, which NumPy would leave to the array's library.
            return trace.apply(spelled(name, "operator"), np.asarray(first)[()], *inputs[1:])
        return trace.speaking(NUMPY_RULES, trace.apply, spelled(name, "function"), *inputs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        kwargs: dict[str, object],
    ) -> object:
        own = self.__array_namespace__().FOR_NUMPY.get(function)
        if own is None:
            raise NotTraceable(f"the function {function.__name__!r}")
        kwargs = {name.removeprefix("a_"): value for name, value in kwargs.items()}  # np.clip's a_min, a_max
        return self._trace.speaking(NUMPY_RULES, lambda: own(*args, **kwargs))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: object = None
    ) -> object:
        library = library_of(args[0]) if args else None
        symbol = library.operator_of(function) if library else None
        if symbol is None:
            raise NotTraceable(f"torch.{function.__name__}", "use array_namespace(x)")
        if symbol not in OPERATORS:
            # torch swallows a TypeError here, and Python would go on with the operator out of place.
            args[-1]._trace.refusal = NotTraceable("changing a tensor that it captured or made", OUT_OF_PLACE)
            raise args[-1]._trace.refusal
        return NotImplemented  # Python then asks the stand-in's reflected operator

    __bool__ = _needs_values("a truth test (if, while, and, or, not)")
    __int__ = __index__ = _needs_values("int()")
    __float__ = _needs_values("float()")
    __array__ = _needs_values("numpy.asarray()")
    __setitem__ = _needs_values("assignment to elements")


def traced(trace: Trace, step: Step, shape: Shape, sharing: Sharing | None = None) -> Traced:
    x = Traced()  # quicker than by way of an `__init__`
    x._trace = trace
    x._step = step
    x._shape = shape
    x._sharing = sharing
    return x


def _operator(function: Function, reflected: bool = False) -> Callable[..., Traced]:
    spelling = spelled(function.name, "operator")

    def binary(self: Traced, other: object) -> Traced:  # most of the time of a small call is spent here
        trace = self._trace
        value = trace.value_of(other)
        a, b = (value, self) if reflected else (self, value)
        args = (other, self) if reflected else (self, other)
        return trace.result((spelling, trace.dialect, a._step, b._step), args, (a._shape, b._shape))

    if function.arity == 2 and (function is not POW or reflected):
        return binary
    return lambda self, *other: self._trace.apply(spelling, self, *other)


def _in_place(function: Function) -> Callable[[Traced, object], Traced]:
    return lambda self, other: self._trace.apply(spelled(function.name, "in place"), self, other)


_UFUNC_NAMES = {getattr(np, name): name for f in FUNCTIONS.values() for name in f.spellings.ufuncs}
_OPERATOR_NAMES = frozenset(function.name for function in OPERATORS.values())
_OPERATOR_METHODS = {
    **{f"__{symbol}__": _operator(function) for symbol, function in OPERATORS.items()},
    **{f"__r{symbol}__": _operator(function, reflected=True) for symbol, function in ARITHMETIC.items()},
    **{f"__i{symbol}__": _in_place(function) for symbol, function in ARITHMETIC.items()},
}
for _name, _method in _OPERATOR_METHODS.items():
    setattr(Traced, _name, _method)

# The methods that give a stand-in. Under torch.compile they are put on a tape, and called later.
METHODS = (*_OPERATOR_METHODS, "__getitem__", "astype", "clip")
