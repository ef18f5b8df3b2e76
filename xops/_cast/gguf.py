"""GGUF's blocks: a scale's bytes, lowest first, and then 32 codes."""

from __future__ import annotations

from typing import Any

from xops._cast.named import NAMED_FORMATS
from xops._cast.qarray import QArray, unflattened
from xops._cast.qtype import are_same, assembled
from xops._cast.quantized import Form, bits_dtype
from xops._ir import arguments, dtypes, formats, graph, movement
from xops._ir.dtypes import DType, int32, uint8
from xops._ir.element import element, flat
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.public import public

_NAMES = ("q8_0", "q4_0", "mxfp4")
_BLOCK = 32


@public()
def to_gguf(q: QArray) -> Any:
    with naming(_ToBlocks.name):
        name = next((name for name in _NAMES if _has_format(q, name)), None)
        if name is None:
            raise ValueError(f"{q.qtype!r} is none of {', '.join(_NAMES)}; cast to one of those first")
        if q.shape[-1] % _BLOCK:
            raise ValueError(f"shape {q.shape} does not end in a multiple of {_BLOCK}, the size of a block")
    return run(_ToBlocks.of(name), (q._data, q._qtype._scale))


def _has_format(q: QArray, name: str) -> bool:
    named, own = NAMED_FORMATS[name], q._qtype._form
    return (
        own.along(()) == named.form.along(())
        and q.ndim > 0
        and own.grid(q.ndim) == named.form.grid(q.ndim)
        and are_same(q._qtype._zero, named.zero_point)
    )


@public()
def from_gguf(blocks: object, name: object) -> QArray:
    with naming(_FromBlocks.name):
        name = arguments.choice(name, "name", _NAMES)
    data, scale = run(_FromBlocks.of(name), (blocks,))
    form, zero = NAMED_FORMATS[name].form, NAMED_FORMATS[name].zero_point
    length = scale.shape[-1] * _BLOCK if form.format.is_packed else None
    return unflattened(data, assembled(form, scale, zero), length)


def _scale_bits(form: Form) -> DType:
    return bits_dtype(dtypes.named(form.scale_dtype))


class _ToBlocks(Op):
    name = "QArray.to_gguf"
    format_name: str

    def define(self, data: Node, scale: Node) -> Node:
        form, last = NAMED_FORMATS[self.format_name].form, data.ndim
        storage, head = form.format, _scale_bits(form).itemsize
        form.check_fit(scale.shape, storage.shape_held_by(data.shape))
        size = _BLOCK // storage.per_byte
        codes = movement.reshaped(formats.same_bits(data, uint8), (*scale.shape, size))
        if storage.is_packed:
            halves = [movement.sliced(codes, last, start, size // 2) for start in (0, size // 2)]
            pairs = [movement.reshaped(x, (*x.shape, 1)) for x in _exchanged(*halves)]
            codes = movement.reshaped(movement.joined(pairs, last + 1), codes.shape)
        bits = movement.reshaped(scale, (*scale.shape, 1))
        start = [graph.apply(_byte, uint8, bits, options=(place,)) for place in range(head)]
        blocks = movement.joined([*start, codes], last)
        return movement.reshaped(blocks, (*scale.shape[:-1], scale.shape[-1] * (head + size)))


class _FromBlocks(Op):
    name = "QArray.from_gguf"
    format_name: str

    def define(self, rows: Node) -> tuple[Node, Node]:
        form, last = NAMED_FORMATS[self.format_name].form, rows.ndim
        storage, bits = form.format, _scale_bits(form)
        head, size = bits.itemsize, _BLOCK // storage.per_byte
        if rows.dtype is not uint8:
            raise ValueError(f"blocks has dtype {rows.dtype}, but must have uint8")
        if not rows.shape or rows.shape[-1] % (head + size):
            raise ValueError(
                f"blocks has shape {rows.shape}, which does not end in a multiple of {head + size}, "
                f"the bytes in a block of {self.format_name}"
            )
        outer, count = rows.shape[:-1], rows.shape[-1] // (head + size)
        blocks = movement.reshaped(rows, (*outer, count, head + size))
        scale, *high = [movement.sliced(rows, last - 1, place, count, head + size) for place in range(head)]
        scale = graph.apply(_word, bits, scale, *high) if high else scale
        if storage.is_packed:
            columns = [movement.sliced(blocks, last, head + place, size // 2, 2) for place in range(2)]
            codes = movement.joined(_exchanged(*columns), last)
        else:
            codes = formats.same_bits(movement.sliced(blocks, last, head, size), storage.dtype)
        return movement.reshaped(codes, (*outer, count * size)), scale


def _exchanged(first: Node, second: Node) -> list[Node]:
    """Bytes of their low nibbles, and of their high ones.

    GGUF packs code i with code i + 16, where a QArray packs neighbours. This turns either into the other.
    """
    return [graph.apply(_nibbles, uint8, first, second, options=(high,)) for high in (False, True)]


@element(flat)
def _nibbles(xp: Namespace, first: Value, second: Value, high: bool) -> Value:
    return (first >> 4) | (second & 0xF0) if high else (first & 15) | (second << 4)


@element(flat)
def _byte(xp: Namespace, bits: Value, place: int) -> Value:
    return xp.astype(xp.astype(bits, int32) >> 8 * place & 0xFF, uint8)


@element(flat)
def _word(xp: Namespace, low: Value, high: Value) -> Value:
    return xp.astype(xp.astype(low, int32) | xp.astype(high, int32) << 8, dtypes.int16)
