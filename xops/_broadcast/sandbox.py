"""Runs a twin of a fused function that can change nothing, and notes all that it reads.

The twin has the function's code. What it reaches by an argument, a name or an attribute is *admitted* first:

| Value | The twin gets | A later call must find |
|---|---|---|
| an array | a stand-in | one of that type |
| a number, a string, or a short tuple or list of such | it, or a copy | the same value |
| a dtype, or a function whose result depends only on its arguments | it | that very object |
| a QArray or a QType | one made of what it gets for the parts | such parts |
| anything else | an `_Opaque` | one of that type |

The attributes and items of an `_Opaque` are admitted in turn. Calling it, or looping over one that is no
builtin container, runs a twin of its Python code.
Any other use, such as calling `print` or `np.random.rand`, ends the attempt. So if a later call finds the
same, the function would do the same.
"""

from __future__ import annotations

import builtins
import copy
import dis
import functools
import inspect
import math
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, EllipsisType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import array_api_compat
import numpy as np

from xops._broadcast import constructors
from xops._broadcast.api import broadcast
from xops._broadcast.reads import ARRAY, BY_EQUALITY, BY_IDENTITY, BY_TYPE, BY_VALUE, ROOTS, Check, Read
from xops._broadcast.stand_in import Traced, spellings
from xops._cast.qarray import QArray, unflattened
from xops._cast.qtype import QType, assembled, numbers_of
from xops._runtime.adapters import library_of_plain
from xops._runtime.library import Library

_PLAIN = frozenset([type(None), EllipsisType, bool, int, float, complex, str, range])
_DICTS = (dict, OrderedDict)
_CONTAINERS = (*_DICTS, tuple, list)
_MOST_ITEMS = 64  # of a tuple or list, which each call compares
# Beside the spellings, and the functions of `math`.
_PURE_NAMES = {
    "builtins": "abs all any bool divmod enumerate float int isinstance iter len list map max min pow "
    "range reversed round slice sorted str sum tuple zip",
    "numpy": "arange eye finfo full iinfo linspace ndarray ones zeros dtype issubdtype",
    "torch": "Tensor arange as_tensor eye finfo full iinfo is_tensor linspace ones tensor zeros",
}
# They reach outside, or could tell a twin from the function.
_OPEN_OPCODES: tuple[str, ...] = ("IMPORT_", "MATCH_", "LOAD_BUILD_CLASS", "LOAD_SUPER", "PUSH_EXC_INFO")
_OPEN_OPCODES += ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")


class Escapes(BaseException):
    """The function does what no twin can. It is no `Exception`, so that no library takes it for its own."""


