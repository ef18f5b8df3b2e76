"""A plan on the kernel route as data, and the one function that runs it."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops._runtime.library import Device, Words

# Takes the operands, the words and the outs.
Run = Callable[[Sequence[object], Words, Sequence[object]], object]

# What a plan may give in place of a result, having done nothing.
STALE = object()  # the call deserves a better plan
OVERLAPPING = object()  # writing to the outs could change an input before it is read


class Overlap(NamedTuple):
    """An out may share memory with an earlier array if its address, less that one's, lies between these."""

    out: int
    slot: int
    least: int
    most: int
    in_place: bool  # whether it may be that very array


class Recipe(NamedTuple):
    """A plan on the kernel route, as data: what to allocate, and what to launch.

    It and its records are kept as plain tuples, which are quicker for a tape to make and a call to unpack.
    """

    allocations: tuple[tuple[Any, ...], ...]  # each a `Dense`
    results: tuple[int, ...] | None  # which of those are returned; None if there is just the one
    pack: Callable[..., bytes]  # for the words of the operands, outs and allocations
    kernels: object  # from `Device.compile`
    overlaps: tuple[Overlap, ...] | None  # None if the call has no outs


PlainRecipe = tuple[Any, ...]
Runner = Callable[[PlainRecipe, Sequence[object], Words, Sequence[object]], object]

packer = functools.cache(lambda words: struct.Struct(words).pack)


def runner(device: Device, like: object, single: bool, fallback: Run) -> Runner:
    """A warm call's work for any recipe, as a closure since attributes are slower.

    A kernel reports only that a check failed. The call then goes to `fallback`.
    """
    allocate, launch = device.allocator(like), device.launcher(like)

    def run(recipe: PlainRecipe, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        allocations, results, pack, kernels, overlaps = recipe
        if results is None:
            result = allocate(allocations[0], words)
            if launch(kernels, pack(*words)):
                return fallback(operands, words[:-1], outs)
            return result if single else (result,)
        if overlaps is not None:
            for out, slot, least, most, in_place in overlaps:
                distance = words[out] - words[slot]
                if least < distance < most and not (in_place and distance == 0):
                    return OVERLAPPING
            device.mark_written(outs)
        # On a GPU, freed memory goes only to later work on the stream, so temporaries may go on return.
        arrays = []
        for allocation in allocations:
            arrays.append(allocate(allocation, words))
        if launch(kernels, pack(*words)):
            return fallback(operands, words[: len(words) - len(arrays)], outs)
        return arrays[results[0]] if single and results else tuple(map(arrays.__getitem__, results))

    return run
