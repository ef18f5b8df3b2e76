"""From IR text to an optimised LLVM module, for any machine. LLVM is not thread-safe: callers hold a lock."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import llvmlite.binding as llvm

from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import METADATA

# Windows grows a stack only if its pages are touched in order.
_PROBES = '\n!llvm.module.flags = !{!999999}\n!999999 = !{i32 1, !"probe-stack", !"inline-asm"}'


def _triple(machine: Machine) -> str:
    """Windows gets ELF objects, since LLVM's loader for its own format, COFF, ends the process.

    On Arm, LLVM cannot write those for Windows. But given x18 and `_PROBES`, it calls as any Arm system does.
    """
    if not machine.is_windows:
        return machine.triple
    return "aarch64-unknown-none-elf" if machine.is_arm else f"{machine.triple}-elf"


def _features(machine: Machine) -> list[str]:
    features = [f"+{name}" for name in sorted(machine.features)]
    if machine.is_x86:  # a CPU's name implies features that a virtual machine may have switched off
        return [f"-{name}" for name in ("avx512f", "avx2", "avx") if name not in machine.features] + features
    return [*features, "+reserve-x18"] if machine.is_windows else features


@functools.cache
def links_in_one_block(machine: Machine) -> bool:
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
def target_machine(machine: Machine) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if machine.is_gpu:
        options = {}
    elif links_in_one_block(machine):
        options = {"reloc": "pic", "codemodel": "small"}
    else:
        options = {"reloc": "static", "codemodel": "large"}
    return llvm.Target.from_triple(_triple(machine)).create_target_machine(
        machine.cpu, ",".join(_features(machine)), 2, **options
    )


def module_text(functions: Iterable[str], declarations: Iterable[str]) -> str:
    return "\n".join([*functions, *sorted(declarations), METADATA])


def optimised(text: str, machine: Machine, level: int = 1) -> llvm.ModuleRef:
    target = target_machine(machine)
    if machine.is_windows and machine.is_arm:
        text += _PROBES
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = _triple(machine), str(target.target_data)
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
