"""`Traced`: what a fused function gets in place of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xops._broadcast import functions
from xops._broadcast.dialects import ARITHMETIC, NUMPY_RULES, OPERATORS, spelled
from xops._broadcast.disguise import is_isinstance_of_user
from xops._core import graph
from xops._core.graph import Node
from xops._core.symbolic import Symbolic
from xops_backends.libraries import library_of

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
# The options of a call whose function may have used a size as a number, and so holds for no other.
SIZES_WERE_READ = ("sizes were read",)
OUT_OF_PLACE = "write y = y + z in place of y += z"


def _needs_values(what: str) -> Callable[..., Any]:
    def refuse(self: Traced, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"broadcast: {what} needs an array's values, which a fused function cannot see; use xp.where"
        )

    return refuse


class Traced(Symbolic):
    """An array inside a fused function. It has a shape and a dtype, but no values yet."""

    __slots__ = ("_node", "_sharing", "_trace")
    __hash__ = None  # type: ignore[assignment]
    _trace: Trace
    _node: Node
    _sharing: Sharing | None  # None for a local array that has no view

    def record(self, define: Any, operands: Sequence[Any], options: tuple[Any, ...]) -> Any:
        return self._trace.record(define, operands, options)

    def beside(self) -> Any:
        return next(operand for operand in self._trace.operands if library_of(operand))

    def sources(self) -> Sequence[Any]:
        return self._trace.operands

    def concrete(self, argument: str) -> Any:
        if type(self._node.op) is not graph.Input:
            raise TypeError(f"{argument} cannot be computed inside a fused function; pass it in")
        return self._trace.operands[self._node.op.slot]

    def viewed(self, take: Callable[[Traced], Traced]) -> Traced:
        """``take(self)``, as a view that follows later changes of this array."""
        view = take(self)
        view._sharing = ARGUMENT if self._sharing is ARGUMENT else Sharing(VIEW, [])
        if self._sharing is not ARGUMENT:
            self._sharing = self._sharing or Sharing(LOCAL, [])
            self._sharing.views.append((view, take))
        return view

    def update(self, node: Node) -> None:
        """Change this array in place."""
        if self._sharing is not None and self._sharing.role is not LOCAL:
            raise NotTraceable(f"changing {self._sharing.role} in place", OUT_OF_PLACE)
        changed = [(self, node)]
        while changed:
            x, node = changed.pop()
            x._node = node
            if x._sharing is not None:
                changed += [(view, take(x)._node) for view, take in x._sharing.views]

    @property
    def shape(self) -> tuple[int, ...]:
        self._trace.options = SIZES_WERE_READ
        return self._node.shape

    @property
    def ndim(self) -> int:
        return self._node.ndim

    @property
    def size(self) -> Any:
        return self._trace.dialect.size(self.shape)

    @property
    def dtype(self) -> Any:
        return self._trace.dialect.native(self._node.dtype)

    @property
    def device(self) -> Any:
        return getattr(self.beside(), "device", None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` looks at once the real type has not matched."""
        return type(self.beside()) if is_isinstance_of_user() else Traced

    def astype(self, dtype: Any, /, *, copy: bool = True) -> Traced:
        return self._trace.converted(self, dtype, copy)

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        return self._trace.apply(spelled("clip", "method"), self, min, max)

    def __getitem__(self, key: Any) -> Traced:
        items = key if type(key) is tuple else (key,)
        for item in items:
            if isinstance(item, bool) or not (
                item is None or item is ... or isinstance(item, int | np.integer | slice)
            ):
                raise NotTraceable(f"indexing with {type(item).__name__}", "use xops.gather")
        return self._trace.indexed(self, items)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("broadcast: len() of a 0-d array")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<traced {self._node.dtype}{list(self.shape)}>"

    def __copy__(self) -> Traced:
        raise NotTraceable("copy.copy, whose meaning differs by library,", "use xp.asarray(x, copy=True)")

    def __deepcopy__(self, memo: Any) -> Traced:
        return traced(self._trace, self._node)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from xops._broadcast import namespace

        return namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Traced:
        name, trace, first = _UFUNC_NAMES.get(ufunc), self._trace, inputs[0]
        if name is None or method != "__call__" or kwargs:
            suffix = f".{method}" if method != "__call__" else f" with {', '.join(kwargs)}=" if kwargs else ""
            raise NotTraceable(f"numpy.{ufunc.__name__}{suffix}", OUT_OF_PLACE if "out" in kwargs else "")
        if name in OPERATORS.values() and isinstance(first, np.generic | np.ndarray) and not first.ndim:
            # An operator with a NumPy scalar on its left, which NumPy would leave to the array's library.
            return trace.apply(spelled(name, "operator"), np.asarray(first)[()], *inputs[1:])
        return trace.speaking(NUMPY_RULES, trace.apply, spelled(name, "function"), *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        kwargs = {name.removeprefix("a_"): value for name, value in kwargs.items()}  # np.clip's a_min, a_max
        own = getattr(self.__array_namespace__(), function.__name__)
        return self._trace.speaking(NUMPY_RULES, lambda: own(*args, **kwargs))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        if name in _TORCH_UPDATES:
            # torch swallows a TypeError here, and Python would go on with the operator out of place.
            args[-1]._trace.refusal = NotTraceable("changing a tensor that it captured or made", OUT_OF_PLACE)
            raise args[-1]._trace.refusal
        if name in _TORCH_OPERATORS or name.startswith("__"):
            return NotImplemented  # Python then asks the stand-in's reflected operator
        raise NotTraceable(f"torch.{name}", "use array_namespace(x)")

    __bool__ = _needs_values("a truth test (if, while, and, or, not)")
    __int__ = __index__ = _needs_values("int()")
    __float__ = _needs_values("float()")
    __array__ = _needs_values("numpy.asarray()")
    __setitem__ = _needs_values("assignment to elements")


def traced(trace: Trace, node: Node, sharing: Sharing | None = None) -> Traced:
    x = Traced()  # quicker than by way of an `__init__`
    x._trace, x._node, x._sharing = trace, node, sharing
    return x


def _operator(name: str, reflected: bool = False) -> Callable[..., Traced]:
    spelling = spelled(name, "operator")

    def binary(self: Traced, other: Any) -> Traced:  # most of the time of a small call is spent here
        trace = self._trace
        if reflected:
            return trace.result((spelling, trace.dialect, trace.node_of(other), self._node), (other, self))
        return trace.result((spelling, trace.dialect, self._node, trace.node_of(other)), (self, other))

    if functions.UFUNCS[name].nin == 2 and (name != "pow" or reflected):
        return binary
    return lambda self, *other: self._trace.apply(spelling, self, *other)


def _in_place(name: str) -> Callable[[Traced, Any], Traced]:
    return lambda self, other: self._trace.apply(spelled(name, "in place"), self, other)


_TORCH_OPERATORS = {"add", "sub", "mul", "div", "remainder", "pow", "lt", "le", "gt", "ge", "eq", "ne"}
_TORCH_UPDATES = {"add_", "sub_", "mul_", "div_", "floor_divide_", "remainder_", "pow_"}
_TORCH_UPDATES |= {f"__i{symbol}__" for symbol in (*ARITHMETIC, "div")}
_UFUNC_NAMES = {ufunc: name for name, ufunc in reversed(functions.UFUNCS.items())}

for _symbol, _name in OPERATORS.items():
    setattr(Traced, f"__{_symbol}__", _operator(_name))
for _symbol, _name in ARITHMETIC.items():
    setattr(Traced, f"__r{_symbol}__", _operator(_name, reflected=True))
    setattr(Traced, f"__i{_symbol}__", _in_place(_name))
