"""`QArray`: codes with their `QType`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from xops._cast.qtype import QType
from xops._cast.quantized import check_codes, check_fit
from xops._core import arguments, dtypes
from xops._core.operands import library_for
from xops._core.plans import naming
from xops._core.symbolic import Symbolic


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
    _real: Any  # the real values, while their gradient is recorded; else None

    def __init__(self, data: Any, qtype: QType, *, shape: Sequence[int] | None = None) -> None:
        with naming("QArray"):
            if not isinstance(qtype, QType):
                raise TypeError(f"qtype must be a QType, not {qtype!r}")
            if not isinstance(data, Symbolic):
                data = library_for(data, argument="data").admit(data)
            storage, dtype = dtypes.named(qtype.storage), dtypes.resolve(data.dtype, "the dtype of data")
            stored, packed = tuple(data.shape), storage.bits == 4
            if shape is None:
                real = (*stored[:-1], 2 * stored[-1]) if packed and stored else stored
            else:
                real = arguments.shape(shape)
            check_codes(storage, dtype, stored, real)
            qtype = qtype._settled("QArray") if qtype._is_learned else qtype
            check_fit(qtype._form, tuple(getattr(qtype._scale, "shape", ())), real)
        self._data, self._qtype, self._length = data, qtype, real[-1] if packed else None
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

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._data, self._qtype, self.shape)

    def __copy__(self) -> QArray:
        # A shallow copy shares the codes, so a write through `out` must change its scale and gradient too.
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> QArray:
        # What carries a gradient is never changed in place, and a copy of it would not carry it.
        has_gradient = getattr(self._qtype._scale, "requires_grad", False)
        qtype = self._qtype if has_gradient else copy.deepcopy(self._qtype, memo)
        return wrap(copy.deepcopy(self._data, memo), qtype, self._length, self._real)


def _rebuild(data: Any, qtype: QType, shape: tuple[int, ...]) -> QArray:
    return QArray(data, qtype, shape=shape)


def wrap(data: Any, qtype: QType, length: int | None, real: Any = None) -> QArray:
    """A QArray of a result, which needs no checks. `length` is its last axis, if packed."""
    q = object.__new__(QArray)
    q._data, q._qtype, q._length, q._real = data, qtype, length, real
    return q


def operands_of(q: QArray) -> tuple[Any, Any, Any]:
    return q._data, q._qtype._scale, q._qtype._zero


def needs_bits(like: Any, qtype: QType) -> bool:
    """Whether the library of `like` lacks the 8-bit float that `qtype` stores."""
    if not qtype._form[0].startswith("float8"):
        return False
    like = like.beside() if isinstance(like, Symbolic) else like
    return not library_for(like).has(dtypes.named(qtype.storage), like)


def data_of_out(op: str, out: Any, qtype: QType, length: int | None) -> Any:
    """The array to write, where the result is quantized and `out` may be a QArray."""
    if type(out) is not QArray:
        return out
    # Learned numbers have moved since `out` was made, and `finished` gives it the new ones.
    if out._qtype._form != qtype._form if qtype._is_learned else out._qtype != qtype:
        raise ValueError(f"{op}: out has {out._qtype!r}, but the result has {qtype!r}")
    if out._length != length:  # an odd length and the next are packed into the same bytes
        raise ValueError(f"{op}: out has shape {out.shape}, but the result's last axis has size {length}")
    return out._data


def finished(data: Any, qtype: QType, length: int | None, out: Any) -> QArray:
    """The result, with no gradient yet. A QArray `out` keeps nothing of what it held before."""
    if type(out) is not QArray:
        return wrap(data, qtype, length)
    out._qtype, out._real = qtype, None
    return out
