"""A fused function under torch.compile.

Dynamo must trace the function itself, to guard on what it captures, but cannot trace xops' tracer.
So the function gets `Step`s, which know no rule: each writes down the name of what was called on it.
A node of the graph then replays that tape on the ordinary tracer.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from xops._broadcast.captured import SMALL_BYTES
from xops._broadcast.spellings.entries import Family
from xops._broadcast.spellings.overrides import entries_of, namespace
from xops._broadcast.spellings.reducing import Extremes, Range
from xops._broadcast.spellings.table import TABLE
from xops._broadcast.stand_in import OPERATOR_METHODS
from xops._cast.qarray import QArray, data_of, with_arrays
from xops._ir import dtypes
from xops._ir.functions import OPERATORS
from xops._ir.graph import Shape
from xops._runtime.public import Public
from xops_backends.libraries.torch import nodes
from xops_backends.libraries.torch.dialect import operator_of
from xops_backends.libraries.torch.private import compare_with_symbols, find_within_tuples, pass_for_tensor
from xops_backends.libraries.torch.values import NotEncodable, Reference, encoded

Args = Sequence[object]
Kwargs = dict[str, object]
Change = Callable[[torch.Tensor], object]

_DTYPE_NAMES = tuple(name for name in dtypes.BY_NAME if hasattr(torch, name))
_SEVERAL = frozenset(name for (_, name), entry in TABLE.items() if entry.may_give_several)
_QUESTIONS = frozenset(name for (_, name), entry in TABLE.items() if entry.family is Family.QUESTIONS)
_SEQUENCES: dict[str, Callable[..., object]] = {"Extremes": Extremes, "Range": Range}
_CONSTANTS = {"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None}


class Tape:
    def __init__(self) -> None:
        self.entries: list[nodes.Entry] = []
        self.tensors: list[torch.Tensor] = []  # that the entries refer to
        self.by_numpy = False  # the promotion of the function that is being traced

    def traced(
        self, fn: Callable[..., object], args: Args, kwargs: Kwargs, by_numpy: bool, step: Change
    ) -> object:
        """What `fn` returns, given ``step(x)`` for each tensor among its arguments."""
        args = [_changed(x, step) for x in args]
        kwargs = {key: _changed(x, step) for key, x in kwargs.items()}
        before, self.by_numpy = self.by_numpy, by_numpy
        returned = fn(*args, **kwargs)
        self.by_numpy = before
        return returned

    def argument(self, x: torch.Tensor) -> Step:
        return self._append(nodes.ARGUMENT, (x,), {})

    def captured_argument(self, x: torch.Tensor) -> object:
        """A tensor that the function captured, and passes to another fused function."""
        return x if _is_large(x) else self.argument(x.clone())

    def record(self, path: str, /, *args: object, **kwargs: object) -> Step:
        """A step runs after the function has returned, so it gets a copy of each tensor that was captured.

        Inductor leaves out a copy whose source does not change.
        """
        return self._append(path, tuple(map(_copied, args)), {key: _copied(x) for key, x in kwargs.items()})

    def spelled(self, name: str, path: str, /, *args: object, **kwargs: object) -> Any:
        """A call of one of the table's spellings, which may give several arrays."""
        step = self.record(path, *args, **kwargs)
        if name not in _SEVERAL:
            return step
        forms = tuple(self.entries), encoded(step, self.tensors)
        kind, count = nodes.result_of(nodes.outline(*forms, *self.tensors))
        if kind is None:
            return step
        parts = [self.record("operator:getitem", step, number) for number in range(count)]
        return _SEQUENCES[kind](*parts) if kind in _SEQUENCES else parts if kind == "list" else tuple(parts)

    def call(self, op: Public, args: Args, kwargs: Kwargs) -> object:
        """One of xops' own ops."""
        if any(map(_is_large, [*args, *kwargs.values()])):  # rather than copy a table, read it at once
            result = self.replay(self._append(op.path, args, kwargs))
            self.entries.pop()
            return _changed(result, lambda x: self.record(f"{namespace.__name__}:asarray", x, copy=True))
        step = self.record(op.path, *args, **kwargs)
        if op.results == 1:
            return step
        return tuple([self.record("operator:getitem", step, number) for number in range(op.results)])

    def replay(self, returned: object, out: object = None) -> Any:
        """The real values of the steps in `returned`."""
        forms = encoded(returned, self.tensors), encoded(out, self.tensors)
        if not self.tensors:
            raise NotEncodable
        return nodes.result_of(nodes.replay(tuple(self.entries), *forms, *self.tensors))

    def describe(self, step: Step) -> tuple[Shape, str | None]:
        return nodes.result_of(
            nodes.describe(tuple(self.entries), encoded(step, self.tensors), *self.tensors)
        )

    def native(self, dtype: str) -> object:
        """The dtype of that name, as the function that is being traced sees it."""
        return np.dtype(dtype) if self.by_numpy and dtype in np.sctypeDict else getattr(torch, dtype)

    def _append(self, path: str, args: Args, kwargs: Kwargs) -> Step:
        self.entries.append((path, encoded((args, kwargs), self.tensors), self.by_numpy))
        return Step(self, len(self.entries) - 1)


