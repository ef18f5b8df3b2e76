"""Forms of casts that several libraries share. Each works in place on one temporary."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xops._ir import cast_rules, formats, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType
from xops._ir.graph import Along, Node
from xops._ir.symbols import is_symbol
from xops._passes.forms import Forms, own
from xops_backends.libraries import patterns
from xops_backends.libraries.patterns import Array, Xp


def _rounded(xp: Xp, x: Array) -> Array:
    return xp.xp.round(x, out=x) if xp.overwrites else xp.round(x)


def saturate(node: Node) -> Node | None:
    """A float as an integer whose limits it holds exactly."""
    if node.element is not cast_rules.convert or not node.shape:
        return None
    source, target, rounding, _ = node.op.options
    if not source.is_float or source.is_small_float or not target.is_integer or 2 * target.bits > source.bits:
        return None
    if rounding not in ("trunc", "half_even"):
        return None

    def integers(xp: Xp, x: Array) -> Array:
        inside = xp.without_nan(x.clip(float(target.min), float(target.max)))
        return xp.astype(inside if rounding == "trunc" else _rounded(xp, inside), node.dtype)

    return own(node, integers, *node.args)


def quantize(node: Node) -> Node | None:
    if node.element is not cast_rules.quantize:
        return None
    working, storage, rounding = node.op.options
    if rounding != "half_even" or storage.bits > 16:
        return None

    def codes(xp: Xp, x: Array, scale: Array, zero: Array) -> Array:
        steps = _rounded(xp, xp.without_nan(x / cast_rules.divisor(xp, scale, working)))
        if xp.may_be_nonzero(zero):
            steps += zero
        ends = float(storage.min), float(storage.max)
        return xp.astype(xp.clipped(steps, *ends), storage.carrier)

    return _with_numbers(node, codes, working)


def dequantize(node: Node) -> Node | None:
    if node.element is not formats.integer_value:
        return None
    storage, working = node.op.options
    if storage.bits > 16 and working.bits < 64:
        return None

    def values(xp: Xp, codes: Array, scale: Array, zero: Array) -> Array:
        steps = xp.astype(codes, working)
        if xp.may_be_nonzero(zero):
            steps -= zero
        steps *= scale
        return steps

    return _with_numbers(node, values, working)


def _with_numbers(node: Node, function: Callable[..., Array], working: DType) -> Node | None:
    """`function` of the elements, the scale and the zero point, with no copy of those for each element."""
    x, *numbers = node.args
    if not x.shape:
        return None
    if blocks := _blocks(numbers):
        axis, block = blocks
        numbers = [number.args[0] if number.shape else number for number in numbers]

        def by_block(xp: Xp, x: Array, *given: Array) -> Array:
            split = xp.reshape(x, (*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :]))
            given = tuple(
                xp.expand_dims(number, axis=axis + 1) if number.ndim else number for number in given
            )
            return xp.reshape(function(xp, split, *given), x.shape)

    scale, zero = map(patterns.unspread, numbers)
    return own(node, by_block if blocks else function, x, scale, convert(zero, working))


def _keeps(along: Along, axis: int) -> bool:
    return along.axis == axis and patterns.is_plain(along)


def _blocks(numbers: Sequence[Node]) -> tuple[int, int] | None:
    """The axis and the length of the blocks that share the `numbers`, if all blocks are whole."""
    scale = numbers[0]
    if type(scale.op) is not graph.View or any(number.shape and number.op != scale.op for number in numbers):
        return None
    changed = [(axis, along) for axis, along in enumerate(scale.op.coordinates) if not _keeps(along, axis)]
    if len(changed) != 1 or scale.ndim != scale.args[0].ndim:
        return None
    ((axis, along),) = changed
    size, blocks = scale.shape[axis], scale.args[0].shape[axis]
    if along != Along(axis, repeat=along.repeat) or is_symbol(size) or size != blocks * along.repeat:
        return None
    return axis, along.repeat


CASTS: Forms = (saturate, quantize, dequantize)
