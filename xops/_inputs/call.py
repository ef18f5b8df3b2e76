"""A call of a public function, whose arguments a rule reads and changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xops._ir.graph import Shape
from xops._ir.windows import Window
from xops._pool.geometry import adaptive_windows, sliding_windows
from xops._pool.stencils import footprint_of, weights_of


class Call(dict[str, Any]):
    """The arguments by name. Calling it calls the function, with any `changes` to those that it has."""

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any], first: str) -> None:
        super().__init__(arguments)
        self.function, self.first = function, first

    def __call__(self, **changes: object) -> Any:
        arguments = {name: changes.get(name, value) for name, value in self.items()}
        return self.function(arguments.pop(self.first), **arguments)

    def window(self) -> object:
        """A pool's window, whether it was given as such, as a footprint or as weights."""
        if self.get("footprint") is not None:
            return footprint_of(self["footprint"]).window
        return self.get("window") if self.get("weights") is None else weights_of(self["weights"]).window

    def windows(self, shape: Shape) -> list[Window | None]:
        """A pool's windows along each axis of `shape`, with None for an axis that it leaves alone."""
        if "size" in self:
            return adaptive_windows(shape, self["size"], self["axes"])
        options = self["axes"], self["stride"], self["padding"], self["dilation"], self["ceil_mode"]
        return sliding_windows(shape, self.window(), *options, self.get("pad_mode") is not None)
