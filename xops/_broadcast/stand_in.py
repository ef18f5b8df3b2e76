"""`Traced`: what a fused function gets in place of an array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from xops import _forks
from xops._broadcast.disguise import is_isinstance_of_user
from xops._broadcast.refusals import MAKE_A_LOCAL, NotTraceable, unknown
from xops._broadcast.sharing import Sharing
from xops._broadcast.steps import Step
from xops._ir.functions import ARITHMETIC, FUNCTIONS, OPERATORS, POW, Function
from xops._ir.graph import Shape
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Definition
from xops._runtime.dialects import NUMPY_RULES, spelled
from xops._runtime.symbolic import Symbolic
from xops._runtime.typing import HasDType
from xops._runtime.wrappers import WrappedSymbolic

if TYPE_CHECKING:
    from xops._broadcast.trace import Trace


@functools.cache
def spellings() -> ModuleType:
    """`spellings.overrides`, which gives `Traced` its libraries' methods. It would slow ``import xops``."""
    return _forks.imported("xops._broadcast.spellings.overrides")


def _needs_values(what: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(self: Traced, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"broadcast: {what} needs an array's values, which a fused function cannot see; {instead}"
        )

    return refuse


class Traced(Symbolic):
    """An array inside a fused function. It has a shape and a dtype, but no values yet."""

    __slots__ = ("__weakref__", "_shape", "_sharing", "_step", "_trace")
    __hash__ = None  # type: ignore[assignment]
    _trace: Trace
    _step: Step
    _shape: Shape
    _sharing: Sharing | None  # None for a local array that has no view

    def record(self, definition: Definition, operands: Sequence[object]) -> object:
        return self._trace.record(definition, operands)

    def beside(self) -> HasDType:
        return next(operand for operand in self._trace.operands if library_of(operand))

    def blank(self, shape: Shape) -> Traced | None:
        return self._trace.blank(shape)

    def sources(self) -> Sequence[HasDType | float]:
        return self._trace.operands

    def concrete(self, argument: str) -> HasDType:
        if self._step.slot is None:
            raise TypeError(f"{argument} cannot be computed inside a fused function; pass it in")
        return self._trace.concrete(self._step.slot)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._trace.shown(self._shape)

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

    def __getitem__(self, key: object) -> Traced:
        return spellings().get_item(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        spellings().set_item(self, key, value)

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def __matmul__(self, other: object) -> NoReturn:
        raise unknown("a matrix product", "matmul")

    __rmatmul__ = __matmul__

    def __divmod__(self, other: object) -> tuple[Traced, Traced]:
        return self // other, self % other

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
        return spellings().namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> Traced:
        name, trace, first = UFUNC_NAMES.get(ufunc), self._trace, inputs[0]
        if name is None or method != "__call__" or kwargs or hasattr(type(inputs[-1]), "refusal"):
            return spellings().ufunc_call(ufunc, method, inputs, kwargs)
        if name in _OPERATOR_NAMES and isinstance(first, np.generic | np.ndarray) and not first.ndim:
            # An operator with a NumPy scalar on its left, which NumPy would leave to the array's library.
            return trace.apply(spelled(name, "operator"), np.asarray(first)[()], *inputs[1:])
        return trace.speaking(NUMPY_RULES, trace.apply, spelled(name, "function"), *inputs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object],
        kwargs: dict[str, object],
    ) -> object:
        if any(issubclass(kind, WrappedSymbolic) for kind in types):
            return NotImplemented
        return spellings().numpy_call(function, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: object = None
    ) -> object:
        return spellings().torch_call(function, args, kwargs or {})

    __bool__ = _needs_values("a truth test (if, while, and, or, not)", "use xp.where")
    __int__ = __index__ = _needs_values(
        "int(), or indexing a captured array,", "keep it an array, and write xops.gather(lut, x) for lut[x]"
    )
    __float__ = _needs_values("float()", "keep it an array, and write x.astype(dtype) to convert it")
    __array__ = _needs_values(
        "conversion to a NumPy array",
        "np.asarray(x) works only in the fused function itself, so write x.astype(dtype) in its helpers. "
        "Join a list of arrays with np.stack. Write xops.gather(lut, x) for lut[x]. "
        f"To assign to elements, {MAKE_A_LOCAL}",
    )

    if TYPE_CHECKING:  # they are set on the class below

        def __add__(self, other: object) -> Traced: ...
        def __abs__(self) -> Traced: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __and__ = __or__ = __rshift__ = __add__
        __radd__ = __rsub__ = __rmul__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __eq__ = __ne__ = __add__  # type: ignore[assignment]
        __invert__ = __neg__ = __abs__

        def __getattr__(self, name: str) -> Any: ...


def traced(trace: Trace, step: Step, shape: Shape, sharing: Sharing | None = None) -> Traced:
    x = Traced()  # quicker than by way of an `__init__`
    x._trace = trace
    x._step = step
    x._shape = shape
    x._sharing = sharing
    return x


def holds_stand_in(x: object) -> bool:
    """Whether `x` is a list or a tuple with a stand-in at some depth."""
    if not isinstance(x, list | tuple):
        return False
    kinds = set(map(type, x))
    return Traced in kinds or (not kinds.isdisjoint((list, tuple)) and any(map(holds_stand_in, x)))


def _operator(function: Function, reflected: bool = False) -> Callable[..., Traced]:
    spelling = spelled(function.name, "operator")

    def binary(self: Traced, other: object) -> Traced:  # most of the time of a small call is spent here
        trace = self._trace
        try:
            value = trace.value_of(other)
        except NotTraceable:
            if hasattr(other, "__array_priority__"):  # a wrapper, which may take a stand-in
                return NotImplemented
            raise
        a, b = (value, self) if reflected else (self, value)
        args = (other, self) if reflected else (self, other)
        return trace.result((spelling, trace.dialect, a._step, b._step), args, (a._shape, b._shape))

    if function.arity == 2 and (function is not POW or reflected):
        return binary
    return lambda self, *other: self._trace.apply(spelling, self, *other)


def _in_place(function: Function) -> Callable[[Traced, object], Traced]:
    return lambda self, other: self._trace.apply(spelled(function.name, "in place"), self, other)


UFUNC_NAMES = {getattr(np, name): name for f in FUNCTIONS.values() for name in f.spellings.ufuncs}
_OPERATOR_NAMES = frozenset(function.name for function in OPERATORS.values())
OPERATOR_METHODS = {
    **{f"__{symbol}__": _operator(function) for symbol, function in OPERATORS.items()},
    **{f"__r{symbol}__": _operator(function, reflected=True) for symbol, function in ARITHMETIC.items()},
    **{f"__i{symbol}__": _in_place(function) for symbol, function in ARITHMETIC.items()},
}
for _name, _method in OPERATOR_METHODS.items():
    setattr(Traced, _name, _method)
