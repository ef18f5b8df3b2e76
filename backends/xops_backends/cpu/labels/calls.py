"""Compiles and calls the kernels of the index. The module is an `xops._peek.native.Kernels`."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xops import _forks
from xops._cast.api import cast
from xops._ir import arguments, dtypes
from xops._ir.element import Unsupported
from xops._ir.graph import Shape
from xops._ir.program import Allocation
from xops._peek.arrays import Indexable
from xops._peek.native import Reader
from xops._peek.tables import CuckooTable, Integers, Positions
from xops._peek.text_tables import TextTable
from xops._peek.texts import Strings, Texts
from xops._runtime.library import Dense, Launch, Words
from xops._runtime.operands import library_for
from xops_backends import counters
from xops_backends.codegen import targets
from xops_backends.cpu import jit, launch, team
from xops_backends.cpu.labels import finding
from xops_backends.cpu.labels.filling import write_filling
from xops_backends.cpu.labels.memory import Addressing

_WORK_PER_STRING = 160  # as `launch` measures work
_MOST_FIXED_BYTES = 128  # of a block whose size is compiled in
_HAS_NO_GIL = not getattr(sys, "_is_gil_enabled", lambda: True)()  # it can only be switched on later

_inspect = library_for(np.zeros(0)).inspect
_on_own_threads = launch.launcher(team.own_team)
_pack_for_list = struct.Struct("3q").pack


def _address(x: object) -> int:
    return _inspect(x)[2]


def _packed(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


@functools.cache  # their options allow only a few hundred
def _kernel(write: Callable[..., None], *options: object) -> launch.Loaded:
    with jit.lock:
        k = Addressing(jit.host())
        write(k, *options)
        return launch.loaded(targets.module_text([k.finish()], k.b.declarations))


def fill(table: CuckooTable, keys: Integers) -> bool:
    keys, waiting, counted = (
        np.ascontiguousarray(keys),
        np.empty((len(keys), 2), np.int64),
        np.zeros((), np.int64),
    )
    words = _packed(
        _address(table.slots),
        *table.numbers[2:],
        _address(keys),
        len(keys),
        _address(waiting),
        _address(counted),
    )
    kernel = _kernel(write_filling, dtypes.resolve(keys.dtype))
    failed = _on_own_threads([launch.ready(kernel, b"", 1, len(keys) * _WORK_PER_STRING)], words)
    positions, owners = waiting[:counted].T
    if len(repeats := np.flatnonzero(owners >= 0)):
        table.owners = np.arange(len(keys))
        table.owners[positions[repeats]] = owners[repeats]
    return not failed


def _spans(texts: Texts) -> tuple[finding.Source, list[int]]:
    data, spans = texts.data, texts.spans
    return finding.SPANS[spans.itemsize], [_address(data), len(data), _address(spans), spans.strides[0]]


def keys_of(texts: Texts, seed: int) -> NDArray[np.int64]:
    keys, (source, words) = np.empty(len(texts), np.int64), _spans(texts)
    kernel = launch.ready(_kernel(finding.write_keys, source), b"", len(keys), len(keys) * _WORK_PER_STRING)
    _on_own_threads([kernel], _packed(seed, _address(keys), *words))
    return keys


class _Search:
    """Finds strings in a table, and writes their positions, or their blocks of `size` bytes from `cells`."""

    def __init__(
        self, table: TextTable, launcher: Launch = _on_own_threads, cells: int = 0, size: int = 0
    ) -> None:
        keys, (labels, words) = table.keys, _spans(table.labels)
        self._kept = (keys.slots, table.labels)
        found = _packed(_address(keys.slots), *keys.numbers[2:], table.seed, len(table.labels), *words)
        self._words = found + _packed(*words[2:], cells, size)  # the spans again, to prefetch them
        self._options = (labels, size * (size <= _MOST_FIXED_BYTES) if size else None)
        self._launch, self._work = launcher, _WORK_PER_STRING + 2 * size

    @_forks.cached_property
    def _for_lists(self) -> launch.Loaded:
        return _kernel(finding.write_finding, finding.objects, *self._options)

    def run(self, strings: Strings, count: int, default: int, out: int) -> bool:
        """Whether the first `count` strings could be read."""
        if isinstance(strings, list):
            if _HAS_NO_GIL:  # another thread could free a string while the kernel reads it
                strings = list.copy(strings)
            counters.launches += 1
            words = self._words + _pack_for_list(default, out, id(strings))
            return not self._for_lists[1](words, None, ctypes.c_int64(count))  # with the GIL
        if isinstance(strings, Texts):
            source, rest = _spans(strings)
        else:
            buffers = np.array([*((_address(part), len(part)) for part in strings.buffers), (0, 0)], np.int64)
            source, rest = finding.views, [_address(strings.rows), _address(buffers), len(strings.buffers)]
        kernel = launch.ready(
            _kernel(finding.write_finding, source, *self._options), b"", count, count * self._work
        )
        return not self._launch([kernel], self._words + _packed(default, out, *rest))


def finder(table: TextTable) -> Callable[[Strings], Positions | None]:
    search = _Search(table).run

    def find(strings: Strings) -> Positions | None:
        positions = np.empty(count := len(strings), np.intp)
        return positions if search(strings, count, 0, _address(positions)) else None

    return find


def reader(layers: Sequence[tuple[TextTable, Indexable]]) -> Reader | None:
    """One kernel goes from strings to blocks. It needs no plan, so a new size costs nothing.

    The caller keeps the cells alive.
    """
    like = layers[0][1]
    library = library_for(like)
    try:
        device = library.kernels_for([cells for _, cells in layers], forced=False)
    except Unsupported:
        return None
    inspect, context = library.inspect, library.context
    dtype, block = dtypes.resolve(like.dtype), tuple(like.shape[1:])
    _, _, strides, steps, size, _ = Dense.of(Allocation((1, *block), dtype, tuple(range(like.ndim))))
    for table, cells in layers:
        is_dense = library.strides(cells) == (strides, False) and cells.shape[0] == len(table.labels) > 0
        if not (is_dense and str(library.device(cells)) == "cpu" and inspect(cells)[2]):
            return None
    allocate, seen, first_context = device.allocator(like), inspect(like), context()
    search, *later = (_Search(table, device.launcher(like), inspect(x)[2], size).run for table, x in layers)
    latest = _filler(0, dtype, block)

    def read(parts: Sequence[Strings], default: Any) -> Indexable | None:
        nonlocal latest
        # Only the first layer's cells are the user's, and can have changed.
        if inspect(like) != seen or context() is not first_context:
            return None
        if default is not (filler := latest)[0]:
            try:
                latest = filler = _filler(default, dtype, block)
            except (TypeError, ValueError, OverflowError):
                return None
        words: Words = []
        total = len(parts[0]) if len(parts) == 1 else sum(map(len, parts))
        result = allocate(((total, *block), dtype, strides, steps, total * size, True), words)
        out = int(words[0])
        for strings in parts:
            count = total if len(parts) == 1 else len(strings)  # a list may grow meanwhile
            if not search(strings, count, filler[1], out):
                return None
            for other in later:
                if not other(strings, count, 0, out):
                    return None
            out += count * size
        return result

    return read


def _filler(default: object, dtype: dtypes.DType, block: Shape) -> tuple[object, int, object]:
    """`default`, and the address and the owner of a block of it."""
    if type(default) not in (int, float):
        raise TypeError("an array could change")
    value = arguments.element(default, dtype, "default")
    rounded = cast(np.array(value), dtype.name) if value and dtype.is_float else value
    cells = np.full(block, rounded, dtype.numpy)
    return default, _address(cells), cells
