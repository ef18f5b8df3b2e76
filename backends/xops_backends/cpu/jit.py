"""Compiles LLVM IR for this processor, into memory that lives as long as something refers to it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import llvmlite.binding as llvm

from xops_backends import counters
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import METADATA
from xops_backends.forks import lock as lock

# Names for XOPS_CPU, which compiles for less than the processor has.
_AVX2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
LEVELS = {"x86-64": frozenset[str](), "x86-64-v3": frozenset(_AVX2)}

_LIBRARIES_PER_LINKER = 32
_names = itertools.count()


@functools.cache
def host() -> Machine:
    level, triple = os.environ.get("XOPS_CPU"), llvm.get_process_triple()
    if os.name == "nt":
        triple += "-elf"  # LLVM's loader for Windows' own object format, COFF, ends the process
    present = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    if not level:
        return Machine(triple, llvm.get_host_cpu_name(), present)
    if level not in LEVELS or not LEVELS[level] | {"sse2"} <= present:
        raise ValueError(
            f"XOPS_CPU must be one of {', '.join(LEVELS)} that this processor can run, not {level!r}"
        )
    return Machine(triple, level, LEVELS[level])


@functools.cache
def _links_in_one_block(machine: Machine) -> bool:
    """Whether LLVM can use JITLink here, which keeps code and its constants together.

    The older linker maps them apart, and ends the process if a 32-bit offset cannot span the gap.
    Code for it takes LLVM's large model, whose addresses have 64 bits.
    """
    if not machine.is_macos:
        return not machine.is_windows
    try:  # it needs hooks in the system's unwinder, which older versions lack
        target = llvm.Target.from_triple(machine.triple).create_target_machine()
        llvm.create_lljit_compiler(target, use_jit_link=True)
    except RuntimeError:
        return False
    return True


@functools.cache
def target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{name}" for name in sorted(machine.features)]
    if machine.is_x86:  # a CPU's name implies features that a virtual machine may have switched off
        features = [
            f"-{name}" for name in ("avx512f", "avx2", "avx") if name not in machine.features
        ] + features
    if machine.is_gpu:
        options = {}
    elif _links_in_one_block(machine):
        options = {"reloc": "pic", "codemodel": "small"}
    else:
        options = {"reloc": "static", "codemodel": "large"}
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, ",".join(features), 2, **options
    )


def module_text(functions: Iterable[str], declarations: Iterable[str]) -> str:
    return "\n".join([*functions, *sorted(declarations), METADATA])


def optimised(text: str, machine: Machine, level: int = 1) -> Any:
    """An LLVM module. Hold `lock` while using it."""
    target = target_machine(machine)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    module.verify()
    # Schedules say where vectors and unrolling go.
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(target, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite's own `close` resolves to a method that frees nothing, which would leak 50 kB a kernel.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB of each library that is unloaded, until it goes itself with the last of them."""
    return llvm.create_lljit_compiler(
        target_machine(host()), use_jit_link=_links_in_one_block(host()), suppress_errors=True
    )


def load(text: str, exports: Sequence[str], is_kernel: bool = True) -> Any:
    """Machine code, indexed by the names of `exports` for their addresses."""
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
