"""`QType`: how integer codes stand for real numbers."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeGuard

import numpy as np

from xops._cast import scales
from xops._cast.definitions import TO_FLOAT32, Cast
from xops._cast.quantized import Axes, Form, checked_form
from xops._ir import dtypes
from xops._ir.graph import Node
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic

_TO_INT32 = Cast.of(dtypes.int32, None, None)


class QType:
    """A quantized type: the code ``q`` stands for ``(q - zero_point) * scale + offset``.

    Parameters
    ----------
    storage : dtype or str
        int8, uint8, int16, uint16, int32, a signed 8-bit float, or one of ``"int4"``, ``"uint4"``,
        ``"int2"``, ``"uint2"``, ``"uint1"``, ``"float4_e2m1fn"`` and ``"nf4"``, which are packed
        along the last axis, from the low bits of each byte.
    scale : float, list or array
        Finite. Under a zero scale every value gets the zero point. A list suits arrays of any library
        and device. An array is copied, unless it is learned: a torch ``Parameter``, or a tensor that
        requires gradients. Each `cast` then uses its current values, which must be positive, and the
        result keeps those.
    zero_point : int, list or array, default 0
        Within the range of `storage`; 0 for float storage. One number, or of the shape of `scale`.
    axis : int or tuple of int, optional
        Give each position along these axes its own scale, which then has just those axes.
    block : int or tuple of int, optional
        Give each `block` elements along `axis` their own scale, which then has the array's rank.
        The last block may be short. A tuple with no `axis` is for the last axes.
    scale_dtype : dtype or str, default "float32"
        Or float16, bfloat16, float8_e4m3fn or float8_e8m0fnu. The scale is rounded to it, and held so.
        Only a float32 scale has a gradient.
    offset : float, list or array, optional
        One number, or of the shape of `scale`.
    nodata : int, optional
        The code that stands for NaN, and that no other value gets. For integer storage.
    tensor_scale : float or 0-d array, optional
        A float32 factor of every scale, as NVFP4 has. The attribute `scale` is their product.

    Examples
    --------
    >>> xops.QType("uint8", 0.5, 128)
    QType('uint8', 0.5, 128)
    >>> kelvin = xops.QType("int16", 0.25, offset=273.0, nodata=-32768)
    >>> xops.cast(np.asarray([274.0, np.nan]), kelvin).data
    array([     4, -32768], dtype=int16)
    """

    __slots__ = ("_form", "_more", "_scale", "_zero")
    _form: Form
    # A Python number, `HostData` or an array. A learned tensor is in a tuple of one, so that it cannot
    # pass for an operand, and stays marked on its way through torch.compile. `_settled` removes those.
    _scale: object  # narrow scales that vary are held as their bits, since not every library has the dtype
    _zero: object
    _more: tuple[object, ...]  # the rest of `Form.numbers`, which are never learned

    @public(stand_in="construct")
    def __init__(
        self,
        storage: object,
        scale: object,
        zero_point: object = 0,
        *,
        axis: Axes = None,
        block: Axes = None,
        scale_dtype: object = "float32",
        offset: object = None,
        nodata: int | None = None,
        tensor_scale: object = None,
    ) -> None:
        with naming("QType"):
            has = offset is not None, tensor_scale is not None
            self._form = form = checked_form(storage, axis, block, scale_dtype, nodata, *has)
            self._scale = scales.checked(scale, scales.scale_rule(form.scale_dtype))
            self._zero = scales.checked(zero_point, scales.zero_point_rule(form.storage))
            more = (offset, scales.OFFSET), (tensor_scale, scales.TENSOR_SCALE)
            self._more = tuple([scales.checked(*pair) for pair in more if pair[0] is not None])
            form.check_numbers([*map(_shape, numbers_of(self))])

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
            scales.snapshot(op, scale[0], scales.LEARNED_SCALE) if type(scale) is tuple else scale,
            scales.snapshot(op, zero[0], scales.zero_point_rule(self.storage))
            if type(zero) is tuple
            else zero,
            *self._more,
        )

    @property
    def storage(self) -> str:
        """The name of the dtype of the codes."""
        return self._form.storage

    @property
    def scale(self) -> Any:
        """A float, or a float32 array."""
        form = self._form
        if form.scale_dtype == "float32" and not form.has_tensor_scale:
            return _plain(self._scale, TO_FLOAT32)
        return _widened(form, self._scale, self._more[-1] if form.has_tensor_scale else None)

    @property
    def zero_point(self) -> Any:
        """An int, or an int32 array."""
        zero = _plain(self._zero, _TO_INT32)
        return zero if isinstance(zero, int) else run(_TO_INT32, (zero,))

    @property
    def axis(self) -> Axes:
        """The axis or axes along which the scale varies, if it does."""
        return self._form.axis

    @property
    def block(self) -> Axes:
        """How many elements along each `axis` share a scale, if it is blocked."""
        return self._form.block

    @property
    def scale_dtype(self) -> str:
        """The name of the dtype that the scales are held in."""
        return self._form.scale_dtype

    @property
    def offset(self) -> Any:
        """A float, a float32 array or None."""
        return _plain(self._more[0], TO_FLOAT32) if self._form.has_offset else None

    @property
    def nodata(self) -> int | None:
        """The code that stands for NaN, if any does."""
        return self._form.nodata

    @property
    def tensor_scale(self) -> Any:
        """The factor that all scales have in common: a float, a 0-d float32 array or None."""
        return self._more[-1] if self._form.has_tensor_scale else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QType):
            return NotImplemented
        return self is other or (
            self._form == other._form
            and _shape(self._scale) == _shape(other._scale)
            and all(_equal(getattr(self, name), getattr(other, name)) for name in self._form.numbers)
        )

    def __hash__(self) -> int:
        return hash((self._form, _shape(self._scale)))

    def __repr__(self) -> str:
        form, scale = self._form, self._scale
        scale = HostData(_widened(form, scale, None)) if _is_brief(scale) else scale
        parts = [repr(self.storage), _text(scale)]
        parts += [] if isinstance(self._zero, int) and not self._zero else [_text(self._zero)]
        usual = {"axis": None, "block": None, "scale_dtype": "float32", "nodata": None}
        parts += [f"{name}={getattr(form, name)!r}" for name in usual if getattr(form, name) != usual[name]]
        parts += [f"{name}={_text(numbers)}" for name, numbers in zip(form.numbers[2:], self._more)]
        return f"QType({', '.join(parts)})"

    def __reduce__(self) -> tuple[object, ...]:
        # Names and plain values, so that a pickle outlives changes to this class.
        return _restore, (self._form._asdict(), *map(_stored, numbers_of(self)))

    def __copy__(self) -> QType:
        return self  # it is immutable, and a copy by way of `__reduce__` would lose its gradient


def _rebuild(storage: str, scale: object, zero_point: object, axis: int | None, block: int | None) -> QType:
    """The first release's pickles call this."""
    return QType(storage, scale, zero_point, axis=axis, block=block)


