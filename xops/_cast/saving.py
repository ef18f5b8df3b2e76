"""A QArray as a flat dict of plain arrays. That is a stored format, which docs/qarray.md describes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from xops._cast import scales
from xops._cast.qarray import QArray
from xops._cast.qtype import assembled, numbers_of
from xops._cast.quantized import Form, bits_dtype, checked_form
from xops._ir import dtypes
from xops._ir.dtypes import FLOAT8, DType, float32, int32, uint8
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for

VERSION = 1
_FORM_FIELDS = ("storage", "axis", "block", "scale_dtype", "nodata")
_NUMBERS = ("scale", "zero_point", "offset", "tensor_scale")


def to_arrays(q: QArray) -> dict[str, Any]:
    with naming("QArray.to_arrays"):
        data, form = q._data, q._qtype._form
        library = library_for(data)
    header = {"shape": q.shape, **{field: getattr(form, field) for field in _FORM_FIELDS}}
    arrays = {"data": _own(data, uint8 if form.format.dtype in FLOAT8 else None)}
    for name, numbers in zip(form.numbers, numbers_of(q._qtype)):
        if isinstance(numbers, int | float):
            header[name] = numbers
        else:
            arrays[name] = _own(numbers.beside(library, data) if isinstance(numbers, HostData) else numbers)
    return {
        "version": library.from_host(np.array([VERSION], np.int32), data),
        "header": library.from_host(np.array(bytearray(json.dumps(header), "ascii")), data),
        **arrays,
    }


def from_arrays(arrays: Mapping[str, Any]) -> QArray:
    with naming("QArray.from_arrays"):
        if not isinstance(arrays, Mapping):
            raise TypeError(f"arrays must be a dict, not {type(arrays).__name__}")
        try:
            return _read(dict(arrays))
        except (TypeError, OverflowError, RecursionError) as error:  # the fault is in the dict's contents
            raise ValueError(str(error)) from None


def _read(arrays: dict[str, Any]) -> QArray:
    version = _on_host(arrays, "version", int32).tolist()
    if version != [VERSION]:
        raise ValueError(f"version is {version}, but this xops reads only version {VERSION}")
    header, data = _header(_on_host(arrays, "header", uint8).tobytes()), _entry(arrays, "data")
    options = [header[field] for field in _FORM_FIELDS]
    options += [name in header or name in arrays for name in ("offset", "tensor_scale")]
    form = checked_form(*options)
    if strays := arrays.keys() - {"version", "header", "data", *(set(_NUMBERS) - header.keys())}:
        raise ValueError(f"arrays has entries that are no part of it: {sorted(strays)}")
    library = library_for(data)
    for name, x in arrays.items():
        if library_for(x) is not library and name in _NUMBERS:
            raise ValueError(f"{name} is an array of {library_for(x).name}, but data of {library.name}")
    numbers = [_numbers(form, name, header, arrays) for name in form.numbers]
    form.check_numbers([tuple(getattr(x, "shape", ())) for x in numbers])
    if form.format.dtype in FLOAT8:
        data = library.elements([data]).bitcast(_entry(arrays, "data", uint8), form.format.dtype)
    return QArray(data, assembled(form, *numbers), shape=header["shape"])


def _header(text: bytes) -> dict[str, Any]:
    try:
        header = json.loads(text)
    except ValueError as error:
        raise ValueError(f"header is not JSON: {error}") from None
    needed = {"shape", *_FORM_FIELDS}
    if type(header) is not dict or header.keys() - set(_NUMBERS) != needed or header["shape"] is None:
        raise ValueError(f"header must give {sorted(needed)}, and may give {list(_NUMBERS)}, but is {header}")
    return header


def _numbers(form: Form, name: str, header: dict[str, Any], arrays: dict[str, Any]) -> object:
    """Only zero points have their values checked, since a named format marks a block with a NaN scale."""
    rule = scales.zero_point_rule(form.storage) if name == "zero_point" else None
    if name in header:
        if type(header[name]) is not (int if rule else float):
            raise ValueError(f"{name} must be {'an integer' if rule else 'a float'}, not {header[name]!r}")
        return scales.checked(header[name], rule) if rule else header[name]
    if rule:
        return scales.checked(_entry(arrays, name, rule.dtype), rule)
    dtype = dtypes.named(form.scale_dtype) if name == "scale" else float32
    x = _entry(arrays, name)
    is_bits = dtype is not float32 and (x.shape or dtypes.resolve(x.dtype).is_integer)
    return _own(_entry(arrays, name, bits_dtype(dtype) if is_bits else float32))


def _entry(arrays: dict[str, Any], name: str, dtype: DType | None = None) -> Any:
    if name not in arrays:
        raise ValueError(f"arrays lacks {name!r}; it has {list(arrays)}")
    x = library_for(arrays[name], name).admit(arrays[name])
    if dtype and (found := dtypes.resolve(x.dtype, f"the dtype of {name}")) is not dtype:
        raise ValueError(f"{name} has dtype {found}, but must have {dtype}")
    return x


def _on_host(arrays: dict[str, Any], name: str, dtype: DType) -> np.ndarray:
    x = _entry(arrays, name, dtype)
    return library_for(x).to_host(x)


def _own(x: Any, bits: DType | None = None) -> Any:
    """A row-major copy with no gradient. safetensors takes no other layout, nor tensors that share memory."""
    library = library_for(x)
    xp = library.elements([x])
    x = xp.detach(x) if xp.differentiated else x
    return xp.reshape(library.copy(xp.reshape(xp.bitcast(x, bits) if bits else x, (-1,))), x.shape)
