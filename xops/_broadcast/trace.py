"""Tracing: a fused function runs on stand-ins on every call, so nothing that it captured goes stale.

That is cheap because nodes are interned. Each operation is one look-up from its operands' nodes
to its result's, and the same function on the same shapes arrives at the same nodes, and so at the
same plan. Numbers and captured arrays become operands of the call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from xops._broadcast import functions
from xops._cast.plan import convert
from xops._core import dtypes, graph
from xops._core.dispatch import options_key
from xops._core.graph import Node
from xops._core.operands import HostData, library_for, node_for
from xops._core.plans import naming
from xops._core.symbolic import Symbolic
from xops_backends.cache import BoundedCache
from xops_backends.libraries import LIBRARY_BY_TYPE, library_of

MOST_OPERATIONS = 1000

_interned: BoundedCache[Any, Any] = BoundedCache(16384)
_known = _interned.get
current_trace: ContextVar[Trace | None] = ContextVar("xops.trace", default=None)


class NotTraceable(TypeError, AttributeError):
    """An unsupported name: a TypeError to users, and an AttributeError to `hasattr`."""

    def __init__(self, what: str) -> None:
        super().__init__(f"broadcast: {what} is not supported in a fused function")


class Trace:
    """One run of a fused function."""

    __slots__ = ("operands", "operations")

    def __init__(self) -> None:
        self.operands: list[Any] = []
        self.operations = 0

    def node_of(self, x: Any) -> Node:
        """The node of a stand-in, or of an array or number, which joins the operands."""
        kind = type(x)
        if kind is Traced:
            if x._trace is not self:
                raise TypeError("broadcast: an array from another call of a fused function was kept and used")
            return x._node
        slot, operand = len(self.operands), x
        key: tuple[Any, ...]
        if kind is float or kind is bool:
            key = (slot, kind)
        elif kind is int:
            # Which dtypes hold an int depends only on its sign and length, so those are in the key.
            key = (slot, x < 0, (~x if x < 0 else x).bit_length())
            if key[2] > 63:
                if abs(x) > dtypes.float64.max:
                    raise OverflowError(f"broadcast: an integer of {key[2]} bits fits no dtype")
                operand = x - (1 << 64) if 0 < x <= dtypes.uint64.max else float(x)
        elif kind in LIBRARY_BY_TYPE or kind is HostData or library_of(x):
            try:
                key = (slot, kind, x.shape, x.dtype)
            except RuntimeError:  # a nested tensor has no shape, which its library says more clearly
                with naming("broadcast"):
                    library_for(x).admit(x)
                raise
        elif isinstance(x, np.generic | list | tuple):
            return self._host_node(x)
        elif isinstance(x, int | float):
            return self.node_of(int(x) if isinstance(x, int) else float(x))
        else:
            raise NotTraceable(f"an operand of type {kind.__name__}")
        self.operands.append(operand)
        return _known(key) or _interned.put(key, _operand_node(slot, x, operand))

    def _host_node(self, x: Any) -> Node:
        if not isinstance(x, np.generic):
            with naming("broadcast"):
                return self.node_of(HostData(x))
        # A NumPy scalar travels as a Python number, but keeps its dtype.
        number = self.node_of(x.item())
        key = (number, type(x))
        node = _known(key)
        if node is None:  # the view keeps it apart from a Python number, whose dtype adapts
            node = _interned.put(key, graph.view(convert(number, dtypes.resolve(x.dtype)), (), ()))
        return node

    def stand_in(self, x: Any) -> Traced:
        return _traced(self, self.node_of(x))

    def apply(self, name: str, *args: Any) -> Traced:
        """The elementwise function `name`."""
        key: tuple[Any, ...] = (name, *map(self.node_of, args))
        if name == "pow" and type(args[1]) in (int, float) and args[1] in functions.SIMPLE_EXPONENTS:
            key += (args[1],)
        return self.result(key, args)

    def result(self, key: tuple[Any, ...], args: Sequence[Any]) -> Traced:
        """The stand-in for `key`: a function's name, then the nodes of its `args`."""
        node = _known(key)
        if node is None:
            numbers = [arg if type(arg) in (int, float, bool) else None for arg in args]
            with naming("broadcast"):
                node = _interned.put(key, functions.build(key[0], key[1 : 1 + len(args)], numbers))
        return self._operation(node)

    def record(self, define: Any, operands: Sequence[Any], options: tuple[Any, ...]) -> Any:
        """Any graph definition, as `run` would compute it."""
        nodes = []
        for operand in operands:
            nodes.append(None if operand is None else self.node_of(operand))
        key = (define, options_key(options), *nodes)
        results = _known(key)
        if results is None:
            with naming(define.__name__):
                results = _interned.put(key, define(*nodes, *options))
        if type(results) is Node:
            return self._operation(results)
        return (self._operation(results[0]), *[_traced(self, node) for node in results[1:]])

    def _operation(self, node: Node) -> Traced:
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise ValueError(
                f"broadcast: fn has more than {MOST_OPERATIONS} operations; fuse smaller parts of it"
            )
        return _traced(self, node)


