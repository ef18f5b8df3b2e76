"""`QType`: how integer codes stand for real numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from xops._cast import scales
from xops._cast.definitions import TO_FLOAT32, Cast
from xops._cast.quantized import Form
from xops._ir import arguments, dtypes, formats
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic

_TO_INT32 = Cast.of(dtypes.int32, None, None)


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
    _scale: object
    _zero: object

    @public(stand_in="construct")
    def __init__(
        self,
        storage: object,
        scale: object,
        zero_point: object = 0,
        *,
        axis: int | None = None,
        block: int | None = None,
    ) -> None:
        with naming("QType"):
            self._form = checked_form(storage, axis, block)
            self._scale = _checked(scale, scales.SCALE)
            self._zero = _checked(zero_point, scales.zero_point_rule(self._form.storage))
            shape, zero_shape = _shape(self._scale), _shape(self._zero)
            if bool(shape) != (axis is not None) or (block is None and len(shape) > 1):
                wanted = "one number" if axis is None else "1-D" if block is None else "of the array's rank"
                raise ValueError(
                    f"scale has shape {shape}, but with axis={axis}, block={block} it must be {wanted}"
                )
            if zero_shape not in ((), shape):
                raise ValueError(f"zero_point has shape {zero_shape}, but scale has shape {shape}")

    @property
    def _is_learned(self) -> bool:
        return type(self._scale) is tuple or type(self._zero) is tuple

    def _settled(self, op: str) -> QType:
        """This type with its learned numbers as they are now. Their gradient flows through it."""
        if not self._is_learned:
            return self
        scale, zero = self._scale, self._zero
        return assembled(
            self._form,
            scales.snapshot(op, scale[0], scales.SCALE) if type(scale) is tuple else scale,
            scales.snapshot(op, zero[0], scales.zero_point_rule(self.storage))
            if type(zero) is tuple
            else zero,
        )

    @property
    def storage(self) -> str:
        """The name of the dtype of the codes."""
        return self._form.storage

    @property
    def scale(self) -> Any:
        """A float, or a float32 array."""
        return _plain(self._scale, TO_FLOAT32)

    @property
    def zero_point(self) -> Any:
        """An int, or an int32 array."""
        return _plain(self._zero, _TO_INT32)

    @property
    def axis(self) -> int | None:
        """The axis along which the scale varies, if it does."""
        return self._form.axis

    @property
    def block(self) -> int | None:
        """How many elements along `axis` share a scale, if it is blocked."""
        return self._form.block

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

    def __reduce__(self) -> tuple[object, ...]:
        # The public constructor and plain values, so that a pickle outlives changes to this class.
        return _rebuild, (self.storage, _stored(self._scale), _stored(self._zero), self.axis, self.block)

    def __copy__(self) -> QType:
        return self  # it is immutable, and a copy by way of `__reduce__` would lose its gradient


def _rebuild(storage: str, scale: object, zero_point: object, axis: int | None, block: int | None) -> QType:
    return QType(storage, scale, zero_point, axis=axis, block=block)


def parts_of(qtype: QType) -> tuple[Form, object, object]:
    return qtype._form, qtype._scale, qtype._zero


def assembled(form: Form, scale: object, zero: object) -> QType:
    """A QType of parts that need no checks. Looking at its numbers would wait for a GPU."""
    qtype = object.__new__(QType)
    qtype._form, qtype._scale, qtype._zero = form, scale, zero
    return qtype


def arrays_of(qtype: QType) -> tuple[object, ...]:
    """Its scale and zero point, if they vary along an axis."""
    return () if qtype._form.axis is None else (qtype._scale, qtype._zero)


def is_constant(qtype: QType) -> bool:
    """Whether it holds only Python numbers."""
    return all(isinstance(x, int | float) for x in (qtype._scale, qtype._zero))


def stand_ins_of(qtype: QType) -> list[object]:
    """Those of its scale and zero point that a fused function computed."""
    return [x for x in (qtype._scale, qtype._zero) if isinstance(x, Symbolic)]


def with_computed(qtype: QType, arrays: Iterator[Any]) -> QType:
    """`qtype`, with the next of `arrays` in place of each of `stand_ins_of` it."""

    def held(numbers: object, kind: type) -> object:
        if not isinstance(numbers, Symbolic):
            return numbers
        library = library_for(array := next(arrays))
        is_number = not array.shape and library.is_concrete(array) and not library.is_differentiated(array)
        return kind(library.elements([array]).number(array)) if is_number else array

    if not stand_ins_of(qtype):
        return qtype
    return assembled(qtype._form, held(qtype._scale, float), held(qtype._zero, int))


def checked_form(storage: object, axis: object, block: object) -> Form:
    name = formats.resolve(storage).name
    if axis is None and block is not None:
        raise ValueError(f"block={block!r} needs an axis")
    axis = None if axis is None else arguments.integer(axis, "axis")
    return Form(name, axis, None if block is None else arguments.integer(block, "block", least=1))


def _checked(given: Any, rule: scales.Rule) -> object:
    """`given` as a QType holds it: a private copy, unless it is learned."""
    if type(given) is rule.number and rule.accepts(given):  # calls often make their type on the spot
        return rule.held(cast(float, given))
    argument = rule.argument
    if isinstance(given, Symbolic):  # its values are checked when the fused function runs
        return scales.snapshot("QType", given, rule)
    from_python = isinstance(given, int | float | list | tuple | np.generic)
    values = HostData(given).array if from_python else given
    library = library_for(values, argument=argument)
    values = library.admit(values)
    if dtypes.resolve(values.dtype, f"the dtype of {argument}").kind not in "iuf":
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}")
    xp = library.elements([values])
    with xp.quietly():
        values = xp.astype(xp.operand(values), dtypes.float64)
        if library.is_concrete(values) and not bool(xp.all(valid := rule.accepts(values, xp.trunc))):
            raise ValueError(
                f"{argument} must be {rule.wanted}, not {xp.first_failure(valid, values)[1][0]!r}"
            )
        if library.is_learned(given):
            return (given,)
        held = xp.result(xp.astype(values, rule.dtype), copy=True)
    if isinstance(held, np.ndarray) and held.ndim == 0:
        return held.item()
    return HostData(held) if from_python else held


def _shape(numbers: object) -> tuple[int, ...]:
    return tuple(getattr(numbers[0] if type(numbers) is tuple else numbers, "shape", ()))


def _plain(numbers: object, definition: Cast) -> object:
    if type(numbers) is tuple:
        return run(definition, numbers)
    return numbers.array.view() if isinstance(numbers, HostData) else numbers  # a view has its own shape


def _stored(numbers: object) -> object:
    """A learned tensor is itself, so that a copy of a model learns the copy of its parameter."""
    if type(numbers) is tuple:
        return numbers[0]
    if isinstance(numbers, HostData):
        return numbers.array.tolist()
    return numbers.detach() if hasattr(numbers, "detach") else numbers


def _equal(a: object, b: object) -> bool:
    a, b = (x.tolist() if hasattr(x, "tolist") else x for x in (a, b))
    return bool(np.all(np.asarray(a) == np.asarray(b)))


def _text(numbers: object) -> str:
    if isinstance(numbers, int | float):
        return str(np.float32(numbers) if isinstance(numbers, float) else numbers)
    if isinstance(numbers, HostData) and numbers.array.size <= 8:
        return np.array2string(numbers.array, separator=", ").replace("\n", "")
    return f"<array of shape {_shape(numbers)}>"
