"""Puts a task's axes in memory order and merges them, so that the inner loop is as long as it can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from xops._ir.element import Unsupported
from xops._ir.graph import Shape
from xops._ir.program import (
    LOADS,
    Access,
    BagTask,
    Instruction,
    MapTask,
    Program,
    RankTask,
    RowTask,
    ScatterTask,
    StencilTask,
    Term,
    WindowTask,
)
from xops._ir.sizes import is_open, is_short
from xops._ir.windows import Window

_MOST_LOOPS = 12
_MOST_INTERLEAVED = 16
_FEW_ENTRIES = 8  # a scatter spends longer on starting such a loop than in it

# The old axes that make up each new one, outermost first. An empty group is an axis of size 1.
Groups = list[list[int]]


def regrouped(program: Program, groups: Groups) -> Program:
    """`program` over the new axes. A group steps as its innermost axis does.

    A BroadcastLoad learns here whether its broadcast axis has become the inner loop. It may not have,
    since axes are put in memory order and a broadcast value may be gathered or transposed.
    """
    new_axis = {group[-1]: axis for axis, group in enumerate(groups) if group}
    instructions, data, inner = list(program.instructions), list(program.data), len(groups) - 1
    for number, item in enumerate(data):
        if type(item) is Access:
            terms = [Term(new_axis[a], repeat, step) for a, repeat, step in item.terms if a in new_axis]
            data[number] = Access(item.slot, item.start, tuple(terms), item.indexed, item.swapped)
            kind, dtype, args, _ = instructions[number]
            if kind == "BroadcastLoad":
                is_spread = not args and inner not in [term.axis for term in terms]
                instructions[number] = Instruction(kind, dtype, args, inner if is_spread else None)
    return Program(tuple(instructions), tuple(data), program.results)


def sizes_of(groups: Groups, shape: Shape) -> Shape:
    return tuple([math.prod([shape[axis] for axis in group]) for group in groups])


def is_contiguous(accesses: Iterable[Access], outer: int, inner: int, inner_size: int) -> bool:
    """Whether stepping off the end of `inner` is the same as a step along `outer`."""
    return all(
        access.step(outer) == access.step(inner) * inner_size
        and all(term.repeat == 1 for term in access.terms if term.axis in (outer, inner))
        for access in accesses
    )


def _merged(order: Iterable[int], can_merge: Callable[[int, int], bool]) -> Groups:
    groups: Groups = []
    for axis in order:
        if groups and can_merge(groups[-1][-1], axis):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    if len(groups) > _MOST_LOOPS:
        raise Unsupported(f"the arrays' strides leave more than {_MOST_LOOPS} axes to loop over")
    return groups


def merged_unless_pooled(task: StencilTask | RankTask, order: Iterable[int]) -> Groups:
    accesses, windows = task.load.accesses + task.store.accesses, task.windows
    return _merged(
        order, lambda a, b: not (windows[a] or windows[b]) and is_contiguous(accesses, a, b, task.shape[b])
    )


def _in_memory_order(axes: Iterable[int], access: Access) -> list[int]:
    return sorted(axes, key=lambda axis: -abs(access.step(axis)))


def simplify_map(task: MapTask) -> MapTask:
    shape, program = task
    accesses = program.accesses
    order = [axis for axis, size in enumerate(shape) if not is_short(size, 1)] or list(range(len(shape)))[-1:]
    order = _in_memory_order(order, program.data[program.results[0]])
    groups = _merged(order, lambda a, b: is_contiguous(accesses, a, b, shape[b])) or [[]]
    return MapTask(sizes_of(groups, shape), regrouped(program, groups))


def simplify_scatter(task: ScatterTask) -> ScatterTask:
    """At least one axis is ordered. Those keep their order, and the others go by the arrays' layouts."""
    shape, program, ordered, addressed, is_in_place = task
    accesses, gathered = program.accesses, gathered_axes(program)
    order = [axis for axis, size in enumerate(shape) if not is_short(size, 1)]
    dense = [access for access in accesses if access.slot is not None and len(access.terms) >= len(order)]
    if dense and gathered >= set(order):
        in_turn = iter([axis for axis in order if axis in ordered])
        orders = [_in_memory_order(order, access) for access in dense]
        # With an ordered axis innermost, the stores stay within one line of the array.
        best = max(orders, key=lambda axes: not set(axes[-1:]).isdisjoint(ordered))
        order = [next(in_turn) if axis in ordered else axis for axis in best]
    elif len(gathered) > 1:  # channels that lie last are a row, whose position is then found once
        order.sort(key=lambda axis: axis not in (*gathered, *ordered) and _is_within_places(program, axis))
    groups = _merged(
        order, lambda a, b: (a in ordered) == (b in ordered) and is_contiguous(accesses, a, b, shape[b])
    )
    if len(groups) > 1 and _is_better_inside(task, dense, *groups[-2:]):
        groups[-2:] = reversed(groups[-2:])
    groups = groups if set(order) & set(ordered) else [[], *groups]
    ordered = tuple([axis for axis, group in enumerate(groups) if not group or group[0] in ordered])
    return ScatterTask(sizes_of(groups, shape), regrouped(program, groups), ordered, addressed, is_in_place)


