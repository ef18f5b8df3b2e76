"""The named formats, a block at a time. Each rule gives a block's codes, its scale and its steps."""

import math

import numpy as np

from tests.oracle.casts import cast
from tests.oracle.quantized import Quantization

F = np.float32
NF4 = F([
    -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
])  # fmt: skip


def _floats(steps, storage, scale):
    if storage == "float4_e2m1fn":
        steps = np.where(np.isnan(steps), F(0), steps)
    codes = cast(steps, storage)
    return codes.view("uint8"), scale, codes.astype(F)


def _microscaling(block, storage, top):
    largest = float(abs(block).max())
    if math.isnan(largest):
        return _floats(block * F(0), storage, F("nan"))
    power = 128 if math.isinf(largest) else math.frexp(largest)[1] - 1 if largest else -127
    return _floats(block / F(2.0 ** max(power - top, -126)), storage, F(2.0 ** max(power - top, -127)))


def _nvfp4(block, x):
    overall = np.maximum(abs(x).max() / F(6 * 448), F(2.0**-120))
    wanted = np.maximum(abs(block).max() / F(6) / overall, F(2.0**-6))
    scale = cast(np.asarray(wanted), "float8_e4m3fn").astype(F)
    return _floats(block * (1 / overall / scale), "float4_e2m1fn", scale * overall)


def _nf4(block, x):
    scale = abs(block).max()
    codes = abs(np.nan_to_num(block / scale).astype("float64")[:, None] - NF4).argmin(1)
    return codes.astype("uint8"), scale, NF4[codes]


def _q8_0(block, x):
    step = abs(block).max() / F(127)
    steps = np.nan_to_num(block * (1 / step if step else step), posinf=0, neginf=0).astype("float64")
    codes = np.trunc(steps + np.copysign(0.5, steps)).astype("int8")
    return codes.view("uint8"), F(np.float16(step)), codes.astype(F)


def _q4_0(block, x):
    step = block[abs(block).argmax()] / F(-8)
    shifted = np.nan_to_num(block * (1 / step if step else step) + F(8.5), posinf=0, neginf=0)
    codes = shifted.clip(0, 15).astype("uint8")
    return codes, F(np.float16(step)), codes.astype(F) - 8


RULES = {
    "mxfp4": (32, 4, lambda block, x: _microscaling(block, "float4_e2m1fn", 2)),
    "mxfp8": (32, 8, lambda block, x: _microscaling(block, "float8_e4m3fn", 8)),
    "nvfp4": (16, 4, _nvfp4),
    "nf4": (64, 4, _nf4),
    "q8_0": (32, 8, _q8_0),
    "q4_0": (32, 4, _q4_0),
}


def quantize(x, name):
    """The bytes of the data, the scales and the real values."""
    (size, bits, rule), x = RULES[name], x.astype(F)
    codes, values = np.zeros(x.shape, "uint8"), np.zeros(x.shape, F)
    scales = np.zeros((*x.shape[:-1], -(-x.shape[-1] // size)), F)
    with np.errstate(all="ignore"):
        for *row, number in np.ndindex(scales.shape):
            place = (*row, slice(number * size, (number + 1) * size))
            codes[place], scale, steps = rule(x[place], x)
            scales[(*row, number)], values[place] = scale, steps * scale
    return Quantization("uint4", 1).pack(codes) if bits == 4 else codes, scales, values
