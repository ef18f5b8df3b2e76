"""Loads and launches kernels. The interpreter is compiled once, with `cc`, into build/ptx."""

import array
import ctypes
import functools
import hashlib
import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.cuda.ptx.assembler import Program
from tests.cuda.ptx.opcodes import Fault
from tests.cuda.ptx.parser import parse

_HERE = Path(__file__).parent
_OPTIONS = ("-O2", "-shared", "-fPIC", "-ffp-contract=off", "-frounding-math")


@functools.cache
def interpreter():
    sources = b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.[ch]")))
    library = (
        _HERE.parents[2] / "build/ptx" / f"{platform.machine()}-{hashlib.sha256(sources).hexdigest()[:16]}.so"
    )
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        own = library.with_suffix(f".{os.getpid()}")  # other workers may be building it too
        subprocess.run(["cc", *_OPTIONS, "-o", own, _HERE / "threads.c", "-lm"], check=True)
        own.replace(library)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("run_grid", ctypes.CDLL(library)))


class Outcome(NamedTuple):
    """A launch ends at its first fault, in `instruction`. Wide accesses are those of 16 bytes."""

    fault: Fault
    instruction: str
    wide_loads: int
    wide_stores: int


class Kernel:
    def __init__(self, ptx, name):
        self.name, program = name, Program(*parse(ptx), name)
        self._code, self._registers = array.array("i", program.code), array.array("Q", program.registers)
        self._texts, self._tables, self._sizes = program.texts, program.tables, program.sizes
        self._has_barriers = program.has_barriers
        self._parameters = [(program.registers[register], p.nbytes) for register, p in program.parameters]
        self.argument_bytes = program.sizes["param"]

    def arguments(self, pointers):
        """A copy of the parameters, from a pointer to each as the driver gets them."""
        block = b""
        for i, (start, nbytes) in enumerate(self._parameters):
            block = block.ljust(start, b"\0") + ctypes.string_at(pointers[i], nbytes)
        return block

    def run(self, arguments, blocks, threads, arrays):
        """`arrays` has the start and the end of all the global memory that it may touch."""
        tables = [(table.ctypes.data, table.ctypes.data + table.size) for table in self._tables]
        spans, block = np.array([*arrays, *tables], "uint64"), np.frombuffer(arguments, "uint8")
        fields = (  # of a Launch in format.h
            *(self._code.buffer_info()[0], *self._registers.buffer_info()),
            *(self._sizes["local"], self._sizes["shared"], self._has_barriers, blocks, threads),
            *(block.ctypes.data, block.size, spans.ctypes.data, len(spans)),
        )
        launch = array.array("Q", [*fields, *[0] * len(Outcome._fields)])
        interpreter()(launch.buffer_info()[0])
        fault, at, loads, stores = launch[len(fields) :]
        return Outcome(Fault(fault), self._texts[at], loads, stores)
