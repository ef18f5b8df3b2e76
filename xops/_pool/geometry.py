"""The windows that the arguments of a pool describe."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import arguments
from xops._ir.graph import Shape
from xops._ir.symbols import is_symbol, surely
from xops._ir.windows import LARGEST, Window, centred, dividing, sliding


def pooled_axes(rank: int, sizes: object, axes: object, argument: str) -> list[int]:
    if axes is not None:
        found = [
            arguments.axis(axis, rank, "axes") for axis in (axes if arguments.is_sequence(axes) else [axes])
        ]
        if len(set(found)) < len(found):
            raise ValueError(f"axes {axes!r} names an axis twice")
        return found
    if not arguments.is_sequence(sizes):
        if not is_symbol(sizes):
            arguments.integer(sizes, argument)
        if rank != 1:
            raise ValueError(
                f"{argument} {sizes!r} is one number, so axes is needed for x of {rank} dimensions"
            )
        return [0]
    if len(sizes) > rank:
        raise ValueError(f"{argument} {sizes!r} has more entries than x has dimensions ({rank})")
    return list(range(rank - len(sizes), rank))


def per_axis(value: object, count: int, argument: str, least: int = 1) -> list[int]:
    if arguments.is_sequence(value) and len(value) != count:
        raise ValueError(f"{argument} {value!r} has {len(value)} entries, but {count} are needed")
    numbers = [
        arguments.size(item, argument, least=least)
        for item in (value if arguments.is_sequence(value) else [value] * count)
    ]
    if any(surely(number > LARGEST) for number in numbers):
        raise ValueError(f"{argument} {value!r} is past the limit of 2**40")
    return numbers


def sliding_windows(
    shape: Shape,
    window: object,
    axes: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    has_values: bool = False,
) -> list[Window | None]:
    """A window for each pooled axis of `shape`, from the arguments of `pool`. See `sliding`."""
    pooled = pooled_axes(len(shape), window, axes, "window")
    sizes = per_axis(window, len(pooled), "window")
    strides = sizes if stride is None else per_axis(stride, len(pooled), "stride")
    dilations = per_axis(dilation, len(pooled), "dilation")
    ceil = arguments.flag(ceil_mode, "ceil_mode")
    windows: list[Window | None] = [None] * len(shape)
    for axis, size, step, gap, pad in zip(pooled, sizes, strides, dilations, _paddings(padding, len(pooled))):
        length, span = shape[axis], (size - 1) * gap + 1
        if surely(span > 4 * LARGEST):
            raise ValueError(f"window {size} with dilation {gap} is past the limit of 2**40")
        if isinstance(pad, str):
            windows[axis] = centred(length, size, step, gap, pad == "same_lower", has_values)
        else:
            windows[axis] = sliding(length, size, step, gap, pad[0], pad[1], ceil, has_values)
    return windows


def adaptive_windows(shape: Shape, size: object, axes: object) -> list[Window | None]:
    pooled = pooled_axes(len(shape), size, axes, "size")
    outputs = dict(zip(pooled, per_axis(size, len(pooled), "size")))
    return [dividing(length, outputs[axis]) if axis in outputs else None for axis, length in enumerate(shape)]


def _paddings(padding: object, count: int) -> Sequence[str | Sequence[int]]:
    """For each axis, "same", "same_lower" or a pair."""
    if isinstance(padding, str):
        name = arguments.choice(padding, "padding", ("valid", "same", "same_lower"))
        return [(0, 0) if name == "valid" else name] * count
    if not arguments.is_sequence(padding):
        padding = [padding] * count
    elif count == 1 and len(padding) == 2 and not arguments.is_sequence(padding[0]):
        padding = [padding]
    if len(padding) != count:
        raise ValueError(f"padding {padding!r} has {len(padding)} entries, but {count} axes are pooled")
    return [per_axis(pair, 2, "padding", least=0) for pair in padding]