def _is_better_inside(task: ScatterTask, dense: list[Access], outer: list[int], inner: list[int]) -> bool:
    """Whether `outer` would make the better innermost loop: a longer one, or one along dense rows."""
    if outer[0] in task.ordered:
        return False
    (length, count), program = sizes_of([outer, inner], task.shape), task.program
    is_longer, gathered = count <= _FEW_ENTRIES < length, gathered_axes(program)
    if not gathered.isdisjoint(outer):
        return is_longer and inner[0] not in task.ordered
    if inner[0] not in task.ordered or not _is_within_places(program, outer[-1]):
        return False
    are_rows = all(abs(access.step(outer[-1])) < abs(access.step(inner[-1])) for access in dense)
    return is_longer or (are_rows and length > _FEW_ENTRIES)


def _is_within_places(program: Program, axis: int) -> bool:
    """Whether a scatter's stores along `axis` are no further apart than its places."""
    store = program.data[program.results[0]]
    return all(abs(store.step(axis)) <= abs(term.step) for term in store.indexed)


def simplify_windows(task: WindowTask) -> WindowTask:
    """The last axis of the result is never pooled: it is the channels, even if only one."""
    shape, windows, folding, load, store = task
    reads, writes = load.accesses, store.accesses

    def is_global(axis: int) -> bool:
        window = windows[axis]
        return window is not None and window.is_global

    def can_merge(a: int, b: int) -> bool:
        if windows[a] or windows[b]:
            return is_global(a) and is_global(b) and is_contiguous(reads, a, b, shape[b])
        return is_contiguous(reads + writes, a, b, shape[b])

    order = [axis for axis, size in enumerate(shape) if windows[axis] or not is_short(size, 1)]

    def matters(axis: int) -> bool:
        return bool(windows[axis]) or shape[axis] != 1

    # An open axis stays even if its size is 1, but only where it cannot change the order of a sum.
    for access in reads:
        lacking = [axis for axis in order if not access.step(axis)]
        if access.slot is not None and not any(map(matters, reversed(lacking))):
            order = _in_memory_order([axis for axis in order if axis not in lacking], access)
            break
    first = next(place for place, axis in enumerate(order) if windows[axis])
    if folding.rounds:
        order[first:] = filter(matters, order[first:])
    groups = _merged(order, can_merge)
    groups += [[]] * bool(windows[groups[-1][0]])
    sizes = sizes_of(groups, shape)
    merged = [
        None if not group else Window(size, 1, size) if is_global(group[0]) else windows[group[0]]
        for group, size in zip(groups, sizes)
    ]
    return WindowTask(sizes, tuple(merged), folding, regrouped(load, groups), regrouped(store, groups))


def simplify_bags(task: BagTask) -> BagTask:
    """At least one axis says which bag, and at least one runs along a row."""
    shape, bag_rank, entries, folding, bounds, load, store = task
    accesses = [*load.accesses, *store.accesses, *(bounds.accesses if bounds else ())]
    bags, rows = (
        _merged(
            [axis for axis in axes if not is_short(shape[axis], 1)],
            lambda a, b: is_contiguous(accesses, a, b, shape[b]),
        )
        or [[]]
        for axes in (range(bag_rank), range(bag_rank, len(shape)))
    )
    groups = [*bags, *rows, [len(shape)]]
    bounds, load, store = (
        bounds and regrouped(bounds, groups),
        regrouped(load, groups),
        regrouped(store, groups),
    )
    return BagTask(sizes_of(groups[:-1], shape), len(bags), entries, folding, bounds, load, store)