def _operand_node(slot: int, x: Any, operand: Any) -> Node:
    with naming("broadcast"):
        library = library_of(operand)
        node = node_for(slot, library.admit(operand) if library else operand)
    assert node is not None
    if type(x) is int and type(operand) is int and x != operand:
        return convert(node, dtypes.uint64, overflow="wrap")
    return node


def _operator(name: str, reflected: bool = False) -> Callable[..., Traced]:
    def binary(self: Traced, other: Any) -> Traced:  # most of the time of a small call is spent here
        trace = self._trace
        if reflected:
            return trace.result((name, trace.node_of(other), self._node), (other, self))
        return trace.result((name, self._node, trace.node_of(other)), (self, other))

    if functions.UFUNCS[name].nin == 2 and (name != "pow" or reflected):
        return binary
    return lambda self, *other: self._trace.apply(name, self, *other)


def _in_place(name: str) -> Callable[[Traced, Any], Traced]:
    def update(self: Traced, other: Any) -> Traced:
        if type(self._node.op) in (graph.Input, graph.View):
            raise NotTraceable(f"changing an argument or a view in place ({name})")
        result = self._trace.apply(name, self, other)
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"broadcast: {name} in place gives {result!r}, which {self!r} cannot hold")
        self._node = result.astype(self.dtype)._node
        return self

    return update


def _needs_values(what: str) -> Callable[..., Any]:
    def refuse(self: Traced, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"broadcast: {what} needs an array's values, which a fused function cannot see; use xp.where"
        )

    return refuse


class Traced(Symbolic):
    """An array inside a fused function. It has a shape and a dtype, but no values yet."""

    __slots__ = ("_node", "_trace")
    __hash__ = None  # type: ignore[assignment]
    _trace: Trace
    _node: Node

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

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def ndim(self) -> int:
        return self._node.ndim

    @property
    def size(self) -> int:
        return math.prod(self._node.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype.numpy

    @property
    def device(self) -> Any:
        return getattr(self.beside(), "device", None)

    def astype(self, dtype: Any, /, *, copy: bool = True) -> Traced:
        return self._trace.record(functions.astype, (self,), (dtypes.resolve(dtype, "astype: dtype").name,))

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        return self.__array_namespace__().clip(self, min, max)

    def __getitem__(self, key: Any) -> Traced:
        items = key if type(key) is tuple else (key,)
        for item in items:
            if isinstance(item, bool) or not (
                item is None or item is ... or isinstance(item, int | np.integer | slice)
            ):
                raise NotTraceable(f"indexing with {type(item).__name__} (use xops.gather)")
        return self._trace.record(functions.getitem, (self,), (items,))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("broadcast: len() of a 0-d array")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<traced {self._node.dtype}{list(self.shape)}>"

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from xops._broadcast import namespace

        return namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Traced:
        name = _UFUNC_NAMES.get(ufunc)
        if name is None or method != "__call__" or kwargs:
            suffix = f".{method}" if method != "__call__" else f" with {', '.join(kwargs)}=" if kwargs else ""
            raise NotTraceable(f"numpy.{ufunc.__name__}{suffix}")
        return self._trace.apply(name, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        kwargs = {name.removeprefix("a_"): value for name, value in kwargs.items()}  # np.clip's a_min, a_max
        return getattr(self.__array_namespace__(), function.__name__)(*args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in _TORCH_OPERATORS or function.__name__.startswith("__"):
            return NotImplemented  # Python then asks the stand-in's reflected operator
        raise NotTraceable(f"torch.{function.__name__} (use array_namespace(x))")

    __bool__ = _needs_values("a truth test (if, while, and, or, not)")
    __int__ = __index__ = _needs_values("int()")
    __float__ = _needs_values("float()")
    __array__ = _needs_values("numpy.asarray()")
    __setitem__ = _needs_values("assignment to elements")


def _traced(trace: Trace, node: Node) -> Traced:
    x = Traced()  # quicker than by way of an `__init__`
    x._trace, x._node = trace, node
    return x


_TORCH_OPERATORS = {"add", "sub", "mul", "div", "remainder", "pow", "lt", "le", "gt", "ge", "eq", "ne"}
_UFUNC_NAMES = {ufunc: name for name, ufunc in reversed(functions.UFUNCS.items())}

ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
OTHER_OPERATORS = {
    "neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert", "eq": "equal",
    "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
}  # fmt: skip
for _symbol, _name in (ARITHMETIC | OTHER_OPERATORS).items():
    setattr(Traced, f"__{_symbol}__", _operator(_name))
for _symbol, _name in ARITHMETIC.items():
    setattr(Traced, f"__r{_symbol}__", _operator(_name, reflected=True))
    setattr(Traced, f"__i{_symbol}__", _in_place(_name))
