"""The nodes that xops puts in Dynamo's graph: one for a call of an op, and one for a fused function.

Dynamo does not look inside them. The stage after it runs each on fake tensors, as ordinary Python,
which goes through `run` and makes the plan. A node takes and gives only tensors and constants, so
everything else travels as a `values.Form`.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from xops._broadcast.calls import fused_call
from xops._broadcast.spellings.table import TABLE
from xops._broadcast.stand_in import Traced
from xops._broadcast.trace import current_trace
from xops._cast.qarray import QArray, flattened, unflattened
from xops._cast.qtype import keeps_arrays
from xops._ir import dtypes
from xops._ir.symbols import pinned
from xops._runtime.options import holds_symbol
from xops_backends.libraries.torch.values import Form, Sizes, decoded, encoded

# What a tape holds for a step: the path of a function, the form of its (args, kwargs), and whether
# NumPy's promotion holds. It is a plain tuple, since Dynamo lets no other class into a graph.
Entry = tuple[str, Form, bool]
ARGUMENT = "argument"  # in place of a path: the step gives the stand-in for a tensor

Tensors = tuple[torch.Tensor, ...]

_REFUSALS = (TypeError, ValueError, IndexError)
_last_form: list[Form] = [()]  # Dynamo traces under a lock, and reads this right after the node


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(path: str, arguments: Form, *given: torch.Tensor) -> Tensors:
    def called(arguments: Form, tensors: Tensors) -> object:
        args, kwargs = decoded(arguments, tensors)
        return pkgutil.resolve_name(path)(*args, **kwargs)

    return _run(called, arguments, given)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def replay(tape: Sequence[Entry], returned: Form, out: Form, *given: torch.Tensor) -> Tensors:
    """The fused function that takes the steps of `tape`, and returns `returned`."""

    def called(tape: Form, tensors: Tensors) -> object:
        fn = functools.partial(_play, tape, returned, tensors)
        return fused_call(fn, tensors[:1], {}, decoded(out, tensors), False)

    return _run(called, tuple(tape), given)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def describe(tape: Sequence[Entry], step: Form, *tensors: torch.Tensor) -> Tensors:
    """The shape of what `step` gives, and the name of its dtype or None for a QArray."""

    def facts(x: Traced | QArray) -> object:
        return Sizes(tuple(x.shape)), None if isinstance(x, QArray) else dtypes.resolve(x.dtype).name

    return _about(facts, tape, step, tensors)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def outline(tape: Sequence[Entry], step: Form, *tensors: torch.Tensor) -> Tensors:
    """The name of the type of sequence that `step` gives and its length, or None for an array."""

    def facts(x: object) -> object:
        return (type(x).__name__, len(x)) if isinstance(x, tuple | list) else (None, 1)

    return _about(facts, tape, step, tensors)


def _about(facts: Callable[[Any], object], tape: Sequence[Entry], step: Form, tensors: Tensors) -> Tensors:
    found = []

    def fn(first: Traced) -> object:
        found.append(facts(_play(tape, step, tensors, first)))
        return first

    fused_call(fn, tensors[:1], {}, None, False)
    return _handed_back(found[0])


def result_of(tensors: Tensors) -> Any:
    """What the node that has just given `tensors` stands for."""
    return decoded(_form_of_result(), tensors)


def call_method(x: Traced | QArray, name: str, /, *args: object, **kwargs: object) -> object:
    """A step that calls a method of the stand-in that an earlier step gave."""
    if type(x) is QArray:
        raise TypeError(f"broadcast: a QArray has no {name}; cast it first")
    return getattr(x, name)(*args, **kwargs)


def call_entry(place: str, name: str, /, *args: object, **kwargs: object) -> object:
    """A step that calls a spelling of the table."""
    return TABLE[place, name](*args, **kwargs)


def _play(tape: Sequence[Entry], returned: Form, tensors: Sequence[torch.Tensor], first: Traced) -> Any:
    """Take the steps on the stand-ins of the ordinary tracer, of which `first` is that of tensor 0."""
    trace, steps = current_trace.get(), list[object]()
    assert trace is not None
    trace.trust(*tensors)  # the tape has copied those that might change
    for path, arguments, by_numpy in tape:
        args, kwargs = decoded(arguments, tensors, steps)
        if path == ARGUMENT:
            steps.append(first if not steps and args[0] is tensors[0] else trace.argument(*args))
        else:  # as a fused function within this one, which gives the step its own promotion
            step = functools.partial(pkgutil.resolve_name(path), *args, **kwargs)
            steps.append(fused_call(step, (), {}, None, by_numpy))
    return decoded(returned, tensors, steps)


def _run(function: Callable[[Form, Tensors], object], form: Form, tensors: Tensors) -> Tensors:
    """Some backends call a node again on real tensors, where it must give as many."""
    token = keeps_arrays.set(True)
    try:
        return _handed_back(_pinning_if_refused(function, form, tensors))
    finally:
        keeps_arrays.reset(token)


def _pinning_if_refused(function: Callable[[Form, Tensors], object], form: Form, tensors: Tensors) -> object:
    """``function(form, tensors)``, and if it raises, again with numbers in place of symbols.

    Those in `form` go first, since some arguments cannot be symbols. Then an error names the true sizes.
    """
    with contextlib.suppress(*_REFUSALS):
        return function(form, tensors)
    form = pinned(form)
    with contextlib.suppress(*_REFUSALS):
        return function(form, tensors)
    return function(form, tuple(x.expand(pinned(x.shape)) if holds_symbol(x.shape) else x for x in tensors))


def _handed_back(result: object) -> Tensors:
    tensors: list[torch.Tensor] = []
    _last_form[0] = encoded(_with_sizes(result), tensors)
    return tuple(tensors)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _form_of_result() -> Form:
    return _last_form[0]


def _with_sizes(x: Any) -> object:
    """`x`, with the length of each packed QArray as `Sizes`."""
    if type(x) in (tuple, list):
        return type(x)(map(_with_sizes, x))
    if type(x) is not QArray:
        return x
    data, qtype, length, real = flattened(x)
    return unflattened(data, qtype, cast(int, None if length is None else Sizes((length,))), real)
