"""What the devices' stencils share: the order of their axes, and what a position in the padding reads."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import boundaries
from xops._ir.dtypes import bool_
from xops._ir.windows import Window
from xops_backends.codegen.arguments import Argument, Arguments
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.frame import Frame


class Axis(NamedTuple):
    """A `Window` in a schedule."""

    length: Argument
    before: Argument
    end: Argument  # of the padding
    size: Argument
    stride: Argument
    dilation: Argument

    @staticmethod
    def of(w: Window, arguments: Arguments) -> Axis:
        fields = w.length, w.before, w.length + w.after, w.size, w.stride, w.dilation
        return Axis(*map(arguments.integer, fields))

    def start(self, k: Frame, window: Scalar) -> Vec:
        """Where that window starts, which may be in the padding."""
        return window * k.size(self.stride) - k.size(self.before)


class Place(NamedTuple):
    """What lies at a position: an element that `is_loaded`, else the constant if it `has_value`."""

    is_loaded: Vec
    has_value: Vec

    @staticmethod
    def inside(k: Frame) -> Place:
        return Place(*[k.b.constant(True, bool_)] * 2)

    def at(self, k: Frame, axis: Axis, position: Vec, mode: str | None) -> tuple[Vec, Place]:
        """Also at `position` along one more axis. Gives the coordinate to load from, which is in range."""
        length, is_valued = k.size(axis.length), position < k.size(axis.end)
        is_loaded = is_valued if mode in boundaries.MODES else k.xp.below(position, length)
        rule = mode if mode in boundaries.MODES else "edge"
        source = boundaries.source(k.xp, position, length, rule)  # type: ignore[arg-type]
        return source, Place(self.is_loaded & is_loaded, self.has_value & is_valued)  # type: ignore[return-value]
