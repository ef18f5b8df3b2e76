"""Plans for new sizes, without the planner.

Calls that differ only in sizes and strides are a *family*. Its first call is planned exactly. Sizes that then
differ from that one's are *free*, and the planner runs on `sizes.Free` ones. Its tape gives the `Recipe` for
any sizes that pass its guards, in a few microseconds.

A *general* tape compiles no free size into its kernels. It lists those that it would like to, its *wishes*.
Once calls with the same wishes have taken as long as a compilation, they get a *special* tape, which does.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import NamedTuple

from xops._ir.emitter import Buffer
from xops._ir.graph import Node
from xops._runtime import forks
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import FinishedGraph
from xops._runtime.library import Library
from xops._runtime.operands import is_plain, node_for
from xops._runtime.plans import STALE, KernelPlan, Plan, PortablePlan, Recipe, Run, Words, make_plan, runner
from xops._runtime.tapes import MOST_TAPES, Tapes

SECONDS_TO_SPECIALISE = 0.05
# A tape costs several plans, and may serve no other size. So a family earns its tapes: one each time that
# a tape serves, and one for this many exact plans.
_PLANS_PER_TAPE = 16
_TAPES_ON_TRUST = 16

Numbers = tuple[int, ...]  # the shape and then the strides of each array of a call

_families: BoundedCache[Hashable, Family | _OwnFamily] = BoundedCache(256)
_exact_plans: BoundedCache[Hashable, Plan] = BoundedCache(64)


class ReplayedPlan(NamedTuple):
    run: Run


def family_of(key: tuple[object, ...], library: Library, count: int) -> tuple[Hashable, Numbers] | None:
    """The key of a call's family and its sizes, from that of its plan, which ends in `count` layouts."""
    numbers: Numbers = ()
    family = list(key)
    for place in range(-count, 0):
        layout = key[place]
        if layout is not None and type(layout) is not type:  # else the operand is None or a number
            if (split := library.split_layout(layout)) is None:
                return None
            family[place] = split[0]
            numbers += split[1]
    return tuple(family), numbers


def replayed(key: tuple[object, ...], library: Library, given: Sequence[object]) -> ReplayedPlan | None:
    """The plan for a call, if a tape holds for it. `given` are its operands and outs."""
    found = family_of(key, library, len(given))
    family = found and _families.get(found[0])
    return family.replayed(found[1], given) if found and family else None


def planned(
    key: tuple[object, ...],
    library: Library,
    given: Sequence[object],
    has_outs: bool,
    exactly: Callable[[], Plan],
) -> Plan | ReplayedPlan:
    """The plan for a call that no tape serves. The caller holds the lock."""
    found = family_of(key, library, len(given))
    if found and (family := _families.get(found[0])):
        return family.planned(found[1], given, exactly)
    plan = exactly()
    if found and type(plan) is KernelPlan and type(plan.portable.definition) is not FinishedGraph:
        _families.put(found[0], Family(plan, given, found[1]))
    elif found and isinstance(plan, PortablePlan) and plan.is_final and not has_outs:
        _families.put(found[0], _OwnFamily(plan))
    return plan


class _OwnFamily(NamedTuple):
    """That of a library's own plan, which sees to other sizes itself."""

    plan: PortablePlan

    def replayed(self, numbers: Numbers, given: Sequence[object]) -> ReplayedPlan | None:
        run = self.plan.for_other_sizes(given)
        return run and ReplayedPlan(run)

    def planned(self, numbers: Numbers, given: Sequence[object], exactly: Callable[[], Plan]) -> Plan:
        return exactly()


class _Known(NamedTuple):
    """All that depends on which sizes are free. It is replaced whole, since other threads read it."""

    pick_fixed: Callable[[Numbers], object]
    fixed: object
    special: Tapes[Recipe]
    general: Tapes[Recipe]
    spent: BoundedCache[Numbers, list[float]]  # by a general tape's wishes, the seconds that its calls took


