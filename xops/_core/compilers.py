"""Keeps torch.compile out of the planner, at no cost to an eager call and without importing torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def stand_in_under_compile(function: Any, stand_in: str = "call") -> None:
    """Have Dynamo trace the function `stand_in` of `torch_compile` wherever `function` is called."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        from xops_backends.libraries import torch_compile  # Dynamo runs an import for real

        call: Callable[..., Any] = getattr(torch_compile, stand_in)
        return call(name, *args, **kwargs)

    name = f"{function.__module__}:{function.__qualname__}"
    function._torchdynamo_inline = traced
