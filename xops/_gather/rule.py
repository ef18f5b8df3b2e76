"""The index rule: what every gather and scatter does with an index, in each mode."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import arguments, graph, positions
from xops._ir.conversions import widened
from xops._ir.dtypes import bool_, int64
from xops._ir.element import element, flat
from xops._ir.functions import below
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._ir.symbols import is_symbol, surely

MODES = ("raise", "clip", "wrap", "fill")
DROP = object()  # the mode of a scatter that leaves out the positions that are out of range


class Located(NamedTuple):
    """A position that is safe to read, and under mode="fill" whether it is the one asked for."""

    position: Node
    found: Node | None


def locate(
    indices: Node,
    size: int,
    mode: object,
    wrap_negative: object = True,
    *,
    wanted: Node | None = None,
    suffix: tuple[int, ...] = (),
    argument: str = "indices",
) -> Located:
    """Where `indices` point along an axis of `size`.

    Only `wanted` indices can raise. Messages call them `argument`, and add `suffix` to their position.
    """
    mode = mode if mode is DROP else arguments.choice(mode, "mode", MODES)
    wraps = arguments.flag(wrap_negative, "wrap_negative")
    if indices.dtype.kind not in "iuf":
        raise TypeError(f"{argument} must be integers, not {indices.dtype}")
    if indices.dtype.is_float and mode in ("clip", "wrap"):
        raise TypeError(f"indices of dtype {indices.dtype} need mode 'raise', 'fill' or 'drop', not {mode!r}")
    indices, n = widened(indices), graph.constant(size)
    position = graph.apply(positions.from_start, int64, indices, n, options=(indices.dtype, wraps))
    fits = indices.dtype.is_integer and surely((-size if wraps else 0) <= indices.dtype.min)
    if mode is DROP or (fits and surely(indices.dtype.max < size)):
        return Located(position, None)  # a table of 256 at uint8 needs no check, and no wait for a GPU
    if size and mode == "clip":
        return Located(graph.apply(positions.clipped, int64, position, n), None)
    if size and mode == "wrap":
        return Located(
            graph.apply(positions.wrapped, int64, position, indices, n, options=(indices.dtype,)), None
        )
    found = graph.apply(below, bool_, position, n)
    position = graph.apply(positions.or_first, int64, position, found)
    if mode == "fill":
        return Located(position, found)

    def error(place: tuple[int, ...], index: float, size: int = size) -> Exception:
        place += suffix
        at = f" at position {place[0] if len(place) == 1 else place}" if place else ""
        return IndexError(f"index {index!r}{at} of {argument} is out of range for an axis of size {size}")

    ok = found if wanted is None else graph.apply(_if_wanted, bool_, found, wanted)
    witnesses = [indices, n] if is_symbol(size) else [indices]
    return Located(graph.require(position, ok, error, "mode" if wraps else "indices", *witnesses), None)


@element(flat)
def _if_wanted(xp: Namespace, found: Value, wanted: Value) -> Value:
    return found | ~wanted
