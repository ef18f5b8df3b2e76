"""What Dynamo traces in place of the functions that are registered with `xops._runtime.public`.

Each call becomes one of `nodes`, or a step on the `tape` of the fused function that makes it. A call
whose arguments no graph can hold breaks the graph, and runs eagerly.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from xops._broadcast import calls
from xops._cast.qarray import QArray, finished, flattened
from xops._gather.sparse import run_sparsely
from xops._runtime.blanks import blank
from xops._runtime.dispatch import run
from xops._runtime.public import Public
from xops_backends.libraries.torch import nodes
from xops_backends.libraries.torch.private import keep_dynamo_out
from xops_backends.libraries.torch.tape import Args, Kwargs, Step, Tape, tape_of
from xops_backends.libraries.torch.values import NotEncodable, encoded

keep_dynamo_out(run)
keep_dynamo_out(run_sparsely)
keep_dynamo_out(blank)
keep_dynamo_out(calls.fused_call)


def call(public: Public, /, *args: object, **kwargs: object) -> Any:
    if (tape := tape_of(args, kwargs)) is not None:
        return tape.call(public, args, kwargs)
    if kwargs.get("sparse_grad") and torch.is_grad_enabled():  # a compiled graph has no sparse tensors
        return _outside_the_graph(public.path, args, kwargs)
    tensors: list[torch.Tensor] = []
    try:
        arguments = encoded((args, kwargs), tensors)
    except NotEncodable:
        return _outside_the_graph(public.path, args, kwargs)
    result = nodes.result_of(nodes.call(public.path, arguments, *tensors))
    return result if kwargs.get("out") is None else _written(kwargs["out"], result)


def construct(public: Public, self: Any, /, *args: object, **kwargs: object) -> None:
    """For an ``__init__``: the node calls the class, and `self` takes the slots of what that gives.

    In a fused function that may be a step, which then fills every slot.
    """
    made = call(Public(public.path.removesuffix(".__init__"), 1), *args, **kwargs)
    for slot in type(self).__slots__:
        setattr(self, slot, made if isinstance(made, Step) else getattr(made, slot))


def fused_call(
    public: Public, fn: Callable[..., object], args: Args, kwargs: Kwargs, out: object, by_numpy: bool
) -> object:
    if (outer := tape_of(args, kwargs)) is not None:
        return outer.traced(fn, args, kwargs, by_numpy, outer.captured_argument)
    tape = Tape()
    try:
        returned = tape.traced(fn, args, kwargs, by_numpy, tape.argument)
        result = tape.replay(returned, out)
    except NotEncodable:
        return _outside_the_graph(public.path, (fn, args, kwargs, out, by_numpy), {})
    if out is not None:
        return _written(out, result)
    is_named_tuple = isinstance(returned, tuple) and type(returned) is not tuple
    return type(returned)(*result) if is_named_tuple else result


def _written(out: object, result: Any) -> object:
    """`out`. Of a QArray the node wrote the codes, but set the rest on a copy."""
    if isinstance(out, QArray):
        finished(out, *flattened(result))
    elif isinstance(out, (tuple, list)):
        for pair in zip(out, result):
            _written(*pair)
    return out


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(path: str, args: Args, kwargs: Kwargs) -> object:
    return pkgutil.resolve_name(path)(*args, **kwargs)
