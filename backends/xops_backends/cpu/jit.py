"""Compiles LLVM IR for this processor, into memory that lives as long as something refers to it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Protocol

import llvmlite.binding as llvm

from xops._forks import lock as lock
from xops_backends import counters
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.targets import links_in_one_block, optimised, target_machine

# Names for XOPS_CPU, which compiles for less than the processor has.
_AVX2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
LEVELS = {"x86-64": frozenset[str](), "x86-64-v3": frozenset(_AVX2)}

_LIBRARIES_PER_LINKER = 32
_names = itertools.count()


class Code(Protocol):
    """Machine code. It is unloaded once nothing refers to it."""

    def __getitem__(self, name: str) -> int:
        """The address of an exported function."""


@functools.cache
def host() -> Machine:
    level, triple = os.environ.get("XOPS_CPU"), llvm.get_process_triple()
    present = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    if not level:
        machine = Machine(triple, llvm.get_host_cpu_name(), present)
        # An Arm core's name may imply SVE that the system has switched off, and LLVM's model of Qualcomm's
        # Oryon ends the process. So they all run the same code.
        return Machine(triple, "generic", frozenset({"neon"})) if machine.is_arm else machine
    if level not in LEVELS or not LEVELS[level] | {"sse2"} <= present:
        raise ValueError(
            f"XOPS_CPU must be one of {', '.join(LEVELS)} that this processor can run, not {level!r}"
        )
    return Machine(triple, level, LEVELS[level])


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker keeps 9 kB of each library that is unloaded, until it goes itself with the last of them."""
    return llvm.create_lljit_compiler(
        target_machine(host()), use_jit_link=links_in_one_block(host()), suppress_errors=True
    )


def load(text: str, exports: Sequence[str], is_kernel: bool = True) -> Code:
    """Compile and link a module, of which `exports` can then be looked up."""
    with lock:
        counters.compilations += is_kernel
        image = target_machine(host()).emit_object(optimised(text, host(), level=int(is_kernel)))
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in exports:
            library.export_symbol(name)
        # A symbol that cannot be found is an exception here, where MCJIT would end the process.
        number = next(_names)
        return library.link(_linker(number // _LIBRARIES_PER_LINKER), f"xops{number}")


def function(address: int, keeps_gil: bool = False) -> Callable[..., int]:
    """Compiled code that returns an int. Its arguments are bytes, ctypes values, or ints of 32 bits.

    It has no `argtypes`, since converting to them would take longer than the rest of the call.
    """
    return (ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE)(ctypes.c_int)(address)
