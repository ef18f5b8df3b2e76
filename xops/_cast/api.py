"""`cast`."""

from __future__ import annotations

import contextlib
from typing import Any, Literal, overload

from xops._cast.calls import quantize, quantize_named
from xops._cast.definitions import Cast
from xops._cast.named import NAMED_FORMATS, FormatName
from xops._cast.qarray import QArray
from xops._cast.qtype import QType
from xops._ir import dtypes
from xops._runtime.cache import BoundedCache
from xops._runtime.dispatch import run
from xops._runtime.public import public
from xops._runtime.typing import Array, DTypeLike
from xops._runtime.wrappers import ARRAY_TYPES, unwrapped

Rounding = Literal["trunc", "floor", "ceil", "half_even", "half_away"]
Overflow = Literal["saturate", "ieee", "wrap", "raise"]

_casts: BoundedCache[tuple[object, ...], Cast] = BoundedCache(256)  # quicker than `Cast.of`


@overload
def cast(
    x: object,
    dtype: QType | FormatName,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: int | None = None,
    out: object = None,
) -> QArray: ...
@overload
def cast(
    x: QArray,
    dtype: DTypeLike,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: int | None = None,
    out: object = None,
) -> Any: ...
@overload
def cast(
    x: Array,
    dtype: DTypeLike,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: int | None = None,
    out: object = None,
) -> Array: ...
@public()
def cast(
    x: object,
    dtype: DTypeLike,
    *,
    rounding: object = None,
    overflow: object = None,
    nan: object = None,
    out: object = None,
) -> object:
    """Convert, quantize or dequantize, with the same bits on every library and device.

    Parameters
    ----------
    x : array or QArray
    dtype : dtype, str or QType
        A `QType` gives ``saturate(round(x / scale) + zero_point)``, by true division. The formats
        ``"mxfp4"``, ``"mxfp8"``, ``"nvfp4"``, ``"nf4"``, ``"q8_0"`` and ``"q4_0"`` take their scales
        from `x`, in blocks along its last axis, and give a `QArray` too.
    rounding : {"trunc", "floor", "ceil", "half_even", "half_away"}, optional
        For integer targets: ``"trunc"`` by default, ``"half_even"`` for a `QType`. Float targets
        always round once, to nearest even.
    overflow : {"saturate", "ieee", "wrap", "raise"}, optional
        By default integers and 8-bit floats saturate, and wider floats become infinite
        (``"ieee"``). ``"wrap"`` is for integer to integer.
    nan : int, optional
        What NaN becomes in an integer result, or its code in a quantized one. By default it becomes 0
        or the zero point, and ``overflow="raise"`` refuses it.
    out : array or QArray, optional
        Where to write the result.

    Returns
    -------
    array or QArray

    Raises
    ------
    OverflowError
        Under ``overflow="raise"``, if a value does not fit.

    Examples
    --------
    >>> xops.cast(np.asarray([-1.0, 2.7, 300.0, np.nan]), "uint8")
    array([  0,   2, 255,   0], dtype=uint8)
    >>> xops.cast(np.asarray([2.7, np.nan]), "int16", nan=-9999)
    array([    2, -9999], dtype=int16)
    >>> xops.cast(np.asarray([0.5, 1.5, 2.5]), xops.QType("int8", 1.0, 1))
    QArray(array([1, 3, 3], dtype=int8), QType('int8', 1.0, 1))
    """
    if type(x) not in ARRAY_TYPES:
        return unwrapped(cast, locals())
    if type(dtype) is QType:
        return quantize(x, dtype, rounding, overflow, nan, out)
    if nan is not None:
        if isinstance(dtype, str) and dtype in NAMED_FORMATS:
            raise ValueError(f"cast: {dtype} has its own rules, and takes no nan")
        return run(Cast.of(dtypes.resolve(dtype, "cast: dtype"), rounding, overflow, nan), (x,), out)
    try:  # with the type, since some libraries warn when their dtype is compared with another's
        definition = _casts[type(dtype), dtype, rounding, overflow]
    except (KeyError, TypeError):
        if isinstance(dtype, str) and dtype in NAMED_FORMATS:
            return quantize_named(x, dtype, rounding, overflow, out)
        definition = Cast.of(dtypes.resolve(dtype, "cast: dtype"), rounding, overflow)
        with contextlib.suppress(TypeError):  # an option is no string, which planning will say
            _casts.put((type(dtype), dtype, rounding, overflow), definition)
    return run(definition, (x,), out)
