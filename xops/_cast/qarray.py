"""`QArray`: codes with their `QType`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import array_api_compat
import numpy as np

from xops import _forks
from xops._cast.definitions import TO_FLOAT32, Cast, TakesQArray
from xops._cast.qtype import QType, assembled, numbers_of
from xops._cast.straight_through import WithGradient
from xops._ir import arguments, dtypes, symbols
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import HostData, library_for
from xops._runtime.public import public
from xops._runtime.symbolic import Symbolic

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class QArray:
    """A quantized array. `cast` makes one and reads one, and the gathers and pools take one.

    Parameters
    ----------
    data : array
        The codes, of the storage dtype. Codes of 4, 2 or 1 bits are packed into uint8. An 8-bit float
        may be given as its bits, in uint8 too. The array is not copied.
    qtype : QType
        If its scale is learned, the QArray keeps the values that it has now.
    shape : tuple of int, optional
        The shape of the real values. It is needed only where a row of packed codes ends inside a byte.

    Attributes
    ----------
    data : array
    qtype : QType
    shape : tuple of int

    Notes
    -----
    ``q[key]`` takes integers, slices, None and an ellipsis, or slices and one array of indices. It
    keeps every value exactly, and is a view where the packing allows. ``np.asarray(q)`` gives the real
    values, as float32.

    Examples
    --------
    >>> q = xops.QArray(np.asarray([0x21, 0x03], dtype=np.uint8), xops.QType("int4", 0.5), shape=(3,))
    >>> xops.cast(q, "float32")
    array([0.5, 1. , 1.5], dtype=float32)
    >>> np.asarray(q[1:])
    array([1. , 1.5], dtype=float32)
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

    # The modules behind these methods build on this class, so each is imported when it is called.

    @staticmethod
    def concat(qs: Sequence[QArray], axis: int = 0) -> QArray:
        """Join quantized arrays along an axis. Every value stays exactly what it was.

        Parameters
        ----------
        qs : list or tuple of QArray
            Of one storage and `nodata`, and all or none with an offset. Where their scales differ or a
            block would be cut, the result gets finer scales.
        axis : int, default 0

        Returns
        -------
        QArray

        Examples
        --------
        >>> old = xops.cast(np.asarray([[1.0, 2.0]]), xops.QType("int8", [0.5], axis=0))
        >>> new = xops.cast(np.asarray([[4.0, 8.0]]), xops.QType("int8", [2.0], axis=0))
        >>> xops.QArray.concat([old, new]).qtype.scale
        array([0.5, 2. ], dtype=float32)
        """
        return _forks.imported("xops._cast.joining").joined(qs, axis)

    def to_arrays(self) -> dict[str, Any]:
        """A flat dict of plain arrays, for safetensors, ``np.savez`` or ``torch.save``.

        Returns
        -------
        dict of str to array
            Contiguous copies, of this array's library and device.

        Examples
        --------
        >>> arrays = xops.cast(np.ones((2, 32)), "mxfp4").to_arrays()
        >>> list(arrays), xops.QArray.from_arrays(arrays).shape
        (['version', 'header', 'data', 'scale'], (2, 32))
        """
        return _forks.imported("xops._cast.saving").to_arrays(self)

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> QArray:
        """The QArray that `to_arrays` stored.

        Parameters
        ----------
        arrays : mapping of str to array
            Of any library, whichever wrote them. The codes are not copied.

        Returns
        -------
        QArray

        Raises
        ------
        ValueError
            If an entry is missing, unknown or does not fit the others, or the version is a later one.
        """
        return _forks.imported("xops._cast.saving").from_arrays(arrays)

    def to_gguf(self) -> Any:
        """GGUF's blocks, for an array in the format q8_0, q4_0 or mxfp4.

        Returns
        -------
        array
            uint8, with the blocks of each row along the last axis, as the gguf package has them.

        Raises
        ------
        ValueError
            For another type, or a last axis that is no multiple of 32.

        Examples
        --------
        >>> blocks = xops.cast(np.ones((3, 64)), "q4_0").to_gguf()
        >>> blocks.shape, xops.QArray.from_gguf(blocks, "q4_0").shape
        ((3, 36), (3, 64))
        """
        return _forks.imported("xops._cast.gguf").to_gguf(self)

    @staticmethod
    def from_gguf(blocks: object, name: Literal["q8_0", "q4_0", "mxfp4"]) -> QArray:
        """A copy of the codes and scales in GGUF's blocks.

        Parameters
        ----------
        blocks : array
            uint8, with whole blocks along the last axis.
        name : {"q8_0", "q4_0", "mxfp4"}

        Returns
        -------
        QArray
        """
        return _forks.imported("xops._cast.gguf").from_gguf(blocks, name)

    def to_device(self, device: object) -> QArray:
        """The same array on another device of its library, with its scales and any gradient.

        Parameters
        ----------
        device : device or str
            As the library names it.

        Returns
        -------
        QArray
        """

        def moved(x: Any) -> object:
            return x if isinstance(x, int | float | HostData) else array_api_compat.to_device(x, device)

        qtype = assembled(self._qtype._form, *map(moved, numbers_of(self._qtype)))
        return unflattened(moved(self._data), qtype, self._length, changed_real(self, moved))

    def __getitem__(self, key: object) -> Any:
        return _forks.imported("xops._gather.slices").indexed(self, key)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("QArray: a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("QArray: its real values must be computed, so copy cannot be False")
        is_wide = dtype is not None and np.dtype(dtype) == np.float64
        plain = unflattened(self._data, self._qtype, self._length)
        values = run(Cast.of(dtypes.float64, None, None) if is_wide else TO_FLOAT32, (plain,))
        return np.asarray(library_for(values).to_host(values), dtype)

    @property
    def nbytes(self) -> int:
        """The bytes of its codes, and of those of its type's numbers that are arrays."""
        arrays: list[Any] = [x for x in operands_of(self) if not isinstance(x, int | float)]
        return sum(math.prod(x.shape) * dtypes.resolve(x.dtype).itemsize for x in arrays)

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
        if self._qtype._form.format.dtype in dtypes.FLOAT8 and hasattr(self._data, "untyped_storage"):
            return QArray.from_arrays, (self.to_arrays(),)  # torch cannot unpickle these dtypes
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


def gradient_source(q: QArray) -> tuple[object, bool]:
    """The values whose gradient it has, and whether that clips."""
    return q._real if type(q._real) is tuple else (q._real, False)


def with_gradient(op: TakesQArray, q: QArray, others: Sequence[object] = (), out: object = None) -> Any:
    """`op` on the real values of `q`, which has a gradient."""
    source, clips = gradient_source(q)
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
