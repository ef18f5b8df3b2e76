"""Quantized casts. Codes are held one to an element; `Quantization.pack` gives the stored form."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tests.oracle.casts import cast, from_numbers, is_float, numbers, to_integer

PACKED = ("int4", "uint4", "float4_e2m1fn")
WIDE = ("float64", "int32", "uint32", "int64", "uint64")


@dataclass(frozen=True, eq=False)
class Quantization:
    storage: str
    scale: object
    zero_point: object = 0
    axis: int | None = None
    block: int | None = None

    def spread(self, parameter, shape):
        """The scale or zero point of each element of an array of `shape`."""
        cells = np.empty(shape, parameter.dtype)
        for position in np.ndindex(shape):
            if parameter.ndim == 0:
                entry = ()
            elif self.block is None:
                entry = (position[self.axis],)
            else:
                entry = list(position)
                entry[self.axis] //= self.block
            cells[position] = parameter[tuple(entry)]
        return cells

    def scales(self, shape):
        return self.spread(np.asarray(self.scale, "float32"), shape)

    def zero_points(self, shape):
        return self.spread(np.asarray(self.zero_point, "int64"), shape)

    def pack(self, codes):
        if self.storage not in PACKED:
            return codes
        nibbles = codes.view("uint8") & 15
        packed = np.zeros((*codes.shape[:-1], (codes.shape[-1] + 1) // 2), "uint8")
        for column in range(codes.shape[-1]):
            packed[..., column // 2] |= nibbles[..., column] << (4 * (column % 2))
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
        return np.asarray(steps * source.scales(codes.shape).astype(precision))


def dequantize(codes, source, dtype="float32", **rules):
    return cast(real_values(codes, source, arithmetic(dtype)), dtype, **rules)


def quantize(x, target, *, source=None, rounding=None, overflow=None):
    """The codes of `x` under `target`. With `source`, `x` holds codes too."""
    if source is None:
        real = cast(x, arithmetic(x.dtype, target.storage))
    else:
        real = real_values(x, source, arithmetic(target.storage))
    with np.errstate(all="ignore"):
        steps = numbers(np.asarray(real / target.scales(x.shape).astype(real.dtype)))
    if is_float(target.storage):
        return from_numbers(steps, x.shape, target.storage, overflow=overflow)
    info = ml_dtypes.iinfo(target.storage)
    rule = int(info.min), int(info.max), rounding or "half_even", overflow or "saturate"
    zero_points = numbers(target.zero_points(x.shape))
    codes = [to_integer(step, *rule, zero_point) for step, zero_point in zip(steps, zero_points)]
    return np.array(codes, "int64").astype(target.storage).reshape(x.shape)
