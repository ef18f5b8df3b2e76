"""Quantized casts. Codes are held one to an element; `Quantization.pack` gives the stored form."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tests.oracle.casts import cast, from_numbers, is_float, numbers, to_integer

PACKED = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2, "uint1": 1}
WIDE = ("float64", "int32", "uint32", "int64", "uint64")


@dataclass(frozen=True, eq=False)
class Quantization:
    storage: str
    scale: object
    zero_point: object = 0
    axis: int | tuple | None = None
    block: int | tuple | None = None
    scale_dtype: str = "float32"
    offset: object = None
    nodata: int | None = None

    def spread(self, parameter, shape):
        """The scale or zero point of each element of an array of `shape`."""
        cells = np.empty(shape, parameter.dtype)
        for position in np.ndindex(shape):
            if parameter.ndim == 0:
                entry = ()
            elif self.block is None:
                entry = [position[axis] for axis in np.atleast_1d(self.axis)]
            else:
                entry = list(position)
                for axis, block in np.broadcast(self.axis, self.block):
                    entry[axis] //= block
            cells[position] = parameter[tuple(entry)]
        return cells

    def scales(self, shape):
        return self.spread(np.asarray(self.scale).astype(self.scale_dtype).astype("float32"), shape)

    def offsets(self, shape, precision):
        return self.spread(np.asarray(self.offset, precision), shape)

    def zero_points(self, shape):
        return self.spread(np.asarray(self.zero_point, "int64"), shape)

    def pack(self, codes):
        if self.storage not in PACKED:
            return codes
        bits = PACKED[self.storage]
        fields, count = codes.view("uint8") & (2**bits - 1), 8 // bits
        packed = np.zeros((*codes.shape[:-1], -(-codes.shape[-1] // count)), "uint8")
        for column in range(codes.shape[-1]):
            packed[..., column // count] |= fields[..., column] << (bits * (column % count))
        return packed


def arithmetic(*dtypes):
    """The float type of a quantized cast, from its target's dtype and its source's if that is plain."""
    return "float64" if any(np.dtype(dtype).name in WIDE for dtype in dtypes) else "float32"


def real_values(codes, source, precision):
    if is_float(source.storage):
        steps = cast(codes, precision)
    else:
        steps = cast(codes.astype("int64") - source.zero_points(codes.shape), precision)
    with np.errstate(all="ignore"):
        values = np.asarray(steps * source.scales(codes.shape).astype(precision))
    if source.offset is not None:
        values += source.offsets(codes.shape, precision)
    if source.nodata is not None:
        values[codes.astype("int64") == source.nodata] = np.nan
    return values


def dequantize(codes, source, dtype="float32", **rules):
    return cast(real_values(codes, source, arithmetic(dtype)), dtype, **rules)


def quantize(x, target, *, source=None, rounding=None, overflow=None):
    """The codes of `x` under `target`. With `source`, `x` holds codes too."""
    if source is None:
        real = cast(x, arithmetic(x.dtype, target.storage))
    else:
        real = real_values(x, source, arithmetic(target.storage))
    with np.errstate(all="ignore"):
        real = real if target.offset is None else real - target.offsets(x.shape, real.dtype)
        scales = target.scales(x.shape).astype(real.dtype)
        steps = numbers(np.where(scales == 0, 0, real / scales))
    if is_float(target.storage):
        return from_numbers(steps, x.shape, target.storage, overflow=overflow)
    info = ml_dtypes.iinfo(target.storage)
    rule = int(info.min), int(info.max), rounding or "half_even", overflow or "saturate"
    zero_points = numbers(target.zero_points(x.shape))
    codes = [to_integer(step, *rule, zero_point) for step, zero_point in zip(steps, zero_points)]
    for place, value in enumerate(numbers(np.asarray(real)) if target.nodata is not None else ()):
        if value != value:
            codes[place] = target.nodata
        elif codes[place] == target.nodata:
            lower = target.nodata == rule[1] or steps[place] + zero_points[place] < target.nodata
            codes[place] += -1 if lower and target.nodata > rule[0] else 1
    return np.array(codes, "int64").astype(target.storage).reshape(x.shape)