def simplify_rows(task: RowTask, least_dense: int) -> RowTask:
    """A row's axes come together. They come last if they are densest in memory and at least that long.

    Otherwise one other axis follows them. The order of a sum depends on this, so no open size may sway it.
    """
    shape, along, program = task
    accesses = program.accesses
    reads = [access for step, access in zip(program.instructions, program.data) if step.kind in LOADS]

    def spanning(some: Sequence[Access]) -> list[Access]:
        return [x for x in some if not x.indexed and set(along) <= {term.axis for term in x.terms}]

    # If the inputs are broadcast along a row, the result decides.
    dense = spanning(reads) or spanning([program.data[store] for store in program.results])
    main = max(dense, key=lambda read: len(read.terms), default=None)
    others = [axis for axis, size in enumerate(shape) if axis not in along and not is_short(size, 1)]
    outer, inner = (
        _merged(
            _in_memory_order(axes, main) if main else axes,
            lambda a, b: is_contiguous(accesses, a, b, shape[b]),
        )
        for axes in (others, along)
    )
    is_short_row = math.prod([shape[axis] for axis in along]) < least_dense
    step = abs(main.step(inner[-1][-1])) if main else 0
    for group in reversed(outer):
        if is_short_row or (
            main and 0 < abs(main.step(group[-1])) < step and sizes_of([group], shape) != (1,)
        ):
            outer.remove(group)
            groups = [*outer, *inner, group]
            break
    else:
        groups = [*outer, *inner, *[[]] * is_short_row]
    axes = tuple(range(len(outer), len(outer) + len(inner)))
    return RowTask(sizes_of(groups, shape), axes, regrouped(program, groups))


def varying_axes(program: Program) -> list[set[int]]:
    """For each instruction, the axes along which its value changes."""
    axes: list[set[int]] = []
    for instruction, item in zip(program.instructions, program.data):
        own = {term.axis for term in item.terms} if type(item) is Access else set()
        axes.append(own.union(*[axes[arg] for arg in instruction.args]))
    return axes


def gathered_axes(program: Program) -> set[int]:
    """The axes along which some computed address changes."""
    varying = varying_axes(program)
    return {
        axis
        for instruction, item in zip(program.instructions, program.data)
        if type(item) is Access and item.slot is not None
        for term in item.indexed
        for axis in varying[instruction.args[term.axis]]
    }


def transposed_axis(program: Program, shape: Shape, most_apart: int = 1) -> int | None:
    """An outer axis along which an input is dense, if it is far from that along the last of `shape`.

    Dense elements are at most `most_apart` apart, in either direction.
    """
    for step, access in zip(program.instructions, program.data):
        if step.kind not in LOADS or step.args:
            continue
        last, size = len(shape) - 1, step.dtype.itemsize
        far = abs(access.step(last))
        if (is_open(far) and far <= size) or is_short(far, 4 * size):
            continue
        for axis, repeat, near in access.terms:
            is_dense = abs(near) == size or (most_apart > 1 and is_short(abs(near), most_apart * size))
            if axis < last and is_dense and repeat == 1 and not is_short(shape[axis], 7):
                return axis
    return None


def interleaved_stores(program: Program, axis: int) -> tuple[tuple[int, ...], ...]:
    """The stores, in groups that together leave no gap along `axis`, as the channels of a pixel do."""
    left, groups = list(program.results), []
    while left:
        group = [left.pop(0)]
        first, size = program.data[group[0]], program.instructions[group[0]].dtype.itemsize
        for number in left:
            if (other := program.data[number]).slot != first.slot or len(group) == _MOST_INTERLEAVED:
                continue
            if other == first._replace(start=first.start + len(group) * size):
                group.append(number)
        if len(group) > 1 and first.step(axis) != len(group) * size:
            del group[1:]
        left = [number for number in left if number not in group]
        groups.append(tuple(group))
    return tuple(groups)


def itemsizes(program: Program, axes: Sequence[int]) -> list[int]:
    """The sizes of the values that change along any of `axes`. Booleans count only in memory."""
    return [
        instruction.dtype.itemsize
        for instruction, varying in zip(program.instructions, varying_axes(program))
        if not varying.isdisjoint(axes)
        and (instruction.dtype.kind != "b" or instruction.kind in (*LOADS, "Store"))
    ]
