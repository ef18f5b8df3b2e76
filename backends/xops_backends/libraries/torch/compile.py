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

import numpy as np
import torch

from xops._broadcast import calls, namespace
from xops._broadcast.captured import SMALL_BYTES
from xops._broadcast.stand_in import METHODS, Traced
from xops._broadcast.trace import current_trace
from xops._cast.qarray import QArray, data_of, finished, flattened, with_arrays
from xops._ir import dtypes
from xops._ir.functions import OPERATORS
from xops._runtime.dispatch import run
from xops._runtime.public import Public
from xops_backends.libraries.torch.dialect import operator_of
from xops_backends.libraries.torch.private import keep_dynamo_out
from xops_backends.libraries.torch.values import NotEncodable, Reference, decoded, encoded

_DTYPE_NAMES = tuple(name for name in dtypes.BY_NAME if hasattr(torch, name))
_CONSTANTS = {"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None}
_REPLAY, _DESCRIBE = "replay", "describe"  # a tape gives its results, or the shape and dtype of one
_ARGUMENT = "argument"  # a step that gives the stand-in of a tensor
_last_form: list[Any] = [None]  # Dynamo traces under a lock, and reads this right after the node

Args = Sequence[object]
Kwargs = dict[str, object]

keep_dynamo_out(run)


# The stand-ins that `xops._runtime.public` names.


def call(public: Public, /, *args: object, **kwargs: object) -> Any:
    tape = _tape_of([*args, *kwargs.values()])
    if tape is not None:
        return tape.call(public, args, kwargs)
    tensors: list[torch.Tensor] = []
    try:
        form = encoded((args, kwargs), tensors)
    except NotEncodable:
        return _outside_the_graph(public.path, args, kwargs)
    result = _result_of(_node(public.path, form, (), *tensors))
    return result if kwargs.get("out") is None else _written(kwargs["out"], result)


def construct(public: Public, self: object, /, *args: object, **kwargs: object) -> None:
    """For an ``__init__``."""
    made = call(Public(public.path.removesuffix(".__init__"), 1), *args, **kwargs)
    for slot in type(made).__slots__:
        setattr(self, slot, getattr(made, slot))


def fused_call(
    public: Public, fn: Callable[..., object], args: Args, kwargs: Kwargs, out: object, by_numpy: bool
) -> object:
    if (outer := _tape_of([*args, *kwargs.values()])) is not None:
        return outer.traced(fn, args, kwargs, by_numpy, outer.captured)
    tape = _Tape()
    try:
        returned = tape.traced(fn, args, kwargs, by_numpy, tape.argument)
        result = tape.replay(returned, out)
    except NotEncodable:
        return _outside_the_graph(public.path, (fn, args, kwargs, out, by_numpy), {})
    if out is not None:
        return _written(out, result)
    return type(returned)(*result) if isinstance(returned, tuple) and type(returned) is not tuple else result


def _written(out: object, result: Any) -> object:
    """`out`. Of a QArray the node wrote the codes, but set the rest on a copy."""
    if isinstance(out, QArray):
        finished(out, *flattened(result))
    elif isinstance(out, (tuple, list)):
        for pair in zip(out, result):
            _written(*pair)
    return out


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

    def fn(first: Any) -> Any:
        trace, steps = current_trace.get(), list[Any]()
        assert trace is not None
        trace.trust(*tensors)  # the tape has copied those that might change
        for function, arguments, by_numpy in tape:
            args, kwargs = decoded(arguments, tensors, steps)
            if function == _ARGUMENT:
                steps.append(first if not steps and args[0] is tensors[0] else trace.argument(*args))
            else:
                step = functools.partial(pkgutil.resolve_name(function), *args, **kwargs)
                steps.append(calls.fused_call(step, (), {}, None, by_numpy))
        described.append(decoded(form[1], tensors, steps))
        return described[0]

    result = calls.fused_call(fn, tensors[:1], {}, decoded(form[2], tensors), False)
    if name == _REPLAY:
        return result
    (x,) = described
    return tuple(x.shape), None if type(x) is QArray else dtypes.resolve(x.dtype).name


class _Tape:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.tensors: list[Any] = []
        self.by_numpy = False  # the promotion of the function that is being traced

    def traced(self, fn: Callable[..., Any], args: Any, kwargs: Any, by_numpy: bool, array: Any) -> Any:
        """What `fn` returns, given ``array(x)`` for each tensor among its arguments."""
        args = [_with_steps(x, array) for x in args]
        kwargs = {key: _with_steps(x, array) for key, x in kwargs.items()}
        before, self.by_numpy = self.by_numpy, by_numpy
        returned = fn(*args, **kwargs)
        self.by_numpy = before
        return returned

    def argument(self, x: Any) -> _Step:
        return self._step(_ARGUMENT, (x,), {})

    def captured(self, x: Any) -> Any:
        return x if _is_large(x) else self.argument(x.clone())

    def record(self, function: str, /, *args: Any, **kwargs: Any) -> _Step:
        """A step runs after the function has returned, so it gets a copy of each tensor that was captured.

        Inductor leaves out a copy whose source does not change.
        """
        return self._step(function, tuple(map(_copied, args)), {k: _copied(x) for k, x in kwargs.items()})

    def call(self, public: Public, args: Args, kwargs: Kwargs) -> Any:
        """One of xops' own ops. If it reads a large table that was captured, it runs at once."""
        if not any(map(_is_large, [*args, *kwargs.values()])):
            step = self.record(public.path, *args, **kwargs)
            if public.results == 1:
                return step
            return tuple([self.record("operator:getitem", step, i) for i in range(public.results)])
        result = self.replay(self._step(public.path, args, kwargs))
        self.steps.pop()
        return _with_steps(result, lambda x: self.record(f"{namespace.__name__}:asarray", x, copy=True))

    def native(self, dtype: str) -> Any:
        return np.dtype(dtype) if self.by_numpy and dtype in np.sctypeDict else getattr(torch, dtype)

    def replay(self, returned: Any, out: Any = None, name: str = _REPLAY) -> Any:
        form = encoded((returned, out), self.tensors)
        if not self.tensors:
            raise NotEncodable
        return _result_of(_node(name, form, tuple(self.steps), *self.tensors))

    def _step(self, function: str, args: Sequence[Any], kwargs: dict[str, Any]) -> _Step:
        self.steps.append((function, encoded((args, kwargs), self.tensors), self.by_numpy))
        return _Step(self, len(self.steps) - 1)


def _with_steps(x: Any, array: Callable[[Any], Any]) -> Any:
    if isinstance(x, QArray):
        return with_arrays(x, lambda part: _with_steps(part, array))
    if isinstance(x, torch.Tensor):
        return array(x)
    if hasattr(x, "__array_interface__"):
        raise NotEncodable
    return x


def _copied(x: Any) -> Any:
    return _with_steps(x, torch.clone) if isinstance(x, (torch.Tensor, QArray)) else x


def _is_large(x: Any) -> bool:
    x = data_of(x)
    return isinstance(x, torch.Tensor) and x.numel() * x.element_size() > SMALL_BYTES


def _tape_of(values: Sequence[Any]) -> _Tape | None:
    for value in values:
        inner = data_of(value)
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
        name = self.tape.replay(self, None, _DESCRIBE)[1]
        return name and self.tape.native(name)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> Any:
        return self.tape.tensors[0].device

    @property
    def data(self) -> _Step:
        return self.tape.record("builtins:getattr", self, "data")

    def __bool__(self) -> bool:
        raise TypeError("broadcast: a truth test needs an array's values; branch with xp.where")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """An operator with a captured tensor on its left."""
        symbol = _symbol_of(function)
        if symbol not in OPERATORS:
            raise TypeError(f"broadcast: torch.{function.__name__} is not supported in a fused function")
        return args[-1].tape.record(f"operator:__{symbol}__", *args)

    def __array_namespace__(self, *, api_version: str | None = None) -> _Namespace:
        return _Namespace(self.tape)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _symbol_of(function: object) -> str | None:
    return operator_of(function)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _torch_dtype(dtype: Any) -> Any:
    return getattr(torch, dtypes.resolve(dtype).name)


def _recorded(name: str) -> Callable[..., _Step]:
    function = f"{Traced.__module__}:Traced.{name}"

    def method(self: _Step, *args: object, **kwargs: object) -> _Step:
        return self.tape.record(function, self, *args, **kwargs)

    return method


for _name in METHODS:
    setattr(_Step, _name, _recorded(_name))


class _Namespace:
    def __init__(self, tape: _Tape) -> None:
        self.__name__ = namespace.__name__
        self.tape = tape

    def __getattr__(self, name: str) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _DTYPE_NAMES:
            return self.tape.native(name)
        if name in ("finfo", "iinfo"):
            return lambda x: getattr(torch, name)(_torch_dtype(x.dtype if isinstance(x, _Step) else x))
        if name in ("isdtype", "result_type"):  # they give no array, so they cannot be steps
            raise NotEncodable
        return functools.partial(self.tape.record, f"{namespace.__name__}:{name}")
