"""Plans for new sizes, without the planner.

Calls that differ only in sizes and strides are a *family*. Once one has shown two sets of them, the planner
runs on `sizes.Free` ones. Its tape then gives the `Recipe` for any sizes that pass its guards, in a few
microseconds. Sizes that fail a guard are planned exactly, which also raises any error, and get a tape of
their own.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from xops._ir import sizes
from xops._ir.emitter import Buffer
from xops._ir.graph import Node
from xops._runtime import forks
from xops._runtime.cache import BoundedCache
from xops._runtime.definitions import FinishedGraph
from xops._runtime.library import Library
from xops._runtime.operands import is_plain, node_for
from xops._runtime.plans import KernelPlan, Plan, Run, Words, make_plan, runner

# A tape costs several plans, and may serve no other size. So a family earns its tapes: one each time that
# a tape serves, and one for this many exact plans.
_PLANS_PER_TAPE = 16
_TAPES_ON_TRUST = 16
_MOST_TAPES = 64  # then it starts afresh, since its sizes may have moved on

_families: BoundedCache[Hashable, Family] = BoundedCache(256)


class ReplayedPlan(NamedTuple):
    run: Run


class _Branch(NamedTuple):
    """A tape, and by the line of a guard the one to try if that fails. Up to it, the two are alike."""

    replay: sizes.Replay
    lines: Sequence[str]
    others: dict[int, _Branch]


def family_of(
    key: tuple[object, ...], library: Library, count: int
) -> tuple[Hashable, tuple[int, ...]] | None:
    """The key of a call's family and its sizes, from that of its plan, which ends in `count` operands."""
    numbers: tuple[int, ...] = ()
    family = list(key)
    for place in range(-count, 0):
        layout = key[place]
        if layout is not None and type(layout) is not type:  # else the operand is None or a number
            if (split := library.split_layout(layout)) is None:
                return None
            family[place] = split[0]
            numbers += split[1]
    return tuple(family), numbers


def replayed(key: tuple[object, ...], library: Library, operands: Sequence[object]) -> ReplayedPlan | None:
    """The plan for a call without outs, if a tape holds for it."""
    found = family_of(key, library, len(operands))
    family = found and _families.get(found[0])
    return family.plan(found[1], operands) if found and family else None


def learn(key: tuple[object, ...], plan: KernelPlan, operands: Sequence[object], route: str) -> None:
    """Take note of a call that had to be planned. The caller holds the lock."""
    definition, library = plan.portable.definition, plan.portable.library
    if type(definition) is not FinishedGraph and (found := family_of(key, library, len(operands))):
        family = _families.get(found[0]) or _families.put(found[0], Family(plan, operands, route, found[1]))
        family.learn(plan, operands, found[1])


class Family:
    def __init__(
        self, plan: KernelPlan, operands: Sequence[object], route: str, first: tuple[int, ...]
    ) -> None:
        self._definition, self._library = plan.portable.definition, plan.portable.library
        self._device, self._single, self._route = plan.device, plan.portable.single, route
        self._like = next(slot for slot, x in enumerate(operands) if not is_plain(x))
        self._first = first
        self._free: list[int] = []  # the places of the sizes that have been seen to vary
        # Picks the other sizes; their values; and the first tape. One tuple, since other threads read it.
        self._tapes: tuple[Callable[[tuple[int, ...]], object], object, _Branch | None] = (len, None, None)
        self._made, self._credit = 0, _TAPES_ON_TRUST * _PLANS_PER_TAPE

    def plan(self, numbers: tuple[int, ...], operands: Sequence[object]) -> ReplayedPlan | None:
        pick_fixed, fixed, branch = self._tapes
        if pick_fixed(numbers) != fixed:
            return None
        while branch:
            recipe = branch.replay(numbers)
            if type(recipe) is not int:
                self._credit += _PLANS_PER_TAPE
                like = operands[self._like]
                return ReplayedPlan(runner(self._device, recipe, like, self._single, self._exactly))
            branch = branch.others.get(recipe)
        return None

    def _exactly(self, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        """For when a kernel's check fails: only an exact plan has the graph that says why."""
        key = (self, *[None if is_plain(x) else self._library.inspect(x)[0] for x in operands])
        plan = _exact_plans.get(key)
        if plan is None:
            with forks.lock:
                plan = _exact_plans.put(
                    key, make_plan(self._definition, self._library, operands, (), self._route)
                )
        return plan.run(operands, words, outs)

    def learn(self, plan: KernelPlan, operands: Sequence[object], numbers: tuple[int, ...]) -> None:
        free = [
            i for i, pair in enumerate(zip(numbers, self._first)) if pair[0] != pair[1] or i in self._free
        ]
        self._credit = min(self._credit + 1, _MOST_TAPES * _PLANS_PER_TAPE)
        if not free or self._credit < _PLANS_PER_TAPE:
            return
        self._credit -= _PLANS_PER_TAPE
        self._made += 1
        if free != self._free or self._made > _MOST_TAPES:
            self._made = 1
            fixed = [place for place in range(len(numbers)) if place not in free]
            pick_fixed = operator.itemgetter(*fixed) if fixed else len
            self._free, self._tapes = free, (pick_fixed, pick_fixed(numbers), None)
        last, failed, branch = None, 0, self._tapes[2]
        while branch and type(failed := branch.replay(numbers)) is int:
            last, branch = branch, branch.others.get(failed)
        new = (
            None if branch else _recorded(plan, operands, numbers, free, last.lines[:failed] if last else [])
        )
        if new and last:
            last.others[failed] = new
        elif new:
            self._tapes = (*self._tapes[:2], new)


_exact_plans: BoundedCache[Hashable, Plan] = BoundedCache(64)


def _recorded(
    plan: KernelPlan,
    operands: Sequence[object],
    numbers: Sequence[int],
    free: Sequence[int],
    passed: Sequence[str],
) -> _Branch | None:
    """A tape of how `plan` was made, or None if the planner does something that no tape can hold."""
    like = next(x for x in operands if not is_plain(x))
    with sizes.Tape(numbers, free) as tape:
        try:
            recipe = plan.recipe_for(*_described(plan.portable.library, operands, tape.sizes), like)
        except (TypeError, AttributeError):
            return None
        replay = tape.replay_for(recipe, passed)
    # Code that asks whether a size is an int would have gone another way.
    return _Branch(replay, tape.lines, {}) if replay(numbers) == plan.recipe else None


def _described(
    library: Library, operands: Sequence[object], numbers: Sequence[int]
) -> tuple[list[Node | None], list[Buffer | None]]:
    """The nodes and buffers of such `operands`, with `numbers` for their shapes and strides."""
    nodes, buffers, rest = [], list[Buffer | None](), iter(numbers)
    for slot, x in enumerate(operands):
        node = node_for(slot, x)
        if node is None or is_plain(x):
            buffers.append(None)
        else:
            node.shape = tuple(itertools.islice(rest, node.ndim))
            buffers.append(Buffer(slot, tuple(itertools.islice(rest, node.ndim)), library.strides(x)[1]))
        nodes.append(node)
    return nodes, buffers
