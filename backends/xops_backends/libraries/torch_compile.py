"""What Dynamo traces in place of xops' functions: each call becomes one opaque node of its graph.

The stage after Dynamo runs that node on fake tensors, as ordinary Python, which makes the plan.
A fused function is traced by Dynamo, so that it guards on what the function captures. Its steps
are written on a tape, and the node replays them.
"""

from __future__ import annotations

import functools
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import torch

from xops._broadcast import namespace, trace
from xops._broadcast.api import broadcast
from xops._cast.qarray import QArray, wrap
from xops._core import dtypes
from xops._core.dispatch import run
from xops_backends.libraries.torch_private import keep_dynamo_out
from xops_backends.libraries.torch_values import NotEncodable, Reference, decoded, encoded

_DTYPES = {name: getattr(torch, name) for name in dtypes.BY_NAME if hasattr(torch, name)}
_CONSTANTS = {**_DTYPES, "e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None}
_TORCH_NAMES = {"div": "truediv", "remainder": "mod", "floor_divide": "floordiv"}
_REPLAY, _DESCRIBE = "replay", "describe"  # a tape gives its results, or the shape and dtype of one
_last_form: list[Any] = [None]  # Dynamo traces under a lock, and reads this right after the node

keep_dynamo_out(run)


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The public function `name`."""
    tape = _tape_of([*args, *kwargs.values()])
    if tape is not None:
        step = tape.record(name, *args, **kwargs)
        return (step[0], step[1]) if name.endswith(":argmax_pool") else step
    tensors: list[Any] = []
    try:
        form = encoded((args, kwargs), tensors)
    except NotEncodable:
        return _outside_the_graph(name, args, kwargs)
    result = _result_of(_node(name, form, (), *tensors))
    return result if kwargs.get("out") is None else kwargs["out"]


def construct(name: str, self: Any, /, *args: Any, **kwargs: Any) -> None:
    """The ``__init__`` called `name`."""
    made = call(name.removesuffix(".__init__"), *args, **kwargs)
    for slot in type(self).__slots__:
        setattr(self, slot, getattr(made, slot))


def fused_call(name: str, fn: Callable[..., Any], args: Any, kwargs: Any, out: Any) -> Any:
    outer = _tape_of([*args, *kwargs.values()])
    tape = _Tape() if outer is None else outer
    try:
        returned = fn(*map(tape.stand_in, args), **{key: tape.stand_in(x) for key, x in kwargs.items()})
        if outer is not None:
            return returned
        result = tape.replay(returned, out)
    except NotEncodable:
        return _outside_the_graph(name, (fn, args, kwargs, out), {})
    if out is not None:
        return out
    return type(returned)(*result) if isinstance(returned, tuple) and type(returned) is not tuple else result


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(name: str, args: Any, kwargs: Any) -> Any:
    return pkgutil.resolve_name(name)(*args, **kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(name: str, form: Any, tape: Sequence[Any], *given: Any) -> tuple[Any, ...]:
    tensors, results = [_with_fixed_shape(x) for x in given], list[Any]()
    if name in (_REPLAY, _DESCRIBE):
        result = _replayed(name, form, tape, tensors)
    else:
        args, kwargs = decoded(form, tensors)
        result = pkgutil.resolve_name(name)(*args, **kwargs)
    _last_form[0] = encoded(result, results)
    return tuple(results)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _form_of_result() -> Any:
    return _last_form[0]


def _result_of(tensors: Sequence[Any]) -> Any:
    return decoded(_form_of_result(), tensors)


def _with_fixed_shape(x: Any) -> Any:
    """A plan is for one shape. Asking for a symbolic size makes the compiled code guard on it."""
    return x if all(type(size) is int for size in x.shape) else x.expand([int(size) for size in x.shape])


def _replayed(name: str, form: Any, tape: Sequence[Any], tensors: Sequence[Any]) -> Any:
    described = []

    def fn() -> Any:
        steps: list[Any] = []
        for function, arguments in tape:
            args, kwargs = decoded(arguments, tensors, steps)
            steps.append(pkgutil.resolve_name(function)(*args, **kwargs))
        returned = decoded(form[1], tensors, steps)
        described.append(returned)
        return returned

    result = broadcast(fn, out=decoded(form[2], tensors))
    if name == _REPLAY:
        return result
    (x,) = described
    return tuple(x.shape), None if type(x) is QArray else _DTYPES[x.dtype.name]


class _Tape:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.tensors: list[Any] = []

    def record(self, function: str, /, *args: Any, **kwargs: Any) -> _Step:
        self.steps.append((function, encoded((args, kwargs), self.tensors)))
        return _Step(self, len(self.steps) - 1)

    def stand_in(self, x: Any) -> Any:
        if isinstance(x, QArray):
            return wrap(self.stand_in(x._data), x._qtype, x._length, self.stand_in(x._real))
        if isinstance(x, torch.Tensor):
            return self.record(f"{namespace.__name__}:asarray", x)
        if hasattr(x, "__array_interface__"):
            raise NotEncodable
        return x

    def replay(self, returned: Any, out: Any = None, name: str = _REPLAY) -> Any:
        form = encoded((returned, out), self.tensors)
        return _result_of(_node(name, form, tuple(self.steps), *self.tensors))


def _tape_of(values: Sequence[Any]) -> _Tape | None:
    for value in values:
        inner = value._data if isinstance(value, QArray) else value
        if isinstance(inner, _Step):
            return inner.tape
    return None


class _Step(Reference):
    """An array, or a QArray, inside a fused function."""

    def __init__(self, tape: _Tape, number: int) -> None:
        self.tape = tape
        self.number = number

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tape.replay(self, None, _DESCRIBE)[0]

    @property
    def dtype(self) -> Any:
        return self.tape.replay(self, None, _DESCRIBE)[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Any:
        return None

    @property
    def data(self) -> _Step:
        return self.tape.record("builtins:getattr", self, "data")

    def astype(self, dtype: Any, /, *, copy: bool = True) -> _Step:
        return self.tape.record(f"{namespace.__name__}:astype", self, dtype)

    def clip(self, min: Any = None, max: Any = None) -> _Step:
        return self.tape.record(f"{namespace.__name__}:clip", self, min, max)

    def __getitem__(self, key: Any) -> _Step:
        return self.tape.record("operator:getitem", self, key)

    def __bool__(self) -> bool:
        raise TypeError("broadcast: a truth test needs an array's values; branch with xp.where")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """An operator with a captured tensor on its left."""
        symbol = _symbol_of(function)
        if symbol not in trace.ARITHMETIC and symbol not in trace.OTHER_OPERATORS:
            raise TypeError(f"broadcast: torch.{symbol} is not supported in a fused function")
        return args[-1].tape.record(f"operator:__{symbol}__", *args)

    def __array_namespace__(self, *, api_version: str | None = None) -> _Namespace:
        return _Namespace(self.tape)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _symbol_of(function: Any) -> str:
    name = function.__name__.strip("_")
    return _TORCH_NAMES.get(name, name)


def _method(symbol: str, reflected: bool) -> Callable[..., _Step]:
    function = f"operator:__{symbol}__"

    def method(self: _Step, *other: Any) -> _Step:
        return self.tape.record(function, *((*other, self) if reflected else (self, *other)))

    return method


for _symbol in trace.ARITHMETIC | trace.OTHER_OPERATORS:
    setattr(_Step, f"__{_symbol}__", _method(_symbol, False))
for _symbol in trace.ARITHMETIC:
    setattr(_Step, f"__r{_symbol}__", _method(_symbol, True))


class _Namespace:
    def __init__(self, tape: _Tape) -> None:
        self.__name__ = namespace.__name__
        self.tape = tape

    def __getattr__(self, name: str) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in ("finfo", "iinfo"):
            return getattr(torch, name)
        return functools.partial(self.tape.record, f"{namespace.__name__}:{name}")
