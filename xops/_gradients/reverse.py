"""The backward pass of a pool or a bag, as a graph that kernels can run.

It has rules for the nodes that those ops are made of. Any other graph is left to the library,
which differentiates the portable route.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xops._cast import rules
from xops._cast.plan import convert, widened
from xops._core import graph
from xops._core.dtypes import bool_, float64, int32, int64
from xops._core.graph import Along, Node, Shape
from xops._core.program import Unsupported
from xops._core.rewriting import called, is_fold
from xops._pool.folds import Folding
from xops._pool.sums import LONGEST_FLOAT32_SUM, raised, snapped_quotient
from xops._pool.window import Window, dividing, sliding

_MOST_READERS = 4


class External(NamedTuple):
    """A node that no kernel computes: the library's function `name`, of the args and the `options`.

    ``stored(x)``
        `x`, kept in memory rather than fused into its reader.
    ``added_at(values, positions, shape, axes)``
        Zeros of `shape`, with `values` added at row-major `positions` within `axes`.
    ``stable_order(keys)``
        The row-major positions of `keys`, in their sorted order.
    ``run_starts(keys, size)``
        For each number up to `size`, how many `keys` are less.
    ``run_of_entry(starts, entries)``
        For each entry, the last run that starts at or before it, or -1.
    """

    name: str
    options: tuple[Any, ...] = ()


class Forward(NamedTuple):
    """What the backward pass knows of the forward one."""

    winners: Mapping[Node, Node]  # for each argmax, an operand that holds its positions
    innermost: int  # the axis along which the input is densest in memory


def gradients(
    results: Sequence[Node], seeds: Sequence[Node], slots: Container[int], forward: Forward
) -> dict[int, Node]:
    """The gradient of each operand in `slots`, given those of `results`. Raises `Unsupported`.

    The graph has been through `with_first_winners`.
    """
    nodes = graph.in_order(results)
    active = varying(nodes, slots)
    found: dict[Any, Node] = {}

    def add(key: Any, part: Node) -> None:
        found[key] = graph.call("add", part.dtype, found[key], part) if key in found else part

    for result, seed in zip(results, seeds):
        add(result, seed)
    for node in reversed(nodes):
        if node not in found or node not in active:
            continue
        if node.dtype.kind == "c" or node.dtype.bits < 16:
            raise Unsupported(f"there is no kernel for a gradient of dtype {node.dtype}")
        if type(node.op) is graph.Input:
            add(node.op.slot, found[node])
        else:
            for arg, part in _backward(node, found[node], active, forward):
                add(arg, part)
    return {slot: gradient for slot, gradient in found.items() if type(slot) is int}


def varying(nodes: Sequence[Node], slots: Container[int]) -> set[Node]:
    """Those of `nodes`, which are in order, that change smoothly with the operands in `slots`."""
    active: set[Node] = set()
    for node in nodes:
        if type(node.op) is graph.Input:
            depends = node.op.slot in slots
        elif type(node.op) is graph.Folded:
            depends = node.args[0].args[node.op.channel] in active
        else:
            depends = not active.isdisjoint(node.args[:1] if type(node.op) is graph.Require else node.args)
        if depends and (node.dtype.kind in "fc" or is_fold(node)):
            active.add(node)
    return active


def _backward(node: Node, g: Node, active: Container[Node], forward: Forward) -> Iterator[tuple[Node, Node]]:
    """The part of the gradient `g` of `node` that goes to each node that it reads."""
    match node.op:
        case graph.Require() | graph.Shortcut(is_linear=True):
            yield node.args[0], g
        case graph.Apply(function) if function is snapped_quotient:
            yield node.args[0], graph.call("divide", g.dtype, g, node.args[1])
        case graph.Apply():
            for number, arg in enumerate(node.args):
                if arg in active:
                    part = _of_element(node, number, g)
                    yield arg, part if arg.shape == node.shape else _summed(part, (), ())
        case graph.View(coordinates) if all(along[1:] == (1, 0, 1) for along in coordinates):
            yield node.args[0], _summed(g, coordinates, node.args[0].shape)
        case graph.Take(axis) if len(node.args) == 2:
            yield node.args[0], _of_take(*node.args, axis, g)
        case graph.Folded(channel):
            (fold,) = node.args
            yield fold.args[channel], _of_fold(fold, g, forward)
        case _:
            raise Unsupported(f"there is no kernel for the gradient of a {type(node.op).__name__}")


def _of_element(node: Node, number: int, g: Node) -> Node:
    dtype, args, name = node.dtype, node.args, called(node)
    zero = graph.constant(0.0, dtype)
    if node.op.function is rules.convert and node.op.options[-1] == "ieee":
        return convert(g, args[0].dtype)
    if name == "where":
        return graph.where(args[0], *((g, zero) if number == 1 else (zero, g)))
    if name == "add" or (name == "subtract" and number == 0):
        return g
    if name in ("negative", "subtract"):
        return graph.call("negative", dtype, g)
    if name == "multiply":
        return graph.call("multiply", dtype, g, args[1 - number])
    if name == "divide" and number == 0:
        return graph.call("divide", dtype, g, args[1])
    if name in _SLOPES and number == 0:
        options = () if node.op.function is graph._call else node.op.options
        return graph.apply(_SLOPES[name], dtype, g, zero, *args, options=options)
    raise Unsupported(f"there is no kernel for the gradient of {name}")


def _through_abs(xp: Any, g: Any, zero: Any, x: Any, *options: Any) -> Any:
    return xp.where(x > 0, g, xp.where(x < 0, -g, zero))


def _through_clip(xp: Any, g: Any, zero: Any, x: Any, low: Any, high: Any) -> Any:
    return xp.where((x < low) | (x > high), zero, g)


def _through_whole_power(xp: Any, g: Any, zero: Any, x: Any, exponent: int) -> Any:
    for _ in range(exponent - 1):
        g = g * x
    return g * float(exponent)


def _through_root(xp: Any, g: Any, zero: Any, total: Any, inverse: Any, p: float | None, rough: bool) -> Any:
    if p == 1:
        return g
    slope = inverse / xp.sqrt(total) if p == 2 else inverse * raised(xp, total, inverse - 1, rough)
    return xp.where(total == 0, zero, g * slope)


_SLOPES: dict[str | None, Callable[..., Any]] = {
    "abs": _through_abs,
    "clip": _through_clip,
    "whole_power": _through_whole_power,
    "_root": _through_root,
}


def _sum(x: Node, fold: Callable[[Folding, Node], list[Node]], terms: int = 0) -> Node:
    """A sum of `x`, in a dtype that holds that many `terms` without drifting."""
    wide = convert(x, float64) if terms > LONGEST_FLOAT32_SUM else widened(x)
    return convert(fold(Folding(("sum",), (wide.dtype,)), wide)[0], x.dtype)


def _summed(g: Node, coordinates: Sequence[Along], shape: Shape) -> Node:
    """`g`, summed over the axes that a view of `shape` at `coordinates` repeats along."""
    source = {along.axis: axis for axis, along in enumerate(coordinates) if along.axis is not None}
    if any(
        size != (1 if along.axis is None else g.shape[along.axis]) for along, size in zip(coordinates, shape)
    ):
        raise Unsupported("there is no kernel for the gradient of a slice")
    windows = [None if axis in source else sliding(n, n, n, 1, 0, 0, False) for axis, n in enumerate(g.shape)]
    total = _sum(
        g, lambda folding, x: folding.over_windows([x], windows), math.prod(g.shape) // math.prod(shape)
    )
    return graph.view(total, [Along(source.get(axis)) for axis in range(g.ndim)], shape)


def _of_take(source: Node, positions: Node, axis: int, g: Node) -> Node:
    """Each row's gradient is a bag: of the entries that read it. So no two threads write one row."""
    size, entries = source.shape[axis], math.prod(positions.shape)
    if not positions.shape:
        raise Unsupported("there is no kernel for the gradient of a single index")
    keys = Node(External("stored"), (positions,), positions.shape, int64)
    order = Node(External("stable_order"), (keys,), (entries,), int64)
    bounds = Node(External("run_starts", (size,)), (keys,), (size + 1,), int64)
    starts, ends = (graph.view(bounds, [Along(0, start=start)], (size,)) for start in (0, 1))
    places = [
        graph.apply(
            _digit, int64, order, graph.constant(math.prod(positions.shape[i + 1 :])), graph.constant(n)
        )
        for i, n in enumerate(positions.shape)
    ]
    runs = [starts, graph.call("subtract", int64, ends, starts)]

    def fold(folding: Folding, x: Node) -> list[Node]:
        (total,) = graph.fold(graph.Bags(folding, axis, True), [x, *runs], source.shape)
        return [graph.call("add", x.dtype, total, graph.constant(0.0, x.dtype))]  # an empty sum is -0.0

    return _sum(graph.take(g, axis, places if positions.ndim > 1 else [order]), fold)


