"""Which stand-ins would share memory if the function were not fused, so that each sees the others' changes.

Whether a reshape is a view depends on a layout that a fused array never gets. So after a write to one side
of such a link, the other side is *spoiled*: any later use of it is refused.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from xops._broadcast.refusals import OUT_OF_PLACE, NotTraceable

if TYPE_CHECKING:
    from xops._broadcast.stand_in import Traced

Take = Callable[["Traced"], "Traced"]  # the view, given its base
Put = Callable[["Traced", "Traced"], "Traced"]  # the base, given its old value and the view's new one


class Link(NamedTuple):
    base: Traced
    take: Take | None  # None if it may be a view or a copy
    put: Put | None  # None if its elements overlap


class Sharing:
    def __init__(self, link: Link | None = None) -> None:
        self.link = link
        self.views: list[weakref.ref[Traced]] = []


ARGUMENT = Sharing()  # of an argument and of all its views


class _Spoiled:
    """In place of the trace of a spoiled stand-in."""

    def __getattr__(self, name: str) -> NoReturn:
        raise NotTraceable(
            "using an array after a change to another that may or may not share its memory (a reshape)",
            "copy it before the change, or take it from the changed array again",
        )


_SPOILED: Any = _Spoiled()


def viewed(x: Traced, take: Take, put: Put | None = None) -> Traced:
    """``take(x)``, which follows later changes of `x`."""
    return _linked(take(x), Link(x, take, put))


def perhaps_viewed(x: Traced, result: Traced) -> Traced:
    """The new stand-in `result`, which the library may or may not make a view of `x`."""
    return _linked(result, Link(x, None, None))


def _linked(view: Traced, link: Link) -> Traced:
    base = link.base
    if base._sharing is ARGUMENT:
        view._sharing = ARGUMENT
    else:
        view._sharing, base._sharing = Sharing(link), base._sharing or Sharing()
        base._sharing.views.append(weakref.ref(view))
    return view


def link_of(x: Traced) -> Link | None:
    return x._sharing.link if x._sharing else None


def write(x: Traced, value: Traced) -> None:
    """Change `x` in place to `value`, which has its shape and dtype."""
    if x._sharing is ARGUMENT:
        raise NotTraceable("changing an argument in place", f"change a copy of it, or {OUT_OF_PLACE}")
    written, has_views = {id(x): value}, x._trace.dialect.has_views
    while (link := link_of(x)) and link.take and has_views:
        if link.put is None:
            raise NotTraceable("changing a broadcast view in place", OUT_OF_PLACE)
        x, value = link.base, link.put(link.base, value)
        written[id(x)] = value
    if link and x._sharing:
        x._sharing.link, root = None, link.base
        while link := link_of(root):
            root = link.base
        _spoil(root)
    changed = [(x, value)]
    while changed:
        x, value = changed.pop()
        x._step = value._step
        for view, link in _views(x):
            if link.take and has_views:
                changed.append((view, written[id(view)] if id(view) in written else link.take(x)))
            else:
                _spoil(view)


def _views(x: Traced) -> Iterator[tuple[Traced, Link]]:
    for reference in x._sharing.views if x._sharing else ():
        if (view := reference()) is not None and view._trace is not _SPOILED and (link := link_of(view)):
            yield view, link


def _spoil(x: Traced) -> None:
    x._trace = _SPOILED
    for view, _ in _views(x):
        _spoil(view)
