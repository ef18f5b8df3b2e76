"""From a call's tasks to a function that launches them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops._ir.element import Unsupported
from xops._ir.program import Allocation, BagTask, MapTask, Program, RankTask, ScatterTask, StencilTask, Task
from xops._ir.sizes import is_recording, plain
from xops._runtime.cache import BoundedCache
from xops._runtime.library import Launch
from xops_backends.cuda import bags, driver, elementwise, ranks, scatters, sorts, stencils, windows
from xops_backends.cuda.driver import Device
from xops_backends.cuda.kernel import AlignedArguments, Scheduled, Variant
from xops_backends.cuda.passes import Fold, Pass, Passes

_MOST_WORDS = 32764 // 8  # CUDA's limit on a kernel's arguments
_MOST_BLOCKS = (1 << 31) - 1  # and on a grid's first axis
_MOST_VARIANTS = 64  # that a pass remembers; for any other it asks the driver's cache again


def _schedule(step: Pass, arguments: AlignedArguments) -> Scheduled[Any]:
    if isinstance(step, MapTask):
        return elementwise.schedule(step, arguments)
    if isinstance(step, ScatterTask):
        return scatters.schedule(step, arguments)
    if isinstance(step, sorts.Step):
        return sorts.schedule(step, arguments)
    if isinstance(step, StencilTask):
        return stencils.schedule(step, arguments)
    if isinstance(step, RankTask):
        return ranks.schedule(step, arguments)
    return (bags if isinstance(step.task, BagTask) else windows).schedule(step, arguments)


def _has_check(step: Pass) -> bool:
    task = step.task if isinstance(step, Fold) else step
    programs = [part for part in task if isinstance(part, Program)]
    return any(instruction.kind == "Require" for program in programs for instruction in program.instructions)


class Variants:
    """A pass's kernels. A plan serves any addresses, so their alignment picks one at each launch."""

    def __init__(self, widest: Variant, device: Device) -> None:
        self.widest, self._driver = widest, device.driver
        self._low_bits = 0  # those of the operands' addresses that the widest variant needs to be zero
        for access, alignment in widest.alignments:
            self._low_bits |= alignment - 1 << 64 * (access.slot or 0)
        self._kernels: BoundedCache[int, int] = BoundedCache(_MOST_VARIANTS)
        device.within(self._kernel, 0)

    def _kernel(self, low_bits: int) -> int:
        alignments = [
            (access, math.gcd(alignment, low_bits >> 64 * (access.slot or 0)))
            for access, alignment in self.widest.alignments
        ]
        variant = self.widest._replace(alignments=tuple(alignments))
        return self._kernels.put(low_bits, self._driver.kernel(variant))

    def kernel_for(self, operands: bytes) -> int:
        low_bits = int.from_bytes(operands, "little") & self._low_bits
        return self._kernels.get(low_bits) or self._kernel(low_bits)


class CompiledPass(NamedTuple):
    variants: Variants
    blocks: int
    sizes: bytes


class Compiled(NamedTuple):
    """A call's kernels, with what one plan tells them."""

    device: Device
    passes: tuple[CompiledPass, ...]
    checked: bool
    is_in_place: bool  # whether the last pass changes an input, and so waits for the checks


def compiled(tasks: Sequence[Task], slots: int, ordinal: int) -> tuple[Compiled, list[Allocation]]:
    """For GPU `ordinal`."""
    device, split = driver.device(ordinal), Passes(tasks, slots)
    temporaries = split.temporaries.allocations
    status, checks = slots + len(temporaries), [_has_check(step) for step in split.passes]
    passes = [
        _compiled(step, status + any(checks), status if check else None, device)
        for step, check in zip(split.passes, checks)
    ]
    is_in_place = isinstance(tasks[-1], ScatterTask) and tasks[-1].is_in_place
    return Compiled(device, tuple(passes), any(checks), is_in_place), temporaries


def _compiled(step: Pass, words: int, status: int | None, device: Device) -> CompiledPass:
    arguments = AlignedArguments(words)
    write, schedule, blocks = _schedule(step, arguments)
    if len(arguments) > _MOST_WORDS or blocks > _MOST_BLOCKS:
        raise Unsupported("the call has more operands or elements than a CUDA launch takes")
    alignments = tuple(arguments.alignments.items())
    if is_recording.get():
        schedule, alignments = plain((schedule, alignments))
    widest = Variant(write, schedule, alignments, len(arguments), status, device.machine)
    return CompiledPass(Variants(widest, device), blocks, arguments.packed())


def launcher(stream: Callable[[], int]) -> Launch:
    """`stream` gives the library's current one."""

    def launch(call: tuple[Compiled, bytes]) -> int:
        (device, passes, checked, is_in_place), operands = call
        passes, last = (passes[:-1], passes[-1]) if is_in_place else (passes, None)
        current, start = stream(), device.driver.launch
        if checked and device.driver.is_capturing(current):
            return True  # the portable form then refuses the call, and names the option that asks for a check
        if checked:
            flag = device.take_flag()
            operands += ctypes.addressof(flag).to_bytes(8, "little")
        for variants, blocks, sizes in passes:
            start(variants.kernel_for(operands), blocks, current, operands + sizes)
        failed = checked and device.read_flag(flag, current)
        if last and not failed:
            start(last.variants.kernel_for(operands), last.blocks, current, operands + last.sizes)
        return failed

    return lambda kernels, operands: kernels.device.within(launch, (kernels, operands))
