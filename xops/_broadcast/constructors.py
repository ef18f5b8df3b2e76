"""Lets a fused function write ``np.asarray(x)`` or ``np.max([x, y], 0)``, which NumPy hands to no override.

A function that makes such a call runs on a view of its globals in which, at those calls alone, NumPy is
`Intercepted`. That differs from NumPy only if it is given a stand-in. No module is changed.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from xops._broadcast.stand_in import Traced, holds_stand_in, spellings
from xops._runtime.cache import BoundedCache

SCALAR_TYPES = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)]
SCALAR_TYPES.remove("float8")
_CONSTRUCTORS = frozenset(["array", "asarray", "asanyarray", "ascontiguousarray", *SCALAR_TYPES])
# These make one array of a list. "reduce" is a ufunc's, and "norm" is that of `linalg`.
_SKIPPING_NAN = ["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "median"]
_REDUCTIONS = [*_SKIPPING_NAN, "amax", "amin", "any", "all", "average", "ptp", "reduce", "norm"]
_NAMES = _CONSTRUCTORS.union(_REDUCTIONS, [f"nan{name}" for name in _SKIPPING_NAN])
_READS = ("LOAD_ATTR", "LOAD_METHOD")
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15

# By the id of a code object, which is kept so that the id stays its own: whether it needs the view.
_known: BoundedCache[int, tuple[CodeType | None, bool]] = BoundedCache(1024)


def rebound(fn: Any) -> Any:
    """`fn`, or a twin of it that can give stand-ins to those functions of NumPy."""
    code = getattr(fn, "__code__", None)
    if not (_known.get(id(code)) or _known.put(id(code), (code, _needs_view(code))))[1]:
        return fn
    if type(fn) is MethodType:
        return MethodType(rebound(fn.__func__), fn.__self__)
    if type(fn) is not FunctionType:
        return fn
    twin = FunctionType(fn.__code__, _Globals(fn.__globals__), None, fn.__defaults__, fn.__closure__)
    twin.__kwdefaults__ = fn.__kwdefaults__
    return twin


def within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from within(constant)


def _needs_view(code: object) -> bool:
    codes = list(within(code)) if isinstance(code, CodeType) else []
    if not any(_NAMES.intersection(each.co_names) and _calls(each) for each in codes):
        return False
    return not any(  # what they write would go to the view
        step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or step.argval in ("globals", "exec")
        for each in codes
        for step in dis.get_instructions(each)
    )


@functools.lru_cache(maxsize=256)
def _calls(code: CodeType) -> frozenset[int]:
    """The offsets of the globals of which one of `_NAMES` is called at once, and not used as a dtype."""
    steps = [step for step in dis.get_instructions(code) if step.positions and step.positions.col_offset]
    starts = {step.positions[::2] for step in steps if step.positions and step.opname.startswith("CALL")}
    found = set()
    for number, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and step.positions and step.positions[::2] in starts:
            path = list(itertools.takewhile(lambda read: read.opname in _READS, steps[number + 1 :]))
            if path and path[-1].argval in _NAMES:
                found.add(step.offset)
    return frozenset(found)


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__package__", "__builtins__") if name in real}
        )
        self._real = real

    def __missing__(self, name: str) -> object:
        value = resolved_global(self._real, name)
        return Intercepted(np) if value is np and is_for_a_call() else value


def resolved_global(names: dict[str, Any], name: str) -> object:
    """As with Python's own look-up, the first one carries out a ``lazy import``."""
    if type(names[name]) is _LAZY_IMPORT:
        names[name] = names[name].resolve()
    return names[name]


def is_for_a_call() -> bool:
    """Whether the global that the caller's caller is reading is among `_calls`."""
    frame = sys._getframe(2)
    return frame.f_lasti in _calls(frame.f_code)


class Intercepted:
    """NumPy, or its attribute `name`, on the way to a call."""

    def __init__(self, value: Any, name: str = "") -> None:
        self._value, self._name = value, name

    def __getattr__(self, name: str) -> Intercepted:
        return Intercepted(getattr(self._value, name), name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        if args and holds_stand_in(args[0]):
            args = (spellings().stacked(args[0]), *args[1:])
        if args and type(args[0]) is Traced and self._name in _CONSTRUCTORS:
            return spellings().constructor_call(self._name, *args, **kwargs)
        return self._value(*args, **kwargs)
