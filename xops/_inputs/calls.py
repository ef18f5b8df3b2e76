"""The one place where a call's wrappers are taken apart, and where its result is wrapped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import xops
from xops._broadcast.calls import fused_call
from xops._broadcast.constructors import rebound
from xops._inputs import masks, reading
from xops._inputs.call import Call
from xops._inputs.records import RECORDS
from xops._runtime.adapters import library_of
from xops._runtime.naming import naming
from xops._runtime.wrappers import Wrapper, holds_numbers, is_literal, loaded, wrapper_of

_NAMES = {getattr(xops, name): name for name in RECORDS}


def call(function: Callable[..., object], arguments: dict[str, Any]) -> object:
    record = RECORDS[name := _NAMES[function]]
    operands, first = [x for x in (*record.values, *record.others) if x in arguments], record.values[0]
    with naming(name):
        columns = reading.Columns(name)
        for operand in operands:
            x = arguments[operand]
            if wrapper_of(x) is Wrapper.READABLE or (operand == first and is_literal(x)):
                arguments[operand] = columns.read(x, operand, may_have_nulls=operand in record.values)
        wrappers = {wrapper_of(arguments[operand]) for operand in operands}
        run: Callable[[], object]
        if Wrapper.NAMED in wrappers:
            named = loaded("labels").NamedCall(function, arguments, operands)
            run = functools.partial(named.run, record.axes)
        elif Wrapper.MASKED in wrappers:
            run = functools.partial(masks.MaskedCall(function, arguments, operands).run, record.masks)
        else:
            run = Call(function, arguments, first)
        says_what_nan_is = arguments.get("skipna") or arguments.get("nan") is not None
        return run() if says_what_nan_is else columns.checked(run, arguments.get("out"))


def fused(
    fn: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any], out: object, by_numpy: bool
) -> object:
    """`fused_call`, where some argument is a wrapper, or where lists are the only arrays."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    has_arrays = any(library_of(x) or wrapper_of(x) for x in given.values())  # then a list may be a shape

    def with_arguments(*values: object) -> object:
        return rebound(fn)(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

    with naming("broadcast"):
        columns = reading.Columns("broadcast")
        for place, x in given.items():
            if wrapper_of(x) is Wrapper.READABLE or (not has_arrays and holds_numbers(x)):
                given[place] = columns.read(x, f"argument {place}", may_have_nulls=True)
        values = list(given.values())
        wrappers = set(map(wrapper_of, values))
        if wrappers >= {Wrapper.NAMED, Wrapper.MASKED}:
            raise TypeError("got a DataArray and a masked array; make a DataArray of both")
    if Wrapper.NAMED in wrappers or Wrapper.MASKED in wrappers:
        stand_ins = loaded("named_stand_in" if Wrapper.NAMED in wrappers else "masked_stand_in")
        run = functools.partial(stand_ins.fused, with_arguments, values, out, by_numpy)
    else:
        named = dict(zip(kwargs, values[len(args) :]))
        run = functools.partial(fused_call, fn, values[: len(args)], named, out, by_numpy)
    return columns.checked(run, out)
