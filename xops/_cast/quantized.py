"""A quantized array as a value of the graph: its codes, and its scales laid over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xops._ir import arguments, cast_rules, dtypes, formats, graph, symbols
from xops._ir.conversions import convert, require_fit
from xops._ir.dtypes import DType, bool_, float32, int32
from xops._ir.element import element, flat
from xops._ir.formats import Format
from xops._ir.functions import call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.namespace import Namespace, Value

Axes = int | tuple[int, ...] | None
SCALE_DTYPES = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu")


class Form(NamedTuple):
    """The part of a QType that a plan depends on."""

    storage: str
    axis: Axes  # a tuple has two or more
    block: Axes  # if any, one for each axis
    scale_dtype: str = "float32"
    nodata: int | None = None
    has_offset: bool = False
    has_tensor_scale: bool = False

    @property
    def format(self) -> Format:
        return formats.FORMATS[self.storage]

    @property
    def numbers(self) -> tuple[str, ...]:
        """What a QType of this form holds, in order. Each is one number, or has the shape of the scale."""
        return "scale", "zero_point", *["offset"] * self.has_offset, *["tensor_scale"] * self.has_tensor_scale

    def blocks(self, rank: int) -> dict[int, int]:
        """For each `axis` of an array of that rank, in order, how many elements along it share a scale."""
        axes = [arguments.axis(axis, rank, "the QType's axis") for axis in _as_tuple(self.axis)]
        if axes != sorted(set(axes)):
            raise ValueError(f"the QType's axis {self.axis} must name different axes, in the array's order")
        return dict(zip(axes, _as_tuple(self.block) or [1] * len(axes)))

    def along(self, axes: Iterable[int], blocks: Iterable[int] = ()) -> Form:
        """This form with another `axis` and `block`."""
        return self._replace(axis=_briefly(tuple(axes)), block=_briefly(tuple(blocks)))

    def grid(self, rank: int) -> dict[int, int]:
        """As `blocks`, for every axis that the scale has."""
        blocks = self.blocks(rank)
        return blocks if self.block is None else {axis: blocks.get(axis, 1) for axis in range(rank)}

    def with_grid(self, grid: dict[int, int], rank: int) -> Form:
        """This form with that `grid`. Its axes still count from the end, if they did."""
        shift = rank * any(axis < 0 for axis in _as_tuple(self.axis))
        blocks = {axis: block for axis, block in grid.items() if block > 1}
        return self.along([axis - shift for axis in blocks or grid], blocks.values())

    def scale_shape(self, shape: Shape) -> Shape:
        """That of the scale for an array of `shape`."""
        blocks = self.blocks(len(shape))
        if self.block is None:
            return tuple([shape[axis] for axis in blocks])
        return tuple([(n + blocks[i] - 1) // blocks[i] if i in blocks else n for i, n in enumerate(shape)])

    def check_fit(self, scale: Shape, shape: Shape) -> None:
        if scale != (wanted := self.scale_shape(shape)):
            raise ValueError(
                f"the QType's scale has shape {scale}, but an array of shape {shape} needs {wanted}"
            )

    def check_numbers(self, shapes: Sequence[Shape]) -> None:
        """Refuse `numbers` of these shapes, if they could suit no array."""
        scale, count = shapes[0], len(_as_tuple(self.axis))
        if len(scale) < count or (self.block is None and len(scale) > count):
            wanted = "of the array's rank" if self.block else f"{count}-D" if count else "one number"
            raise ValueError(
                f"scale has shape {scale}, but with axis={self.axis}, block={self.block} it must be {wanted}"
            )
        for name, shape in zip(self.numbers, shapes, strict=True):
            if shape and name == "tensor_scale":
                raise ValueError(f"tensor_scale must be one number, not of shape {shape}")
            if shape not in ((), scale):
                raise ValueError(f"{name} has shape {shape}, but scale has shape {scale}")

    def laid(self, numbers: Node, shape: Shape) -> Node:
        """One of `numbers` for each element of an array of `shape`, unless there is one for all."""
        if not numbers.shape:
            return numbers
        blocks = self.blocks(len(shape))
        if self.block is None:
            return graph.spread(numbers, blocks, shape)
        if all(symbols.surely(block >= shape[axis]) for axis, block in blocks.items()):
            return graph.spread(numbers, range(len(shape)), shape)
        return graph.view(numbers, [Along(i, repeat=blocks.get(i, 1)) for i in range(len(shape))], shape)

    def compact(self, laid: Node) -> Node:
        """The reverse of `laid`."""
        blocks, axes = self.blocks(laid.ndim), range(laid.ndim)
        if self.block is None:
            coordinates = [Along(list(blocks).index(i) if i in blocks else None) for i in axes]
        else:
            coordinates = [Along(i, blocks.get(i, 1)) for i in axes]
        return graph.view(laid, coordinates, self.scale_shape(laid.shape))

    def real_scale(self, scale: Node, tensor_scale: Node | None) -> Node:
        """As float32, from a scale as it is held: narrow ones may be their bits."""
        if self.scale_dtype != "float32" and scale.dtype.is_integer:
            dtype = dtypes.named(self.scale_dtype)
            scale = formats.same_bits(convert(scale, bits_dtype(dtype), overflow="wrap"), dtype)
        scale = convert(scale, float32)
        return call("multiply", float32, scale, convert(tensor_scale, float32)) if tensor_scale else scale


def bits_dtype(scale_dtype: DType) -> DType:
    """What holds the bits of a narrow scale. torch cannot even unpickle uint16."""
    return dtypes.uint8 if scale_dtype.bits == 8 else dtypes.int16


def checked_form(
    storage: object,
    axis: object,
    block: object,
    scale_dtype: object = "float32",
    nodata: object = None,
    has_offset: bool = False,
    has_tensor_scale: bool = False,
) -> Form:
    held, scale_name = formats.resolve(storage), dtypes.resolve(scale_dtype, "scale_dtype").name
    arguments.choice(scale_name, "scale_dtype", SCALE_DTYPES)
    if nodata is not None:
        if not held.dtype.is_integer:
            raise ValueError(f"nodata needs integer storage, not {held}")
        code = arguments.real(nodata, "nodata")
        if not (held.dtype.min <= code <= held.dtype.max and code == int(code)):
            raise ValueError(f"nodata must be a code from {held.dtype.min} to {held.dtype.max}, not {code!r}")
        nodata = int(code)
    form = Form(held.name, None, None, scale_name, nodata, has_offset, has_tensor_scale)
    if axis is None and block is None:
        return form
    axes, blocks = _integers(axis, "axis", None), _integers(block, "block", 1)
    if not arguments.is_sequence(block):
        if blocks and not axes:
            raise ValueError(f"block={block!r} needs an axis; axis=-1 runs blocks along the last one")
        return form.along(axes, blocks * len(axes))
    if axis is not None and len(axes) != len(blocks):
        raise ValueError(f"block={block!r} must have a size for each of axis={axis!r}")
    return form.along(axes or range(-len(blocks), 0), blocks)


def _integers(given: object, argument: str, least: int | None) -> list[int]:
    items = given if arguments.is_sequence(given) else [] if given is None else [given]
    return [arguments.integer(item, argument, least=least) for item in items]


def _as_tuple(axes: Axes) -> tuple[int, ...]:
    return () if axes is None else axes if isinstance(axes, tuple) else (axes,)


def _briefly(axes: tuple[int, ...]) -> Axes:
    return axes if len(axes) > 1 else axes[0] if axes else None


class Scales(NamedTuple):
    """A QType's numbers, with one for each element of an array or one for all."""

    format: Format
    scale: Node
    zero: Node
    offset: Node | None = None
    nodata: int | None = None

    def moved(self, move: Callable[[Node], Node]) -> Scales:
        """Those of the elements of ``move(array)``."""
        scale, zero, offset = (move(x) if x and x.shape else x for x in (self.scale, self.zero, self.offset))
        assert scale
        assert zero
        return self._replace(scale=scale, zero=zero, offset=offset)

    def less_offset(self, x: Node) -> Node:
        if self.offset is None:
            return x
        working = formats.working_dtype(x.dtype, self.format.dtype)
        return call("subtract", working, convert(x, working), convert(self.offset, working))

    def encode(self, x: Node, rounding: str | None = None, overflow: str | None = None) -> Node:
        shifted, storage = self.less_offset(x), self.format.dtype
        if self.nodata is None:
            return self.format.encode(shifted, self.scale, self.zero, rounding, overflow)
        working = formats.working_dtype(x.dtype, storage)
        shifted = convert(shifted, working)
        codes, missing = self.format.encode(shifted, self.scale, self.zero, rounding, None), _is_nan(shifted)
        args = codes, formats.steps_of(shifted, self.scale, working), self.zero
        others = graph.apply(_avoiding, codes.dtype, *args, options=(self.nodata, storage, working))
        result = where(missing, graph.constant(self.nodata, codes.dtype), others)
        if overflow != "raise":
            return result
        options = working, storage, rounding or "half_even"
        fits = graph.apply(cast_rules.quantize_fits, bool_, *args[1:], options=options)
        fits = call("logical_and", bool_, fits, call("equal", bool_, codes, others))
        return require_fit(result, call("logical_or", bool_, fits, missing), x, storage)

    def decode(self, codes: Node, working: DType = float32) -> Node:
        values = self.format.decode(codes, convert(self.scale, working), self.zero)
        if self.offset:
            values = call("add", working, values, convert(self.offset, working))
        if self.nodata is None:
            return values
        missing = call("equal", bool_, codes, graph.constant(self.nodata, codes.dtype))
        return where(missing, graph.constant(math.nan, working), values)

    def in_order(self, codes: Node, keeps_ties: bool = False) -> Node:
        """Numbers that rise as the values of `codes` do. If it `keeps_ties`, a zero scale makes all equal."""
        if not self._has_plain_integers:
            return self._signs(keeps_ties).decode(codes, formats.working_dtype(self.format.dtype))
        if keeps_ties:
            codes = where(self._is("not_equal"), codes, convert(self.zero, codes.dtype))
        return self.from_order(codes)

    def from_order(self, numbers: Node) -> Node:
        """The reverse of `in_order`."""
        dtype = numbers.dtype
        if not self._has_plain_integers:
            return self._signs(False).encode(numbers, None, "ieee" if self.format.dtype.is_float else None)
        ones, none = (graph.constant(bits, dtype) for bits in (-1 if dtype.min else dtype.max, 0))
        return call("bitwise_xor", dtype, numbers, where(self._is("less"), ones, none))

    @property
    def _has_plain_integers(self) -> bool:
        return self.format.dtype.is_integer and self.nodata is None

    def _is(self, comparison: str) -> Node:
        return call(comparison, bool_, self.scale, graph.constant(0.0, float32))

    def _signs(self, keeps_zero: bool) -> Scales:
        minus, zero, one = (graph.constant(value, float32) for value in (-1.0, 0.0, 1.0))
        others = where(self._is("greater"), one, zero) if keeps_zero else one
        return self._replace(scale=where(self._is("less"), minus, others), offset=None)


