"""Plans: a call that is checked and ready to run on any arrays of the same layout."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from xops import _forks
from xops._ir import arguments, dtypes, graph, shortcuts, sizes
from xops._ir.element import Unsupported
from xops._ir.emitter import Buffer
from xops._ir.graph import Node, Shape
from xops._ir.program import (
    Allocation,
    BagTask,
    MapTask,
    RankTask,
    RowTask,
    ScatterTask,
    SortTask,
    StencilTask,
    WindowTask,
)
from xops._ir.symbols import surely
from xops._passes.differentiable import differentiable
from xops._passes.forms import Forms
from xops._passes.kinds.arrays import Shaped
from xops._passes.portable import Evaluation
from xops._passes.stages import Stages
from xops._runtime import overlap
from xops._runtime.definitions import Definition
from xops._runtime.in_place import InPlace
from xops._runtime.library import Dense, Device, Library, Words
from xops._runtime.naming import naming
from xops._runtime.operands import check_operands, is_plain, node_for
from xops._runtime.recipes import Overlap, PlainRecipe, Recipe, Run, packer, runner
from xops._runtime.typing import HasDType

_MOST_BYTES = 1 << 62  # of any value in a graph, so that no offset overflows
_FEW = _MOST_BYTES // 16  # elements of any dtype
_LARGE_BYTES = 1 << 30
_ADDRESSES = 1 << 64
_WORK = {
    MapTask: "map",
    ScatterTask: "scatter",
    SortTask: "sort",
    WindowTask: "windows",
    StencilTask: "stencil",
    RankTask: "ranks",
    BagTask: "bags",
    RowTask: "rows",
}

Way = Callable[[Node], Node]  # to resolve a shortcut


class PortablePlan:
    """Runs a call through the array library. Every other plan falls back on one."""

    is_final = False  # whether a library's own plan has settled the route too

    def __init__(
        self, definition: Definition, library: Library, results: Sequence[Node], single: bool
    ) -> None:
        self.definition = definition
        self.op = definition.name
        self.library = library
        self.single = single
        self.results = list(results)
        self.nodes = graph.in_order(self.results)
        self._evaluations: dict[tuple[Way, bool, Forms], Evaluation] = {}
        self.reason = ""

    def run(self, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        with naming(self.op):
            if outs and self._in_place and self._in_place(self.library, operands, outs[0]):
                return outs[0]
            results = self.compute(operands)
        for out, result in zip(outs, results):
            self.library.assign(out, result)
        return results[0] if self.single else tuple(results)

    def for_other_sizes(self, operands: Sequence[Any]) -> Run | None:
        """What runs this call on operands that differ in sizes and strides, if no new plan is needed."""
        return None

    def fall_back(self, obstacle: str, route: str) -> None:
        """Run in place of kernels, which `obstacle` rules out, unless `route` insists on them."""
        if route == "kernel" and not self.is_empty:  # which needs none
            raise TypeError(f'route("kernel") is not possible: {obstacle}') from None
        self.reason = obstacle

    def compute(self, operands: Sequence[object]) -> list[Shaped]:
        xp = self.library.elements([operand for operand in operands if not is_plain(operand)])
        if self.has_checked_shortcuts and xp.checks_at_once():
            with contextlib.suppress(shortcuts.ShortcutFailed):
                return self.evaluation(shortcuts.taken, xp.differentiated, xp.forms)(xp, operands)
        return self.evaluation(shortcuts.unchecked, xp.differentiated, xp.forms)(xp, operands)

    def evaluation(self, way: Way, differentiated: bool, forms: Forms = ()) -> Evaluation:
        if (key := (way, differentiated, forms)) not in self._evaluations:
            results = (
                differentiable(shortcuts.resolved(self.results, way)) if differentiated else self.results
            )
            self._evaluations[key] = Evaluation(results, way, forms)
        return self._evaluations[key]

    @_forks.cached_property
    def _in_place(self) -> InPlace | None:
        return InPlace.of(self.results)

    @_forks.cached_property
    def has_checked_shortcuts(self) -> bool:
        return any(type(node.op) is graph.Shortcut and node.op.holds == "if checked" for node in self.nodes)

    @property
    def is_empty(self) -> bool:
        return any(0 in node.shape for node in self.nodes)

    def describe(self) -> str:
        lines = [f"route: portable ({self.reason})", _signature(self)]
        if not self.is_empty:
            dense = {
                slot: Buffer(slot, Allocation(x.shape, x.dtype, tuple(range(x.ndim))).strides)
                for slot, x in _inputs(self).items()
            }
            buffers = [dense.get(slot) for slot in range(max(dense, default=0) + 1)]
            with contextlib.suppress(Unsupported):
                for program in Stages(
                    shortcuts.resolved(self.results, shortcuts.taken), buffers, has_out=False
                ).programs:
                    lines.append(f"program, as a kernel would run it on dense arrays:\n{program}")
        return "\n".join(lines)


class KernelPlan:
    """Runs a call as compiled kernels."""

    def __init__(
        self,
        portable: PortablePlan,
        device: Device,
        operands: Sequence[object],
        outs: Sequence[object],
        takes_shortcuts: bool = True,
    ) -> None:
        self.portable, self.device = portable, device
        library = portable.library
        given = [*operands, *outs]
        self._buffers = [
            None if is_plain(x) else Buffer(slot, *library.strides(x)) for slot, x in enumerate(given)
        ]
        self._words = "".join(
            "Q" if buffer else "d" if type(x) is float else "q" for x, buffer in zip(given, self._buffers)
        )
        like = next(x for x in given if not is_plain(x))
        self._place, self._outs = library.device(like), len(outs)
        self._takes_shortcuts = takes_shortcuts and str(self._place) == "cpu"
        nodes = [node_for(slot, x) for slot, x in enumerate(given)]
        self.recipe = self._recipe(portable, nodes, self._buffers, like)
        # The portable plan finds the fault, and raises.
        has_shortcuts = self._takes_shortcuts and portable.has_checked_shortcuts
        fallback = _without_shortcuts(portable, device) if has_shortcuts else portable.run
        self.run: Run = MethodType(runner(device, like, portable.single, fallback), self.recipe)

    def _stages(self, portable: PortablePlan, buffers: Sequence[Buffer | None]) -> Stages:
        """They are made again when needed: thousands of plans that kept theirs would slow the collector."""
        way = shortcuts.taken if self._takes_shortcuts else shortcuts.unchecked
        return Stages(
            shortcuts.resolved(portable.results, way), buffers, bool(self._outs), str(self._place) == "cpu"
        )

    def _recipe(
        self,
        portable: PortablePlan,
        given: Sequence[Node | None],
        buffers: Sequence[Buffer | None],
        like: object,
    ) -> PlainRecipe:
        stages = self._stages(portable, buffers)
        results = [] if self._outs else [slot - len(self._words) for slot in stages.result_slots]
        kernels, added = self.device.compile(stages.tasks, len(self._words) + len(stages.allocations), like)
        allocations = tuple([tuple(Dense.of(x)) for x in stages.allocations + added])
        overlaps = _overlaps(stages, given, buffers, self._outs) if self._outs else None
        returned = None if len(allocations) == len(results) == 1 else tuple(results)
        pack = packer(self._words + "Q" * len(allocations))
        return tuple(Recipe(allocations, returned, pack, kernels, overlaps))

    def recipe_for(
        self, given: Sequence[Node | None], buffers: Sequence[Buffer | None], like: object
    ) -> PlainRecipe:
        """That of this call on operands and outs of other sizes, with every check that depends on those."""
        count = len(given) - self._outs
        portable = _checked(self.portable.definition, self.portable.library, given[:count])
        for out, buffer, result in zip(given[count:], buffers[count:], portable.results):
            assert out and buffer
            _check_layout(out.shape, buffer.strides, result)
        if not self._outs and str(self._place) == "cpu":
            _check_room(portable)
        if portable.is_empty:
            raise Unsupported("an array is empty")
        return self._recipe(portable, given, buffers, like)

    def describe(self) -> str:
        stages = self._stages(self.portable, self._buffers)
        lines = [f"route: kernel ({self.portable.library.name} on {self._place})", _signature(self.portable)]
        for number, task in enumerate(stages.tasks):
            lines.append(f"kernel {number}: {_WORK[type(task)]} over {task.shape}")
            if isinstance(task, WindowTask | StencilTask | RankTask):
                lines += [f"  axis {axis}: {window}" for axis, window in enumerate(task.windows) if window]
        return "\n".join(lines + [f"program:\n{program}" for program in stages.programs])


def _overlaps(
    stages: Stages, given: Sequence[Node | None], buffers: Sequence[Buffer | None], outs: int
) -> tuple[Overlap, ...]:
    layouts = {
        buffer.slot: (node.shape, buffer.strides, node.dtype.itemsize)
        for node, buffer in zip(given, buffers)
        if node and buffer
    }

    def distances(out: int, slot: int) -> tuple[int, int]:
        if slot == stages.changed_in_place:  # the kernels serve no other out
            return -_ADDRESSES, _ADDRESSES
        return overlap.distances(layouts[out], layouts[slot])

    return tuple(
        Overlap(out, slot, *distances(out, slot), stages.may_overwrite(slot, out))
        for out in range(len(given) - outs, len(given))
        for slot in layouts
        if slot < out
    )


def _without_shortcuts(portable: PortablePlan, device: Device) -> Run:
    """Runs a call again, with kernels that are planned only once a shortcut has failed."""
    careful: KernelPlan | None = None

    def run(operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        nonlocal careful
        if careful is None:
            with _forks.lock:
                careful = KernelPlan(portable, device, operands, outs, takes_shortcuts=False)
        return careful.run(operands, words, outs)

    return run


Plan = PortablePlan | KernelPlan


def _inputs(plan: PortablePlan) -> dict[int, Node]:
    found = {node.op.slot: node for node in plan.nodes if type(node.op) is graph.Input}
    return dict(sorted(found.items()))


def _signature(plan: PortablePlan) -> str:
    taken, given = (
        [f"{x.dtype}{list(x.shape)}" for x in nodes] for nodes in (_inputs(plan).values(), plan.results)
    )
    return f"{plan.op}: {', '.join(taken)} -> {', '.join(given)}"


def make_plan(
    definition: Definition, library: Library, operands: Sequence[object], outs: Sequence[Any], route: str
) -> Plan:
    """Check a call and prepare it, on the kernel route where `route` and the arrays allow."""
    portable = _checked(definition, library, [node_for(slot, x) for slot, x in enumerate(operands)])
    arrays = [x for x in (*operands, *outs) if not is_plain(x)]
    for node in portable.results:
        if not library.has(node.dtype, arrays[0]):
            raise TypeError(f"{library.name} has no dtype {node.dtype}")
    if outs:
        _check_outs(library, outs, portable.results)
    elif str(library.device(arrays[0])) == "cpu" and library.is_concrete(arrays[0]):
        _check_room(portable)
    portable = library.own_plan(portable, operands, outs, route)
    if portable.is_final:
        return portable
    if route == "portable":
        portable.reason = "it was asked for"
        return portable
    try:
        device = library.kernels_for(arrays, forced=route != "auto")
        if portable.is_empty:
            portable.reason = "an array is empty"
            return portable
        return KernelPlan(portable, device, operands, outs)
    except Unsupported as obstacle:
        portable.fall_back(str(obstacle), route)
        return portable


def _checked(definition: Definition, library: Library, given: Sequence[Node | None]) -> PortablePlan:
    results = definition.define(*given)
    several = [results] if isinstance(results, Node) else results
    portable = PortablePlan(definition, library, several, single=several is not results)
    check_operands(portable.nodes, given)
    _check_sizes(portable)
    return portable


def _check_sizes(plan: PortablePlan) -> None:
    # One guard in place of one for each node, which would be a fifth of a tape.
    are_small = sizes.is_recording.get() and sizes.bound_of_products([x.shape for x in plan.nodes]) < _FEW
    for node in plan.nodes:
        if node.ndim > arguments.MOST_DIMENSIONS:
            raise ValueError(f"{node.ndim} dimensions are past the limit of {arguments.MOST_DIMENSIONS}")
        if not are_small and surely(math.prod(filter(None, node.shape)) * node.dtype.itemsize > _MOST_BYTES):
            raise MemoryError(f"{plan.op}: a {node.dtype} array of shape {node.shape} is too large")


def _check_room(plan: PortablePlan) -> None:
    """Refuse a result that cannot be allocated before any work is done, and alike on every library."""
    for node in plan.results:
        if node.nbytes >= _LARGE_BYTES:
            try:
                np.empty(node.nbytes, np.uint8)  # its pages are never touched
            except MemoryError:
                raise MemoryError(f"{plan.op}: no memory for a {node.dtype} result of {node.shape}") from None


def _check_outs(library: Library, outs: Sequence[HasDType], results: Sequence[Node]) -> None:
    if len(outs) != len(results):
        raise ValueError(f"out must be {len(results)} arrays, one for each result, not {len(outs)}")
    for out, node in zip(outs, results):
        if tuple(out.shape) == node.shape and dtypes.resolve(out.dtype, "out dtype") is not node.dtype:
            raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {node.dtype}")
        _check_layout(tuple(out.shape), library.strides(out)[0], node)


def _check_layout(shape: Shape, strides: Shape, result: Node) -> None:
    """Of an out. It has no `strides` if its library has none."""
    if shape != result.shape:
        raise ValueError(f"out has shape {shape}, but the result has shape {result.shape}")
    if strides and 0 not in shape and overlap.overlaps_itself(shape, strides, result.dtype.itemsize):
        raise ValueError(f"out overlaps itself: it has shape {shape} and byte strides {strides}")