def _digit(xp: Any, number: Any, step: Any, size: Any) -> Any:
    return number // step % size


def _of_fold(fold: Node, g: Node, forward: Forward) -> Node:
    op, shape, winners = fold.op, fold.args[0].shape, forward.winners.get(fold)
    if winners is None and type(op) is graph.Bags:
        return _over_entries(fold, g, 0.0)
    if winners is None:
        return (
            _collected(op.windows, g)
            if 1 < _readers(op.windows, forward) <= _MOST_READERS
            else _of_window_sums(op.windows, g)
        )
    positions, zero = fold.args[1], graph.constant(0.0, g.dtype)
    if type(op) is graph.Bags:
        won = graph.call(
            "equal", bool_, _over_entries(fold, winners, -1), graph.coordinate(shape, op.axis, winners.dtype)
        )
        return graph.where(won, _over_entries(fold, g, 0.0), zero)
    ramp = positions if type(positions.op) is graph.Ramp else positions.args[2]
    if _readers(op.windows, forward) <= _MOST_READERS:
        return _collected(op.windows, g, winners, ramp)
    if ramp is not positions:  # under skipna a window may have no winner
        found = graph.call("not_equal", bool_, winners, graph.constant(positions.dtype.max, winners.dtype))
        g, winners = (
            graph.where(found, g, zero),
            graph.where(found, winners, graph.constant(0, winners.dtype)),
        )
    axes = tuple(axis for axis, step in enumerate(ramp.op.steps) if step)
    return Node(External("added_at", (shape, axes)), (g, winners), shape, g.dtype)


