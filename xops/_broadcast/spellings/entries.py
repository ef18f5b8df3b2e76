"""An entry of the table: one spelling of an operation, and how its arguments map to the operation's."""

from __future__ import annotations

import ast
import enum
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xops import _forks
from xops._broadcast.refusals import OUTSIDE, NotTraceable
from xops._broadcast.spellings import basics, making, masks
from xops._broadcast.spellings.basics import Given
from xops._broadcast.spellings.masks import Selected
from xops._broadcast.spellings.repeats import remembered
from xops._runtime.dialects import NUMPY_RULES

# For each parameter of the operations, the libraries' other names for it. An operation's own name wins.
_SYNONYMS = {
    "x": "a input self arr array ary m prototype element elements x1 tensor dst",
    "other": "b x2 exponent values",
    "arrays": "tup tensors",
    "axis": "dim dims axes",
    "keepdims": "keepdim",
    "correction": "ddof",
    "order": "ord p",
    "shape": "size newshape",
    "min": "a_min",
    "max": "a_max",
    "first": "axis1 dim0 axis0",
    "second": "axis2 dim1",
    "axis1": "dim1",
    "axis2": "dim2",
    "shift": "shifts",
    "repeats": "reps dims",
    "sections": "indices_or_sections split_size_or_sections split_size",
    "indices": "index input",
    "values": "test_elements",
    "value": "src",
    "edges": "boundaries sorted_sequence",
    "k": "diagonal",
    "training": "train use_input_stats",
}
# Options that change a result's layout or how it is computed, but none of its values.
_HARMLESS = frozenset(["order", "subok", "casting", "memory_format", "non_blocking", "assume_unique", "kind"])
_HARMLESS |= {"_stacklevel", "cudnn_enable", "cudnn_enabled"}
# No operation has these options, so they may only be off: False or 0. Any other must be None, since a
# zero may mean something, as in ``np.std(x, mean=0.0)``.
_OFF = frozenset(
    [
        "copy",
        "pin_memory",
        "requires_grad",
        "return_indices",
        "returned",
        "sparse",
        "sparse_grad",
    ]
)


class Family(enum.Enum):
    ELEMENTWISE = "Elementwise"
    ACTIVATIONS = "Activations"
    REDUCTIONS = "Reductions"
    NORMS = "Softmax, norms and losses"
    MOVEMENT = "Movement"
    SPLITS = "Splits"
    INDEXING = "Indexing and search"
    ARRAYS = "New arrays and conversions"
    QUESTIONS = "Questions"


class _Signature(NamedTuple):
    by_position: list[str]
    rest: str | None  # takes all further arguments, or one sequence of them
    defaults: dict[str, Any]
    known: frozenset[str]  # the operation's parameters