class Sandbox:
    """One run of a twin. `stand_in` is called for each array that it reads, in turn."""

    def __init__(self, library: Library, stand_in: Callable[[Any], Traced]) -> None:
        self.reads: list[Read] = []
        self.has_escaped = False
        self._library, self._stand_in = library, stand_in
        self._values: list[Any] = []  # the roots, and then what each read gave
        self._admitted: dict[tuple[int, object, object], Any] = {}
        self._copies: list[tuple[object, str]] = []

    def entered(
        self, fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
        """The twin, and its arguments."""
        self._values = [fn, args, kwargs]
        own = [self.read(ROOTS.args, operator.getitem, place) for place in range(len(args))]
        named = {name: self.read(ROOTS.kwargs, operator.getitem, name) for name in kwargs}
        return self._twin(ROOTS.fn, is_outermost=True), own, named

    def check(self) -> None:
        """Raise if the twin, which has returned, did something that the function would have done outside."""
        if self.has_escaped or any(repr(value) != text for value, text in self._copies):
            raise Escapes

    @property
    def asks_for_types(self) -> bool:
        return any(value is isinstance for value in self._admitted.values())

    def close(self) -> None:
        """Let go of the user's objects, which cycles would keep until the next collection."""
        vars(self).clear()

    def escape(self) -> NoReturn:
        self.has_escaped = True  # since C code may clear the error
        raise Escapes

    def read(self, holder: int, get: Callable[[Any, Any], Any], name: object) -> Any:
        """What the twin gets for ``get(value, name)``, where `holder` is the number of that value."""
        if (key := (holder, get, name)) not in self._admitted:
            self._admitted[key] = self._admit(holder, get, name)
        return self._admitted[key]

    def read_attribute(self, holder: int, name: str) -> Any:
        value = self._values[holder]
        if type(value) in _DICTS and name in ("keys", "values", "items"):
            return getattr(self._contents(holder), name)
        own = inspect.getattr_static(value, name, None)
        if isinstance(own, property) or name.startswith("__") or not hasattr(value, name):
            self.escape()
        return self.read(holder, getattr, name)

    def read_item(self, holder: int, key: object) -> Any:
        if type(self._values[holder]) not in _CONTAINERS:
            return self._method(holder, "__getitem__")(key)
        return self.read(holder, operator.getitem, key) if type(key) in (str, int) else self.escape()

    def read_whole(self, holder: int, method: str) -> Any:
        """What ``__len__`` or ``__iter__`` gives."""
        if type(self._values[holder]) not in _CONTAINERS:
            return self._method(holder, method)()
        return getattr(self._contents(holder), method)()

    def _contents(self, holder: int) -> dict[Any, Any] | list[Any]:
        """What the twin gets for all that a container holds."""
        if (key := (holder, _keys, None)) not in self._admitted:
            keys = _keys(self._values[holder], None)
            if len(keys) > _MOST_ITEMS or not _is_plain(keys):
                self.escape()
            self._note(*key, BY_VALUE)
            items = [self.read_item(holder, each) for each in keys]
            self._admitted[key] = items if type(keys) is range else dict(zip(keys, items))
        return self._admitted[key]

    def _method(self, holder: int, name: str) -> Callable[..., Any]:
        """A twin of the special method `name`, which Python looks for on the class."""
        if (key := (holder, _bound, name)) not in self._admitted:
            if type(getattr(type(self._values[holder]), name, None)) is not FunctionType:
                self.escape()
            self._admitted[key] = self._twin(self._note(*key, BY_TYPE))
        return self._admitted[key]

    def read_global(self, holder: int, name: str) -> Any:
        if name in self._values[holder]:
            constructors.resolved_global(self._values[holder], name)
            return self.read(holder, dict.get, name)
        if (key := (holder, dict.__contains__, name)) not in self._admitted:
            self._note(*key, BY_IDENTITY)
            value = getattr(builtins, name)
            self._admitted[key] = value if _is_pure(value) else self.escape()
        return self._admitted[key]

    def is_numpy(self, holder: int, name: str) -> bool:
        return self._values[holder].get(name) is np

    def _note(self, holder: int, get: Callable[[Any, Any], Any], name: object, check: Check) -> int:
        value = get(self._values[holder], name)
        if check is BY_VALUE:
            self.reads.append((holder, get, name, check, (copy.deepcopy(value), repr(value))))
        else:
            self.reads.append((holder, get, name, check, type(value) if check in (ARRAY, BY_TYPE) else value))
        self._values.append(value)
        return len(self._values) - 1

    def _admit(self, holder: int, get: Callable[[Any, Any], Any], name: object) -> Any:
        value, note = get(self._values[holder], name), functools.partial(self._note, holder, get, name)
        if library_of_plain(value) is self._library:
            note(ARRAY)
            return self._stand_in(value)
        if type(value) is QArray:
            return self._qarray(note(BY_TYPE))
        if type(value) is QType:
            return self._qtype(note(BY_TYPE))
        if _is_plain(value):
            note(BY_VALUE)
            self._copies.append((own := copy.deepcopy(value), repr(value)))
            return own
        if _is_pure(value):
            note(BY_IDENTITY)
            return value
        if id(value) in _dropouts("torch" in sys.modules):
            note(BY_IDENTITY)
            return lambda x, *args, **kwargs: (
                value(x, *args, **kwargs) if type(x) is Traced else self.escape()
            )
        return _Opaque(self, note(BY_TYPE))

    def _qarray(self, number: int) -> QArray:
        if self._values[self._note(number, getattr, "_real", BY_TYPE)] is not None:  # it has a gradient
            self.escape()
        data, qtype = (self.read(number, getattr, name) for name in ("_data", "_qtype"))
        if type(data) is not Traced:  # it is of another library
            self.escape()
        return unflattened(data, qtype, self._values[self._note(number, getattr, "_length", BY_EQUALITY)])

    def _qtype(self, number: int) -> QType:
        form = self._values[self._note(number, getattr, "_form", BY_EQUALITY)]
        numbers = [self.read(number, _number_of, place) for place in range(len(form.numbers))]
        if not {Traced, int, float}.issuperset(map(type, numbers)):  # they are learned, or came as a list
            self.escape()
        return assembled(form, *numbers)

    def call(self, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (key := (number, None, None)) not in self._admitted:
            self._admitted[key] = self._twin(number)
        return self._admitted[key](*args, **kwargs)

    def _twin(self, number: int, is_outermost: bool = False) -> Callable[..., Any]:
        fn = self._values[number]
        if type(fn) is MethodType:
            twin = self._twin(self._note(number, getattr, "__func__", BY_TYPE), is_outermost)
            return functools.partial(twin, self.read(number, getattr, "__self__"))
        if type(fn) is not FunctionType:
            method = self._note(number, self._library.method_called, "__call__", BY_TYPE)
            return self._twin(method) if type(self._values[method]) is MethodType else self.escape()
        if not _is_closed(fn.__code__):
            self.escape()
        if number != ROOTS.fn:  # whose code is a part of the key
            self._note(number, getattr, "__code__", BY_IDENTITY)
        names = _Globals(self, self._note(number, getattr, "__globals__", BY_TYPE), is_outermost)
        names["__name__"] = fn.__globals__.get("__name__", "")
        cells = [CellType(self.read(number, _in_cell, place)) for place in range(len(fn.__closure__ or ()))]
        twin = FunctionType(fn.__code__, names, None, None, tuple(cells))
        if fn.__defaults__:
            held = self._note(number, getattr, "__defaults__", BY_TYPE)
            places = range(-len(fn.__defaults__), 0)
            twin.__defaults__ = tuple([self.read(held, operator.getitem, place) for place in places])
        if fn.__kwdefaults__:
            held = self._note(number, getattr, "__kwdefaults__", BY_TYPE)
            twin.__kwdefaults__ = {
                name: self.read(held, operator.getitem, name) for name in fn.__kwdefaults__
            }
        return twin


def _in_cell(fn: Any, place: int) -> object:
    return fn.__closure__[place].cell_contents


def _number_of(qtype: QType, place: int) -> object:
    return numbers_of(qtype)[place]


def _keys(container: Any, _: None) -> tuple[object, ...] | range:
    return tuple(container) if type(container) in _DICTS else range(len(container))


def _bound(value: object, name: str) -> object:
    return getattr(type(value), name).__get__(value)


class _Globals(dict[str, Any]):
    def __init__(self, sandbox: Sandbox, number: int, is_outermost: bool) -> None:
        self._sandbox, self._number, self._is_outermost = sandbox, number, is_outermost

    def __missing__(self, name: str) -> object:
        value = self._sandbox.read_global(self._number, name)
        if self._is_outermost and self._sandbox.is_numpy(self._number, name) and constructors.is_for_a_call():
            return constructors.Intercepted(value)
        return value


class Sealed:
    """Ends the attempt at any use that a subclass does not allow."""

    __slots__ = ("_sandbox_", "_subject_")

    def __init__(self, sandbox: Sandbox, subject: Any) -> None:
        self._sandbox_, self._subject_ = sandbox, subject

    def _escape(self, *args: object, **kwargs: object) -> NoReturn:
        self._sandbox_.escape()

    # Python answers these for any object. Every other operator is an error by itself.
    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = __iter__ = __getattr__ = _escape
    __class__ = property(_escape)


class _Opaque(Sealed):
    __slots__ = ()
    __code__ = None  # so that `constructors` and `aliases` leave it alone
    __contains__ = __reversed__ = Sealed._escape  # or Python would make them of the methods below

    def __getattr__(self, name: str) -> Any:  # type: ignore[override]
        return self._sandbox_.read_attribute(self._subject_, name)

    def __getitem__(self, key: object) -> Any:
        return self._sandbox_.read_item(self._subject_, key)

    def __len__(self) -> int:
        return self._sandbox_.read_whole(self._subject_, "__len__")

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._sandbox_.read_whole(self._subject_, "__iter__")

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._sandbox_.call(self._subject_, args, kwargs)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return len(value) <= _MOST_ITEMS and all(map(_is_plain, value))
    if type(value) is slice:
        return _is_plain((value.start, value.stop, value.step))
    return type(value) in _PLAIN or isinstance(value, np.number | np.bool_)


def _is_pure(value: Any) -> bool:
    """Whether `value` never changes, and if it is a function, whether it depends only on its arguments."""
    if isinstance(value, ModuleType):
        return False
    if type(value) is FunctionType and value.__globals__.get("__name__", "").startswith("xops."):
        return value is broadcast or hasattr(value, "_torchdynamo_inline")  # the ops, and what `fuse` calls
    if isinstance(value, type):
        if value is QType or value is QArray or issubclass(value, np.generic):
            return True
    elif isinstance(value, np.ufunc):
        return any("O" not in types for types in value.types)  # else it calls a Python function
    elif isinstance(value, np.dtype) or repr(type(value)) in _TORCH_CONSTANTS:
        return True
    return id(value) in _pure_functions("torch" in sys.modules)


_TORCH_CONSTANTS = frozenset(f"<class 'torch.{name}'>" for name in ("dtype", "device", "memory_format"))


@functools.cache
def _pure_functions(has_torch: bool) -> dict[int, object]:
    """By their ids."""
    found: list[object] = [array_api_compat.array_namespace, *filter(inspect.isbuiltin, vars(math).values())]
    for name in ["builtins", "numpy", *["torch"] * has_torch]:
        found += operator.attrgetter(*_PURE_NAMES[name].split())(sys.modules[name])
        found += spellings().entries_of(name) if name != "builtins" else ()
    return {id(function): function for function in found if id(function) not in _dropouts(has_torch)}


@functools.cache
def _dropouts(has_torch: bool) -> set[int]:
    """The ids of the spellings that are random, unless they are given a stand-in."""
    entries = spellings().entries_of("torch") if has_torch else {}
    return {id(function) for function, entry in entries.items() if "dropout" in entry.name}


@functools.lru_cache(1024)
def _is_closed(outermost: CodeType) -> bool:
    """Whether code reaches outside only by reading what a `Sandbox` sees."""
    return all(
        _is_allowed(before, step, outermost.co_freevars)
        for code in constructors.within(outermost)
        for before, step in _pairs(dis.get_instructions(code))
    )


def _pairs(steps: Iterable[dis.Instruction]) -> Iterable[tuple[dis.Instruction, dis.Instruction]]:
    return zip(listed := list(steps), listed[1:])


def _is_allowed(before: dis.Instruction, step: dis.Instruction, captured: tuple[str, ...]) -> bool:
    if step.opname in ("STORE_DEREF", "DELETE_DEREF"):
        return step.argval not in captured
    if step.opname == "IS_OP":  # a twin's objects are not the function's
        return before.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT") and not step.is_jump_target
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return _is_harmless(step.argval)
    return not step.opname.startswith(_OPEN_OPCODES)


def _is_harmless(attribute: str) -> bool:
    """On an array that the function makes itself, as `normal_` or `tofile` would not be."""
    if attribute.startswith("_"):
        return attribute == "__array_namespace__" or not (attribute[1] == "_" or hasattr(Traced, attribute))
    arrays = (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", None))
    return attribute in _known_names() or not any(hasattr(kind, attribute) for kind in arrays)


@functools.cache
def _known_names() -> set[str]:
    """Those of stand-ins, of the spellings, and of the pair that torch's `max` gives."""
    return {*[name for _, name in spellings().TABLE], *dir(Traced), "values", "indices"}
