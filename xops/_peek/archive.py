"""A JSON manifest and some arrays as one ``.npz`` file, which is replaced atomically and can be mapped."""

from __future__ import annotations

import contextlib
import json
import math
import mmap
import os
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

_MANIFEST = "manifest.json"
_DTYPES = {"<f4", "<f8", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8"}
_ALIGNMENT = 64  # which the header of an ``.npy`` keeps
_LOCAL_HEADER = struct.Struct("<26xHH")  # a member's, which ends in the lengths of its name and extra fields
_NPY_START = struct.Struct("<8sH")  # the magic string, and the length of the header that follows
_ZIP64_BYTES = 20  # of the extra field that `zipfile` adds
_PADDING = struct.Struct("<HH")  # an extra field's kind and length
_PADDING_KIND = 0xD935
_MOST_MAPPED_AND_CHECKED = 16 << 20  # bytes, which take about 10 ms
_PIECE = 1 << 18  # bytes, which stay in the cache for their checksum
_ACCESS = {"read": mmap.ACCESS_READ, "copy": mmap.ACCESS_COPY}


def write(path: str, manifest: Mapping[str, object], arrays: Arrays) -> None:
    layouts = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps({**manifest, "arrays": layouts}))
        for name, array in arrays.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            header = _LOCAL_HEADER.size + len(info.filename) + _PADDING.size + _ZIP64_BYTES
            gap = -(file.tell() + header) % _ALIGNMENT
            info.extra = _PADDING.pack(_PADDING_KIND, gap) + bytes(gap)
            with archive.open(info, "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole and on the disk."""
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path!r} is there, but is no regular file")
    temporary = os.path.join(os.path.dirname(path), f".xops-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


class Archive:
    """Reads what `write` wrote. Damage raises whatever `zipfile`, `json` or NumPy makes of it."""

    def __init__(self, file: BinaryIO, access: str | None) -> None:
        self._zip, self._size = zipfile.ZipFile(file), os.fstat(file.fileno()).st_size
        self._mapping = mmap.mmap(file.fileno(), 0, access=_ACCESS[access]) if access else None
        self.manifest = json.loads(self._zip.read(self._member(_MANIFEST)))

    def _member(self, name: str) -> zipfile.ZipInfo:
        info = self._zip.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED or not info.compress_size == info.file_size <= self._size:
            raise ValueError(f"{name} is compressed, or larger than the file")
        return info

    def array(self, name: str) -> NDArray[Any]:
        # The dtype and shape come from the manifest, whose checksum is compared even in a mapped file.
        info, (code, shape) = self._member(f"{name}.npy"), self.manifest["arrays"][name]
        if code not in _DTYPES or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError(f"{name} has the dtype {code} and the shape {shape}")
        if self._mapping is None:
            data = self._read(info)
        else:
            if self._size <= _MOST_MAPPED_AND_CHECKED:
                self._read(info)
            lengths = _LOCAL_HEADER.unpack_from(self._mapping, info.header_offset)
            start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
            data = np.frombuffer(self._mapping, np.uint8, info.file_size, start)
        magic, header = _NPY_START.unpack_from(data.data)
        cells = data[_NPY_START.size + header :].view(code)
        if magic != np.lib.format.magic(1, 0) or len(cells) != math.prod(shape) or not cells.flags.aligned:
            raise ValueError(f"{name} is not the aligned array that the manifest describes")
        return cells.reshape(shape)

    def _read(self, info: zipfile.ZipInfo) -> NDArray[np.uint8]:
        memory = np.empty(info.file_size + _ALIGNMENT, np.uint8)
        data = memory[-memory.ctypes.data % _ALIGNMENT :][: info.file_size]
        with self._zip.open(info) as member:  # which compares the checksum at its end
            for start in range(0, len(data), _PIECE):
                data.data[start : start + _PIECE] = member.read(_PIECE)
        return data