class Entry:
    """`place` is "np", "torch", "F" or "xp" for a function, and "ndarray" or "Tensor" for a method.

    `parameters` is the text of the spelling's parameters by the operation's names, or None for the
    operation's own. A default that follows a star fixes an option of the operation.
    """

    def __init__(
        self, family: Family, operation: Callable[..., Any], place: str, name: str, parameters: str | None
    ) -> None:
        self.family, self.operation, self.place, self.parameters = family, operation, place, parameters
        self.name, self.is_attribute = name.removeprefix("."), name.startswith(".")
        self.is_in_place = name.endswith("_") and family is not Family.ARRAYS

    def __repr__(self) -> str:
        return f"{self.place}.{self.name}"

    @property
    def may_give_several(self) -> bool:
        returned = self.operation.__annotations__["return"]
        return any(kind in returned for kind in ("tuple", "list", "Extremes", "Range"))

    @_forks.cached_property
    def _signature(self) -> _Signature:
        own = list(inspect.signature(self.operation).parameters)
        if self.parameters is None:
            return _Signature(own, None, {}, frozenset(own))
        given: Any = ast.parse(f"lambda {self.parameters}: 0", mode="eval").body
        names, rest = [arg.arg for arg in given.args.args], given.args.vararg
        pairs = [
            *zip(names[::-1], given.args.defaults[::-1]),
            *zip([arg.arg for arg in given.args.kwonlyargs], given.args.kw_defaults),
        ]
        defaults = {name: ast.literal_eval(value) for name, value in pairs}
        return _Signature(names, rest and rest.arg, defaults, frozenset(own))

    def __call__(self, *args: Given, **kwargs: Given) -> Any:
        trace = basics.current()
        if self.place == "np" and trace.dialect is not NUMPY_RULES:
            return trace.speaking(NUMPY_RULES, remembered, self._spelled, trace, args, kwargs)
        return remembered(self._spelled, trace, args, kwargs)

    def _spelled(self, args: tuple[Given, ...], kwargs: dict[str, Given]) -> Any:
        if Selected in map(type, (*args, *kwargs.values())):
            return self._on_selected(args, kwargs)
        given = self._bound(args, kwargs)
        out = given.pop("out", None)
        if given.pop("inplace", False) or self.is_in_place:
            out = args[0]
        result = self.operation(**given)
        return result if out is None or out is result else basics.store(out, result)

    def _bound(self, args: tuple[Given, ...], kwargs: dict[str, Given]) -> dict[str, Given]:
        by_position, rest, defaults, known = self._signature
        given, more = dict(zip(by_position, args)), args[len(by_position) :]
        if rest and more:
            given[rest] = _collected(rest, more)
        elif more:
            raise NotTraceable(f"{self} with {len(args)} arguments by position", "give the options by name")
        for name, value in kwargs.items():
            if name not in known:
                name = next(
                    (own for own in _OWN_NAMES.get(name, ()) if own in known and own not in given), name
                )
            if name in given:
                raise TypeError(f"broadcast: {self} got two values for {name}")
            given[name] = value
        for name, value in list(given.items()):
            if value is _NOT_GIVEN or (value is None and name == "correction"):
                del given[name]
            elif name not in known and name not in ("out", "inplace"):
                if name == "device":
                    making.check_device(value)
                elif name not in _HARMLESS and not _is_unset(name, value):
                    raise NotTraceable(f"{self} with {name}=", f"leave that out, or {OUTSIDE}")
                del given[name]
        return {**defaults, **given}

    def _on_selected(self, args: tuple[Given, ...], kwargs: dict[str, Given]) -> Any:
        if self.family in (Family.ELEMENTWISE, Family.ACTIVATIONS) and "axis" not in self._signature.known:
            return masks.elementwise(self, args, kwargs)
        given = self._bound(args, kwargs)
        x = given.pop("x", None)
        is_whole = all(given.get(name) is None for name in ("axis", "keepdims", "where", "out", "other"))
        if type(x) is not Selected or self.family is not Family.REDUCTIONS or not is_whole:
            raise next(x for x in (*args, *kwargs.values()) if type(x) is Selected).refusal
        if "where" not in self._signature.known:
            raise x.refusal
        given["where"] = basics.spread_like(x.mask, x.values)
        return self.operation(x.values, **given)


def _collected(name: str, args: tuple[Given, ...]) -> Given:
    """The value of a starred parameter: ``x.reshape(2, 3)`` means what ``x.reshape((2, 3))`` does."""
    if len(args) == 1 and isinstance(args[0], list | tuple) and name not in ("args", "arrays"):
        return args[0]
    return None if name == "axis" and args[0] is None else args


def _is_unset(name: str, value: object) -> bool:
    return value is None or (name in _OFF and type(value) in (bool, float) and not value)


_NOT_GIVEN: object = inspect.signature(np.sum).parameters["keepdims"].default
_OWN_NAMES: dict[str, list[str]] = {}
for _own, _names in _SYNONYMS.items():
    for _name in _names.split():
        _OWN_NAMES.setdefault(_name, []).append(_own)
