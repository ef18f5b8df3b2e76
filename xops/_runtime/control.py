"""The user's choices of route and thread count, and `explain`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Literal

from xops._ir import arguments
from xops._runtime import threads

with contextlib.suppress(ModuleNotFoundError):  # a checkout also runs where threadpoolctl cannot be installed
    from xops._runtime import threadpools

    threadpools.announce()

Route = Literal["auto", "kernel", "portable"]
# The route of a backward pass whose forward pass ran on kernels: "auto", but on any device that has them.
BACKWARD = "backward"


class Explanation:
    """Stands in for the route while `explain` runs, and collects what each call does."""

    def __init__(self, route: str) -> None:
        self.route = route
        self.parts: list[str] = []


current_route: ContextVar[str | Explanation] = ContextVar("xops.route", default="auto")


@contextlib.contextmanager
def routed(choice: str | Explanation) -> Iterator[None]:
    token = current_route.set(choice)
    try:
        yield
    finally:
        current_route.reset(token)


def route(name: Route) -> contextlib.AbstractContextManager[None]:
    """Choose how the ops run, within a ``with`` block of this thread.

    Parameters
    ----------
    name : {"auto", "kernel", "portable"}
        ``"portable"`` makes array API calls only. ``"kernel"`` runs compiled kernels, or raises
        a `TypeError` that says why it cannot. ``"auto"``, the default, takes a kernel where it can.

    Examples
    --------
    >>> with xops.route("portable"):
    ...     xops.pool(np.asarray([1, 5, 2, 3]), "max", 2)
    array([5, 3])
    """
    return routed(arguments.choice(name, "route: name", ("auto", "kernel", "portable")))


def explain(op: Callable[..., object], /, *args: object, **kwargs: object) -> str:
    """Describe how ``op(*args, **kwargs)`` runs: the route and why, the kernels and their programs.

    The call is made and its result dropped. An ``out`` array is checked but not written.

    Parameters
    ----------
    op : callable
        An xops function, a fused function, or any function that calls them.
    *args, **kwargs
        Its arguments.

    Returns
    -------
    str
        Text for people; its form may change.

    Examples
    --------
    >>> xops.explain(xops.cast, np.ones(8), "int8").splitlines()[0]
    'route: kernel (numpy on cpu)'
    """
    if not callable(op):
        raise TypeError(f"explain: op must be a function such as xops.pool, not {op!r}")
    chosen = current_route.get()
    explanation = Explanation(chosen if isinstance(chosen, str) else chosen.route)
    with routed(explanation):
        op(*args, **kwargs)
    return "\n\n".join(explanation.parts) or "route: none (the call needs no array operation)"


def set_num_threads(n: int) -> None:
    """Set how many threads a CPU kernel may use. Calls on torch tensors follow torch's setting instead.

    Parameters
    ----------
    n : int
        At least 1. It holds for the whole process, whatever ``OMP_NUM_THREADS`` or a CPU quota says.
    """
    threads.set_limit(arguments.integer(n, "set_num_threads: n", least=1))


def get_num_threads() -> int:
    """How many threads a CPU kernel may use.

    By default it is the least of the CPUs that this process may run on, its cgroup's CPU quota,
    and ``OMP_NUM_THREADS``.

    Returns
    -------
    int
    """
    return 1 if threads.alone.get() else threads.allowed()
