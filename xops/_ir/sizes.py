"""Sizes that record what the planner does with them, so that its work can be repeated for other sizes.

Arithmetic on a `Free` size is written on its `Tape`. A comparison gives its plain answer, and leaves a
*guard*: the tape holds only for sizes with the same answer. A `Free` is no int, so every other use of it
either *pins* it, with a guard on its exact value, or raises. No use escapes the tape.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from xops._ir.symbols import is_symbol

Result = TypeVar("Result")

# Takes the sizes. Gives a tuple of results, or the line of the first guard that fails.
Replay = Callable[[Sequence[int]], Any]

is_recording = ContextVar("xops.is_recording", default=False)
_GUARD_OR_CALL = re.compile(r"if |t\d+ = c\d+\(")
_NAME = re.compile(r"\b[tv]\d+")


class Tape:
    """Lines of Python. They hold only operators, integers and names that the tape made up."""

    def __init__(self, sizes: Sequence[int], free: Sequence[int], is_general: bool = False) -> None:
        """The `sizes` at the places `free` may vary. Its user checks the others."""
        self.is_general = is_general
        self.wishes: list[Free | tuple[Free]] = []  # one whose value is 0 asks for nothing
        self.lines = [f"v{place} = sizes[{place}]" for place in free]
        self._values: dict[str, Free] = {}
        self._guards: set[str] = set()
        self._objects: dict[str, object] = {}
        self._names: dict[int, str] = {}  # of those objects, by id
        self.sizes: list[Any] = [Free(self, f"v{i}", n) if i in free else n for i, n in enumerate(sizes)]

    def __enter__(self) -> Tape:
        self._token = is_recording.set(True)
        return self

    def __exit__(self, *error: object) -> None:
        is_recording.reset(self._token)

    def computed(self, expression: str, value: object) -> Free:
        if expression not in self._values:
            self._values[expression] = made = Free(self, f"t{len(self._values)}", value)
            self.lines.append(f"{made.name} = {expression}")
        return self._values[expression]

    def guard(self, condition: str, holds: bool) -> bool:
        if condition not in self._guards:
            self.lines.append(f"if {'not ' * holds}({condition}): return {len(self.lines)}")
            self._guards.add(condition)
        return holds

    def text_of(self, x: object) -> str:
        if type(x) is Free:
            return x.name
        if type(x) is int:
            return f"({x})"
        if isinstance(x, tuple | list) and _holds_free(x):
            items = "".join([f"{self.text_of(item)}, " for item in x])
            if type(x) in (tuple, list):
                return f"({items})" if type(x) is tuple else f"[{items}]"
            return f"{self.text_of(tuple.__new__)}({self.text_of(type(x))}, ({items}))"
        name = self._names.setdefault(id(x), f"c{len(self._objects)}")
        self._objects[name] = x
        return name

    def replay_for(self, result: tuple[object, ...], passed: Sequence[str] = ()) -> Replay:
        """`result` may hold sizes within tuples, named tuples and lists.

        `passed` are the first lines of another tape, which hold wherever this replay is used. As far as
        this one begins alike, it need not repeat their guards.
        """
        known = sum(itertools.takewhile(bool, map(operator.eq, passed, self.lines)))
        kept = [f"return {self.text_of(result)}"]
        needed = set(_NAME.findall(kept[0]))
        for number, line in reversed(list(enumerate(self.lines))):
            may_stop = _GUARD_OR_CALL.match(line)  # a call may raise
            if (may_stop and number >= known) or line.partition(" ")[0] in needed:
                kept.append(line)
                needed.update(_NAME.findall(line))
        scope: dict[str, Any] = {"__builtins__": {}, **self._objects}
        exec("\n ".join(["def replay(sizes):", *reversed(kept)]), scope)
        return scope.pop("replay")


class Free:
    """A size, or a number or bytes that were computed from sizes."""

    __slots__ = ("is_pinned", "name", "negative", "tape", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to it

    def __init__(self, tape: Tape, name: str, value: Any) -> None:
        self.tape, self.name, self.value, self.is_pinned = tape, name, value, False
        self.negative: Free | None = None  # if it is known: rounding up negates twice

    def pinned(self) -> Any:
        self.is_pinned = self.tape.guard(f"{self.name} == {self.tape.text_of(self.value)}", True)
        return self.value

    def __bool__(self) -> bool:
        if type(self.value) is int:
            return operator.ne(self, 0)  # the same guard as that, which is then not repeated
        return bool(self.value) if self.is_pinned else self.tape.guard(self.name, bool(self.value))

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())  # a look-up that misses compares nothing, and so would leave no guard

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __neg__(self) -> object:
        if self.negative is not None and not self.is_pinned:
            return self.negative
        negative: object = operator.sub(0, self)
        if type(negative) is Free and type(self.value) is int:
            negative.negative = self
        return negative

    def __abs__(self) -> object:
        return recorded(abs)(self.value if self.is_pinned else self)

    def bit_length(self) -> object:
        return recorded(int.bit_length)(self)


def _settled(x: object) -> Any:
    return x.value if type(x) is Free and x.is_pinned else x


def _value_of(x: object) -> Any:
    return x.value if type(x) is Free else x


def _holds_free(x: object) -> bool:
    return type(x) is Free or (isinstance(x, tuple | list) and any(map(_holds_free, x)))


def _arithmetic(symbol: str, function: Callable[[Any, Any], object]) -> Callable[[object, object], object]:
    def compute(a: object, b: object) -> object:
        a, b = _settled(a), _settled(b)
        if not isinstance(a, Free | int | float) or not isinstance(b, Free | int | float):
            return NotImplemented
        free = a if type(a) is Free else b
        if type(free) is not Free:
            return function(a, b)
        other = b if free is a else a
        if type(other) is int and type(free.value) is int:  # most steps multiply by 0 or 1, or add 0
            if symbol == "*" and other in (0, 1):
                return other and free
            if (symbol, other) == ("+", 0) or (free is a and (symbol, other) in (("-", 0), ("//", 1))):
                return free
            if free is a and (symbol, other) == ("%", 1):
                return 0
        if a is b and symbol == "-" and type(free.value) is int:
            return 0
        tape, value = free.tape, function(_value_of(a), _value_of(b))
        return tape.computed(f"{tape.text_of(a)} {symbol} {tape.text_of(b)}", value)

    return compute


def _comparison(symbol: str, function: Callable[[Any, Any], bool]) -> Callable[[Free, object], object]:
    def compare(self: Free, other: object) -> object:
        if not isinstance(other, Free | int | float):
            return function(self.pinned(), other) if hasattr(other, "__float__") else NotImplemented
        a, b, holds = _settled(self), _settled(other), function(self.value, _value_of(other))
        if a is b or Free not in (type(a), type(b)):
            return holds
        if symbol == "!=":
            return not self.tape.guard(f"{self.tape.text_of(a)} == {self.tape.text_of(b)}", not holds)
        return self.tape.guard(f"{self.tape.text_of(a)} {symbol} {self.tape.text_of(b)}", holds)

    return compare


def _reflected(method: Callable[[object, object], object]) -> Callable[[object, object], object]:
    return lambda self, other: method(other, self)


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
for _name, _symbol in (_ARITHMETIC | {"lshift": "<<", "rshift": ">>"}).items():
    setattr(Free, f"__{_name}__", _method := _arithmetic(_symbol, getattr(operator, _name)))
    setattr(Free, f"__r{_name}__", _reflected(_method))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    setattr(Free, f"__{_name}__", _comparison(_symbol, getattr(operator, _name)))


def recorded(function: Callable[..., Result]) -> Callable[..., Result]:
    """A pure `function` of numbers or bytes, which a tape calls again rather than guards or pins its args."""

    def call(*args: Any) -> Any:
        if is_recording.get():
            args = tuple(map(_settled, args))
            for free in args:
                if type(free) is Free:
                    text = f"{free.tape.text_of(function)}({', '.join(map(free.tape.text_of, args))})"
                    return free.tape.computed(text, function(*map(_value_of, args)))
        return function(*args)

    return call


# Unlike `min` and `max`, these leave no guard, so one tape serves both outcomes.
def least(a: int, b: int) -> int:
    return _chosen(a, "<", b) if type(a) is not int or type(b) is not int else a if a < b else b


def greatest(a: int, b: int) -> int:
    return _chosen(a, ">", b) if type(a) is not int or type(b) is not int else a if a > b else b


def _chosen(a: Any, symbol: str, b: Any) -> Any:
    if is_symbol(a) or is_symbol(b):
        own, other = (a, b) if is_symbol(a) else (b, a)
        return own.__sym_min__(other) if symbol == "<" else own.__sym_max__(other)
    a, b = _settled(a), _settled(b)
    value, free = (min if symbol == "<" else max)(_value_of(a), _value_of(b)), a if type(a) is Free else b
    if type(free) is not Free:
        return value
    first, second = map(free.tape.text_of, (a, b))
    return a if a is b else free.tape.computed(f"{first} if {first} {symbol} {second} else {second}", value)


gcd: Callable[[int, int], int] = recorded(math.gcd)


def bound_of_products(shapes: Sequence[Sequence[Any]]) -> Any:
    """At least the product of the sizes above 0 in any of `shapes`, in few steps of a tape."""
    free: dict[tuple[str, int], Any] = {}  # a size that is in a shape twice counts twice
    fixed = 1
    for shape in shapes:
        names = [size.name for size in shape if type(size) is Free]
        own = [size for size in shape if type(size) is Free]
        free |= {(name, names[:n].count(name)): size for n, (name, size) in enumerate(zip(names, own))}
        fixed = max(fixed, math.prod([size for size in shape if type(size) is not Free and size]))
    return math.prod([size or 1 for size in free.values()]) * fixed


def is_open(size: object) -> bool:
    """Whether a kernel should serve every value of `size`. Its results must not depend on the answer."""
    return type(size) is Free and size.tape.is_general and not size.is_pinned


def may_specialise(size: object) -> bool:
    """Unless `size` is open. If it is, calls that spend long enough with this value of it are asked again."""
    if type(size) is Free and is_open(size):
        size.tape.wishes.append((size,))
        return False
    return True


def is_short(size: Any, most: int) -> bool:
    """Whether `size` is at most `most`, and a kernel may depend on that.

    An open size never is. It leaves a wish as with `may_specialise`, but only for values up to `most`.
    """
    if not is_open(size):
        return size <= most
    wish = size.tape.computed(
        f"{size.name} if {size.name} <= {most} else 0", size.value * (size.value <= most)
    )
    if not any(wish is earlier for earlier in size.tape.wishes):
        size.tape.wishes.append(wish)
    return False


def is_long(size: int, fewest: int) -> bool:
    """Likewise, whether `size` is at least `fewest`. All such sizes share one wish."""
    return is_short(greatest(fewest + 1 - size, 1), 1)


def is_one(size: object) -> bool:
    """Whether an axis of this size may be left out, where keeping it is right too. An open one is kept."""
    return (type(size) is int or not is_open(size)) and size == 1


def are_alike(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes are equal, where it is right too to broadcast a size of 1 to an open one."""
    if len(a) != len(b):
        return False
    if is_recording.get() and any(is_open(m) and is_one(n) for m, n in (*zip(a, b), *zip(b, a))):
        return False
    return a == b


def plain(x: Any) -> Any:
    """`x`, with each size within its tuples, lists, slices and dataclasses pinned and made an int."""
    if type(x) is Free:
        return x.pinned()
    if isinstance(x, tuple):
        return tuple.__new__(type(x), map(plain, x))
    if type(x) is list:
        return list(map(plain, x))
    if type(x) is slice:
        return slice(*map(plain, (x.start, x.stop, x.step)))
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        changed = {name: plain(value) for name, value in vars(x).items() if _holds_free(value)}
        return dataclasses.replace(x, **changed) if changed else x
    return x


def key_of(x: Hashable) -> Hashable:
    """A key that pins no size. Sizes that are only equal by chance get different ones."""
    if not is_recording.get():
        return x
    return x.name if type(x) is Free else tuple(map(key_of, x)) if isinstance(x, tuple) else x
