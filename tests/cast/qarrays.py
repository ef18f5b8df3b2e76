"""Builds xops' quantized types from the oracle's, and checks a QArray against the oracle's codes."""

import ml_dtypes
import numpy as np

import xops
from tests import draw, oracle
from tests.matrix import FLOAT8
from tests.oracle.quantized import PACKED

INTEGER_STORAGE = ("int8", "uint8", "int16", "uint16", "int32", "int4", "uint4", "int2", "uint2", "uint1")
STORAGE = (*INTEGER_STORAGE, *FLOAT8, "float4_e2m1fn")


def make_qtype(backend, quantization):
    def place(parameter):
        return backend.asarray(parameter) if isinstance(parameter, np.ndarray) else parameter

    scale, zero_point = place(quantization.scale), place(quantization.zero_point)
    options = {name: getattr(quantization, name) for name in ("axis", "block", "scale_dtype", "nodata")}
    return xops.QType(quantization.storage, scale, zero_point, offset=place(quantization.offset), **options)


def stored(backend, codes, quantization):
    data = quantization.pack(codes)
    return data if backend.has(data.dtype) else data.view("uint8")


def make_qarray(backend, codes, quantization):
    data = backend.asarray(stored(backend, codes, quantization))
    shape = codes.shape if quantization.storage in PACKED else None
    return xops.QArray(data, make_qtype(backend, quantization), shape=shape)


def check_qarray(backend, result, codes, quantization):
    """The stored codes, and through their real values the scales that came with them."""
    assert isinstance(result, xops.QArray)
    assert tuple(result.shape) == codes.shape
    backend.check(result.data, stored(backend, codes, quantization))
    backend.check(xops.cast(result, "float32"), oracle.dequantize(codes, quantization))


def draw_quantization(rng, storage, shape, axis=None, block=None):
    if axis is None:
        entries = ()
    elif block is None:
        entries = [shape[each] for each in np.atleast_1d(axis)]
    else:
        entries = list(shape)
        for each, size in np.broadcast(axis, block):
            entries[each] = -(-shape[each] // size)
    scale = np.asarray(rng.choice([0.02, 0.1, 0.25, 0.5, 1.0, 3.0, 7.0, -0.3, -2.0, 0.0], entries), "float32")
    zero_point = np.zeros(entries, "int32")
    if storage in INTEGER_STORAGE:
        info = ml_dtypes.iinfo(storage)
        zero_point = rng.integers(max(int(info.min), -7), min(int(info.max), 7) + 1, entries, "int32")
    if axis is None:
        scale, zero_point = scale.item(), zero_point.item()
    return oracle.Quantization(storage, scale, zero_point, axis, block)


def draw_codes(rng, shape, storage):
    if storage not in INTEGER_STORAGE:
        return draw.values(rng, shape, "float32").clip(-6, 6).astype(storage)
    info = ml_dtypes.iinfo(storage)
    return rng.integers(int(info.min), int(info.max) + 1, shape).astype(storage)