def _readers(windows: Sequence[Window | None], forward: Forward) -> float:
    """How many windows may hold one element; infinite where `_collected` would not run on whole vectors."""
    if any(
        w and (w.adaptive or w.dilation > 1 or axis == forward.innermost) for axis, w in enumerate(windows)
    ):
        return math.inf
    return math.prod(-(-w.size // w.stride) for w in windows if w)


def _collected(windows: Sequence[Window | None], g: Node, *argmax: Node) -> Node:
    """Each element adds up the few windows that hold it; given winners and positions, those it won."""
    choices = [
        [(axis, *_reader(w, back)) for back in range(-(-w.size // w.stride))]
        for axis, w in enumerate(windows)
        if w
    ]
    terms = []
    for choice in itertools.product(*choices):
        read = [g, *argmax[:1]]
        for axis, reader, _ in choice:
            read = [graph.take(x, axis, [reader]) for x in read]
        tests = [graph.spread(holds, (axis,), read[0].shape) for axis, _, holds in choice]
        if argmax:
            tests.append(graph.call("equal", bool_, convert(read[1], argmax[1].dtype), argmax[1]))
        counts = functools.reduce(functools.partial(graph.call, "logical_and", bool_), tests)
        terms.append(graph.where(counts, read[0], graph.constant(0.0, g.dtype)))
    return functools.reduce(functools.partial(graph.call, "add", g.dtype), terms)


def _reader(window: Window, back: int) -> tuple[Node, Node]:
    """For each element, the window `back` before the last that starts by it; and whether that holds it."""
    elements, before = graph.ramp((window.length,), (1,)), graph.constant(window.before)
    number = graph.apply(_window_number, int64, elements, before, options=(window.stride, window.size, back))
    holds = graph.call("below", bool_, number, graph.constant(window.outputs))
    return graph.where(holds, number, graph.constant(0)), holds


def _window_number(xp: Any, element: Any, before: Any, stride: int, size: int, back: int) -> Any:
    number = (element + before) // stride - back
    return xp.where(element + before - number * stride < size, number, xp.constant(-1, int64))


def _over_entries(bags: Node, x: Node, outside: Any) -> Node:
    """For every entry of `bags`, what `x` holds for its bag."""
    axis, shape = bags.op.axis, bags.args[0].shape
    if not bags.op.ragged:
        return graph.spread(x, [i for i in range(len(shape)) if i != axis], shape)
    run = Node(External("run_of_entry", (shape[axis],)), (bags.args[-2],), (shape[axis],), int64)
    first = graph.constant(0)
    inside = graph.spread(graph.call("greater_equal", bool_, run, first), (axis,), shape)
    taken = graph.take(x, axis, [graph.call("maximum", int64, run, first)])
    return graph.where(inside, taken, graph.constant(outside, x.dtype))


def _of_window_sums(windows: Sequence[Window | None], g: Node) -> Node:
    """The transpose of a sliding sum is another, over `g` with zeros between its elements."""
    plans = [window and _transposed(window) for window in windows]
    for axis, (window, plan) in enumerate(zip(windows, plans)):
        if window and plan and (needed := -(-plan.length // plan.repeat)) > window.outputs:
            g = _lengthened(g, axis, needed)
    shape = tuple(plan.length if plan else size for plan, size in zip(plans, g.shape))
    g = graph.view(
        g, [Along(axis, repeat=plan.repeat if plan else 1) for axis, plan in enumerate(plans)], shape
    )
    for axis, plan in enumerate(plans):
        if plan and plan.window and plan.repeat > 1:
            index = graph.ramp((plan.length,), (1,), int32 if plan.length < 1 << 31 else int64)
            kept = graph.apply(_is_multiple, bool_, index, options=(plan.repeat,))
            g = graph.where(graph.spread(kept, (axis,), shape), g, graph.constant(0.0, g.dtype))
    return _sum(g, lambda folding, x: folding.over_windows([x], [plan and plan.window for plan in plans]))


class _Transposed(NamedTuple):
    """Along one axis: repeat each element, up to `length`. With a `window`, zero the repeats and sum."""

    repeat: int
    length: int
    window: Window | None


def _transposed(w: Window) -> _Transposed:
    if w.adaptive:  # an element lies in just the cells that it would cover if the sizes were swapped
        return _Transposed(1, w.outputs, dividing(w.outputs, w.length))
    if w.dilation == 1 and not w.before and (w.size == w.stride or w.outputs == 1):
        return _Transposed(w.size, w.length, None)
    before, length = w.span - 1 - w.before, w.length + w.before
    if w.dilation == 1 and w.length - before <= w.outputs * w.stride:  # a shorter axis leaves no window empty
        length = min(length, w.outputs * w.stride)
    after = w.length + w.before - length
    return _Transposed(w.stride, length, Window(length, w.length, w.size, 1, w.dilation, before, after))


def _lengthened(g: Node, axis: int, size: int) -> Node:
    """`g` with zeros after it along `axis`."""
    index, last = graph.ramp((size,), (1,)), graph.constant(g.shape[axis] - 1)
    taken = graph.take(g, axis, [graph.call("minimum", int64, index, last)])
    inside = graph.spread(graph.call("less_equal", bool_, index, last), (axis,), taken.shape)
    longer = graph.where(inside, taken, graph.constant(0.0, g.dtype))
    return Node(External("stored"), (longer,), longer.shape, longer.dtype)


def _is_multiple(xp: Any, index: Any, of: int) -> Any:
    return index % of == 0
