"""A quantized array as a value of the graph: its codes, and its scales laid over them."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import arguments, formats, graph, symbols
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, float32, int32
from xops._ir.formats import Format
from xops._ir.graph import Along, Node, Shape


class Form(NamedTuple):
    """The part of a QType that a plan depends on."""

    storage: str
    axis: int | None
    block: int | None

    @property
    def format(self) -> Format:
        return formats.FORMATS[self.storage]

    def scale_shape(self, shape: Shape) -> Shape:
        """That of the scale for an array of `shape`."""
        if self.axis is None:
            return ()
        axis = arguments.axis(self.axis, len(shape), "the QType's axis")
        if self.block is None:
            return (shape[axis],)
        return (*shape[:axis], (shape[axis] + self.block - 1) // self.block, *shape[axis + 1 :])

    def check_fit(self, scale: Shape, shape: Shape) -> None:
        if scale != (wanted := self.scale_shape(shape)):
            raise ValueError(
                f"the QType's scale has shape {scale}, but an array of shape {shape} needs {wanted}"
            )


class Scales(NamedTuple):
    """A QType's numbers, with one for each element of an array or one for all."""

    format: Format
    scale: Node
    zero: Node

    def encode(self, x: Node, rounding: str | None = None, overflow: str | None = None) -> Node:
        return self.format.encode(x, self.scale, self.zero, rounding, overflow)

    def decode(self, codes: Node, working: DType = float32) -> Node:
        return self.format.decode(codes, convert(self.scale, working), self.zero)


class Numbers(NamedTuple):
    """A QType: its scale and zero point, in the shape that it holds them."""

    form: Form
    scale: Node
    zero: Node

    def over(self, shape: Shape) -> Scales:
        (_, axis, block), scale, zero = self
        self.form.check_fit(scale.shape, shape)
        if zero.shape not in ((), scale.shape):
            raise ValueError(
                f"the QType's zero_point has shape {zero.shape}, but its scale has {scale.shape}"
            )

        def laid(node: Node) -> Node:
            if axis is None or not node.shape:
                return node
            along = axis % len(shape)
            if block is None or symbols.surely(block >= shape[along]):
                return graph.spread(node, range(len(shape)) if block else (along,), shape)
            return graph.view(
                node, [Along(i, repeat=block if i == along else 1) for i in range(len(shape))], shape
            )

        return Scales(self.form.format, laid(convert(scale, float32)), laid(convert(zero, int32)))


class Quantized(NamedTuple):
    """A QArray."""

    codes: Node  # one to an element
    numbers: Numbers
    scales: Scales
    as_bits: bool  # whether its data is uint8, for a library that lacks the storage dtype

    @staticmethod
    def opened(data: Node, numbers: Numbers, spare: int) -> Quantized:
        """The last `spare` codes of each row of packed `data` are not a part of it."""
        shape = numbers.form.format.shape_held_by(data.shape)
        shape = (*shape[:-1], shape[-1] - symbols.read(spare)) if symbols.maybe(spare != 0) else shape
        codes = numbers.form.format.unpacked(data, shape)
        return Quantized(codes, numbers, numbers.over(shape), data.dtype is not codes.dtype)

    def real(self, working: DType = float32) -> Node:
        return self.scales.decode(self.codes, working)

    def data_for(self, codes: Node) -> Node:
        """Other codes of this format, as a QArray holds them."""
        return self.scales.format.packed(codes, self.as_bits)
