"""`QType`: how integer codes stand for real numbers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xops._cast import plan, scales
from xops._cast.quantized import Form
from xops._core import arguments, dtypes
from xops._core.dispatch import run
from xops._core.dtypes import DType
from xops._core.operands import HostData, library_for
from xops._core.plans import naming
from xops._core.symbolic import Symbolic

_STORAGES = (
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "int4",
    "uint4",
    "float4_e2m1fn",
    *(dtype.name for dtype in dtypes.FLOAT8),
)


class QType:
    """A quantized type: the code ``q`` stands for ``(q - zero_point) * scale``.

    Parameters
    ----------
    storage : dtype or str
        int8, uint8, int16, uint16, int32, an 8-bit float, or one of ``"int4"``, ``"uint4"`` and
        ``"float4_e2m1fn"``, which are packed two to a byte along the last axis, low nibble first.
    scale : float, list or array
        Finite and positive; held as float32. A list suits arrays of any library and device.
        An array is copied, unless it is learned: a torch ``Parameter``, or a tensor that requires
        gradients. Each `cast` then uses its current values, and the result keeps those.
    zero_point : int, list or array, default 0
        Within the range of `storage`; 0 for float storage. One number, or of the shape of `scale`.
    axis : int, optional
        Give each position along this axis its own scale, which is then 1-D.
    block : int, optional
        Give each `block` elements along `axis` their own scale, which then has the array's rank.
        The last block may be short.

    Examples
    --------
    >>> xops.QType("uint8", 0.5, 128)
    QType('uint8', 0.5, 128)
    """

    __slots__ = ("_form", "_scale", "_zero")
    _form: Form
    # A Python number, `HostData` or an array. A learned tensor is in a tuple of one, so that it cannot
    # pass for an operand, and stays marked on its way through torch.compile. `_settled` removes those.
    _scale: Any
    _zero: Any

    def __init__(
        self,
        storage: Any,
        scale: Any,
        zero_point: Any = 0,
        *,
        axis: int | None = None,
        block: int | None = None,
    ) -> None:
        if type(scale) is float and type(zero_point) is int and axis is None and block is None:
            # Calls often make their type on the spot, so the usual case skips the array checks.
            dtype = dtypes.BY_NAME.get(storage) if type(storage) is str and storage in _STORAGES else None
            if dtype and dtype.is_integer and 1e-37 < scale < 1e38 and dtype.min <= zero_point <= dtype.max:
                self._form, self._scale, self._zero = (
                    (storage, None, None),
                    float(np.float32(scale)),
                    zero_point,
                )
                return
        with naming("QType"):
            dtype = storage_dtype(storage)
            self._form = checked_form(dtype, axis, block)
            self._scale = _checked(scale, "scale", dtypes.float32, scales.is_valid_scale, scales.VALID_SCALE)
            low, high, wanted = scales.zero_points(dtype)
            is_valid = functools.partial(scales.is_valid_zero, low=low, high=high)
            self._zero = _checked(zero_point, "zero_point", dtypes.int32, is_valid, wanted)
            shape, zero_shape = _shape(self._scale), _shape(self._zero)
            if bool(shape) != (axis is not None) or (block is None and len(shape) > 1):
                wanted = "one number" if axis is None else "1-D" if block is None else "of the array's rank"
                raise ValueError(
                    f"scale has shape {shape}, but with axis={axis}, block={block} it must be {wanted}"
                )
            if zero_shape not in ((), shape):
                raise ValueError(f"zero_point has shape {zero_shape}, but scale has shape {shape}")

    @classmethod
    def _unchecked(cls, form: Form, scale: Any, zero: Any) -> QType:
        """For numbers that come from a checked QType, since looking at them would wait for a GPU."""
        qtype = object.__new__(cls)
        qtype._form, qtype._scale, qtype._zero = form, scale, zero
        return qtype

    @property
    def _is_learned(self) -> bool:
        return type(self._scale) is tuple or type(self._zero) is tuple

    def _settled(self, op: str) -> QType:
        """This type with its learned numbers as they are now. Their gradient flows through it."""
        scale, zero = self._scale, self._zero
        return QType._unchecked(
            self._form,
            scales.snapshot(op, scale[0]) if type(scale) is tuple else scale,
            scales.snapshot(op, zero[0], self.storage) if type(zero) is tuple else zero,
        )

    @property
    def storage(self) -> str:
        """The name of the dtype of the codes."""
        return self._form[0]

    @property
    def scale(self) -> Any:
        """A float, or a float32 array."""
        return _plain(self._scale, "float32")

    @property
    def zero_point(self) -> Any:
        """An int, or an int32 array."""
        return _plain(self._zero, "int32")

    @property
    def axis(self) -> int | None:
        """The axis along which the scale varies, if it does."""
        return self._form[1]

    @property
    def block(self) -> int | None:
        """How many elements along `axis` share a scale, if it is blocked."""
        return self._form[2]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QType):
            return NotImplemented
        return self is other or (
            self._form == other._form
            and _shape(self._scale) == _shape(other._scale)
            and _equal(self.scale, other.scale)
            and _equal(self.zero_point, other.zero_point)
        )

    def __hash__(self) -> int:
        return hash((self._form, _shape(self._scale)))

    def __repr__(self) -> str:
        parts = [repr(self.storage), _text(self._scale)]
        parts += [] if isinstance(self._zero, int) and not self._zero else [_text(self._zero)]
        parts += [
            f"{name}={value}" for name, value in zip(("axis", "block"), self._form[1:]) if value is not None
        ]
        return f"QType({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The public constructor and plain values, so that a pickle outlives changes to this class.
        return _rebuild, (self.storage, _stored(self._scale), _stored(self._zero), self.axis, self.block)

    def __copy__(self) -> QType:
        return self  # it is immutable, and a copy by way of `__reduce__` would lose its gradient


def _rebuild(storage: str, scale: Any, zero_point: Any, axis: int | None, block: int | None) -> QType:
    return QType(storage, scale, zero_point, axis=axis, block=block)


def storage_dtype(storage: Any) -> DType:
    dtype = dtypes.resolve(storage, "storage", packed=True)
    if dtype.name not in _STORAGES:
        raise ValueError(f"storage must be one of {', '.join(_STORAGES)}, not {dtype}")
    return dtype


def checked_form(storage: DType, axis: Any, block: Any) -> Form:
    if axis is None and block is not None:
        raise ValueError(f"block={block!r} needs an axis")
    axis = None if axis is None else arguments.integer(axis, "axis")
    return storage.name, axis, None if block is None else arguments.integer(block, "block", least=1)


def _checked(given: Any, argument: str, held_as: DType, is_valid: Any, wanted: str) -> Any:
    """`given` as a QType holds it: a private copy, unless it is learned."""
    given = given.concrete(argument) if isinstance(given, Symbolic) else given
    from_python = isinstance(given, int | float | list | tuple | np.generic)
    values = HostData(given).array if from_python else given
    library = library_for(values, argument=argument)
    values = library.admit(values)
    if dtypes.resolve(values.dtype, f"the dtype of {argument}").kind not in "iuf":
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}")
    xp = library.elements([values])
    with xp.quietly():
        values = xp.astype(xp.operand(values), dtypes.float64)
        if library.is_concrete(values) and not bool(xp.all(valid := is_valid(xp, values))):
            raise ValueError(f"{argument} must be {wanted}, not {xp.first_failure(valid, values)[1][0]!r}")
        if library.is_learned(given):
            return (given,)
        held = xp.result(xp.astype(values, held_as), copy=True)
    if isinstance(held, np.ndarray) and held.ndim == 0:
        return held.item()
    return HostData(held) if from_python else held


def _shape(numbers: Any) -> tuple[int, ...]:
    return tuple(getattr(numbers[0] if type(numbers) is tuple else numbers, "shape", ()))


def _plain(numbers: Any, dtype: str) -> Any:
    if type(numbers) is tuple:
        return run(plan.cast, numbers, (dtype, None, None))
    return numbers.array.view() if isinstance(numbers, HostData) else numbers  # a view has its own shape


def _stored(numbers: Any) -> Any:
    """A learned tensor is itself, so that a copy of a model learns the copy of its parameter."""
    if type(numbers) is tuple:
        return numbers[0]
    if isinstance(numbers, HostData):
        return numbers.array.tolist()
    return numbers.detach() if hasattr(numbers, "detach") else numbers


def _equal(a: Any, b: Any) -> bool:
    a, b = (x.tolist() if hasattr(x, "tolist") else x for x in (a, b))
    return bool(np.all(np.asarray(a) == np.asarray(b)))


def _text(numbers: Any) -> str:
    if isinstance(numbers, int | float):
        return str(np.float32(numbers) if isinstance(numbers, float) else numbers)
    if isinstance(numbers, HostData) and numbers.array.size <= 8:
        return np.array2string(numbers.array, separator=", ").replace("\n", "")
    return f"<array of shape {_shape(numbers)}>"