def _restore(options: dict[str, Any], *stored: object) -> QType:
    """Pickles call this. It checks no values, since a named format marks a block with a NaN scale."""
    form = checked_form(**options)
    numbers = [
        HostData(np.array(x["values"], x["dtype"]).reshape(x["shape"])) if type(x) is dict else x
        for x in stored
    ]
    form.check_numbers([*map(_shape, numbers)])
    return assembled(form, *numbers)


def form_of(qtype: QType) -> Form:
    return qtype._form


def numbers_of(qtype: QType) -> tuple[object, ...]:
    """Those that `Form.numbers` names, as they are held. They are operands once the type is settled."""
    return qtype._scale, qtype._zero, *qtype._more


def parts_of(qtype: QType) -> tuple[Form, *tuple[object, ...]]:
    return qtype._form, *numbers_of(qtype)


def assembled(form: Form, scale: object, zero: object, *more: object) -> QType:
    """A QType of parts that need no checks. Looking at its numbers would wait for a GPU."""
    qtype = object.__new__(QType)
    qtype._form, qtype._scale, qtype._zero, qtype._more = form, scale, zero, more
    return qtype


def arrays_of(qtype: QType) -> tuple[object, ...]:
    """Its numbers, if they vary along an axis."""
    return () if qtype._form.axis is None else numbers_of(qtype)


