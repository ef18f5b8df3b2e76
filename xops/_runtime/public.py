"""The one registration of a function that torch.compile must not look into.

It costs an eager call nothing, and does not import torch. Dynamo traces a function's
`_torchdynamo_inline` in its place, which here leads to a stand-in of the torch backend.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from xops import _forks

Function = TypeVar("Function", bound=Callable[..., object])

_BACKEND = "xops_backends.libraries.torch.compile"


class Public(NamedTuple):
    path: str  # "module:name"
    results: int  # how many arrays it gives


def public(results: int = 1, stand_in: str = "call") -> Callable[[Function], Function]:
    """Have Dynamo trace the backend's function `stand_in` wherever the decorated one is called."""

    def register(function: Function) -> Function:
        entry = Public(f"{function.__module__}:{function.__qualname__}", results)

        def traced(*args: object, **kwargs: object) -> object:
            return getattr(_forks.imported(_BACKEND), stand_in)(entry, *args, **kwargs)

        vars(function)["_torchdynamo_inline"] = traced
        return function

    return register