class Family:
    def __init__(self, plan: KernelPlan, given: Sequence[object], first: Numbers) -> None:
        self._plan, self._first = plan, first
        self._like = next(slot for slot, x in enumerate(given) if not is_plain(x))
        self._credit = _TAPES_ON_TRUST * _PLANS_PER_TAPE
        self._set_free([])

    def _set_free(self, free: list[int]) -> None:
        fixed = [place for place in range(len(self._first)) if place not in free]
        pick = operator.itemgetter(*fixed) if fixed else len
        self._free = free
        self._known = _Known(pick, pick(self._first), Tapes(free), Tapes(free, True), BoundedCache(1024))

    def replayed(self, numbers: Numbers, given: Sequence[object]) -> ReplayedPlan | None:
        pick_fixed, fixed, special, general, spent = self._known
        found = pick_fixed(numbers) == fixed and (special.find(numbers) or general.find(numbers))
        if not found:
            return None
        self._credit += _PLANS_PER_TAPE
        (recipe, wishes), plan = found, self._plan
        run = runner(plan.device, recipe, given[self._like], plan.portable.single, self._exactly)
        if not any(wishes):
            return ReplayedPlan(run)
        seconds = spent.get(wishes) or spent.put(wishes, [0.0])
        return (
            ReplayedPlan(functools.partial(_timed, run, seconds))
            if seconds[0] < SECONDS_TO_SPECIALISE
            else None
        )

    def planned(
        self, numbers: Numbers, given: Sequence[object], exactly: Callable[[], Plan]
    ) -> Plan | ReplayedPlan:
        free = [i for i, (a, b) in enumerate(zip(numbers, self._first)) if a != b or i in self._free]
        if free != self._free:
            self._set_free(free)
        tapes = self._known.general
        self._credit = min(self._credit + 1, MOST_TAPES * _PLANS_PER_TAPE)
        if hot := tapes.find(numbers):
            self._known.spent.pop(hot[1], None)
            tapes = self._known.special
        elif not free or self._credit < _PLANS_PER_TAPE:
            return exactly()
        tapes.add(numbers, functools.partial(self._recipe, given))
        credit, plan = self._credit, self.replayed(numbers, given)
        self._credit = credit - _PLANS_PER_TAPE
        return plan or exactly()

    def _recipe(self, given: Sequence[object], numbers: Sequence[int]) -> Recipe:
        """That of such arrays as `given`, but with `numbers` for their shapes and strides."""
        library, rest = self._plan.portable.library, iter(numbers)
        nodes, buffers = list[Node | None](), list[Buffer | None]()
        for slot, x in enumerate(given):
            node = node_for(slot, x)
            if node is None or is_plain(x):
                buffers.append(None)
            else:
                node.shape = tuple(itertools.islice(rest, node.ndim))
                buffers.append(Buffer(slot, tuple(itertools.islice(rest, node.ndim)), library.strides(x)[1]))
            nodes.append(node)
        return self._plan.recipe_for(nodes, buffers, given[self._like])

    def _exactly(self, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        """For when a kernel's check fails: only an exact plan has the graph that says why."""
        portable = self._plan.portable
        key = (self, *[None if is_plain(x) else portable.library.inspect(x)[0] for x in (*operands, *outs)])
        plan = _exact_plans.get(key)
        if plan is None:
            with forks.lock:
                plan = make_plan(portable.definition, portable.library, operands, outs, "kernel")
            _exact_plans.put(key, plan)
        return plan.run(operands, words, outs)


def _timed(
    run: Run, seconds: list[float], operands: Sequence[object], words: Words, outs: Sequence[object]
) -> object:
    if seconds[0] >= SECONDS_TO_SPECIALISE:
        return STALE
    start = perf_counter()
    result = run(operands, words, outs)
    seconds[0] += perf_counter() - start
    return result
