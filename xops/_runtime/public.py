"""The one registration of a function that torch.compile must not look into.

It costs an eager call nothing, and does not import torch. Dynamo traces a function's
`_torchdynamo_inline` in its place, which here leads to a stand-in of the torch backend.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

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
            _load_backend()
            return getattr(sys.modules[_BACKEND], stand_in)(entry, *args, **kwargs)

        vars(function)["_torchdynamo_inline"] = traced
        return function

    return register


def _load_backend() -> None:
    importlib.import_module(_BACKEND)


vars(_load_backend)["_dynamo_marked_constant"] = True  # so Dynamo runs it for real
