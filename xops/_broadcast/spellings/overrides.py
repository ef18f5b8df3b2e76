"""Where the libraries hand a call over to a stand-in: its methods, and NumPy's and torch's protocols."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xops._broadcast import namespace, refusals
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, masks
from xops._broadcast.spellings.basics import Given, call, cast, current
from xops._broadcast.spellings.entries import Entry
from xops._broadcast.spellings.indexing import get_item, set_item
from xops._broadcast.spellings.masks import Selected
from xops._broadcast.spellings.table import TABLE
from xops._broadcast.stand_in import UFUNC_NAMES, Traced
from xops._ir import dtypes
from xops._ir.functions import BY_ANY_NAME, OPERATORS, Family
from xops._runtime.adapters import library_of
from xops._runtime.dialects import NUMPY_RULES, spelled
from xops._runtime.wrappers import WrappedSymbolic

__all__ = [
    "constructor_call",
    "get_item",
    "method_of",
    "namespace",
    "numpy_call",
    "set_item",
    "stacked",
    "torch_call",
    "ufunc_call",
]

Kwargs = dict[str, Given]

_PATHS = {"np": "", "torch": "", "Tensor": "Tensor.", "F": "nn.functional."}  # within the library's module
_REDUCING_UFUNCS = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.fmax: "nanmax",
    np.fmin: "nanmin",
    np.logical_or: "any",
    np.logical_and: "all",
}


@functools.cache
def entries_of(module: str) -> dict[object, Entry]:
    """By the functions of "numpy" or of "torch", which the user has imported. Versions lack some."""
    found: dict[object, Entry] = {}
    for (place, name), entry in TABLE.items():
        if place in _PATHS and (place == "np") == (module == "numpy") and not entry.is_attribute:
            try:
                found.setdefault(operator.attrgetter(_PATHS[place] + name)(sys.modules[module]), entry)
            except AttributeError:
                continue
    return found


def method_of(x: Traced | Selected, name: str) -> Any:
    entry = TABLE.get((current().own_dialect.methods, name))
    return entry and (entry(x) if entry.is_attribute else functools.partial(entry, x))


def _attribute(name: str) -> property:
    def get(x: Traced) -> Any:
        if (found := method_of(x, name)) is None:  # it belongs to another library
            raise refusals.unknown(f"the array attribute {name!r}", name)
        return found

    return property(get, _refuse_assignment)


def _refuse_assignment(x: Traced, value: object) -> None:
    raise NotTraceable("assigning to an array's attribute", "make a new array, as reshape or view does")


for _name in ("shape", "dtype"):
    setattr(Traced, _name, getattr(Traced, _name).setter(_refuse_assignment))
for _place, _name in TABLE:
    if _place in ("ndarray", "Tensor"):
        setattr(Traced, _name, _attribute(_name))


def numpy_call(function: Callable[..., object], args: Sequence[Given], kwargs: Kwargs) -> Any:
    if (entry := entries_of("numpy").get(function)) is None:
        raise refusals.unknown(f"the function {function.__name__!r}", function.__name__)
    return entry(*args, **kwargs)


def constructor_call(name: str, x: Traced, *args: Given, **kwargs: Given) -> Traced:
    """``np.asarray(x)``, ``np.float32(x)`` or the like, which `constructors` hands over."""
    if current().own_dialect.xp is not np:
        raise NotTraceable(f"numpy.{name} of another library's array", "use array_namespace(x).asarray")
    return TABLE["np", name](x, *args, **kwargs)


def stacked(arrays: Sequence[Given]) -> Traced:
    """A list that holds stand-ins, in place of one array. Only NumPy reads it so."""
    if current().own_dialect.xp is not np:
        raise NotTraceable("a list of arrays in place of one array", "join them with stack")
    return TABLE["np", "stack"](arrays)


def ufunc_call(ufunc: np.ufunc, method: str, inputs: Sequence[Given], kwargs: Kwargs) -> Any:
    if any(isinstance(x, WrappedSymbolic) for x in inputs):
        return NotImplemented
    if "out" in kwargs:
        kwargs["out"] = kwargs["out"][0]
    if method == "reduce" and ufunc in _REDUCING_UFUNCS:
        return TABLE["np", _REDUCING_UFUNCS[ufunc]](*inputs, **{"axis": 0, **kwargs})
    if method == "outer":
        first, second = map(basics.array, inputs)
        inputs, method = (first[(..., *[None] * second.ndim)], second), "__call__"
    if method != "__call__":
        raise refusals.unknown(f"numpy.{ufunc.__name__}.{method}", method)
    if (special := sys.modules.get("scipy.special")) and ufunc in (special.erf, special.expit) and not kwargs:
        x, name = basics.array(*inputs), "erf" if ufunc is special.erf else "sigmoid"
        dtype = dtypes.resolve(ufunc(np.zeros(0, basics.dtype_of(x).numpy)).dtype)
        return current().speaking(NUMPY_RULES, call, name, cast(x, dtype))
    if ufunc not in UFUNC_NAMES:
        return numpy_call(ufunc, inputs, kwargs)
    applied = functools.partial(_applied, UFUNC_NAMES[ufunc])
    if Selected in map(type, inputs):
        return current().speaking(NUMPY_RULES, masks.elementwise, applied, inputs, kwargs)
    return current().speaking(NUMPY_RULES, lambda: applied(*inputs, **kwargs))


def _applied(name: str, *inputs: Given, out: Given = None, where: Given = True, **options: Given) -> Traced:
    dtype, casting = options.pop("dtype", None), options.pop("casting", None)
    if options.keys() - {"order", "subok"} or (where is not True and out is None):
        raise NotTraceable(f"numpy.{name} with these options", "give dtype=, out=, or where= with out=")
    if dtype is not None and BY_ANY_NAME[name].family in (Family.ARITHMETIC, Family.BITWISE):
        inputs = tuple([cast(x, basics.resolved(dtype)) for x in inputs])
    result = call(name, *inputs)
    if dtype is not None and basics.dtype_of(result) is not basics.resolved(dtype):
        raise TypeError(f"broadcast: numpy.{name} cannot give {basics.resolved(dtype)}")
    if out is None:
        return result
    if where is not True:
        everywhere = basics.store(basics.copy(basics.target(out)), result, casting == "unsafe")
        result = call("where", where, everywhere, out)
    return basics.store(out, result, casting == "unsafe")


def torch_call(function: Callable[..., object], args: Sequence[Given], kwargs: Kwargs) -> Any:
    library = library_of(args[0]) if args and type(args[0]) not in (Traced, tuple, list) else None
    symbol = library.operator_of(function) if library and len(args) == 2 and not kwargs else None
    if symbol in OPERATORS:  # with a captured tensor on its left
        applied = functools.partial(current().apply, spelled(OPERATORS[symbol].name, "operator"))
        return masks.elementwise(applied, args, {}) if type(args[1]) is Selected else applied(*args)
    tensor = sys.modules["torch"].Tensor
    if symbol or function is tensor.__setitem__:
        basics.target(args[0])  # which refuses it
    if function is tensor.__getitem__:
        return get_item(*args)
    if (entry := entries_of("torch").get(function)) is None:
        error = refusals.unknown(f"torch.{function.__name__}", function.__name__)
        if library:  # whose operator would swallow it
            current().refusal = error
        raise error
    return entry(*args, **kwargs)