def _is_nan(x: Node) -> Node:
    return call("isnan", bool_, x)


@element(flat)
def _avoiding(
    xp: Namespace, code: Value, steps: Value, zero: Value, nodata: int, storage: DType, working: DType
) -> Value:
    """`code`, or in place of `nodata` the neighbour that is nearer to `steps`."""
    below, taken, above = (
        xp.constant(other, storage.carrier)
        for other in (
            nodata - 1 if nodata > storage.min else nodata + 1,
            nodata,
            nodata + 1 if nodata < storage.max else nodata - 1,
        )
    )
    if storage.min < nodata < storage.max:
        above = xp.where(steps < float(nodata) - xp.astype(zero, working), below, above)
    return xp.where(xp.equal(code, taken), above, code)


class Numbers(NamedTuple):
    """A QType: its `Form.numbers`, as it holds them."""

    form: Form
    held: tuple[Node, ...]

    def over(self, shape: Shape) -> Scales:
        form, (scale, zero, *more) = self
        form.check_fit(scale.shape, shape)
        form.check_numbers([x.shape for x in self.held])
        scale = form.real_scale(scale, more[-1] if form.has_tensor_scale else None)
        scales = Scales(form.format, scale, convert(zero, int32), more[0] if form.has_offset else None)
        return scales._replace(nodata=form.nodata).moved(lambda numbers: form.laid(numbers, shape))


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
