"""From a call's tasks to a function that launches them."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from xops._ir.dtypes import uint8
from xops._ir.element import Unsupported
from xops._ir.program import Allocation, BagTask, MapTask, Program, Task
from xops._runtime.cache import BoundedCache
from xops._runtime.library import Device as Arrays
from xops._runtime.library import Launch
from xops_backends.cuda import bags, driver, elementwise, windows
from xops_backends.cuda.driver import Device
from xops_backends.cuda.kernel import AlignedArguments, Scheduled, Variant
from xops_backends.cuda.passes import Pass, Passes

_MOST_WORDS = 32764 // 8  # CUDA's limit on a kernel's arguments
_MOST_BLOCKS = (1 << 31) - 1  # and on a grid's first axis
_MOST_VARIANTS = 64  # that a pass remembers; for any other it asks the driver's cache again


def _schedule(step: Pass, arguments: AlignedArguments) -> Scheduled[Any]:
    if isinstance(step, MapTask):
        return elementwise.schedule(step, arguments)
    return (bags if isinstance(step.task, BagTask) else windows).schedule(step, arguments)


def _has_check(step: Pass) -> bool:
    task = step if isinstance(step, MapTask) else step.task
    programs = [part for part in task if isinstance(part, Program)]
    return any(instruction.kind == "Require" for program in programs for instruction in program.instructions)


class _Launcher:
    """One pass. A plan serves any addresses, so their alignment picks the variant at each launch."""

    def __init__(self, step: Pass, words: int, status: int | None, device: Device) -> None:
        arguments = AlignedArguments(words)
        write, schedule, self._blocks = _schedule(step, arguments)
        if len(arguments) > _MOST_WORDS or self._blocks > _MOST_BLOCKS:
            raise Unsupported("the call has more operands or elements than a CUDA launch takes")
        self._driver, self._sizes = device.driver, arguments.packed()
        alignments = tuple(arguments.alignments.items())
        self._widest = Variant(write, schedule, alignments, len(arguments), status, device.machine)
        self._low_bits = 0  # those of the operands' addresses that the widest variant needs to be zero
        for access, alignment in alignments:
            self._low_bits |= alignment - 1 << 64 * (access.slot or 0)
        self._kernels: BoundedCache[int, int] = BoundedCache(_MOST_VARIANTS)
        device.within(self._kernel, 0)

    def _kernel(self, low_bits: int) -> int:
        alignments = [
            (access, math.gcd(alignment, low_bits >> 64 * (access.slot or 0)))
            for access, alignment in self._widest.alignments
        ]
        variant = self._widest._replace(alignments=tuple(alignments))
        return self._kernels.put(low_bits, self._driver.kernel(variant))

    def launch(self, operands: bytes, stream: int) -> None:
        low_bits = int.from_bytes(operands, "little") & self._low_bits
        kernel = self._kernels.get(low_bits) or self._kernel(low_bits)
        self._driver.launch(kernel, self._blocks, stream, operands + self._sizes)


def prepare(
    tasks: Sequence[Task], slots: int, library: Arrays, like: Any, ordinal: int, stream: Callable[[], int]
) -> Launch:
    """Kernels for arrays such as `like`, on GPU `ordinal`. `stream` gives the library's current one."""
    device, split = driver.device(ordinal), Passes(tasks, slots)
    allocators = [library.allocator(Allocation((size,), uint8, (0,)), like) for size in split.temporaries]
    status, checks = slots + len(allocators), [_has_check(step) for step in split.passes]
    checked = any(checks)
    launchers = [
        _Launcher(step, status + checked, status if check else None, device).launch
        for step, check in zip(split.passes, checks)
    ]
    pack, pointer = struct.Struct("Q" * len(allocators)).pack, library.pointer

    def launch(operands: bytes) -> int:
        current = stream()
        if checked and device.driver.is_capturing(current):
            return True  # the portable form then refuses the call, and names the option that asks for a check
        if allocators:
            # The library hands freed memory only to later work on the same stream, so these may go on return.
            temporaries = [allocate() for allocate in allocators]
            operands += pack(*map(pointer, temporaries))
        if checked:
            flag = device.take_flag()
            operands += ctypes.addressof(flag).to_bytes(8, "little")
        for launcher in launchers:
            launcher(operands, current)
        return checked and device.read_flag(flag, current)

    return functools.partial(device.within, launch)
