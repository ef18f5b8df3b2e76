"""What a fused function gets for a masked array: stand-ins for data and mask, under `numpy.ma`'s rules."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xops._broadcast.calls import fused_call
from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings.entries import Family
from xops._broadcast.spellings.overrides import entries_of
from xops._broadcast.spellings.table import TABLE
from xops._inputs.masks import Array, check_out, filled, joined, neutral, parts_of, written
from xops._inputs.results import arrays_in, in_form_of
from xops._runtime.naming import naming
from xops._runtime.wrappers import WrappedSymbolic, Wrapper

Function = Callable[..., Any]

_INSTEAD = "write x.filled(value), or compute on x.data and x.mask"
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.fmod)
_TINY = np.finfo(float).tiny
# Of the functions in the families of `_RULES`, those whose masks would need another rule.
_REFUSED = {"select", "diff", "gradient", "outer", "pad", "tril", "triu", "append"}
_REFUSED |= {"broadcast_arrays", "meshgrid"}


def fused(fn: Function, values: Sequence[object], out: Any, by_numpy: bool) -> object:
    """``fused_call(fn, values, ...)``, whose arguments and results are each a data and a mask."""
    returned, outs = list[Any](), [] if out is None else arrays_in(out)

    def on_parts(*given: Array) -> list[object]:
        pairs = zip(given[::2], given[1::2])
        returned.append(fn(*[data if mask is None else Masked(data, mask) for data, mask in pairs]))
        with naming("broadcast"):
            for target, x in zip(outs, arrays_in(returned[0])):
                check_out(target, is_masked=type(x) is Masked)
        return _present(map(parts_of, arrays_in(returned[0])))

    # A mask is written last, since it may be an argument's or a view of one value.
    targets = [
        (data, mask if mask is None else np.empty(mask.shape, bool)) for data, mask in map(parts_of, outs)
    ]
    parts = [part for x in values for part in parts_of(x)]
    computed = iter(fused_call(on_parts, parts, {}, _present(targets) or None, by_numpy))
    for x, (_, mask) in zip(outs, targets):
        if mask is not None:
            written(x, mask)
    results = [
        joined(next(computed), next(computed), values[0]) if type(x) is Masked else next(computed)
        for x in arrays_in(returned[0])
    ]
    return in_form_of(returned[0], results) if out is None else out


def _present(pairs: Iterable[tuple[Array, Array | None]]) -> list[Array]:
    return [part for data, mask in pairs for part in ([data] if mask is None else [data, mask])]


def _data(x: Any) -> Any:
    """`x` without the masks of any arrays in it."""
    return type(x)(map(_data, x)) if type(x) in (list, tuple) else parts_of(x)[0]


def _mask(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_mask, x))
    data, mask = parts_of(x)
    return np.zeros(np.shape(data), bool) if mask is None else mask


def _on_data(function: Function, *args: object, **kwargs: object) -> Any:
    return function(*_data(args), **{name: _data(x) for name, x in kwargs.items()})


def _masked(data: Array, *masks: Array | None) -> Masked:
    """With a mask of its own, which an assignment may change."""
    union = functools.reduce(operator.or_, [x for x in masks if x is not None])
    return Masked(data, np.zeros_like(data, dtype=bool) | union)


def _elementwise(function: Function, *args: object, **kwargs: object) -> Masked:
    if kwargs.get("out") is not None and kwargs["out"] is not args[0]:
        raise NotTraceable("out= beside a masked array", "assign the result")
    masks = [parts_of(x)[1] for x in (*args, *kwargs.values())]
    return _masked(_on_data(function, *args, **kwargs), *masks)


def _looked_up(function: Function, x: object, *args: object, **kwargs: object) -> Masked:
    if type(x) is not Masked or Masked in map(type, (*args, *kwargs.values())):
        raise NotTraceable("searching in a masked array", _INSTEAD)
    return _masked(function(x.data, *args, **kwargs), x.mask)


def _where(function: Function, condition: object, first: object, second: object) -> Masked:
    chosen = function(_data(condition), _mask(first), _mask(second))
    return _masked(_on_data(function, condition, first, second), chosen, parts_of(condition)[1])


def _moved(function: Function, x: object, *args: object, **kwargs: object) -> Any:
    if Masked in map(type, (*args, *kwargs.values())):
        raise NotTraceable("a masked array of positions", "write xops.gather, or np.where for a condition")
    data, mask = (function(part, *args, **kwargs) for part in (_data(x), _mask(x)))
    return type(data)(map(Masked, data, mask)) if isinstance(data, list | tuple) else Masked(data, mask)


def _reduced(name: str, x: Masked, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
    """Of the elements that are not masked."""
    over: dict[str, Any] = {"axis": axis, "keepdims": keepdims}
    count = x.count(**over)
    if name in ("var", "std"):
        squares = np.square(x - _reduced("mean", x, axis, keepdims=True, dtype=options.pop("dtype", None)))
        count = count - options.pop("ddof", 0)
        variance = _reduced("sum", squares, **over, **options).data / count
        return Masked(np.sqrt(variance) if name == "std" else variance, count <= 0)
    if name == "mean":
        is_half = x.dtype == np.float16 and options.get("dtype") is None  # whose sum may overflow
        x = x.astype(np.float32) if is_half else x
        mean = _reduced("sum", x, **over, **options).data / count
        return Masked(mean.astype(np.float16) if is_half else mean, count == 0)
    op = {"any": "sum", "all": "prod"}.get(name, name.removeprefix("arg"))
    result = getattr(np, name)(x.filled(neutral(op, x.data)), **over, **options)
    return result if name.startswith("arg") else Masked(result, count == 0)


def _skipping(name: str) -> Function:
    return lambda function, *args, **kwargs: _reduced(name, *args, **kwargs)


_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin")
# How a spelling treats masks: by its name, or else by its family.
_RULES: dict[str | Family, Function] = {
    Family.ELEMENTWISE: _elementwise,
    Family.MOVEMENT: _moved,
    Family.SPLITS: _moved,
    Family.QUESTIONS: _on_data,
    **{name: _skipping(name) for name in _REDUCTIONS},
    "amax": _skipping("max"),
    "amin": _skipping("min"),
    "where": _where,
    "take": _moved,
    **dict.fromkeys(("isin", "digitize", "interp"), _looked_up),
    **dict.fromkeys(("copy", "zeros_like", "ones_like", "full_like", "empty_like", "real"), _elementwise),
}


def _rule(name: str, family: Family | None) -> Function:
    if name in _REFUSED or not (rule := _RULES.get(name) or (family and _RULES.get(family))):
        raise NotTraceable(f"{name!r} of a masked array", _INSTEAD)
    return rule


class Masked(NDArrayOperatorsMixin, WrappedSymbolic):
    __slots__ = ("data", "mask")
    __array_priority__ = 100  # so that a plain stand-in leaves its operators to this
    wrapper = Wrapper.MASKED

    def __init__(self, data: Array, mask: Array) -> None:
        self.data, self.mask = data, mask

    @property
    def refusal(self) -> NotTraceable:
        return NotTraceable("this use of a masked array", _INSTEAD)

    def filled(self, fill_value: float) -> Array:
        return filled(self.data, self.mask, fill_value)

    def count(self, axis: Any = None, keepdims: bool = False) -> Array:
        return np.sum(~self.mask, axis=axis, keepdims=keepdims)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "device"):
            return getattr(self.data, name)
        entry = TABLE.get(("ndarray", name))
        rule = _rule(name, entry.family if entry else None)
        if entry and entry.is_attribute:
            return rule(operator.attrgetter(name), self)
        return functools.partial(rule, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), self)

    def __array_function__(self, function: Function, types: object, args: Any, kwargs: Any) -> object:
        if (entry := entries_of("numpy").get(function)) is None:
            return _on_data(function, *args, **kwargs)  # which refuses it
        return _rule(entry.name, entry.family)(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Masked:
        (out,) = kwargs.pop("out", [None])
        if method != "__call__" or "where" in kwargs or not (out is None or type(out) is Masked):
            raise self.refusal
        result = _elementwise(ufunc, *inputs, **kwargs)
        if ufunc in _DIVISIONS:
            a, b = _data(inputs)
            result.mask = result.mask | (np.abs(a) * _TINY >= np.abs(b))
        elif is_outside_domain := np.ma.core.ufunc_domain.get(ufunc):  # type: ignore[attr-defined]
            result.mask = result.mask | is_outside_domain(*_data(inputs))
        if out is None:
            return result
        np.copyto(out.data, result.data)
        np.copyto(out.mask, result.mask)
        return out

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return np

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotTraceable(
            "giving a masked argument to np.asarray, numpy.ma or a captured masked array",
            f"write x.astype(dtype), pass all masked arrays as arguments, or {_INSTEAD}",
        )

    def __getitem__(self, key: object) -> Masked:
        return _moved(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: object) -> None:
        data, mask = parts_of(value)
        where = key.filled(False) if type(key) is Masked and key.dtype == bool else key
        if value is not np.ma.masked:
            self.data[where] = data
        if mask is not None or where is key:  # a masked key unmasks nothing
            self.mask[where] = False if mask is None else mask

    def __iter__(self) -> Iterator[Masked]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.data)

    def __bool__(self) -> bool:
        return bool(self.data)  # which refuses it


def _arithmetic(ufunc: np.ufunc, is_reflected: bool) -> Callable[[Masked, object], Masked]:
    """Unlike its ufuncs, these operators of `numpy.ma` take a number as 64-bit, and mask what they spoil."""

    def method(x: Masked, other: object) -> Masked:
        if isinstance(other, int | float):
            x = x.astype(np.result_type(x.dtype, np.asarray(other)))
        result: Any = ufunc(other, x) if is_reflected else ufunc(x, other)
        if ufunc in (np.divide, np.floor_divide, np.power):
            result.mask = result.mask | ~np.isfinite(result.data)
        return result

    return method


_OPERATORS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "pow": np.power}
for _name, _ufunc in (_OPERATORS | {"truediv": np.divide, "floordiv": np.floor_divide}).items():
    setattr(Masked, f"__{_name}__", _arithmetic(_ufunc, is_reflected=False))
    setattr(Masked, f"__r{_name}__", _arithmetic(_ufunc, is_reflected=True))
