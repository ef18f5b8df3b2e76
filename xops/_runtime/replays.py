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
from types import MethodType
from typing import Any, NamedTuple

from xops import _forks
from xops._ir.emitter import Buffer
from xops._ir.graph import Node
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import Definition, FinishedGraph
from xops._runtime.library import Sizes, Words
from xops._runtime.operands import is_plain, node_for
from xops._runtime.plans import KernelPlan, Plan, PortablePlan, make_plan
from xops._runtime.recipes import STALE, PlainRecipe, Run, runner
from xops._runtime.tapes import MOST_TAPES, Tapes

SECONDS_TO_SPECIALISE = 0.05
# A tape costs several plans, and may serve no other size. So a family earns its tapes: one each time that
# a tape serves, and one for this many exact plans.
_PLANS_PER_TAPE = 16
_TAPES_ON_TRUST = 16

Kinds = tuple[object, ...]  # all that a plan depends on, but for its definition and the sizes

_families: BoundedCache[tuple[Definition, Kinds], Family | _OwnFamily] = BoundedCache(256)
_exact_plans: BoundedCache[Hashable, Plan] = BoundedCache(64)

family_of = _families.get


def planned(
    key: tuple[Definition, Kinds],
    sizes: Sizes,
    given: Sequence[Any],
    has_outs: bool,
    exactly: Callable[[], Plan],
) -> Run:
    """What runs a call that no tape serves. `given` are its operands and outs. The caller holds the lock."""
    if family := family_of(key):
        return family.planned(sizes, given, exactly)
    plan = exactly()
    if sizes and has_all_sizes(sizes, given) and key not in _families:
        if type(plan) is KernelPlan and type(plan.portable.definition) is not FinishedGraph:
            _families.put(key, Family(plan, given, sizes))
        elif isinstance(plan, PortablePlan) and plan.is_final and not has_outs:
            _families.put(key, _OwnFamily(plan))
    return plan.run


def has_all_sizes(sizes: Sizes, given: Sequence[Any]) -> bool:
    """Whether `Library.inspect` gave the shape and strides of every array apart."""
    return len(sizes) == sum([2 * x.ndim for x in given if not is_plain(x)])


class _OwnFamily(NamedTuple):
    """That of a library's own plan, which sees to other sizes itself."""

    plan: PortablePlan

    def replayed(self, sizes: Sizes, operands: Sequence[object]) -> Run | None:
        return self.plan.for_other_sizes(operands)

    def planned(self, sizes: Sizes, given: Sequence[object], exactly: Callable[[], Plan]) -> Run:
        return exactly().run


# All that depends on which sizes are free. It is replaced whole, since other threads read it: what picks the
# fixed sizes, their values, and the special and the general tapes.
_Known = tuple[Callable[[Sizes], object], object, Tapes[PlainRecipe], Tapes[PlainRecipe]]


class Family:
    def __init__(self, plan: KernelPlan, given: Sequence[object], first: Sizes) -> None:
        self._plan, self._first = plan, first
        self._like = next(slot for slot, x in enumerate(given) if not is_plain(x))
        self._runner = runner(plan.device, given[self._like], plan.portable.single, self._exactly)
        self._credit = _TAPES_ON_TRUST * _PLANS_PER_TAPE
        self._set_free([])

    def _set_free(self, free: list[int]) -> None:
        fixed = [place for place in range(len(self._first)) if place not in free]
        pick = operator.itemgetter(*fixed) if fixed else len
        self._free = free
        self._known: _Known = (pick, pick(self._first), Tapes(free), Tapes(free, True))
        # By a general tape's wishes, the seconds that its calls took.
        self._spent: BoundedCache[Sizes, list[float]] = BoundedCache(1024)

    def replayed(self, sizes: Sizes, operands: Sequence[object]) -> Run | None:
        """What runs the call, if a tape holds for it."""
        pick_fixed, fixed, special, general = self._known
        found = pick_fixed(sizes) == fixed and (
            (special.first and special.find(sizes)) or general.find(sizes)
        )
        if not found:
            return None
        self._credit += _PLANS_PER_TAPE
        recipe, wishes = found
        run = MethodType(self._runner, recipe)
        if not any(wishes):
            return run
        seconds = self._spent.get(wishes) or self._spent.put(wishes, [0.0])
        return MethodType(_timed, (run, seconds)) if seconds[0] < SECONDS_TO_SPECIALISE else None

    def planned(self, sizes: Sizes, given: Sequence[object], exactly: Callable[[], Plan]) -> Run:
        free = [i for i, (a, b) in enumerate(zip(sizes, self._first)) if a != b or i in self._free]
        if free != self._free:
            self._set_free(free)
        *_, special, tapes = self._known
        self._credit = min(self._credit + 1, MOST_TAPES * _PLANS_PER_TAPE)
        if hot := tapes.find(sizes):
            self._spent.pop(hot[1], None)
            tapes = special
        elif not free or self._credit < _PLANS_PER_TAPE:
            return exactly().run
        tapes.add(sizes, functools.partial(self._recipe, given))
        credit, run = self._credit, self.replayed(sizes, given)
        self._credit = credit - _PLANS_PER_TAPE
        return run or exactly().run

    def _recipe(self, given: Sequence[object], numbers: Sequence[int]) -> PlainRecipe:
        """That of such arrays as `given`, but with `numbers` for their shapes and strides."""
        library, rest = self._plan.portable.library, iter(numbers)
        nodes, buffers = list[Node | None](), list[Buffer | None]()
        for slot, x in enumerate(given):
            node = node_for(slot, x)
            if node is None or is_plain(x):
                buffers.append(None)
            else:
                node.shape = tuple(itertools.islice(rest, node.ndim))
                strides = tuple([step * library.stride_unit(x) for step in itertools.islice(rest, node.ndim)])
                buffers.append(Buffer(slot, strides, library.strides(x)[1]))
            nodes.append(node)
        return self._plan.recipe_for(nodes, buffers, given[self._like])

    def _exactly(self, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        """For when a kernel's check fails: only an exact plan has the graph that says why."""
        portable = self._plan.portable
        key = (self, *[None if is_plain(x) else portable.library.inspect(x)[:2] for x in (*operands, *outs)])
        plan = _exact_plans.get(key)
        if plan is None:
            with _forks.lock:
                plan = make_plan(portable.definition, portable.library, operands, outs, "kernel")
            _exact_plans.put(key, plan)
        return plan.run(operands, words, outs)


def _timed(
    subject: tuple[Run, list[float]], operands: Sequence[object], words: Words, outs: Sequence[object]
) -> object:
    run, seconds = subject
    if seconds[0] >= SECONDS_TO_SPECIALISE:
        return STALE
    start = perf_counter()
    result = run(operands, words, outs)
    seconds[0] += perf_counter() - start
    return result
