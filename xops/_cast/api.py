"""`cast`."""

from __future__ import annotations

from typing import Any, Literal, overload

from xops._cast import plan, quantized
from xops._cast.qarray import QArray, data_of_out, finished, needs_bits, operands_of
from xops._cast.qtype import QType
from xops._core import dtypes
from xops._core.dispatch import run
from xops._core.operands import shape_of
from xops._core.typing import Array, DTypeLike
from xops._gradients.straight_through import following, is_differentiated, made_from

Rounding = Literal["trunc", "floor", "ceil", "half_even", "half_away"]
Overflow = Literal["saturate", "ieee", "wrap", "raise"]
_PACKED = frozenset(name for name, dtype in dtypes.BY_NAME.items() if dtype.bits == 4)


@overload
def cast(
    x: Any,
    dtype: QType,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    out: Any = None,
) -> QArray: ...
@overload
def cast(
    x: QArray,
    dtype: DTypeLike,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    out: Any = None,
) -> Any: ...
@overload
def cast(
    x: Array,
    dtype: DTypeLike,
    *,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    out: Any = None,
) -> Array: ...
def cast(x: Any, dtype: Any, *, rounding: Any = None, overflow: Any = None, out: Any = None) -> Any:
    """Convert, quantize or dequantize, with the same bits on every library and device.

    Parameters
    ----------
    x : array or QArray
    dtype : dtype, str or QType
        A `QType` gives ``saturate(round(x / scale) + zero_point)``, by true division.
    rounding : {"trunc", "floor", "ceil", "half_even", "half_away"}, optional
        For integer targets: ``"trunc"`` by default, ``"half_even"`` for a `QType`. Float targets
        always round once, to nearest even.
    overflow : {"saturate", "ieee", "wrap", "raise"}, optional
        By default integers and 8-bit floats saturate, and wider floats become infinite
        (``"ieee"``). ``"wrap"`` is for integer to integer. NaN becomes the integer 0, or the zero
        point, except that ``"raise"`` refuses it.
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
    >>> xops.cast(np.asarray([0.5, 1.5, 2.5]), xops.QType("int8", 1.0, 1))
    QArray(array([1, 3, 3], dtype=int8), QType('int8', 1.0, 1))
    """
    if type(x) is QArray:
        source, form, length = operands_of(x), x._qtype._form, x._length
    elif type(dtype) is QType:
        source, form, length = (x, None, None), None, None
    else:
        return run(plan.cast, (x,), (dtypes.resolve(dtype, "cast: dtype").name, rounding, overflow), out)
    if type(dtype) is not QType:
        target = (dtypes.resolve(dtype, "cast: dtype").name, None, None)
        result = run(
            quantized.cast, (*source, None, None), (form, length, target, False, rounding, overflow), out
        )
        return following(result, x._real, plan.cast, (), ("float32", None, None), out)
    packed = shape[-1] if dtype._form[0] in _PACKED and (shape := shape_of(x)) else None
    written = out if out is None else data_of_out("cast", out, dtype, packed)
    if type(dtype._scale) is tuple or type(dtype._zero) is tuple:  # `_is_learned`, without the call
        dtype = dtype._settled("cast")
    # The values that the gradient goes to. They are read first, since `out` may be `x`.
    origin = x if form is None else x._real
    has_gradient = is_differentiated(origin) or (
        type(dtype._scale) is not float and is_differentiated(dtype._scale)
    )
    if origin is None and (has_gradient or (type(source[1]) is not float and is_differentiated(source[1]))):
        origin, has_gradient = cast(x, "float32"), True
    options = (form, length, dtype._form, needs_bits(source[0], dtype), rounding, overflow)
    data = run(quantized.cast, (*source, dtype._scale, dtype._zero), options, written)
    q = finished(data, dtype, packed, out)
    return made_from(q, origin) if has_gradient else q
