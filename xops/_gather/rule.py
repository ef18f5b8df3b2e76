"""The index rule: what every gather and scatter does with an index, in each mode."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import arguments, graph
from xops._ir.conversions import widened
from xops._ir.dtypes import DType, bool_, int64, uint64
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
    position = graph.apply(_from_start, int64, indices, n, options=(indices.dtype, wraps))
    fits = indices.dtype.is_integer and surely((-size if wraps else 0) <= indices.dtype.min)
    if mode is DROP or (fits and surely(indices.dtype.max < size)):
        return Located(position, None)  # a table of 256 at uint8 needs no check, and no wait for a GPU
    if size and mode == "clip":
        return Located(graph.apply(_clipped, int64, position, n), None)
    if size and mode == "wrap":
        return Located(graph.apply(_wrapped, int64, position, indices, n, options=(indices.dtype,)), None)
    found = graph.apply(below, bool_, position, n)
    position = graph.apply(_or_first, int64, position, found)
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
def _from_start(xp: Namespace, index: Value, n: Value, dtype: DType, wraps: bool) -> Value:
    """`index` counted from the start. It lies in [0, n) just if it is valid."""
    if dtype.is_float:
        usable = (xp.abs(index) <= xp.astype(n, dtype)) & (index == xp.trunc(index))
        index = xp.where(usable, xp.astype(xp.where(usable, index, xp.constant(0, dtype)), int64), n)
    else:
        index = xp.astype(index, int64)
    if dtype.kind == "u":
        return xp.where(index < 0, n, index) if dtype is uint64 else index
    return xp.where(index < 0, index + n, index) if wraps else index


@element(flat)
def _clipped(xp: Namespace, position: Value, n: Value) -> Value:
    return xp.clip(position, xp.constant(0, int64), n - 1)


@element(flat)
def _wrapped(xp: Namespace, position: Value, index: Value, n: Value, dtype: DType) -> Value:
    def modulo() -> Value:
        if dtype is uint64:
            return xp.astype(xp.remainder(index, xp.astype(n, uint64)), int64)
        signed = xp.astype(index, int64)
        rest = xp.remainder(xp.where(signed < 0, ~signed, signed), n)
        return xp.where(signed < 0, n - 1 - rest, rest)

    return xp.where_rare(~xp.below(position, n), modulo, position)


@element(flat)
def _or_first(xp: Namespace, position: Value, found: Value) -> Value:
    return xp.where(found, position, xp.constant(0, int64))


@element(flat)
def _if_wanted(xp: Namespace, found: Value, wanted: Value) -> Value:
    return found | ~wanted
