"""`QArray`: codes with their `QType`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops._cast.definitions import TO_FLOAT32, TakesQArray
from xops._cast.qtype import QType
from xops._cast.straight_through import WithGradient
from xops._ir import arguments, dtypes, symbols
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import library_for
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic


class QArray:
    """A quantized array. `cast` makes one and reads one, and the gathers and pools take one.

    Parameters
    ----------
    data : array
        The codes, of the storage dtype. Packed 4-bit codes are uint8, and so may the bits of
        8-bit floats be. The array is not copied.
    qtype : QType
        If its scale is learned, the QArray keeps the values that it has now.
    shape : tuple of int, optional
        The shape of the real values. It is needed only where packed data has an odd last axis.

    Attributes
    ----------
    data : array
    qtype : QType
    shape : tuple of int

    Examples
    --------
    >>> q = xops.QArray(np.asarray([0x21, 0x03], dtype=np.uint8), xops.QType("int4", 0.5), shape=(3,))
    >>> xops.cast(q, "float32")
    array([0.5, 1. , 1.5], dtype=float32)
    """

    __slots__ = ("_data", "_length", "_qtype", "_real")
    _data: Any
    _qtype: QType
    _length: int | None  # the last axis, if the data is packed
    # While gradients are recorded, the real values; or, to spare computing them, the origin and whether
    # its gradient `clips`. That pair is a plain tuple, which stays one on its way through torch.compile.
    _real: Any

    @public(stand_in="construct")
    def __init__(self, data: Any, qtype: QType, *, shape: Sequence[int] | None = None) -> None:
        with naming("QArray"):
            if not isinstance(qtype, QType):
                raise TypeError(f"qtype must be a QType, not {qtype!r}")
            if not isinstance(data, Symbolic):
                data = library_for(data, argument="data").admit(data)
                if str(data.dtype).endswith("_x2"):  # torch's float4, which has no arithmetic
                    data = data.view(library_for(data).elements([data]).native(dtypes.uint8))
            storage, stored = qtype._form.format, tuple(data.shape)
            real = storage.shape_held_by(stored) if shape is None else arguments.shape(shape)
            storage.check_data(dtypes.resolve(data.dtype, "the dtype of data"), stored, real)
            qtype = qtype._settled("QArray")
            qtype._form.check_fit(tuple(getattr(qtype._scale, "shape", ())), real)
        self._data, self._qtype = data, qtype
        self._length = symbols.plain(real[-1]) if storage.is_packed else None
        self._real = None

    @classmethod
    def from_torch(cls, tensor: Any) -> QArray:
        """The same codes and scales as a torch quantized tensor (qint8, quint8 or qint32).

        Parameters
        ----------
        tensor : torch.Tensor
            Quantized per tensor or per channel.

        Returns
        -------
        QArray
        """
        if not getattr(tensor, "is_quantized", False):
            raise TypeError(
                f"QArray.from_torch: tensor must be a quantized tensor, not {type(tensor).__name__}"
            )
        if "x" in str(tensor.dtype):
            raise TypeError(f"QArray.from_torch: tensor has dtype {tensor.dtype}, which packs across rows")
        data = tensor.int_repr()
        if "per_tensor" in str(tensor.qscheme()):
            return cls(data, QType(data.dtype, tensor.q_scale(), tensor.q_zero_point()))
        scale, zero = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        return cls(data, QType(data.dtype, scale, zero, axis=tensor.q_per_channel_axis()))

    @property
    def data(self) -> Any:
        return self._data

    @property
    def qtype(self) -> QType:
        return self._qtype

    @property
    def shape(self) -> tuple[int, ...]:
        stored = tuple(self._data.shape)
        return stored if self._length is None else (*stored[:-1], self._length)

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    def __repr__(self) -> str:
        return (
            f"QArray({self._data!r}, {self._qtype!r}{f', shape={self.shape}' * (self._length is not None)})"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (self._data, self._qtype, self.shape)

    def __copy__(self) -> QArray:
        # A shallow copy shares the codes, so a write through `out` must change its scale and gradient too.
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> QArray:
        # What carries a gradient is never changed in place, and a copy of it would not carry it.
        has_gradient = getattr(self._qtype._scale, "requires_grad", False)
        qtype = self._qtype if has_gradient else copy.deepcopy(self._qtype, memo)
        return unflattened(copy.deepcopy(self._data, memo), qtype, self._length, self._real)


def _rebuild(data: object, qtype: QType, shape: tuple[int, ...]) -> QArray:
    return QArray(data, qtype, shape=shape)


class Parts(NamedTuple):
    """All that a QArray holds. Its attributes say what each is."""

    data: Any
    qtype: QType
    length: int | None
    real: object


def flattened(q: QArray) -> Parts:
    return Parts(q._data, q._qtype, q._length, q._real)


def unflattened(data: object, qtype: QType, length: int | None, real: object = None) -> QArray:
    """A QArray of parts that need no checks."""
    q = object.__new__(QArray)
    q._data, q._qtype, q._length, q._real = data, qtype, length, real
    return q


def with_arrays(q: QArray, change: Callable[[Any], object]) -> QArray:
    """`q`, with ``change(x)`` in place of its data and of any values that carry its gradient."""
    real = changed_real(q, change)
    return unflattened(change(q._data), q._qtype, q._length, real)


def changed_real(q: QArray, change: Callable[[Any], object]) -> object:
    if type(q._real) is tuple:
        return change(q._real[0]), q._real[1]
    return None if q._real is None else change(q._real)


def with_gradient(op: TakesQArray, q: QArray, others: Sequence[object] = (), out: object = None) -> Any:
    """`op` on the real values of `q`, which has a gradient."""
    source, clips = q._real if type(q._real) is tuple else (q._real, False)
    definition = WithGradient.of(op, q._qtype._form, spare_codes(q), clips)
    return run(definition, (*operands_of(q), source, *others), out)


def flattened_to_arrays(q: QArray) -> Parts:
    """With its real values in place of any origin."""
    parts = flattened(q)
    return parts._replace(real=with_gradient(TO_FLOAT32, q)) if type(q._real) is tuple else parts


def operands_of(q: QArray) -> tuple[object, ...]:
    return q._data, q._qtype._scale, q._qtype._zero, *q._qtype._more


def spare_codes(q: QArray) -> int:
    """How many more a row of its data has room for. Unlike its length, a definition can hold that."""
    if q._length is None:
        return 0
    stored, storage = tuple(q._data.shape), q._qtype._form.format
    spare = storage.shape_held_by(stored)[-1] - q._length if stored else -1
    if symbols.is_symbol(spare):
        return spare
    if not 0 <= spare < storage.per_byte:  # the data was reshaped in place
        storage.check_data(storage.dtype, stored, q.shape)
    return int(spare)


def data_of(x: object) -> Any:
    """The data of a QArray. Anything else is itself."""
    return x._data if type(x) is QArray else x


def data_of_out(
    op: str, out: object, qtype: QType, length: int | None, takes_numbers: bool = False
) -> object:
    """The array to write, where the result is quantized and `out` may be a QArray."""
    if type(out) is not QArray:
        return out
    # Learned numbers have moved since `out` was made, and `finished` gives it the new ones.
    if out._qtype._form != qtype._form if takes_numbers or qtype._is_learned else out._qtype != qtype:
        raise ValueError(f"{op}: out has {out._qtype!r}, but the result has {qtype!r}")
    if out._length != length:  # an odd length and the next are packed into the same bytes
        raise ValueError(f"{op}: out has shape {out.shape}, but the result's last axis has size {length}")
    return out._data


def finished(out: object, data: object, qtype: QType, length: int | None, real: object = None) -> QArray:
    """The result. If `out` is a QArray, whose data has been written, it keeps nothing of what it held."""
    if type(out) is not QArray:
        return unflattened(data, qtype, length, real)
    out._qtype, out._real = qtype, real
    return out
