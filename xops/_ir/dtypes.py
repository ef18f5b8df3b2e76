"""The dtypes of xops, independent of any array library."""

from __future__ import annotations

from typing import Any

import numpy as np

from xops import _forks


class DType:
    """An element type. There is one instance per name, so compare with ``is``."""

    def __init__(self, name: str, kind: str, bits: int, largest: float = 0) -> None:
        self.name = name
        self.kind = kind  # NumPy's letters: b, i, u, f, c
        self.bits = bits
        self.itemsize = (bits + 7) // 8
        self.is_integer = kind in "iu"
        self.is_float = kind == "f"
        # Small floats are only stored: their arithmetic happens in float32.
        self.is_small_float = self.is_float and bits < 32
        self.is_packed = bits < 8  # only the storage of a quantized array can be, with several to a byte
        # Ints for an integer, which are shifted and counted with, and floats for a float.
        self.min: Any = False
        self.max: Any = True
        if self.is_integer:
            self.min = -(1 << bits - 1) if kind == "i" else 0
            self.max = self.min + (1 << bits) - 1
        elif self.is_float:
            self.max = largest or float(np.finfo(name).max)
            self.min = -self.max
        BY_NAME[name] = self

    @property
    def carrier(self) -> DType:
        """The dtype that holds one unpacked element."""
        return self if not self.is_packed else int8 if self.kind == "i" else uint8

    @_forks.cached_property
    def numpy(self) -> np.dtype[Any]:
        # Importing ml_dtypes takes longer than all of xops, so only those who use its types wait for it.
        if self.name in np.sctypeDict:
            return np.dtype(self.name)
        return np.dtype(getattr(_forks.imported("ml_dtypes"), self.name))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name,)


BY_NAME: dict[str, DType] = {}

bool_ = DType("bool", "b", 8)
int8, int16, int32, int64 = (DType(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{bits}", "f", bits) for bits in (16, 32, 64))
bfloat16 = DType("bfloat16", "f", 16, largest=(2 - 2**-7) * 2.0**127)
_FLOAT8_LARGEST = {"e4m3fn": 448.0, "e4m3fnuz": 240.0, "e5m2": 57344.0, "e5m2fnuz": 57344.0}
FLOAT8 = tuple(DType(f"float8_{form}", "f", 8, largest) for form, largest in _FLOAT8_LARGEST.items())
e8m0 = DType("float8_e8m0fnu", "f", 8, largest=2.0**127)  # only powers of two, for scales
e8m0.min = 2.0**-127
complex64, complex128 = DType("complex64", "c", 64), DType("complex128", "c", 128)
# Storage of quantized arrays only, several to a byte.
int4, int2 = (DType(f"int{bits}", "i", bits) for bits in (4, 2))
uint4, uint2, uint1 = (DType(f"uint{bits}", "u", bits) for bits in (4, 2, 1))
float4, nf4 = DType("float4_e2m1fn", "f", 4, largest=6.0), DType("nf4", "f", 4, largest=1.0)

# Keyed with the type too: some libraries warn when their dtype is compared with another's.
_known: dict[tuple[type, object], DType] = {(str, name): dtype for name, dtype in BY_NAME.items()}


def named(name: str) -> DType:
    return BY_NAME[name]


def integer(kind: str, bits: int) -> DType:
    """The signed ("i") or unsigned ("u") integer of this width."""
    return BY_NAME[f"{'u' * (kind == 'u')}int{bits}"]


def resolve(dtype: object, argument: str = "dtype", *, packed: bool = False) -> DType:
    """The `DType` for a name or any library's dtype object. Packed types need `packed`."""
    try:
        found: DType | None = _known[type(dtype), dtype]
    except (KeyError, TypeError):
        found = BY_NAME.get(_name_of(dtype))
        if found is not None:
            _known[type(dtype), dtype] = found
    if found is None:
        raise TypeError(f"{argument} {dtype!r} is not a supported dtype")
    if found.is_packed and not packed:
        raise TypeError(
            f"{argument} {found} is only supported as the storage of a QType, "
            f"such as calibrate(x, {found.name!r}) gives"
        )
    return found


def _name_of(dtype: object) -> str:
    if isinstance(dtype, DType | np.dtype):
        return dtype.name
    if isinstance(dtype, type):
        return np.dtype(dtype).name
    if isinstance(dtype, str) or "dtype" not in type(dtype).__name__.lower():
        return ""
    # torch.float32, array_api_strict.float32; torch.float4_e2m1fn_x2 is packed as xops packs it
    return str(dtype).rpartition(".")[2].removesuffix("_x2")