def tape_of(args: Args, kwargs: Kwargs) -> Tape | None:
    """That of the fused function that makes a call, if one does."""
    for value in [*args, *kwargs.values()]:
        if isinstance(value, (tuple, list)):
            if (tape := tape_of(value, {})) is not None:
                return tape
        elif isinstance(data := data_of(value), Step):
            return data.tape
    return None


def _changed(x: object, change: Change) -> object:
    """An argument, with ``change(tensor)`` in place of each of its tensors."""
    if isinstance(x, QArray):
        return with_arrays(x, lambda part: _changed(part, change))
    if isinstance(x, torch.Tensor):
        return change(x)
    if hasattr(x, "__array_interface__"):
        raise NotEncodable
    return x


def _copied(x: object) -> object:
    if isinstance(x, slice):  # first, since most questions about one make Dynamo pin its bounds
        return x
    if isinstance(x, (tuple, list)) and any(isinstance(item, torch.Tensor) for item in x):
        items = [_copied(item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return _changed(x, torch.clone) if isinstance(x, (torch.Tensor, QArray)) else x


def _is_large(x: object) -> bool:
    data = data_of(x)
    return isinstance(data, torch.Tensor) and not statically_known_true(
        data.numel() * data.element_size() <= SMALL_BYTES
    )


class Step(Reference):
    """An array or a QArray inside a fused function. Besides these, it has a tensor's spellings."""

    def __init__(self, tape: Tape, number: int) -> None:
        self.tape = tape
        self.number = number

    @property
    def shape(self) -> Shape:
        return self.tape.describe(self)[0]

    @property
    def dtype(self) -> object:
        name = self.tape.describe(self)[1]
        return name and self.tape.native(name)

    def size(self, dim: int | None = None) -> Shape | int:
        return self.shape if dim is None else self.shape[dim]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> torch.device:
        return self.tape.tensors[0].device

    # The table's questions, whose answers are no steps.

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return _torch_dtype(self.dtype).itemsize

    def is_floating_point(self) -> bool:
        return _torch_dtype(self.dtype).is_floating_point

    def is_complex(self) -> bool:
        return _torch_dtype(self.dtype).is_complex

    ndimension, nelement = dim, numel
    itemsize = property(element_size)
    nbytes = property(lambda self: self.numel() * self.itemsize)
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_cpu = property(lambda self: self.device.type == "cpu")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Step]:
        return iter(self.tape.spelled("unbind", f"{nodes.__name__}:call_method", self, "unbind"))

    def __bool__(self) -> bool:
        raise TypeError("broadcast: a truth test needs an array's values; branch with xp.where")

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., object], types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        """A function of torch, or a method or operator of a captured tensor."""
        tape, symbol, (place, name) = (
            tape_of(args, kwargs or {}),
            _operator_of(function),
            _spelling_of(function),
        )
        assert tape is not None
        if symbol in OPERATORS and len(args) == 2 and not kwargs:
            return tape.record(f"operator:__{symbol}__", *args)
        if function is torch.Tensor.__getitem__:
            return tape.record("xops._broadcast.spellings.indexing:get_item", *args)
        if place is None or (name.endswith("_") and not isinstance(args[0], Step)):
            raise NotEncodable  # the ordinary tracer says what to write instead
        if name in _QUESTIONS:
            return getattr(args[0], name)()
        return tape.spelled(name, f"{nodes.__name__}:call_entry", place, name, *args, **(kwargs or {}))

    def __array_namespace__(self, *, api_version: str | None = None) -> _Namespace:
        return _Namespace(self.tape)


def _recorded(name: str) -> Callable[..., Step]:
    def method(self: Step, *args: object, **kwargs: object) -> Step:
        return self.tape.spelled(name, f"{nodes.__name__}:call_method", self, name, *args, **kwargs)

    return method


def _attribute(name: str) -> property:
    return property(lambda self: self.tape.record("builtins:getattr", self, name))


for _name in (*OPERATOR_METHODS, "__getitem__", "__setitem__"):
    setattr(Step, _name, _recorded(_name))
for (_place, _name), _entry in TABLE.items():
    if _place == "Tensor" and _name not in _QUESTIONS:
        setattr(Step, _name, _attribute(_name) if _entry.is_attribute else _recorded(_name))
compare_with_symbols(Step)
find_within_tuples(Step)
pass_for_tensor(Step)


class _Namespace:
    """Records the calls of the tracer's namespace."""

    def __init__(self, tape: Tape, prefix: str = "") -> None:
        self.__name__ = namespace.__name__
        self.prefix = prefix
        self.tape = tape

    def __getattr__(self, name: str) -> object:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _DTYPE_NAMES:
            return self.tape.native(name)
        if name in ("finfo", "iinfo"):
            return lambda x: getattr(torch, name)(_torch_dtype(x.dtype if isinstance(x, Step) else x))
        if name in ("isdtype", "result_type"):  # they give no array, so they cannot be steps
            raise NotEncodable
        if name == "linalg":
            return _Namespace(self.tape, "linalg.")
        return functools.partial(self.tape.spelled, name, f"{namespace.__name__}:{self.prefix}{name}")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _spelling_of(function: object) -> tuple[str | None, str]:
    entry = entries_of("torch").get(function)
    return (entry.place, entry.name) if entry else (None, "")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _operator_of(function: object) -> str | None:
    return operator_of(function)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _torch_dtype(dtype: object) -> torch.dtype:
    return getattr(torch, dtypes.resolve(dtype).name)