def stand_ins_of(qtype: QType) -> list[object]:
    """Those of its numbers that a fused function computed."""
    return [x for x in numbers_of(qtype) if isinstance(x, Symbolic)]


def with_computed(qtype: QType, arrays: Iterator[Any]) -> QType:
    """`qtype`, with the next of `arrays` in place of each of `stand_ins_of` it."""
    if not stand_ins_of(qtype):
        return qtype
    numbers = [as_number(next(arrays)) if isinstance(x, Symbolic) else x for x in numbers_of(qtype)]
    return assembled(qtype._form, *numbers)


# Set where a result must have the same arrays as it had when it was traced.
keeps_arrays = ContextVar("xops.keeps_arrays", default=False)


def as_number(array: Any) -> object:
    """`array`, or its one number where that can be read and has no gradient."""
    library = library_for(array)
    if (
        array.shape
        or not library.is_concrete(array)
        or library.is_differentiated(array)
        or keeps_arrays.get()
    ):
        return array
    return library.elements([array]).number(array)


def are_same(a: object, b: object) -> bool:
    """Whether either of two held numbers can stand for the other. Hidden values and gradients cannot tell."""
    if a is b:
        return True
    if _shape(a) != _shape(b):
        return False
    values = []
    for x in (a, b):
        if (library := library_of(x)) and library.is_concrete(x) and not library.is_differentiated(x):
            x = library.to_host(x)
        elif not isinstance(x, int | float | HostData):
            return False
        values.append(np.asarray(getattr(x, "array", x)))
    return np.array_equal(values[0], values[1])


def _widened(form: Form, scale: object, tensor_scale: object) -> object:
    """The scale as float32, times any `tensor_scale`."""
    if isinstance(scale, float) and tensor_scale is None:
        return scale
    if isinstance(scale, HostData | float) and isinstance(tensor_scale, float | None):
        values = np.asarray(getattr(scale, "array", scale))
        return as_number(run(_Scale.of(form), (values, tensor_scale)))
    return run(_Scale.of(form), (scale, tensor_scale))


class _Scale(Op):
    name = "QType"
    form: Form

    def define(self, scale: Node, tensor_scale: Node | None) -> Node:
        return self.form.real_scale(scale, tensor_scale)


def _shape(numbers: object) -> tuple[int, ...]:
    return tuple(getattr(numbers[0] if type(numbers) is tuple else numbers, "shape", ()))


def _plain(numbers: object, definition: Cast) -> object:
    if type(numbers) is tuple:
        return run(definition, numbers)
    return numbers.array.view() if isinstance(numbers, HostData) else numbers  # a view has its own shape


def _stored(numbers: object) -> object:
    """A learned tensor is itself, so that a copy of a model learns the copy of its parameter."""
    if isinstance(numbers, HostData):
        return {"values": numbers.array.tolist(), "dtype": numbers.dtype.name, "shape": numbers.shape}
    return numbers.detach() if hasattr(numbers, "detach") else numbers


def _equal(a: object, b: object) -> bool:
    x, y = (
        library.to_host(library.admit(x)) if (library := library_of(x)) else np.asarray(x) for x in (a, b)
    )
    return bool(np.all((x == y) | (np.isnan(x) & np.isnan(y))))


def _is_brief(numbers: object) -> TypeGuard[HostData]:
    return isinstance(numbers, HostData) and numbers.array.size <= 8


def _text(numbers: object) -> str:
    if isinstance(numbers, int | float):
        return str(np.float32(numbers) if isinstance(numbers, float) else numbers)
    if _is_brief(numbers):
        return np.array2string(numbers.array, separator=", ").replace("\n", "")
    return f"<array of shape {_shape(numbers)}>"
